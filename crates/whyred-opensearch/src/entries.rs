//! Stores key-value entries and saved queries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::Digest;
use whyred_store::{Entries, Result, SavedQuery, Write};

use crate::documents::{Action, Address, Condition, Document, Refresh, decode, encode};
use crate::engine::Engine;
use crate::indices::Names;

const ENTRY: &str = "entry/";
const SAVED: &str = "saved/";
/// Only this much of a key is indexed.
const INDEXED_BYTES: usize = 1000;

/// A key-value entry or a saved query. The key starts with [`ENTRY`] or [`SAVED`].
#[derive(Serialize, Deserialize)]
struct Entry {
    key: String,
    text: String,
}

impl Document for Entry {
    type Key = str;

    /// The key is hashed, because it can be longer than OpenSearch allows an id to be.
    fn address(names: &Names, key: &str) -> Address {
        (names.entries.clone(), Digest::of_bytes(key.as_bytes()).to_string())
    }

    fn fields(&self, key: &str) -> Result<Value> {
        Ok(json!({"key": indexed(key), "order": Digest::of_bytes(key.as_bytes())}))
    }
}

impl Engine {
    /// Changes entries, and also the saved queries of a write if there is one, in one request.
    pub(crate) fn put_entries(&self, entries: &Entries, write: Option<&Write>) -> Result<()> {
        let mut changes = Vec::from_iter(entries.iter().map(|(key, text)| (format!("{ENTRY}{key}"), text.clone())));
        let saved_key = |name: &str| format!("{SAVED}{}", name.to_ascii_lowercase());
        if let Some(write) = write {
            changes.extend(write.saved.iter().map(|saved| (saved_key(&saved.name), Some(encode(saved)))));
            changes.extend(write.removed_saved.iter().map(|name| (saved_key(name), None)));
        }
        let action = |(key, text): (String, Option<String>)| match text {
            Some(text) => self.put(&*key, &Entry { key: key.clone(), text }, Condition::Always),
            None => Ok(self.delete::<Entry>(&key, Condition::Always)),
        };
        self.bulk(&changes.into_iter().map(action).collect::<Result<Vec<Action>>>()?, Refresh::Now).map(drop)
    }

    /// Returns the entries whose keys start with `prefix`.
    pub(crate) fn entries(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let entries = self.listed(&format!("{ENTRY}{prefix}"))?.into_iter();
        Ok(entries.map(|(key, text)| (key[ENTRY.len()..].to_owned(), text)).collect())
    }

    pub(crate) fn entries_at(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        let keys = Vec::from_iter(keys.iter().map(|key| format!("{ENTRY}{key}")));
        let entries = self.get_all::<Entry>(keys.iter().map(String::as_str))?;
        Ok(entries.into_iter().map(|entry| Some(entry?.value.text)).collect())
    }

    pub(crate) fn saved_queries(&self) -> Result<Vec<SavedQuery>> {
        self.listed(SAVED)?.values().map(|json| decode(json)).collect()
    }

    fn listed(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let entries = self.list::<Entry>(&self.names.entries, json!({"prefix": {"key": indexed(prefix)}}))?;
        Ok(entries
            .into_iter()
            .filter(|entry| entry.key.starts_with(prefix))
            .map(|entry| (entry.key, entry.text))
            .collect())
    }
}

fn indexed(key: &str) -> &str {
    &key[..key.floor_char_boundary(INDEXED_BYTES)]
}
