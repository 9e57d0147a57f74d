//! Sorts listed jobs into buckets with bitmaps, for a job index that does not aggregate by itself.

use std::collections::BTreeMap;

use foldhash::HashMap;
use roaring::{MultiOps, RoaringBitmap};

use crate::backend::Column;
use crate::bucket::{Aggregation, Bucket, BucketKey, Statistics};
use crate::error::Result;
use crate::job_query::JobQuery;
use crate::job_row::{JobNo, JobRows};
use crate::snapshot::{Snapshot, count_runs};

const FEW: usize = 32;

/// The jobs of each group, by the positions of the group's values in their columns. No value has the position after the
/// last.
type Partition = BTreeMap<Vec<usize>, RoaringBitmap>;

/// Returns the buckets of these jobs, or None if there are more than the aggregation wants.
pub(crate) fn buckets(
    snapshot: &Snapshot<'_>,
    Aggregation { keys, has_statistics, most }: Aggregation<'_>,
    jobs: &RoaringBitmap,
) -> Result<Option<Vec<Bucket>>> {
    let needs_rows = has_statistics || keys.iter().any(|key| matches!(key, BucketKey::Period { .. }));
    let rows = if needs_rows { snapshot.rows(jobs)? } else { JobRows::default() };
    let mut groups = Partition::from([(Vec::new(), jobs.clone())]);
    let mut names: Vec<Vec<String>> = Vec::new();
    for key in keys {
        let column = match key {
            BucketKey::Column(column) => snapshot.values(column, &JobQuery::among(jobs))?,
            &BucketKey::Period { length, offset } => periods(&rows, length, offset),
        };
        let (own_names, mut sets): (Vec<String>, Vec<RoaringBitmap>) = column.into_iter().unzip();
        sets.push(jobs - sets.iter().union());
        let Some(parts) = subdivide(groups, &Vec::from_iter(sets.into_iter().enumerate()), most) else {
            return Ok(None);
        };
        groups = parts;
        names.push(own_names);
    }
    let bucket = |(positions, jobs): (Vec<usize>, RoaringBitmap)| Bucket {
        key: names.iter().zip(positions).map(|(names, position)| names.get(position).cloned()).collect(),
        count: jobs.len(),
        statistics: if has_statistics { statistics(&rows, &jobs) } else { Statistics::default() },
    };
    Ok(Some(groups.into_iter().map(bucket).collect()))
}

/// Splits each group by the values of one more key. Returns None if that gives more than `most` groups.
fn subdivide(groups: Partition, values: &[(usize, RoaringBitmap)], most: usize) -> Option<Partition> {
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
                return None;
            }
        }
        return Some(parts);
    }
    // Many groups by many values are nearly all empty, so it goes by the jobs.
    let mut positions: HashMap<JobNo, Vec<usize>> = HashMap::default();
    for (position, having) in values {
        having.iter().for_each(|job| positions.entry(job).or_default().push(*position));
    }
    for (key, job) in groups.iter().flat_map(|(key, members)| members.iter().map(move |job| (key, job))) {
        positions[&job].iter().for_each(|&position| _ = parts.entry(longer(key, position)).or_default().insert(job));
        if parts.len() > most {
            return None;
        }
    }
    Some(parts)
}

/// Returns the start of each period in which a job started, with its jobs.
fn periods(rows: &JobRows, length: i64, offset: i64) -> Column {
    let mut periods: BTreeMap<i128, RoaringBitmap> = BTreeMap::new();
    for row in rows.iter() {
        let created = i128::from(row.created);
        periods.entry(created - (created - i128::from(offset)).rem_euclid(length.into())).or_default().insert(row.no);
    }
    periods.into_iter().map(|(start, jobs)| (start.to_string(), jobs)).collect()
}

fn statistics(rows: &JobRows, jobs: &RoaringBitmap) -> Statistics {
    let rows = Vec::from_iter(rows.of(jobs));
    let starts = || rows.iter().map(|row| row.created);
    Statistics {
        runs: count_runs(rows.iter().copied()),
        span: starts().min().zip(starts().max()),
        log_lines: rows.iter().map(|row| row.log_lines).sum(),
        log_bytes: rows.iter().map(|row| row.log_bytes).sum(),
        seconds: rows.iter().filter_map(|row| row.duration).map(u64::from).sum(),
    }
}
