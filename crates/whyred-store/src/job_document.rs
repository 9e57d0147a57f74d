//! What a job index holds of one job.

use std::collections::BTreeMap;

use whyred_model::{Job, Level, fold};
use whyred_query::TextColumn;
use whyred_triage::{Outline, Timeline, TimelineId};

use crate::job_query::JobQuery;
use crate::job_row::{JobNo, JobRow};

/// The column that marks a job whose records are damaged, so that nothing is known of its other columns.
pub const UNREADABLE_COLUMN: &str = "#unreadable";

/// A job as it is indexed.
#[derive(Debug)]
pub struct JobDocument {
    pub row: JobRow,
    /// The job's outline. A job whose records are damaged has none.
    pub outline: Option<Outline>,
    pub timelines: Vec<TimelineId>,
    /// The job's distinct values, sorted, by the name of their column.
    pub columns: BTreeMap<String, Vec<String>>,
}

impl JobDocument {
    /// Builds the document of a job that last changed at the stamp `changed`.
    pub fn new(no: JobNo, job: &Job, changed: u64) -> Self {
        let mut columns: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (column, value) in whyred_query::columns(job) {
            columns.entry(column).or_default().push(value);
        }
        let outline = Outline::of(job);
        Self {
            row: JobRow::of(no, job, changed),
            timelines: Timeline::all_of(&outline),
            outline: Some(outline),
            columns,
        }
    }

    /// Builds the document of a job whose records are damaged. Searches report such a job as not searched.
    pub fn unreadable(row: JobRow) -> Self {
        let columns = BTreeMap::from([(UNREADABLE_COLUMN.to_owned(), vec![String::new()])]);
        Self { row, outline: None, timelines: Vec::new(), columns }
    }

    /// Returns the job's values in one column.
    pub fn values(&self, column: &str) -> &[String] {
        self.columns.get(column).map_or(&[], Vec::as_slice)
    }

    /// Returns the lines of the job's text columns, folded. An index answers [`JobQuery::MayHold`] from these.
    ///
    /// A term can ask for a marker such as `##[error]`, which these lines have as their kind and not as text. So each
    /// line comes with its marker.
    pub fn folded_text(&self) -> Vec<u8> {
        let mut text = String::new();
        for kind in TextColumn::all() {
            let marker = match kind {
                TextColumn::Name => "",
                TextColumn::Annotation(level) => level.marker(),
                TextColumn::ErrorDetail | TextColumn::Test => Level::Error.marker(),
            };
            for line in self.values(&kind.column()) {
                text.extend([marker, line, "\n"]);
            }
        }
        fold(&text)
    }

    /// Returns true if the job meets the query. This is the meaning of a query, which every index must agree with.
    pub fn matches(&self, query: &JobQuery) -> bool {
        match query {
            JobQuery::And(parts) => parts.iter().all(|part| self.matches(part)),
            JobQuery::Or(parts) => parts.iter().any(|part| self.matches(part)),
            JobQuery::Not(inner) => !self.matches(inner),
            JobQuery::Among(jobs) => jobs.contains(self.row.no),
            JobQuery::Value(column, test) => self.values(column).iter().any(|value| test.accepts(value)),
            JobQuery::Range(number, range) => number.of(&self.row).is_some_and(|number| range.contains(&number)),
            JobQuery::OnTimeline(wanted) => self.timelines.iter().any(|own| wanted.binary_search(own).is_ok()),
            JobQuery::MayHold(_) => true,
        }
    }
}
