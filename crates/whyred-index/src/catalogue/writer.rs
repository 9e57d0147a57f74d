//! The one connection that writes to the catalogue. Writes that wait for it together share a commit.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, TransactionBehavior};
use whyred_store::{GroupCommit, NewSegment, ReadChunk, SegmentId, StoreError, Stored, Write, records};

use super::sqlite::{BUSY_TIMEOUT, Result, Sql};
use super::tables::Tables;
use super::{entries, saved};

/// A write that waits for a commit, with the segment that was made from its bytes.
type Request = (Write, Option<NewSegment>);
type Reply = whyred_store::Result<Vec<Stored>>;

/// Runs the catalogue's write transactions, one at a time.
pub(crate) struct Writer {
    connection: Mutex<Connection>,
    group_commit: GroupCommit<Request, Reply>,
}

impl Writer {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { connection: Mutex::new(connection), group_commit: GroupCommit::default() }
    }

    /// Runs `work` in a transaction that changes nothing that a search sees.
    pub(crate) fn transact<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        transact(&mut self.connection.lock(), work)
    }

    /// Runs `work` in a transaction that starts a new generation.
    pub(crate) fn change_jobs<T>(&self, work: impl FnOnce(&mut Tables<'_>) -> Result<T>) -> Result<T> {
        self.transact(|connection| {
            let result = work(&mut Tables(connection))?;
            next_generation(connection)?;
            Ok(result)
        })
    }

    /// Commits a write, perhaps together with others. `read_chunk` reads from the segments that are already committed.
    pub(crate) fn publish(&self, write: Write, segment: Option<NewSegment>, read_chunk: ReadChunk<'_>) -> Reply {
        let commit = |connection: &mut MutexGuard<'_, Connection>, batch: Vec<Request>| {
            let new_segments = || batch.iter().flat_map(|(_, segment)| segment);
            let read_chunk =
                |digest| NewSegment::read_chunk(new_segments(), digest).unwrap_or_else(|| read_chunk(digest));
            match transact(connection, |connection| apply(connection, &batch, &read_chunk)) {
                Ok(replies) => replies.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(StoreError::from(error)); batch.len()],
            }
        };
        self.group_commit.submit((write, segment), || self.connection.lock(), commit)?
    }

    /// Moves the chunks of the `old` segments to the `new` ones, and forgets the old.
    pub(crate) fn replace_segments(&self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        self.change_jobs(|&mut Tables(connection)| {
            for segment in new {
                insert_segment(connection, segment, "UPDATE chunks SET segment = ?2, slot = ?3 WHERE digest = ?1")?;
            }
            for &id in old {
                connection.run("DELETE FROM segments WHERE id = ?", [id as i64])?;
            }
            Ok(())
        })
    }

    /// Frees the space of SQLite's write-ahead log and page cache, unless someone is reading or writing.
    pub(crate) fn release_space(&self) -> Result<()> {
        let Some(connection) = self.connection.try_lock() else { return Ok(()) };
        connection.execute_batch("PRAGMA shrink_memory")?;
        truncate_log(&connection, Duration::ZERO).map(drop)
    }

    /// Moves the write-ahead log into the database, and empties it. Returns false if a reader kept it past `timeout`.
    pub(crate) fn truncate_log(&self, timeout: Duration) -> Result<bool> {
        truncate_log(&self.connection.lock(), timeout)
    }

    /// Writes the whole catalogue anew if it comes from format 1, which did not overwrite the pages that it freed.
    pub(crate) fn vacuum_if_needed(&self) -> Result<()> {
        let connection = self.connection.lock();
        if connection.value("SELECT needs_vacuum FROM state", [])? == Some(true) {
            connection.execute_batch("VACUUM; UPDATE state SET needs_vacuum = 0")?;
        }
        Ok(())
    }
}

fn truncate_log(connection: &Connection, timeout: Duration) -> Result<bool> {
    connection.busy_timeout(timeout)?;
    let was_busy = connection.value::<bool>("PRAGMA wal_checkpoint(TRUNCATE)", []);
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(was_busy? == Some(false))
}

fn transact<T>(connection: &mut Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let result = work(&transaction)?;
    transaction.commit()?;
    Ok(result)
}

/// Applies a batch of writes, and returns the jobs of each write's records.
fn apply(connection: &Connection, batch: &[Request], read_chunk: ReadChunk<'_>) -> Result<Vec<Vec<Stored>>> {
    let changes_before = connection.total_changes();
    let mut replies = Vec::new();
    for (write, segment) in batch {
        if let Some(segment) = segment {
            // Of two uploads of the same log at once, the chunks of the first count.
            insert_segment(
                connection,
                segment,
                "INSERT OR IGNORE INTO chunks (digest, segment, slot) VALUES (?, ?, ?)",
            )?;
        }
        let tables = &mut Tables(connection);
        write.runs.iter().try_for_each(|run| tables.add_run(run))?;
        replies.push(records::store(tables, write.records_with_ids(), read_chunk)?);
    }
    if connection.total_changes() != changes_before {
        next_generation(connection)?;
    }
    // No snapshot shows key-value entries or saved queries, so they alone start no generation.
    for (write, _) in batch {
        write.appends.values().try_for_each(|append| entries::put(connection, &append.entries))?;
        entries::put(connection, &write.entries)?;
        saved::put(connection, &write.saved)?;
        for name in &write.removed_saved {
            saved::remove(connection, name)?;
        }
    }
    Ok(replies)
}

/// Lists a segment, and runs the statement `place_chunk` with the digest, the segment and the slot of each chunk.
fn insert_segment(connection: &Connection, new: &NewSegment, place_chunk: &str) -> Result<()> {
    let info = new.info;
    let id = info.id as i64;
    let slots = new.segment.digests().count() as i64;
    // A small write has no file. The catalogue holds its bytes.
    let (size, content) = if info.is_small { (0, Some(&**new.bytes)) } else { (info.size as i64, None) };
    let row = (id, info.raw_size as i64, info.is_large, slots, size, new.checksum, content);
    connection.run("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
    for (slot, digest) in (0u32..).zip(new.segment.digests()) {
        connection.run(place_chunk, (digest.to_bytes(), id, slot))?;
    }
    Ok(())
}

fn next_generation(connection: &Connection) -> Result<()> {
    connection.run("UPDATE state SET generation = generation + 1", []).map(drop)
}
