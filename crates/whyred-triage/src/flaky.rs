//! The proof that a failure is flaky: the same job passed on the very code and versions that it failed on.

use std::sync::Arc;

use whyred_model::Conclusion;

use crate::history::{History, Outline, Timeline, is_same_commit};
use crate::versions::{RUNNER_SOURCE, differences};

/// A pass proves nothing about a failure that is more than this many microseconds away, since too much else has changed.
pub const FLAKY_WITHIN: i64 = 7 * 86_400 * 1_000_000;
/// For these events a run is listed under the default branch's commit, whatever code it tests.
pub(crate) const EVENTS_WITHOUT_OWN_COMMIT: [&str; 2] = ["workflow_run", "issue_comment"];

impl History<'_> {
    /// Returns a later pass on the same commit; or an earlier one, if a re-run has cured this signature before.
    pub(crate) fn proof_of_flakiness(&self, job: &Outline) -> Option<Arc<Outline>> {
        if !job.conclusion.is_red() {
            return None;
        }
        self.later_pass(job).or_else(|| self.earlier_pass(job))
    }

    /// Returns an earlier pass on the same commit, if a cure in the past vouches for this failure.
    ///
    /// A cure vouches for one signature and one failure. A second fault, or a second failure in a row, looks like a
    /// steady break.
    fn earlier_pass(&self, job: &Outline) -> Option<Arc<Outline>> {
        let runs = self.runs_on_same_commit(job);
        let pass = runs.iter().find(|other| is_later(job, other) && self.passed_with_same_versions(other, job))?;
        let has_failed_again = runs.iter().any(|other| other.conclusion.is_red() && is_later(other, pass));
        if job.has_second_fault || has_failed_again {
            return None;
        }
        self.earlier_recovery(job).map(|_| pass.clone())
    }

    /// Returns the first later pass of the same job on the same commit.
    pub(crate) fn later_pass(&self, job: &Outline) -> Option<Arc<Outline>> {
        let mut runs = self.runs_on_same_commit(job).into_iter();
        runs.find(|other| is_later(other, job) && self.passed_with_same_versions(other, job))
    }

    /// Returns true if `other` passed, and no recorded version sets it apart from `job` but that of the runner's image.
    fn passed_with_same_versions(&self, other: &Outline, job: &Outline) -> bool {
        // A log that was not fetched may show other versions.
        if other.conclusion != Conclusion::Success || (self.is_sample && !other.has_log) {
            return false;
        }
        let [Some(theirs), Some(ours)] = &self.timelines.versions(&[other.id, job.id])[..] else { return false };
        differences(theirs, ours).iter().all(|difference| difference.source == RUNNER_SOURCE)
    }

    /// Returns the first pass that followed a failure with this job's signature on the same commit, if that pass came
    /// before this job.
    pub(crate) fn earlier_recovery(&self, job: &Outline) -> Option<Arc<Outline>> {
        let mut known = self.first_recoveries.borrow_mut();
        let recovery = known.entry(Timeline::Signature.of(job)?).or_insert_with(|| self.first_recovery(job));
        recovery.clone().filter(|pass| pass.created < job.created)
    }

    fn first_recovery(&self, job: &Outline) -> Option<Arc<Outline>> {
        let mut first: Option<Arc<Outline>> = None;
        for failed in self.since(Timeline::Signature, job, i64::MIN).filter(|failed| failed.conclusion.is_red()) {
            // The clock of a later attempt may show an earlier time, so a somewhat later failure can still come first.
            if first.as_ref().is_some_and(|first| failed.created - first.created > FLAKY_WITHIN) {
                break;
            }
            if let Some(pass) = self.later_pass(&failed)
                && first.as_ref().is_none_or(|first| pass.sort_key() < first.sort_key())
            {
                first = Some(pass);
            }
        }
        first
    }

    /// Returns the job's other runs that tested the same code: the later ones, and then the earlier ones, nearest first.
    pub(crate) fn runs_on_same_commit(&self, job: &Outline) -> Vec<Arc<Outline>> {
        let mut candidates = Vec::new();
        for kind in Timeline::SAME_CODE {
            candidates.extend_from_slice(&self.whole(kind, job));
        }
        candidates.retain(|other| other.created.abs_diff(job.created) <= FLAKY_WITHIN as u64);
        candidates.retain(|other| tested_same_code(job, other));
        candidates.sort_unstable_by(|one, other| one.sort_key().cmp(&other.sort_key()));
        candidates.dedup_by_key(|other| other.id);
        let (earlier, later) = candidates.split_at(candidates.partition_point(|other| other.created < job.created));
        self.other_runs(job, later.iter().chain(earlier.iter().rev()).cloned()).collect()
    }
}

fn are_attempts_of_one_run(one: &Outline, other: &Outline) -> bool {
    one.run.is_some() && one.run == other.run && one.attempt.unwrap_or(1) != other.attempt.unwrap_or(1)
}

fn is_later(one: &Outline, other: &Outline) -> bool {
    if are_attempts_of_one_run(one, other) { one.attempt > other.attempt } else { one.created > other.created }
}

/// Returns true if the records of two runs show that they tested the same code.
pub(crate) fn tested_same_code(one: &Outline, other: &Outline) -> bool {
    let same_merge =
        one.merge_sha.as_ref().zip(other.merge_sha.as_ref()).map(|(one, other)| is_same_commit(one, other));
    let events = || one.event.iter().chain(&other.event);
    if one.event.as_ref().zip(other.event.as_ref()).is_some_and(|(one, other)| !one.eq_ignore_ascii_case(other)) {
        return false;
    }
    if are_attempts_of_one_run(one, other) {
        // A re-run tests what its run tested, unless the records of the two say otherwise.
        let may_share_sha = one.sha.is_none() || other.sha.is_none() || one.has_same_sha(other);
        return same_merge.unwrap_or(may_share_sha);
    }
    if events().any(|event| EVENTS_WITHOUT_OWN_COMMIT.iter().any(|name| name.eq_ignore_ascii_case(event))) {
        return false;
    }
    // A pull request is tested on its merge with the base branch, which moves while the head stays the same.
    let tests_a_merge = one.merge_sha.is_some()
        || other.merge_sha.is_some()
        || events().any(|event| event.eq_ignore_ascii_case("pull_request"));
    same_merge.unwrap_or(!tests_a_merge && one.pr == other.pr && one.has_same_sha(other))
}
