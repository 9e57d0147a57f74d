//! Opens the SQLite catalogue, and checks that this version can read it.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Params, Row};
use whyred_store::StoreError;

pub(crate) const FILE_NAME: &str = "catalogue.db";
pub(crate) const FORMAT_VERSION: u32 = 2;
/// The formats that can be opened. Older ones are then migrated.
pub(crate) const KNOWN_FORMATS: RangeInclusive<u32> = 1..=FORMAT_VERSION;
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// "whyr" in ASCII.
const APPLICATION_ID: u32 = 0x7768_7972;

/// Carries SQLite's errors through `?`, which the store's own error type knows nothing of.
#[derive(Debug)]
pub(crate) struct Fault(pub(crate) StoreError);

pub(crate) type Result<T> = std::result::Result<T, Fault>;

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        let lacks_shared_memory =
            error.sqlite_error().is_some_and(|error| error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE);
        Self(match error.sqlite_error_code() {
            _ if lacks_shared_memory => StoreError::Full,
            None if matches!(
                error,
                rusqlite::Error::FromSqlConversionFailure(..) | rusqlite::Error::InvalidColumnType(..)
            ) =>
            {
                StoreError::Damaged(format!("{FILE_NAME}: {error}"))
            }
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
    // Even a connection that only reads would write what another version left in the log.
    if let Some(version) = version_in_header(&folder.join(FILE_NAME)).filter(|version| !KNOWN_FORMATS.contains(version))
    {
        return Err(other_format(version).into());
    }
    // A killed process may have written a commit but not synced it, and its sender is about to hear that it is stored.
    if let Ok(log) = File::options().write(true).open(folder.join(format!("{FILE_NAME}-wal"))) {
        log.sync_all()?;
    }
    let connection = connect(folder)?;
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
    match (pragma("application_id")?, pragma("user_version")?) {
        (APPLICATION_ID, version) if KNOWN_FORMATS.contains(&version) => {}
        (0, 0) if !may_create => return Err(damaged("it is missing or empty, but there are segments")),
        (0, 0) if pragma("schema_version")? <= 1 => connection.execute_batch(&format!(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN; {}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;",
            include_str!("schema.sql")
        ))?,
        (APPLICATION_ID, version) => return Err(other_format(version).into()),
        _ => return Err(StoreError::Failed(format!("its {FILE_NAME} is not whyred's")).into()),
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304;
         PRAGMA cache_size = -32768; PRAGMA secure_delete = FAST;",
    )?;
    // `VACUUM` copies the whole catalogue to a temporary file. In the system's temporary folder that copy could fill
    // another disk, which would pass for a full data folder. The setting holds for the whole process.
    if let Some(folder) = std::path::absolute(folder)?.to_str() {
        connection.pragma_update(None, "temp_store_directory", folder)?;
    }
    Ok(connection)
}

fn version_in_header(path: &Path) -> Option<u32> {
    let mut header = [0; 72];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    let number = |offset: usize| u32::from_be_bytes(header.as_chunks().0[offset / 4]);
    (number(68) == APPLICATION_ID).then(|| number(60))
}

pub(crate) fn other_format(version: u32) -> StoreError {
    StoreError::Failed(format!(
        "it has format {version}, and this whyred reads format {FORMAT_VERSION}; upgrade whyred"
    ))
}

pub(crate) fn checksum<'a>(texts: impl IntoIterator<Item = &'a str>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    texts.into_iter().flat_map(|text| [text.as_bytes(), &[0xff]]).for_each(|bytes| hasher.update(bytes));
    hasher.finalize()
}

/// Rows of two texts and their checksum. `what` says what the first one names.
pub(crate) fn checked_pairs(
    connection: &Connection,
    what: &str,
    sql: &str,
    params: impl Params,
) -> Result<Vec<(String, String)>> {
    let verify = |(key, value, stored): (String, String, i64)| match i64::from(checksum([&*key, &*value])) == stored {
        true => Ok((key, value)),
        false => Err(damaged(format_args!("{what} {key} fails its checksum"))),
    };
    connection.all(sql, params, |row| row.try_into())?.into_iter().map(verify).collect()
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
