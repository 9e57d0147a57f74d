//! Parses the XML of a report as a stream, and passes its elements to the parser of the report's format.

use std::borrow::Cow;
use std::sync::LazyLock;

use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use regex::Regex;

use super::ReportError;
use super::builder::ReportBuilder;
use crate::format::Format;

/// Captures the name of the root element, after any XML declaration, comments and doctype.
static ROOT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\A(?s:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*<([\w-]+)[\s>/]").expect("valid"));

/// The parser of one format of XML reports.
pub(super) trait XmlFormat {
    /// Handles the start of an element.
    fn start(&mut self, element: &Element<'_>, report: &mut ReportBuilder<'_>);

    /// Handles a piece of text. `open` has the names of the elements around it, the outermost first.
    fn text(&mut self, text: &str, open: &[String]);

    /// Handles the end of the element with this name.
    fn end(&mut self, name: &str, report: &mut ReportBuilder<'_>) -> Result<(), ReportError>;
}

/// An element's name and attributes.
pub(super) struct Element<'a> {
    pub(super) name: &'a str,
    attributes: Vec<(&'a str, Cow<'a, str>)>,
}

/// `XmlError` says why the parse ended early.
enum XmlError {
    /// The XML is not well-formed, for this reason.
    Malformed(String),
    Refused(ReportError),
}

impl<E: std::error::Error> From<E> for XmlError {
    /// Keeps only the root cause, since quick-xml's outer errors repeat it.
    fn from(error: E) -> Self {
        let mut cause: &dyn std::error::Error = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Self::Malformed(cause.to_string())
    }
}

impl<'a> Element<'a> {
    fn new(start: &'a BytesStart<'_>) -> Result<Self, XmlError> {
        let mut attributes = Vec::new();
        for attribute in start.attributes() {
            let attribute = attribute?;
            let key = attribute.key.into_inner();
            if attribute.value.contains('<') {
                return Err(XmlError::Malformed(format!(
                    "the value of `{key}` holds a `<`, which must be written `&lt;`"
                )));
            }
            attributes.push((key, attribute.normalized_value(XmlVersion::Implicit1_0)?));
        }
        Ok(Self { name: start.local_name().into_inner(), attributes })
    }

    /// Returns an attribute's trimmed value, unless it is missing or empty.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(own, _)| *own == key)?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    /// Returns an attribute's value as a number. Some runners write it as their locale does, with a comma.
    pub(super) fn number(&self, key: &str) -> Option<f64> {
        let text = self.get(key)?;
        text.parse().or_else(|_| text.replace(',', if text.contains('.') { "" } else { "." }).parse()).ok()
    }
}

/// Returns the name of the root element, if the text starts as XML.
pub(super) fn root_name(head: &str) -> Option<&str> {
    Some(ROOT.captures(head)?.get(1)?.as_str())
}

/// Passes the whole document to `parser`.
pub(super) fn parse(
    text: &str,
    format: Format,
    parser: &mut dyn XmlFormat,
    report: &mut ReportBuilder<'_>,
) -> Result<(), ReportError> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    read_events(&mut reader, parser, report).map_err(|error| match error {
        XmlError::Refused(error) => error,
        XmlError::Malformed(cause) => {
            let position = if reader.error_position() > 0 { reader.error_position() } else { reader.buffer_position() };
            let line = text.bytes().take(position as usize).filter(|&byte| byte == b'\n').count() + 1;
            ReportError::Unreadable(format!("this {format} is not well-formed XML at line {line}: {cause}"))
        }
    })
}

fn read_events(
    reader: &mut Reader<&[u8]>,
    parser: &mut dyn XmlFormat,
    report: &mut ReportBuilder<'_>,
) -> Result<(), XmlError> {
    let max_depth = report.safeguards.limits.max_xml_depth;
    let mut open: Vec<String> = Vec::new();
    loop {
        match reader.read_event()? {
            Event::Start(_) if open.len() == max_depth => {
                let why = format!("its elements are nested more than {max_depth} deep (ingest.max_xml_depth)");
                return Err(XmlError::Refused(ReportError::Unreadable(why)));
            }
            Event::Start(start) => {
                let element = Element::new(&start)?;
                parser.start(&element, report);
                open.push(element.name.to_owned());
            }
            Event::End(_) => parser.end(&open.pop().unwrap_or_default(), report).map_err(XmlError::Refused)?,
            Event::Text(text) => parser.text(&text.xml10_content(), &open),
            Event::CData(text) => parser.text(&text.xml10_content(), &open),
            Event::GeneralRef(name) => {
                let letter = name.resolve_char_ref()?.map(String::from);
                let text = letter.as_deref().or_else(|| resolve_predefined_entity(&name));
                parser.text(text.ok_or_else(|| XmlError::Malformed(format!("`&{};` is not defined", &*name)))?, &open);
            }
            Event::Eof => {
                return open
                    .last()
                    .map_or(Ok(()), |open| Err(XmlError::Malformed(format!("it breaks off inside <{open}>"))));
            }
            _ => {}
        }
    }
}
