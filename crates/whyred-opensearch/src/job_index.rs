//! Answers queries about jobs from the daemon's job table, its cached columns, and OpenSearch.

use std::sync::Arc;

use roaring::{MultiOps, RoaringBitmap};
use whyred_query::Field;
use whyred_store::{Column, JobIndex, JobNo, JobQuery, JobRow, Order, Result, ValueTest};
use whyred_triage::Outline;

use crate::reader::Reader;
use crate::versions::among;

/// These fields have about as many values as there are runs, so the daemon does not keep their whole columns.
const LARGE_FIELDS: [Field; 5] = [Field::Id, Field::Sha, Field::Run, Field::Title, Field::Pr];
/// An intersection walks both sets. For a set of up to this size, looking up each job is faster.
const FEW_JOBS: u64 = 256;

impl Reader<'_> {
    /// Returns the jobs in `within` that match the query.
    fn matching(&self, query: &JobQuery, within: &RoaringBitmap) -> Result<RoaringBitmap> {
        if within.is_empty() {
            return Ok(RoaringBitmap::new());
        }
        Ok(match query {
            JobQuery::And(parts) => {
                // A range is tested job by job, so it comes last.
                let mut parts: Vec<&JobQuery> = parts.iter().collect();
                parts.sort_by_key(|part| matches!(part, JobQuery::Range(..)));
                let mut left: Option<RoaringBitmap> = None;
                for part in parts {
                    left = Some(self.matching(part, left.as_ref().unwrap_or(within))?);
                }
                left.unwrap_or_else(|| within.clone())
            }
            JobQuery::Or(parts) => parts.iter().map(|part| self.matching(part, within)).union()?,
            JobQuery::Not(inner) => within - self.matching(inner, within)?,
            JobQuery::Among(jobs) => common(jobs, within),
            JobQuery::Value(column, test) => {
                self.passing(column, test)?.iter().map(|jobs| common(jobs, within)).union()
            }
            JobQuery::Range(number, range) => {
                let rows = self.table().entries(within).map(|entry| &entry.row);
                rows.filter(|row| number.of(row).is_some_and(|number| range.contains(&number)))
                    .map(|row| row.no)
                    .collect()
            }
            JobQuery::OnTimeline(timelines) => common(&self.table().on_timelines(timelines), within),
            JobQuery::MayHold(_) => within.clone(),
        })
    }

    /// Returns the jobs of each value of a column that passes a test.
    fn passing(&self, column: &str, test: &ValueTest) -> Result<Vec<RoaringBitmap>> {
        let values: Arc<Column> = match test {
            ValueTest::Filter(filter) => self.proposed_values(column, filter)?,
            ValueTest::Is(_) | ValueTest::IsNot(_) | ValueTest::StartsWith(_) => self.column(column)?,
        };
        let candidates = match test {
            ValueTest::Is(wanted) => {
                let position = values.binary_search_by(|(value, _)| value.cmp(wanted));
                position.map_or(&[][..], |position| &values[position..=position])
            }
            ValueTest::Filter(_) | ValueTest::IsNot(_) | ValueTest::StartsWith(_) => &values[..],
        };
        Ok(candidates.iter().filter(|(value, _)| test.accepts(value)).map(|(_, jobs)| jobs.clone()).collect())
    }
}

impl JobIndex for Reader<'_> {
    fn find(&self, query: &JobQuery) -> Result<RoaringBitmap> {
        self.matching(query, self.table().all())
    }

    fn first(&self, query: &JobQuery, order: Order, limit: usize) -> Result<Vec<JobRow>> {
        let mut rows = self.rows(&self.find(query)?)?;
        order.keep_first(&mut rows, limit);
        Ok(rows)
    }

    fn values(&self, column: &str, query: &JobQuery) -> Result<Column> {
        let jobs = self.find(query)?;
        if jobs.is_empty() {
            return Ok(Column::new());
        }
        if LARGE_FIELDS.iter().any(|field| field.column() == column) {
            return self.column_where(column, among(&jobs));
        }
        let mut values = Column::new();
        for (value, having) in self.column(column)?.iter() {
            let having = common(having, &jobs);
            if !having.is_empty() {
                values.push((value.clone(), having));
            }
        }
        Ok(values)
    }

    fn rows(&self, jobs: &RoaringBitmap) -> Result<Vec<JobRow>> {
        Ok(self.table().entries(jobs).map(|entry| entry.row).collect())
    }

    fn outlines(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Outline)>> {
        let migrated = self.table().entries(jobs).filter(|entry| !entry.outline.is_empty());
        migrated.map(|entry| Ok((entry.row.no, postcard::from_bytes(&entry.outline)?))).collect()
    }
}

/// Returns the jobs that are in both sets.
fn common(one: &RoaringBitmap, other: &RoaringBitmap) -> RoaringBitmap {
    if one.len() > FEW_JOBS { one & other } else { one.iter().filter(|&job| other.contains(job)).collect() }
}
