//! Compares the catalogue's derived tables with the records, and repairs them in short transactions.

use std::collections::BTreeSet;

use foldhash::HashMap;
use rusqlite::Connection;
use whyred_model::{Digest, Job, JobId};
use whyred_store::records::{self, chunks_of};
use whyred_store::{JobNo, RecordNo, Transaction};
use whyred_triage::{may_have_failed, may_have_tests};

use super::jobs::{chunk_numbers, load_diagnosis, load_records, merge};
use super::packets::{Loader, Owner};
use super::sqlite::{CatalogueError, Result, Sql};
use super::tables::{DERIVED_COLUMNS, JobValues, Tables, job_values};
use super::writer::Writer;

/// Uploads wait for each transaction of a repair, so it does only this many things.
const REPAIRS_PER_COMMIT: usize = 1024;

const EXPECTED_TOTALS: &str =
    "SELECT conclusion, count(*), sum(log_lines), sum(log_bytes) FROM jobs GROUP BY conclusion";
const EXPECTED_RUNS: &str = "SELECT run_id, repo, min(created) FROM jobs GROUP BY run_id, repo";
const EXPECTED_RUN_COUNT: &str = "SELECT count(DISTINCT run_id) FROM jobs";

/// A key's digest, and a record that has the key.
type KeyRow = ([u8; 16], RecordNo);

/// What reading every record has found, as of one commit.
#[derive(Default)]
pub(crate) struct Audit {
    pub(crate) jobs: u64,
    /// The errors in reading records. With any, the keys and the uses of chunks cannot be checked.
    pub(crate) unreadable: Vec<CatalogueError>,
    /// The jobs that show each chunk.
    pub(crate) jobs_of_chunk: HashMap<Digest, Vec<JobId>>,
    pub(crate) repairs: Vec<Repair>,
    /// The jobs that may get a diagnosis or test results.
    pub(crate) examined: Vec<JobNo>,
}

/// A place where a derived table disagrees with the records.
pub(crate) enum Repair {
    /// The row, the diagnosis or the test results of this job are wrong or missing, or the row has no records.
    Job(JobNo),
    /// The record does not have this key.
    ExtraKey(KeyRow),
    /// The strongest key of this record is missing.
    MissingKey(RecordNo),
    /// The count of the chunk's uses is too low by this much.
    Uses(Digest, i64),
    /// The totals or the list of runs are wrong.
    Sums,
}

/// What the records say that the tables of keys and chunks should hold.
#[derive(Default)]
struct Expected {
    uses: HashMap<Digest, i64>,
    keys: BTreeSet<KeyRow>,
    /// The strongest key of each record, which is always stored.
    strongest_keys: Vec<KeyRow>,
}

impl Audit {
    /// Reads every record within the read transaction of `catalogue`. Calls `visit` with each job that is sound.
    pub(crate) fn run(catalogue: &Connection, mut visit: impl FnMut(JobNo, &Job)) -> Result<Self> {
        let mut audit = Self::default();
        let mut expected = Expected::default();
        for no in catalogue.all("SELECT DISTINCT job FROM records", [], |row| row.get(0))? {
            audit.jobs += 1;
            match audit.read_job(catalogue, no, &mut expected) {
                Ok(Some(job)) => visit(no, &job),
                Ok(None) => audit.repairs.push(Repair::Job(no)),
                Err(error) => audit.unreadable.push(error),
            }
        }
        if audit.unreadable.is_empty() {
            audit.compare_tables(catalogue, expected)?;
        }
        Ok(audit)
    }

    /// Makes the repairs. Other commits may have come since the audit.
    pub(crate) fn repair(&self, writer: &Writer) -> Result<()> {
        for batch in self.repairs.chunks(REPAIRS_PER_COMMIT) {
            writer.change_jobs(|tables| batch.iter().try_for_each(|repair| repair.apply(tables)))?;
        }
        Ok(())
    }

    /// Makes every diagnosis and all test results due again.
    pub(crate) fn make_examined_stale(&self, writer: &Writer) -> Result<()> {
        for batch in self.examined.chunks(REPAIRS_PER_COMMIT) {
            writer.change_jobs(|tables| batch.iter().try_for_each(|&job| tables.make_stale(job)))?;
        }
        Ok(())
    }

    /// Returns the job with its diagnosis, or None if anything that is derived from it is wrong.
    fn read_job(&mut self, catalogue: &Connection, no: JobNo, expected: &mut Expected) -> Result<Option<Job>> {
        let records = load_records(catalogue, "job = ?", no)?;
        let job = merge(catalogue, records.iter().map(|(_, stored)| stored))?;
        for (record_no, stored) in &records {
            let keys: Vec<KeyRow> =
                stored.record.keys().iter().map(|key| (key.digest.to_bytes(), *record_no)).collect();
            expected.strongest_keys.extend(keys.first());
            expected.keys.extend(keys);
            for chunk in chunks_of(&stored.record) {
                *expected.uses.entry(chunk).or_default() += 1;
                self.jobs_of_chunk.entry(chunk).or_default().push(job.summary.id);
            }
        }
        let is_suspect = may_have_failed(&job);
        if is_suspect || may_have_tests(&job) {
            self.examined.push(no);
        }
        let mut packets = Loader::new(catalogue);
        if packets.tests(Owner::TestsOfJob(no)).is_err() || packets.versions(no).is_err() {
            return Ok(None);
        }
        let values = job_values(catalogue, &job)?;
        let (_, _, _, _, _, _, chunks, ..) = &values;
        let owned = catalogue.all("SELECT chunk FROM chunk_owners WHERE job = ?", [no], |row| row.get(0));
        if owned.map(BTreeSet::from_iter).ok() != Some(chunk_numbers(chunks).collect()) {
            return Ok(None);
        }
        let sql = format!("SELECT {DERIVED_COLUMNS} FROM jobs WHERE no = ?");
        let stored: Vec<JobValues> = catalogue.all(&sql, [no], |row| row.try_into()).unwrap_or_default();
        Ok(match load_diagnosis(catalogue, no) {
            Ok(diagnosis) if stored == [values] && (is_suspect || diagnosis.is_none()) => {
                Some(job.with_diagnosis(diagnosis))
            }
            _ => None,
        })
    }

    fn compare_tables(&mut self, catalogue: &Connection, mut expected: Expected) -> Result<()> {
        let orphans = "SELECT no FROM jobs UNION SELECT job FROM chunk_owners EXCEPT SELECT job FROM records";
        self.repairs.extend(catalogue.all(orphans, [], |row| row.get(0).map(Repair::Job))?);

        let keys: BTreeSet<KeyRow> =
            catalogue.all("SELECT digest, record FROM keys", [], |row| row.try_into())?.into_iter().collect();
        self.repairs.extend(keys.difference(&expected.keys).copied().map(Repair::ExtraKey));
        let missing = expected.strongest_keys.iter().filter(|key| !keys.contains(key));
        self.repairs.extend(missing.map(|&(_, record)| Repair::MissingKey(record)));

        let uses: Vec<([u8; 16], i64)> = catalogue.all("SELECT digest, uses FROM chunks", [], |row| row.try_into())?;
        for (digest, stored) in uses {
            let chunk = Digest::from_bytes(digest);
            let shortfall = expected.uses.remove(&chunk).unwrap_or_default() - stored;
            if shortfall != 0 {
                self.repairs.push(Repair::Uses(chunk, shortfall));
            }
        }

        for (stored, expected) in [
            ("SELECT * FROM totals WHERE jobs != 0", EXPECTED_TOTALS),
            ("SELECT * FROM runs", EXPECTED_RUNS),
            ("SELECT runs FROM state", EXPECTED_RUN_COUNT),
        ] {
            let differ = format!("SELECT EXISTS ({stored} EXCEPT {expected}) OR EXISTS ({expected} EXCEPT {stored})");
            if catalogue.value(&differ, [])? == Some(true) {
                self.repairs.push(Repair::Sums);
                break;
            }
        }
        Ok(())
    }
}

impl Repair {
    /// Names what disagrees with the records.
    pub(crate) fn subject(&self) -> String {
        match self {
            Self::Job(no) => format!("the row, the diagnosis or the test results of job number {no}"),
            Self::ExtraKey(_) | Self::MissingKey(_) => "the keys of a record".to_owned(),
            Self::Uses(..) => "the uses of a chunk".to_owned(),
            Self::Sums => "the number of jobs".to_owned(),
        }
    }

    fn apply(&self, tables: &mut Tables<'_>) -> Result<()> {
        match *self {
            Self::Job(no) if tables.records_of(no)?.is_empty() => tables.retract(no)?,
            Self::Job(no) => records::republish(tables, no)?,
            Self::ExtraKey((key, record)) => tables.drop_key(Digest::from_bytes(key), record)?,
            Self::MissingKey(record) => {
                for (no, stored) in load_records(tables.0, "no = ?", record)? {
                    records::add_keys(tables, no, &stored.record)?;
                }
            }
            Self::Uses(chunk, shortfall) => tables.count_use(chunk, shortfall)?,
            Self::Sums => tables.0.execute_batch(&format!(
                "DELETE FROM totals; INSERT INTO totals {EXPECTED_TOTALS};
                 DELETE FROM runs; INSERT INTO runs {EXPECTED_RUNS};
                 UPDATE state SET runs = ({EXPECTED_RUN_COUNT});"
            ))?,
        }
        Ok(())
    }
}

/// Returns what SQLite's own check finds wrong with its pages and indexes.
pub(crate) fn integrity_complaints(catalogue: &Connection) -> Result<Vec<String>> {
    let mut complaints = catalogue.all("PRAGMA integrity_check", [], |row| row.get::<_, String>(0))?;
    complaints.retain(|complaint| complaint != "ok");
    Ok(complaints)
}
