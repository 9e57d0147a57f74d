//! The proof that a failure is flaky: the same job passed on the very code that it failed on.

use foldhash::HashMap;
use jiff::SignedDuration;
use whyred_model::Conclusion;

use crate::history::is_same_commit;
use crate::{History, Outline};

/// After this long, too much else has changed for a pass to prove anything.
const WITHIN: SignedDuration = SignedDuration::from_hours(7 * 24);
/// For these events a run is listed under the default branch's commit, whatever code it tests.
const EVENTS_WITHOUT_OWN_COMMIT: [&str; 2] = ["workflow_run", "issue_comment"];

impl History {
    /// A later pass on the same commit; or an earlier one, if a re-run has cured this signature before.
    pub(crate) fn proof_of_flakiness(&self, job: &Outline) -> Option<&Outline> {
        if !job.conclusion.is_red() {
            return None;
        }
        self.later_pass(job).or_else(|| self.earlier_pass(job))
    }

    /// A cure in the past vouches for one signature and one failure. A second fault, or a second failure in a row,
    /// looks like a steady break.
    fn earlier_pass(&self, job: &Outline) -> Option<&Outline> {
        let pass = self.passes_on_same_commit(job).find(|pass| is_later(job, pass))?;
        let is_repeat = |other: &Outline| other.conclusion.is_red() && is_later(other, pass);
        let is_alone = !job.has_second_fault && !self.runs_on_same_commit(job).any(is_repeat);
        self.earlier_recovery(job).filter(|_| is_alone).map(|_| pass)
    }

    pub(crate) fn later_pass(&self, job: &Outline) -> Option<&Outline> {
        self.passes_on_same_commit(job).find(|pass| is_later(pass, job))
    }

    /// The first pass that followed a failure with this job's signature on the same commit, if it came before this job.
    pub(crate) fn earlier_recovery(&self, job: &Outline) -> Option<&Outline> {
        let recoveries = self.recoveries.get_or_init(|| {
            let positions: HashMap<_, usize> = self.jobs().iter().map(|job| job.id).zip(0..).collect();
            let mut first = HashMap::default();
            for failed in self.jobs().iter().filter(|failed| failed.conclusion.is_red()) {
                if let Some((signature, pass)) = failed.signature.zip(self.later_pass(failed)) {
                    let position = positions[&pass.id];
                    let known = first.entry((failed.repo.clone(), signature)).or_insert(position);
                    *known = position.min(*known);
                }
            }
            first
        });
        let pass = &self.jobs()[*recoveries.get(&(job.repo.clone(), job.signature?))?];
        (pass.created < job.created).then_some(pass)
    }

    fn passes_on_same_commit<'a, 'j>(&'a self, job: &'j Outline) -> impl Iterator<Item = &'a Outline> + use<'a, 'j> {
        self.runs_on_same_commit(job).filter(|other| other.conclusion == Conclusion::Success)
    }

    /// The job's other runs that tested the same code, the later ones first.
    fn runs_on_same_commit<'a, 'j>(&'a self, job: &'j Outline) -> impl Iterator<Item = &'a Outline> + use<'a, 'j> {
        let is_near = |other: &&Outline| other.created.duration_since(job.created).abs() <= WITHIN;
        let (before, after) = self.other_runs(job);
        let near = after.take_while(is_near).chain(before.rev().take_while(is_near));
        near.filter(|other| tested_same_code(job, other))
    }
}

fn are_attempts_of_one_run(one: &Outline, other: &Outline) -> bool {
    one.run.is_some() && one.run == other.run && one.attempt.unwrap_or(1) != other.attempt.unwrap_or(1)
}

fn is_later(one: &Outline, other: &Outline) -> bool {
    if are_attempts_of_one_run(one, other) { one.attempt > other.attempt } else { one.created > other.created }
}

fn tested_same_code(one: &Outline, other: &Outline) -> bool {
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
