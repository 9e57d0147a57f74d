//! Elasticsearch's bulk protocol: a line with an action, then a line with its document.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value};
use whyred_model::{line, time};

use super::{Parsed, Shipped};

const TIME_FIELDS: [&str; 4] = ["@timestamp", "timestamp", "time", "timereported"];

pub struct Item {
    /// `index`, `create`, `update` or `delete`. The reply repeats it.
    pub action: String,
    pub record: Parsed,
}

/// The text of a document is the first of `message_fields` that it has.
pub fn read(body: &[u8], message_fields: &[String]) -> Vec<Item> {
    let mut lines = line::split(body).filter(|raw| !raw.trim_ascii().is_empty()).peekable();
    let mut items = Vec::new();
    while let Some(raw) = lines.next() {
        let action = action_in(raw);
        // A broken action line takes its document with it, so that the items after it keep their places.
        let document = lines.next_if(|raw| action.as_deref() != Some("delete") && action_in(raw).is_none());
        let record = match (action.as_deref(), document) {
            (Some("index" | "create"), Some(document)) => read_document(document, message_fields),
            (Some("index" | "create"), None) => Err("the action has no document after it".to_owned()),
            (Some(other), _) => Err(format!("logs are only appended; use `create` or `index`, not `{other}`")),
            (None, _) => Err(r#"a line such as {"create":{}} must come before each document"#.to_owned()),
        };
        items.push(Item { action: action.unwrap_or_else(|| "index".to_owned()), record });
    }
    items
}

pub fn read_document(document: &[u8], message_fields: &[String]) -> Parsed {
    let fields = object(document).map_err(|error| format!("the document is no JSON object: {error}"))?;
    let mut attributes = BTreeMap::new();
    flatten("", fields, &mut attributes);
    let text = message_fields.iter().find_map(|field| attributes.remove(field)).ok_or_else(|| {
        format!("the document has none of the fields {}; see shippers.message", message_fields.join(", "))
    })?;
    let time = TIME_FIELDS.iter().find_map(|&field| moment(attributes.get(field)?));
    Ok(Shipped { text: Some(text), time, attributes })
}

/// A number counts seconds or milliseconds since 1970.
fn moment(text: &str) -> Option<Timestamp> {
    match text.parse::<f64>() {
        Ok(number) => Timestamp::from_millisecond(if number < 1e11 { number * 1e3 } else { number } as i64).ok(),
        Err(_) => time::parse_moment(text).ok(),
    }
}

/// Shippers pass on whatever bytes a program printed.
fn object(raw: &[u8]) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(String::from_utf8_lossy(raw).trim_start_matches('\u{feff}'))
}

fn action_in(raw: &[u8]) -> Option<String> {
    let (action, details) = object(raw).ok().filter(|fields| fields.len() == 1)?.into_iter().next()?;
    (["index", "create", "update", "delete"].contains(&action.as_str()) && details.is_object()).then_some(action)
}

fn flatten(prefix: &str, fields: Map<String, Value>, out: &mut BTreeMap<String, String>) {
    for (key, value) in fields {
        let key = format!("{prefix}{key}");
        match value {
            Value::Object(inner) => flatten(&format!("{key}."), inner, out),
            Value::String(text) => _ = out.insert(key, text),
            Value::Null => {}
            other => _ = out.insert(key, other.to_string()),
        }
    }
}
