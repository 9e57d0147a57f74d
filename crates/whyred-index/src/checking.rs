//! Reads all that is stored, and compares it with its checksums and with what it derives from.

use std::collections::BTreeSet;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Digest, Job, JobId};
use whyred_store::{
    Checked, Damage, JobIndex, JobNo, JobQuery, JobRow, Remedy, SegmentId, StoreError, StoreReader, in_background,
};
use whyred_triage::Outline;

use crate::blocks::BlockIndex;
use crate::catalogue::audit::{Audit, integrity_complaints};
use crate::catalogue::sqlite::{self, FILE_NAME, Result, Sql, damaged};
use crate::catalogue::{entries, jobs, saved};
use crate::segments::{FOLDER_NAME, INDEX, TEXT, file_name};
use crate::store::EmbeddedBackend;

/// One flipped bit can have many consequences, so only this many are listed for each file.
const MAX_PER_FILE: usize = 10;

/// The report of a check, as it grows.
#[derive(Default)]
struct Report(Checked);

impl Report {
    fn add(&mut self, file: &str, detail: String, remedy: Remedy, jobs: Vec<JobId>) {
        if self.0.damage.iter().filter(|known| known.file == file).count() < MAX_PER_FILE {
            self.0.damage.push(Damage { file: file.to_owned(), detail, remedy, jobs });
        }
    }

    /// Returns what was read from the catalogue, or notes the error as damage that takes a restore.
    fn or_note<T>(&mut self, read: Result<T>) -> Option<T> {
        read.map_err(|error| self.add(FILE_NAME, error.detail(), Remedy::Restore, Vec::new())).ok()
    }
}

/// Checks the catalogue, the job index, and every segment with its block index.
pub(crate) fn find_damage(store: &EmbeddedBackend) -> whyred_store::Result<Checked> {
    let _keeps_the_segments = store.epoch.join();
    // A connection of its own reads the pages on disk, and not those in a cache.
    let catalogue = &sqlite::connect(&store.folder)?;
    catalogue.run("BEGIN", [])?;
    let mut report = Report::default();
    for complaint in report.or_note(integrity_complaints(catalogue)).unwrap_or_default() {
        report.add(FILE_NAME, complaint.replace('\n', " "), Remedy::Restore, Vec::new());
    }
    report.or_note(entries::list(catalogue, ""));
    report.or_note(saved::list(catalogue));
    report.or_note(jobs::run_facts(catalogue, "true", []));

    let reader = store.begin_reading()?;
    let job_index = store.indexer.verify().and_then(|()| reader.job_index());
    let mut is_index_right = job_index.clone().and_then(|index| has_all_jobs(index, reader.catalogue()));
    let compare_with_index = |no, job: &Job| {
        if let (Ok(index), Ok(true)) = (&job_index, &is_index_right) {
            is_index_right = is_indexed_right(*index, catalogue, no, job);
        }
    };
    let mut audit = report.or_note(Audit::run(catalogue, compare_with_index)).unwrap_or_default();
    report.0.jobs = audit.jobs;
    for error in audit.unreadable.drain(..) {
        report.add(FILE_NAME, error.detail(), Remedy::Restore, Vec::new());
    }
    for repair in &audit.repairs {
        report.add(FILE_NAME, format!("the records disagree with {}", repair.subject()), Remedy::Reindex, Vec::new());
    }
    if is_index_right != Ok(true) && report.0.damage.is_empty() {
        let detail =
            is_index_right.map_or_else(|error| error.to_string(), |_| "it disagrees with the records".to_owned());
        report.add(crate::jobs::FOLDER_NAME, detail, Remedy::Reindex, Vec::new());
    }

    let ids = catalogue.all("SELECT id FROM segments UNION SELECT segment FROM chunks", [], |row| row.get::<_, i64>(0));
    for id in report.or_note(ids).unwrap_or_default() {
        let checked = check_segment(store, catalogue, id as SegmentId, &audit, &mut report);
        report.or_note(checked);
    }
    Ok(report.0)
}

/// Returns true if the job index has exactly the jobs that the catalogue has at the same commit.
fn has_all_jobs(index: &dyn JobIndex, catalogue: &Connection) -> whyred_store::Result<bool> {
    let stored: Vec<JobNo> = catalogue.all("SELECT no FROM jobs", [], |row| row.get(0))?;
    Ok(index.find(&JobQuery::ALL)? == RoaringBitmap::from_iter(stored))
}

/// Returns false if the job index has another row or outline for a job.
///
/// The index is of a slightly later commit than `catalogue`, so a job that has changed since then is passed over.
fn is_indexed_right(index: &dyn JobIndex, catalogue: &Connection, no: JobNo, job: &Job) -> whyred_store::Result<bool> {
    let only_this = RoaringBitmap::from([no]);
    let changed = jobs::load_row(catalogue, no)?.map_or(0, |row| row.changed);
    Ok(match index.rows(&only_this)?.pop() {
        Some(row) if row.changed <= changed => {
            row == JobRow::of(no, job, changed) && index.outlines(&only_this)? == [(no, Outline::of(job))]
        }
        _ => true,
    })
}

fn check_segment(
    store: &EmbeddedBackend,
    catalogue: &Connection,
    id: SegmentId,
    audit: &Audit,
    report: &mut Report,
) -> Result<()> {
    let row =
        catalogue.all("SELECT checksum, content FROM segments WHERE id = ?", [id as i64], |row| row.try_into())?.pop();
    let (checksum, content): (i64, Option<Vec<u8>>) =
        row.ok_or_else(|| damaged(format_args!("segment {id} is missing")))?;
    let sql = "SELECT slot, digest FROM chunks WHERE segment = ?";
    let chunks: Vec<(u32, Digest)> =
        catalogue.all(sql, [id as i64], |row| Ok((row.get(0)?, Digest::from_bytes(row.get(1)?))))?;
    let path = |extension| format!("{FOLDER_NAME}/{}", file_name(id, extension));
    let (file, actual_checksum) = match &content {
        Some(bytes) => (FILE_NAME.to_owned(), Ok(crc32fast::hash(bytes))),
        None => (path(TEXT), std::fs::read(store.segments.path(id, TEXT)).map(|bytes| crc32fast::hash(&bytes))),
    };
    if content.is_none() {
        report.0.segments += 1;
        if BlockIndex::is_intact(&store.segments.path(id, INDEX)) == Some(false) {
            report.add(&path(INDEX), "it fails its checksum".to_owned(), Remedy::Reindex, Vec::new());
        }
    }
    let segment = store.segments.open_uncached(id, content);
    let detail = match actual_checksum {
        Ok(actual) if i64::from(actual) == checksum => {
            let digests: Vec<Digest> = segment?.digests().collect();
            if chunks.iter().any(|(slot, digest)| digests.get(*slot as usize) != Some(digest)) {
                let detail = format!("a chunk is not at its place in segment {id}");
                report.add(FILE_NAME, detail, Remedy::Reindex, Vec::new());
            }
            return Ok(());
        }
        Ok(_) => format!("segment {id} fails its checksum"),
        Err(error) => format!("segment {id} cannot be read: {error}"),
    };
    let read = |slot| segment.as_ref().map_err(StoreError::clone)?.raw_chunk(slot);
    let lost: Vec<_> = in_background(|| chunks.par_iter().filter(|(slot, _)| read(*slot).is_err()).collect());
    let jobs: BTreeSet<JobId> =
        lost.into_iter().filter_map(|(_, digest)| audit.jobs_of_chunk.get(digest)).flatten().copied().collect();
    report.add(&file, detail, Remedy::Restore, jobs.into_iter().collect());
    Ok(())
}
