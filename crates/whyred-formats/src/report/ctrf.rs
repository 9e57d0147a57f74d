//! Reads CTRF, the Common Test Report Format.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use whyred_model::TestOutcome;

use super::ReportError;
use super::builder::{Case, Message, ReportBuilder};

/// Matches the start of a report. Older reporters write no `reportFormat`.
static START: LazyLock<Regex> = LazyLock::new(|| {
    let results =
        r#""results"\s*:\s*\{\s*"(tool"\s*:\s*\{|summary"\s*:\s*\{[^{}]*"passed"|tests"\s*:\s*\[(?s:.*)"status")"#;
    Regex::new(&format!(r#"\A\{{(\s*{results}|[^{{}}]*("reportFormat"\s*:\s*"CTRF"|{results}))"#)).expect("valid")
});

/// The parts of a report that are read.
#[derive(Deserialize)]
struct Report<'a> {
    #[serde(borrow)]
    results: Results<'a>,
}

#[derive(Deserialize)]
struct Results<'a> {
    #[serde(default)]
    summary: Summary,
    /// The tests are decoded one by one, and only if they are not too many.
    #[serde(borrow)]
    tests: Vec<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Summary {
    failed: Option<f64>,
    /// The start of the run, in milliseconds since 1970.
    start: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Test {
    name: String,
    status: Status,
    /// The duration in milliseconds.
    duration: Option<f64>,
    message: Option<String>,
    trace: Option<String>,
    /// The suites around the test: one text, or in newer reports a list.
    #[serde(default)]
    suite: Value,
    file_path: Option<String>,
    line: Option<u64>,
    retries: Option<u16>,
    flaky: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    Failed,
    Skipped,
    Pending,
    Other,
}

/// Returns true if a text that starts with `head` is a CTRF report.
pub(super) fn is_start(head: &str) -> bool {
    START.is_match(head)
}

pub(super) fn parse(text: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
    let Report { results } = serde_json::from_str(text)
        .map_err(|error| ReportError::Unreadable(format!("this CTRF report is cut off or malformed: {error}")))?;
    report.check_room_for(results.tests.len())?;
    let start = results.summary.start.filter(|&start| start > 1e12);
    report.note_time(start.and_then(|start| Timestamp::from_millisecond(start as i64).ok()));
    let mut has_retries = false;
    for (number, json) in (1..).zip(results.tests) {
        let test: Test = serde_json::from_str(json.get()).map_err(|error| {
            ReportError::Unreadable(format!("test {number} of this CTRF report is malformed: {error}"))
        })?;
        let case = test.into_case();
        has_retries |= case.result.attempts > 1;
        report.add(case)?;
    }
    if results.summary.failed > Some(0.0) && report.failure_count() == 0 && !has_retries {
        report.add_suite_failure(
            "test run",
            Message::of("the summary counts failed tests, but none is listed".to_owned()),
        )?;
    }
    Ok(())
}

impl Test {
    fn into_case(self) -> Case {
        let outcome = match self.status {
            Status::Passed => TestOutcome::Passed,
            Status::Failed => TestOutcome::Failed,
            Status::Skipped | Status::Pending | Status::Other => TestOutcome::Skipped,
        };
        let mut case = Case::new(&self.full_name(), outcome, self.duration.map(|millis| millis / 1000.0));
        case.result.attempts = self.retries.unwrap_or(0).max(self.flaky.unwrap_or(false).into()).saturating_add(1);
        let (summary, details) = (self.message.unwrap_or_default(), self.trace.unwrap_or_default());
        case.message = Message { summary, details, path: self.file_path, line: self.line };
        case
    }

    /// Puts the suites before the name, unless the name already has the innermost one, as most reporters write it.
    fn full_name(&self) -> String {
        let suites = match &self.suite {
            Value::String(path) => Vec::from_iter(path.split(" > ")),
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            _ => Vec::new(),
        };
        // A lone suite that has a dot is the test's file, which Jest leaves out of a name.
        let is_file = matches!(suites[..], [only] if only.contains('.') && self.file_path.as_ref().is_some_and(|path| path.ends_with(only)));
        if is_file || suites.last().is_none_or(|innermost| self.name.contains(innermost)) {
            return self.name.clone();
        }
        format!("{} > {}", suites.join(" > "), self.name)
    }
}
