//! Finds the other repositories in which a failure began at about the same time.

use std::sync::Arc;

use foldhash::HashSet;
use whyred_model::Versions;

use super::nearby::HOUR;
use crate::history::{History, Outline, Timeline};

/// Failures that begin within this many microseconds of each other count as simultaneous.
pub const SIMULTANEOUS: i64 = 3 * HOUR;
/// A new release reaches the repositories that use it within about this time.
const SAME_RELEASE: i64 = 48 * HOUR;
const JOBS_PER_SIDE: usize = 200;

/// The first failure with one signature in each other repository where that lies near a given time.
pub(super) struct Spread {
    start: i64,
    pub(super) first_failures: Vec<(Arc<Outline>, Versions)>,
}

impl History<'_> {
    /// Returns the spread of the failure that began with `first_failure`.
    pub(super) fn spread(&self, first_failure: &Outline) -> Spread {
        let start = first_failure.created;
        let timeline = Vec::from_iter(Timeline::SignatureAnywhere.of(first_failure));
        let mut jobs = self.timelines.around(&timeline, start, JOBS_PER_SIDE);
        // A repository that had the failure in the week before has not begun to fail now.
        let mut repos = HashSet::default();
        jobs.retain(|job| job.created >= start - 7 * 24 * HOUR && job.repo.is_some() && repos.insert(job.repo.clone()));
        // A fork fails on the same commit for the same reason.
        jobs.retain(|job| {
            let is_unrelated = job.repo != first_failure.repo && !job.has_same_sha(first_failure);
            is_unrelated && job.created.abs_diff(start) <= SAME_RELEASE as u64
        });
        let versions = self.timelines.versions(&Vec::from_iter(jobs.iter().map(|job| job.id)));
        Spread {
            start,
            first_failures: jobs.into_iter().zip(versions.into_iter().map(Option::unwrap_or_default)).collect(),
        }
    }
}

impl Spread {
    /// Counts the repositories in which the failure began within [`SIMULTANEOUS`].
    pub(super) fn simultaneous(&self) -> usize {
        self.first_failures.iter().filter(|(job, _)| job.created.abs_diff(self.start) <= SIMULTANEOUS as u64).count()
    }
}
