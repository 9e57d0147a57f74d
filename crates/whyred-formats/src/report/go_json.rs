//! Reads the events that `go test -json` prints, one JSON object on each line.

use std::sync::LazyLock;

use indexmap::IndexMap;
use jiff::Timestamp;
use regex::Regex;
use serde::Deserialize;
use whyred_model::TestOutcome;

use super::ReportError;
use super::builder::{Case, Message, Repeats, ReportBuilder};

static START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\A\{ ?("(Time|ImportPath)": ?"[^"]*", ?)?"Action": ?"[a-z-]+""#).expect("valid"));

/// One line of the report.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    time: Option<Timestamp>,
    action: String,
    package: String,
    /// The package whose build printed the output.
    import_path: String,
    /// The import path of the package whose build failed.
    failed_build: String,
    test: Option<String>,
    output: String,
    elapsed: Option<f64>,
}

/// A run of one package's tests that has not ended.
#[derive(Default)]
struct Package {
    /// The output of each test that has not ended.
    running: IndexMap<String, Message>,
    /// The tests that have ended. With `-count`, a test has the worst of its outcomes.
    ended: IndexMap<String, Case>,
    output: Message,
}

/// Returns true if a text that starts with `head` is the output of `go test -json`.
pub(super) fn is_start(head: &str) -> bool {
    START.is_match(head)
}

pub(super) fn parse(text: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
    if text.lines().any(|line| !line.trim().is_empty() && !line.starts_with('{')) {
        return Err(ReportError::IsLog);
    }
    let mut packages: IndexMap<String, Package> = IndexMap::new();
    let mut builds: IndexMap<String, Message> = IndexMap::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let event: Event = serde_json::from_str(line).map_err(|error| {
            unreadable(format!(
                "line {number} is {} at column {}",
                if error.is_eof() { "cut off" } else { "malformed" },
                error.column()
            ))
        })?;
        report.note_time(event.time);
        if event.action.starts_with("build-") {
            builds.entry(event.import_path).or_default().add_details(&event.output);
            continue;
        }
        let outcome = match event.action.as_str() {
            "pass" | "bench" => Some(TestOutcome::Passed),
            "fail" => Some(TestOutcome::Failed),
            "skip" => Some(TestOutcome::Skipped),
            _ => None,
        };
        let package = packages.entry(event.package.clone()).or_default();
        match (event.test, outcome) {
            (Some(test), Some(outcome)) => {
                package.end_test(test, outcome, event.elapsed);
                report.check_room_for(package.ended.len())?;
            }
            (Some(test), None) if event.action == "run" || package.running.contains_key(&test) => {
                add_output(package.running.entry(test).or_default(), &event.output);
            }
            (_, None) => add_output(&mut package.output, &event.output),
            (None, Some(outcome)) => {
                let mut package = packages.swap_remove(&event.package).unwrap_or_default();
                package.output = builds.swap_remove(&event.failed_build).unwrap_or(package.output);
                package.finish(&event.package, outcome, report)?;
            }
        }
    }
    packages.keys().next().map_or(Ok(()), |name| Err(unreadable(format!("it breaks off inside the package `{name}`"))))
}

fn unreadable(why: String) -> ReportError {
    ReportError::Unreadable(format!(
        "this go test -json report cannot be read: {why}; to store it as a log, name it *.log"
    ))
}

/// Appends a line of output, unless it only says that a test starts or ends.
fn add_output(message: &mut Message, line: &str) {
    if !["=== ", "--- FAIL: ", "--- PASS: ", "--- SKIP: "].iter().any(|start| line.trim_start().starts_with(start)) {
        message.add_details(line);
    }
}

impl Package {
    fn end_test(&mut self, test: String, outcome: TestOutcome, seconds: Option<f64>) {
        let message = self.running.swap_remove(&test).unwrap_or_default();
        if self.ended.get(&test).is_none_or(|earlier| outcome < earlier.result.outcome) {
            let case = Case { message, ..Case::new(&test, outcome, seconds) };
            self.ended.insert(test, case);
        }
    }

    /// Adds the package's tests to the report. Those that were running when it failed have crashed or run out of time.
    fn finish(mut self, name: &str, outcome: TestOutcome, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
        let failures_before = report.failure_count();
        if outcome == TestOutcome::Failed {
            let says_why = |message: &Message| message.details.contains("panic: ");
            let has_culprit =
                self.running.values().any(says_why) || self.ended.values().any(|case| says_why(&case.message));
            self.running.retain(|_, message| !has_culprit || says_why(message));
            for test in Vec::from_iter(self.running.keys().cloned()) {
                self.running[&test].add_details(&self.output.details);
                self.end_test(test, outcome, None);
            }
        }
        for (test, mut case) in self.ended {
            case.result.name = if name.is_empty() { test } else { format!("{name}.{test}") };
            // gotestsum runs a package again for each of its failed tests.
            report.add(Case { repeats: Repeats::MaybeAttempts(0), ..case })?;
        }
        if outcome == TestOutcome::Failed && report.failure_count() == failures_before {
            report.add_suite_failure(name, self.output)?;
        }
        Ok(())
    }
}
