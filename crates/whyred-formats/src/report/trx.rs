//! Reads TRX, the format of Visual Studio and `dotnet test`.

use std::collections::HashMap;

use whyred_model::{Digest, TestOutcome};

use super::ReportError;
use super::builder::{Case, Message, Repeats, ReportBuilder};
use super::xml::{Element, XmlFormat};

/// `Parser` holds the state of the streaming parse of one report.
#[derive(Default)]
pub(super) struct Parser {
    /// The results that are being read, the outermost first. Each row of a data-driven test is inside that test.
    open: Vec<OpenResult>,
    /// The results with the ids of their tests. They wait for the definitions, which can come after them.
    results: Vec<(String, Case)>,
    /// The class of each test, by the test's id.
    classes: HashMap<String, String>,
    defined_test: Option<String>,
    has_run_failed: bool,
    is_in_run_error: bool,
    /// What the run's own errors say, such as that the test host crashed.
    run_errors: Message,
}

/// A result whose end has not been read.
struct OpenResult {
    test_id: String,
    case: Case,
    has_rows: bool,
    has_failed_row: bool,
}

impl XmlFormat for Parser {
    fn start(&mut self, element: &Element<'_>, report: &mut ReportBuilder<'_>) {
        let outcome = element.get("outcome").unwrap_or_default();
        match element.name {
            "Times" => report.note_start(element.get("start")),
            "UnitTestResult" => {
                let seconds = element.get("duration").and_then(seconds_of);
                let case = Case::new(element.get("testName").unwrap_or_default(), outcome_of(outcome), seconds);
                let test_id = element.get("testId").unwrap_or_default().to_owned();
                self.open.push(OpenResult { test_id, case, has_rows: false, has_failed_row: false });
            }
            "UnitTest" => self.defined_test = element.get("id").map(str::to_owned),
            "TestMethod" => {
                // The name of the assembly can follow that of the class.
                let class = element.get("className").and_then(|name| name.split(',').next()).map(str::to_owned);
                self.classes.extend(self.defined_test.take().zip(class));
            }
            "ResultSummary" => self.has_run_failed = outcome_of(outcome) == TestOutcome::Failed,
            "RunInfo" => self.is_in_run_error = outcome == "Error",
            _ => {}
        }
    }

    fn text(&mut self, text: &str, open: &[String]) {
        let [.., parent, name] = open else { return };
        match (parent.as_str(), name.as_str(), self.open.last_mut()) {
            ("ErrorInfo", "Message", Some(result)) => result.case.message.add_summary(text),
            ("ErrorInfo", "StackTrace", Some(result)) => result.case.message.add_details(text),
            ("RunInfo", "Text", _) if self.is_in_run_error => self.run_errors.add_details(text),
            _ => {}
        }
    }

    fn end(&mut self, name: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
        if name == "TestRun" {
            return self.finish(report);
        }
        let Some(result) = self.open.pop_if(|_| name == "UnitTestResult") else { return Ok(()) };
        let has_failed = result.case.result.has_failed();
        if let Some(parent) = self.open.last_mut() {
            parent.has_rows = true;
            parent.has_failed_row |= has_failed;
        }
        if !result.has_rows || (has_failed && !result.has_failed_row) {
            self.results.push((result.test_id, result.case));
        }
        report.check_room_for(self.results.len())
    }
}

impl Parser {
    fn finish(&mut self, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
        for (test_id, mut case) in self.results.drain(..) {
            let name = &mut case.result.name;
            if let Some(class) = self.classes.get(&test_id).filter(|class| !name.starts_with(class.as_str())) {
                *name = format!("{class}.{name}");
            }
            // The rows of a theory can have one id and one name.
            if !test_id.is_empty() && !name.contains('(') {
                case.repeats = Repeats::MaybeAttempts(Digest::of_bytes(test_id.as_bytes()).short());
            }
            report.add(case)?;
        }
        if self.has_run_failed && report.failure_count() == 0 {
            let mut message = std::mem::take(&mut self.run_errors);
            if message.details.trim().is_empty() {
                message.summary = "the run failed, but none of its tests did".to_owned();
            }
            report.add_suite_failure("test run", message)?;
        }
        Ok(())
    }
}

fn outcome_of(text: &str) -> TestOutcome {
    match text {
        "Passed" | "PassedButRunAborted" | "Completed" | "Warning" => TestOutcome::Passed,
        "Failed" | "Error" | "Timeout" | "Aborted" | "Disconnected" => TestOutcome::Failed,
        _ => TestOutcome::Skipped,
    }
}

/// Parses a duration such as `00:01:02.5`.
fn seconds_of(text: &str) -> Option<f64> {
    text.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))
}
