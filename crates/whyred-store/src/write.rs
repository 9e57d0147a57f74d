//! The changes that a commit can make, and what it reports back.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Diagnosis, Digest, Facts, JobId, Record};

use crate::job_row::JobNo;
use crate::saved::SavedQuery;

/// Changes that become durable and searchable together, or not at all.
#[derive(Default)]
pub struct Write {
    /// The bytes from [`crate::SegmentWriter::finish`]. They hold every chunk of the records that the store lacks.
    pub segment: Option<Vec<u8>>,
    /// The record of a stream replaces the stream's last record, and frees the chunks that it no longer names.
    pub records: Vec<Record>,
    /// The ids that records had in the store that they are copied from, by their positions in `records`.
    pub ids: BTreeMap<usize, JobId>,
    /// The digest of the record that each of these streams must still have. Only a shared store checks them.
    pub expected: Vec<(Digest, Option<Digest>)>,
    /// Facts about runs. Each applies to all jobs with its `provider_run_id`, whenever those arrive.
    pub runs: Vec<Facts>,
    pub entries: Entries,
    /// Saved queries to store, each in place of the one with the same name.
    pub saved: Vec<SavedQuery>,
    /// The names of saved queries to remove.
    pub removed_saved: Vec<String>,
}

/// Changes to the key-value entries, which hold checkpoints, tokens and the states of alerts. None removes an entry.
pub type Entries = BTreeMap<String, Option<String>>;

/// The job that a record became, or joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Stored {
    pub id: JobId,
    pub change: Change,
    /// What the sender may not expect, each as the rest of a sentence that starts with the job.
    /// The reply has them among its file's warnings.
    #[serde(skip)]
    pub notes: Vec<String>,
}

/// What storing a record did to its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Unchanged,
    /// The record joined a job that was there.
    Merged,
    Added,
}

/// A batch of diagnoses to store.
pub struct Diagnoses {
    pub jobs: Vec<Diagnosed>,
    /// The jobs that could not be read. They become stale or stay so, and are tried again.
    pub unread: Vec<JobNo>,
    /// The generation of the snapshot that the diagnoses were made from.
    pub as_of: u64,
    /// True for the last batch: every job that was stale in the snapshot has now been dealt with.
    pub are_last: bool,
}

/// The outcome of diagnosing one job.
pub struct Diagnosed {
    pub no: JobNo,
    /// The jobs that this job was compared with. A change to one of them makes this job stale.
    pub baselines: Vec<JobNo>,
    /// None if the job shows no failure.
    pub diagnosis: Option<Diagnosis>,
}

/// How thoroughly removed jobs are erased.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Erasure {
    /// Their disk space is freed.
    Space = 1,
    /// No file keeps a trace of their text.
    Traces = 2,
}

/// The removals whose text may still be stored.
pub struct Purge {
    /// The ids under which the catalogue lists the removals. A removal that must be purged again is left out.
    pub removals: Vec<u64>,
    /// Every number that a job has had of which no trace may remain.
    pub traceless: RoaringBitmap,
}
