//! Chooses among the runs that one workflow has made of one commit. The last is not enough, since a run that a label or
//! an edit has started may skip the very job that failed before.

use std::cmp::Reverse;
use std::collections::HashMap;

use whyred_model::{Conclusion, Facts};

use super::finder::RunFinder;
use super::own_run::OwnRun;
use crate::pull::forge::ForgeRun;

/// A schedule can run on one commit hundreds of times, so only this many runs of a series are looked at.
/// A pull request's runs are all looked at, since each label can start one.
const RUNS_PER_SERIES: usize = 5;

/// What the runs of a series have in common: their workflow, their event and their branch or pull request.
type Series = (Option<String>, Option<String>, Option<String>, Option<u64>);

/// Keeps the last run of each series, and every run since the first that did not pass, because any of those may have
/// run a failed job again. Returns them oldest first.
pub(in crate::pull) fn candidates<F: RunFinder>(mut runs: Vec<F::Run>) -> Vec<F::Run> {
    runs.sort_by_cached_key(|run| Reverse((F::outline(run).created, run.id())));
    let mut newest_first: HashMap<_, Vec<F::Run>> = HashMap::new();
    for run in runs {
        let outline = F::outline(&run);
        if outline.conclusion == Conclusion::Skipped {
            continue;
        }
        // Only their titles tell apart the runs of two pull requests from one branch.
        let title = outline.facts.title.clone().filter(|_| outline.is_of_pull_request);
        let later_runs = newest_first.entry((series(outline.facts), title)).or_default();
        if outline.is_of_pull_request || later_runs.len() < RUNS_PER_SERIES {
            later_runs.push(run);
        }
    }
    let mut kept = Vec::new();
    for mut runs in newest_first.into_values() {
        let oldest = runs.iter().rposition(|run| F::outline(run).conclusion != Conclusion::Success);
        runs.truncate(oldest.unwrap_or(0) + 1);
        kept.append(&mut runs);
    }
    kept.sort_by_cached_key(|run| (F::outline(run).created, run.id()));
    kept
}

/// Drops each run that has ended and is not the last of its series, unless it has a failed job that no later run has
/// taken to a pass or a failure. `runs` come oldest first.
pub(super) fn drop_replaced<F: RunFinder>(runs: &mut Vec<OwnRun<F::Run>>) {
    let series_of = |own: &OwnRun<F::Run>| series(F::outline(&own.run).facts);
    let is_replaced = |position: usize| {
        let own = &runs[position];
        let later = Vec::from_iter(runs[position + 1..].iter().filter(|other| series_of(other) == series_of(own)));
        let has_outcome = |name: &String| {
            let mut jobs = later.iter().flat_map(|other| &other.listed.jobs).map(|job| &job.record.api);
            jobs.any(|job| job.name.as_ref() == Some(name) && job.conclusion.is_some_and(Conclusion::has_outcome))
        };
        own.run.is_over() && !later.is_empty() && own.plan.jobs.iter().all(|job| has_outcome(&job.name))
    };
    let mut are_replaced = Vec::from_iter((0..runs.len()).map(is_replaced)).into_iter();
    runs.retain(|_| are_replaced.next() == Some(false));
}

fn series(facts: Facts) -> Series {
    (facts.workflow_file.or(facts.workflow), facts.event, facts.branch, facts.pr)
}
