//! The one connection that writes. Writes that wait for it together share a commit.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;
use whyred_model::Digest;
use whyred_store::ledger::ReadChunk;
use whyred_store::{Queue, SegmentId, Stored, Write, ledger};

use crate::catalogue::{BUSY_TIMEOUT, Result, Sql};
use crate::marks;
use crate::records::RecordWriter;
use crate::segments::NewSegment;

pub(crate) struct Writer {
    connection: Mutex<Connection>,
    waiting: Queue<Waiting>,
}

struct Waiting {
    segment: Option<NewSegment>,
    /// Without its segment.
    write: Write,
}

impl Writer {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection: Mutex::new(connection), waiting: Queue::default() }
    }

    pub(crate) fn transact<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        transact(&mut self.connection.lock(), work)
    }

    /// `read_chunk` reads a chunk from the committed segments, or from the new ones that it is given.
    pub(crate) fn publish(
        &self,
        segment: Option<NewSegment>,
        write: Write,
        read_chunk: impl Fn(&[&NewSegment], Digest) -> whyred_store::Result<Vec<u8>>,
    ) -> whyred_store::Result<Vec<Stored>> {
        let commit = |connection: &mut MutexGuard<'_, Connection>, batch: &[Waiting]| {
            let new: Vec<&NewSegment> = batch.iter().flat_map(|waiting| &waiting.segment).collect();
            Ok(transact(connection, |connection| apply(connection, batch, &|digest| read_chunk(&new, digest)))?)
        };
        self.waiting.submit(Waiting { segment, write }, || self.connection.lock(), commit)
    }

    /// Gives back the room of SQLite's log and cache, unless someone is reading or writing.
    pub(crate) fn rest(&self) -> Result<()> {
        let Some(connection) = self.connection.try_lock() else { return Ok(()) };
        connection.execute_batch("PRAGMA shrink_memory")?;
        empty_log(&connection, Duration::ZERO).map(drop)
    }

    /// Whether the readers let go of the log in time.
    pub(crate) fn empty_log(&self, patience: Duration) -> Result<bool> {
        empty_log(&self.connection.lock(), patience)
    }

    /// Writes the catalogue anew, since pages keep bits of rows that have moved or gone.
    pub(crate) fn vacuum(&self) -> Result<()> {
        Ok(self.connection.lock().execute_batch("VACUUM")?)
    }

    /// Changes what is derived from the records.
    pub(crate) fn derive<T>(&self, work: impl FnOnce(&Connection, &mut RecordWriter<'_>) -> Result<T>) -> Result<T> {
        self.transact(|connection| {
            let mut records = RecordWriter::new(connection);
            let result = work(connection, &mut records)?;
            records.finish()?;
            next_generation(connection).map(|()| result)
        })
    }

    /// Moves the chunks of `old` to the segments that now hold them.
    pub(crate) fn replace(&self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        self.transact(|connection| {
            for segment in new {
                insert_segment(connection, segment, "UPDATE chunks SET segment = ?2, slot = ?3 WHERE digest = ?1")?;
            }
            for &id in old {
                connection.run("DELETE FROM segments WHERE id = ?", [id as i64])?;
            }
            next_generation(connection)
        })
    }
}

fn empty_log(connection: &Connection, patience: Duration) -> Result<bool> {
    connection.busy_timeout(patience)?;
    let was_busy = connection.value::<bool>("PRAGMA wal_checkpoint(TRUNCATE)", []);
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(was_busy? == Some(false))
}

fn transact<T>(connection: &mut Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let transaction = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    let result = work(&transaction)?;
    transaction.commit()?;
    Ok(result)
}

fn apply(
    connection: &Connection,
    batch: &[Waiting],
    read_chunk: ReadChunk<'_>,
) -> Result<Vec<whyred_store::Result<Vec<Stored>>>> {
    let changes_before = connection.total_changes();
    let mut records = RecordWriter::new(connection);
    let mut results = Vec::new();
    for Waiting { segment, write } in batch {
        if let Some(segment) = segment {
            // Of two uploads of the same log at once, the first one's chunks count.
            insert_segment(
                connection,
                segment,
                "INSERT OR IGNORE INTO chunks (digest, segment, slot) VALUES (?, ?, ?)",
            )?;
        }
        results.push(Ok(ledger::enter(&mut records, write, read_chunk)?));
    }
    records.finish()?;
    if connection.total_changes() != changes_before {
        next_generation(connection)?;
    }
    // No search sees marks, so they alone start no generation.
    batch.iter().try_for_each(|waiting| marks::put(connection, &waiting.write.marks))?;
    Ok(results)
}

/// `place_chunk` takes a chunk's digest, its segment and its slot.
fn insert_segment(connection: &Connection, segment: &NewSegment, place_chunk: &str) -> Result<()> {
    let id = segment.id as i64;
    connection.run(
        "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            id,
            segment.raw_size as i64,
            segment.is_large,
            segment.digests.len() as i64,
            segment.size as i64,
            segment.checksum,
            &segment.content,
        ),
    )?;
    for (slot, digest) in (0u32..).zip(&segment.digests) {
        connection.run(place_chunk, (digest.to_bytes(), id, slot))?;
    }
    Ok(())
}

fn next_generation(connection: &Connection) -> Result<()> {
    connection.run("UPDATE generation SET number = number + 1", []).map(drop)
}
