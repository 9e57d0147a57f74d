//! The columns that stages read, and their types.

use crate::Field;

/// A column of the rows at one point of a pipeline.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// The name by which the query, and the reply, call it.
    pub name: String,
    pub origin: Origin,
    pub kind: ColumnType,
}

/// Where a row has the values of a column.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// A field of the row's job.
    Field(Field),
    /// The first verdict that holds for the row's job.
    Verdict,
    /// The named groups of the query's regexes that have the column's name.
    Capture,
    /// The number of a line in its log.
    LineNumber,
    /// A line's text.
    Text,
    /// A line's text with its variable parts masked.
    Pattern,
    /// When a line was printed, or a step started.
    Time,
    /// The name of a step, or of the step that printed a line.
    StepName,
    StepExit,
    StepConclusion,
    StepDuration,
    TestName,
    TestConclusion,
    TestDuration,
    /// How often a test was started in its job.
    TestAttempts,
    /// The start of the period in which the row's time lies. For a group, `key` is the position of its time key.
    Period {
        seconds: i64,
        key: Option<usize>,
    },
    /// The key of a group that has this position after `by`.
    Key(usize),
    /// The result of `stats` that has this position.
    Statistic(usize),
    Measure(Measure),
}

/// A figure that groups have without being asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Count,
    Jobs,
    Runs,
    Of,
    Rate,
    FirstSeen,
    LastSeen,
}

/// The type of a column's values, which decides how they compare and which functions take them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    /// The text of a field that may be a number, as a matrix value or a label may be.
    Untyped,
    /// The text of a named group, which may be a number too.
    Capture,
    Number,
    /// A number of seconds.
    Duration,
    /// A share from 0 to 1.
    Rate,
    Time,
}

impl Column {
    pub(super) fn new(name: &str, origin: Origin, kind: ColumnType) -> Self {
        Self { name: name.to_owned(), origin, kind }
    }

    /// Returns the column of a job's field.
    pub fn of_field(field: Field) -> Self {
        let kind = match field {
            Field::Created => ColumnType::Time,
            Field::Duration => ColumnType::Duration,
            Field::Pr | Field::Attempt | Field::Exit => ColumnType::Number,
            Field::Run | Field::Matrix | Field::Axis(_) | Field::Label(_) => ColumnType::Untyped,
            Field::Repo
            | Field::Workflow
            | Field::Branch
            | Field::Base
            | Field::Event
            | Field::Actor
            | Field::Runner
            | Field::Id
            | Field::Job
            | Field::Step
            | Field::Title
            | Field::Sha
            | Field::Conclusion
            | Field::Class
            | Field::Signature
            | Field::Blame
            | Field::Version(_)
            | Field::Test => ColumnType::Text,
        };
        Self { name: field.to_string(), origin: Origin::Field(field), kind }
    }

    /// Returns true if the column's values come from diagnoses.
    pub fn is_diagnosed(&self) -> bool {
        self.origin == Origin::Verdict || matches!(&self.origin, Origin::Field(field) if field.is_diagnosed())
    }
}

impl ColumnType {
    /// Returns true if the values are text that may or may not read as numbers.
    pub fn may_be_number(self) -> bool {
        matches!(self, Self::Untyped | Self::Capture)
    }

    /// Returns true if every value is a quantity, which can be added up.
    pub fn is_quantity(self) -> bool {
        matches!(self, Self::Number | Self::Duration | Self::Rate)
    }
}
