//! `whyred completions` and `whyred man`, which both come from the definitions of the flags.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Ending;
use crate::args::Cli;
use crate::render::Output;

pub(crate) fn completions(shell: Shell, output: &Output) -> Result<Ending> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "whyred", &mut script);
    output.print(&String::from_utf8(script)?)?;
    Ok(Ending::Done)
}

pub(crate) fn man(folder: &Path) -> Result<Ending> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write man pages to {}", folder.display()))?;
    Ok(Ending::Done)
}
