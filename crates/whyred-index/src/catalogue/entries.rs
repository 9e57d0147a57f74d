//! Key-value entries in the catalogue. Their table is named `marks`.

use std::collections::BTreeMap;

use rusqlite::Connection;
use whyred_store::Entries;

use super::sqlite::{Result, Sql, checked_pairs, checksum};

/// Returns the entries whose keys start with `prefix`.
pub(crate) fn list(connection: &Connection, prefix: &str) -> Result<BTreeMap<String, String>> {
    let sql = "SELECT key, value, checksum FROM marks WHERE key >= ?1 AND key < ?1 || char(0x10ffff)";
    Ok(checked_pairs(connection, "the entry", sql, [prefix])?.into_iter().collect())
}

pub(crate) fn get(connection: &Connection, key: &str) -> Result<Option<String>> {
    let sql = "SELECT key, value, checksum FROM marks WHERE key = ?";
    Ok(checked_pairs(connection, "the entry", sql, [key])?.pop().map(|(_, value)| value))
}

/// Stores or removes each entry.
pub(crate) fn put(connection: &Connection, entries: &Entries) -> Result<()> {
    for (key, value) in entries {
        match value {
            Some(value) => connection
                .run("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", (key, value, checksum([&**key, value])))?,
            None => connection.run("DELETE FROM marks WHERE key = ?", [key])?,
        };
    }
    Ok(())
}
