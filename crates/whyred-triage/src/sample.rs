//! Chooses the logs that an explanation needs, for a caller that has to fetch each one.
//!
//! The history here is a skeleton: it has the outcome of each job, and takes every log that can be fetched as present.

use std::sync::Arc;

use whyred_model::{Blame, Conclusion, Job};

use crate::blame::{bases_of, may_come_from_outside};
use crate::flaky::FLAKY_WITHIN;
use crate::history::{History, Outline, Timeline};

/// The first later pass on a commit may have had other versions, so one more is read.
const LATER_PASSES_READ: usize = 2;

/// What further logs could change about the explanation of a failed job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Doubts {
    /// The log has lines that the job's most recent pass, or a sibling in its run, may show to be harmless.
    pub needs_nearest_passes: bool,
    /// The job's other failures may show that an error is a stock line, that this failure comes and goes, or
    /// that it began on other branches at the same time.
    pub needs_other_failures: bool,
    /// The job's failure has changed within its row of failures, and only the logs in between tell where.
    pub needs_whole_streak: bool,
}

impl History<'_> {
    /// Returns the jobs without whose logs a failed job has no excerpt, excuse or changes to rely on.
    pub fn essential_logs(&self, job: &Outline) -> Vec<Arc<Outline>> {
        let mut wanted = self.last_pass(job).map_or_else(|| self.baselines(job), |pass| vec![pass]);
        // The two ends of a row of failures tell when it began, and whether it is steady.
        for streak in self.streaks(job) {
            wanted.extend(streak.first().into_iter().chain(streak.last()).cloned());
        }
        let (earlier, later): (Vec<_>, Vec<_>) =
            self.passes_on_same_commit(job).into_iter().partition(|pass| pass.created < job.created);
        wanted.extend(earlier.last().into_iter().chain(later.iter().take(LATER_PASSES_READ)).cloned());
        wanted
    }

    /// Returns the passing jobs that a failed job would be compared with if all logs were there.
    pub fn nearest_passes(&self, job: &Outline) -> Vec<Arc<Outline>> {
        self.baselines(job)
    }

    /// Returns the failures that directly precede a job, newest first: on its own branch, and on its base branch.
    pub fn streaks(&self, job: &Outline) -> [Vec<Arc<Outline>>; 2] {
        let is_red = |other: &Arc<Outline>| other.conclusion.is_red();
        let own = self.other_runs(job, self.before(Timeline::Branch, job)).take_while(is_red).collect();
        let base = bases_of(job).into_iter().find(|base| self.earlier_on_branch(job, base).next().is_some());
        let on_base = base.into_iter().flat_map(|base| self.earlier_on_branch(job, base)).take_while(is_red);
        [own, on_base.collect()]
    }

    /// Returns the passes that may have tested the same code as a job, oldest first. Only their logs can confirm that.
    pub fn passes_on_same_commit(&self, job: &Outline) -> Vec<Arc<Outline>> {
        let is_candidate = |other: &Arc<Outline>| {
            other.is_baseline()
                && other.event == job.event
                && other.created.abs_diff(job.created) <= FLAKY_WITHIN as u64
        };
        let on_commit = self.whole(Timeline::SameHead, job);
        self.other_runs(job, on_commit.iter().cloned()).filter(is_candidate).collect()
    }

    /// Adds to the doubts about a diagnosis those that the job's history raises. Here the jobs have their diagnoses, and
    /// only those that were read have a log.
    pub fn doubts(&self, whole: &Job, of_diagnosis: Doubts) -> Doubts {
        let job = &Outline::of(whole);
        let streaks = self.streaks(job);
        let may_blame_wrongly =
            whole.diagnosis.as_ref().is_some_and(|diagnosis| may_come_from_outside(diagnosis.class))
                && self.attribute(whole).is_some_and(|attribution| attribution.blame == Blame::Code);
        let has_changed = |streak: &Vec<Arc<Outline>>| match &streak[..] {
            [newest, .., oldest] => newest.signature == job.signature && oldest.signature != job.signature,
            [] | [_] => false,
        };
        let is_earlier_pass = |other: &Arc<Outline>| {
            other.conclusion == Conclusion::Success && other.created < job.created && !job.has_second_fault
        };
        let lacks_cure =
            self.runs_on_same_commit(job).iter().any(is_earlier_pass) && self.proof_of_flakiness(job).is_none();
        // Here any line of the step can decide what is quoted, or whether the failure is inherited.
        let rests_on_ordinary_lines = whole.diagnosis.as_ref().is_some_and(|diagnosis| {
            diagnosis.generic || diagnosis.on_base.as_ref().is_some_and(|on_base| !on_base.not_covered.is_empty())
        });
        Doubts {
            needs_nearest_passes: of_diagnosis.needs_nearest_passes || rests_on_ordinary_lines,
            needs_other_failures: of_diagnosis.needs_other_failures || lacks_cure || may_blame_wrongly,
            needs_whole_streak: streaks.iter().any(has_changed),
        }
    }

    /// Returns the job's earlier runs that are known not to have failed in an unknown way, newest first.
    pub(crate) fn earlier_runs_read(&self, job: &Outline) -> impl Iterator<Item = Arc<Outline>> {
        let earlier = self.other_runs(job, self.before(Timeline::Outcomes, job));
        earlier.filter(|other| other.has_log || other.conclusion == Conclusion::Success)
    }
}
