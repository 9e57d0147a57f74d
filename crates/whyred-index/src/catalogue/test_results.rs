//! Reads and writes the test results of jobs and of reports. `test_tables.sql` describes the tables.

use foldhash::HashMap;
use rusqlite::Connection;
use whyred_model::{PackedTests, Packet};
use whyred_store::{JobNo, RecordNo};

use super::sqlite::{CatalogueError, Result, Sql, damaged};

/// A part is at most this long. Parts of one packet are equally long, so that no short one is left over.
const MAX_PART_BYTES: usize = 400;
const PARTS_PER_PACKET: i64 = 1 << 16;

/// Says whose results these are.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Record(RecordNo),
    Job(JobNo),
}

/// Loads results. It reads each page of names once, however many results have it.
pub(crate) struct Loader<'a> {
    connection: &'a Connection,
    pages: HashMap<i64, Packet>,
}

impl Owner {
    /// Returns the values of the columns `is_of_job` and `owner`.
    fn key(self) -> (bool, u32) {
        match self {
            Self::Record(no) => (false, no),
            Self::Job(no) => (true, no),
        }
    }

    fn packets(self, connection: &Connection) -> Result<Vec<i64>> {
        let sql = "SELECT packet FROM test_results WHERE is_of_job = ? AND owner = ? ORDER BY position";
        connection.all(sql, self.key(), |row| row.get(0))
    }
}

impl<'a> Loader<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self { connection, pages: HashMap::default() }
    }

    pub(crate) fn load(&mut self, owner: Owner) -> Result<Option<PackedTests>> {
        let numbers = owner.packets(self.connection)?;
        let Some((&columns, pages)) = numbers.split_first() else { return Ok(None) };
        let pages = pages.iter().map(|&no| self.page(no)).collect::<Result<_>>()?;
        Ok(Some(PackedTests { columns: load_packet(self.connection, columns)?, pages }))
    }

    fn page(&mut self, no: i64) -> Result<Packet> {
        if !self.pages.contains_key(&no) {
            self.pages.insert(no, load_packet(self.connection, no)?);
        }
        Ok(self.pages[&no].clone())
    }
}

/// Replaces an owner's results, and deletes the packets that nothing has any more.
pub(crate) fn put(connection: &Connection, owner: Owner, tests: Option<&PackedTests>) -> Result<()> {
    let old = owner.packets(connection)?;
    let new = tests.iter().flat_map(|tests| tests.packets()).map(|packet| put_packet(connection, packet));
    let new = new.collect::<Result<Vec<i64>>>()?;
    if new == old {
        return Ok(());
    }
    let (is_of_job, no) = owner.key();
    connection.run("DELETE FROM test_results WHERE is_of_job = ? AND owner = ?", (is_of_job, no))?;
    for (position, packet) in (0u32..).zip(new) {
        connection.run("INSERT INTO test_results VALUES (?, ?, ?, ?)", (is_of_job, no, position, packet))?;
    }
    for packet in old {
        let sql =
            "DELETE FROM test_packets WHERE no = ?1 AND NOT EXISTS (SELECT 1 FROM test_results WHERE packet = ?1)";
        if connection.run(sql, [packet])? > 0 {
            delete_parts(connection, packet)?;
        }
    }
    Ok(())
}

/// Stores a packet unless it is there, and returns its number. A damaged copy is replaced.
fn put_packet(connection: &Connection, packet: &Packet) -> Result<i64> {
    let digest = packet.digest().to_bytes();
    let no = match connection.value("SELECT no FROM test_packets WHERE digest = ?", [digest])? {
        Some(no) => match load_packet(connection, no) {
            Err(CatalogueError::Damaged(_)) => delete_parts(connection, no).map(|()| no)?,
            intact => return intact.map(|_| no),
        },
        None => connection
            .run("INSERT INTO test_packets (digest) VALUES (?)", [digest])
            .map(|_| connection.last_insert_rowid())?,
    };
    let bytes = packet.bytes();
    let part_bytes = bytes.len().div_ceil(bytes.len().div_ceil(MAX_PART_BYTES));
    for (part, bytes) in (no * PARTS_PER_PACKET..).zip(bytes.chunks(part_bytes)) {
        connection.run("INSERT INTO test_packet_parts VALUES (?, ?)", (part, bytes))?;
    }
    Ok(no)
}

fn load_packet(connection: &Connection, no: i64) -> Result<Packet> {
    let sql = "SELECT bytes FROM test_packet_parts WHERE no >= ? AND no < ? ORDER BY no";
    let packet = Packet::new(connection.all(sql, parts_of(no), |row| row.get::<_, Vec<u8>>(0))?.concat());
    let digest = connection.value("SELECT digest FROM test_packets WHERE no = ?", [no])?;
    if digest == Some(packet.digest().to_bytes()) {
        Ok(packet)
    } else {
        Err(damaged("test results fail their checksum"))
    }
}

fn delete_parts(connection: &Connection, packet: i64) -> Result<()> {
    connection.run("DELETE FROM test_packet_parts WHERE no >= ? AND no < ?", parts_of(packet)).map(drop)
}

/// Returns the number of a packet's first part, and that of the next packet's.
fn parts_of(packet: i64) -> [i64; 2] {
    [packet, packet.saturating_add(1)].map(|no| no.saturating_mul(PARTS_PER_PACKET))
}
