//! Picks the jobs that a failed one is compared with when it is diagnosed.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use whyred_model::Matrix;

use crate::history::{History, Outline, Timeline, TimelineId};
use crate::names;

const MAX_OTHER_FAILURES: usize = 8;
/// How many earlier runs of a job are read to show that the job changes nothing for the failures before it.
const MAX_EARLIER_RUNS_READ: usize = 64;
const ALL_TIME: Range<i64> = i64::MIN..i64::MAX;

/// The jobs that a failed job is compared with.
pub struct Related<T> {
    /// Passing jobs, whose lines are discounted.
    pub passing: Vec<T>,
    /// Other failures of the same job, which show the lines that it prints after any fault.
    pub failed: Vec<T>,
    /// The job's latest run on its base branch, if that failed.
    pub on_base: Option<T>,
}

impl<T> Default for Related<T> {
    fn default() -> Self {
        Self { passing: Vec::new(), failed: Vec::new(), on_base: None }
    }
}

impl<T> Related<T> {
    /// Returns all the jobs. A job may come twice.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.passing.iter().chain(&self.failed).chain(&self.on_base)
    }

    /// Converts each job.
    pub fn map<'a, U>(&'a self, convert: impl Fn(&'a T) -> U) -> Related<U> {
        let Ok(related) = self.try_map(|job| Ok::<_, Infallible>(convert(job)));
        related
    }

    /// Converts each job, and stops at the first error.
    pub fn try_map<'a, U, E>(&'a self, convert: impl Fn(&'a T) -> Result<U, E>) -> Result<Related<U>, E> {
        Ok(Related {
            passing: self.passing.iter().map(&convert).collect::<Result<_, E>>()?,
            failed: self.failed.iter().map(&convert).collect::<Result<_, E>>()?,
            on_base: self.on_base.as_ref().map(&convert).transpose()?,
        })
    }
}

impl History<'_> {
    /// Picks the jobs that `job` is compared with.
    pub fn related(&self, job: &Outline) -> Related<Arc<Outline>> {
        let on_base = self.latest_on_base(job).filter(|latest| latest.conclusion.is_red());
        if !job.has_log {
            return Related { on_base, ..Related::default() };
        }
        let failed =
            self.other_runs(job, self.nearest_first(Timeline::Suspects, job)).filter(|other| is_failed_log(other));
        Related { passing: self.baselines(job), failed: failed.take(MAX_OTHER_FAILURES).collect(), on_base }
    }

    /// Returns the periods of timelines that hold every job for which [`Self::related`] may pick `job`.
    pub fn periods_affected_by(&self, job: &Outline) -> Vec<(TimelineId, Range<i64>)> {
        let mut periods = Vec::new();
        if job.is_baseline() {
            periods.push((Timeline::Run, ALL_TIME));
            periods.push((Timeline::Suspects, self.period_unless_preceded(Timeline::Passes, job, 1)));
            let has_earlier_pass = self.before(Timeline::MatrixPasses, job).next().is_some();
            let next_pass = self.since(Timeline::MatrixPasses, job, job.created + 1).next();
            let start = if has_earlier_pass { job.created } else { i64::MIN };
            periods.push((Timeline::MatrixSuspects, start..next_pass.map_or(i64::MAX, |pass| pass.created + 1)));
        } else if job.conclusion.is_red() {
            // One of the earlier failures may belong to the very run of the job that is being compared.
            let period = self.period_unless_preceded(Timeline::Suspects, job, MAX_OTHER_FAILURES + 1);
            periods.push((Timeline::Suspects, period));
        }
        periods.into_iter().filter_map(|(kind, period)| Some((kind.of(job)?, period))).collect()
    }

    /// Returns the time from the job's start on, if this many earlier `runs` on its timeline would be picked in its
    /// place by any job before it. Returns all time otherwise.
    fn period_unless_preceded(&self, kind: Timeline, job: &Outline, runs: usize) -> Range<i64> {
        // Such a job counts as the same job for every job for which `job` does.
        let fits_as_widely = |other: &Outline| {
            let has_all_workflows = job.workflows.iter().all(|workflow| other.workflows.contains(workflow));
            other.workflows.is_empty() || (!job.workflows.is_empty() && has_all_workflows)
        };
        let mut earlier_runs = HashSet::default();
        for other in self.before(kind, job).take(MAX_EARLIER_RUNS_READ) {
            if (other.is_baseline() || is_failed_log(&other)) && fits_as_widely(&other) {
                earlier_runs.insert(other.run_id);
            }
            if earlier_runs.len() == runs {
                return job.created..i64::MAX;
            }
        }
        ALL_TIME
    }

    /// Returns the job's own nearest pass, or else that of another job of its matrix; and the passing job of its run
    /// that is most like it.
    pub(crate) fn baselines(&self, job: &Outline) -> Vec<Arc<Outline>> {
        let run = self.whole(Timeline::Run, job);
        let sibling = run.iter().filter(|other| other.is_baseline()).max_by_key(|other| likeness(job, other)).cloned();
        let mut nearest = self.nearest_first(Timeline::Passes, job).find(|other| other.is_same_job(job));
        if nearest.is_none() && sibling.is_none() {
            nearest = self.nearest_first(Timeline::MatrixPasses, job).next();
        }
        let mut baselines: Vec<Arc<Outline>> = nearest.into_iter().chain(sibling).collect();
        baselines.dedup_by_key(|baseline| baseline.id);
        baselines
    }

    /// Returns the jobs before `job`, newest first, and then those after it. So later runs seldom change a choice.
    fn nearest_first(&self, kind: Timeline, job: &Outline) -> impl Iterator<Item = Arc<Outline>> {
        self.before(kind, job).chain(self.since(kind, job, job.created))
    }
}

fn is_failed_log(job: &Outline) -> bool {
    job.conclusion.is_red() && job.has_log
}

/// Ranks `other` by whether it is of the same matrix as `job`, then by shared matrix values, then by shared words.
fn likeness(job: &Outline, other: &Outline) -> (bool, usize, usize) {
    let ours = job.name.as_deref().unwrap_or_default();
    let theirs = other.name.as_deref().unwrap_or_default();
    let shared_values = other.values.iter().filter(|value| job.values.contains(value)).count();
    let shared_words = names::words(theirs).filter(|word| names::words(ours).any(|own| own == *word)).count();
    (Matrix::family(ours) == Matrix::family(theirs), shared_values, shared_words)
}
