//! `count by`, `rate by` and `timeline`.

use std::cmp::Reverse;

use foldhash::HashMap;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::Conclusion;
use whyred_query::{Aggregate, Field, Sort, SortKey};

use super::order::{SortValue, compare};
use super::plan::{Outcome, Plan};
use super::request::Search;
use crate::{Aggregation, Bucket, BucketKey, JobQuery, JobSet, Result, Snapshot, StoreError};

const TIME_KEY: &str = "time";
/// 5 January 1970, in microseconds. Buckets count from here, so that weeks start on Mondays.
const FIRST_MONDAY: i64 = 4 * 86_400 * 1_000_000;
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
    let has_limit = stages.limit.is_some_and(|limit| limit <= search.max_groups);
    let most = search.max_groups.saturating_mul(if has_limit { SPARE_GROUPS } else { 1 });
    let groups = match aggregate {
        Aggregate::Count(fields) => count_by(snapshot, fields, &outcome.matched, most, warnings)?,
        Aggregate::Rate(fields) => {
            let population = population(snapshot, search, warnings)?.without(&outcome.unsearched);
            rate_by(snapshot, fields, &outcome.matched, &population, most, warnings)?
        }
        Aggregate::Timeline(step) => {
            let length = step.as_micros().try_into().unwrap_or(i64::MAX);
            timeline(snapshot, length, &outcome.matched, most)?
        }
    };
    let Some(mut groups) = groups else { return Ok(Err(TooManyGroups)) };
    if let Some(Sort { key, descending }) = &stages.sort {
        groups.sort_by(|one, other| compare(&sort_value(one, key), &sort_value(other, key), *descending));
    }
    groups.truncate(stages.limit.unwrap_or(usize::MAX));
    Ok(if groups.len() > search.max_groups { Err(TooManyGroups) } else { Ok(Some(groups)) })
}

/// Counts jobs by their values, the largest group first. Returns None if there are more than `most` groups.
fn count_by(
    snapshot: &Snapshot<'_>,
    fields: &[Field],
    jobs: &JobSet,
    most: usize,
    warnings: &mut Vec<String>,
) -> Result<Option<Vec<Group>>> {
    let (names, keys) = keys_of(fields);
    let aggregation = Aggregation { keys: &keys, has_statistics: true, most };
    let Some(buckets) = snapshot.buckets(aggregation, jobs)? else { return Ok(None) };
    warnings.extend(missing_fields(&names, &buckets));
    let mut groups = Vec::from_iter(buckets.into_iter().map(|bucket| Group::new(&names, bucket, None)));
    groups.sort_by_key(|group| Reverse(group.count));
    Ok(Some(groups))
}

/// Counts the `matched` jobs out of the `population` by their values, the highest rate first.
fn rate_by(
    snapshot: &Snapshot<'_>,
    fields: &[Field],
    matched: &JobSet,
    population: &JobSet,
    most: usize,
    warnings: &mut Vec<String>,
) -> Result<Option<Vec<Group>>> {
    let (names, keys) = keys_of(fields);
    let aggregation = Aggregation { keys: &keys, has_statistics: true, most };
    let Some(all) = snapshot.buckets(Aggregation { has_statistics: false, ..aggregation }, population)? else {
        return Ok(None);
    };
    warnings.extend(missing_fields(&names, &all));
    let matching = snapshot.buckets(aggregation, &population.and(matched))?.unwrap_or_default();
    let mut matching: HashMap<_, _> = matching.into_iter().map(|bucket| (bucket.key.clone(), bucket)).collect();
    let rated = |Bucket { key, count, .. }| {
        let bucket = matching.remove(&key).unwrap_or(Bucket { key, ..Bucket::default() });
        Group::new(&names, bucket, Some(count))
    };
    let mut groups = Vec::from_iter(all.into_iter().map(rated));
    groups.sort_by_key(|group| Reverse((millionths(group), group.count)));
    Ok(Some(groups))
}

/// Counts jobs by periods of `length` microseconds. Empty periods are left out.
fn timeline(snapshot: &Snapshot<'_>, length: i64, jobs: &JobSet, most: usize) -> Result<Option<Vec<Group>>> {
    let keys = &[BucketKey::Period { length, offset: FIRST_MONDAY }];
    let as_time = |start: &str| Some(Timestamp::from_microsecond(start.parse().ok()?).ok()?.to_string());
    let group = |bucket: Bucket| {
        let key = bucket.key.iter().map(|start| as_time(start.as_ref()?)).collect();
        Group::new(&[TIME_KEY.to_owned()], Bucket { key, ..bucket }, None)
    };
    let buckets = snapshot.buckets(Aggregation { keys, has_statistics: true, most }, jobs)?;
    Ok(buckets.map(|buckets| buckets.into_iter().map(group).collect()))
}

/// Returns the name and the key of each distinct field.
fn keys_of(fields: &[Field]) -> (Vec<String>, Vec<BucketKey>) {
    let keys = fields.iter().map(|field| (field.to_string(), BucketKey::Column(field.column())));
    keys.collect::<IndexMap<_, _>>().into_iter().unzip()
}

/// Returns a warning for each field that no job of the buckets has.
fn missing_fields(names: &[String], buckets: &[Bucket]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (position, name) in names.iter().enumerate() {
        if !buckets.is_empty() && buckets.iter().all(|bucket| bucket.key[position].is_none()) {
            let is_axis = matches!(Field::from_name(name), Some(Field::Axis(_)));
            let advice = if is_axis { "; values without an axis name go by position, as in matrix.1" } else { "" };
            warnings.push(format!("none of these jobs has {name}{advice}"));
        }
    }
    warnings
}

/// The jobs that ran to an end, among those that the query's filters on place and time let through.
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

impl Group {
    /// Makes the group of a bucket whose keys have these names.
    fn new(names: &[String], Bucket { key, count, statistics }: Bucket, of: Option<u64>) -> Self {
        let time = |time: Option<i64>| Timestamp::from_microsecond(time?).ok();
        let (first, last) = statistics.span.unzip();
        let key = names.iter().cloned().zip(key).collect();
        Self { key, count, of, runs: statistics.runs, first_seen: time(first), last_seen: time(last) }
    }
}

fn millionths(group: &Group) -> Option<u64> {
    (group.count * 1_000_000).checked_div(group.of?)
}

fn sort_value(group: &Group, key: &SortKey) -> Option<SortValue> {
    let number = |number: u64| Some(SortValue::Number(number as i64));
    match key {
        SortKey::Count => number(group.count),
        SortKey::Runs => number(group.runs),
        SortKey::Rate => number(millionths(group)?),
        SortKey::Field(Field::Created) => Some(SortValue::Number(group.last_seen?.as_microsecond())),
        SortKey::Field(field) => group.key.get(&field.to_string())?.as_deref().map(SortValue::of),
    }
}
