//! Puts matching jobs in order, and cuts a page from them.

use std::cmp::Ordering;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use whyred_model::JobId;
use whyred_query::{Field, Sort, SortKey};

use super::Search;
use crate::{JobRow, Result, Roster, Snapshot};

/// A job's place in an order. It depends on that job alone, so pages hold still while others arrive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position(Option<Value>, i64, JobId);

/// Numbers sort as numbers, and before text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Value {
    Number(i64),
    Text(String),
}

impl Value {
    pub(super) fn of(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Text(text.to_lowercase()), Self::Number)
    }
}

/// What is missing comes last in both directions.
pub(super) fn compare<T: Ord>(one: &Option<T>, other: &Option<T>, descending: bool) -> Ordering {
    match (one, other) {
        (Some(one), Some(other)) if descending => other.cmp(one),
        (Some(one), Some(other)) => one.cmp(other),
        _ => one.is_none().cmp(&other.is_none()),
    }
}

/// The page's jobs, and its last position if more follow.
pub(super) fn page<'a>(
    snapshot: &dyn Snapshot,
    roster: &'a Roster,
    jobs: &'a RoaringBitmap,
    search: &Search<'_>,
) -> Result<(Vec<&'a JobRow>, Option<Position>)> {
    let (field, descending) = match &search.query.stages.sort {
        Some(Sort { key: SortKey::Field(field), descending }) => (field, *descending),
        _ => (&Field::Created, true),
    };
    let mut values = HashMap::default();
    if field.has_column() {
        for (value, having) in snapshot.column(&field.column())?.iter() {
            for job in having & jobs {
                values.entry(job).or_insert_with(|| Value::of(value));
            }
        }
    }
    let position = |row: &'a JobRow| {
        let value = match field {
            Field::Created => Some(Value::Number(row.created)),
            Field::Duration => row.duration.map(|seconds| Value::Number(seconds.into())),
            _ => values.remove(&row.no),
        };
        (Position(value, row.created, row.id), row)
    };
    let order = |one: &Position, other: &Position| {
        compare(&one.0, &other.0, descending).then(other.1.cmp(&one.1)).then(one.2.cmp(&other.2))
    };
    let is_ahead = |(position, _): &(Position, _)| search.after.is_none_or(|after| order(after, position).is_lt());
    let mut ahead: Vec<(Position, &JobRow)> = match (field, descending) {
        (Field::Created, true) => {
            roster.newest_of(jobs).map(position).filter(is_ahead).take(search.limit + 1).collect()
        }
        _ => roster.rows(jobs).map(position).filter(is_ahead).collect(),
    };
    let has_more = ahead.len() > search.limit;
    if has_more {
        ahead.select_nth_unstable_by(search.limit, |(one, _), (other, _)| order(one, other));
        ahead.truncate(search.limit);
    }
    ahead.sort_unstable_by(|(one, _), (other, _)| order(one, other));
    let next = ahead.last().filter(|_| has_more).map(|(position, _)| position.clone());
    Ok((ahead.into_iter().map(|(_, row)| row).collect(), next))
}
