//! Reads JUnit XML.

use whyred_model::{Digest, TestOutcome};

use super::ReportError;
use super::builder::{Case, Message, Repeats, ReportBuilder};
use super::junit_names::{Producer, joined};
use super::xml::{Element, XmlFormat};

/// `Parser` holds the state of the streaming parse of one report.
#[derive(Default)]
pub(super) struct Parser {
    /// The open suites, the outermost first. `<testsuites>` counts as one.
    suites: Vec<Suite>,
    suites_started: u64,
    producer: Producer,
    case: Option<Case>,
    /// A failure outside any test case that is being read, as of a suite's set-up.
    suite_failure: Option<Message>,
    /// True for a case of CTest that was not run.
    was_not_run: bool,
    /// The number of failed attempts that the cases list inside themselves.
    retries: usize,
}

/// `Suite` holds a suite that is being parsed.
struct Suite {
    name: String,
    is_root: bool,
    /// The number of errors and failures that its attributes state.
    declared_trouble: f64,
    /// The number of failures and retries before the suite began.
    trouble_before: usize,
    /// What it wrote to its standard error outside any case.
    errors: Message,
}

impl XmlFormat for Parser {
    fn start(&mut self, element: &Element<'_>, report: &mut ReportBuilder<'_>) {
        let summary = || element.get("message").unwrap_or_default().to_owned();
        match (element.name, &mut self.case) {
            ("testsuites" | "testsuite", None) => self.start_suite(element, report),
            ("testcase", None) => self.start_case(element),
            ("failure" | "error", Some(case)) if !case.result.has_failed() => {
                case.result.outcome = TestOutcome::Failed;
                case.message.summary = element.get("message").or(element.get("type")).unwrap_or_default().to_owned();
            }
            ("failure" | "error", None) => self.suite_failure = Some(Message::of(summary())),
            ("flakyFailure" | "flakyError" | "rerunFailure" | "rerunError" | "rerun", Some(case)) => {
                case.result.attempts = case.result.attempts.saturating_add(1);
                self.retries += 1;
            }
            ("skipped", Some(case)) if !case.result.has_failed() => {
                // CTest counts a test that it could not start as failed.
                let reasons = ["Unable to find executable", "Required Files Missing", "Fixture dependency failed"];
                let could_not_start = self.was_not_run && reasons.contains(&summary().as_str());
                case.result.outcome = if could_not_start { TestOutcome::Failed } else { TestOutcome::Skipped };
                case.message.summary = summary();
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str, open: &[String]) {
        let message = match (open.last().map(String::as_str), &mut self.case) {
            (Some("failure" | "error"), Some(case)) => Some(&mut case.message),
            (Some("failure" | "error"), None) => self.suite_failure.as_mut(),
            (Some("system-err"), None) => self.suites.last_mut().map(|suite| &mut suite.errors),
            _ => None,
        };
        if let Some(message) = message {
            message.add_details(text);
        }
    }

    fn end(&mut self, name: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
        match name {
            "testcase" => self.case.take().map_or(Ok(()), |case| report.add(case)),
            "failure" | "error" => {
                let name = self.suite_names().last().unwrap_or_default().to_owned();
                self.suite_failure.take().map_or(Ok(()), |message| report.add_suite_failure(&name, message))
            }
            "testsuites" | "testsuite" if self.case.is_none() => self.end_suite(report),
            _ => Ok(()),
        }
    }
}

impl Parser {
    fn suite_names(&self) -> impl Iterator<Item = &str> {
        self.suites.iter().filter(|suite| !suite.is_root).map(|suite| suite.name.as_str())
    }

    fn start_suite(&mut self, element: &Element<'_>, report: &mut ReportBuilder<'_>) {
        let is_root = element.name == "testsuites";
        if !is_root {
            report.note_start(element.get("timestamp"));
        }
        self.producer = Producer::of_suite(element).unwrap_or(self.producer);
        self.suites_started += 1;
        self.suites.push(Suite {
            name: element.get("name").unwrap_or_default().to_owned(),
            is_root,
            declared_trouble: ["errors", "failures"].iter().filter_map(|key| element.number(key)).sum(),
            trouble_before: report.failure_count() + self.retries,
            errors: Message::default(),
        });
    }

    /// Fails the suite if it states errors but has no failed case, as one does that died in its set-up.
    fn end_suite(&mut self, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
        let Some(suite) = self.suites.pop() else { return Ok(()) };
        if suite.declared_trouble < 1.0 || report.failure_count() + self.retries > suite.trouble_before {
            return Ok(());
        }
        let mut message = suite.errors;
        if message.details.trim().is_empty() {
            message.summary = "the suite reports errors, but no failed test case".to_owned();
        }
        report.add_suite_failure(&suite.name, message)
    }

    fn start_case(&mut self, element: &Element<'_>) {
        let suites = Vec::from_iter(self.suite_names());
        let class = element.get("classname").or(suites.last().copied()).unwrap_or_default();
        let own_name = element.get("name").unwrap_or_default();
        let status = element.get("status");
        let outcome =
            if matches!(status, Some("disabled" | "notrun")) { TestOutcome::Skipped } else { TestOutcome::Passed };
        let mut case =
            Case::new(&self.producer.test_name(element, &suites, class, own_name), outcome, element.number("time"));
        case.spelling = Some(joined(class, own_name));
        case.message.path = element.get("file").map(str::to_owned);
        case.message.line = element.get("line").and_then(|line| line.parse().ok());
        // Where a name is free text, two tests can have the same one. Only an identifier is repeated by a retry alone.
        let is_identifier = class != own_name && !own_name.contains(' ');
        case.repeats = match self.producer {
            Producer::Pytest => Repeats::Attempts,
            Producer::Other if is_identifier => {
                let place = (&case.message.path, case.message.line);
                let place = if place == (&None, None) { 0 } else { Digest::of_value(&place).short() };
                Repeats::MaybeAttempts(self.suites_started ^ place)
            }
            _ => Repeats::Namesakes,
        };
        self.was_not_run = status == Some("notrun");
        self.case = Some(case);
    }
}
