//! Saved queries in the catalogue.

use rusqlite::Connection;
use whyred_store::SavedQuery;

use super::sqlite::{Result, Sql, checksum, damaged};

/// Returns every saved query, or fails if one is damaged.
pub(crate) fn list(connection: &Connection) -> Result<Vec<SavedQuery>> {
    read_each(connection)?.into_iter().collect()
}

/// Returns every saved query, or the damage that its row has.
pub(crate) fn read_each(connection: &Connection) -> Result<Vec<Result<SavedQuery>>> {
    let sql = "SELECT name, query, description, issue, remedy, alert, checksum FROM saved_queries ORDER BY name";
    let read = |(name, query, description, issue, remedy, alert, stored): (_, _, _, _, _, Option<String>, i64)| {
        let mut saved = SavedQuery { name, query, description, issue, remedy, alert: None };
        if i64::from(checksum_of(&saved, alert.as_ref())) != stored {
            return Err(damaged(format_args!("the saved query {} fails its checksum", saved.name)));
        }
        saved.alert = alert.map(|json| serde_json::from_str(&json)).transpose().map_err(damaged)?;
        Ok(saved)
    };
    Ok(connection.all(sql, [], |row| row.try_into())?.into_iter().map(read).collect())
}

/// Stores each query in place of the one with the same name.
pub(crate) fn put(connection: &Connection, queries: &[SavedQuery]) -> Result<()> {
    for saved @ SavedQuery { name, query, description, issue, remedy, alert } in queries {
        let alert = alert.as_ref().map(|alert| serde_json::json!(alert).to_string());
        connection.run(
            "INSERT OR REPLACE INTO saved_queries VALUES (?, ?, ?, ?, ?, ?, ?)",
            (name, query, description, issue, remedy, &alert, checksum_of(saved, alert.as_ref())),
        )?;
    }
    Ok(())
}

fn checksum_of(saved: &SavedQuery, alert: Option<&String>) -> u32 {
    let optional = [saved.description.as_ref(), saved.issue.as_ref(), saved.remedy.as_ref(), alert];
    checksum([&*saved.name, &saved.query].into_iter().chain(optional.map(|text| text.map_or("", String::as_str))))
}

pub(crate) fn remove(connection: &Connection, name: &str) -> Result<()> {
    connection.run("DELETE FROM saved_queries WHERE name = ?", [name]).map(drop)
}
