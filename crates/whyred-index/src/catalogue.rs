//! Opens the SQLite catalogue, and checks that this version can read it.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Params, Row};
use whyred_store::StoreError;

pub(crate) const FILE_NAME: &str = "catalogue.db";
pub(crate) const FORMAT_VERSION: u32 = 1;
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// "whyr" in ASCII.
const APPLICATION_ID: u32 = 0x7768_7972;

/// Carries SQLite's errors through `?`, which the store's own error type knows nothing of.
#[derive(Debug)]
pub(crate) struct Fault(pub(crate) StoreError);

pub(crate) type Result<T> = std::result::Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self(match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => StoreError::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                StoreError::Damaged(format!("{FILE_NAME}: {error}"))
            }
            _ => StoreError::Failed(format!("{FILE_NAME}: {error}")),
        })
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self(error)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self(error.into())
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        fault.0
    }
}

pub(crate) fn damaged(what: impl std::fmt::Display) -> Fault {
    Fault(StoreError::Damaged(format!("{FILE_NAME}: {what}")))
}

/// A new catalogue beside old segments would have them swept away, so it takes `may_create`.
pub(crate) fn open_for_writing(folder: &Path, may_create: bool) -> Result<Connection> {
    let connection = connect(folder)?;
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, FORMAT_VERSION) => {}
        (0, 0) if !may_create => return Err(damaged("it is missing or empty, but there are segments")),
        (0, 0) if pragma("schema_version")? <= 1 => connection.execute_batch(&format!(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN; {}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;",
            include_str!("schema.sql")
        ))?,
        (APPLICATION_ID, version) => {
            return Err(StoreError::Failed(format!(
                "it has format {version}, and this whyred reads format {FORMAT_VERSION}; upgrade whyred"
            ))
            .into());
        }
        _ => return Err(StoreError::Failed(format!("its {FILE_NAME} is not whyred's")).into()),
    }
    connection
        .execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304; PRAGMA cache_size = -32768;")?;
    Ok(connection)
}

pub(crate) fn connect(folder: &Path) -> Result<Connection> {
    let connection = Connection::open(folder.join(FILE_NAME))?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

/// Statements through the connection's cache.
pub(crate) trait Sql {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;
    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>>;

    /// The first column of the first row, if there is one.
    fn value<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.all(sql, params, |row| row.get(0))?.into_iter().next())
    }
}

impl Sql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.prepare_cached(sql)?.execute(params)?)
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }
}
