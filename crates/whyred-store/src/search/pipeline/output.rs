//! The groups, lines, steps and tests of a reply.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;
use whyred_model::{Conclusion, JobId, JobSummary, Matrix, NumberedLine, RunId, Source, json_number, serialize_number};
use whyred_query::{ColumnType, Field, Grouping, LineTooLong, Origin, RowKind};

use super::captures::Families;
use super::row::{GroupRow, JobStep, JobTest, Line, Row, Subject, Value};
use crate::search::hits::{LinesAround, Match, highlights, quote_around};
use crate::search::plan::Plan;
use crate::search::request::{MAX_TERMS_SHOWN, Search};
use crate::{JobNo, LogReader, Result, Snapshot};

/// A page ends once the lines around its rows take this many bytes.
const CONTEXT_BYTES: usize = 16 << 20;

/// The rows that share a value for each key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Group {
    /// The value of each key, or null. For `time()` and `timeline`, `time` is the start of the period.
    pub key: IndexMap<String, Option<String>>,
    /// The group's rows: jobs, or else what the stage before gave, such as lines.
    pub count: u64,
    /// For a rate, the jobs that `count` is out of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    /// For a group of lines, steps or tests, the distinct jobs that they are from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jobs: Option<u64>,
    /// The distinct runs of those jobs. A group of groups has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<u64>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_seen: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
    /// The results of `stats`, under their `as` names or else their own text. Each is a number, a time or null.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub values: IndexMap<String, Json>,
}

/// A row of the result of `| lines`, `| tests` or `| steps`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum ResultRow {
    Line(Box<LineRow>),
    Test(Box<TestRow>),
    Step(Box<StepRow>),
}

/// A matching line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LineRow {
    pub job_id: JobId,
    /// The job's name.
    pub job: Option<String>,
    /// `log`, or `annotation` for a job whose log lacks the text.
    pub source: Source,
    /// Counts from 1 within the source.
    pub line: u64,
    /// The line's timestamp, if it has one.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub time: Option<Timestamp>,
    /// The whole line.
    pub text: String,
    /// Where `text` matches, as UTF-8 byte offsets.
    pub ranges: Vec<[usize; 2]>,
    /// True if the line is too long for a regex to list all its matches, so that `ranges` has only the first few.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub more_ranges: bool,
    /// Lines of the log before this one, if context was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<NumberedLine>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<NumberedLine>,
    /// Each named group of the query's regexes: its text, a list if the line has several, or null.
    #[serde(flatten)]
    pub captures: IndexMap<String, Json>,
}

/// A step, with the fields of its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepRow {
    pub name: String,
    pub conclusion: Conclusion,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started: Option<Timestamp>,
    /// The step's duration in seconds.
    #[serde(serialize_with = "serialize_number")]
    pub duration: Option<f64>,
    pub exit_code: Option<i64>,
    /// The step's first and last line in the log.
    pub lines: Option<[u64; 2]>,
    #[serde(flatten)]
    pub job: JobFields,
}

/// The result of a test, with the fields of its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TestRow {
    pub name: String,
    /// How its last attempt ended: `success`, `failure` or `skipped`.
    pub conclusion: Conclusion,
    /// The duration of its last attempt, in seconds.
    #[serde(serialize_with = "serialize_number")]
    pub duration: Option<f64>,
    /// How often it was started. A success with more than 1 has passed on a retry.
    pub attempts: u16,
    #[serde(flatten)]
    pub job: JobFields,
}

/// The fields of the job that a step or a test belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobFields {
    pub job_id: JobId,
    pub run_id: RunId,
    #[serde(rename = "job")]
    pub name: Option<String>,
    pub job_conclusion: Conclusion,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    pub repo: Option<String>,
    pub workflow: Option<String>,
    pub run: Option<String>,
    pub attempt: Option<u32>,
    pub matrix: Matrix,
    pub title: Option<String>,
    pub branch: Option<String>,
    pub base: Option<String>,
    pub sha: Option<String>,
    pub pr: Option<u64>,
    pub event: Option<String>,
    pub actor: Option<String>,
    pub runner: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub url: Option<String>,
}

impl Group {
    pub(super) fn new(grouping: &Grouping, group: &GroupRow) -> Self {
        let time = |time: Option<i64>| Timestamp::from_microsecond(time?).ok();
        let (first, last) = group.span.unzip();
        let key = grouping.keys.iter().zip(&group.key);
        let values = grouping.statistics().iter().zip(&group.statistics).map(|(statistic, result)| {
            let json = |number| match statistic.result_type() {
                ColumnType::Time => Value::Number(number).written(ColumnType::Time).into(),
                _ => json_number(number),
            };
            (statistic.name.clone(), result.map_or(Json::Null, json))
        });
        Self {
            key: key
                .map(|(key, value)| (key.name.clone(), value.as_ref().map(|value| value.written(key.kind))))
                .collect(),
            count: group.count,
            of: group.of,
            jobs: grouping.input.is_part_of_job().then_some(group.jobs),
            runs: (grouping.input != RowKind::Groups).then_some(group.runs),
            first_seen: time(first),
            last_seen: time(last),
            values: values.collect(),
        }
    }
}

impl ResultRow {
    pub fn as_line(&self) -> Option<&LineRow> {
        if let Self::Line(line) = self { Some(line) } else { None }
    }

    pub fn as_step(&self) -> Option<&StepRow> {
        if let Self::Step(step) = self { Some(step) } else { None }
    }

    pub fn as_test(&self) -> Option<&TestRow> {
        if let Self::Test(test) = self { Some(test) } else { None }
    }
}

impl LineRow {
    /// The names of a line's own members. A named group with one of these is given as `capture.NAME`.
    const OWN_NAMES: [&str; 10] =
        ["job_id", "job", "source", "line", "time", "text", "ranges", "more_ranges", "before", "after"];

    /// Returns the line as a hit would quote it. A very long line is cut to a window around its longest match.
    pub fn as_match(&self) -> Match {
        let ranges = self.ranges.iter().map(|&[start, end]| start..end).collect();
        Match {
            before: self.before.clone(),
            after: self.after.clone(),
            ..Match::new(self.source, self.line, &self.text, ranges)
        }
    }
}

impl StepRow {
    fn new(JobStep { step, job, .. }: JobStep) -> Self {
        Self {
            name: step.name,
            conclusion: step.conclusion,
            started: step.started,
            duration: step.duration,
            exit_code: step.exit_code,
            lines: step.lines,
            job: JobFields::new(&job),
        }
    }
}

impl TestRow {
    fn new(JobTest { result, job, .. }: JobTest) -> Option<Self> {
        let (conclusion, duration) = (result.outcome.conclusion(), result.seconds());
        Some(Self { name: result.name, conclusion, duration, attempts: result.attempts, job: JobFields::new(&*job?) })
    }
}

impl JobFields {
    fn new(job: &JobSummary) -> Self {
        let job = job.clone();
        Self {
            job_id: job.id,
            run_id: job.run_id,
            name: job.job,
            job_conclusion: job.conclusion,
            created: job.created,
            repo: job.repo,
            workflow: job.workflow,
            run: job.run,
            attempt: job.attempt,
            matrix: job.matrix,
            title: job.title,
            branch: job.branch,
            base: job.base,
            sha: job.sha,
            pr: job.pr,
            event: job.event,
            actor: job.actor,
            runner: job.runner,
            labels: job.labels,
            url: job.url,
        }
    }
}

/// Converts one page of lines, steps or tests. `contexts` is what [`contexts`] has returned for them.
pub(super) fn rows(
    search: &Search<'_>,
    plan: &mut Plan<'_>,
    rows: Vec<Row>,
    contexts: Vec<LinesAround>,
) -> Result<Vec<ResultRow>> {
    let families = Families::new(&search.query.filter, |_| true);
    let terms = Vec::from_iter(plan.wanted_terms().take(MAX_TERMS_SHOWN).map(|term| &term.matcher));
    let deadline = search.deadline.for_hits();
    let check = &|| deadline.check();
    let mut converted = Vec::with_capacity(rows.len());
    for (Row { subject, captured, .. }, (before, after)) in rows.into_iter().zip(contexts) {
        let (job, Line { outside_log, number, time, text, .. }) = match subject {
            Subject::Line(job, line) => (job, line),
            Subject::Step(_, step) => {
                converted.push(ResultRow::Step(Box::new(StepRow::new(*step))));
                continue;
            }
            Subject::Test(_, test) => {
                converted.extend(TestRow::new(test).map(|row| ResultRow::Test(Box::new(row))));
                continue;
            }
            Subject::Job(_) | Subject::Group(_) => continue,
        };
        let text = text.as_deref().unwrap_or_default();
        let column = outside_log.map(|(_, column)| column);
        let (mut ranges, mut more_ranges) = (Vec::new(), false);
        for matcher in &terms {
            match matcher.all_ranges(text, column, check)? {
                Ok(all) => ranges.extend(all),
                Err(LineTooLong) => {
                    let first_few = matcher.ranges(text, column, check)?;
                    more_ranges |= !first_few.is_empty();
                    ranges.extend(first_few);
                }
            }
        }
        let capture = |(name, slot): (&str, _)| {
            let values = IndexSet::<Value>::from_iter(captured.iter().filter_map(|captured| captured.value(slot)));
            let mut texts = Vec::from_iter(values.iter().map(|value| Json::from(value.written(ColumnType::Capture))));
            let name = if LineRow::OWN_NAMES.contains(&name) { format!("capture.{name}") } else { name.to_owned() };
            (name, if texts.len() > 1 { texts.into() } else { texts.pop().unwrap_or_default() })
        };
        converted.push(ResultRow::Line(Box::new(LineRow {
            job_id: job.row.id,
            job: job.values(&Origin::Field(Field::Job)).first().map(|name| name.written(ColumnType::Text)),
            source: outside_log.map_or(Source::Log, |(source, _)| source),
            line: number,
            time,
            ranges: highlights(ranges, 0..text.len()),
            more_ranges,
            text: text.to_owned(),
            before,
            after,
            captures: families.names().map(capture).collect(),
        })));
    }
    Ok(converted)
}

/// Returns the lines around each of the first rows, until those take [`CONTEXT_BYTES`]. The page ends there.
pub(super) fn contexts(snapshot: &Snapshot<'_>, search: &Search<'_>, rows: &[Row]) -> Result<Vec<LinesAround>> {
    let (mut contexts, mut bytes) = (Vec::with_capacity(rows.len()), 0);
    let mut last_log: Option<(JobNo, LogReader)> = None;
    for row in rows {
        let (before, after) = match &row.subject {
            Subject::Line(job, line) if line.outside_log.is_none() && search.context != [0, 0] => {
                let log = match last_log.take() {
                    Some((open, log)) if open == job.row.no => log,
                    _ => LogReader::open(snapshot, job.row.no)?,
                };
                let (_, log) = last_log.insert((job.row.no, log));
                quote_around(log, line.number, search.context, search.deadline, |_| {})?
            }
            Subject::Job(_) | Subject::Line(..) | Subject::Step(..) | Subject::Test(..) | Subject::Group(_) => {
                LinesAround::default()
            }
        };
        bytes += before.iter().chain(&after).map(|line| size_of::<NumberedLine>() + line.text.len()).sum::<usize>();
        contexts.push((before, after));
        if bytes >= CONTEXT_BYTES {
            break;
        }
    }
    Ok(contexts)
}
