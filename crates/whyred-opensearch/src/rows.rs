//! Defines the keys of the catalogue's rows, and the JSON that each row holds. Keys and field names are part of the
//! stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use whyred_model::{Diagnosis, Digest, JobId};
use whyred_store::{JobNo, Result, SegmentId, StoreError};
use whyred_store::{RecordNo, UniqueKey};

/// The prefix of the key-value entries. Each row holds the entry's value as plain text.
pub(crate) const ENTRY: &str = "mark/";
pub(crate) const SAVED: &str = "saved/";
pub(crate) const COLUMN: &str = "column/";
pub(crate) const RUN: &str = "run/";
pub(crate) const PURGE: &str = "purge/";
/// Each row with this prefix holds the id of a segment with chunks that no row points to.
pub(crate) const WITH_DEAD_CHUNKS: &str = "tainted/";
/// Each row with this prefix holds the id of a segment that was published before the records of some of its chunks.
pub(crate) const WITH_UNUSED_CHUNKS: &str = "early/";
/// Rows whose keys start with one of these prefixes can be listed.
const LISTED: [&str; 7] = [ENTRY, SAVED, COLUMN, RUN, PURGE, WITH_DEAD_CHUNKS, WITH_UNUSED_CHUNKS];

/// The row of a job.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct JobState {
    /// The job's id, or None while the job is retracted.
    pub(crate) id: Option<JobId>,
    /// The records that the job is merged from.
    pub(crate) members: Vec<RecordNo>,
    /// The commit that wrote the job's current version, or 0 if it has none.
    pub(crate) born: u64,
    /// The commit that last changed its records or its diagnosis.
    pub(crate) changed: u64,
    /// The commit that last changed its records, or 0 if none has since the migration to format 2.
    #[serde(default)]
    pub(crate) published: u64,
    /// The commit that last made it stale, or 0 if it has been diagnosed since.
    pub(crate) stale_since: u64,
    /// The generation from which the job's diagnosis was made.
    pub(crate) examined: u64,
    pub(crate) diagnosis: Option<Diagnosis>,
    /// The jobs that this job was compared with for its diagnosis.
    pub(crate) baselines: Vec<JobNo>,
    /// The jobs that have this job among their baselines.
    pub(crate) dependants: BTreeSet<JobNo>,
    /// A checksum of the job's values in each of its columns.
    pub(crate) columns: BTreeMap<String, u64>,
}

/// The row of a chunk, which says where the chunk is stored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ChunkState {
    pub(crate) segment: SegmentId,
    pub(crate) slot: u32,
    /// The number of records that refer to the chunk.
    pub(crate) uses: i64,
}

/// The row of a live segment.
#[derive(Serialize, Deserialize)]
pub(crate) struct SegmentState {
    pub(crate) born: u64,
    /// True for a small segment that waits for compaction.
    pub(crate) is_pending: bool,
    /// The number of chunks whose rows point to this segment.
    pub(crate) chunks: usize,
}

/// The row of a CI run.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RunState {
    /// Each set of facts that has been stored about the run, as JSON.
    pub(crate) facts: BTreeSet<String>,
    pub(crate) jobs: BTreeSet<JobNo>,
}

/// The row of a column, which counts the jobs that have the column.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ColumnState {
    pub(crate) jobs: u64,
    /// The commit that last changed the column.
    pub(crate) changed: u64,
}

/// The row of a removal whose text has not been purged yet.
#[derive(Serialize, Deserialize)]
pub(crate) struct Removal {
    /// The numbers of the jobs that no trace is to remain of.
    pub(crate) traceless: Vec<JobNo>,
}

/// Returns the key of the row that holds a `StoredRecord`.
pub(crate) fn record(no: RecordNo) -> String {
    format!("record/{no}")
}

/// Returns the key of the row that holds the number of the record with this unique key.
pub(crate) fn unique_key(key: UniqueKey) -> String {
    match key {
        UniqueKey::Content(digest) => format!("content/{digest}"),
        UniqueKey::Stream(name) => format!("stream/{name}"),
        UniqueKey::Id(id) => format!("id/{id}"),
    }
}

/// Returns the key of the row that holds the numbers of the records which share this key.
pub(crate) fn holders(key: Digest) -> String {
    format!("key/{key}")
}

pub(crate) fn job(no: JobNo) -> String {
    format!("job/{no}")
}

pub(crate) fn chunk(digest: Digest) -> String {
    format!("chunk/{digest}")
}

pub(crate) fn segment(id: SegmentId) -> String {
    format!("segment/{id}")
}

pub(crate) fn run(provider_id: &str) -> String {
    format!("{RUN}{provider_id}")
}

/// Returns the key of the row of a key-value entry.
pub(crate) fn entry(key: &str) -> String {
    format!("{ENTRY}{key}")
}

/// Returns the key of the [`Removal`] that a commit has made.
pub(crate) fn removal(commit: u64) -> String {
    format!("{PURGE}{commit}")
}

pub(crate) fn saved(name: &str) -> String {
    format!("{SAVED}{}", name.to_ascii_lowercase())
}

/// Returns the prefix under which changes to a row are tracked, or None if the row cannot be listed.
///
/// Key-value entries have a family for each first path component, so a change to one kind leaves the other listings
/// cached.
pub(crate) fn family(key: &str) -> Option<&str> {
    let start = LISTED.into_iter().find(|start| key.starts_with(start))?;
    if start != ENTRY {
        return Some(start);
    }
    let kind = key[start.len()..].find('/').map_or(0, |slash| slash + 1);
    Some(&key[..start.len() + kind])
}

/// Returns the id of a row's document. Listed keys are hashed, because they can be longer than OpenSearch allows an id
/// to be.
pub(crate) fn document_id(key: &str) -> String {
    if family(key).is_some() { Digest::of_bytes(key.as_bytes()).to_string() } else { key.to_owned() }
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a row is plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| StoreError::Damaged(format!("the catalogue's {key}: {error}")))
}
