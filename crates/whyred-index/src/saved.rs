//! Saved queries in the catalogue.

use rusqlite::Connection;
use whyred_store::SavedQuery;

use crate::catalogue::{Result, Sql};

pub(crate) fn list(connection: &Connection) -> Result<Vec<SavedQuery>> {
    connection.all("SELECT name, query, description, issue, remedy FROM saved_queries ORDER BY name", [], |row| {
        Ok(SavedQuery {
            name: row.get(0)?,
            query: row.get(1)?,
            description: row.get(2)?,
            issue: row.get(3)?,
            remedy: row.get(4)?,
        })
    })
}

pub(crate) fn put(connection: &Connection, queries: &[SavedQuery]) -> Result<()> {
    for SavedQuery { name, query, description, issue, remedy } in queries {
        connection.run(
            "INSERT OR REPLACE INTO saved_queries VALUES (?, ?, ?, ?, ?)",
            (name, query, description, issue, remedy),
        )?;
    }
    Ok(())
}

pub(crate) fn remove(connection: &Connection, name: &str) -> Result<()> {
    connection.run("DELETE FROM saved_queries WHERE name = ?", [name]).map(drop)
}
