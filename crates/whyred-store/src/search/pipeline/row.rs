//! The rows that pass through a pipeline, and the values that they have in its columns.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use whyred_model::{JobId, JobSummary, Source, Step, TestResult};
use whyred_query::{Column, ColumnType, Field, Measure, Origin, TextColumn, parse_number};

use super::captures::Captured;
use super::job_values::JobValues;
use crate::search::order::{SortValue, compare};

/// 5 January 1970, in microseconds. Periods count from here, so that weeks start on Mondays.
pub(super) const FIRST_MONDAY: i64 = 4 * 86_400 * 1_000_000;
/// The estimated bytes of a row that is held, besides its texts.
const ROW_BYTES: usize = 320;

/// One value of a column. A time is a number of microseconds since 1970, and a duration a number of seconds.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Text(Arc<str>),
    Number(f64),
}

/// The values that one row has in one column. Most have one or none.
pub(super) type Values = SmallVec<[Value; 1]>;

/// One row of a pipeline.
pub(super) struct Row {
    pub(super) subject: Subject,
    /// The matches of the regexes whose named groups the stages read.
    pub(super) captured: Vec<Captured>,
    /// What the row has been sorted by, the latest sort first.
    pub(super) sorted_by: Vec<Sorted>,
}

/// What a row stands for.
pub(super) enum Subject {
    Job(Rc<JobValues>),
    Line(Rc<JobValues>, Line),
    Step(Rc<JobValues>, Box<JobStep>),
    Test(Rc<JobValues>, JobTest),
    Group(Box<GroupRow>),
}

/// A matching line. Only the parts that the stages or the reply need are filled in.
#[derive(Default)]
pub(super) struct Line {
    /// The source and the column of a line that is not from the log.
    pub(super) outside_log: Option<(Source, TextColumn)>,
    pub(super) number: u64,
    pub(super) time: Option<Timestamp>,
    pub(super) text: Option<Arc<str>>,
    pub(super) pattern: Option<Arc<str>>,
    /// The name of the step that printed it.
    pub(super) step: Option<Arc<str>>,
}

/// A step, with its position among those of its job.
pub(super) struct JobStep {
    pub(super) position: u64,
    pub(super) step: Step,
    pub(super) job: Rc<JobSummary>,
}

/// The result of a test, with its position among those of its job.
pub(super) struct JobTest {
    pub(super) position: u64,
    pub(super) result: TestResult,
    /// The job is only loaded if the reply lists tests.
    pub(super) job: Option<Rc<JobSummary>>,
}

/// A group of rows.
#[derive(Default)]
pub(super) struct GroupRow {
    pub(super) key: Vec<Option<Value>>,
    pub(super) statistics: Vec<Option<f64>>,
    pub(super) count: u64,
    /// For a rate, the jobs that `count` is out of.
    pub(super) of: Option<u64>,
    pub(super) jobs: u64,
    pub(super) runs: u64,
    /// The starts of the first and of the last job.
    pub(super) span: Option<(i64, i64)>,
}

/// A value that a row was sorted by, with true if that was in descending order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sorted(pub(super) Option<SortValue>, pub(super) bool);

/// A row's place in the order of a result. It depends on that row alone, so pages hold still while other jobs arrive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowPosition {
    pub(super) sorted_by: Vec<Sorted>,
    pub(super) created: i64,
    pub(super) job: JobId,
    /// The row's place within its job: true for a line of the log, and the number of the line, the step or the test.
    pub(super) place: (bool, u64),
}

impl Value {
    /// Returns the value as a number, if it is one or is text that reads as one.
    pub(super) fn number(&self) -> Option<f64> {
        match self {
            Self::Text(text) => parse_number(text),
            Self::Number(number) => Some(*number),
        }
    }

    /// Returns the value as a reply writes it for a column of this type.
    pub(super) fn written(&self, kind: ColumnType) -> String {
        match (self, kind) {
            (Self::Text(text), _) => text.to_string(),
            (Self::Number(time), ColumnType::Time) => {
                Timestamp::from_microsecond(*time as i64).unwrap_or_default().to_string()
            }
            (Self::Number(number), _) => number.to_string(),
        }
    }

    /// Returns the bytes of the value's text.
    pub(super) fn size(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }
}

/// No number of a row is NaN.
impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Text(text) => text.hash(state),
            // Adding zero turns a negative zero into the positive one that it equals.
            Self::Number(number) => (number + 0.0).to_bits().hash(state),
        }
    }
}

impl Row {
    /// Makes a row that has not been sorted yet.
    pub(super) fn new(subject: Subject, captured: Vec<Captured>) -> Self {
        Self { subject, captured, sorted_by: Vec::new() }
    }

    /// Makes the row of a step or a test of this row's job.
    pub(super) fn part(&self, subject: Subject) -> Self {
        Self { subject, captured: self.captured.clone(), sorted_by: self.sorted_by.clone() }
    }

    /// Returns the row's job. A group has none.
    pub(super) fn job(&self) -> Option<&Rc<JobValues>> {
        match &self.subject {
            Subject::Job(job) | Subject::Line(job, _) | Subject::Step(job, _) | Subject::Test(job, _) => Some(job),
            Subject::Group(_) => None,
        }
    }

    /// Returns the row's values in a column. For a capture, the caller picks the matches to take them from.
    pub(super) fn values(&self, column: &Column) -> Values {
        let number = |number: u64| Some(Value::Number(number as f64));
        let time = |time: i64| Value::Number(time as f64);
        let one = match (&self.subject, &column.origin) {
            (_, &Origin::Period { seconds, key }) => self.time(key).map(|moment| time(period_start(moment, seconds))),
            (Subject::Group(group), origin) => group.value(origin),
            (Subject::Line(_, line), Origin::LineNumber) => number(line.number),
            (Subject::Line(_, line), Origin::Text) => line.text.clone().map(Value::Text),
            (Subject::Line(_, line), Origin::Pattern) => line.pattern.clone().map(Value::Text),
            (Subject::Line(_, line), Origin::StepName) => line.step.clone().map(Value::Text),
            (Subject::Step(_, own), Origin::StepExit) => own.step.exit_code.map(|code| Value::Number(code as f64)),
            (Subject::Step(_, own), Origin::StepName) => Some(Value::Text(own.step.name.as_str().into())),
            (Subject::Step(_, own), Origin::StepConclusion) => Some(Value::Text(own.step.conclusion.name().into())),
            (Subject::Step(_, own), Origin::StepDuration) => own.step.duration.map(Value::Number),
            (Subject::Test(_, own), Origin::TestName) => Some(Value::Text(own.result.name.as_str().into())),
            (Subject::Test(_, own), Origin::TestConclusion) => {
                Some(Value::Text(own.result.outcome.conclusion().name().into()))
            }
            (Subject::Test(_, own), Origin::TestDuration) => own.result.seconds().map(Value::Number),
            (Subject::Test(_, own), Origin::TestAttempts) => number(own.result.attempts.into()),
            (_, Origin::Time) => self.own_time().map(time),
            (Subject::Job(job) | Subject::Line(job, _) | Subject::Step(job, _) | Subject::Test(job, _), origin) => {
                return job.values(origin);
            }
        };
        one.into_iter().collect()
    }

    /// Returns when the row's line was printed or its step started.
    fn own_time(&self) -> Option<i64> {
        let time = match &self.subject {
            Subject::Line(_, line) => line.time,
            Subject::Step(_, own) => own.step.started,
            Subject::Job(_) | Subject::Test(..) | Subject::Group(_) => None,
        };
        time.map(Timestamp::as_microsecond)
    }

    /// Returns the time by which `time()` places the row: its own, or else its job's, or the group's key at `key`.
    fn time(&self, key: Option<usize>) -> Option<i64> {
        match &self.subject {
            Subject::Group(group) => Some(group.key[key?].as_ref()?.number()? as i64),
            _ => self.own_time().or(Some(self.job()?.row.created)),
        }
    }

    /// Returns the starts of the row's first and last job.
    pub(super) fn span(&self) -> Option<(i64, i64)> {
        match &self.subject {
            Subject::Group(group) => group.span,
            _ => self.job().map(|job| (job.row.created, job.row.created)),
        }
    }

    /// Returns the row's place in the result. A group has none, since groups come in one piece.
    pub(super) fn position(&self) -> Option<RowPosition> {
        let place = match &self.subject {
            Subject::Line(_, line) => (line.outside_log.is_none(), line.number),
            Subject::Step(_, own) => (false, own.position),
            Subject::Test(_, own) => (false, own.position),
            Subject::Job(_) | Subject::Group(_) => (false, 0),
        };
        let job = &self.job()?.row;
        Some(RowPosition { sorted_by: self.sorted_by.clone(), created: job.created, job: job.id, place })
    }

    /// Estimates the bytes that holding the row takes.
    pub(super) fn size(&self) -> usize {
        let own = match &self.subject {
            Subject::Line(_, line) => line.text.iter().chain(&line.pattern).map(|text| text.len()).sum(),
            Subject::Step(_, own) => ROW_BYTES + own.step.name.len(),
            Subject::Test(_, own) => own.result.name.len(),
            Subject::Job(_) | Subject::Group(_) => 0,
        };
        let sort_texts = self
            .sorted_by
            .iter()
            .map(|Sorted(value, _)| if let Some(SortValue::Text(text)) = value { text.len() } else { 0 });
        ROW_BYTES + own + sort_texts.sum::<usize>() + self.captured.iter().map(Captured::size).sum::<usize>()
    }
}

impl GroupRow {
    fn value(&self, origin: &Origin) -> Option<Value> {
        let number = match origin {
            Origin::Key(position) => return self.key[*position].clone(),
            Origin::Statistic(position) => self.statistics[*position]?,
            Origin::Measure(Measure::Count) => self.count as f64,
            Origin::Measure(Measure::Jobs) => self.jobs as f64,
            Origin::Measure(Measure::Runs) => self.runs as f64,
            Origin::Measure(Measure::Of) => self.of? as f64,
            Origin::Measure(Measure::Rate) => self.rate()?,
            Origin::Measure(Measure::FirstSeen) => self.span?.0 as f64,
            Origin::Measure(Measure::LastSeen) | Origin::Field(Field::Created) => self.span?.1 as f64,
            _ => return None,
        };
        Some(Value::Number(number))
    }

    pub(super) fn rate(&self) -> Option<f64> {
        self.of.filter(|&of| of > 0).map(|of| self.count as f64 / of as f64)
    }
}

impl Ord for Sorted {
    fn cmp(&self, other: &Self) -> Ordering {
        compare(&self.0, &other.0, self.1)
    }
}

impl PartialOrd for Sorted {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl RowPosition {
    /// Returns how many lines of its job's log come before a row of a line, that row's own included.
    pub(super) fn log_lines_passed(&self) -> u64 {
        let (is_in_log, number) = self.place;
        if is_in_log { number } else { 0 }
    }

    /// Returns true if this row comes after the other.
    pub(super) fn is_after(&self, other: &Self) -> bool {
        (&self.sorted_by, other.created, self.job, self.place)
            > (&other.sorted_by, self.created, other.job, other.place)
    }
}

/// Returns the length of a period in microseconds.
pub(super) fn period_length(seconds: i64) -> i64 {
    seconds.saturating_mul(1_000_000)
}

fn period_start(time: i64, seconds: i64) -> i64 {
    time.saturating_sub((time - FIRST_MONDAY).rem_euclid(period_length(seconds)))
}
