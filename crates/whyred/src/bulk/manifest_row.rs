//! Parses one row of a manifest: a JSON object with a `path` and any parameters of the ingest route.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::value::RawValue;

/// Objects nest at most this deep, which is ample for an axis such as `matrix.compiler.cxx`.
const MAX_DEPTH: usize = 8;
/// These fields are whole numbers, which tools for tables write as `7.0` once a column has an empty cell.
const WHOLE_NUMBER_FIELDS: [&str; 3] = ["run", "attempt", "pr"];

/// Values by the names of their fields, with `matrix.KEY` and `label.KEY` for the pairs.
pub(super) type Fields = BTreeMap<String, String>;

/// The members of a JSON object. Their values keep their text, so that the version `3.10` does not become `3.1`.
type Object<'a> = IndexMap<String, &'a RawValue>;

/// One row of a manifest. Null and empty values have been left out.
pub(super) struct Row {
    pub(super) path: String,
    /// What to call the file, in place of its path.
    pub(super) name: Option<String>,
    /// The id of uploaded workflow files.
    pub(super) workflows: Option<String>,
    /// The other members, which have not been checked yet.
    pub(super) fields: Fields,
}

impl Row {
    /// Parses a line. The error is a message for the user.
    pub(super) fn parse(line: &str) -> Result<Self, String> {
        if line.contains(char::REPLACEMENT_CHARACTER) {
            return Err("it is not valid UTF-8; save the manifest as UTF-8".to_owned());
        }
        if !line.trim_start().starts_with('{') {
            return Err(r#"a row must be a JSON object on one line, such as {"path": "build.log"}"#.to_owned());
        }
        let mut fields = Fields::new();
        for (key, value) in parse_json::<Object>(line)? {
            // The key of a matrix value or a label keeps its case, as it does in a flag.
            let key = key.trim();
            let (field, rest) = key.split_at(key.find('.').unwrap_or(key.len()));
            add_value(&mut fields, field.to_lowercase() + rest, value, 1)?;
        }
        if fields.remove("keep_going").is_some_and(|value| value != "true") {
            return Err("keep_going: a manifest always stores what can be read".to_owned());
        }
        let path = fields.remove("path").ok_or("it has no `path`")?;
        Ok(Self { path, name: fields.remove("name"), workflows: fields.remove("workflows"), fields })
    }
}

/// Adds one member of a row to `fields`. An object of matrix values or labels adds each of its own members.
fn add_value(fields: &mut Fields, key: String, value: &RawValue, depth: usize) -> Result<(), String> {
    let json = value.get();
    let takes_pairs = matches!(key.split('.').next(), Some("matrix" | "label"));
    let text = match json.as_bytes() {
        b"null" => return Ok(()),
        [b'{', ..] if takes_pairs && depth < MAX_DEPTH => {
            let add_member =
                |(member, value): (String, _)| add_value(fields, format!("{key}.{}", member.trim()), value, depth + 1);
            return parse_json::<Object>(json)?.into_iter().try_for_each(add_member);
        }
        [b'{' | b'[', ..] if ["matrix", "label"].contains(&key.as_str()) => {
            return Err(format!(r#"{key}: give an object, such as {{"os": "linux"}}"#));
        }
        [b'{' | b'[', ..] => return Err(format!("{key}: a value must be a string or a number")),
        [b'"', ..] => parse_json::<String>(json)?,
        _ if WHOLE_NUMBER_FIELDS.contains(&key.as_str()) => json.strip_suffix(".0").unwrap_or(json).to_owned(),
        _ => json.to_owned(),
    };
    let Some((key, text)) = named_value(&key, &text) else { return Ok(()) };
    match fields.insert(key.clone(), text.clone()) {
        Some(earlier) if earlier != text => Err(format!("{key}: it is given twice, as `{earlier}` and `{text}`")),
        _ => Ok(()),
    }
}

/// Returns a parameter as an entry of [`Fields`], so that `matrix` with `os=linux` is `matrix.os` with `linux`. Returns
/// None if the value is empty.
pub(super) fn named_value(key: &str, text: &str) -> Option<(String, String)> {
    let (key, value) = match (key, text.split_once('=')) {
        ("matrix" | "label", Some((name, value))) => (format!("{key}.{}", name.trim()), value.trim()),
        _ => (key.to_owned(), text.trim()),
    };
    (!value.is_empty()).then(|| (key, value.to_owned()))
}

fn parse_json<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    // Each row is parsed alone, so the library's line number would mislead.
    serde_json::from_str(json)
        .map_err(|error| format!("it is not valid JSON: {}", error.to_string().replace(" at line 1 ", " at ")))
}
