//! Implements `whyred sync`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use whyred_ingester::pull::{DeliverySink, Provider, PullError};
use whyred_ingester::{IngestReport, StatusReporter};

use crate::args::SyncCommand;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, count, size};
use crate::target;
use crate::target::operations::{Deliver, ReadCheckpoints};

/// Stores what a pull has fetched. It connects for each delivery, so that other commands can use the folder in between.
struct ReconnectingSink<'a> {
    settings: &'a Settings,
    reporter: &'a StatusReporter,
    progress: ProgressBar,
    jobs: Cell<u64>,
}

pub(crate) fn sync(command: &SyncCommand, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let source = match command {
        SyncCommand::Github(args) => settings.source_to_sync(Provider::Github, args),
        SyncCommand::Gitlab(args) => settings.source_to_sync(Provider::Gitlab, args),
    }?;
    let started = Instant::now();
    let reporter = StatusReporter::new(source.name());
    let progress = ProgressBar::new_spinner().with_message("listing runs").with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(100));
    let mut report = source
        .pull_once(&ReconnectingSink { settings, reporter: &reporter, progress, jobs: Cell::new(0) }, &reporter)?;
    report.files.clear();
    for run in &report.failed {
        output.error(&format!("{}: {}; the next sync tries again", run.name, run.reason));
    }
    let size = size(report.log_bytes);
    let seconds = started.elapsed().as_secs_f64();
    let name = source.name();
    let updated = count(report.merged, "job");
    output.reply(&report, || match (report.added, report.merged) {
        (0, 0) => format!("No new jobs in {name} ({seconds:.1} s)\n"),
        (0, _) => format!("Updated {updated} of {name} ({size}) in {seconds:.1} s\n"),
        (added, 0) => format!("Fetched {} from {name} ({size}) in {seconds:.1} s\n", count(added, "job")),
        (added, _) => {
            format!("Fetched {} from {name} and updated {updated} ({size}) in {seconds:.1} s\n", count(added, "job"))
        }
    })?;
    Ok(if report.failed.is_empty() { ExitStatus::Done } else { ExitStatus::Failed })
}

impl DeliverySink for ReconnectingSink<'_> {
    fn checkpoints(&self, prefix: &str) -> Result<BTreeMap<String, String>, PullError> {
        target::connect(self.settings).and_then(|target| target.call(ReadCheckpoints { prefix })).map_err(pull_error)
    }

    fn deliver(&self, delivery: Box<dyn Read + Send>) -> Result<IngestReport, PullError> {
        let report =
            target::connect(self.settings).and_then(|target| target.call(Deliver(delivery))).map_err(pull_error)?;
        self.jobs.update(|jobs| jobs + report.jobs);
        let jobs = count(self.jobs.get(), "job");
        let runs = count(self.reporter.read().backlog, "run");
        self.progress.set_message(format!("{jobs} fetched, {runs} to go"));
        Ok(report)
    }
}

fn pull_error(error: anyhow::Error) -> PullError {
    PullError::Fatal(format!("{error:#}"))
}
