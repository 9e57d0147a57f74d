//! Copies one store into another, whatever their backends.

use std::collections::BTreeMap;

use serde::Serialize;
use whyred_model::{Digest, Job};

use crate::ledger::chunks_of;
use crate::{Backend, Claim, JobNo, Marks, Packer, Result, StoreError, StoredRecord, Write, successors};

/// A store has it from the start of a migration into it until that is verified. It names the source.
const UNFINISHED_MARK: &str = "migration/source";
const JOBS_PER_READ: usize = 256;
const RECORDS_PER_COMMIT: usize = 2048;
/// How often a job is read again because it grew while it was being copied.
const ATTEMPTS: usize = 10;

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Migrated {
    pub jobs: u64,
    pub log_bytes: u64,
    pub saved_queries: u64,
    /// It went on where an earlier one had stopped.
    pub resumed: bool,
}

/// Called with what is being done, the jobs so far, and all jobs.
pub type Progress<'a> = &'a dyn Fn(&'static str, u64, u64);

/// `to` must be empty, or hold an unfinished migration from the store that `source` names.
/// The migration stays unfinished until [`finish`] is called.
pub fn migrate(from: &dyn Backend, to: &dyn Backend, source: &str, progress: Progress<'_>) -> Result<Migrated> {
    let unfinished = unfinished_migration(to)?;
    match &unfinished {
        Some(other) if other != source => {
            return Err(StoreError::Failed(format!("it holds an unfinished migration from {other}")));
        }
        None if !is_empty(to)? => return Err(StoreError::Failed("it is not empty; name a new one".to_owned())),
        _ => {}
    }
    set_unfinished(to, Some(source.to_owned()))?;
    copy(from, to, progress)?;
    let (jobs, log_bytes) = verify(from, to, progress)?;

    Ok(Migrated { jobs, log_bytes, saved_queries: to.saved_queries()?.len() as u64, resumed: unfinished.is_some() })
}

/// Declares the store whole, so that it can be used.
pub fn finish(store: &dyn Backend) -> Result<()> {
    set_unfinished(store, None)
}

fn set_unfinished(store: &dyn Backend, source: Option<String>) -> Result<()> {
    store.commit(Write { marks: Marks::from([(UNFINISHED_MARK.to_owned(), source)]), ..Write::default() }).map(drop)
}

/// Its source, if this store has only part of one.
pub fn unfinished_migration(store: &dyn Backend) -> Result<Option<String>> {
    Ok(store.marks(UNFINISHED_MARK)?.into_values().next())
}

/// What `to` has already is passed over. `from` may be written to meanwhile.
pub fn copy(from: &dyn Backend, to: &dyn Backend, progress: Progress<'_>) -> Result<()> {
    // Read before the jobs and written after them, a cursor is never ahead of what was copied.
    let (marks, saved) = (own_marks(from)?, from.saved_queries()?);
    let (jobs, witnesses) = {
        let snapshot = from.snapshot()?;
        let jobs = snapshot.roster()?.all().clone();
        (Vec::from_iter(&jobs), successors::pending_marks(&*snapshot, &jobs)?)
    };
    let write = Write { runs: from.runs()?, ..Write::default() };
    let mut copier = Copier { from, to, claim: to.claim(), packer: Packer::default(), write };
    for (done, batch) in (0..).step_by(JOBS_PER_READ).zip(jobs.chunks(JOBS_PER_READ)) {
        progress("copying", done, jobs.len() as u64);
        batch.iter().zip(from.records(batch)?).try_for_each(|(&job, records)| copier.add_job(job, records))?;
    }
    copier.write.marks.extend(own_marks(to)?.into_keys().map(|key| (key, None)));
    copier.write.marks.extend(marks.into_iter().map(|(key, value)| (key, Some(value))));
    // The copy is diagnosed anew, perhaps by other rules.
    copier.write.marks.extend(witnesses);
    copier.flush()?;
    to.put_saved(&saved)
}

struct Copier<'a> {
    from: &'a dyn Backend,
    to: &'a dyn Backend,
    claim: Box<dyn Claim + 'a>,
    packer: Packer,
    /// The chunks of its records are stored, or in `packer`.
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
            self.write.ids.extend(id.map(|id| (self.write.records.len(), id)));
            self.write.records.push(record);
        }
        if self.write.records.len() >= RECORDS_PER_COMMIT { self.flush() } else { Ok(()) }
    }

    fn add_chunk(&mut self, digest: Digest) -> Result<()> {
        if !self.claim.has_chunk(digest)?
            && let Some(full) = self.packer.add_chunk(digest, &self.from.raw_chunk(digest)?)?
        {
            self.to.commit(Write { segment: Some(full), ..std::mem::take(&mut self.write) })?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.to.commit(Write { segment: self.packer.flush()?, ..std::mem::take(&mut self.write) }).map(drop)
    }
}

/// Compares every job, and every byte of text. Gives the number of jobs and the size of their logs.
fn verify(from: &dyn Backend, to: &dyn Backend, progress: Progress<'_>) -> Result<(u64, u64)> {
    let agree = |does_agree: bool, what: &dyn std::fmt::Display| match does_agree {
        true => Ok(()),
        false => Err(StoreError::Failed(format!(
            "the copy differs in {what}; stop all that writes to either store, and run it again"
        ))),
    };
    let roster = from.snapshot()?.roster()?;
    let jobs = Vec::from_iter(roster.all());
    agree(to.snapshot()?.roster()?.all().len() == roster.all().len(), &"the number of jobs")?;
    for (done, batch) in (0..).step_by(JOBS_PER_READ).zip(jobs.chunks(JOBS_PER_READ)) {
        progress("verifying", done, jobs.len() as u64);
        let (originals, copies) = (from.snapshot()?, to.snapshot()?);
        originals.preload(&batch.iter().collect())?;
        for (&no, records) in batch.iter().zip(from.records(batch)?) {
            let original = originals.job(no)?;
            let (what, twin) = (format!("job {}", original.summary.id), copies.resolve(original.summary.id)?);
            // The copy may have gained an alias on the way, and is diagnosed later.
            let is_same = |copy: &Job| {
                let mut copy = copy.clone().with_diagnosis(original.diagnosis.clone());
                let aliases = std::mem::replace(&mut copy.aliases, original.aliases.clone());
                original.aliases.iter().all(|alias| aliases.contains(alias)) && *original == copy
            };
            agree(twin.map(|twin| copies.job(twin)).transpose()?.is_some_and(|copy| is_same(&copy)), &what)?;
            for chunk in records.iter().flat_map(|stored| chunks_of(&stored.record)) {
                agree(from.raw_chunk(chunk)? == to.raw_chunk(chunk)?, &format_args!("the log of {what}"))?;
            }
        }
    }
    let (originals, mut copies) = (own_marks(from)?, own_marks(to)?);
    copies.retain(|key, _| originals.contains_key(key) || !key.starts_with(successors::PENDING));
    agree(originals == copies, &"its tokens, cursors or alerts")?;
    agree(from.saved_queries()? == to.saved_queries()?, &"its saved queries")?;
    Ok((jobs.len() as u64, roster.newest_first().map(|row| row.log_bytes).sum()))
}

fn own_marks(store: &dyn Backend) -> Result<BTreeMap<String, String>> {
    let mut marks = store.marks("")?;
    marks.remove(UNFINISHED_MARK);
    Ok(marks)
}

/// A daemon's notes of how its sources are doing count for nothing.
fn is_empty(store: &dyn Backend) -> Result<bool> {
    let has_marks = store.marks("")?.keys().any(|key| !key.starts_with("status/"));
    Ok(!has_marks && store.snapshot()?.roster()?.all().is_empty() && store.saved_queries()?.is_empty())
}
