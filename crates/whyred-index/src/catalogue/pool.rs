//! The connections that read the catalogue.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use r2d2::{ManageConnection, NopErrorHandler, Pool, PooledConnection};
use rusqlite::Connection;
use whyred_store::StoreError;

use super::sqlite::{self, Result, Sql};

/// A request may hold several snapshots, so a tight limit could deadlock. The limits on requests bound the real number.
const MAX_CONNECTIONS: u32 = 1024;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A pool of connections that read.
pub(crate) struct Readers(Pool<Connector>);

/// A connection in a read transaction. It sees one commit, and goes back to the pool when it is dropped.
pub(crate) struct ReadTransaction(PooledConnection<Connector>);

/// Opens connections to the catalogue in this folder.
struct Connector(PathBuf);

impl Readers {
    pub(crate) fn new(folder: &Path) -> Self {
        let builder = Pool::builder()
            .max_size(MAX_CONNECTIONS)
            .min_idle(Some(1))
            .idle_timeout(Some(IDLE_TIMEOUT))
            .max_lifetime(None)
            .connection_timeout(CONNECT_TIMEOUT)
            .test_on_check_out(false)
            .error_handler(Box::new(NopErrorHandler));
        Self(builder.build_unchecked(Connector(folder.to_owned())))
    }

    /// Starts a read transaction. It sees the commit that is the latest when it first reads.
    pub(crate) fn begin(&self) -> Result<ReadTransaction> {
        let connection = self.0.get().map_err(|error| StoreError::Unavailable(error.to_string()))?;
        connection.run("BEGIN", [])?;
        Ok(ReadTransaction(connection))
    }

    /// Runs a query that gives one number. A query that gives no row counts as 0.
    pub(crate) fn number(&self, sql: &str) -> Result<u64> {
        Ok(self.begin()?.value::<i64>(sql, [])?.unwrap_or_default() as u64)
    }
}

impl Deref for ReadTransaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl ManageConnection for Connector {
    type Connection = Connection;
    type Error = StoreError;

    fn connect(&self) -> whyred_store::Result<Connection> {
        Ok(sqlite::connect(&self.0)?)
    }

    fn is_valid(&self, _: &mut Connection) -> whyred_store::Result<()> {
        Ok(())
    }

    /// The pool calls this for each connection that comes back, so the transaction is ended here.
    fn has_broken(&self, connection: &mut Connection) -> bool {
        connection.run("ROLLBACK", []).is_err()
    }
}
