//! Brings diagnoses up to date with the jobs that have changed.
//!
//! A commit only marks its jobs as stale. A job that ends can change the diagnosis of a failed one that
//! was stored long before, so whatever the order of ingestion, the store ends up the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use whyred_model::{Conclusion, Diagnosis, Job, Matrix};
use whyred_query::Field;
use whyred_triage::{Related, Rules, diagnose, may_have_failed};

use crate::history::{ended_in, history, sharing, whole_repos, whole_runs};
use crate::successors::{self, Change};
use crate::{Backend, Diagnoses, Examined, JobNo, LogReader, Result, Snapshot, StoreError, in_background};

/// Jobs per commit.
const BATCH: usize = 256;

struct Case {
    no: JobNo,
    baselines: Vec<JobNo>,
    job: (Arc<Job>, LogReader),
    related: Related<(Arc<Job>, LogReader)>,
}

/// A job that is due for a diagnosis, with the jobs that it is to be compared with.
type Due = (JobNo, Related<JobNo>);

/// Diagnoses every job that was stale when the call began, unless `must_stop` says so first. What is done by then stays.
///
/// A job that cannot be read, or whose baseline cannot, stays stale and holds up no other. The call then ends with
/// that error. A process may run only one call at a time.
pub fn update_diagnoses(backend: &dyn Backend, rules: &Rules, must_stop: &(dyn Fn() -> bool + Sync)) -> Result<()> {
    let snapshot = backend.snapshot()?;
    let stale = snapshot.stale(u32::MAX)?;
    if stale.is_empty() {
        return Ok(());
    }
    let mut due = due(&*snapshot, &stale)?;
    // Jobs without any diagnosis come first. Neighbours in the store share blocks of text.
    due.sort_unstable_by_key(|&(no, _)| (!stale.contains(no), no));

    let mut unread: BTreeMap<JobNo, StoreError> = BTreeMap::new();
    let mut rest = &due[..];
    loop {
        let batch = rest.split_off(..BATCH.min(rest.len())).unwrap_or_default();
        let (jobs, changes) = diagnose_all(&*snapshot, rules, batch, must_stop, &mut unread)?;
        successors::record(backend, &changes)?;
        let is_cut_short = must_stop();
        let are_last = rest.is_empty() && !is_cut_short;
        let has_news = !jobs.is_empty() || (are_last && !unread.keys().copied().eq(&stale));
        if has_news {
            let unread = unread.keys().copied().filter(|_| are_last).collect();
            backend.put_diagnoses(Diagnoses { jobs, unread, as_of: snapshot.generation(), are_last })?;
        }
        if is_cut_short {
            return Err(StoreError::OutOfTime);
        } else if are_last {
            successors::settle(backend, rules.digest())?;
            return unread.into_values().next().map_or(Ok(()), Err);
        }
    }
}

/// The jobs that have changed since they were last diagnosed, and that may have failed.
pub fn awaiting_first_diagnosis(snapshot: &dyn Snapshot) -> Result<RoaringBitmap> {
    let stale = snapshot.stale(u32::MAX)? & snapshot.roster()?.all();
    Ok(if stale.is_empty() { stale } else { stale - never_diagnosed(snapshot)? })
}

/// The jobs of [`awaiting_first_diagnosis`], and those that have yet to be compared with a job that has ended since.
pub fn awaiting_diagnosis(snapshot: &dyn Snapshot) -> Result<RoaringBitmap> {
    Ok(due(snapshot, &snapshot.stale(u32::MAX)?)?.into_iter().map(|(no, _)| no).collect())
}

/// The signatures that `rules` would change if these jobs were diagnosed again. Nothing is stored.
pub(crate) fn foreseen_changes(snapshot: &dyn Snapshot, rules: &Rules, jobs: &RoaringBitmap) -> Result<Vec<Change>> {
    let mut due = due(snapshot, jobs)?;
    due.retain(|&(no, _)| jobs.contains(no));
    // A copy of the rules frees its regexes afterwards.
    let (_, changes) = diagnose_all(snapshot, &rules.unprepared(), &due, &|| false, &mut BTreeMap::new())?;
    Ok(changes)
}

fn never_diagnosed(snapshot: &dyn Snapshot) -> Result<RoaringBitmap> {
    ended_in(snapshot, |ending| matches!(ending, Conclusion::Success | Conclusion::Skipped | Conclusion::Running))
}

fn due(snapshot: &dyn Snapshot, stale: &RoaringBitmap) -> Result<Vec<Due>> {
    let (suspects, scope) = affected(snapshot, stale)?;
    let (history, numbers) = history(snapshot, &scope)?;
    let mut due = Vec::new();
    for job in history.jobs().iter().filter(|job| suspects.contains(numbers[&job.id])) {
        let related = history.related(job).map(|other| numbers[&other.id]);
        if related.iter().chain([&numbers[&job.id]]).any(|&no| stale.contains(no)) {
            due.push((numbers[&job.id], related));
        }
    }
    Ok(due)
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
    let ended = ended_in(snapshot, |ending| ending == Conclusion::Success || ending.is_red())?;
    let suspects = (relatives(&(&stale & ended))? | stale) - never_diagnosed(snapshot)?;
    let scope = relatives(&suspects)? | &suspects;
    Ok((suspects, scope))
}

/// Also gives the signatures that have changed. Adds the jobs that cannot be read to `unread`, each with its error.
fn diagnose_all(
    snapshot: &dyn Snapshot,
    rules: &Rules,
    jobs: &[Due],
    must_stop: &(dyn Fn() -> bool + Sync),
    unread: &mut BTreeMap<JobNo, StoreError>,
) -> Result<(Vec<Examined>, Vec<Change>)> {
    // A snapshot stays on its thread, so all that needs it comes first.
    let open = |&no: &JobNo| Ok::<_, StoreError>((snapshot.job(no)?, LogReader::open(snapshot, no)?));
    let open_case = |(no, related): &Due| {
        if !may_have_failed(&*snapshot.job(*no)?) {
            return Ok(None);
        }
        let baselines = Vec::from_iter(BTreeSet::from_iter(related.iter().copied()));
        Ok(Some(Case { no: *no, baselines, job: open(no)?, related: related.try_map(open)? }))
    };
    snapshot.preload(&jobs.iter().flat_map(|(no, related)| related.iter().chain([no])).collect())?;
    let mut cases = Vec::new();
    for due in jobs.iter().take_while(|_| !must_stop()) {
        match open_case(due) {
            Ok(case) => cases.extend(case),
            Err(error) => _ = unread.insert(due.0, error),
        }
    }

    let diagnose = |Case { job: (job, log), related, .. }: &Case| {
        (!must_stop()).then(|| diagnose(rules, job, log, &related.map(|(job, log)| (&**job, log))))
    };
    let outcomes: Vec<_> = in_background(|| cases.par_iter().map(diagnose).collect());
    let (mut examined, mut changes) = (Vec::new(), Vec::new());
    for (Case { no, baselines, job: (job, _), .. }, outcome) in cases.into_iter().zip(outcomes) {
        match outcome {
            Some(Ok(diagnosis)) => {
                changes.extend(diagnosis.as_ref().and_then(|new| change_of_signature(&job, new)));
                examined.push(Examined { no, baselines, diagnosis });
            }
            Some(Err(error)) => _ = unread.insert(no, error),
            None => {}
        }
    }
    Ok((examined, changes))
}

/// The job's old and new signature, if both stand for the same failure.
fn change_of_signature(job: &Job, new: &Diagnosis) -> Option<Change> {
    // A new passing job shows that the old line was harmless, so what is known about that line excuses nothing else.
    let old = job.diagnosis.as_ref().filter(|old| old.rules != new.rules || old.compared_with == new.compared_with)?;
    Some((job.summary.id, old.signature?, new.signature?))
}
