//! Implements `whyred completions` and `whyred man`, which are both generated from the definitions of the flags.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Cli;
use crate::exit_status::ExitStatus;
use crate::render::Output;

pub(crate) fn completions(shell: Shell, output: &Output) -> Result<ExitStatus> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "whyred", &mut script);
    output.print(&String::from_utf8(script)?)?;
    Ok(ExitStatus::Done)
}

pub(crate) fn man(folder: &Path) -> Result<ExitStatus> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write man pages to {}", folder.display()))?;
    Ok(ExitStatus::Done)
}
