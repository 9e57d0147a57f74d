//! Reads the XML of xUnit.net.

use whyred_model::TestOutcome;

use super::ReportError;
use super::builder::{Case, ReportBuilder};
use super::xml::{Element, XmlFormat};

/// `Parser` holds the state of the streaming parse of one report.
#[derive(Default)]
pub(super) struct Parser {
    /// The test that is being read, or an error outside any test, such as that of a fixture's clean-up.
    case: Option<Case>,
}

impl XmlFormat for Parser {
    fn start(&mut self, element: &Element<'_>, report: &mut ReportBuilder<'_>) {
        let name = element.get("name").unwrap_or_default();
        match element.name {
            "assembly" => report.note_start(element.get("start-rtf")),
            "test" => {
                let outcome = match element.get("result") {
                    Some("Pass") => TestOutcome::Passed,
                    Some("Fail") => TestOutcome::Failed,
                    _ => TestOutcome::Skipped,
                };
                let mut case = Case::new(name, outcome, element.number("time"));
                case.message.path = element.get("source-file").map(str::to_owned);
                case.message.line = element.get("source-line").and_then(|line| line.parse().ok());
                self.case = Some(case);
            }
            "error" => {
                let name = element.get("name").or(element.get("type")).unwrap_or_default();
                self.case = Some(Case::new(name, TestOutcome::Failed, None));
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str, open: &[String]) {
        let ([.., parent, name], Some(case)) = (open, &mut self.case) else { return };
        match (parent.as_str(), name.as_str()) {
            ("failure", "message") => case.message.add_summary(text),
            ("failure", "stack-trace") => case.message.add_details(text),
            _ => {}
        }
    }

    fn end(&mut self, name: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError> {
        match self.case.take_if(|_| name == "test" || name == "error") {
            Some(case) if name == "test" => report.add(case),
            Some(error) => report.add_suite_failure(&error.result.name, error.message),
            None => Ok(()),
        }
    }
}
