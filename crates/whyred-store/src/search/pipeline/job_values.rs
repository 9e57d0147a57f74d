//! Reads the values that a batch of jobs has in the columns which a pipeline needs.

use std::rc::Rc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::VerdictKind;
use whyred_query::{Column, ColumnType, Field, Origin, RULES_COLUMN};

use super::row::{Value, Values};
use crate::backend::Column as ValueSets;
use crate::search::plan::run_among;
use crate::search::request::Search;
use crate::verdicts::with_verdict;
use crate::{JobQuery, JobRow, Result, Snapshot, StoreError, derived};

/// A job, with its values in the columns that a pipeline reads.
pub(super) struct JobValues {
    pub(super) row: JobRow,
    columns: Rc<[Column]>,
    values: Vec<Values>,
}

/// Reads [`JobValues`].
pub(super) struct JobValueReader {
    /// The fields other than times and durations, and the verdict.
    columns: Rc<[Column]>,
}

impl JobValues {
    /// Returns the job's values in a column that was asked for. In any other, it has none.
    pub(super) fn values(&self, origin: &Origin) -> Values {
        let number = match origin {
            Origin::Field(Field::Created) => Some(self.row.created as f64),
            Origin::Field(Field::Duration) => self.row.duration.map(f64::from),
            _ => {
                let position = self.columns.iter().position(|column| column.origin == *origin);
                return position.map(|position| self.values[position].clone()).unwrap_or_default();
            }
        };
        number.map(Value::Number).into_iter().collect()
    }
}

impl JobValueReader {
    /// Prepares to read those of these columns that belong to jobs.
    pub(super) fn new<'c>(wanted: impl Iterator<Item = &'c Column>) -> Self {
        let mut columns: Vec<Column> = Vec::new();
        for column in wanted {
            let is_read = column.origin == Origin::Verdict
                || matches!(&column.origin, Origin::Field(field) if field.is_countable());
            if is_read && columns.iter().all(|earlier| earlier.origin != column.origin) {
                columns.push(column.clone());
            }
        }
        Self { columns: columns.into() }
    }

    /// Returns these jobs with their values, in the same order.
    pub(super) fn read(
        &self,
        snapshot: &Snapshot<'_>,
        search: &Search<'_>,
        jobs: &[JobRow],
    ) -> Result<Vec<Rc<JobValues>>> {
        let numbers = &RoaringBitmap::from_iter(jobs.iter().map(|job| job.no));
        let mut values = HashMap::from_iter(jobs.iter().map(|job| (job.no, vec![Values::new(); self.columns.len()])));
        for (position, column) in self.columns.iter().enumerate() {
            search.deadline.check()?;
            let sets = match &column.origin {
                Origin::Field(field) if field.is_derived() => {
                    derived::values(snapshot, field, numbers, search.deadline)?
                }
                Origin::Field(field) => snapshot.values_among(field, numbers)?,
                _ => verdicts(snapshot, search, numbers)?,
            };
            for (text, having) in sets {
                let value = field_value(&text, column.kind);
                for job in having {
                    values.entry(job).and_modify(|own| own[position].push(value.clone()));
                }
            }
        }
        let with_values = |&row: &JobRow| JobValues {
            row,
            columns: self.columns.clone(),
            values: values.remove(&row.no).unwrap_or_default(),
        };
        Ok(jobs.iter().map(with_values).map(Rc::new).collect())
    }
}

/// Converts a value of the job index to one of a column of this type.
pub(super) fn field_value(text: &str, kind: ColumnType) -> Value {
    let is_numeric = kind.is_quantity() || kind == ColumnType::Time;
    text.parse().ok().filter(|_| is_numeric).map_or_else(|| Value::Text(text.into()), Value::Number)
}

/// Returns each verdict with those of `jobs` for which it is the first that holds. A job without a diagnosis has none.
fn verdicts(snapshot: &Snapshot<'_>, search: &Search<'_>, jobs: &RoaringBitmap) -> Result<ValueSets> {
    let mut undecided = snapshot.find(&JobQuery::among(jobs).and(JobQuery::has(RULES_COLUMN)))?;
    let mut sets = ValueSets::new();
    for &kind in VerdictKind::ALL {
        let within = JobQuery::among(&undecided);
        let having = match (kind, search.known) {
            (VerdictKind::Unknown, _) => undecided.clone(),
            (VerdictKind::Known, Some(known)) => match run_among(snapshot, known, within, search.now, search.deadline)?
            {
                outcome if outcome.is_out_of_time => return Err(StoreError::OutOfTime),
                outcome => snapshot.list(&outcome.matched)?,
            },
            _ => with_verdict(snapshot, kind, &within, search.deadline)?,
        };
        undecided -= &having;
        sets.push((kind.name().to_owned(), having));
    }
    Ok(sets)
}
