//! Finds the configurations that a test's failures are confined to.

use std::collections::BTreeMap;

use foldhash::HashSet;
use whyred_model::{JobId, JobSummary, Passes, TestState};

use super::state::Assessment;
use super::{TestHistory, TestRun};
use crate::Separator;
use crate::explain::separate;

/// Failures count as confined if they would fall into so few configurations by chance less often than this.
const SIGNIFICANCE: f64 = 0.02;

/// A job of each configuration in which a test fails, and of each in which it does not.
#[derive(Default)]
pub struct Contrast {
    failing: Vec<JobId>,
    others: Vec<JobId>,
}

/// The runs of a test in one configuration.
struct Tally {
    last_job: JobId,
    ran: usize,
    troubled: usize,
}

impl Contrast {
    /// Sorts the configurations of a test. The contrast is empty if chance could explain where the test has failed.
    pub(super) fn new(history: &TestHistory, runs: &[TestRun], assessment: &Assessment) -> Self {
        let is_counted = |job: usize| !assessment.has_main_branch || history.lineages[job].is_on_main_branch;
        let mut tallies: BTreeMap<usize, Tally> = BTreeMap::new();
        let mut count = |job: usize, is_troubled: bool| {
            let last_job = history.jobs[job].outline.id;
            let tally =
                tallies.entry(history.lineages[job].configuration).or_insert(Tally { last_job, ran: 0, troubled: 0 });
            *tally = Tally { last_job, ran: tally.ran + 1, troubled: tally.troubled + usize::from(is_troubled) };
        };
        if assessment.state == TestState::Passing {
            return Self::default();
        }
        runs.iter().filter(|run| is_counted(run.job)).for_each(|run| count(run.job, run.is_troubled()));
        // A sibling whose log names only failures has never named the test, so it has no runs of it.
        let (names, families): (HashSet<usize>, HashSet<usize>) =
            runs.iter().map(|run| (history.lineages[run.job].name, history.lineages[run.job].family)).unzip();
        for (job, lineage) in history.lineages.iter().enumerate() {
            let is_sibling = families.contains(&lineage.family) && !names.contains(&lineage.name);
            if is_sibling && is_counted(job) && history.jobs[job].passes == Passes::Unnamed {
                count(job, false);
            }
        }
        let is_broken = assessment.state == TestState::Broken;
        let (failing, others): (Vec<_>, Vec<_>) = tallies.iter().partition(|(configuration, tally)| {
            if is_broken { assessment.failing_in.contains(configuration) } else { tally.troubled > 0 }
        });
        let sum = |tallies: &[(&usize, &Tally)], figure: fn(&Tally) -> usize| {
            tallies.iter().map(|(_, own)| figure(own)).sum::<usize>() as f64
        };
        let share = sum(&failing, |own| own.ran) / (sum(&failing, |own| own.ran) + sum(&others, |own| own.ran));
        // The first failure in each configuration only picks it.
        let repeats = sum(&failing, |own| own.troubled) - failing.len() as f64;
        if failing.is_empty() || others.is_empty() || (!is_broken && share.powf(repeats) >= SIGNIFICANCE) {
            return Self::default();
        }
        let jobs = |tallies: Vec<(&usize, &Tally)>| tallies.into_iter().map(|(_, own)| own.last_job).collect();
        Self { failing: jobs(failing), others: jobs(others) }
    }

    /// Iterates over the jobs that [`Self::only_in`] needs.
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.failing.iter().chain(&self.others).copied()
    }

    /// Returns the fewest matrix values that tell the failing configurations from the others.
    pub fn only_in<'a>(&self, summary_of: impl Fn(JobId) -> &'a JobSummary) -> Vec<Separator> {
        let [failing, others] =
            [&self.failing, &self.others].map(|jobs| Vec::from_iter(jobs.iter().copied().map(&summary_of)));
        if failing.is_empty() { Vec::new() } else { separate(&failing, &others).only_in }
    }
}
