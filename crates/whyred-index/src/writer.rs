//! The one connection that writes. Writes that wait for it together share a commit.

use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;
use whyred_store::{SegmentId, StoreError, Stored, Write};

use crate::catalogue::{BUSY_TIMEOUT, Result, Sql};
use crate::marks;
use crate::records::RecordWriter;
use crate::segments::NewSegment;

pub(crate) struct Writer {
    connection: Mutex<Connection>,
    waiting: Mutex<Vec<Waiting>>,
}

struct Waiting {
    segment: Option<NewSegment>,
    /// Without its segment.
    write: Write,
    reply: Sender<whyred_store::Result<Vec<Stored>>>,
}

impl Writer {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection: Mutex::new(connection), waiting: Mutex::default() }
    }

    pub(crate) fn transact<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        transact(&mut self.connection.lock(), work)
    }

    /// Whoever gets the connection commits for all who are waiting.
    pub(crate) fn publish(&self, segment: Option<NewSegment>, write: Write) -> whyred_store::Result<Vec<Stored>> {
        let (reply, answer) = mpsc::channel();
        self.waiting.lock().push(Waiting { segment, write, reply });
        let mut connection = self.connection.lock();
        if let Ok(result) = answer.try_recv() {
            return result;
        }
        let batch = std::mem::take(&mut *self.waiting.lock());
        let results = transact(&mut connection, |connection| apply(connection, &batch)).map_err(StoreError::from);
        for (index, write) in batch.into_iter().enumerate() {
            // The receiver is only gone if its thread panicked.
            _ = write.reply.send(results.as_ref().map(|results| results[index].clone()).map_err(StoreError::clone));
        }
        answer.recv().unwrap_or_else(|_| Err(StoreError::Failed("a shared commit was abandoned".to_owned())))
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

fn apply(connection: &Connection, batch: &[Waiting]) -> Result<Vec<Vec<Stored>>> {
    let changes_before = connection.total_changes();
    let mut records = RecordWriter::new(connection);
    let mut results = Vec::new();
    for Waiting { segment, write, .. } in batch {
        if let Some(segment) = segment {
            // Of two uploads of the same log at once, the first one's chunks count.
            insert_segment(
                connection,
                segment,
                "INSERT OR IGNORE INTO chunks (digest, segment, slot) VALUES (?, ?, ?)",
            )?;
        }
        write.runs.iter().try_for_each(|run| records.add_run(run))?;
        results.push(records.add_all(&write.records)?);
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
