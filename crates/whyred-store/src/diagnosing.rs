//! Brings diagnoses up to date with the jobs that have changed.
//!
//! A commit only marks its jobs as stale. A passing job can change the diagnosis of a failed one that
//! was stored long before, so whatever the order of ingestion, the store ends up the same.

use std::sync::Arc;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use whyred_model::{Conclusion, Job, Matrix};
use whyred_query::Field;
use whyred_triage::{Rules, diagnose, may_have_failed};

use crate::history::{ended_in, history, sharing, whole_repos, whole_runs};
use crate::{Backend, Diagnoses, Examined, JobNo, LogReader, Result, Snapshot, StoreError, in_background};

/// Jobs per commit.
const BATCH: usize = 256;

struct Case {
    no: JobNo,
    baselines: Vec<JobNo>,
    job: (Arc<Job>, LogReader),
    passing: Vec<(Arc<Job>, LogReader)>,
}

/// Diagnoses every job that was stale when it started. A process may run only one call at a time.
pub fn update_diagnoses(backend: &dyn Backend, rules: &Rules) -> Result<()> {
    let snapshot = backend.snapshot()?;
    let stale = snapshot.stale(u32::MAX)?;
    if stale.is_empty() {
        return Ok(());
    }
    let (suspects, scope) = affected(&*snapshot, &stale)?;
    let (history, numbers) = history(&*snapshot, &scope)?;
    let mut due: Vec<(JobNo, Vec<JobNo>)> = Vec::new();
    for job in history.jobs().iter().filter(|job| suspects.contains(numbers[&job.id])) {
        let passing: Vec<JobNo> = history.baselines(job).iter().map(|baseline| numbers[&baseline.id]).collect();
        if passing.iter().chain([&numbers[&job.id]]).any(|&no| stale.contains(no)) {
            due.push((numbers[&job.id], passing));
        }
    }
    // Neighbours in the store share blocks of text.
    due.sort_unstable();
    let mut rest = &due[..];
    loop {
        let batch = rest.split_off(..BATCH.min(rest.len())).unwrap_or_default();
        let jobs = diagnose_all(&*snapshot, rules, batch)?;
        backend.put_diagnoses(Diagnoses { jobs, as_of: snapshot.generation(), are_last: rest.is_empty() })?;
        if rest.is_empty() {
            return Ok(());
        }
    }
}

/// The jobs whose diagnosis may have to change, and those together with all that they may be compared with.
fn affected(snapshot: &dyn Snapshot, stale: &RoaringBitmap) -> Result<(RoaringBitmap, RoaringBitmap)> {
    let stale = stale & snapshot.roster()?.all();
    let relatives = |jobs: &RoaringBitmap| {
        if jobs.is_empty() {
            return Ok(RoaringBitmap::new());
        }
        let repos = whole_repos(snapshot, jobs)?;
        let families = sharing(snapshot, jobs, &Field::Job, |name| Matrix::family(name).into())?;
        Ok::<_, StoreError>(whole_runs(snapshot, jobs, &repos)? | (families & repos))
    };
    let passed = ended_in(snapshot, |ending| ending == Conclusion::Success)?;
    let undiagnosed =
        ended_in(snapshot, |ending| matches!(ending, Conclusion::Success | Conclusion::Skipped | Conclusion::Running))?;
    let suspects = (relatives(&(&stale & &passed))? | stale) - undiagnosed;
    let scope = (relatives(&suspects)? & passed) | &suspects;
    Ok((suspects, scope))
}

fn diagnose_all(snapshot: &dyn Snapshot, rules: &Rules, jobs: &[(JobNo, Vec<JobNo>)]) -> Result<Vec<Examined>> {
    // A snapshot stays on its thread, so all that needs it comes first.
    let open = |&no: &JobNo| Ok((snapshot.job(no)?, LogReader::open(snapshot, no)?));
    let mut cases = Vec::new();
    snapshot.preload(&jobs.iter().flat_map(|(no, passing)| passing.iter().chain([no])).collect())?;
    for (no, passing) in jobs {
        if if_readable(snapshot.job(*no))?.is_some_and(|job| may_have_failed(&job)) {
            let readable = passing.iter().filter_map(|no| if_readable(open(no)).transpose());
            let (baselines, passing) = (passing.clone(), readable.collect::<Result<_>>()?);
            cases.extend(if_readable(open(no))?.map(|job| Case { no: *no, baselines, job, passing }));
        }
    }
    let diagnose = |Case { no, baselines, job: (job, log), passing }: &Case| {
        let passing: Vec<(&Job, &LogReader)> = passing.iter().map(|(job, log)| (&**job, log)).collect();
        let diagnosis = if_readable(diagnose(rules, job, log, &passing).or_else(|_| diagnose(rules, job, log, &[])))?;
        Ok(Examined { no: *no, baselines: baselines.clone(), diagnosis: diagnosis.flatten() })
    };
    in_background(|| cases.par_iter().map(diagnose).collect())
}

/// A damaged log must not hold up the diagnoses of all others.
fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(StoreError::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}
