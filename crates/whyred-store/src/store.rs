//! A store: one backend, with the compactor and the purger that keep it in shape.

use std::io;

use whyred_model::{Digest, JobId, Record};

use crate::backend::{Backend, Catalogue, SegmentSelection};
use crate::compactor::{Compactor, store_segment};
use crate::error::{Result, StoreError};
use crate::health::{Checked, Usage};
use crate::merge_policy::MAX_SMALL_WRITES;
use crate::purger::Purger;
use crate::segment_info::SMALL_WRITE;
use crate::snapshot::Snapshot;
use crate::write::{Entries, Erasure, Stored, Write};

/// Stores jobs and their logs. It behaves alike on every backend, and all its methods block.
pub struct Store {
    backend: Box<dyn Backend>,
    compactor: Compactor,
    purger: Purger,
}

impl Store {
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self { backend: Box::new(backend), compactor: Compactor::default(), purger: Purger::default() }
    }

    /// Returns the catalogue, for reading records, key-value entries and saved queries.
    pub fn catalogue(&self) -> &dyn Catalogue {
        &*self.backend
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Returns a snapshot of all jobs at the latest commit.
    pub fn snapshot(&self) -> Result<Snapshot<'_>> {
        Ok(Snapshot::new(self.backend.reader()?))
    }

    /// Makes a write durable and searchable. Returns the job of each record.
    pub fn commit(&self, write: Write) -> Result<Vec<Stored>> {
        self.commit_appends(write)?.into_iter().map(|stored| stored.ok_or(StoreError::Outdated)).collect()
    }

    /// Does what [`Self::commit`] does, but leaves out the streams that another process has appended to first. Their
    /// records get None.
    pub fn commit_appends(&self, mut write: Write) -> Result<Vec<Option<Stored>>> {
        let backend = &*self.backend;
        let finished = write.segment.take();
        if finished.is_some() && backend.segments(SegmentSelection::Small)?.len() >= MAX_SMALL_WRITES {
            self.compactor.compact(backend)?;
        }
        if finished.is_some() || !write.records.is_empty() {
            backend.ensure_space(finished.as_ref().map_or(0, |finished| finished.bytes.len() as u64))?;
        }
        let segment = finished.map(|finished| store_segment(backend, finished, SMALL_WRITE)).transpose()?;
        backend.publish(write, segment)
    }

    /// Commits changes to key-value entries, if there are any.
    pub fn put_entries(&self, entries: Entries) -> Result<()> {
        if !entries.is_empty() {
            self.commit(Write { entries, ..Write::default() })?;
        }
        Ok(())
    }

    /// Returns the current record of a stream, by the digest of its name.
    pub fn stream(&self, name: Digest) -> Result<Option<Record>> {
        Ok(self.backend.streams(&[name])?.pop().flatten())
    }

    /// Reads the raw bytes of a chunk of log.
    pub fn read_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        self.backend.read_chunk(digest)
    }

    /// Fails with [`crate::StoreError::Full`] while there is no disk space for new logs.
    pub fn ensure_space(&self) -> Result<()> {
        self.backend.ensure_space(0)
    }

    /// Removes jobs from searches, and returns how many there were.
    ///
    /// Each job comes with a stamp, and is kept if it has changed since. The text of the others stays on disk until
    /// [`Self::purge`], which [`Self::upkeep`] calls if nobody else has.
    pub fn remove(&self, jobs: &[(JobId, u64)], erasure: Erasure) -> Result<u64> {
        self.purger.remove(&*self.backend, &self.compactor, jobs, erasure)
    }

    /// Erases the text of every job that has been removed so far.
    pub fn purge(&self) -> Result<()> {
        self.purger.purge(&*self.backend, &self.compactor)
    }

    /// Frees what this process has cached and no longer uses. Unlike upkeep, this is every daemon's own task.
    pub fn release_unused_memory(&self) {
        self.backend.release_unused_memory();
    }

    /// Does the periodic work that is due: an unfinished purge, compaction, and the backend's own upkeep.
    pub fn upkeep(&self) -> Result<()> {
        let purged = self.purger.retry(&*self.backend, &self.compactor);
        let compacted = self.compactor.compact(&*self.backend);
        compacted.and(self.backend.upkeep()).and(purged)
    }

    /// Builds everything that is derived anew, while reads and writes go on. Every diagnosis becomes stale.
    pub fn reindex(&self) -> Result<()> {
        self.backend.rebuild()
    }

    /// Reads all that is stored, and reports what is damaged.
    pub fn check(&self) -> Result<Checked> {
        self.backend.check()
    }

    /// Writes a backup of the store as it is at one commit.
    pub fn back_up(&self, to: &mut dyn io::Write) -> Result<()> {
        self.backend.back_up(to)
    }

    /// Returns the space that the store takes. The sizes of the logs are left at 0, since a snapshot has them.
    pub fn usage(&self) -> Result<Usage> {
        self.backend.usage()
    }

    /// Returns true if other processes write to the store too.
    pub fn is_shared(&self) -> bool {
        self.backend.leases().is_some()
    }

    /// Returns true if this process is the one to do a task. It takes the task on if no other process has it.
    pub fn holds_lease(&self, task: &str) -> bool {
        self.backend.leases().is_none_or(|leases| leases.holds(task))
    }

    /// Leaves all tasks to other processes, for good.
    pub fn resign(&self) {
        if let Some(leases) = self.backend.leases() {
            leases.resign();
        }
    }
}
