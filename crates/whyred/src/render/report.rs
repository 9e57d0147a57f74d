//! Renders the closing summary of an ingestion.

use std::time::Duration;

use whyred_ingester::IngestReport;
use whyred_service::wording::{count, number, size};

use super::output::Output;

const MAX_SKIPPED_SHOWN: usize = 5;

/// Prints an ingestion's warnings and errors, and its summary unless JSON was asked for.
pub(crate) fn ingest_report(report: &IngestReport, elapsed: Duration, output: &Output) {
    report.file_warnings().for_each(|warning| output.warn(&warning));
    for file in &report.unused_workflows {
        output.warn(&format!("{}: {}", file.name, file.reason));
    }
    for file in &report.failed {
        output.error(&format!("{}: {}", file.name, file.reason));
    }
    if output.is_json {
        return;
    }
    report
        .skipped
        .iter()
        .take(MAX_SKIPPED_SHOWN)
        .for_each(|file| output.note(&format!("skipped {}: {}", file.name, file.reason)));
    if report.skipped.len() > MAX_SKIPPED_SHOWN {
        output.note(&format!("skipped {} more; --json lists them all", report.skipped.len() - MAX_SKIPPED_SHOWN));
    }
    let mut summary =
        format!("Ingested {} from {}", count(report.jobs, "job"), count(report.files.len() as u64, "file"));
    if report.log_bytes > 0 {
        summary += &format!(" ({})", size(report.log_bytes));
    }
    summary += &format!(" in {:.1} s", elapsed.as_secs_f64());
    let jobs =
        [(report.added, "added"), (report.merged, "merged with stored jobs"), (report.unchanged, "already stored")];
    let jobs = jobs.into_iter().filter(|(jobs, _)| *jobs > 0).map(|(jobs, what)| format!("{} {what}", number(jobs)));
    let files = [(report.skipped.len(), "skipped"), (report.failed.len(), "failed")];
    let files = files
        .into_iter()
        .filter(|(files, _)| *files > 0)
        .map(|(files, what)| format!("{} {what}", count(files as u64, "file")));
    // The work is done and the exit status tells how it went, even if nobody reads this.
    _ = output.print(&format!("{summary}: {}\n", jobs.chain(files).collect::<Vec<_>>().join(", ")));
}
