//! The history of a job: the other jobs that its baselines and verdicts rest on.

mod in_memory;
mod outline;
mod timeline;

use std::cell::RefCell;
use std::iter;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

pub use self::in_memory::InMemoryTimelines;
pub use self::outline::Outline;
pub(crate) use self::outline::is_same_commit;
pub(crate) use self::timeline::abbreviated;
pub use self::timeline::{Outlines, SUSPECT_CONCLUSIONS, Timeline, TimelineId, Timelines};

/// Answers questions about a job from the timelines that it is on. It reads no more of a timeline than an answer needs.
pub struct History<'a> {
    pub(crate) timelines: &'a dyn Timelines,
    /// For each signature's timeline that has been asked about, the first pass that followed it on the same commit.
    pub(crate) first_recoveries: RefCell<HashMap<TimelineId, Option<Arc<Outline>>>>,
    /// True if the timelines hold only the few runs that were fetched for one explanation, and only some of their logs.
    pub(crate) is_sample: bool,
    /// When each of the recent runs started that failed, and that a sample lacks.
    pub(crate) unread_failures: &'a [Timestamp],
}

impl<'a> History<'a> {
    pub fn new(timelines: &'a dyn Timelines) -> Self {
        Self { timelines, first_recoveries: RefCell::default(), is_sample: false, unread_failures: &[] }
    }

    /// Builds a history from a few fetched runs. Its verdicts claim nothing about the runs and the logs that it lacks.
    pub fn of_sample(timelines: &'a dyn Timelines, unread_failures: &'a [Timestamp]) -> Self {
        Self { is_sample: true, unread_failures, ..Self::new(timelines) }
    }

    /// Returns all jobs on one of the job's short timelines, oldest first.
    pub(crate) fn whole(&self, kind: Timeline, job: &Outline) -> Arc<[Arc<Outline>]> {
        kind.of(job).map(|timeline| self.timelines.whole(timeline)).unwrap_or_default()
    }

    /// Returns the jobs on one of the job's timelines that started before it, newest first.
    pub(crate) fn before(&self, kind: Timeline, job: &Outline) -> Outlines<'a> {
        match kind.of(job) {
            Some(timeline) => self.timelines.before(timeline, job.created),
            None => Box::new(iter::empty()),
        }
    }

    /// Returns the jobs on one of the job's timelines that started at `time` or later, oldest first.
    pub(crate) fn since(&self, kind: Timeline, job: &Outline, time: i64) -> Outlines<'a> {
        match kind.of(job) {
            Some(timeline) => self.timelines.since(timeline, time),
            None => Box::new(iter::empty()),
        }
    }

    /// Keeps those of the `candidates` that are the same job as `job`, in another run.
    ///
    /// A job that has a namesake in its own run has no other runs, since nothing tells which of the two they continue.
    pub(crate) fn other_runs(
        &self,
        job: &Outline,
        candidates: impl Iterator<Item = Arc<Outline>>,
    ) -> impl Iterator<Item = Arc<Outline>> {
        let namesakes = self.whole(Timeline::Namesakes, job);
        let has_namesake = namesakes.iter().any(|other| other.id != job.id && other.is_same_job(job));
        let candidates = candidates.take(if has_namesake { 0 } else { usize::MAX });
        candidates.filter(|other| other.run_id != job.run_id && other.is_same_job(job))
    }

    /// Returns the job's last pass or failure on its base branch, before the job started.
    pub(crate) fn latest_on_base(&self, job: &Outline) -> Option<Arc<Outline>> {
        job.repo.as_ref()?;
        self.earlier_on_branch(job, job.base.as_ref()?).next()
    }

    /// Returns the job's passes and failures on a branch before the job started, newest first.
    pub(crate) fn earlier_on_branch(&self, job: &Outline, branch: &str) -> impl Iterator<Item = Arc<Outline>> {
        let on_branch = Timeline::of_branch(job, branch).map(|timeline| self.timelines.before(timeline, job.created));
        // A pull request from a branch of this name does not test that branch.
        self.other_runs(job, on_branch.into_iter().flatten()).filter(|other| !other.is_of_pull_request())
    }
}
