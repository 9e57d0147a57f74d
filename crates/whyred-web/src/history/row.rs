//! Builds one row of the history: a job's outcome at each commit, and where its streaks began.

use std::collections::BTreeSet;
use std::ops::Range;

use whyred_model::Conclusion;
use whyred_service::links;
use whyred_store::JobRow;
use whyred_triage::{Outcome, Streak};

use super::commits::{Commit, Runs, UNNAMED};
use crate::facet_counts::FacetCounts;
use crate::html::word;

/// The outcomes of one job across commits.
pub(super) struct Row {
    pub(super) name: String,
    /// If the job is failing now, the two ends of its streak.
    pub(super) streak: Vec<StreakEnd>,
    /// The cells of the page's commits, newest first.
    pub(super) cells: Vec<Option<Cell>>,
}

/// A commit at which a job was last green or first red, with the link to the job there.
pub(super) struct StreakEnd {
    pub(super) lead: &'static str,
    pub(super) commit: String,
    pub(super) link: String,
}

/// The outcome of one job at one commit, which is that of its last pass or failure there.
pub(super) struct Cell {
    pub(super) conclusion: Conclusion,
    pub(super) starts_streak: bool,
    /// True if the job both passed and failed on this commit.
    pub(super) has_flipped: bool,
    pub(super) link: String,
}

impl Row {
    /// Builds the row of a job. `shown` are the positions of the page's commits among `commits`.
    pub(super) fn new(
        name: String,
        runs: &Runs<'_>,
        counts: &FacetCounts,
        commits: &[Commit],
        shown: Range<usize>,
    ) -> Self {
        let conclusion = |row: &JobRow| counts.conclusion(row.no);
        // Nothing says that jobs without a name are runs of one job, so they have no streak.
        let ended =
            Vec::from_iter(runs.iter().copied().filter(|(_, row)| name != UNNAMED && conclusion(row).has_outcome()));
        let outcome = |&(position, row): &(usize, &JobRow)| Outcome {
            commit: position as i64,
            has_passed: conclusion(row) == Conclusion::Success,
        };
        let outcomes = Vec::from_iter(ended.iter().map(outcome));
        let starts = streak_starts(&outcomes);
        let cell = |position: usize| {
            let tries = || runs.iter().filter(move |(own, _)| *own == position).map(|&(_, row)| row);
            let last = tries().rfind(|row| conclusion(row).has_outcome()).or(tries().next_back())?;
            Some(Cell {
                conclusion: conclusion(last),
                starts_streak: starts.contains(&(position as i64)),
                has_flipped: tries().any(|row| conclusion(row).is_red())
                    && tries().any(|row| conclusion(row) == Conclusion::Success),
                link: links::job(last.id),
            })
        };
        let end = |lead, index: usize| {
            let (position, row) = ended[index];
            StreakEnd { lead, commit: commits[position].name.clone(), link: links::job(row.id) }
        };
        let streak = match Streak::of(&outcomes) {
            None => Vec::new(),
            Some(Streak { last_green: None, first_red }) => vec![end("red since at least", first_red)],
            Some(Streak { last_green: Some(green), first_red }) => {
                let is_same_commit = ended[green].0 == ended[first_red].0;
                let lead = if is_same_commit { "red since a later run of" } else { "red since" };
                vec![end(lead, first_red), end("last green", green)]
            }
        };
        Self { name, streak, cells: shown.rev().map(cell).collect() }
    }

    /// Returns true if the job has failed on any of the page's commits.
    pub(super) fn was_red(&self) -> bool {
        self.cells.iter().flatten().any(|cell| cell.conclusion.is_red() || cell.has_flipped)
    }
}

/// Returns the commit at which each streak began, whether or not it has ended.
fn streak_starts(outcomes: &[Outcome]) -> Vec<i64> {
    let green_commits =
        BTreeSet::from_iter(outcomes.iter().filter(|outcome| outcome.has_passed).map(|pass| pass.commit));
    // Each streak is judged as it stood before the next commit that passed.
    let start_before = |end: i64| {
        let earlier = Vec::from_iter(outcomes.iter().copied().filter(|outcome| outcome.commit < end));
        Some(earlier[Streak::of(&earlier)?.first_red].commit)
    };
    green_commits.into_iter().chain([i64::MAX]).filter_map(start_before).collect()
}

impl Cell {
    pub(super) fn label(&self) -> String {
        let outcome = word(self.conclusion);
        let flip = match self.has_flipped {
            true if self.conclusion.is_red() => " after a pass on the same commit",
            true => " after a failure on the same commit",
            false => "",
        };
        format!("{outcome}{flip}{}", if self.starts_streak { ", which began a red streak" } else { "" })
    }
}
