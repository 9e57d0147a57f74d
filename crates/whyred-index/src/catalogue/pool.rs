//! The connections that read the catalogue.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_pool::{Pool, ReusableOwned};
use rusqlite::Connection;
use whyred_store::StoreError;

use super::sqlite::{self, Result, Sql};

/// Upkeep leaves this many idle connections open. Each has its own cache of pages.
const KEPT_CONNECTIONS: usize = 4;

/// A pool of connections that read.
///
/// It has no limit, since a request may hold several snapshots and could deadlock. The limits on requests bound its size.
/// It has no thread of its own either, so every connection closes with the store, and SQLite then removes its side files.
pub(crate) struct Readers {
    folder: PathBuf,
    idle: Arc<Pool<Connection>>,
}

/// A connection in a read transaction. It sees one commit, and goes back to the pool when it is dropped.
pub(crate) struct ReadTransaction(ReusableOwned<Connection>);

impl Readers {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), idle: Arc::new(Pool::from_vec(Vec::new())) }
    }

    /// Starts a read transaction. It sees the commit that is the latest when it first reads.
    pub(crate) fn begin(&self) -> Result<ReadTransaction> {
        let connection = match self.idle.try_pull_owned() {
            Some(connection) => connection,
            None => ReusableOwned::new(self.idle.clone(), self.connect()?),
        };
        connection.run("BEGIN", [])?;
        Ok(ReadTransaction(connection))
    }

    /// Runs a query that gives one number. A query that gives no row counts as 0.
    pub(crate) fn number(&self, sql: &str) -> Result<u64> {
        Ok(self.begin()?.value::<i64>(sql, [])?.unwrap_or_default() as u64)
    }

    /// Closes the idle connections that a burst of requests has left behind.
    pub(crate) fn close_spare_connections(&self) {
        while self.idle.len() > KEPT_CONNECTIONS
            && let Some(spare) = self.idle.try_pull()
        {
            drop(spare.detach());
        }
    }

    /// Opens a connection. A failure is worth a retry, since the usual cause is a lack of file descriptors.
    fn connect(&self) -> whyred_store::Result<Connection> {
        sqlite::connect(&self.folder).map_err(|error| StoreError::Unavailable(StoreError::from(error).to_string()))
    }
}

impl Deref for ReadTransaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Drop for ReadTransaction {
    fn drop(&mut self) {
        // This fails only if an error has already ended the transaction.
        _ = self.0.run("ROLLBACK", []);
    }
}
