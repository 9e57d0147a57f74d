//! Opens the SQLite catalogue, and checks that this version can read it.

use std::fs::File;
use std::io::{self, Read};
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
/// `EIO` and `ENXIO`, which have these numbers on every Unix. SQLite reports a read that fails with one as corruption.
const DEVICE_ERRORS: [i32; 2] = [5, 6];

/// The tables that the job index is built from.
pub(crate) const JOB_TABLES: &str = include_str!("job_tables.sql");
pub(crate) const PACKET_TABLES: &str = include_str!("packet_tables.sql");

/// An error in using the catalogue. It lets `?` carry SQLite's errors, which the store's own error type knows nothing of.
#[derive(Debug)]
pub(crate) enum CatalogueError {
    /// The catalogue is damaged in this way.
    Damaged(String),
    /// SQLite failed for this reason.
    Failed(String),
    Other(StoreError),
}

pub(crate) type Result<T> = std::result::Result<T, CatalogueError>;

impl CatalogueError {
    /// Says what is wrong, without naming the catalogue's file.
    pub(crate) fn detail(self) -> String {
        match self {
            Self::Damaged(detail) | Self::Failed(detail) => detail,
            Self::Other(error) => error.to_string(),
        }
    }
}

impl From<rusqlite::Error> for CatalogueError {
    fn from(error: rusqlite::Error) -> Self {
        let extended_code = error.sqlite_error().map(|error| error.extended_code.get());
        let code = error.sqlite_error_code();
        let has_wrong_type =
            matches!(error, rusqlite::Error::FromSqlConversionFailure(..) | rusqlite::Error::InvalidColumnType(..));
        if code == Some(ErrorCode::DiskFull) || extended_code == Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE) {
            Self::Other(StoreError::Full)
        } else if code == Some(ErrorCode::DatabaseCorrupt)
            && let Some(cause) = last_device_error()
        {
            Self::Other(StoreError::Unavailable(format!("{FILE_NAME} cannot be read: {cause}")))
        } else if has_wrong_type || matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) {
            Self::Damaged(error.to_string())
        } else {
            Self::Failed(error.to_string())
        }
    }
}

impl From<StoreError> for CatalogueError {
    fn from(error: StoreError) -> Self {
        Self::Other(error)
    }
}

impl From<io::Error> for CatalogueError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.into())
    }
}

impl From<CatalogueError> for StoreError {
    fn from(error: CatalogueError) -> Self {
        match error {
            CatalogueError::Damaged(detail) => Self::Damaged(format!("{FILE_NAME}: {detail}")),
            CatalogueError::Failed(detail) => Self::Failed(format!("{FILE_NAME}: {detail}")),
            CatalogueError::Other(error) => error,
        }
    }
}

/// Returns the error of this thread's last failed system call, if a device caused it.
///
/// Only `errno` tells such an error from real corruption. The difference matters, since the job index and the migration
/// pass over a damaged job for good, whereas a failed read may succeed the next time.
fn last_device_error() -> Option<io::Error> {
    let error = io::Error::last_os_error();
    (cfg!(unix) && DEVICE_ERRORS.contains(&error.raw_os_error()?)).then_some(error)
}

/// Returns the error for a catalogue that is damaged in this way.
pub(crate) fn damaged(what: impl std::fmt::Display) -> CatalogueError {
    CatalogueError::Damaged(what.to_string())
}

/// Opens the connection that writes.
///
/// A new catalogue beside old segments would have them swept away, so one is only created if `may_create` is true.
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
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN; {} {JOB_TABLES} {PACKET_TABLES}
             PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;",
            include_str!("schema.sql")
        ))?,
        (APPLICATION_ID, version) => return Err(other_format(version).into()),
        _ => return Err(StoreError::Failed(format!("its {FILE_NAME} is not whyred's")).into()),
    }
    // With `secure_delete`, SQLite overwrites every row that it deletes or moves. So a purge need not rewrite the file.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304;
         PRAGMA cache_size = -32768; PRAGMA secure_delete = ON;",
    )?;
    // `VACUUM` copies the whole catalogue to a temporary file. In the system's temporary folder that copy could fill
    // another disk, which would pass for a full data folder. The setting holds for the whole process.
    if let Some(folder) = std::path::absolute(folder)?.to_str() {
        connection.pragma_update(None, "temp_store_directory", folder)?;
    }
    Ok(connection)
}

/// Reads the format from the header of the catalogue's file, without opening it as a database.
fn version_in_header(path: &Path) -> Option<u32> {
    let mut header = [0; 72];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    let number = |offset: usize| u32::from_be_bytes(header.as_chunks().0[offset / 4]);
    (number(68) == APPLICATION_ID).then(|| number(60))
}

/// Returns the error for a store or a backup of a format that this version cannot read.
pub(crate) fn other_format(version: u32) -> StoreError {
    StoreError::Failed(format!(
        "it has format {version}, and this whyred reads format {FORMAT_VERSION}; upgrade whyred"
    ))
}

/// Returns the checksum of a row: the CRC-32 of its texts, each followed by the byte 0xff.
pub(crate) fn checksum<'a>(texts: impl IntoIterator<Item = &'a str>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    texts.into_iter().flat_map(|text| [text.as_bytes(), &[0xff]]).for_each(|bytes| hasher.update(bytes));
    hasher.finalize()
}

/// Reads rows of two texts and a checksum, and verifies each. `what` says what the first text names, for an error.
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

/// Opens a connection to the catalogue.
pub(crate) fn connect(folder: &Path) -> Result<Connection> {
    let connection = Connection::open(folder.join(FILE_NAME))?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

/// Runs statements through the connection's cache of prepared statements.
pub(crate) trait Sql {
    /// Runs a statement, and returns the number of rows that it changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize>;

    /// Runs a query, and converts each row with `read`.
    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>>;

    /// Returns the first column of the first row, if there is one.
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
