//! Finds the stored jobs for which a verdict holds. The job index proposes jobs, and triage decides on each.

use std::sync::Arc;

use foldhash::HashSet;
use roaring::RoaringBitmap;
use whyred_model::{Conclusion, VerdictKind};
use whyred_query::{Field, INHERITED_COLUMN};
use whyred_triage::{FLAKY_WITHIN, History, Outline, Timeline, TimelineId};

use crate::deadline::Deadline;
use crate::error::Result;
use crate::history::StoredTimelines;
use crate::job_query::{JobQuery, Number};
use crate::snapshot::Snapshot;

/// For more jobs than this, whole timelines are loaded ahead instead of a few jobs of each as they are needed.
const FEW_JOBS: usize = 64;
/// How many failed jobs are checked for passing runs in one query.
const FAILURES_PER_QUERY: usize = 4096;

/// Returns those of the jobs that meet `within` for which a verdict holds.
pub(crate) fn with_verdict(
    snapshot: &Snapshot<'_>,
    kind: VerdictKind,
    within: &JobQuery,
    deadline: Deadline<'_>,
) -> Result<RoaringBitmap> {
    deadline.check()?;
    let possible = match kind {
        VerdictKind::Flaky => JobQuery::ended_in(&[Conclusion::Failure, Conclusion::TimedOut]),
        VerdictKind::Inherited => JobQuery::has(INHERITED_COLUMN),
        VerdictKind::Recurring | VerdictKind::New => JobQuery::has(Field::Signature.column()),
        // A job is `known` by the saved queries and not by its history, and `is:unknown` names a conclusion.
        VerdictKind::Known | VerdictKind::Unknown => return Ok(RoaringBitmap::new()),
    };
    StoredTimelines::read(snapshot, |timelines| {
        let mut jobs = timelines.outlines(&snapshot.find(&within.clone().and(possible))?)?;
        deadline.check()?;
        if jobs.len() > FEW_JOBS && kind == VerdictKind::Flaky {
            jobs = with_a_pass_nearby(snapshot, timelines, &jobs, deadline)?;
            let namesakes = jobs.iter().filter_map(|job| Timeline::Namesakes.of(job));
            timelines.prefetch(jobs.iter().flat_map(|job| same_code_timelines(job)).chain(namesakes))?;
        } else if jobs.len() > FEW_JOBS && kind != VerdictKind::Inherited {
            timelines.prefetch(jobs.iter().filter_map(|job| Timeline::Signature.of(job)))?;
        }
        let history = History::new(timelines);
        let mut found = RoaringBitmap::new();
        for job in &jobs {
            deadline.check()?;
            if history.holds(job, kind) {
                found.insert(timelines.number_of(job));
            }
        }
        Ok(found)
    })
}

/// Keeps those of the `failed` jobs, which are oldest first, that may have passed on the same code in another run.
fn with_a_pass_nearby(
    snapshot: &Snapshot<'_>,
    timelines: &StoredTimelines<'_>,
    failed: &[Arc<Outline>],
    deadline: Deadline<'_>,
) -> Result<Vec<Arc<Outline>>> {
    let mut kept = Vec::new();
    for failed in failed.chunks(FAILURES_PER_QUERY) {
        deadline.check()?;
        let own_timelines: Vec<Vec<TimelineId>> = failed.iter().map(|job| same_code_timelines(job).collect()).collect();
        let period = failed[0].created - FLAKY_WITHIN..failed[failed.len() - 1].created + FLAKY_WITHIN + 1;
        let query = JobQuery::Range(Number::Created, period)
            .and(JobQuery::ended_in(&[Conclusion::Success]))
            .and(JobQuery::on_timelines(own_timelines.iter().flatten().copied()));
        let passes = timelines.outlines(&snapshot.find(&query)?)?;
        let with_pass: HashSet<TimelineId> = passes.iter().flat_map(|pass| same_code_timelines(pass)).collect();
        for (job, own_timelines) in failed.iter().zip(own_timelines) {
            if own_timelines.iter().any(|timeline| with_pass.contains(timeline)) {
                kept.push(job.clone());
            }
        }
    }
    Ok(kept)
}

fn same_code_timelines(job: &Outline) -> impl Iterator<Item = TimelineId> {
    Timeline::SAME_CODE.into_iter().filter_map(|kind| kind.of(job))
}
