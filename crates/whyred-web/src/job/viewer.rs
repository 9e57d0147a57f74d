//! Renders the log viewer, and the fragments that its script fetches.

use std::ops::RangeInclusive;

use askama::Template;
use jiff::Timestamp;
use whyred_model::{Conclusion, Job, JobId, Source};
use whyred_query::ColumnType;
use whyred_service::ids::find_job;
use whyred_service::wording::{count, number, quantity, sanitized, size};
use whyred_service::{Result, Service, ServiceError, links};
use whyred_store::{JobNo, LogReader, Snapshot, timed_steps};
use whyred_triage::LogText;

use super::Parameters;
use super::find::LogSearch;
use super::log_line::LogLine;
use super::shown_line::ShownLine;
use crate::html::Html;

const LINES_BEFORE: u64 = 20;
const FIRST_SCREEN: u64 = 100;
const MAX_LINES: u64 = 1000;
const MAX_COPIED_LINES: u64 = 100_000;
const MAX_COPIED_BYTES: usize = 16_000_000;

/// The log of a job with its controls.
#[derive(Template)]
#[template(path = "viewer.html")]
pub(super) struct Viewer<'a> {
    find: &'a str,
    selection: Option<[u64; 2]>,
    /// The line that the log opens at.
    focus: u64,
    lines: Lines,
    /// The links to earlier and later lines, for a browser without scripts.
    neighbours: Vec<(&'static str, String)>,
}

/// A range of a log's lines.
#[derive(Template)]
#[template(path = "lines.html")]
struct Lines {
    id: JobId,
    total: u64,
    is_running: bool,
    rows: Vec<Row>,
    /// The steps of the whole log, if they are wanted.
    steps: Option<Vec<Step>>,
}

struct Row {
    line: LogLine,
    time: Option<Timestamp>,
    is_in_excerpt: bool,
}

/// A step of the job, with its first and last line.
struct Step {
    name: String,
    conclusion: Conclusion,
    /// The number of its lines, in words.
    size: String,
    duration: Option<String>,
    lines: [u64; 2],
}

/// Renders the requested lines as an HTML fragment.
pub fn lines(service: &Service, id: &str, parameters: &Parameters) -> Result<String> {
    let snapshot = &service.snapshot()?;
    let no = find_job(snapshot, id)?;
    let (job, log) = (&snapshot.job(no)?, &LogReader::open(snapshot, no)?);
    let [first, last] = parameters.range()?.unwrap_or([1, 1]);
    let search = LogSearch::new(&parameters.find, service.deadline());
    let mut lines = Lines::new(job, log, first..=last.min(first.saturating_add(MAX_LINES)), &search)?;
    lines.steps = parameters.steps.then(|| steps(job, log)).transpose()?;
    Ok(Html::of(&lines).into())
}

/// Returns the whole text of the requested lines, as the viewer shows it.
pub fn text(service: &Service, id: &str, parameters: &Parameters) -> Result<String> {
    let snapshot = &service.snapshot()?;
    let [first, last] = parameters.range()?.unwrap_or([1, 1]);
    let too_much =
        |limit: String| ServiceError::TooLarge(format!("at most {limit} can be copied; open the raw log for more"));
    if last - first >= MAX_COPIED_LINES {
        return Err(too_much(format!("{} lines", number(MAX_COPIED_LINES))));
    }
    let mut text = String::new();
    LogReader::open(snapshot, find_job(snapshot, id)?)?.visit(first..=last, &mut |_, line| {
        if text.len() <= MAX_COPIED_BYTES {
            text.extend([&*sanitized(&ShownLine::new(line).text), "\n"]);
        }
    })?;
    text.pop();
    if text.len() >= MAX_COPIED_BYTES { Err(too_much(size(MAX_COPIED_BYTES as u64))) } else { Ok(text) }
}

impl<'a> Viewer<'a> {
    /// Builds the viewer, or returns None if the job has no log and will get none by running.
    pub(super) fn new(
        service: &Service,
        snapshot: &Snapshot<'_>,
        no: JobNo,
        parameters: &'a Parameters,
    ) -> Result<Option<Self>> {
        let (job, log) = (&snapshot.job(no)?, &LogReader::open(snapshot, no)?);
        let total = log.line_count();
        let selection = parameters.range()?.map(|range| range.map(|number| number.min(total)));
        if total == 0 && job.summary.conclusion != Conclusion::Running {
            return Ok(None);
        }
        let search = LogSearch::new(&parameters.find, service.deadline());
        let steps = steps(job, log)?;
        let asked_for = match selection {
            Some([first, _]) => Some(first),
            None => search.run(snapshot, no)?.lines.first().copied(),
        };
        let focus = asked_for.unwrap_or_else(|| usual_focus(job, &steps, total));
        let first = focus.saturating_sub(LINES_BEFORE).min(total.saturating_sub(FIRST_SCREEN - 1)).max(1);
        let neighbour = |label, line: u64| (label, links::line(job.summary.id, line, &parameters.find));
        let neighbours = [
            (first > 1).then(|| neighbour("Earlier lines", (first + LINES_BEFORE).saturating_sub(FIRST_SCREEN).max(1))),
            (first + FIRST_SCREEN <= total).then(|| neighbour("Later lines", first + FIRST_SCREEN + LINES_BEFORE)),
        ];
        Ok(Some(Self {
            find: &parameters.find,
            selection,
            focus,
            lines: Lines { steps: Some(steps), ..Lines::new(job, log, first..=first + FIRST_SCREEN - 1, &search)? },
            neighbours: neighbours.into_iter().flatten().collect(),
        }))
    }
}

impl Lines {
    fn new(job: &Job, log: &LogReader, wanted: RangeInclusive<u64>, search: &LogSearch<'_>) -> Result<Self> {
        let mut lines = Vec::new();
        log.visit_bodies(wanted, |number, body| lines.push(LogLine::new(number, body, search)))?;
        let times = log.times(&Vec::from_iter(lines.iter().map(|line| line.number)))?;
        let row =
            |(line, time): (LogLine, _)| Row { is_in_excerpt: excerpt(job).any(|own| own == line.number), line, time };
        Ok(Self {
            id: job.summary.id,
            total: log.line_count(),
            is_running: job.summary.conclusion == Conclusion::Running,
            rows: lines.into_iter().zip(times).map(row).collect(),
            steps: None,
        })
    }
}

impl Step {
    /// Returns true if the step failed or was cut short. Such a step starts unfolded.
    fn was_stopped(&self) -> bool {
        self.conclusion.is_red() || self.conclusion == Conclusion::Cancelled
    }
}

/// Returns the line that a log opens at unless another is asked for: the excerpt, or where the job was stopped.
fn usual_focus(job: &Job, steps: &[Step], total: u64) -> u64 {
    if job.summary.conclusion == Conclusion::Success {
        return 1;
    }
    let stopped_as_the_job = steps.iter().find(|step| step.conclusion == job.summary.conclusion && step.was_stopped());
    let stopped = stopped_as_the_job.or(steps.iter().find(|step| step.was_stopped()));
    let stopped = stopped.filter(|_| job.summary.conclusion != Conclusion::Running);
    excerpt(job).next().or(stopped.map(|step| step.lines[1])).unwrap_or(total)
}

/// Returns the numbers of the log lines in the job's excerpt.
fn excerpt(job: &Job) -> impl Iterator<Item = u64> {
    let lines = job.diagnosis.iter().flat_map(|diagnosis| &diagnosis.excerpt);
    lines.filter(|line| line.source == Source::Log).map(|line| line.line)
}

/// Returns the steps that have lines, with their ranges clipped so that they do not overlap.
fn steps(job: &Job, log: &LogReader) -> Result<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    for step in timed_steps(job, log)? {
        let start = steps.last().map_or(1, |previous| previous.lines[1] + 1);
        let lines = step.lines.map(|[first, last]| [first.max(start), last.min(log.line_count())]);
        if let Some([first, last]) = lines.filter(|[first, last]| first <= last) {
            steps.push(Step {
                name: step.name,
                conclusion: step.conclusion,
                size: count(last - first + 1, "line"),
                duration: step.duration.map(|seconds| quantity(seconds, ColumnType::Duration)),
                lines: [first, last],
            });
        }
    }
    Ok(steps)
}
