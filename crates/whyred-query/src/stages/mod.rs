//! The stages of a query, which form a pipeline: each takes the rows of the one before, and rows start as jobs.
//!
//! `syntax` parses the text of each stage. `check` then looks up each name among the columns that the rows have at
//! that point, so a [`Stages`] value can always be run.

mod check;
mod column;
mod condition;
mod names;
mod print;
mod schema;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;

use std::ops::Deref;

pub(crate) use self::check::{Captures, check};
pub use self::column::{Column, ColumnType, Measure, Origin};
pub use self::condition::{Comparison, Condition, Operand, Operator, parse_number};
pub use self::names::{FUNCTIONS, STAGES, suggest_stage};
pub use self::schema::column_names;
use crate::Field;

/// The stages of a query, in the order in which they run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stages(Vec<Stage>);

/// One stage of a pipeline.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Turns each job into its matching lines.
    Lines,
    /// Turns each job into its steps.
    Steps,
    /// Turns each job into the results of its tests.
    Tests,
    /// Counts the rows.
    Count,
    /// Sorts the rows into groups, which are the rows of the next stage.
    Group(Grouping),
    /// Keeps the rows that meet a condition.
    Where(Condition),
    /// Orders the rows by the first key, then by the second, and so on. Equal rows keep their order.
    Sort(Vec<SortKey>),
    /// Keeps this many of the first rows.
    Limit(usize),
}

/// What the rows are at some point of a pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Jobs,
    Lines,
    Steps,
    Tests,
    Groups,
    /// The single number that `| count` gives.
    Count,
}

/// A stage that makes groups: `count by`, `rate by`, `timeline`, `patterns` or `stats`.
#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    /// What the grouped rows are.
    pub input: RowKind,
    /// The columns after `by`. With none, all rows form one group.
    pub keys: Vec<Column>,
    pub summary: Summary,
}

/// What a [`Grouping`] works out for each group.
#[derive(Clone, Debug, PartialEq)]
pub enum Summary {
    Count,
    /// The matching jobs as a share of those that ran to an end, within the query's [`Expr::scope`](crate::Expr::scope).
    Rate,
    Stats(Vec<Statistic>),
}

/// One result of `stats`, such as `p95(duration) as slow`.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistic {
    /// The call as it is printed, such as `p95(duration)`.
    pub call: String,
    /// The name after `as`, or else the call.
    pub name: String,
    pub function: Function,
    /// The column in the brackets. Only `count()` has none.
    pub argument: Option<Column>,
}

/// A function of `stats`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    Distinct,
    Sum,
    Avg,
    Min,
    Max,
    /// The nearest-rank percentile, in thousandths of a percent.
    Percentile(u32),
}

/// One column of a `sort`, with its direction.
#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub column: Column,
    pub is_descending: bool,
}

/// An order of jobs by one field, which a job index can give.
#[derive(Clone, Debug, PartialEq)]
pub struct JobOrder {
    pub field: Field,
    pub is_descending: bool,
}

impl JobOrder {
    /// The order of jobs in a query without `sort`.
    pub const NEWEST_FIRST: Self = Self { field: Field::Created, is_descending: true };
}

impl Deref for Stages {
    type Target = [Stage];

    fn deref(&self) -> &[Stage] {
        &self.0
    }
}

impl Stages {
    /// Builds `| count by FIELD | limit N`.
    pub fn commonest(field: Field, limit: usize) -> Self {
        let grouping = Grouping { input: RowKind::Jobs, keys: vec![Column::of_field(field)], summary: Summary::Count };
        Self(vec![Stage::Group(grouping), Stage::Limit(limit)])
    }

    /// Returns the first `length` stages, followed by `last` if it is given. It must fit the rows at that point.
    pub fn prefix(&self, length: usize, last: Option<Stage>) -> Self {
        Self(self[..length].iter().cloned().chain(last).collect())
    }

    /// Returns what the rows are after the last stage.
    pub fn result(&self) -> RowKind {
        self.iter().rev().find_map(Stage::gives).unwrap_or(RowKind::Jobs)
    }

    /// Returns the number of a `limit` that is the last stage.
    pub fn limit(&self) -> Option<usize> {
        if let Some(&Stage::Limit(limit)) = self.last() { Some(limit) } else { None }
    }

    /// Returns all stages but a final `limit`.
    pub fn before_limit(&self) -> &[Stage] {
        &self[..self.len() - usize::from(self.limit().is_some())]
    }

    /// Returns the stage that made the result's groups, if the result is groups.
    pub fn grouping(&self) -> Option<&Grouping> {
        let last_to_change_rows = self.iter().rfind(|stage| stage.gives().is_some())?;
        if let Stage::Group(grouping) = last_to_change_rows { Some(grouping) } else { None }
    }

    /// Returns what the rows are that the result counts: those before its groups, or before its `| count`.
    pub fn counted(&self) -> RowKind {
        self.iter().rev().filter_map(Stage::gives).nth(1).unwrap_or(RowKind::Jobs)
    }

    /// Returns the conditions of all `where` stages.
    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.iter().filter_map(|stage| if let Stage::Where(condition) = stage { Some(condition) } else { None })
    }

    /// Returns true if a `where` drops jobs or their parts, so that the filter alone stands for more than the query.
    pub fn narrow_jobs(&self) -> bool {
        self.iter().take_while(|stage| !matches!(stage, Stage::Group(_))).any(|stage| matches!(stage, Stage::Where(_)))
    }

    /// Returns the order of a reply's hits, if the job index can answer the whole pipeline. That is so for at most one
    /// `count`, `count by` or `rate by` over fields and times, then one `sort` by one column, and then one `limit`.
    pub fn job_order(&self) -> Option<JobOrder> {
        let (is_counted, rest) = match self.before_limit() {
            [Stage::Count, rest @ ..] => (true, rest),
            [Stage::Group(grouping), rest @ ..] if grouping.is_indexed() => (true, rest),
            all => (false, all),
        };
        let key = match rest {
            [] => return Some(JobOrder::NEWEST_FIRST),
            [Stage::Sort(keys)] if keys.len() == 1 => &keys[0],
            _ => return None,
        };
        let field = match &key.column.origin {
            Origin::Field(field) => Some(field.clone()),
            Origin::Key(_) => Field::from_name(&key.column.name),
            _ => None,
        };
        let by_field =
            field.filter(|field| !field.is_derived()).map(|field| JobOrder { field, is_descending: key.is_descending });
        by_field.or(is_counted.then_some(JobOrder::NEWEST_FIRST))
    }
}

impl Stage {
    /// Returns the kind of rows that this stage gives, unless it passes on the rows that it takes.
    pub fn gives(&self) -> Option<RowKind> {
        match self {
            Self::Lines => Some(RowKind::Lines),
            Self::Steps => Some(RowKind::Steps),
            Self::Tests => Some(RowKind::Tests),
            Self::Count => Some(RowKind::Count),
            Self::Group(_) => Some(RowKind::Groups),
            Self::Where(_) | Self::Sort(_) | Self::Limit(_) => None,
        }
    }

    /// Returns true if the stage turns each job into its parts.
    pub fn expands_jobs(&self) -> bool {
        self.gives().is_some_and(RowKind::is_part_of_job)
    }

    /// Returns every column that the stage reads.
    pub fn columns(&self) -> Vec<&Column> {
        match self {
            Self::Lines | Self::Steps | Self::Tests | Self::Count | Self::Limit(_) => Vec::new(),
            Self::Group(grouping) => {
                let arguments = grouping.statistics().iter().filter_map(|statistic| statistic.argument.as_ref());
                grouping.keys.iter().chain(arguments).collect()
            }
            Self::Where(condition) => condition.columns(),
            Self::Sort(keys) => keys.iter().map(|key| &key.column).collect(),
        }
    }
}

impl Grouping {
    /// Returns the results of `stats`. Other groupings have none.
    pub fn statistics(&self) -> &[Statistic] {
        match &self.summary {
            Summary::Stats(statistics) => statistics,
            Summary::Count | Summary::Rate => &[],
        }
    }

    /// Returns the position of the `time()` key and the length of its periods in seconds, if there is such a key.
    pub fn period(&self) -> Option<(usize, i64)> {
        let seconds = |key: &Column| if let Origin::Period { seconds, .. } = key.origin { Some(seconds) } else { None };
        self.keys.iter().enumerate().find_map(|(position, key)| Some((position, seconds(key)?)))
    }

    /// Returns the position of the key `test` of `rate by`, whose groups are out of the jobs that ran their test.
    pub fn rated_test(&self) -> Option<usize> {
        self.keys
            .iter()
            .position(|key| key.origin == Origin::Field(Field::Test))
            .filter(|_| self.summary == Summary::Rate)
    }

    /// Returns true if a job index can make these groups: they count jobs by fields and by time.
    pub fn is_indexed(&self) -> bool {
        let is_in_index = |key: &Column| match &key.origin {
            Origin::Field(field) => field.has_column(),
            origin => matches!(origin, Origin::Period { .. }),
        };
        self.input == RowKind::Jobs && self.statistics().is_empty() && self.keys.iter().all(is_in_index)
    }
}

impl Statistic {
    /// Returns the type of the result.
    pub fn result_type(&self) -> ColumnType {
        match (self.function, self.argument.as_ref().map(|column| column.kind)) {
            (Function::Count | Function::Distinct, _) | (_, None | Some(ColumnType::Untyped | ColumnType::Capture)) => {
                ColumnType::Number
            }
            (_, Some(kind)) => kind,
        }
    }
}

impl RowKind {
    /// Returns true for lines, steps and tests.
    pub fn is_part_of_job(self) -> bool {
        matches!(self, Self::Lines | Self::Steps | Self::Tests)
    }

    /// Returns the word for one row of this kind.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Jobs => "job",
            Self::Lines => "line",
            Self::Steps => "step",
            Self::Tests => "test",
            Self::Groups => "group",
            Self::Count => "count",
        }
    }
}
