//! Copies one store into another, whatever their backends.

use std::collections::BTreeMap;

use serde::Serialize;
use whyred_model::{Digest, Job};

use crate::backend::{Backend, Catalogue, ChunkPins};
use crate::error::{Result, StoreError};
use crate::job_query::JobQuery;
use crate::job_row::JobNo;
use crate::records::chunks_of;
use crate::segment::{FinishedSegment, Packer};
use crate::signature_changes::{self, pending_samples, signature_holders};
use crate::snapshot::Snapshot;
use crate::store::Store;
use crate::transaction::StoredRecord;
use crate::write::{Entries, Write};

/// A store has this key-value entry from the start of a migration into it until that is verified. It names the source.
const UNFINISHED_KEY: &str = "migration/source";
const JOBS_PER_READ: usize = 256;
const RECORDS_PER_COMMIT: usize = 2048;
/// How often a job is read again because it grew while it was being copied.
const ATTEMPTS: usize = 10;

/// The summary of a verified migration.
#[derive(Debug, Serialize)]
pub struct Migrated {
    pub jobs: u64,
    pub log_bytes: u64,
    pub saved_queries: u64,
    /// True if the migration continued an earlier one that had stopped.
    pub resumed: bool,
}

/// A callback that receives the name of the current phase, the number of jobs done, and the total number of jobs.
pub type Progress<'a> = &'a dyn Fn(&'static str, u64, u64);

/// Copies a store and verifies the copy. The migration stays unfinished until [`finish`] is called.
///
/// `to` must be empty, or hold an unfinished migration from the store that `source` names.
pub fn migrate(from: &Store, to: &Store, source: &str, progress: Progress<'_>) -> Result<Migrated> {
    let unfinished = unfinished_migration(to)?;
    match &unfinished {
        Some(other) if other != source => {
            return Err(StoreError::Failed(format!("it holds an unfinished migration from {other}")));
        }
        None if !is_empty(to)? => return Err(StoreError::Failed("it is not empty; name a new one".to_owned())),
        _ => {}
    }
    set_unfinished(to, Some(source.to_owned()))?;
    copy(from.backend(), to, progress)?;
    let (jobs, log_bytes) = verify(from, to, progress)?;

    Ok(Migrated {
        jobs,
        log_bytes,
        saved_queries: to.catalogue().saved_queries()?.len() as u64,
        resumed: unfinished.is_some(),
    })
}

/// Declares the store whole, so that it can be used.
pub fn finish(store: &Store) -> Result<()> {
    set_unfinished(store, None)
}

fn set_unfinished(store: &Store, source: Option<String>) -> Result<()> {
    store.put_entries(Entries::from([(UNFINISHED_KEY.to_owned(), source)]))
}

/// Returns the name of the source if a migration into this store has begun and not finished.
pub fn unfinished_migration(store: &Store) -> Result<Option<String>> {
    Ok(store.catalogue().entries(UNFINISHED_KEY)?.into_values().next())
}

/// Copies everything that `to` does not have yet. `from` may be written to meanwhile.
pub fn copy(from: &dyn Backend, to: &Store, progress: Progress<'_>) -> Result<()> {
    // Entries are read before the jobs and written after them, so no checkpoint is ahead of the copied jobs.
    let (entries, saved) = (entries_to_copy(from)?, from.saved_queries()?);
    let (jobs, samples) = {
        let snapshot = Snapshot::new(from.reader()?);
        let holders = signature_holders(&snapshot, &JobQuery::ALL)?;
        (Vec::from_iter(snapshot.find(&JobQuery::ALL)?), pending_samples(&holders))
    };
    let write = Write { runs: from.runs()?, ..Write::default() };
    let mut copier = Copier { from, to, pins: to.catalogue().pin_chunks(), packer: Packer::default(), write };
    for (done, batch) in (0..).step_by(JOBS_PER_READ).zip(jobs.chunks(JOBS_PER_READ)) {
        progress("copying", done, jobs.len() as u64);
        batch.iter().zip(from.records(batch)?).try_for_each(|(&job, records)| copier.add_job(job, records))?;
    }
    copier.write.entries.extend(entries_to_copy(to.catalogue())?.into_keys().map(|key| (key, None)));
    copier.write.entries.extend(entries.into_iter().map(|(key, value)| (key, Some(value))));
    // The copy is diagnosed anew, perhaps by other rules.
    copier.write.entries.extend(samples);
    copier.write.saved = saved;
    copier.flush()
}

/// Collects copied records and chunks, and commits them in batches.
struct Copier<'a> {
    from: &'a dyn Backend,
    to: &'a Store,
    pins: Box<dyn ChunkPins + 'a>,
    packer: Packer,
    /// The next commit. The chunks of its records are either stored already or in `packer`.
    write: Write,
}

impl Copier<'_> {
    fn add_job(&mut self, job: JobNo, mut records: Vec<StoredRecord>) -> Result<()> {
        for attempt in 1.. {
            let mut chunks = records.iter().flat_map(|stored| &stored.record.log).flat_map(|log| &log.chunks).copied();
            match chunks.try_for_each(|chunk| self.add_chunk(chunk)) {
                Ok(()) => break,
                Err(StoreError::Outdated) if attempt < ATTEMPTS => records = self.from.records(&[job])?.concat(),
                Err(error) => return Err(error),
            }
        }
        for StoredRecord { record, id, .. } in records {
            if let Some(id) = id {
                self.write.ids.insert(self.write.records.len(), id);
            }
            self.write.records.push(record);
        }
        if self.write.records.len() >= RECORDS_PER_COMMIT { self.flush() } else { Ok(()) }
    }

    fn add_chunk(&mut self, digest: Digest) -> Result<()> {
        if !self.pins.pin(digest)?
            && let Some(full) = self.packer.add_chunk(digest, &self.from.read_chunk(digest)?)?
        {
            self.commit(Some(full))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let segment = self.packer.flush()?;
        self.commit(segment)
    }

    fn commit(&mut self, segment: Option<FinishedSegment>) -> Result<()> {
        self.to.commit(Write { segment, ingestion: self.pins.id(), ..std::mem::take(&mut self.write) }).map(drop)
    }
}

/// Compares every job, and every byte of text. Returns the number of jobs and the size of their logs.
fn verify(from: &Store, to: &Store, progress: Progress<'_>) -> Result<(u64, u64)> {
    let ensure_same = |is_same: bool, what: &dyn std::fmt::Display| match is_same {
        true => Ok(()),
        false => Err(StoreError::Failed(format!(
            "the copy differs in {what}; stop all that writes to either store, and run it again"
        ))),
    };
    let snapshot = from.snapshot()?;
    let jobs = Vec::from_iter(snapshot.find(&JobQuery::ALL)?);
    let log_bytes = snapshot.totals()?.log_bytes;
    drop(snapshot);
    ensure_same(to.snapshot()?.count(&JobQuery::ALL)? == jobs.len() as u64, &"the number of jobs")?;
    for (done, batch) in (0..).step_by(JOBS_PER_READ).zip(jobs.chunks(JOBS_PER_READ)) {
        progress("verifying", done, jobs.len() as u64);
        let (originals, copies) = (from.snapshot()?, to.snapshot()?);
        originals.preload(&batch.iter().collect())?;
        for (&no, records) in batch.iter().zip(from.catalogue().records(batch)?) {
            let original = originals.job(no)?;
            let what = format!("job {}", original.summary.id);
            let copy_no = copies.resolve(original.summary.id)?;
            // The copy may have gained an alias on the way, and is diagnosed later.
            let is_same = |copy: &Job| {
                let mut copy = copy.clone().with_diagnosis(original.diagnosis.clone());
                let aliases = std::mem::replace(&mut copy.aliases, original.aliases.clone());
                original.aliases.iter().all(|alias| aliases.contains(alias)) && *original == copy
            };
            let copy = copy_no.map(|no| copies.job(no)).transpose()?;
            ensure_same(copy.is_some_and(|copy| is_same(&copy)), &what)?;
            for chunk in records.iter().flat_map(|stored| chunks_of(&stored.record)) {
                ensure_same(from.read_chunk(chunk)? == to.read_chunk(chunk)?, &format_args!("the log of {what}"))?;
            }
        }
    }
    let (originals, mut copies) = (entries_to_copy(from.catalogue())?, entries_to_copy(to.catalogue())?);
    copies.retain(|key, _| originals.contains_key(key) || !key.starts_with(signature_changes::PENDING));
    ensure_same(originals == copies, &"its tokens, cursors or alerts")?;
    ensure_same(from.catalogue().saved_queries()? == to.catalogue().saved_queries()?, &"its saved queries")?;
    Ok((jobs.len() as u64, log_bytes))
}

fn entries_to_copy(catalogue: &dyn Catalogue) -> Result<BTreeMap<String, String>> {
    let mut entries = catalogue.entries("")?;
    entries.remove(UNFINISHED_KEY);
    Ok(entries)
}

/// Returns true if a store has no jobs, saved queries or key-value entries. The status entries of a daemon's sources do
/// not count.
fn is_empty(store: &Store) -> Result<bool> {
    let has_entries = store.catalogue().entries("")?.keys().any(|key| !key.starts_with("status/"));
    Ok(!has_entries && !store.snapshot()?.any(&JobQuery::ALL)? && store.catalogue().saved_queries()?.is_empty())
}
