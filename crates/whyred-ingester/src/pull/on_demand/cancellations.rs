//! Finds out why jobs were cancelled, without a request for each.
//!
//! Only an annotation tells a job that ran out of time, which is a failure, from one that was cancelled from outside. But
//! one failure can cancel a hundred jobs, and all of those then have the same notice.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use whyred_model::{CauseKind, Conclusion, Matrix, messages};

use super::finder::RunFinder;
use super::runs::Fetcher;
use crate::pull::error::Result;
use crate::pull::forge::ListedJob;

/// Up to this many cancelled jobs are all asked at once. Of more, the first of this many matrices are.
const ASKED_FIRST: usize = 4;
/// The jobs that one event has cancelled end within this time of each other, unless their clean-ups are slow.
const SAME_EVENT: SignedDuration = SignedDuration::from_secs(60);
/// This says how to let a token read annotations.
pub(super) const PERMISSION_ADVICE: &str = "use a classic token, or give an App or a workflow read access to checks";

impl<F: RunFinder> Fetcher<'_, F> {
    /// Fetches the annotations of the cancelled ones among a run's jobs, except where another job's notice covers them.
    pub(super) fn annotate_cancelled(&self, jobs: &[&ListedJob]) -> Result<()> {
        let is_cancelled =
            |job: &&ListedJob| job.may_have_log && job.record.api.conclusion == Some(Conclusion::Cancelled);
        let mut cancelled = Vec::from_iter(jobs.iter().copied().filter(is_cancelled));
        cancelled.sort_by_key(|job| end(job));
        let mut families = HashSet::new();
        let is_asked_first = |job: &&ListedJob| cancelled.len() <= ASKED_FIRST || families.insert(family(job));
        let first = Vec::from_iter(cancelled.iter().copied().filter(is_asked_first).take(ASKED_FIRST));
        self.annotate(&first)?;
        cancelled.retain(|job| !first.iter().any(|asked| self.notice_covers(asked, job, jobs)));
        self.annotate(&cancelled)
    }

    /// Returns true if the notice on the job that was `asked` says that an event cancelled the `other` job too.
    fn notice_covers(&self, asked: &ListedJob, other: &ListedJob, run: &[&ListedJob]) -> bool {
        let annotations = self.texts.annotated(asked).api.annotations;
        let reaches_other = |kind: CauseKind| match kind {
            CauseKind::Superseded | CauseKind::User => true,
            // Without a failed sibling, one of the cancelled jobs has timed out and cancelled the others.
            CauseKind::FailFast => family(asked) == family(other) && has_failed_sibling(other, run),
            CauseKind::Timeout | CauseKind::RunnerLost | CauseKind::Upstream | CauseKind::Unknown => false,
        };
        let ended_together =
            end(asked).zip(end(other)).is_some_and(|(own, other)| other.duration_since(own).abs() <= SAME_EVENT);
        ended_together
            && asked.record.api.attempt == other.record.api.attempt
            && annotations.iter().filter_map(|annotation| messages::cause(&annotation.message)).any(reaches_other)
    }
}

/// Returns true if a job of the same matrix has failed, which is the usual reason for a cancellation.
pub(super) fn has_failed_sibling(job: &ListedJob, run: &[&ListedJob]) -> bool {
    run.iter().any(|other| family(other) == family(job) && other.record.api.conclusion.is_some_and(Conclusion::is_red))
}

fn family(job: &ListedJob) -> Option<String> {
    job.record.api.name.as_deref().map(Matrix::family)
}

fn end(job: &ListedJob) -> Option<Timestamp> {
    let api = &job.record.api;
    api.created?.checked_add(SignedDuration::from_secs(api.duration?.into())).ok()
}
