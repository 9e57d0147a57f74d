//! Turns records into jobs, within a transaction of any catalogue.
//!
//! Records that share a key and do not contradict each other are one job. A new record can therefore start a job,
//! join one, join two jobs into one, or show that one job was two.

use std::collections::{BTreeMap, BTreeSet};

use whyred_model::{Digest, Facts, Job, JobId, Key, Record, cluster};

use crate::error::{Result, StoreError};
use crate::job_row::JobNo;
use crate::log_comparer::LogComparer;
use crate::transaction::{ReadChunk, RecordNo, Records, StoredRecord, Transaction, UniqueKey};
use crate::write::{Change, Stored};

/// A key that this many records share no longer identifies a job, and would make each new record load them all.
const MAX_WEAK_KEY_HOLDERS: u32 = 8;
const OTHER_LOG: &str = "is kept apart from a job of the same name that has another log; give a re-run its attempt";

/// A partition of records into jobs. Each job is the ascending list of its record numbers.
pub(crate) type Groups = BTreeSet<Vec<RecordNo>>;

/// The outcome of storing one record.
struct Added {
    no: RecordNo,
    change: Change,
    notes: Vec<String>,
}

/// Stores records, whose chunks must be in the catalogue. Returns the job of each record.
///
/// Each record comes with the id that it had in the store that it is copied from, if any.
pub fn store<'a>(
    transaction: &mut dyn Transaction,
    records: impl IntoIterator<Item = (&'a Record, Option<JobId>)>,
    read_chunk: ReadChunk<'_>,
) -> Result<Vec<Stored>> {
    let mut added = Vec::new();
    for (record, earlier_id) in records {
        added.push(add(transaction, record, earlier_id, read_chunk)?);
    }
    // A later record of the write may have moved an earlier one to another job.
    let mut stored = Vec::new();
    for Added { no, change, notes } in added {
        let job = transaction.job_of(no)?;
        stored.push(Stored { id: transaction.id_of(job)?, change, notes });
    }
    Ok(stored)
}

/// Merges records into their job. The oldest record comes first, and gives the job its id.
///
/// `run_facts` does what [`Transaction::run_facts`] does.
pub fn merge<'a>(
    members: impl Iterator<Item = &'a StoredRecord>,
    run_facts: impl FnOnce(&str) -> Result<Vec<Facts>>,
) -> Result<Job> {
    let (records, ids): (Vec<&Record>, Vec<Option<JobId>>) = members.map(|stored| (&stored.record, stored.id)).unzip();
    let mut ids = ids.into_iter().flatten();
    let id = ids.next().ok_or_else(|| StoreError::Damaged("a job has no record".to_owned()))?;
    let job = Job::merge(id, ids.collect(), &records);
    let Some(run) = &job.provider_run_id else { return Ok(job) };
    let runs = run_facts(run)?;
    Ok(job.with_runs(&records, &runs))
}

/// Merges a job from its stored records. The result lacks its diagnosis.
pub fn job(transaction: &mut dyn Transaction, no: JobNo) -> Result<Job> {
    let records = transaction.records_of(no)?;
    merged(transaction, records.values())
}

/// Merges a job from its records again, and publishes it in place of its last version.
pub fn republish(transaction: &mut dyn Transaction, no: JobNo) -> Result<()> {
    transaction.retract(no)?;
    publish(transaction, no)
}

fn publish(transaction: &mut dyn Transaction, no: JobNo) -> Result<()> {
    let records = transaction.records_of(no)?;
    let job = merged(transaction, records.values())?;
    transaction.publish(&Vec::from_iter(records.into_keys()), &job)
}

/// Lists a record under its keys, and increments the reference counts of its chunks.
fn register(transaction: &mut dyn Transaction, no: RecordNo, record: &Record) -> Result<()> {
    add_keys(transaction, no, record)?;
    chunks_of(record).into_iter().try_for_each(|chunk| transaction.count_use(chunk, 1))
}

/// Lists a record under those of its keys that do not list it yet.
pub fn add_keys(transaction: &mut dyn Transaction, no: RecordNo, record: &Record) -> Result<()> {
    let has_id = record.best(|facts| &facts.provider_job_id).is_some();
    for (rank, key) in record.keys().into_iter().enumerate() {
        let is_weak = has_id && rank > 0;
        let max_holders = if is_weak { MAX_WEAK_KEY_HOLDERS } else { u32::MAX };
        transaction.add_key(key.digest, no, max_holders)?;
    }
    Ok(())
}

/// Returns the distinct chunks of a record's log.
pub fn chunks_of(record: &Record) -> BTreeSet<Digest> {
    record.log.iter().flat_map(|log| &log.chunks).copied().collect()
}

/// Returns the digest of the name of the record's stream, if the record belongs to one.
pub fn stream_of(record: &Record) -> Option<Digest> {
    record.stream.as_ref().map(|_| record.listing.digest)
}

fn merged<'a>(transaction: &mut dyn Transaction, members: impl Iterator<Item = &'a StoredRecord>) -> Result<Job> {
    merge(members, |run| transaction.run_facts(run))
}

/// Takes a record off the lists of its keys, and decrements the reference counts of its chunks.
pub fn unregister(transaction: &mut dyn Transaction, no: RecordNo, record: &Record) -> Result<()> {
    record.keys().into_iter().try_for_each(|key| transaction.drop_key(key.digest, no))?;
    chunks_of(record).into_iter().try_for_each(|chunk| transaction.count_use(chunk, -1))
}

/// Stores a record, and sorts it and all records related to it into jobs.
///
/// `earlier_id` is the id that the record had in the store that it is copied from.
fn add(
    transaction: &mut dyn Transaction,
    record: &Record,
    earlier_id: Option<JobId>,
    read_chunk: ReadChunk<'_>,
) -> Result<Added> {
    let digest = record.digest();
    if let Some(known) = transaction.find(UniqueKey::Content(digest))? {
        return add_again(transaction, known, record);
    }
    let mut replaced = None;
    if let Some(name) = stream_of(record)
        && let Some(no) = transaction.find(UniqueKey::Stream(name))?
    {
        let job = transaction.job_of(no)?;
        replaced = transaction.records_of(job)?.remove_entry(&no);
    }
    let old_keys = replaced.iter().flat_map(|(_, old)| old.record.keys());
    let mut related = related_to(transaction, record.keys().into_iter().chain(old_keys).collect())?;
    let mut old_jobs = members_by_job(&related);

    if let Some((no, old)) = &replaced {
        old_jobs.remove(&old.job);
        transaction.retract(old.job)?;
        unregister(transaction, *no, &old.record)?;
        chunks_of(&old.record).difference(&chunks_of(record)).try_for_each(|&chunk| transaction.drop_chunk(chunk))?;
    }
    let (replaced, id) = replaced.map_or((None, None), |(no, old)| (Some(no), old.id));
    let mut new = StoredRecord { record: record.clone(), job: 0, id };
    let new_no = transaction.put_record(replaced, digest, &new)?;
    if new.id.is_none() {
        new.id = assign_first_free_id(transaction, new_no, earlier_id)?;
    }
    register(transaction, new_no, record)?;
    related.insert(new_no, new);

    let old_jobs: Groups = old_jobs.into_values().collect();
    let mut comparer = LogComparer::new(read_chunk, &related, old_jobs.iter().flatten());
    let new_jobs = group(&related, &mut comparer)?;
    publish_groups(transaction, &mut related, &old_jobs, &new_jobs)?;

    let partners = new_jobs.iter().filter(|members| members.contains(&new_no)).flatten().filter(|&&no| no != new_no);
    let partners: Vec<&Record> = partners.map(|no| &related[no].record).collect();
    let mut notes = record.corrections_of(&partners);
    if comparer.differs_from_another_log(new_no) && partners.iter().all(|partner| partner.log.is_none()) {
        notes.push(OTHER_LOG.to_owned());
    }
    Ok(Added { no: new_no, change: if partners.is_empty() { Change::Added } else { Change::Merged }, notes })
}

/// Handles a record that is already stored. Nothing changes, unless a later record has overridden the values that the
/// user gave with this one. Those values then apply again.
fn add_again(transaction: &mut dyn Transaction, no: RecordNo, record: &Record) -> Result<Added> {
    let unchanged = Added { no, change: Change::Unchanged, notes: Vec::new() };
    if record.given == Facts::default() {
        return Ok(unchanged);
    }
    let job = transaction.job_of(no)?;
    let mut records = transaction.records_of(job)?;
    if records.len() == 1 || records[&no].record.given_time() >= record.given_time() {
        return Ok(unchanged);
    }
    let before = merged(transaction, records.values())?;
    let notes = record.corrections_of(&Vec::from_iter(records.values().map(|stored| &stored.record)));
    records.entry(no).and_modify(|stored| stored.record.given_at = Some(record.given_time()));
    let after = merged(transaction, records.values())?;
    if after == before {
        return Ok(unchanged);
    }
    transaction.retract(job)?;
    transaction.put_record(Some(no), record.digest(), &records[&no])?;
    transaction.publish(&Vec::from_iter(records.into_keys()), &after)?;
    Ok(Added { no, change: Change::Merged, notes })
}

/// Sorts the records of these jobs, and all records related to them, into jobs again.
///
/// Writers that share a store call it for jobs that they may have grouped without seeing each other's records.
pub fn regroup(transaction: &mut dyn Transaction, jobs: &BTreeSet<JobNo>, read_chunk: ReadChunk<'_>) -> Result<()> {
    let mut doubtful = Records::new();
    for &job in jobs {
        doubtful.extend(transaction.records_of(job)?);
    }
    let mut done = BTreeSet::new();
    for (no, stored) in &doubtful {
        if done.contains(no) {
            continue;
        }
        let mut related = related_to(transaction, stored.record.keys())?;
        done.extend(related.keys().copied());
        let mut trusted = members_by_job(&related);
        for (job, _) in trusted.extract_if(.., |job, _| jobs.contains(job)) {
            transaction.retract(job)?;
        }
        let trusted: Groups = trusted.into_values().collect();
        let new_jobs = group(&related, &mut LogComparer::new(read_chunk, &related, trusted.iter().flatten()))?;
        publish_groups(transaction, &mut related, &trusted, &new_jobs)?;
    }
    Ok(())
}

fn members_by_job(records: &Records) -> BTreeMap<JobNo, Vec<RecordNo>> {
    let mut jobs: BTreeMap<JobNo, Vec<RecordNo>> = BTreeMap::new();
    for (&no, stored) in records {
        jobs.entry(stored.job).or_default().push(no);
    }
    jobs
}

/// Partitions records into jobs.
pub(crate) fn group(records: &Records, comparer: &mut LogComparer<'_>) -> Result<Groups> {
    let numbers: Vec<RecordNo> = records.keys().copied().collect();
    let contains = |whole: usize, part: usize| comparer.contains(records, numbers[whole], numbers[part]);
    let groups = cluster(&Vec::from_iter(records.values().map(|stored| &stored.record)), contains)?;
    let members =
        |group: Vec<usize>| Vec::from_iter(group.into_iter().map(|index| numbers[index]).collect::<BTreeSet<_>>());
    Ok(groups.into_iter().map(members).collect())
}

/// Replaces the jobs whose members have changed. A new record can join two jobs, or show that one was two.
pub(crate) fn publish_groups(
    transaction: &mut dyn Transaction,
    related: &mut Records,
    old_jobs: &Groups,
    new_jobs: &Groups,
) -> Result<()> {
    for members in old_jobs.difference(new_jobs) {
        transaction.retract(members[0])?;
    }
    for members in new_jobs.difference(old_jobs) {
        if let Some(oldest) = related.get_mut(&members[0]).filter(|oldest| oldest.id.is_none()) {
            let id = assign_first_free_id(transaction, members[0], oldest.record.proposed_ids())?;
            oldest.id =
                Some(id.ok_or_else(|| StoreError::Damaged("every id that a job could have is taken".to_owned()))?);
        }
        let job = merged(transaction, members.iter().map(|no| &related[no]))?;
        transaction.publish(members, &job)?;
    }
    Ok(())
}

/// Loads the records of every job that a chain of shared keys leads to.
fn related_to(transaction: &mut dyn Transaction, mut waiting: Vec<Key>) -> Result<Records> {
    let (mut related, mut followed) = (Records::new(), BTreeSet::new());
    while let Some(key) = waiting.pop() {
        if !followed.insert(key) {
            continue;
        }
        for holder in transaction.holders_of(key.digest)? {
            if !related.contains_key(&holder) {
                let job = transaction.job_of(holder)?;
                let records = transaction.records_of(job)?;
                waiting.extend(records.values().flat_map(|stored| stored.record.keys()));
                related.extend(records);
            }
        }
    }
    Ok(related)
}

/// Gives the record the first of these ids that no other record has. Returns None if all are taken.
fn assign_first_free_id(
    transaction: &mut dyn Transaction,
    no: RecordNo,
    ids: impl IntoIterator<Item = JobId>,
) -> Result<Option<JobId>> {
    for id in ids {
        if transaction.set_id(no, Some(id))? {
            return Ok(Some(id));
        }
    }
    Ok(None)
}
