//! `rate by`: counts the matching jobs out of all those that ran to an end.

use foldhash::HashMap;
use whyred_model::Conclusion;
use whyred_query::{Column, Expr, Grouping, Origin, Stage};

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
    let mut count = |grouping: &Grouping, jobs: &JobSet, has_statistics| {
        if grouping.is_indexed() {
            return indexed_groups::count(snapshot, grouping, jobs, has_statistics, budget.most_groups(later), budget);
        }
        let stage = [Stage::Group(grouping.clone())];
        let mut scan = Scan::for_grouping(snapshot, search, &stage, plan, budget);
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
    let matching: Vec<GroupRow> = count(grouping, &matched, true)?;
    let is_capture = |key: &Column| key.origin == Origin::Capture;
    if grouping.keys.iter().any(is_capture) && only_asks_for_captures(&search.query.filter, grouping) {
        // Every job with such a value matches, so each value is counted out of all jobs that share the other keys.
        let others = Grouping {
            keys: grouping.keys.iter().filter(|key| !is_capture(key)).cloned().collect(),
            ..grouping.clone()
        };
        let totals =
            HashMap::from_iter(count(&others, &population, false)?.into_iter().map(|group| (group.key, group.count)));
        let rated = |group: GroupRow| {
            let own = group
                .key
                .iter()
                .zip(&grouping.keys)
                .filter(|(_, key)| !is_capture(key))
                .map(|(value, _)| value.clone());
            GroupRow { of: totals.get(&Vec::from_iter(own)).copied(), ..group }
        };
        return Ok(matching.into_iter().map(rated).collect());
    }
    let mut matching = HashMap::from_iter(matching.into_iter().map(|group| (group.key.clone(), group)));
    let rated = |GroupRow { key, count, .. }| GroupRow {
        of: Some(count),
        ..matching.remove(&key).unwrap_or(GroupRow { key, ..GroupRow::default() })
    };
    let groups = Vec::from_iter(count(grouping, &population, false)?.into_iter().map(rated));
    warnings.extend(full_rates_warning(grouping, &groups));
    Ok(groups)
}

/// Returns true if the filter, apart from where and when to look, is only regexes that have a group among the keys.
fn only_asks_for_captures(filter: &Expr, grouping: &Grouping) -> bool {
    let gives_key = |leaf: &&Expr| {
        let Expr::Text(term) = leaf else { return false };
        grouping.keys.iter().any(|key| term.pattern.capture_names().contains(&key.name.as_str()))
    };
    let scope = filter.scope();
    let mut conditions = filter.conjuncts().iter().filter(|part| !scope.conjuncts().contains(part));
    conditions.all(|part| part.leaves() == part.positive_leaves() && part.leaves().iter().all(gives_key))
}

/// Warns if a key is one that only failed jobs have, and each of its values therefore has a rate of 100%.
fn full_rates_warning(grouping: &Grouping, groups: &[GroupRow]) -> Option<String> {
    let (position, key) = grouping.keys.iter().enumerate().find(|(_, key)| key.is_diagnosed())?;
    let mut with_value = groups.iter().filter(|group| group.key[position].is_some()).peekable();
    with_value.peek()?;
    with_value.all(|group| group.of == Some(group.count)).then(|| {
        format!("only failed jobs have a `{key}`, so each is out of the jobs that have it; for its share of all jobs, filter by it instead")
    })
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
