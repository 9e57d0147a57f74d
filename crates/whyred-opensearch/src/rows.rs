//! The catalogue's rows: their keys, and what each holds as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use whyred_model::{Diagnosis, Digest, JobId};
use whyred_store::ledger::{Handle, RecordNo};
use whyred_store::{JobNo, Result, SegmentId, StoreError};

/// Keys that start so can be listed. A mark holds its text, and a saved query itself.
pub(crate) const MARK: &str = "mark/";
pub(crate) const SAVED: &str = "saved/";
pub(crate) const COLUMN: &str = "column/";
pub(crate) const RUN: &str = "run/";
pub(crate) const PURGE: &str = "purge/";
/// Each holds the id of a segment with chunks that no row points to.
pub(crate) const TAINTED: &str = "tainted/";
/// Each holds the id of a segment that came before the records of some of its chunks.
pub(crate) const EARLY: &str = "early/";
const LISTED: [&str; 7] = [MARK, SAVED, COLUMN, RUN, PURGE, TAINTED, EARLY];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct JobState {
    /// None while it is retracted.
    pub(crate) id: Option<JobId>,
    pub(crate) members: Vec<RecordNo>,
    /// The commit that wrote its current version, or 0.
    pub(crate) born: u64,
    /// The commit that last changed its records or its diagnosis.
    pub(crate) changed: u64,
    /// The commit that last changed its records, or 0 if none has since the migration to format 2.
    #[serde(default)]
    pub(crate) published: u64,
    /// The commit that last made it stale, or 0 if it has been diagnosed since.
    pub(crate) stale_since: u64,
    /// The generation that its diagnosis was made from.
    pub(crate) examined: u64,
    pub(crate) diagnosis: Option<Diagnosis>,
    pub(crate) baselines: Vec<JobNo>,
    /// The jobs that have it among their baselines.
    pub(crate) dependants: BTreeSet<JobNo>,
    /// A checksum of its values in each column that its current version is in.
    pub(crate) columns: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ChunkState {
    pub(crate) segment: SegmentId,
    pub(crate) slot: u32,
    /// The records that name it.
    pub(crate) uses: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SegmentState {
    pub(crate) born: u64,
    pub(crate) is_pending: bool,
    /// The chunks whose rows point to it.
    pub(crate) chunks: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RunState {
    /// Each as JSON.
    pub(crate) facts: BTreeSet<String>,
    pub(crate) jobs: BTreeSet<JobNo>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ColumnState {
    pub(crate) jobs: u64,
    /// The commit that last changed it.
    pub(crate) changed: u64,
}

/// A removal whose text may still be there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Purge {
    /// The numbers of the jobs that no trace is to remain of.
    pub(crate) traceless: Vec<JobNo>,
}

/// It holds a `StoredRecord`.
pub(crate) fn record(no: RecordNo) -> String {
    format!("record/{no}")
}

/// It holds the number of a record.
pub(crate) fn handle(handle: Handle) -> String {
    match handle {
        Handle::Content(digest) => format!("content/{digest}"),
        Handle::Stream(name) => format!("stream/{name}"),
        Handle::Id(id) => format!("id/{id}"),
    }
}

/// It holds the numbers of the records that have the key.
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

pub(crate) fn saved(name: &str) -> String {
    format!("{SAVED}{}", name.to_ascii_lowercase())
}

/// The start that a listed key shares with its kind. Marks are of many kinds, so that one's changes leave others cached.
pub(crate) fn family(key: &str) -> Option<&str> {
    let start = LISTED.into_iter().find(|start| key.starts_with(start))?;
    let kind = key[start.len()..].find('/').filter(|_| start == MARK).map_or(0, |slash| slash + 1);
    Some(&key[..start.len() + kind])
}

/// A key may be longer than an id can be.
pub(crate) fn document_id(key: &str) -> String {
    if family(key).is_some() { Digest::of_bytes(key.as_bytes()).to_string() } else { key.to_owned() }
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a row is plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| StoreError::Damaged(format!("the catalogue's {key}: {error}")))
}
