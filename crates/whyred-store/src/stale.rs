//! Works out which jobs need a new diagnosis, given the jobs that have changed.
//!
//! A commit only marks its own jobs as stale. But a job that ends can change the diagnosis of a failed job that was
//! stored long before. Those jobs are found here, so that the order of ingestion leaves no trace in the store.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::Conclusion;
use whyred_triage::{History, Outline, Related, Timeline, TimelineId};

use crate::error::Result;
use crate::history::StoredTimelines;
use crate::job_query::{JobQuery, Number};
use crate::job_row::JobNo;
use crate::snapshot::Snapshot;

/// How many jobs share one cache of timelines. It bounds the memory of a pass over many jobs.
const JOBS_PER_CACHE: usize = 4096;
/// With more stale jobs than this, it can be faster to look at every failed job of the store.
const MANY_STALE_JOBS: u64 = 1024;

/// A job that is due for a diagnosis.
pub(crate) struct Due {
    pub(crate) job: JobNo,
    /// The jobs that it is to be compared with.
    pub(crate) related: Related<JobNo>,
}

/// Returns the jobs that have changed since they were last diagnosed, and that may have failed.
pub fn awaiting_first_diagnosis(snapshot: &Snapshot<'_>) -> Result<RoaringBitmap> {
    let stale = snapshot.stale()?;
    if stale.is_empty() {
        return Ok(stale);
    }
    snapshot.find(&JobQuery::among(&stale).and(JobQuery::suspects()))
}

/// Returns the jobs of [`awaiting_first_diagnosis`], and those that have yet to be compared with a job that has ended.
pub fn awaiting_diagnosis(snapshot: &Snapshot<'_>) -> Result<RoaringBitmap> {
    Ok(due(snapshot, &snapshot.stale()?)?.into_iter().map(|due| due.job).collect())
}

/// Returns the jobs that have ended, and whose test results and versions have not been read since they last changed.
pub fn awaiting_reading(snapshot: &Snapshot<'_>) -> Result<RoaringBitmap> {
    snapshot.find(&JobQuery::among(&snapshot.stale()?).and(JobQuery::ended_in(&[Conclusion::Running]).negated()))
}

/// Returns the jobs that may have failed and that are `stale`, or are to be compared with a stale job.
pub(crate) fn due(snapshot: &Snapshot<'_>, stale: &RoaringBitmap) -> Result<Vec<Due>> {
    let mut due = with_related(snapshot, &possibly_affected(snapshot, stale)?)?;
    due.retain(|due| stale.contains(due.job) || due.related.iter().any(|&other| stale.contains(other)));
    Ok(due)
}

/// Picks for each of these jobs the jobs that it is to be compared with.
pub(crate) fn with_related(snapshot: &Snapshot<'_>, jobs: &RoaringBitmap) -> Result<Vec<Due>> {
    let mut due = Vec::new();
    for batch in batches(jobs) {
        StoredTimelines::read(snapshot, |timelines| {
            let history = History::new(timelines);
            for job in outlines_to_compare(snapshot, timelines, &batch)? {
                let related = history.related(&job).map(|other| timelines.number_of(other));
                due.push(Due { job: timelines.number_of(&job), related });
            }
            Ok(())
        })?;
    }
    Ok(due)
}

/// Returns at least the jobs of [`due`].
fn possibly_affected(snapshot: &Snapshot<'_>, stale: &RoaringBitmap) -> Result<RoaringBitmap> {
    if stale.len() > MANY_STALE_JOBS {
        let suspects = snapshot.select(&JobQuery::suspects())?;
        if snapshot.len_of(&suspects)? <= stale.len() {
            return snapshot.list(&suspects);
        }
    }
    let mut periods: HashMap<TimelineId, Range<i64>> = HashMap::default();
    for batch in batches(stale) {
        StoredTimelines::read(snapshot, |timelines| {
            let history = History::new(timelines);
            let jobs = outlines_to_compare(snapshot, timelines, &batch)?;
            for (timeline, period) in jobs.iter().flat_map(|job| history.periods_affected_by(job)) {
                let known = periods.entry(timeline).or_insert(period.clone());
                *known = known.start.min(period.start)..known.end.max(period.end);
            }
            Ok(())
        })?;
    }
    let mut affected = stale.clone();
    for (timeline, period) in periods {
        affected |= snapshot.find(&JobQuery::Range(Number::Created, period).and(JobQuery::on_timeline(timeline)))?;
    }
    snapshot.find(&JobQuery::among(&affected).and(JobQuery::suspects()))
}

/// Returns the outlines of jobs, and announces the timelines on which their related jobs are looked for.
fn outlines_to_compare(
    snapshot: &Snapshot<'_>,
    timelines: &StoredTimelines<'_>,
    jobs: &RoaringBitmap,
) -> Result<Vec<Arc<Outline>>> {
    use Timeline::{MatrixPasses, MatrixSuspects, Namesakes, Passes, Run, Suspects};
    let outlines = timelines.outlines(jobs)?;
    let kinds = [Run, Namesakes, Passes, Suspects, MatrixPasses, MatrixSuspects];
    let wanted = outlines.iter().flat_map(|job| kinds.into_iter().filter_map(|kind| kind.of(job)));
    snapshot.logs().preload_timelines(&Vec::from_iter(wanted))?;
    Ok(outlines)
}

fn batches(jobs: &RoaringBitmap) -> Vec<RoaringBitmap> {
    let numbers: Vec<JobNo> = jobs.iter().collect();
    numbers.chunks(JOBS_PER_CACHE).map(RoaringBitmap::from_iter).collect()
}
