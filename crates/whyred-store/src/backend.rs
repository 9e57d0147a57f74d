//! What a backend supplies: a catalogue, segments, and candidate blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::{MultiOps, RoaringBitmap};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Diagnosis, Digest, Facts, Job, JobId, Record};
use whyred_query::{Filter, Needs};

use crate::{Deadline, JobNo, Result, Roster, SavedQuery, Segment, SegmentId, StoredRecord, Undiagnosed};

pub trait Backend: Send + Sync {
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>>;

    /// For one ingestion.
    fn claim(&self) -> Box<dyn Claim + '_>;

    /// Fails with [`crate::StoreError::Full`] while there is no room for new logs.
    fn ensure_room(&self) -> Result<()>;

    fn raw_chunk(&self, digest: Digest) -> Result<Vec<u8>>;

    /// The records of the streams whose names have these digests.
    fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Record>>>;

    fn stream(&self, name: Digest) -> Result<Option<Record>> {
        Ok(self.streams(&[name])?.pop().flatten())
    }

    /// The records that each of these jobs has now, oldest first.
    fn records(&self, jobs: &[JobNo]) -> Result<Vec<Vec<StoredRecord>>>;

    /// All that came as [`Write::runs`].
    fn runs(&self) -> Result<Vec<Facts>>;

    /// The marks whose keys start so.
    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>>;

    /// The value of the mark under each of these keys.
    fn marks_at(&self, keys: &[String]) -> Result<Vec<Option<String>>>;

    /// Makes all of `write` durable and searchable, or none of it. Gives each record's job.
    fn commit(&self, write: Write) -> Result<Vec<Stored>>;

    /// A job that has changed since `diagnoses` were made is passed over, and stays stale.
    fn put_diagnoses(&self, diagnoses: Diagnoses) -> Result<()>;

    /// Builds every index anew, merges every job anew from its records, and makes it stale.
    fn rederive(&self) -> Result<()>;

    /// Removes these jobs with all their records, and gives how many there were. A job that has changed since the
    /// generation `as_of` is spared. Their text stays on disk until [`Self::purge`], which [`Self::tidy`] calls if
    /// nobody else has.
    fn remove(&self, jobs: &[JobId], as_of: u64, erasure: Erasure) -> Result<u64>;

    fn purge(&self) -> Result<()>;

    /// Reads all that is stored.
    fn check(&self) -> Result<Checked>;

    /// Writes the store as it is at one commit.
    fn back_up(&self, to: &mut dyn std::io::Write) -> Result<()>;

    /// The bytes that it takes once nothing is under way.
    fn settled_size(&self) -> Result<u64>;

    /// Folds small writes and small segments into larger ones, as far as that is due.
    fn tidy(&self) -> Result<()>;

    fn usage(&self) -> Result<Usage>;

    /// In the order of their names.
    fn saved_queries(&self) -> Result<Vec<SavedQuery>>;

    /// Stores all of them or none, replacing those of the same name.
    fn put_saved(&self, queries: &[SavedQuery]) -> Result<()>;

    fn remove_saved(&self, name: &str) -> Result<()>;

    /// Other processes write to it too.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether this process is the one to do the task of this name. It takes the task on if no other has it.
    fn holds_lease(&self, _task: &str) -> bool {
        true
    }

    /// Leaves all tasks to others, for good.
    fn resign(&self) {}
}

/// Keeps the chunks that an ingestion counts on from being purged.
pub trait Claim: Send {
    /// Whether the backend has the chunk. If it cannot keep it while the claim lasts, it refuses the record that names it.
    fn has_chunk(&mut self, digest: Digest) -> Result<bool>;
}

/// What a removal is for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Erasure {
    /// The room is to be free again.
    Space = 1,
    /// No file is to have a trace of the text.
    Traces = 2,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Checked {
    pub jobs: u64,
    pub segments: u64,
    /// Empty if all is well.
    pub damage: Vec<Damage>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Damage {
    /// Its path in the data folder or the bucket, or the name of an index.
    pub file: String,
    pub detail: String,
    pub remedy: Remedy,
    /// Those whose logs cannot be read in full.
    pub jobs: Vec<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Remedy {
    /// It is derived data.
    Reindex,
    /// It takes a backup, or the original logs.
    Restore,
}

impl Damage {
    pub fn new(file: String, detail: String, remedy: Remedy, jobs: Vec<JobId>) -> Self {
        Self { file, detail, remedy, jobs }
    }
}

/// The store as it was at one commit.
pub trait Snapshot {
    /// Rises with each commit.
    fn generation(&self) -> u64;

    /// The jobs that have changed since diagnoses were last brought up to date, or the first few.
    fn stale(&self, limit: u32) -> Result<RoaringBitmap>;

    fn roster(&self) -> Result<Arc<Roster>>;

    /// One of [`whyred_query::columns`]. It is empty if no job is in it.
    fn column(&self, name: &str) -> Result<Arc<Column>>;

    fn column_names(&self) -> Result<Vec<String>>;

    /// The job that has, or once had, this id.
    fn resolve(&self, id: JobId) -> Result<Option<JobNo>>;

    fn job(&self, job: JobNo) -> Result<Arc<Job>>;

    fn segment(&self, segment: SegmentId) -> Result<Arc<Segment>>;

    /// At least every block that meets `needs`. None stands for all.
    /// If the segment's index has to be rebuilt first, this waits for that until the deadline.
    fn candidates(&self, segment: SegmentId, needs: &Needs, deadline: Deadline<'_>) -> Result<Option<RoaringBitmap>>;

    /// The jobs with a value in this column that the filter accepts.
    fn passing(&self, column: &str, filter: &Filter) -> Result<RoaringBitmap> {
        Ok(self.column(column)?.iter().filter(|(value, _)| filter.accepts(value)).map(|(_, jobs)| jobs).union())
    }

    /// As much of a column as tells the values of these jobs, or more.
    fn column_among(&self, name: &str, _jobs: &RoaringBitmap) -> Result<Arc<Column>> {
        self.column(name)
    }

    /// These jobs are about to be asked for.
    fn preload(&self, _jobs: &RoaringBitmap) -> Result<()> {
        Ok(())
    }

    /// The jobs that this snapshot leaves out because they have no diagnosis yet.
    fn undiagnosed(&self) -> Option<&Undiagnosed> {
        None
    }

    /// If only some jobs are within reach, gives those. From then on, what it says holds for them alone.
    fn settle_for_reachable(&self) -> Result<Option<RoaringBitmap>> {
        Ok(None)
    }
}

/// Each distinct value, in order, with the jobs that have it.
pub type Column = Vec<(String, RoaringBitmap)>;

#[derive(Default)]
#[non_exhaustive]
pub struct Write {
    /// From [`crate::SegmentWriter::finish`]. It holds every chunk of the records that the backend lacks.
    pub segment: Option<Vec<u8>>,
    /// That of a stream replaces the stream's last one, and frees the chunks that it no longer names.
    pub records: Vec<Record>,
    /// The ids that records, by their positions, had in the store that they come from.
    pub ids: BTreeMap<usize, JobId>,
    /// For streams by name, the digest of the record that each must still have in a shared store.
    pub expected: Vec<(Digest, Option<Digest>)>,
    /// Each applies to all jobs with its `provider_run_id`, whenever they come.
    pub runs: Vec<Facts>,
    pub marks: Marks,
}

/// What sources note down in order to resume, by key. None removes a mark.
pub type Marks = BTreeMap<String, Option<String>>;

#[non_exhaustive]
pub struct Diagnoses {
    pub jobs: Vec<Examined>,
    /// The jobs that could not be read. They become stale or stay so, and are tried again.
    pub unread: Vec<JobNo>,
    /// The generation of the snapshot that they were made from.
    pub as_of: u64,
    /// True for the last batch: every job that was stale in the snapshot has now been dealt with.
    pub are_last: bool,
}

#[non_exhaustive]
pub struct Examined {
    pub no: JobNo,
    /// The jobs that it was compared with. A change to one makes it stale.
    pub baselines: Vec<JobNo>,
    pub diagnosis: Option<Diagnosis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Stored {
    pub id: JobId,
    pub change: Change,
    /// What the sender may not expect, each as the rest of a sentence that starts with the job.
    /// The reply has them among its file's warnings.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    Unchanged,
    /// The record joined a job that was there.
    Merged,
    Added,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Usage {
    pub format_version: u32,
    pub log_lines: u64,
    pub log_bytes: u64,
    pub disk_bytes: u64,
    pub segments: u64,
    /// Small writes that are searchable but not yet folded into a segment.
    pub pending_writes: u64,
}
