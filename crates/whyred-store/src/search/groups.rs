//! `count by`, `rate by` and `timeline`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use roaring::{MultiOps, RoaringBitmap};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::Conclusion;
use whyred_query::{Aggregate, Field, Sort, SortKey};

use super::order::{Value, compare};
use super::plan::{Outcome, Plan};
use super::request::Search;
use crate::{JobNo, JobQuery, JobRows, Result, Snapshot, StoreError};

const TIME_KEY: &str = "time";
/// 5 January 1970, in microseconds. Buckets count from here, so that weeks start on Mondays.
const FIRST_MONDAY: i128 = 4 * 86_400 * 1_000_000;
const FEW: usize = 32;
/// A query with a limit may make this many times the groups that a reply can have.
const SPARE_GROUPS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Group {
    /// The value of each field, or null. For a timeline, `time` is the start of the bucket.
    pub key: IndexMap<String, Option<String>>,
    /// Matching jobs.
    pub count: u64,
    /// For a rate, the jobs that `count` is out of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    /// Distinct runs among the matching jobs.
    pub runs: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_seen: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
}

#[derive(Debug)]
pub(super) struct TooManyGroups;

type Bounded<T> = std::result::Result<T, TooManyGroups>;
type Partition = BTreeMap<Vec<usize>, RoaringBitmap>;
type Key = IndexMap<String, Option<String>>;

/// Runs the query's aggregation, if it has one that makes groups.
pub(super) fn aggregate(
    snapshot: &Snapshot<'_>,
    search: &Search<'_>,
    outcome: &Outcome,
    warnings: &mut Vec<String>,
) -> Result<Bounded<Option<Vec<Group>>>> {
    let stages = &search.query.stages;
    let aggregate = match &stages.aggregate {
        None => return Ok(Ok(None)),
        Some(Aggregate::Count(fields)) if fields.is_empty() => return Ok(Ok(None)),
        Some(aggregate) => aggregate,
    };
    let rows = snapshot.rows(&outcome.matched)?;
    let has_limit = stages.limit.is_some_and(|limit| limit <= search.max_groups);
    let most = search.max_groups.saturating_mul(if has_limit { SPARE_GROUPS } else { 1 });
    let counted = |(key, jobs)| summarise(&rows, key, &jobs, None);
    let mut groups: Vec<Group> = match aggregate {
        Aggregate::Count(fields) => {
            let Ok(parts) = partition(snapshot, fields, &outcome.matched, most, warnings)? else {
                return Ok(Err(TooManyGroups));
            };
            let mut groups: Vec<Group> = parts.into_iter().map(counted).collect();
            groups.sort_by_key(|group| Reverse(group.count));
            groups
        }
        Aggregate::Rate(fields) => {
            let population = population(snapshot, search, warnings)? - &outcome.unsearched;
            let rated = |(key, jobs): (Key, RoaringBitmap)| {
                summarise(&rows, key, &(&jobs & &outcome.matched), Some(jobs.len()))
            };
            let Ok(parts) = partition(snapshot, fields, &population, most, warnings)? else {
                return Ok(Err(TooManyGroups));
            };
            let mut groups: Vec<Group> = parts.into_iter().map(rated).collect();
            groups.sort_by_key(|group| Reverse((millionths(group), group.count)));
            groups
        }
        Aggregate::Timeline(step) => buckets(&rows, *step).map(counted).collect(),
    };
    if let Some(Sort { key, descending }) = &stages.sort {
        groups.sort_by(|one, other| compare(&sort_value(one, key), &sort_value(other, key), *descending));
    }
    groups.truncate(stages.limit.unwrap_or(usize::MAX));
    Ok(if groups.len() > search.max_groups { Err(TooManyGroups) } else { Ok(Some(groups)) })
}

/// A job with several values of a field is in the group of each; one with none is in the group of null.
fn partition(
    snapshot: &Snapshot<'_>,
    fields: &[Field],
    jobs: &RoaringBitmap,
    most: usize,
    warnings: &mut Vec<String>,
) -> Result<Bounded<Vec<(Key, RoaringBitmap)>>> {
    let fields: Vec<&Field> =
        fields.iter().map(|field| (field.to_string(), field)).collect::<IndexMap<_, _>>().into_values().collect();
    let columns = fields.iter().map(|field| snapshot.values_among(field, jobs)).collect::<Result<Vec<_>>>()?;
    // Values go by their positions in their columns, and null by the position after the last.
    let mut groups = Partition::from([(Vec::new(), jobs.clone())]);
    for (field, column) in fields.iter().zip(&columns) {
        let mut values: Vec<(usize, RoaringBitmap)> =
            column.iter().map(|(_, having)| having.clone()).enumerate().collect();
        if values.is_empty() && !jobs.is_empty() {
            let advice = if matches!(field, Field::Axis(_)) {
                "; values without an axis name go by position, as in matrix.1"
            } else {
                ""
            };
            warnings.push(format!("none of these jobs has {field}{advice}"));
        }
        values.push((column.len(), jobs - values.iter().map(|(_, having)| having).union()));
        let Ok(parts) = subdivide(groups, &values, most) else { return Ok(Err(TooManyGroups)) };
        groups = parts;
    }
    let mut named = Vec::new();
    for (positions, jobs) in groups {
        let mut key = Key::new();
        for ((field, column), position) in fields.iter().zip(&columns).zip(positions) {
            key.insert(field.to_string(), column.get(position).map(|(value, _)| value.clone()));
        }
        named.push((key, jobs));
    }
    Ok(Ok(named))
}

/// Splits each group by the values of one more field, into at most `most` groups in all.
fn subdivide(groups: Partition, values: &[(usize, RoaringBitmap)], most: usize) -> Bounded<Partition> {
    let longer = |key: &[usize], position: usize| [key, &[position]].concat();
    let mut parts = Partition::new();
    if groups.len().min(values.len()) <= FEW {
        for ((key, members), (position, having)) in
            groups.iter().flat_map(|group| values.iter().map(move |value| (group, value)))
        {
            parts.extend(
                Some(members & having).filter(|part| !part.is_empty()).map(|part| (longer(key, *position), part)),
            );
            if parts.len() > most {
                return Err(TooManyGroups);
            }
        }
        return Ok(parts);
    }
    // Many groups by many values are nearly all empty, so it goes by the jobs.
    let mut positions: HashMap<JobNo, Vec<usize>> = HashMap::default();
    for (position, having) in values {
        having.iter().for_each(|job| positions.entry(job).or_default().push(*position));
    }
    for (key, job) in groups.iter().flat_map(|(key, members)| members.iter().map(move |job| (key, job))) {
        positions[&job].iter().for_each(|&position| _ = parts.entry(longer(key, position)).or_default().insert(job));
        if parts.len() > most {
            return Err(TooManyGroups);
        }
    }
    Ok(parts)
}

/// The jobs that ran to an end, among those that the query's filters on place and time let through.
fn population(snapshot: &Snapshot<'_>, search: &Search<'_>, warnings: &mut Vec<String>) -> Result<RoaringBitmap> {
    let scope = search.query.filter.scope();
    let ended_in = |conclusions: &[Conclusion]| {
        let within = JobQuery::ended_in(conclusions);
        let outcome = Plan::new(snapshot, &scope, within, search.now, search.deadline.for_hits())?.run()?;
        if outcome.is_out_of_time { Err(StoreError::OutOfTime) } else { Ok(outcome.matched) }
    };
    let passed = ended_in(&[Conclusion::Success])?;
    let failed = ended_in(&[Conclusion::Failure, Conclusion::TimedOut])?;
    if passed.is_empty() {
        warnings.push(if failed.is_empty() {
            "none of these jobs is known to have passed or failed, so there is no rate".to_owned()
        } else {
            "only failed jobs were ingested here, so the rates leave out every job that passed".to_owned()
        });
    }
    Ok(passed | failed)
}

/// Sorts jobs into periods of the length `step`. Empty periods are left out.
fn buckets(rows: &JobRows, step: SignedDuration) -> impl Iterator<Item = (Key, RoaringBitmap)> {
    let mut buckets: BTreeMap<i128, RoaringBitmap> = BTreeMap::new();
    for row in rows.iter() {
        let created = i128::from(row.created);
        buckets.entry(created - (created - FIRST_MONDAY).rem_euclid(step.as_micros())).or_default().insert(row.no);
    }
    let text = |start: i128| Timestamp::from_microsecond(start.try_into().ok()?).ok().map(|start| start.to_string());
    buckets.into_iter().map(move |(start, jobs)| (Key::from([(TIME_KEY.to_owned(), text(start))]), jobs))
}

fn summarise(rows: &JobRows, key: Key, jobs: &RoaringBitmap, of: Option<u64>) -> Group {
    let (mut runs, mut first, mut last) = (HashSet::default(), i64::MAX, i64::MIN);
    for row in rows.of(jobs) {
        runs.insert(row.run_id);
        (first, last) = (first.min(row.created), last.max(row.created));
    }
    let [first_seen, last_seen] = [first, last].map(|time| Timestamp::from_microsecond(time).ok());
    Group { key, count: jobs.len(), of, runs: runs.len() as u64, first_seen, last_seen }
}

fn millionths(group: &Group) -> Option<u64> {
    (group.count * 1_000_000).checked_div(group.of?)
}

fn sort_value(group: &Group, key: &SortKey) -> Option<Value> {
    let number = |number: u64| Some(Value::Number(number as i64));
    match key {
        SortKey::Count => number(group.count),
        SortKey::Runs => number(group.runs),
        SortKey::Rate => number(millionths(group)?),
        SortKey::Field(Field::Created) => Some(Value::Number(group.last_seen?.as_microsecond())),
        SortKey::Field(field) => group.key.get(&field.to_string())?.as_deref().map(Value::of),
    }
}
