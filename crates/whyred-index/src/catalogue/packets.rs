//! Reads and writes packets: the test results of jobs and of reports, and the versions of jobs.
//! `packet_tables.sql` describes the tables.

use foldhash::HashMap;
use rusqlite::Connection;
use whyred_model::{PackedTests, Packet};
use whyred_store::{JobNo, RecordNo};

use super::sqlite::{CatalogueError, Result, Sql, damaged};

/// A part is at most this long. Parts of one packet are equally long, so that no short one is left over.
const MAX_PART_BYTES: usize = 400;
const PARTS_PER_PACKET: i64 = 1 << 16;

/// Says whose packets these are.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Record(RecordNo),
    TestsOfJob(JobNo),
    VersionsOfJob(JobNo),
}

/// Loads packets. It reads each page of names and each list of versions once, however many jobs have it.
pub(crate) struct Loader<'a> {
    connection: &'a Connection,
    pages: HashMap<i64, Packet>,
}

impl Owner {
    /// Returns the values of the columns `kind` and `owner`.
    fn key(self) -> (u8, u32) {
        match self {
            Self::Record(no) => (0, no),
            Self::TestsOfJob(no) => (1, no),
            Self::VersionsOfJob(no) => (2, no),
        }
    }

    fn packets(self, connection: &Connection) -> Result<Vec<i64>> {
        let sql = "SELECT packet FROM packet_uses WHERE kind = ? AND owner = ? ORDER BY position";
        connection.all(sql, self.key(), |row| row.get(0))
    }
}

impl<'a> Loader<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self { connection, pages: HashMap::default() }
    }

    pub(crate) fn tests(&mut self, owner: Owner) -> Result<Option<PackedTests>> {
        let numbers = owner.packets(self.connection)?;
        let Some((&columns, pages)) = numbers.split_first() else { return Ok(None) };
        let pages = pages.iter().map(|&no| self.page(no)).collect::<Result<_>>()?;
        Ok(Some(PackedTests { columns: load_packet(self.connection, columns)?, pages }))
    }

    pub(crate) fn versions(&mut self, job: JobNo) -> Result<Vec<Packet>> {
        Owner::VersionsOfJob(job).packets(self.connection)?.into_iter().map(|no| self.page(no)).collect()
    }

    fn page(&mut self, no: i64) -> Result<Packet> {
        if !self.pages.contains_key(&no) {
            self.pages.insert(no, load_packet(self.connection, no)?);
        }
        Ok(self.pages[&no].clone())
    }
}

/// Replaces an owner's test results.
pub(crate) fn put_tests(connection: &Connection, owner: Owner, tests: Option<&PackedTests>) -> Result<()> {
    put(connection, owner, tests.into_iter().flat_map(PackedTests::packets))
}

/// Replaces an owner's packets, and deletes those that nothing has any more.
pub(crate) fn put<'p>(
    connection: &Connection,
    owner: Owner,
    packets: impl IntoIterator<Item = &'p Packet>,
) -> Result<()> {
    let old = owner.packets(connection)?;
    let new = packets.into_iter().map(|packet| put_packet(connection, packet));
    let new = new.collect::<Result<Vec<i64>>>()?;
    if new == old {
        return Ok(());
    }
    let (kind, no) = owner.key();
    connection.run("DELETE FROM packet_uses WHERE kind = ? AND owner = ?", (kind, no))?;
    for (position, packet) in (0u32..).zip(new) {
        connection.run("INSERT INTO packet_uses VALUES (?, ?, ?, ?)", (kind, no, position, packet))?;
    }
    for packet in old {
        let sql = "DELETE FROM packets WHERE no = ?1 AND NOT EXISTS (SELECT 1 FROM packet_uses WHERE packet = ?1)";
        if connection.run(sql, [packet])? > 0 {
            delete_parts(connection, packet)?;
        }
    }
    Ok(())
}

/// Stores a packet unless it is there, and returns its number. A damaged copy is replaced.
fn put_packet(connection: &Connection, packet: &Packet) -> Result<i64> {
    let digest = packet.digest().to_bytes();
    let no = match connection.value("SELECT no FROM packets WHERE digest = ?", [digest])? {
        Some(no) => match load_packet(connection, no) {
            Err(CatalogueError::Damaged(_)) => delete_parts(connection, no).map(|()| no)?,
            intact => return intact.map(|_| no),
        },
        None => connection
            .run("INSERT INTO packets (digest) VALUES (?)", [digest])
            .map(|_| connection.last_insert_rowid())?,
    };
    let bytes = packet.bytes();
    let part_bytes = bytes.len().div_ceil(bytes.len().div_ceil(MAX_PART_BYTES));
    for (part, bytes) in (no * PARTS_PER_PACKET..).zip(bytes.chunks(part_bytes)) {
        connection.run("INSERT INTO packet_parts VALUES (?, ?)", (part, bytes))?;
    }
    Ok(no)
}

fn load_packet(connection: &Connection, no: i64) -> Result<Packet> {
    let sql = "SELECT bytes FROM packet_parts WHERE no >= ? AND no < ? ORDER BY no";
    let packet = Packet::new(connection.all(sql, parts_of(no), |row| row.get::<_, Vec<u8>>(0))?.concat());
    let digest = connection.value("SELECT digest FROM packets WHERE no = ?", [no])?;
    if digest == Some(packet.digest().to_bytes()) {
        Ok(packet)
    } else {
        Err(damaged("test results or versions fail their checksum"))
    }
}

fn delete_parts(connection: &Connection, packet: i64) -> Result<()> {
    connection.run("DELETE FROM packet_parts WHERE no >= ? AND no < ?", parts_of(packet)).map(drop)
}

/// Returns the number of a packet's first part, and that of the next packet's.
fn parts_of(packet: i64) -> [i64; 2] {
    [packet, packet.saturating_add(1)].map(|no| no.saturating_mul(PARTS_PER_PACKET))
}
