//! `rate by`: counts the matching jobs out of all those that ran to an end.

use foldhash::HashMap;
use whyred_model::Conclusion;
use whyred_query::Stage;

use super::budget::Budget;
use super::indexed_groups;
use super::row::{GroupRow, Subject};
use super::scan::Scan;
use crate::search::plan::{Consumer, Outcome, Plan};
use crate::search::request::Search;
use crate::{JobQuery, JobSet, Order, Result, Snapshot, StoreError};

const JOBS_PER_BATCH: usize = 4096;

/// Returns the groups of a query whose first stage is `rate by`. `plan` has found `outcome`.
pub(super) fn groups(
    snapshot: &Snapshot<'_>,
    search: &Search<'_>,
    plan: &mut Plan<'_>,
    outcome: &mut Outcome,
    budget: &Budget,
    warnings: &mut Vec<String>,
) -> Result<Vec<GroupRow>> {
    let [Stage::Group(grouping), later @ ..] = &search.query.stages[..] else { return Ok(Vec::new()) };
    let population = population(snapshot, search, warnings)?.without(&outcome.unsearched);
    let matched = population.and(&outcome.matched);
    let mut count = |jobs: &JobSet, has_statistics| {
        if grouping.is_indexed() {
            return indexed_groups::count(snapshot, grouping, jobs, has_statistics, budget.most_groups(later), budget);
        }
        let mut scan = Scan::for_first_grouping(snapshot, search, plan, budget);
        for page in snapshot.in_order(jobs.query(), Order::NewestFirst, JOBS_PER_BATCH) {
            for batch in page?.chunks(JOBS_PER_BATCH) {
                _ = scan.take(batch, &mut plan.context(&mut outcome.unreadable))?;
            }
        }
        let (rows, _) = scan.finish(plan, outcome, &mut Vec::new())?.finish(&mut Vec::new())?;
        Ok(rows
            .into_iter()
            .filter_map(|row| if let Subject::Group(group) = row.subject { Some(*group) } else { None })
            .collect())
    };
    let all: Vec<GroupRow> = count(&population, false)?;
    let mut matching = HashMap::from_iter(count(&matched, true)?.into_iter().map(|group| (group.key.clone(), group)));
    let rated = |GroupRow { key, count, .. }| GroupRow {
        of: Some(count),
        ..matching.remove(&key).unwrap_or(GroupRow { key, ..GroupRow::default() })
    };
    Ok(all.into_iter().map(rated).collect())
}

/// Returns the jobs that ran to an end, among those that the query's filters on place and time let through.
fn population(snapshot: &Snapshot<'_>, search: &Search<'_>, warnings: &mut Vec<String>) -> Result<JobSet> {
    let scope = search.query.filter.scope();
    let ended_in = |conclusions: &[Conclusion]| {
        let within = JobQuery::ended_in(conclusions);
        let outcome = Plan::new(snapshot, &scope, within, search.now, search.deadline.for_hits())?.run()?;
        if outcome.is_out_of_time { Err(StoreError::OutOfTime) } else { Ok(outcome.matched) }
    };
    let passed = ended_in(&[Conclusion::Success])?;
    let failed = ended_in(&[Conclusion::Failure, Conclusion::TimedOut])?;
    if snapshot.len_of(&passed)? == 0 {
        warnings.push(if snapshot.len_of(&failed)? == 0 {
            "none of these jobs is known to have passed or failed, so there is no rate".to_owned()
        } else {
            "only failed jobs were ingested here, so the rates leave out every job that passed".to_owned()
        });
    }
    Ok(passed.or(&failed))
}
