//! `rate by`: counts the matching jobs out of all those that ran to an end.

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::Conclusion;
use whyred_query::{Column, Expr, Grouping, Origin, Stage};

use super::budget::Budget;
use super::row::{GroupRow, Subject, Value};
use super::scan::Scan;
use super::{indexed_groups, test_rate};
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
    // If every job with a captured value matches, each value is counted out of all jobs that share the other keys.
    let ignores_captures =
        grouping.keys.iter().any(is_capture) && only_asks_for_captures(&search.query.filter, grouping);
    let is_shared = |key: &Column| !(ignores_captures && is_capture(key));
    let mut groups = if ignores_captures {
        let totals = Totals::new(grouping, &is_shared, &population, &mut count)?;
        matching.into_iter().map(|group| GroupRow { of: totals.of(&group), ..group }).collect()
    } else {
        let mut matching = HashMap::from_iter(matching.into_iter().map(|group| (group.key.clone(), group)));
        let rated = |GroupRow { key, count, .. }| GroupRow {
            of: Some(count),
            ..matching.remove(&key).unwrap_or(GroupRow { key, ..GroupRow::default() })
        };
        Vec::from_iter(count(grouping, &population, false)?.into_iter().map(rated))
    };
    if let Some(position) = grouping.rated_test() {
        let test_of = |group: &GroupRow| {
            if let Some(Value::Text(name)) = &group.key[position] { Some(name.clone()) } else { None }
        };
        let names = Vec::from_iter(groups.iter().filter_map(test_of));
        let jobs = test_rate::jobs_that_ran(snapshot, search, &population, names.iter().map(|name| &**name), warnings)?;
        // Most tests run in the same jobs, which are then counted once.
        let mut known: Vec<(&RoaringBitmap, Totals)> = Vec::new();
        let is_shared = |key: &Column| is_shared(key) && *key != grouping.keys[position];
        for group in &mut groups {
            let Some(ran) = test_of(group).map(|name| &jobs[&*name]) else { continue };
            search.deadline.for_hits().check()?;
            let index = match known.iter().rposition(|(other, _)| *other == ran) {
                Some(index) => index,
                None => {
                    known.push((ran, Totals::new(grouping, &is_shared, &ran.clone().into(), &mut count)?));
                    known.len() - 1
                }
            };
            group.of = group.of.max(known[index].1.of(group));
        }
    }
    warnings.extend(full_rates_warning(grouping, &groups).filter(|_| !ignores_captures));
    Ok(groups)
}

/// The number of jobs for each combination of the values of some of a grouping's keys.
struct Totals {
    /// The positions of those keys.
    positions: Vec<usize>,
    counts: HashMap<Vec<Option<Value>>, u64>,
}

impl Totals {
    /// Counts these jobs by the keys for which `is_shared` holds.
    fn new(
        grouping: &Grouping,
        is_shared: &dyn Fn(&Column) -> bool,
        jobs: &JobSet,
        count: &mut impl FnMut(&Grouping, &JobSet, bool) -> Result<Vec<GroupRow>>,
    ) -> Result<Self> {
        let shared = grouping.keys.iter().cloned().enumerate().filter(|(_, key)| is_shared(key));
        let (positions, keys) = shared.unzip();
        let groups = count(&Grouping { keys, ..grouping.clone() }, jobs, false)?;
        Ok(Self { positions, counts: groups.into_iter().map(|group| (group.key, group.count)).collect() })
    }

    fn of(&self, group: &GroupRow) -> Option<u64> {
        self.counts.get(&Vec::from_iter(self.positions.iter().map(|&position| group.key[position].clone()))).copied()
    }
}

fn is_capture(key: &Column) -> bool {
    key.origin == Origin::Capture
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
    let is_of_failures =
        |&(position, key): &(usize, &Column)| key.is_diagnosed() && Some(position) != grouping.rated_test();
    let (position, key) = grouping.keys.iter().enumerate().find(is_of_failures)?;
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
