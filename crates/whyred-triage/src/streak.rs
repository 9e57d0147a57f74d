//! Finds where a job turned red on its branch. A run's explanation and the history page share this rule.

use std::sync::Arc;

use foldhash::HashMap;
use whyred_model::Conclusion;

use crate::history::{History, Outline, Timeline, abbreviated};

/// A re-run that cured an earlier commit is looked for among this many later runs.
const LATER_RUNS_READ: usize = 12;
/// The first run of a commit is looked up for at most this many failures, each of which takes a query.
const FAILURES_LOOKED_UP: usize = 8;

/// One pass or failure of a job.
#[derive(Clone, Copy)]
pub struct Outcome {
    /// A number that is higher for a newer commit, and the same for all runs of one commit.
    pub commit: i64,
    pub has_passed: bool,
}

/// The two ends of the change from green to red, as positions among the outcomes.
#[derive(Debug, PartialEq)]
pub struct Streak {
    /// The last pass on the newest commit that has one.
    pub last_green: Option<usize>,
    /// The first failure on the next commit, unless the green commit itself had failed again before any newer one did.
    pub first_red: usize,
}

impl Streak {
    /// Returns the streak that these outcomes end in, if they end in one. They must be in the order in which they started.
    ///
    /// A re-run of an older commit thus neither begins nor ends a streak.
    pub fn of(outcomes: &[Outcome]) -> Option<Self> {
        let place = |position: usize| (outcomes[position].commit, position);
        let last_green =
            (0..outcomes.len()).filter(|&position| outcomes[position].has_passed).max_by_key(|&at| place(at));
        let failures = (0..outcomes.len()).filter(|&position| Some(place(position)) > last_green.map(place));
        let earliest = failures.clone().next()?;
        let is_on_green = |position: usize| last_green.is_some_and(|green| place(green).0 == place(position).0);
        let on_oldest_commit =
            failures.filter(|&position| !is_on_green(position)).min_by_key(|&position| place(position));
        let first_red = on_oldest_commit.filter(|_| !is_on_green(earliest)).unwrap_or(earliest);
        Some(Self { last_green, first_red })
    }
}

impl History<'_> {
    /// Returns the last pass and the first failure of the streak that a failed job is in, on its branch or pull request.
    pub(crate) fn red_streak(&self, job: &Outline) -> Option<(Option<Arc<Outline>>, Arc<Outline>)> {
        job.repo.as_ref().and(job.name.as_ref())?;
        let own_commit = self.first_run_of_commit(job);
        let runs = self.runs_that_bear_on(job, own_commit);
        // Runs without a date are in the order in which they were added, which their numbers may show to be wrong.
        let undated_numbers =
            runs.iter().filter(|run| run.undated).filter_map(|run| run.run.as_ref()?.parse::<u64>().ok());
        if !undated_numbers.is_sorted() {
            return None;
        }
        // Commits are in the order of their first runs. Those of failures are only looked up where they decide.
        let mut commits: HashMap<String, i64> = HashMap::default();
        let mut place_commit = |run: &Outline, time: i64| match &run.sha {
            Some(sha) => *commits.entry(abbreviated(sha)).and_modify(|known| *known = time.min(*known)).or_insert(time),
            None => run.created,
        };
        let mut failures = 0;
        for run in &runs {
            failures += usize::from(run.conclusion != Conclusion::Success);
            let is_looked_up = run.conclusion == Conclusion::Success || failures <= FAILURES_LOOKED_UP;
            place_commit(run, if is_looked_up { self.first_run_of_commit(run) } else { run.created });
        }
        let mut outcome_of = |run: &Outline| Outcome {
            commit: if run.id == job.id { own_commit } else { place_commit(run, run.created) },
            has_passed: run.conclusion == Conclusion::Success,
        };
        let (outcomes, runs): (Vec<Outcome>, Vec<Arc<Outline>>) = runs
            .into_iter()
            .map(|run| (outcome_of(&run), run))
            .filter(|(outcome, _)| outcome.commit <= own_commit)
            .unzip();
        let Streak { last_green, first_red } = Streak::of(&outcomes)?;
        // A sample may end in the middle of the failures.
        (last_green.is_some() || !self.is_sample)
            .then(|| (last_green.map(|position| runs[position].clone()), runs[first_red].clone()))
    }

    /// Returns the job's runs since the first one of its last green commit, oldest first. Of the runs after `job`, it
    /// has the passes that cured the commits in between.
    fn runs_that_bear_on(&self, job: &Outline, own_commit: i64) -> Vec<Arc<Outline>> {
        let mut runs = vec![Arc::new(job.clone())];
        let mut green_commit = None;
        for earlier in self.other_runs(job, self.before(Timeline::Branch, job)) {
            if earlier.conclusion == Conclusion::Success {
                let commit = Some(self.first_run_of_commit(&earlier)).filter(|&commit| commit <= own_commit);
                green_commit = green_commit.max(commit);
            }
            let is_far_enough = green_commit >= Some(earlier.created);
            runs.push(earlier);
            if is_far_enough {
                break;
            }
        }
        runs.reverse();
        let has_failed_before = |later: &Outline| {
            !later.has_same_sha(job) && runs.iter().any(|run| run.conclusion.is_red() && run.has_same_sha(later))
        };
        if runs.iter().any(|run| has_failed_before(run)) {
            let later = self.other_runs(job, self.since(Timeline::Branch, job, job.created)).take(LATER_RUNS_READ);
            // A pass on any other commit ends the streak, and what is run after that says little about it.
            let passes = later.filter(|later| later.conclusion == Conclusion::Success);
            let cures = passes.take_while(|pass| has_failed_before(pass));
            runs.extend(Vec::from_iter(cures));
        }
        runs
    }

    /// Returns when the job first passed or failed on this run's commit, on the same branch or pull request.
    fn first_run_of_commit(&self, run: &Outline) -> i64 {
        let branch = Timeline::Branch.of(run);
        let on_commit = self.whole(Timeline::SameHead, run);
        let on_branch = on_commit.iter().filter(|other| Timeline::Branch.of(other) == branch && other.is_same_job(run));
        on_branch.map(|other| other.created).fold(run.created, i64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a run on the commit of that letter, and a capital is a failure. Returns the two ends' positions.
    fn streak(runs: &str) -> Option<(Option<usize>, usize)> {
        let outcome = |letter: u8| Outcome {
            commit: letter.to_ascii_lowercase().into(),
            has_passed: letter.is_ascii_lowercase(),
        };
        Streak::of(&Vec::from_iter(runs.bytes().map(outcome))).map(|streak| (streak.last_green, streak.first_red))
    }

    #[test]
    fn a_later_run_of_an_older_commit_moves_neither_end() {
        assert_eq!(streak("abCD"), Some((Some(1), 2)));
        assert_eq!(streak("abCB"), Some((Some(1), 2)));
        assert_eq!(streak("abcAD"), Some((Some(2), 4)));
        assert_eq!(streak("aBCaD"), Some((Some(3), 1)));
        assert_eq!(streak("aCB"), Some((Some(0), 2)));
    }

    #[test]
    fn a_streak_can_begin_on_a_green_commit_and_is_shortened_by_a_cure() {
        assert_eq!(streak("abBC"), Some((Some(1), 2)));
        assert_eq!(streak("aBCb"), Some((Some(3), 2)));
        assert_eq!(streak("AB"), Some((None, 0)));
        assert_eq!([streak("aBb"), streak("abA"), streak("")], [None, None, None]);
    }
}
