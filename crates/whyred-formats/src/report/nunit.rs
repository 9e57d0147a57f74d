//! Reads the XML of NUnit 3 and of NUnit 2.

use whyred_model::TestOutcome;

use super::ReportError;
use super::builder::{Case, ReportBuilder};
use super::xml::{Element, XmlFormat};

/// `Parser` holds the state of the streaming parse of one report.
#[derive(Default)]
pub(super) struct Parser {
    /// The open suites and the open case, the outermost first. Each has the number of failures before it began.
    open: Vec<(Case, usize)>,
}

impl XmlFormat for Parser {
    fn start(&mut self, element: &Element<'_>, report: &mut ReportBuilder<'_>) {
        if !is_test_or_suite(element.name) {
            return;
        }
        if element.name == "test-run" {
            report.note_start(element.get("start-time"));
        }
        let name = element.get("fullname").or(element.get("name")).unwrap_or("test run");
        let seconds = element.number("duration").or(element.number("time"));
        self.open.push((Case::new(name, outcome_of(element), seconds), report.failure_count()));
    }

    fn text(&mut self, text: &str, open: &[String]) {
        let ([.., parent, name], Some((case, _))) = (open, self.open.last_mut()) else { return };
        match (parent.as_str(), name.as_str()) {
            ("failure" | "reason", "message") => case.message.add_summary(text),
            ("failure", "stack-trace") => case.message.add_details(text),
            _ => {}
        }
    }

    fn end(&mut self, name: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
        match self.open.pop_if(|_| is_test_or_suite(name)) {
            Some((case, _)) if name == "test-case" => report.add(case),
            Some((suite, failures_before))
                if suite.result.has_failed() && report.failure_count() == failures_before =>
            {
                report.add_suite_failure(&suite.result.name, suite.message)
            }
            Some(_) | None => Ok(()),
        }
    }
}

fn is_test_or_suite(name: &str) -> bool {
    ["test-run", "test-suite", "test-case"].contains(&name)
}

fn outcome_of(element: &Element<'_>) -> TestOutcome {
    let is = |key, value: &str| element.get(key).is_some_and(|own| own.eq_ignore_ascii_case(value));
    // Unity writes `Failed(Child)`.
    match element.get("result").and_then(|result| result.split(['(', ':']).next()) {
        Some("Passed" | "Success" | "Warning") => TestOutcome::Passed,
        Some("Failed" | "Failure" | "Error" | "NotRunnable" | "Cancelled") => TestOutcome::Failed,
        None if is("success", "true") => TestOutcome::Passed,
        None if is("success", "false") && !is("executed", "false") => TestOutcome::Failed,
        Some(_) | None => TestOutcome::Skipped,
    }
}
