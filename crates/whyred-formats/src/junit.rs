//! JUnit XML. The failed tests become facts of a job, and what each said becomes an annotation.

use std::sync::LazyLock;

use indexmap::IndexMap;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use regex::Regex;
use whyred_model::{Annotation, Conclusion, Facts, Level, line, time};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// Of all messages together. Past it, a test has only its name and the first line of its message.
const MAX_TEXT_BYTES: usize = 4 << 20;

static ROOT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\A(?s:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*<testsuites?[\s>/]").expect("valid"));

type Fault = Box<dyn std::error::Error>;

#[derive(Debug, thiserror::Error)]
#[error("too deep")]
struct TooDeep;

pub(crate) fn is_report(head: &str) -> bool {
    ROOT.is_match(head)
}

#[derive(Default)]
struct Report {
    /// The elements that are open.
    open: Vec<String>,
    suites: Vec<String>,
    case: Option<Case>,
    failed: IndexMap<String, Annotation>,
    has_passed_test: bool,
    text_bytes: usize,
    facts: Facts,
}

#[derive(Default)]
struct Case {
    name: String,
    path: Option<String>,
    line: Option<u64>,
    has_failed: bool,
    is_skipped: bool,
    is_suite: bool,
    summary: String,
    details: String,
}

/// Gives what the report states and what follows from it.
pub(crate) fn read(text: &str, max_depth: usize) -> Result<(Facts, Facts), String> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut report = Report::default();
    report.read(&mut reader, max_depth).map_err(|fault| {
        if fault.is::<TooDeep>() {
            return format!("its elements are nested more than {max_depth} deep (ingest.max_xml_depth)");
        }
        let position = if reader.error_position() > 0 { reader.error_position() } else { reader.buffer_position() };
        let line = text.bytes().take(position as usize).filter(|&byte| byte == b'\n').count() + 1;
        let cause = std::iter::successors(Some(&*fault), |error| error.source()).last().unwrap_or(&*fault);
        format!("this JUnit report is not well-formed XML at line {line}: {cause}")
    })?;
    let Report { failed, has_passed_test, facts: mut inferred, .. } = report;
    let passed = has_passed_test.then_some(Conclusion::Success);
    inferred.conclusion = if failed.is_empty() { passed } else { Some(Conclusion::Failure) };
    let mut stated = Facts::default();
    (stated.failed_tests, stated.annotations) = failed.into_iter().unzip();
    Ok((stated, inferred))
}

impl Report {
    fn read(&mut self, reader: &mut Reader<&[u8]>, max_depth: usize) -> Result<(), Fault> {
        loop {
            match reader.read_event()? {
                Event::Start(_) if self.open.len() == max_depth => return Err(TooDeep.into()),
                Event::Start(element) => self.start(&element)?,
                Event::End(_) => self.end(),
                Event::Text(text) => self.add_text(&text.xml10_content()),
                Event::CData(text) => self.add_text(&text.xml10_content()),
                Event::GeneralRef(name) => {
                    let letter = name.resolve_char_ref()?.map(String::from);
                    let text = letter.as_deref().or_else(|| resolve_predefined_entity(&name));
                    self.add_text(text.ok_or_else(|| format!("`&{};` is not defined", &*name))?);
                }
                Event::Eof => {
                    return self
                        .open
                        .last()
                        .map_or(Ok(()), |open| Err(format!("it breaks off inside <{open}>").into()));
                }
                _ => {}
            }
        }
    }

    fn start(&mut self, element: &BytesStart<'_>) -> Result<(), Fault> {
        let mut attributes = IndexMap::new();
        for attribute in element.attributes() {
            let attribute = attribute?;
            let key: &str = attribute.key.as_ref();
            if attribute.value.contains('<') {
                return Err(format!("the value of `{key}` holds a `<`, which must be written `&lt;`").into());
            }
            attributes.insert(key.to_owned(), attribute.normalized_value(XmlVersion::Implicit1_0)?.trim().to_owned());
        }
        let value = |key: &str| attributes.get(key).filter(|value| !value.is_empty()).cloned();
        let name: &str = element.local_name().into_inner();
        match (name, &mut self.case) {
            ("testsuite", None) => {
                self.suites.push(value("name").unwrap_or_default());
                let started = value("timestamp").and_then(|text| time::parse_moment(&text).ok());
                self.facts.created = self.facts.created.into_iter().chain(started).min();
            }
            ("testcase", None) => {
                let group = value("classname").or_else(|| self.suites.last().cloned()).unwrap_or_default();
                self.case = Some(Case {
                    name: test_name(&group, &value("name").unwrap_or_default()),
                    path: value("file"),
                    line: value("line").and_then(|line| line.parse().ok()),
                    is_skipped: value("status").is_some_and(|status| ["disabled", "notrun"].contains(&status.as_str())),
                    ..Case::default()
                });
            }
            ("failure" | "error", Some(case)) if !case.has_failed => {
                case.has_failed = true;
                case.summary = value("message").or_else(|| value("type")).unwrap_or_default();
            }
            // A suite that fails while it sets up.
            ("failure" | "error", None) => {
                let name = test_name(self.suites.last().map_or("", String::as_str), "");
                let summary = value("message").unwrap_or_default();
                self.case = Some(Case { name, summary, has_failed: true, is_suite: true, ..Case::default() });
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
        match self.open.pop().as_deref() {
            Some("testsuite") => _ = self.suites.pop(),
            Some(name) => {
                let is_over = |case: &mut Case| name == "testcase" || case.is_suite;
                self.case.take_if(is_over).into_iter().for_each(|case| self.add_case(case));
            }
            None => {}
        }
    }

    fn add_case(&mut self, Case { name, path, line, has_failed, is_skipped, summary, details, .. }: Case) {
        if !has_failed {
            self.has_passed_test |= !is_skipped;
            return;
        }
        let details = details.trim_matches(['\n', '\r']).trim_end();
        let text = if details.contains(&summary) { details.to_owned() } else { format!("{summary}\n{details}") };
        let text = &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)];
        self.text_bytes += text.len();
        let kept = if self.text_bytes > MAX_TEXT_BYTES { 1 } else { usize::MAX };
        let lines = text.lines().take(kept).map(|text| line::clean_body(text.as_bytes(), |_| {}));
        let message = lines.fold(format!("Failed test {name}"), |message, line| message + "\n  " + &line);
        self.failed.entry(name).or_insert(Annotation::new(Level::Error, message, path, line));
    }
}

/// Runners differ in whether a test's name repeats its class.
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
