//! Defines the catalogue transaction that each backend implements, and in which records are turned into jobs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use whyred_model::{Digest, Facts, Job, JobId, Record};

use crate::error::Result;
use crate::job_row::JobNo;

/// A record's number, which is higher for a later record. In a transaction, a job has the number of its oldest record.
pub type RecordNo = u32;
/// Records by their numbers.
pub type Records = BTreeMap<RecordNo, StoredRecord>;
/// Reads a chunk of log text that is stored, or that the commit under way brings.
pub type ReadChunk<'a> = &'a dyn Fn(Digest) -> Result<Vec<u8>>;

/// A record with its place in the store.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredRecord {
    pub record: Record,
    pub job: JobNo,
    /// The job id that this record was given when it started a job.
    pub id: Option<JobId>,
}

/// A key that at most one record has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum UniqueKey {
    /// The digest of the record.
    Content(Digest),
    /// The digest of the name of the record's stream.
    Stream(Digest),
    /// The id of the job that the record started.
    Id(JobId),
}

/// A catalogue within one transaction. Reads see the transaction's own writes.
pub trait Transaction {
    /// Returns the record that has this key.
    fn find(&mut self, key: UniqueKey) -> Result<Option<RecordNo>>;

    /// Returns the job that a record belongs to.
    fn job_of(&mut self, record: RecordNo) -> Result<JobNo>;

    /// Returns a job's id.
    fn id_of(&mut self, job: JobNo) -> Result<JobId>;

    /// Returns the records of a job.
    fn records_of(&mut self, job: JobNo) -> Result<Records>;

    /// Stores a record in place of `replaced`, or under a number that no other record has had. Returns its number.
    ///
    /// The record has no job until one is published with it.
    fn put_record(&mut self, replaced: Option<RecordNo>, digest: Digest, record: &StoredRecord) -> Result<RecordNo>;

    /// Gives a record an id, or takes its id away. Returns false, and changes nothing, if another record has the id.
    fn set_id(&mut self, record: RecordNo, id: Option<JobId>) -> Result<bool>;

    /// Returns the records that are listed under a key. Records of the same job find each other by such shared keys.
    fn holders_of(&mut self, key: Digest) -> Result<Vec<RecordNo>>;

    /// Lists a record under a key, unless `max_holders` records are listed there already.
    fn add_key(&mut self, key: Digest, record: RecordNo, max_holders: u32) -> Result<()>;

    /// Takes a record off the list of a key.
    fn drop_key(&mut self, key: Digest, record: RecordNo) -> Result<()>;

    /// Adds `change` to a chunk's reference count, which is the number of records that use the chunk.
    ///
    /// A catalogue that finds the users of a chunk by searching needs neither this nor [`Self::drop_chunk`].
    fn count_use(&mut self, _chunk: Digest, _change: i64) -> Result<()> {
        Ok(())
    }

    /// Removes a chunk from the catalogue. Its bytes stay in their segment until the segment is rewritten.
    fn drop_chunk(&mut self, _chunk: Digest) -> Result<()> {
        Ok(())
    }

    /// Returns the facts about the run with this provider's id, in the order of their JSON.
    fn run_facts(&mut self, run: &str) -> Result<Vec<Facts>>;

    /// Takes a job and its diagnosis out of searches. The jobs that were compared with it become stale.
    fn retract(&mut self, job: JobNo) -> Result<()>;

    /// Makes `job` the job of these records, which are in rising order. The job becomes searchable and stale.
    fn publish(&mut self, members: &[RecordNo], job: &Job) -> Result<()>;
}
