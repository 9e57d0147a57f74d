//! Reads all that is stored, and compares it with its checksums and with what it derives from.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Digest, Job, JobId};
use whyred_store::ledger::chunks_of;
use whyred_store::{Checked, Damage, JobNo, Remedy, SegmentId, StoreError, in_background};

use crate::catalogue::{FILE_NAME, Fault, Result, Sql, damaged};
use crate::gram_index::GramIndex;
use crate::records::{JobValues, bitmap, job_row};
use crate::segments::{FOLDER_NAME, INDEX, TEXT, file_name};
use crate::{EmbeddedStore, catalogue, marks, merging, saved};

/// One flipped bit can have many consequences.
const MAX_PER_FILE: usize = 10;

#[derive(Default)]
struct Findings(Checked);

/// What the records say that the derived tables should hold.
#[derive(Default)]
struct Derived {
    columns: BTreeMap<(String, String), RoaringBitmap>,
    uses: HashMap<Digest, i64>,
    keys: BTreeSet<([u8; 16], u32)>,
    /// The strongest key of each record, which is always stored.
    first_keys: BTreeSet<([u8; 16], u32)>,
    /// The jobs that show each chunk.
    readers: HashMap<Digest, Vec<JobId>>,
}

impl Findings {
    fn add(&mut self, file: &str, detail: String, remedy: Remedy, jobs: Vec<JobId>) {
        if self.0.damage.iter().filter(|known| known.file == file).count() < MAX_PER_FILE {
            self.0.damage.push(Damage::new(file.to_owned(), detail, remedy, jobs));
        }
    }

    /// Notes a failure to read the catalogue.
    fn sift<T>(&mut self, remedy: Remedy, result: Result<T>) -> Option<T> {
        let note = |Fault(error)| {
            let (text, prefix) = (error.to_string(), format!("{FILE_NAME}: "));
            self.add(
                FILE_NAME,
                text.split_once(&prefix).map_or(&*text, |(_, detail)| detail).to_owned(),
                remedy,
                Vec::new(),
            );
        };
        result.map_err(note).ok()
    }
}

impl EmbeddedStore {
    pub(crate) fn find_damage(&self) -> whyred_store::Result<Checked> {
        let _epoch = self.epoch.lock().clone();
        // Pages that another connection has in its cache are not those on the disk.
        let catalogue = &catalogue::connect(&self.folder)?;
        catalogue.run("BEGIN", [])?;
        let (mut findings, mut derived) = (Findings::default(), Derived::default());
        let complaints = catalogue.all("PRAGMA integrity_check", [], |row| row.get::<_, String>(0));
        for complaint in findings.sift(Remedy::Restore, complaints).into_iter().flatten().filter(|text| text != "ok") {
            findings.add(FILE_NAME, complaint.replace('\n', " "), Remedy::Restore, Vec::new());
        }
        findings.sift(Remedy::Restore, marks::list(catalogue, ""));
        findings.sift(Remedy::Restore, saved::list(catalogue));
        findings.sift(Remedy::Restore, merging::run_facts(catalogue, "true", []));
        let jobs = catalogue.all("SELECT DISTINCT job FROM records", [], |row| row.get::<_, JobNo>(0));
        for no in findings.sift(Remedy::Restore, jobs).into_iter().flatten() {
            findings.0.jobs += 1;
            if let Some(job) = findings.sift(Remedy::Restore, derived.read_records(catalogue, no)) {
                findings.sift(Remedy::Reindex, derived.compare_job(catalogue, no, job));
            }
        }
        if findings.0.damage.is_empty() {
            findings.sift(Remedy::Reindex, derived.compare_tables(catalogue, findings.0.jobs));
        }
        let ids =
            catalogue.all("SELECT id FROM segments UNION SELECT segment FROM chunks", [], |row| row.get::<_, i64>(0));
        for id in findings.sift(Remedy::Restore, ids).into_iter().flatten() {
            let checked = self.check_segment(catalogue, id as SegmentId, &derived, &mut findings);
            findings.sift(Remedy::Restore, checked);
        }
        Ok(findings.0)
    }

    fn check_segment(
        &self,
        catalogue: &Connection,
        id: SegmentId,
        derived: &Derived,
        findings: &mut Findings,
    ) -> Result<()> {
        let row = catalogue
            .all("SELECT checksum, content FROM segments WHERE id = ?", [id as i64], |row| row.try_into())?
            .pop();
        let (checksum, content): (i64, Option<Vec<u8>>) =
            row.ok_or_else(|| damaged(format_args!("segment {id} is missing")))?;
        let chunks: Vec<(u32, [u8; 16])> =
            catalogue.all("SELECT slot, digest FROM chunks WHERE segment = ?", [id as i64], |row| row.try_into())?;
        let path = |kind| format!("{FOLDER_NAME}/{}", file_name(id, kind));
        let (file, actual) = match &content {
            Some(bytes) => (FILE_NAME.to_owned(), Ok(crc32fast::hash(bytes))),
            None => (path(TEXT), std::fs::read(self.segments.path(id, TEXT)).map(|bytes| crc32fast::hash(&bytes))),
        };
        findings.0.segments += u64::from(content.is_none());
        if content.is_none() && GramIndex::is_intact(&self.segments.path(id, INDEX)) == Some(false) {
            findings.add(&path(INDEX), "it fails its checksum".to_owned(), Remedy::Reindex, Vec::new());
        }
        let segment = self.segments.open_bare(id, content);
        let fault = match actual {
            Ok(actual) if i64::from(actual) == checksum => {
                let digests: Vec<Digest> = segment?.digests().collect();
                if chunks.iter().any(|&(slot, digest)| digests.get(slot as usize) != Some(&Digest::from_bytes(digest)))
                {
                    findings.add(
                        FILE_NAME,
                        format!("a chunk is not at its place in segment {id}"),
                        Remedy::Reindex,
                        Vec::new(),
                    );
                }
                return Ok(());
            }
            Ok(_) => format!("segment {id} fails its checksum"),
            Err(error) => format!("segment {id} cannot be read: {error}"),
        };
        let is_lost = |&&(slot, _): &&(u32, _)| {
            segment.as_ref().map_err(StoreError::clone).and_then(|segment| segment.raw_chunk(slot)).is_err()
        };
        let lost: Vec<_> = in_background(|| chunks.par_iter().filter(is_lost).collect());
        let jobs =
            lost.into_iter().filter_map(|&(_, digest)| derived.readers.get(&Digest::from_bytes(digest))).flatten();
        findings.add(&file, fault, Remedy::Restore, Vec::from_iter(jobs.copied().collect::<BTreeSet<_>>()));
        Ok(())
    }
}

impl Derived {
    fn read_records(&mut self, catalogue: &Connection, job: JobNo) -> Result<Job> {
        let records = merging::load(catalogue, "job = ?", job)?;
        let merged = merging::merge(catalogue, records.iter().map(|(_, stored)| stored))?;
        for (no, stored) in &records {
            let keys: Vec<_> = stored.record.keys().iter().map(|key| (key.digest.to_bytes(), *no)).collect();
            self.first_keys.extend(keys.first());
            self.keys.extend(keys);
            for chunk in chunks_of(&stored.record) {
                *self.uses.entry(chunk).or_default() += 1;
                self.readers.entry(chunk).or_default().push(merged.summary.id);
            }
        }
        Ok(merged)
    }

    fn compare_job(&mut self, catalogue: &Connection, no: JobNo, job: Job) -> Result<()> {
        let job = job.with_diagnosis(merging::load_diagnosis(catalogue, no)?);
        whyred_query::columns(&job).into_iter().for_each(|key| _ = self.columns.entry(key).or_default().insert(no));
        let sql = "SELECT id, run_id, created, duration, log_lines, log_bytes, chunks FROM jobs WHERE no = ?";
        let stored: Option<JobValues> = catalogue.all(sql, [no], |row| row.try_into())?.pop();
        agree(stored == Some(job_row(catalogue, &job)?), &format!("the row of job {}", job.summary.id))
    }

    fn compare_tables(&self, catalogue: &Connection, jobs: u64) -> Result<()> {
        agree(catalogue.value("SELECT count(*) FROM jobs", [])? == Some(jobs as i64), "the number of jobs")?;
        let fits = catalogue.all("SELECT name, value, jobs FROM columns", [], |row| {
            Ok(self.columns.get(&(row.get(0)?, row.get(1)?))
                == Some(&bitmap(row.get_ref(2)?.as_blob()?).unwrap_or_default()))
        })?;
        agree(fits.len() == self.columns.len() && !fits.contains(&false), "the values of a field")?;
        let names = catalogue.all("SELECT name FROM column_names", [], |row| row.get::<_, String>(0))?;
        agree(
            BTreeSet::from_iter(&names) == self.columns.keys().map(|(name, _)| name).collect(),
            "the names of the fields",
        )?;
        let keys = BTreeSet::from_iter(catalogue.all("SELECT digest, record FROM keys", [], |row| row.try_into())?);
        agree(keys.is_subset(&self.keys) && self.first_keys.is_subset(&keys), "the keys of a record")?;
        let uses = catalogue.all("SELECT digest, uses FROM chunks WHERE uses != 0", [], |row| {
            Ok((Digest::from_bytes(row.get(0)?), row.get(1)?))
        })?;
        agree(HashMap::from_iter(uses) == self.uses, "the uses of a chunk")
    }
}

fn agree(does_agree: bool, what: &str) -> Result<()> {
    if does_agree { Ok(()) } else { Err(damaged(format_args!("the records disagree with {what}"))) }
}
