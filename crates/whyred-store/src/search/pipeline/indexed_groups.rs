//! Has the job index count jobs by their fields and by time.

use whyred_query::{Column, Grouping, Origin};

use super::budget::Budget;
use super::job_values::field_value;
use super::row::{FIRST_MONDAY, GroupRow, period_length};
use crate::{Aggregation, Bucket, BucketKey, JobSet, Result, Snapshot};

/// Returns the groups of some jobs, for a grouping that [`Grouping::is_indexed`]. Without `has_statistics`, they have
/// only their keys and counts. Fails if there are more than `most`.
pub(super) fn count(
    snapshot: &Snapshot<'_>,
    grouping: &Grouping,
    jobs: &JobSet,
    has_statistics: bool,
    most: usize,
    budget: &Budget,
) -> Result<Vec<GroupRow>> {
    let bucket_key = |column: &Column| match &column.origin {
        Origin::Field(field) => BucketKey::Column(field.column()),
        &Origin::Period { seconds, .. } => BucketKey::Period { length: period_length(seconds), offset: FIRST_MONDAY },
        _ => unreachable!("the index has no other keys"),
    };
    let keys = &Vec::from_iter(grouping.keys.iter().map(bucket_key));
    let buckets = snapshot.buckets(Aggregation { keys, has_statistics, most }, jobs)?;
    let group = |Bucket { key, count, statistics }| {
        let key = key
            .iter()
            .zip(&grouping.keys)
            .map(|(text, column)| Some(field_value(text.as_ref()?, column.kind)))
            .collect();
        GroupRow { key, count, jobs: count, runs: statistics.runs, span: statistics.span, ..GroupRow::default() }
    };
    Ok(buckets.ok_or_else(|| budget.too_many_groups())?.into_iter().map(group).collect())
}
