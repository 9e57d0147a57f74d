//! Puts matching jobs in order, and cuts a page from them.

use std::cmp::Ordering;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use whyred_model::JobId;
use whyred_query::{Field, JobOrder};

use crate::error::Result;
use crate::job_query::{JobQuery, Number};
use crate::job_row::{JobRow, Order};
use crate::job_set::JobSet;
use crate::snapshot::Snapshot;

/// A job's place in an order. It depends on that job alone, so pages hold still while others arrive.
///
/// It holds the job's value to sort by, its start and its id. Ties go to the later start, and then to the lower id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position(pub Option<SortValue>, pub i64, pub JobId);

/// Numbers sort as numbers, and before text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SortValue {
    Number(i64),
    Text(String),
}

impl SortValue {
    /// Returns what a value of a column sorts by.
    pub fn of(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Text(text.to_lowercase()), Self::Number)
    }

    /// Returns what a number with a fraction sorts by. It compares rightly only with other values from this function.
    pub(super) fn of_fraction(number: f64) -> Self {
        // The bits of a positive number sort as it does, and those of a negative number the other way round.
        let bits = (number + 0.0).to_bits() as i64;
        Self::Number(if bits < 0 { bits ^ i64::MAX } else { bits })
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

/// Returns up to `limit` of the jobs that come `after` a position, and the position of the last if more follow.
pub fn page(
    snapshot: &Snapshot<'_>,
    jobs: &JobSet,
    order: &JobOrder,
    after: Option<&Position>,
    limit: usize,
) -> Result<(Vec<JobRow>, Option<Position>)> {
    if limit == 0 {
        return Ok((Vec::new(), None));
    }
    let (field, descending) = (&order.field, order.is_descending);
    let ahead = match snapshot.sorted_by(field, descending, jobs, after, limit + 1)? {
        Some(ahead) => ahead,
        None => sort_listed(snapshot, &snapshot.list(jobs)?, (field, descending), after, limit + 1)?,
    };
    let next = ahead.get(limit).map(|_| ahead[limit - 1].0.clone());
    Ok((ahead.into_iter().take(limit).map(|(_, row)| row).collect(), next))
}

/// Returns the first `limit` of the jobs that come `after` a position, for a job index that does not sort by fields.
fn sort_listed(
    snapshot: &Snapshot<'_>,
    jobs: &RoaringBitmap,
    (field, descending): (&Field, bool),
    after: Option<&Position>,
    limit: usize,
) -> Result<Vec<(Position, JobRow)>> {
    // A job with several values of the field sorts by the first.
    let mut values = HashMap::default();
    if field.has_column() {
        for (value, having) in snapshot.values_among(field, jobs)? {
            for job in having {
                values.entry(job).or_insert_with(|| SortValue::of(&value));
            }
        }
    }
    let mut with_position = |row: &JobRow| {
        let value = match field {
            Field::Created => Some(SortValue::Number(row.created)),
            Field::Duration => row.duration.map(|seconds| SortValue::Number(seconds.into())),
            _ => values.remove(&row.no),
        };
        (Position(value, row.created, row.id), *row)
    };
    let order = |one: &Position, other: &Position| {
        compare(&one.0, &other.0, descending).then(other.1.cmp(&one.1)).then(one.2.cmp(&other.2))
    };
    let is_ahead = |(position, _): &(Position, JobRow)| after.is_none_or(|after| order(after, position).is_lt());
    let mut ahead = Vec::new();
    if *field == Field::Created && descending {
        // The job index has this order, so only about one page of rows is read.
        let not_newer =
            JobQuery::Range(Number::Created, i64::MIN..after.map_or(i64::MAX, |after| after.1.saturating_add(1)));
        for rows in snapshot.in_order(not_newer.and(JobQuery::among(jobs)), Order::NewestFirst, limit + 1) {
            ahead.extend(rows?.iter().map(&mut with_position).filter(is_ahead));
            if ahead.len() >= limit {
                break;
            }
        }
    } else {
        ahead.extend(snapshot.rows(jobs)?.iter().map(with_position).filter(is_ahead));
    }
    if ahead.len() > limit {
        ahead.select_nth_unstable_by(limit, |(one, _), (other, _)| order(one, other));
        ahead.truncate(limit);
    }
    ahead.sort_unstable_by(|(one, _), (other, _)| order(one, other));
    Ok(ahead)
}
