//! Marks in the catalogue.

use std::collections::BTreeMap;

use rusqlite::Connection;
use whyred_store::Marks;

use crate::catalogue::{Result, Sql, checked_pairs, checksum};

pub(crate) fn list(connection: &Connection, prefix: &str) -> Result<BTreeMap<String, String>> {
    let sql = "SELECT key, value, checksum FROM marks WHERE key >= ?1 AND key < ?1 || char(0x10ffff)";
    Ok(checked_pairs(connection, "the mark", sql, [prefix])?.into_iter().collect())
}

pub(crate) fn get(connection: &Connection, key: &str) -> Result<Option<String>> {
    let sql = "SELECT key, value, checksum FROM marks WHERE key = ?";
    Ok(checked_pairs(connection, "the mark", sql, [key])?.pop().map(|(_, value)| value))
}

pub(crate) fn put(connection: &Connection, marks: &Marks) -> Result<()> {
    for (key, value) in marks {
        match value {
            Some(value) => connection
                .run("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", (key, value, checksum([&**key, value])))?,
            None => connection.run("DELETE FROM marks WHERE key = ?", [key])?,
        };
    }
    Ok(())
}
