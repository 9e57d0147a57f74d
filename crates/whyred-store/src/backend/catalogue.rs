//! The catalogue: the transactional part of a backend.

use std::collections::BTreeMap;

use whyred_model::{Digest, Facts, JobId, Record};

use crate::error::Result;
use crate::job_row::JobNo;
use crate::saved::SavedQuery;
use crate::segment_info::{NewSegment, SegmentId, SegmentInfo};
use crate::transaction::StoredRecord;
use crate::write::{Diagnoses, Erasure, Expired, Purge, Stored, Write};

/// Holds records, key-value entries and saved queries, and knows which segment has each chunk.
///
/// What a method wrote is durable and searchable when it returns. Repeating a write that failed is harmless.
pub trait Catalogue: Send + Sync {
    /// Commits a write together with the segment that was made from its bytes. Returns the job of each record, or
    /// None for the record of a stream that another process has appended to first.
    fn publish(&self, write: Write, segment: Option<NewSegment>) -> Result<Vec<Option<Stored>>>;

    /// Stores diagnoses. A job that has changed since they were made is passed over, and stays stale.
    fn put_diagnoses(&self, diagnoses: &Diagnoses) -> Result<()>;

    /// Removes jobs with all their records, notes that a purge is due, and returns how many jobs there were.
    ///
    /// Each job comes with a stamp, and is kept if it has changed since.
    fn remove_jobs(&self, jobs: &[(JobId, u64)], erasure: Erasure) -> Result<u64>;

    /// Removes those of the jobs that started before `cutoff` that can be dropped together at little cost, and notes
    /// that a purge is due. The time is in microseconds since 1970.
    fn drop_expired(&self, _cutoff: i64) -> Result<Expired> {
        Ok(Expired::default())
    }

    /// Drops the chunks that no record uses, and returns the removals that wait for a purge, if there are any.
    fn begin_purge(&self) -> Result<Option<Purge>>;

    /// Erases what the catalogue itself still holds of removed jobs, and notes that these removals are done.
    fn end_purge(&self, purge: &Purge) -> Result<()>;

    /// Moves the chunks of the `old` segments to the `new` ones, and retires the old.
    ///
    /// Fails with [`crate::StoreError::Outdated`] if another process has replaced one of them first.
    fn replace_segments(&self, old: &[SegmentId], new: &[NewSegment]) -> Result<()>;

    /// Lists segments, oldest first.
    fn segments(&self, selection: SegmentSelection) -> Result<Vec<SegmentInfo>>;

    /// Returns the slot and the digest of each chunk that the catalogue places in a segment, in the order of the slots.
    fn live_chunks(&self, segment: &SegmentInfo) -> Result<Vec<(u32, Digest)>>;

    /// Starts an empty set of pins for one ingestion.
    fn pin_chunks(&self) -> Box<dyn ChunkPins + '_>;

    /// Returns the current record of each stream, by the digest of the stream's name.
    fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Record>>>;

    /// Returns the current records of each job, oldest first.
    fn records(&self, jobs: &[JobNo]) -> Result<Vec<Vec<StoredRecord>>>;

    /// Returns all facts that were stored as [`Write::runs`].
    fn runs(&self) -> Result<Vec<Facts>>;

    /// Returns the key-value entries whose keys start with `prefix`.
    fn entries(&self, prefix: &str) -> Result<BTreeMap<String, String>>;

    /// Returns the value of the key-value entry under each key.
    fn entries_at(&self, keys: &[String]) -> Result<Vec<Option<String>>>;

    /// Returns the saved queries in the order of their names.
    fn saved_queries(&self) -> Result<Vec<SavedQuery>>;

    /// Returns the leases by which the processes that share this catalogue divide their tasks.
    ///
    /// Returns None if no other process can write to the catalogue.
    fn leases(&self) -> Option<&dyn Leases>;
}

/// Selects the segments that [`Catalogue::segments`] lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentSelection {
    All,
    /// The small writes, and the segments that are not large.
    Mergeable,
    /// The small writes. A shared catalogue may list them as this process last saw them.
    Small,
    /// The segments that hold a chunk which the catalogue no longer places there.
    WithDeadChunks,
}

/// Keeps the chunks that an ingestion counts on from being purged, until it is dropped.
pub trait ChunkPins: Send {
    /// Pins a chunk, and returns true if the ingestion need not bring it because the store has it.
    ///
    /// A catalogue that cannot keep a pinned chunk refuses the record that names it.
    fn pin(&mut self, digest: Digest) -> Result<bool>;

    /// Returns the number by which the ingestion's writes name it, if the catalogue needs to tell them from others.
    fn id(&self) -> Option<u64> {
        None
    }
}

/// Chooses one of the processes that share a store for each task.
pub trait Leases: Send + Sync {
    /// Returns true if this process is the one to do a task. It takes the task on if no other process has it.
    fn holds(&self, task: &str) -> bool;

    /// Leaves all tasks to other processes, for good.
    fn resign(&self);
}
