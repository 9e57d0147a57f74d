//! Implements `whyred log`.

use std::io::{BufRead, BufReader, BufWriter, Seek, Write};

use anyhow::Result;
use whyred_formats::JoinedLines;
use whyred_model::line;
use whyred_service::LogRange;

use crate::args::LogArgs;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::Output;
use crate::target::operations::ReadLog;
use crate::{render, target};

const MAX_IN_MEMORY: usize = 32 << 20;

pub(crate) fn log(args: &LogArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let range = LogRange { from: args.from, to: args.to, tail: args.tail, raw: args.raw };

    if output.is_json && !args.raw {
        let page = target::connect(settings)?.call(ReadLog { id: &args.job_id, range })?;
        return output.json(&page).map(|()| ExitStatus::Done);
    }
    // The log is copied first, so that a pager left open keeps no other command waiting.
    let mut copy = tempfile::spooled_tempfile(MAX_IN_MEMORY);
    target::connect(settings)?.copy_raw_log(&args.job_id, range, &mut copy)?;
    copy.rewind()?;
    let mut stdout = BufWriter::new(std::io::stdout().lock());
    let printed = if args.raw {
        std::io::copy(&mut copy, &mut stdout).map(drop)
    } else {
        BufReader::new(JoinedLines::new(copy))
            .split(b'\n')
            .try_for_each(|raw| writeln!(stdout, "{}", render::sanitized(&line::clean(&raw?))))
    };
    render::written(printed.and_then(|()| stdout.flush())).map(|()| ExitStatus::Done)
}
