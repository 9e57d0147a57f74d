//! Diagnoses stored jobs from their logs, and reads their test results and versions. Nothing here writes to the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use whyred_model::{Diagnosis, Job, JobId, Signature};
use whyred_triage::{Examination, Related, Rules, examine, may_have_failed, may_have_tests};

use crate::background::in_background;
use crate::error::{Result, StoreError};
use crate::job_row::JobNo;
use crate::log::LogReader;
use crate::snapshot::Snapshot;
use crate::stale::Due;
use crate::write::Diagnosed;

/// Records that a new diagnosis gave a job's failure another signature.
#[derive(Clone, Copy)]
pub(crate) struct SignatureChange {
    pub(crate) job: JobId,
    pub(crate) old: Signature,
    pub(crate) new: Signature,
}

/// The results of diagnosing a batch of jobs.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) diagnosed: Vec<Diagnosed>,
    pub(crate) changes: Vec<SignatureChange>,
    /// The jobs that could not be read, or whose baselines could not, each with its error.
    pub(crate) unread: BTreeMap<JobNo, StoreError>,
}

/// A job and its related jobs, loaded and with their logs open.
struct OpenJob<'a> {
    due: &'a Due,
    job: Arc<Job>,
    log: LogReader,
    related: Related<(Arc<Job>, LogReader)>,
}

/// Diagnoses jobs in parallel. Jobs that have not been started when `must_stop` returns true are left out.
pub(crate) fn diagnose_all(
    snapshot: &Snapshot<'_>,
    rules: &Rules,
    jobs: &[Due],
    must_stop: &(dyn Fn() -> bool + Sync),
) -> Result<Outcome> {
    // A snapshot stays on its thread, so everything that needs it is opened first.
    snapshot.preload(&jobs.iter().flat_map(|due| due.related.iter().chain([&due.job])).collect())?;
    let rows = snapshot.rows(&jobs.iter().map(|due| due.job).collect())?;
    let mut outcome = Outcome::default();
    let mut open_jobs = Vec::new();
    for due in jobs.iter().take_while(|_| !must_stop()) {
        match open(snapshot, due) {
            Ok(open_job) => open_jobs.extend(open_job),
            Err(error) => _ = outcome.unread.insert(due.job, error),
        }
    }

    let diagnose_one = |open: &OpenJob<'_>| {
        let related = open.related.map(|(job, log)| (&**job, log));
        let packed = |found: Examination| (found.packed_tests(), found.versions.packets(), found.diagnosis);
        (!must_stop()).then(|| examine(rules, &open.job, &open.log, &related).map(packed))
    };
    let results: Vec<_> = in_background(|| open_jobs.par_iter().map(diagnose_one).collect());
    for (OpenJob { due, job, .. }, result) in open_jobs.into_iter().zip(results) {
        match result {
            Some(Ok((tests, versions, diagnosis))) => {
                outcome.changes.extend(diagnosis.as_ref().and_then(|new| signature_change(&job, new)));
                let baselines: BTreeSet<JobNo> =
                    due.related.iter().copied().filter(|_| may_have_failed(&job)).collect();
                outcome.diagnosed.push(Diagnosed {
                    no: due.job,
                    changed: rows.get(due.job).map_or(0, |row| row.changed),
                    baselines: baselines.into_iter().collect(),
                    diagnosis,
                    tests,
                    versions,
                });
            }
            Some(Err(error)) => _ = outcome.unread.insert(due.job, error),
            None => {}
        }
    }
    Ok(outcome)
}

/// Loads what the diagnosis of a job reads. Returns None for a job that can neither have failed nor have test results.
fn open<'a>(snapshot: &Snapshot<'_>, due: &'a Due) -> Result<Option<OpenJob<'a>>> {
    let job = snapshot.job(due.job)?;
    let related = if may_have_failed(&job) {
        due.related.try_map(|&no| Ok::<_, StoreError>((snapshot.job(no)?, LogReader::open(snapshot, no)?)))?
    } else if may_have_tests(&job) {
        Related::default()
    } else {
        return Ok(None);
    };
    let log = LogReader::open(snapshot, due.job)?;
    Ok(Some(OpenJob { due, job, log, related }))
}

/// Returns the job's old and new signature, if both stand for the same failure.
fn signature_change(job: &Job, new: &Diagnosis) -> Option<SignatureChange> {
    // A new passing job shows that the old line was sanitized, so what is known about that line excuses nothing else.
    let old = job.diagnosis.as_ref().filter(|old| old.rules != new.rules || old.compared_with == new.compared_with)?;
    Some(SignatureChange { job: job.summary.id, old: old.signature?, new: new.signature? })
}
