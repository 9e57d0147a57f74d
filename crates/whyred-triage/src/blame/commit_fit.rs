//! Measures how well one bad commit explains a set of runs. The ancestry of commits is not known, so whatever a merge or
//! a rebase can account for counts as explained.

use foldhash::{HashMap, HashSet};

use super::nearby::Run;

/// What one bad commit leaves unexplained.
#[derive(Default)]
pub(super) struct CommitFit {
    /// How many times a job both passed and failed on one commit.
    pub(super) contradictions: usize,
    /// Each run at which a job began to fail on a branch, without having got the failure from another branch.
    pub(super) onsets: Vec<Onset>,
}

/// The start of a failure on one branch.
pub(super) struct Onset {
    pub(super) job: usize,
    pub(super) branch: usize,
    pub(super) time: i64,
    /// True if a trunk was failing, so that a rebase can have brought the failure.
    may_be_rebased: bool,
}

impl CommitFit {
    /// Takes runs that are sorted by time.
    pub(super) fn of(runs: &[&Run]) -> Self {
        let mut fit = Self::default();
        for job in 0..=runs.iter().map(|run| run.job).max().unwrap_or_default() {
            fit.add_job(&Vec::from_iter(runs.iter().copied().filter(|run| run.job == job)));
        }
        fit
    }

    /// Returns how much one bad commit leaves unexplained, in halves of a run. An onset after the first counts as a run,
    /// or as half if a rebase can account for it.
    pub(super) fn misfit(&self) -> usize {
        let is_first = |position: usize| position == 0 || self.onsets[position - 1].job != self.onsets[position].job;
        let later =
            (0..self.onsets.len()).filter(|&position| !is_first(position)).map(|position| &self.onsets[position]);
        2 * self.contradictions + later.map(|onset| if onset.may_be_rebased { 1 } else { 2 }).sum::<usize>()
    }

    fn add_job(&mut self, runs: &[&Run]) {
        let codes =
            |has_failed| HashSet::from_iter(runs.iter().filter(|run| run.has_failed == has_failed).map(|run| run.code));
        self.contradictions += codes(true).intersection(&codes(false)).count();

        let last_run_of: HashMap<usize, i64> = runs.iter().map(|run| (run.branch, run.outline.created)).collect();
        let has_trunk = runs.iter().any(|run| run.is_on_trunk);
        let mut latest: HashMap<usize, &Run> = HashMap::default();
        let mut failed_codes = HashSet::default();
        for &run in runs {
            let previous = latest.insert(run.branch, run);
            if !run.has_failed {
                continue;
            }
            let is_known_bad = !failed_codes.insert(run.code);
            if is_known_bad || previous.is_some_and(|previous| previous.has_failed) {
                continue;
            }
            let may_be_rebased = !run.is_on_trunk && latest.values().any(|other| other.has_failed && other.is_on_trunk);
            let mut failing = latest.values().filter(|other| other.has_failed && other.branch != run.branch);
            let came_from_elsewhere = if run.is_on_trunk {
                // A branch that fails and never runs again may have been merged.
                failing.any(|other| !other.is_on_trunk && last_run_of[&other.branch] <= run.outline.created)
            } else {
                // A pull request is tested with its base, and a new branch starts from there. If no trunk runs this
                // job, then one failing branch hints at a bad trunk.
                let has_trunks_code =
                    run.outline.is_of_pull_request() || run.outline.base.is_some() || previous.is_none();
                has_trunks_code && failing.any(|other| other.is_on_trunk || !has_trunk)
            };
            if !came_from_elsewhere {
                self.onsets.push(Onset { job: run.job, branch: run.branch, time: run.outline.created, may_be_rebased });
            }
        }
    }
}
