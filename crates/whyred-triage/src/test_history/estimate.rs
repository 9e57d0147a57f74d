//! Estimates the passes of a test in jobs whose logs name only the tests that failed.

use foldhash::HashMap;
use whyred_model::Passes;

use super::{JobResults, TestHistory, TestRun};

/// What the jobs of one name have shown of a test.
#[derive(Default)]
struct Sightings {
    /// A job that leaves out passes has named the test.
    is_in_quiet_job: bool,
    /// Any job has named a plain pass of the test.
    has_named_pass: bool,
    /// A job that leaves out passes has named a plain pass. So those that it leaves out are another runner's.
    has_named_pass_in_quiet_job: bool,
}

impl Sightings {
    /// Returns true if the test has probably passed in a job of this name that does not mention it.
    fn imply_pass_in(&self, job: &JobResults) -> bool {
        match job.passes {
            _ if self.has_named_pass_in_quiet_job => false,
            Passes::CutShort => false,
            Passes::Unnamed => true,
            // A runner that is only noticed by its failures leaves no trace in a job that passes.
            Passes::Named => self.is_in_quiet_job && !self.has_named_pass,
        }
    }
}

/// Returns a test's runs: those among its `mentions` that were not skipped, and its estimated passes.
pub(super) fn runs(history: &TestHistory, mentions: Vec<(TestRun, bool)>) -> Vec<TestRun> {
    let mut by_name: HashMap<usize, Sightings> = HashMap::default();
    for (run, _) in mentions.iter().filter(|(_, is_skipped)| !is_skipped) {
        let is_quiet = history.jobs[run.job].passes != Passes::Named;
        let sightings = by_name.entry(history.lineages[run.job].name).or_default();
        sightings.is_in_quiet_job |= is_quiet;
        sightings.has_named_pass |= !run.is_troubled();
        sightings.has_named_pass_in_quiet_job |= is_quiet && !run.is_troubled();
    }
    let mut mentions = mentions.into_iter().peekable();
    let mut runs = Vec::with_capacity(mentions.len());
    for (position, (job, lineage)) in history.jobs.iter().zip(&history.lineages).enumerate() {
        if let Some((run, is_skipped)) = mentions.next_if(|(run, _)| run.job == position) {
            runs.extend((!is_skipped).then_some(run));
        } else if by_name.get(&lineage.name).is_some_and(|sightings| sightings.imply_pass_in(job)) {
            runs.push(TestRun { job: position, has_failed: false, attempts: 1, millis: None, is_estimated: true });
        }
    }
    runs
}
