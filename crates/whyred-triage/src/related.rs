//! Picks the jobs that a failed one is compared with when it is diagnosed.

use std::convert::Infallible;

use whyred_model::{Conclusion, Matrix};

use crate::history::Timeline;
use crate::{History, Outline, names};

const MAX_OTHER_FAILURES: usize = 8;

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
    /// A job may come twice.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.passing.iter().chain(&self.failed).chain(&self.on_base)
    }

    pub fn map<'a, U>(&'a self, convert: impl Fn(&'a T) -> U) -> Related<U> {
        let Ok(related) = self.try_map(|job| Ok::<_, Infallible>(convert(job)));
        related
    }

    pub fn try_map<'a, U, E>(&'a self, convert: impl Fn(&'a T) -> Result<U, E>) -> Result<Related<U>, E> {
        Ok(Related {
            passing: self.passing.iter().map(&convert).collect::<Result<_, E>>()?,
            failed: self.failed.iter().map(&convert).collect::<Result<_, E>>()?,
            on_base: self.on_base.as_ref().map(&convert).transpose()?,
        })
    }
}

impl History {
    pub fn related(&self, job: &Outline) -> Related<&Outline> {
        // Earlier failures come first, so that later runs change little.
        let (before, after) = self.other_runs(job);
        let failed = before.rev().chain(after).filter(|other| other.conclusion.is_red() && other.has_log);
        Related {
            passing: self.baselines(job),
            failed: failed.take(if job.has_log { MAX_OTHER_FAILURES } else { 0 }).collect(),
            on_base: self.latest_on_base(job).filter(|latest| latest.conclusion.is_red()),
        }
    }

    /// The job's own nearest pass, or else that of another job of its matrix; and the passing job of its run that is most like it.
    fn baselines(&self, job: &Outline) -> Vec<&Outline> {
        if !job.has_log {
            return Vec::new();
        }
        let shared_words = |other: &Outline| {
            let [ours, theirs] = [job, other].map(|job| job.name.as_deref().unwrap_or_default());
            let shared_values = other.values.iter().filter(|value| job.values.contains(value)).count();
            let shared_words = names::words(theirs).filter(|word| names::words(ours).any(|own| own == *word)).count();
            (Matrix::family(ours) == Matrix::family(theirs), shared_values, shared_words)
        };
        let sibling = self.of_run(job).iter().filter(|other| is_usable(other)).max_by_key(|other| shared_words(other));
        let own = nearest(self.of_name(job), job, |other| other.is_same_job(job));
        let relative = || nearest(self.of_family(job), job, |_| true).filter(|_| sibling.is_none());
        let mut baselines: Vec<&Outline> = own.or_else(relative).into_iter().chain(sibling).collect();
        baselines.dedup_by_key(|baseline| baseline.id);
        baselines
    }
}

fn is_usable(job: &Outline) -> bool {
    job.conclusion == Conclusion::Success && job.has_log
}

/// The latest before the job, so that later runs change nothing; without one, the first after it.
fn nearest<'a>(timeline: Timeline<'a>, job: &Outline, fits: impl Fn(&Outline) -> bool) -> Option<&'a Outline> {
    let (before, after) = timeline.split(job);
    before.iter().rev().chain(after.iter()).find(|other| is_usable(other) && fits(other))
}
