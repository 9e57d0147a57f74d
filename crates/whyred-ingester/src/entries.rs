//! Encodes and decodes the store's key-value entries, whose values are JSON.

use std::collections::BTreeMap;

/// Builds a change that sets the key-value entry `key` to `value`, encoded as JSON.
pub fn json_entry(key: String, value: &impl serde::Serialize) -> (String, Option<String>) {
    (key, Some(serde_json::to_string(value).expect("an entry is plain data")))
}

/// Decodes the JSON value of each entry, and strips `prefix` from each key.
pub(crate) fn decode_entries<T: serde::de::DeserializeOwned>(
    prefix: &str,
    entries: BTreeMap<String, String>,
) -> std::result::Result<BTreeMap<String, T>, String> {
    let decode = |(key, value): (String, String)| {
        let value = serde_json::from_str(&value).map_err(|error| format!("the entry {key}: {error}"))?;
        Ok((key.strip_prefix(prefix).unwrap_or(&key).to_owned(), value))
    };
    entries.into_iter().map(decode).collect()
}
