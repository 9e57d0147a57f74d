//! Reads test reports. Each becomes the record of one job, with the result of every test, and with the message of each
//! failed test as an annotation.

mod builder;
mod ctrf;
mod go_json;
mod junit;
mod junit_names;
mod nunit;
mod tap;
mod trx;
mod xml;
mod xunit;

use whyred_model::Record;

use self::builder::ReportBuilder;
use crate::format::Format;
use crate::safeguards::Safeguards;

/// `ReportError` says why a text was not read as a report.
pub(crate) enum ReportError {
    /// The report is cut off, malformed or over a limit. The text is a message for the user.
    Unreadable(String),
    /// The text only starts like a report of lines. It has other output too, and so is a log.
    IsLog,
}

/// Returns the format of a report in XML or JSON that starts with `head`.
pub(crate) fn detect_document(head: &str) -> Option<Format> {
    match xml::root_name(head) {
        Some("testsuite" | "testsuites") => Some(Format::Junit),
        Some("TestRun") => Some(Format::Trx),
        Some("test-run" | "test-results") => Some(Format::Nunit),
        Some("assemblies") => Some(Format::Xunit),
        Some("assembly") if head.contains("test-framework=") => Some(Format::Xunit),
        Some(_) => None,
        None if go_json::is_start(head) => Some(Format::GoJson),
        None => ctrf::is_start(head).then_some(Format::Ctrf),
    }
}

pub(crate) use self::tap::find_start as find_tap;

/// Parses a report into the record of one job.
pub(crate) fn read(format: Format, text: &str, safeguards: &Safeguards) -> Result<Record, ReportError> {
    let mut report = ReportBuilder::new(safeguards);
    match format {
        Format::Junit => xml::parse(text, format, &mut junit::Parser::default(), &mut report)?,
        Format::Trx => xml::parse(text, format, &mut trx::Parser::default(), &mut report)?,
        Format::Nunit => xml::parse(text, format, &mut nunit::Parser::default(), &mut report)?,
        Format::Xunit => xml::parse(text, format, &mut xunit::Parser::default(), &mut report)?,
        Format::Ctrf => ctrf::parse(text, &mut report)?,
        Format::Tap => tap::parse(text, &mut report)?,
        Format::GoJson => go_json::parse(text, &mut report)?,
        Format::ActionsLog
        | Format::RunArchive
        | Format::GhLog
        | Format::GhView
        | Format::RunPage
        | Format::GithubJson
        | Format::PlainLog => return Err(ReportError::IsLog),
    }
    Ok(report.into_record())
}
