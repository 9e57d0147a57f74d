//! Holds all the evidence about one failed job, and answers the questions that the decision asks of it.

use foldhash::HashSet;
use whyred_model::Diagnosis;

use super::nearby::{Nearby, Run};
use super::spread::{SIMULTANEOUS, Spread};
use super::weighing::Weighed;
use crate::history::{History, Outline};

/// All the evidence about one failed job.
pub(super) struct Case<'a> {
    pub(super) history: &'a History<'a>,
    pub(super) job: &'a Outline,
    pub(super) diagnosis: &'a Diagnosis,
    pub(super) pass: Option<&'a Outline>,
    pub(super) nearby: &'a Nearby,
    pub(super) spread: &'a Spread,
    pub(super) weighed: &'a [Weighed<'a>],
}

impl Case<'_> {
    /// Returns the unbroken row of failures on the job's branch that the job is part of.
    pub(super) fn streak(&self) -> Vec<&Run> {
        let own = self.nearby.own();
        let runs = Vec::from_iter(self.nearby.of_own_job().filter(|run| run.branch == own.branch));
        let has_own = |part: &&[&Run]| part.iter().any(|run| run.outline.id == own.outline.id);
        runs.split(|run| !run.has_failed).find(has_own).unwrap_or_default().to_vec()
    }

    /// Returns true if the job's branch has failed repeatedly, while meanwhile others passed and none failed.
    pub(super) fn is_confined_to_branch(&self) -> bool {
        let [first, .., last] = self.streak()[..] else { return false };
        let period = first.outline.created..last.outline.created;
        let meanwhile =
            self.nearby.of_own_job().filter(|run| run.branch != first.branch && period.contains(&run.outline.created));
        meanwhile.clone().next().is_some() && meanwhile.clone().all(|run| !run.has_failed)
    }

    /// Returns true if the job has passed on its own code, or on other code that failed in this way at the same time.
    pub(super) fn has_passed_on_same_code(&self) -> bool {
        self.nearby.of_own_job().any(|run| self.is_of_same_period(run) && self.has_both_outcomes(run))
    }

    pub(super) fn failures_on(&self, code: usize) -> usize {
        self.nearby.of_own_job().filter(|run| run.has_failed && run.code == code).count()
    }

    /// Counts the commits on which a nearby failure of this kind was followed by a pass with the same versions.
    pub(super) fn cures(&self) -> usize {
        HashSet::from_iter(self.cured_failures().map(|run| run.code)).len()
    }

    pub(super) fn cured_failures(&self) -> impl Iterator<Item = &Run> {
        let failures =
            self.nearby.runs.iter().filter(|run| run.outline.signature.is_some() && self.has_both_outcomes(run));
        failures.filter(|run| self.history.later_pass(&run.outline).is_some())
    }

    /// Returns true for a failed run whose job has also passed on the same code.
    pub(super) fn has_both_outcomes(&self, run: &Run) -> bool {
        run.has_failed
            && self.nearby.runs.iter().any(|other| !other.has_failed && (other.job, other.code) == (run.job, run.code))
    }

    /// Returns true if a run lies between the start of the failure and this job, or close to either.
    pub(super) fn is_of_same_period(&self, run: &Run) -> bool {
        (self.nearby.first_failure.created - SIMULTANEOUS..=self.job.created + SIMULTANEOUS)
            .contains(&run.outline.created)
    }

    /// Returns true if the job has passed since, on its own branch or on a trunk.
    pub(super) fn has_ended(&self) -> bool {
        let mut later = self.nearby.of_own_job().filter(|run| run.outline.created > self.job.created);
        later.any(|run| !run.has_failed && (run.branch == self.nearby.own().branch || run.is_on_trunk))
    }

    pub(super) fn has_passed_since_on_branch(&self) -> bool {
        let is_later_pass = |run: &Run| !run.has_failed && run.outline.created > self.job.created;
        self.nearby.of_own_job().any(|run| run.branch == self.nearby.own().branch && is_later_pass(run))
    }
}
