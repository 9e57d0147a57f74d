//! Keeps the job index in step with the catalogue, and gives each snapshot its view of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};
use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_store::{Result, StoreError};

use super::committed::{self, Committed};
use super::delta::Delta;
use super::view::View;
use super::writer::Writer;
use crate::catalogue::jobs::{forgotten_generation, generation};
use crate::catalogue::pool::{ReadTransaction, Readers};
use crate::catalogue::sqlite::{self, Sql};
use crate::catalogue::writer::Writer as CatalogueWriter;
use crate::files::{index_error, remove_folder, sync_folder};

pub(crate) const FOLDER_NAME: &str = "jobs.index";
/// A rebuild writes here, beside the live index.
const NEW_FOLDER_NAME: &str = "jobs.index.new";
/// Upkeep commits the delta once it has this many jobs, or as soon as the store is quiet.
const USUAL_DELTA: u64 = 256;
/// A writer that brings the delta to this many jobs commits it, which slows senders down and bounds memory.
const LARGEST_DELTA: usize = 4096;
/// tantivy does not always tell that an error was a full disk. With less space than this, any error counts as that.
const LITTLE_SPACE: u64 = 1 << 20;

/// Owns the job index of a data folder.
pub(crate) struct Indexer {
    data: PathBuf,
    readers: Arc<Readers>,
    catalogue: Arc<CatalogueWriter>,
    committed: Mutex<Arc<Committed>>,
    /// The newest delta that a snapshot has loaded.
    delta: Mutex<Arc<Delta>>,
    /// Held while the live index is written.
    writing: Mutex<()>,
    /// Held while a new index is built beside the live one.
    rebuilding: Mutex<()>,
    /// About how many jobs this process has changed since it last committed the delta.
    changes: AtomicUsize,
}

/// The committed index and a read transaction of the catalogue that go together.
pub(crate) struct Version {
    committed: Arc<Committed>,
    pub(crate) catalogue: ReadTransaction,
    pub(crate) generation: u64,
}

impl Indexer {
    /// Opens the job index. It builds the index anew if that is damaged, and catches up if it is far behind.
    pub(crate) fn open(data: &Path, readers: Arc<Readers>, catalogue: Arc<CatalogueWriter>) -> Result<Self> {
        let indexer = Self {
            data: data.to_owned(),
            readers,
            catalogue,
            committed: Mutex::default(),
            delta: Mutex::default(),
            writing: Mutex::default(),
            rebuilding: Mutex::default(),
            changes: AtomicUsize::new(0),
        };
        if data.join(NEW_FOLDER_NAME).exists() {
            remove_folder(&data.join(NEW_FOLDER_NAME))?;
        }
        let was_lost = match indexer.open_committed() {
            Ok(committed) => {
                indexer.publish(committed);
                false
            }
            Err(error) => {
                tracing::warn!(%error, "rebuilding the job index");
                remove_folder(&indexer.folder())?;
                true
            }
        };
        if was_lost || indexer.backlog()? >= LARGEST_DELTA as u64 {
            indexer.try_catch_up();
        }
        Ok(indexer)
    }

    /// Starts a read transaction at the latest commit.
    pub(crate) fn begin(&self) -> Result<Version> {
        loop {
            // The index is taken first, so that it is never ahead of the transaction.
            let committed = self.committed.lock().clone();
            let catalogue = self.readers.begin()?;
            let generation = generation(&catalogue)?;
            // A later commit of the index may have let the catalogue forget departed jobs that this one still has.
            if Arc::ptr_eq(&committed, &self.committed.lock()) {
                return Ok(Version { committed, catalogue, generation });
            }
        }
    }

    /// Returns the job index as a transaction sees it.
    pub(crate) fn view(&self, version: &Version) -> Result<View> {
        let span = (version.committed.generation, version.generation);
        // The lock is held while loading, so that snapshots of one generation share the work.
        let mut newest = self.delta.lock();
        let delta = match newest.span == span {
            true => newest.clone(),
            false => Arc::new(Delta::load(&version.catalogue, span, &newest)?),
        };
        if span.1 >= newest.span.1 {
            *newest = delta.clone();
        }
        Ok(View { committed: version.committed.clone(), delta })
    }

    /// Notes that a commit has changed about this many jobs, and commits the delta if that has made it too large.
    pub(crate) fn note_changes(&self, jobs: usize) {
        if self.changes.fetch_add(jobs, Ordering::Relaxed) + jobs >= LARGEST_DELTA {
            self.try_catch_up();
        }
    }

    /// Commits the delta if this process has changed any job, so that the next process starts without one.
    pub(crate) fn close(&self) {
        if self.changes.load(Ordering::Relaxed) > 0 {
            self.try_catch_up();
        }
    }

    /// Commits the delta if that is due and there is disk space for it.
    pub(crate) fn upkeep(&self, is_quiet: bool, available_space: u64) -> Result<()> {
        let Some(writing) = self.writing.try_lock() else { return Ok(()) };
        let is_due = self.backlog()? >= if is_quiet { 1 } else { USUAL_DELTA };
        if is_due && available_space >= 2 * LITTLE_SPACE { self.catch_up(&writing, None) } else { Ok(()) }
    }

    /// Commits the delta, and leaves no trace of these removed jobs in the files of the index.
    pub(crate) fn erase(&self, jobs: &RoaringBitmap) -> Result<()> {
        // A rebuild that began before the removal may have indexed the jobs.
        let rebuilding = self.rebuilding.lock();
        let writing = self.writing.lock();
        drop(rebuilding);
        remove_folder(&self.data.join(NEW_FOLDER_NAME))?;
        if self.committed.lock().segments.is_empty() {
            return self.drop_index(&writing);
        }
        self.catch_up(&writing, Some(jobs))?;
        Ok(sync_folder(&self.folder())?)
    }

    /// Builds a new index beside the live one, and then puts it in the live one's place.
    pub(crate) fn rebuild(&self) -> Result<()> {
        let _rebuilding = self.rebuilding.lock();
        let new_folder = self.data.join(NEW_FOLDER_NAME);
        let build = || {
            remove_folder(&new_folder)?;
            let mut writer = Writer::open(&new_folder)?;
            let reached = writer.catch_up(&*self.readers.begin()?, 0, &Delta::default())?;
            let _writing = self.writing.lock();
            writer.catch_up(&*self.readers.begin()?, reached, &Delta::default())?;
            writer.finish()?;
            let committed = Committed::open(&new_folder, &Committed::default()).map_err(index_error)?;
            // Open segments outlive their files. A crash here leaves no index, and the next start builds one.
            remove_folder(&self.folder())?;
            fs::rename(&new_folder, self.folder())?;
            self.publish(committed);
            Ok(())
        };
        build().inspect_err(|_| _ = remove_folder(&new_folder)).map_err(|error| self.as_full_disk(error))
    }

    /// Removes the index to free disk space. Returns false if there was none. Upkeep builds it again.
    pub(crate) fn give_up_space(&self) -> bool {
        let writing = self.writing.lock();
        self.folder().exists() && self.drop_index(&writing).is_ok()
    }

    /// Reads the files of the index, and fails if one is damaged.
    pub(crate) fn verify(&self) -> Result<()> {
        let _writing = self.writing.lock();
        committed::verify(&self.folder()).map_err(index_error)
    }

    pub(crate) fn disk_bytes(&self) -> u64 {
        self.committed.lock().disk_bytes
    }

    fn folder(&self) -> PathBuf {
        self.data.join(FOLDER_NAME)
    }

    /// Opens the index on disk, and fails if it is damaged or does not belong to this catalogue.
    fn open_committed(&self) -> Result<Committed> {
        let folder = self.folder();
        // tantivy does not check what it reads, so a damaged file would give wrong answers and no error.
        committed::verify(&folder).map_err(index_error)?;
        let committed = Committed::open(&folder, &Committed::default()).map_err(index_error)?;
        let catalogue = self.readers.begin()?;
        let possible = forgotten_generation(&catalogue)?..=generation(&catalogue)?;
        if committed.segments.is_empty() && committed.generation == 0 || possible.contains(&committed.generation) {
            Ok(committed)
        } else {
            Err(StoreError::Damaged(format!("{FOLDER_NAME} belongs to another catalogue")))
        }
    }

    /// Counts the jobs of the delta, up to the largest number that matters.
    fn backlog(&self) -> Result<u64> {
        let since = self.committed.lock().generation as i64;
        let sql = "SELECT count(*) FROM (
            SELECT 1 FROM jobs WHERE changed > ?1 UNION ALL SELECT 1 FROM departed WHERE changed > ?1 LIMIT ?2)";
        Ok(self.readers.begin()?.value::<i64>(sql, [since, LARGEST_DELTA as i64])?.unwrap_or_default() as u64)
    }

    /// Commits the delta, unless another thread is writing the index. A failure loses nothing, so it is only logged.
    fn try_catch_up(&self) {
        if let Some(writing) = self.writing.try_lock()
            && let Err(error) = self.catch_up(&writing, None)
        {
            tracing::debug!(%error, "cannot update the job index");
        }
    }

    /// Commits the delta, and then rewrites the segments that still hold the `erased` jobs.
    fn catch_up(&self, _writing: &MutexGuard<'_, ()>, erased: Option<&RoaringBitmap>) -> Result<()> {
        self.changes.store(0, Ordering::Relaxed);
        let folder = self.folder();
        let before = self.committed.lock().clone();
        let delta = self.delta.lock().clone();
        let write = || {
            let mut writer = Writer::open(&folder)?;
            writer.catch_up(&*self.readers.begin()?, before.generation, &delta)?;
            if let Some(jobs) = erased {
                writer.erase(jobs)?;
            }
            writer.finish()?;
            Committed::open(&folder, &before).map_err(index_error)
        };
        let committed = write().map_err(|error| self.as_full_disk(error))?;
        let reached = committed.generation;
        self.publish(committed);
        // A rebuild still has to learn of the jobs that depart while it runs.
        if self.rebuilding.is_locked() {
            return Ok(());
        }
        Ok(self.catalogue.transact(|connection| forget_departed(connection, reached))?)
    }

    fn drop_index(&self, _writing: &MutexGuard<'_, ()>) -> Result<()> {
        self.publish(Committed::default());
        Ok(remove_folder(&self.folder())?)
    }

    /// Makes later snapshots use this commit of the index.
    fn publish(&self, committed: Committed) {
        *self.committed.lock() = Arc::new(committed);
        *self.delta.lock() = Arc::default();
    }

    fn as_full_disk(&self, error: StoreError) -> StoreError {
        let is_full = fs4::available_space(&self.data).is_ok_and(|space| space < LITTLE_SPACE);
        if is_full { StoreError::Full } else { error }
    }
}

/// Drops the rows of the jobs that departed up to a generation which the index has reached.
fn forget_departed(connection: &Connection, reached: u64) -> sqlite::Result<()> {
    if connection.run("DELETE FROM departed WHERE changed <= ?", [reached as i64])? > 0 {
        connection.run("UPDATE state SET forgotten = ?", [reached as i64])?;
    }
    Ok(())
}
