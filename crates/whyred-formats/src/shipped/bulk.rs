//! Parses Elasticsearch's bulk protocol, in which a line with an action is followed by a line with its document.

use std::rc::Rc;

use jiff::Timestamp;
use whyred_model::{line, time};

use super::json;
use super::record::{Attributes, IsWanted, MAX_DEPTH, Parsed, Shipped};

const TIME_FIELDS: [&str; 4] = ["@timestamp", "timestamp", "time", "timereported"];
const ACTIONS: [&str; 4] = ["index", "create", "update", "delete"];

/// `Documents` parses the documents of one request, by the settings in its fields.
#[derive(Clone, Copy)]
pub struct Documents<'a> {
    /// The text of a document is the first of these fields that it has.
    pub message_fields: &'a [String],
    pub is_wanted: IsWanted<'a>,
    /// The index that the request's path names. It is empty if the path names none.
    pub index: &'a str,
}

/// `Item` holds one action of a bulk request, with its parsed document.
pub struct Item {
    /// `index`, `create`, `update` or `delete`. The reply repeats it.
    pub action: &'static str,
    pub record: Parsed,
}

/// `Action` holds a parsed action line.
struct Action {
    name: &'static str,
    index: Option<String>,
    id: Option<String>,
}

/// `Extracted` holds what has been extracted from a document so far. The text and the time come with the rank of their
/// field, and a lower rank wins.
#[derive(Default)]
struct Extracted {
    text: Option<(usize, String)>,
    time: Option<(usize, Timestamp)>,
    attributes: Attributes,
}

impl<'a> Documents<'a> {
    /// Iterates over the items of a bulk request. A malformed item is rejected alone, and keeps its position.
    pub fn read_bulk(self, body: &'a [u8]) -> impl Iterator<Item = Item> + 'a {
        let non_blank = line::split(body).filter(|raw| !raw.trim_ascii().is_empty());
        let mut lines = non_blank.map(|raw| (raw, parse_action(raw))).peekable();
        std::iter::from_fn(move || {
            let (_, action) = lines.next()?;
            let name = action.as_ref().map(|action| action.name);
            // A broken action line takes its document with it, so that the items after it keep their places.
            let document = lines.next_if(|(_, next_action)| name != Some("delete") && next_action.is_none());
            let record = match (action, document) {
                (Some(Action { name: "index" | "create", index, id }), Some((document, _))) => {
                    Documents { index: index.as_deref().unwrap_or(self.index), ..self }.read_one(document, id)
                }
                (Some(Action { name: "index" | "create", .. }), None) => {
                    Err("the action has no document after it".to_owned())
                }
                (Some(Action { name, .. }), _) => {
                    Err(format!("logs are only appended; use `create` or `index`, not `{name}`"))
                }
                (None, _) => Err(r#"a line such as {"create":{}} must come before each document"#.to_owned()),
            };
            Some(Item { action: name.unwrap_or("index"), record })
        })
    }

    /// Parses one JSON document. `id` is its `_id`, if the request gave one.
    pub fn read_one(self, document: &[u8], id: Option<String>) -> Parsed {
        let mut extracted = Extracted::default();
        with_lossy_text(document, |object| self.flatten(object, &mut String::new(), 0, &mut extracted))
            .map_err(|error| format!("the document is no JSON object: {error}"))?;
        let (_, text) = extracted.text.ok_or_else(|| {
            format!("the document has none of the fields {}; see shippers.message", self.message_fields.join(", "))
        })?;
        Ok(Shipped {
            text: Some(text),
            time: extracted.time.map(|(_, time)| time),
            attributes: Rc::new(extracted.attributes),
            id: id.map(|id| (self.index.to_owned(), id)),
        })
    }

    /// Extracts the text, time and wanted attributes from `object`. `path` holds the names that lead to the object,
    /// each followed by a dot.
    fn flatten(self, object: &str, path: &mut String, depth: usize, extracted: &mut Extracted) -> Result<(), String> {
        let path_length = path.len();
        json::for_each_member(object, &mut |name, value| {
            path.truncate(path_length);
            path.push_str(name);
            if value.starts_with('{') {
                path.push('.');
                return if depth < MAX_DEPTH { self.flatten(value, path, depth + 1, extracted) } else { Ok(()) };
            } else if value == "null" {
                return Ok(());
            }
            if let Some(rank) = self.message_fields.iter().position(|field| field == path) {
                if extracted.text.as_ref().is_none_or(|(best, _)| rank <= *best) {
                    extracted.text = Some((rank, json::text(value)?));
                }
            } else if let Some(rank) = TIME_FIELDS.iter().position(|field| field == path)
                && let Some(time) = parse_time(&json::text(value)?)
                && extracted.time.is_none_or(|(best, _)| rank <= best)
            {
                extracted.time = Some((rank, time));
            }
            if (self.is_wanted)(path) {
                extracted.attributes.insert(path, json::text(value)?);
            }
            Ok(())
        })
    }
}

/// Parses a document's time. A number counts seconds or milliseconds since 1970.
fn parse_time(text: &str) -> Option<Timestamp> {
    match text.parse::<f64>() {
        Ok(number) => {
            let milliseconds = if number < 1e11 { number * 1e3 } else { number };
            Timestamp::from_millisecond(milliseconds as i64).ok()
        }
        // Nearly every shipper writes RFC 3339, which is much faster to try than the spellings that people use.
        Err(_) => text.parse().ok().or_else(|| time::parse_moment(text).ok()),
    }
}

/// Calls `read` with `raw` as text. Invalid UTF-8 is replaced, since shippers pass on whatever bytes a program printed.
fn with_lossy_text<T>(raw: &[u8], read: impl FnOnce(&str) -> T) -> T {
    read(String::from_utf8_lossy(raw).trim_start_matches('\u{feff}'))
}

/// Parses an action line such as `{"create":{}}`. Returns `None` for any other line.
fn parse_action(raw: &[u8]) -> Option<Action> {
    // The first key rules out most documents, which then need not be parsed twice.
    let first_name = raw.split(|&byte| byte == b'"').nth(1)?;
    let name = ACTIONS.into_iter().find(|action| action.as_bytes() == first_name)?;
    let mut action = Action { name, index: None, id: None };
    let mut members = 0;
    let mut read_detail = |detail: &str, value: &str| {
        match detail {
            _ if value == "null" => {}
            "_index" => action.index = Some(json::text(value)?),
            "_id" => action.id = Some(json::text(value)?).filter(|id| !id.is_empty()),
            _ => {}
        }
        Ok(())
    };
    let read = with_lossy_text(raw, |object| {
        json::for_each_member(object, &mut |_, details| {
            members += 1;
            json::for_each_member(details, &mut read_detail)
        })
    });
    (read.is_ok() && members == 1).then_some(action)
}
