//! Implements `whyred ingest URL`.

use std::time::Instant;

use anyhow::Result;
use whyred_ingester::pull::{Address, Purpose};
use whyred_ingester::{FileProblem, IngestReport};
use whyred_service::fetch_delivery;

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, count, number, size};
use crate::target::operations::Deliver;
use crate::{fetch, target};

/// Fetches and stores the runs of each address. One that fails is named, and the others go in.
pub(super) fn ingest_addresses(
    addresses: &[Address],
    api_url: Option<&str>,
    settings: &Settings,
    output: &Output,
) -> Result<ExitStatus> {
    let started = Instant::now();
    let mut report = IngestReport::default();
    for address in addresses {
        let errors = match fetch::with_source(settings, (address, api_url), Purpose::Store, fetch_delivery) {
            Ok((delivery, fetched)) => {
                report.append(target::connect(settings)?.call(Deliver(delivery))?);
                fetched.notes.iter().for_each(|note| output.warn(note));
                fetched.errors
            }
            Err(error) => vec![format!("{error:#}")],
        };
        report.failed.extend(errors.into_iter().map(|reason| FileProblem { name: address.to_string(), reason }));
    }
    report.count_jobs();
    report.files.clear();
    report.failed.iter().for_each(|problem| output.error(&problem.reason));
    output.reply(&report, || {
        if report.jobs == 0 && !report.failed.is_empty() {
            return String::new();
        }
        let (jobs, bytes, seconds) =
            (count(report.jobs, "job"), size(report.log_bytes), started.elapsed().as_secs_f64());
        format!("Fetched {jobs} ({bytes}) in {seconds:.1} s: {} new to the store\n", number(report.added))
    })?;
    Ok(if report.failed.is_empty() { ExitStatus::Done } else { ExitStatus::Failed })
}
