//! Saved queries in the catalogue.

use rusqlite::Connection;
use whyred_store::SavedQuery;

use crate::catalogue::{Result, Sql, damaged};

pub(crate) fn list(connection: &Connection) -> Result<Vec<SavedQuery>> {
    let sql = "SELECT name, query, description, issue, remedy, alert FROM saved_queries ORDER BY name";
    let read = |(name, query, description, issue, remedy, alert): (_, _, _, _, _, Option<String>)| {
        let alert = alert.map(|json| serde_json::from_str(&json)).transpose();
        let alert = alert.map_err(|error| damaged(format_args!("the alert of {name}: {error}")))?;
        Ok(SavedQuery { name, query, description, issue, remedy, alert })
    };
    connection.all(sql, [], |row| row.try_into())?.into_iter().map(read).collect()
}

pub(crate) fn put(connection: &Connection, queries: &[SavedQuery]) -> Result<()> {
    for SavedQuery { name, query, description, issue, remedy, alert } in queries {
        let alert = alert.as_ref().map(|alert| serde_json::json!(alert).to_string());
        connection.run(
            "INSERT OR REPLACE INTO saved_queries VALUES (?, ?, ?, ?, ?, ?)",
            (name, query, description, issue, remedy, alert),
        )?;
    }
    Ok(())
}

pub(crate) fn remove(connection: &Connection, name: &str) -> Result<()> {
    connection.run("DELETE FROM saved_queries WHERE name = ?", [name]).map(drop)
}
