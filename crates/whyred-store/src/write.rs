//! The changes that a commit can make, and what it reports back.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Diagnosis, Digest, Facts, JobId, PackedTests, Packet, Record};

use crate::job_row::JobNo;
use crate::saved::SavedQuery;
use crate::segment::FinishedSegment;

/// Changes to a store. On a data folder they happen together or not at all. On a cluster each job changes by itself,
/// and the entries and saved queries follow once all jobs are durable.
#[derive(Default)]
pub struct Write {
    /// A segment with every chunk of the records that the store lacks.
    pub segment: Option<FinishedSegment>,
    /// The record of a stream replaces the stream's last record, and frees the chunks that it no longer names.
    pub records: Vec<Record>,
    /// The ids that records had in the store that they are copied from, by their positions in `records`.
    pub ids: BTreeMap<usize, JobId>,
    /// What goes with the record of each stream, by the digest of the stream's name.
    pub appends: BTreeMap<Digest, StreamAppend>,
    /// The [`crate::ChunkPins::id`] of the ingestion, if later writes may name the chunks of this one.
    pub ingestion: Option<u64>,
    /// Facts about runs. Each applies to all jobs with its `provider_run_id`, whenever those arrive.
    pub runs: Vec<Facts>,
    pub entries: Entries,
    /// Saved queries to store, each in place of the one with the same name.
    pub saved: Vec<SavedQuery>,
    /// The names of saved queries to remove.
    pub removed_saved: Vec<String>,
}

impl Write {
    /// Returns each record with the id that it had in the store that it is copied from.
    pub fn records_with_ids(&self) -> impl Iterator<Item = (&Record, Option<JobId>)> {
        self.records.iter().enumerate().map(|(position, record)| (record, self.ids.get(&position).copied()))
    }
}

/// The conditions of an append to a stream.
#[derive(Default)]
pub struct StreamAppend {
    /// The digest of the record that the stream must still have. Only a shared store checks it.
    pub expected: Option<Digest>,
    /// The entries, such as receipts, that take effect if and only if the append does.
    pub entries: Entries,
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
    /// In the last batch, the stale jobs of the snapshot that needed no diagnosis, each with its stamp there.
    pub needless: Vec<(JobNo, u64)>,
}

/// The outcome of diagnosing one job.
pub struct Diagnosed {
    pub no: JobNo,
    /// The job's stamp in the snapshot that the diagnosis was made from.
    pub changed: u64,
    /// The jobs that this job was compared with. A change to one of them makes this job stale.
    pub baselines: Vec<JobNo>,
    /// None if the job shows no failure.
    pub diagnosis: Option<Diagnosis>,
    /// None if nothing shows that the job ran tests.
    pub tests: Option<PackedTests>,
    /// The lists of the versions that the job ran with.
    pub versions: Vec<Packet>,
}

/// How thoroughly removed jobs are erased.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Erasure {
    /// Their disk space is freed.
    Space = 1,
    /// No file keeps a trace of their text.
    Traces = 2,
}

/// The jobs that [`crate::Catalogue::drop_expired`] has removed.
#[derive(Default)]
pub struct Expired {
    pub jobs: u64,
    /// The digests of the names of those of their streams that have receipts.
    pub streams: Vec<Digest>,
}

/// The removals whose text may still be stored.
pub struct Purge {
    /// The ids under which the catalogue lists the removals. A removal that must be purged again is left out.
    pub removals: Vec<u64>,
    /// Every number that a job has had of which no trace may remain.
    pub traceless: RoaringBitmap,
}
