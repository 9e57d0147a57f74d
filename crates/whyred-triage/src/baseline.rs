//! Picks the passing jobs whose lines are discounted in a failed one.

use whyred_model::{Conclusion, Matrix};

use crate::history::Timeline;
use crate::{History, Outline, names};

impl History {
    /// The job's own nearest pass, or else that of another job of its matrix; and the passing job of its run that is most like it.
    pub fn baselines(&self, job: &Outline) -> Vec<&Outline> {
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
