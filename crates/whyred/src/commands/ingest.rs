//! Implements `whyred ingest`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use whyred_ingester::{IngestReport, facts_from_fields};

use crate::args::IngestArgs;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::input::Input;
use crate::render::Output;
use crate::{input, render, target};

pub(crate) fn ingest(args: &IngestArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let fields = args.fields.pairs();
    facts_from_fields(&fields).map_err(|why| anyhow::anyhow!("--{why}"))?;
    if args.tee {
        ensure!(args.paths == [Path::new("-")], "--tee reads standard input only; write `whyred ingest - --tee`");
        return super::tee::tee(fields, settings, output);
    }
    let workflows = input::workflow_files(args.fields.workflows.as_deref())?;
    let report = with_progress(&args.paths, output, |inputs, progress| {
        target::connect(settings)?.ingest(inputs, &fields, &workflows, progress)
    })?;
    let printed = if output.is_json { output.json(&report) } else { Ok(()) };
    if report.failed.is_empty() { printed.map(|()| ExitStatus::Done) } else { Ok(ExitStatus::Failed) }
}

/// Runs an ingestion under a progress bar, and tells how it went.
pub(super) fn with_progress(
    paths: &[PathBuf],
    output: &Output,
    work: impl FnOnce(Vec<Input>, &ProgressBar) -> Result<IngestReport>,
) -> Result<IngestReport> {
    let inputs = paths.iter().map(|path| Input::new(path)).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let names = input::names(&inputs);
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {bytes} of {total_bytes}")?;
    let progress =
        ProgressBar::new(inputs.iter().map(Input::size).sum()).with_style(style).with_finish(ProgressFinish::AndClear);
    progress.set_message("reading");
    progress.enable_steady_tick(Duration::from_millis(100));
    let mut report = work(inputs, &progress)?;
    progress.finish_and_clear();
    input::fail_if_nothing_was_read(&mut report, names);
    render::ingest_report(&report, started.elapsed(), output);
    Ok(report)
}
