//! Reads JUnit XML. The failed tests become facts of a job, and the message of each becomes an annotation.

use std::sync::LazyLock;

use indexmap::IndexMap;
use jiff::Timestamp;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use regex::Regex;
use whyred_model::{Annotation, Conclusion, Facts, Level, Record, line, time};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// This limits all messages together. Beyond it, a test keeps only its name and the first line of its message.
const MAX_TEXT_BYTES: usize = 4 << 20;

/// Matches the root element of a report, after any XML declaration, comments and doctype.
static ROOT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\A(?s:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*<testsuites?[\s>/]").expect("valid"));

/// `ParseError` says why a report could not be parsed.
enum ParseError {
    TooDeep,
    /// The XML is not well-formed, for this reason.
    Malformed(String),
}

impl<E: std::error::Error> From<E> for ParseError {
    /// Keeps only the root cause, since quick-xml's outer errors repeat it.
    fn from(error: E) -> Self {
        let mut cause: &dyn std::error::Error = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Self::Malformed(cause.to_string())
    }
}

/// Returns true if a text that starts with `head` is a JUnit report.
pub(crate) fn is_report(head: &str) -> bool {
    ROOT.is_match(head)
}

/// `Parser` holds the state of the streaming parse of one report.
#[derive(Default)]
struct Parser {
    /// The names of the open elements, outermost first.
    open: Vec<String>,
    /// The names of the open test suites, outermost first.
    suites: Vec<String>,
    case: Option<TestCase>,
    /// The annotation for each failed test, by the test's name.
    failed: IndexMap<String, Annotation>,
    has_passed_test: bool,
    text_bytes: usize,
    /// The earliest start of any suite.
    created: Option<Timestamp>,
}

/// `TestCase` holds the test case that is being parsed.
#[derive(Default)]
struct TestCase {
    name: String,
    path: Option<String>,
    line: Option<u64>,
    has_failed: bool,
    is_skipped: bool,
    /// True if this stands for a failure of the suite itself, outside any `<testcase>`.
    is_suite: bool,
    summary: String,
    details: String,
}

/// Parses a report into the record of one job. The error is a message for the user.
pub(crate) fn read(text: &str, max_depth: usize) -> Result<Record, String> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut parser = Parser::default();
    match parser.read(&mut reader, max_depth) {
        Ok(()) => Ok(parser.into_record()),
        Err(ParseError::TooDeep) => {
            Err(format!("its elements are nested more than {max_depth} deep (ingest.max_xml_depth)"))
        }
        Err(ParseError::Malformed(cause)) => {
            let position = if reader.error_position() > 0 { reader.error_position() } else { reader.buffer_position() };
            let line = text.bytes().take(position as usize).filter(|&byte| byte == b'\n').count() + 1;
            Err(format!("this JUnit report is not well-formed XML at line {line}: {cause}"))
        }
    }
}

impl Parser {
    fn read(&mut self, reader: &mut Reader<&[u8]>, max_depth: usize) -> Result<(), ParseError> {
        loop {
            match reader.read_event()? {
                Event::Start(_) if self.open.len() == max_depth => return Err(ParseError::TooDeep),
                Event::Start(element) => self.start(&element)?,
                Event::End(_) => self.end(),
                Event::Text(text) => self.add_text(&text.xml10_content()),
                Event::CData(text) => self.add_text(&text.xml10_content()),
                Event::GeneralRef(name) => {
                    let letter = name.resolve_char_ref()?.map(String::from);
                    let text = letter.as_deref().or_else(|| resolve_predefined_entity(&name));
                    let Some(text) = text else {
                        return Err(ParseError::Malformed(format!("`&{};` is not defined", &*name)));
                    };
                    self.add_text(text);
                }
                Event::Eof => {
                    return match self.open.last() {
                        Some(open) => Err(ParseError::Malformed(format!("it breaks off inside <{open}>"))),
                        None => Ok(()),
                    };
                }
                _ => {}
            }
        }
    }

    fn start(&mut self, element: &BytesStart<'_>) -> Result<(), ParseError> {
        let mut attributes = IndexMap::new();
        for attribute in element.attributes() {
            let attribute = attribute?;
            let key: &str = attribute.key.as_ref();
            if attribute.value.contains('<') {
                let why = format!("the value of `{key}` holds a `<`, which must be written `&lt;`");
                return Err(ParseError::Malformed(why));
            }
            attributes.insert(key.to_owned(), attribute.normalized_value(XmlVersion::Implicit1_0)?.trim().to_owned());
        }
        let value = |key: &str| attributes.get(key).filter(|value| !value.is_empty()).cloned();
        let name: &str = element.local_name().into_inner();
        match (name, &mut self.case) {
            ("testsuite", None) => {
                self.suites.push(value("name").unwrap_or_default());
                let started = value("timestamp").and_then(|text| time::parse_moment(&text).ok());
                self.created = self.created.into_iter().chain(started).min();
            }
            ("testcase", None) => {
                let group = value("classname").or_else(|| self.suites.last().cloned()).unwrap_or_default();
                self.case = Some(TestCase {
                    name: test_name(&group, &value("name").unwrap_or_default()),
                    path: value("file"),
                    line: value("line").and_then(|line| line.parse().ok()),
                    is_skipped: value("status").is_some_and(|status| ["disabled", "notrun"].contains(&status.as_str())),
                    ..TestCase::default()
                });
            }
            ("failure" | "error", Some(case)) if !case.has_failed => {
                case.has_failed = true;
                case.summary = value("message").or_else(|| value("type")).unwrap_or_default();
            }
            // A failure outside any test case is that of a suite's setup.
            ("failure" | "error", None) => {
                let name = test_name(self.suites.last().map_or("", String::as_str), "");
                let summary = value("message").unwrap_or_default();
                self.case = Some(TestCase { name, summary, has_failed: true, is_suite: true, ..TestCase::default() });
            }
            ("skipped", Some(case)) => case.is_skipped = true,
            _ => {}
        }
        self.open.push(name.to_owned());
        Ok(())
    }

    fn add_text(&mut self, text: &str) {
        let is_in_failure = self.open.last().is_some_and(|open| open == "failure" || open == "error");
        if let Some(case) = self.case.as_mut().filter(|case| is_in_failure && case.details.len() < MAX_MESSAGE_BYTES) {
            case.details.push_str(text);
        }
    }

    fn end(&mut self) {
        let Some(name) = self.open.pop() else { return };
        if name == "testsuite" {
            self.suites.pop();
        } else if let Some(case) = self.case.take_if(|case| name == "testcase" || case.is_suite) {
            self.add_case(case);
        }
    }

    fn add_case(&mut self, TestCase { name, path, line, has_failed, is_skipped, summary, details, .. }: TestCase) {
        if !has_failed {
            self.has_passed_test |= !is_skipped;
            return;
        }
        let details = details.trim_matches(['\n', '\r']).trim_end();
        let text = if details.contains(&summary) { details.to_owned() } else { format!("{summary}\n{details}") };
        let text = &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)];
        self.text_bytes += text.len();
        let max_lines = if self.text_bytes > MAX_TEXT_BYTES { 1 } else { usize::MAX };
        let mut message = format!("Failed test {name}");
        for text_line in text.lines().take(max_lines) {
            message.push_str("\n  ");
            message.push_str(&line::clean_body(text_line.as_bytes(), |_| {}));
        }
        self.failed.entry(name).or_insert(Annotation { level: Level::Error, message, path, line });
    }

    fn into_record(self) -> Record {
        let conclusion = if !self.failed.is_empty() {
            Some(Conclusion::Failure)
        } else if self.has_passed_test {
            Some(Conclusion::Success)
        } else {
            None
        };
        let (failed_tests, annotations) = self.failed.into_iter().unzip();
        let stated = Facts { failed_tests, annotations, ..Facts::default() };
        let inferred = Facts { conclusion, created: self.created, ..Facts::default() };
        Record::of_file(stated, inferred)
    }
}

/// Joins a test's class or suite with its name, unless the name already starts with it, as some test runners write it.
fn test_name(group: &str, name: &str) -> String {
    let whole = match (group, name) {
        ("", "") => "unnamed test".to_owned(),
        (group, "") => group.to_owned(),
        (group, name)
            if group.is_empty()
                || name.strip_prefix(group).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric)) =>
        {
            name.to_owned()
        }
        (group, name) => format!("{group}.{name}"),
    };
    whole.split_whitespace().collect::<Vec<_>>().join(" ")
}
