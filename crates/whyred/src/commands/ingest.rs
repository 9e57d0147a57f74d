//! Implements `whyred ingest`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use whyred_ingester::{IngestReport, facts_from_fields};
use whyred_service::wording::count;

use crate::args::IngestArgs;
use crate::bulk::{self, Selection};
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::input::{Input, InputGroup};
use crate::render::Output;
use crate::{fetch, input, render, target};

pub(crate) fn ingest(args: &IngestArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let fields = args.fields.pairs();
    facts_from_fields(&fields).map_err(|why| anyhow::anyhow!("--{why}"))?;
    let addresses = fetch::addresses_among(&args.paths)?;
    if !addresses.is_empty() {
        let describes_files =
            !fields.is_empty() || args.fields.workflows.is_some() || args.pattern.is_some() || args.tee;
        ensure!(!describes_files, "fields, --pattern and --tee are for files; they do not go with an address");
        return super::ingest_address::ingest_addresses(&addresses, args.api_url.as_deref(), settings, output);
    }
    ensure!(args.api_url.is_none(), "--api-url goes with an address, and not with files");
    if args.tee {
        ensure!(args.paths == [Path::new("-")], "--tee reads standard input only; write `whyred ingest - --tee`");
        return super::tee::tee(fields, settings, output);
    }
    let workflows = input::workflow_files(args.fields.workflows.as_deref())?;
    let selection = match (&args.manifest, &args.pattern) {
        (Some(manifest), _) => bulk::from_manifest(manifest, &fields)?,
        (None, Some(pattern)) => bulk::from_pattern(&args.paths, pattern)?,
        (None, None) => select_all(&args.paths)?,
    };
    let report = load(selection, output, |groups, progress| {
        target::connect(settings)?.ingest(groups, &fields, &workflows, progress)
    })?;
    let printed = if output.is_json { output.json(&report) } else { Ok(()) };
    if report.failed.is_empty() { printed.map(|()| ExitStatus::Done) } else { Ok(ExitStatus::Failed) }
}

/// Ingests files and folders that have no fields of their own, like [`load`].
pub(super) fn with_progress(
    paths: &[PathBuf],
    output: &Output,
    work: impl FnOnce(Vec<InputGroup>, &ProgressBar) -> Result<IngestReport>,
) -> Result<IngestReport> {
    load(select_all(paths)?, output, work)
}

fn select_all(paths: &[PathBuf]) -> Result<Selection> {
    let inputs = paths.iter().map(|path| Input::new(path)).collect::<Result<_>>()?;
    Ok(Selection { groups: vec![InputGroup::of(inputs)], ..Selection::default() })
}

/// Runs an ingestion under a progress bar, and tells how it went.
fn load(
    Selection { groups, unmatched, failed }: Selection,
    output: &Output,
    work: impl FnOnce(Vec<InputGroup>, &ProgressBar) -> Result<IngestReport>,
) -> Result<IngestReport> {
    let started = Instant::now();
    let names: IndexSet<String> = groups.iter().flat_map(|group| input::names(&group.inputs)).collect();
    let size = groups.iter().flat_map(|group| &group.inputs).map(Input::size).sum();
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {bytes} of {total_bytes}")?;
    let progress = ProgressBar::new(size).with_style(style).with_finish(ProgressFinish::AndClear);
    progress.set_message("reading");
    progress.enable_steady_tick(Duration::from_millis(100));
    let mut report = work(groups, &progress)?;
    progress.finish_and_clear();
    report.failed.splice(..0, failed);
    input::fail_if_nothing_was_read(&mut report, names.into_iter().collect());
    if !unmatched.is_empty() {
        output.warn(&format!("passed over {} that --pattern does not match", count(unmatched.len() as u64, "file")));
    }
    report.skipped.extend(unmatched);
    render::ingest_report(&report, started.elapsed(), output);
    Ok(report)
}
