//! Stores records, and keeps the jobs and columns that derive from them in step.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Digest, Facts, Job, JobId};
use whyred_query::Field;
use whyred_store::ledger::{self, Handle, Ledger, RecordNo, Records, stream_of};
use whyred_store::{Diagnoses, Examined, JobNo, Result as StoreResult, StoredRecord};

use crate::catalogue::{Result, Sql, checksum, damaged};
use crate::merging::{load, load_diagnosis, load_job, run_facts};
use crate::packing::pack;

/// One transaction's changes. Call [`Self::finish`] before it commits.
pub(crate) struct RecordWriter<'a> {
    connection: &'a Connection,
    /// The bitmaps that were touched, by column and value.
    columns: BTreeMap<(String, String), RoaringBitmap>,
}

impl<'a> RecordWriter<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self { connection, columns: BTreeMap::new() }
    }

    pub(crate) fn put_diagnoses(&mut self, Diagnoses { jobs, unread, as_of, are_last, .. }: Diagnoses) -> Result<()> {
        for Examined { no, baselines, diagnosis, .. } in jobs {
            if !self.is_unchanged(no, as_of)? {
                continue;
            }
            self.connection.run("DELETE FROM stale WHERE job = ?", [no])?;
            self.connection.run("DELETE FROM baselines WHERE job = ?", [no])?;
            for baseline in baselines {
                self.connection.run("INSERT INTO baselines VALUES (?, ?)", [no, baseline])?;
                if !self.is_unchanged(baseline, as_of)? {
                    self.make_stale(no)?;
                }
            }
            let old = load_job(self.connection, no)?;
            if old.diagnosis == diagnosis {
                continue;
            }
            // With another diagnosis, the job may come to match a query that is being followed.
            self.connection.run("UPDATE jobs SET changed = (SELECT number + 1 FROM generation) WHERE no = ?", [no])?;
            let before = whyred_query::columns(&old);
            let new = old.with_diagnosis(diagnosis);
            let after = whyred_query::columns(&new);
            for key in before.symmetric_difference(&after) {
                let jobs = self.column(key.clone())?;
                _ = if after.contains(key) { jobs.insert(no) } else { jobs.remove(no) };
            }
            match &new.diagnosis {
                Some(found) => {
                    self.connection.run("INSERT OR REPLACE INTO diagnoses VALUES (?, ?)", (no, pack(found)?))?
                }
                None => self.connection.run("DELETE FROM diagnoses WHERE job = ?", [no])?,
            };
        }
        unread.into_iter().try_for_each(|no| self.make_stale(no))?;
        if are_last {
            self.connection.run("DELETE FROM stale WHERE generation < ?", [as_of as i64])?;
        }
        Ok(())
    }

    fn is_unchanged(&self, no: JobNo, as_of: u64) -> Result<bool> {
        let sql = "SELECT no FROM jobs WHERE no = ?1 AND NOT EXISTS (SELECT 1 FROM stale WHERE job = ?1 AND generation >= ?2)";
        Ok(self.connection.value::<JobNo>(sql, (no, as_of as i64))?.is_some())
    }

    pub(crate) fn rederive(&mut self) -> Result<()> {
        self.connection.execute_batch(
            "REINDEX; INSERT OR REPLACE INTO departed SELECT no, number + 1 FROM jobs, generation;
             DELETE FROM jobs; DELETE FROM columns; DELETE FROM column_names; DELETE FROM diagnoses;
             DELETE FROM baselines; DELETE FROM keys; UPDATE chunks SET uses = 0;",
        )?;
        for no in self.connection.all("SELECT no FROM records ORDER BY no", [], |row| row.get::<_, RecordNo>(0))? {
            load(self.connection, "no = ?", no)?
                .iter()
                .try_for_each(|(_, stored)| ledger::register(self, no, &stored.record))?;
        }
        let jobs = self.connection.all("SELECT DISTINCT job FROM records", [], |row| row.get::<_, JobNo>(0))?;
        Ok(jobs.into_iter().try_for_each(|no| ledger::publish_anew(self, no))?)
    }

    /// Takes these jobs out of every column, whichever values they are listed under.
    pub(crate) fn unlist(&mut self, jobs: &RoaringBitmap) -> Result<()> {
        let mut statement = self.connection.prepare("SELECT name, value, jobs FROM columns")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            if !bitmap(row.get_ref(2)?.as_blob().map_err(damaged)?)?.is_disjoint(jobs) {
                *self.column((row.get(0)?, row.get(1)?))? -= jobs;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        let names: BTreeSet<String> = self.columns.keys().map(|(name, _)| name.clone()).collect();
        for ((name, value), mut jobs) in self.columns {
            if jobs.is_empty() {
                self.connection.run("DELETE FROM columns WHERE name = ? AND value = ?", (name, value))?;
                continue;
            }
            let mut bytes = Vec::new();
            if jobs.len() == 1 {
                bytes.extend(jobs.iter().flat_map(JobNo::to_le_bytes));
            } else {
                jobs.optimize();
                jobs.serialize_into(&mut bytes)?;
            }
            self.connection.run("INSERT OR REPLACE INTO columns VALUES (?, ?, ?)", (name, value, bytes))?;
        }
        for name in names {
            self.connection.run("DELETE FROM column_names WHERE name = ?", [&name])?;
            let sql = "INSERT INTO column_names SELECT ?1, number + 1 FROM generation WHERE EXISTS (SELECT 1 FROM columns WHERE name = ?1)";
            self.connection.run(sql, [name])?;
        }
        Ok(())
    }

    fn make_stale(&self, no: JobNo) -> Result<()> {
        self.connection.run("INSERT OR REPLACE INTO stale SELECT ?, number FROM generation", [no]).map(drop)
    }

    fn run(&self, sql: &str, values: impl rusqlite::Params) -> StoreResult<()> {
        Ok(self.connection.run(sql, values).map(drop)?)
    }

    fn column(&mut self, key: (String, String)) -> Result<&mut RoaringBitmap> {
        use std::collections::btree_map::Entry;
        Ok(match self.columns.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let (name, value) = new.key();
                let bytes = self
                    .connection
                    .value::<Vec<u8>>("SELECT jobs FROM columns WHERE name = ? AND value = ?", (name, value))?;
                new.insert(bytes.as_deref().map(bitmap).transpose()?.unwrap_or_default())
            }
        })
    }
}

impl Ledger for RecordWriter<'_> {
    fn find(&mut self, handle: Handle) -> StoreResult<Option<RecordNo>> {
        Ok(match handle {
            Handle::Content(digest) => {
                self.connection.value("SELECT no FROM records WHERE digest = ?", [digest.to_bytes()])
            }
            Handle::Stream(name) => self.connection.value("SELECT no FROM records WHERE stream = ?", [name.to_bytes()]),
            Handle::Id(id) => self.connection.value("SELECT no FROM records WHERE id = ?", [id.0 as i64]),
        }?)
    }

    fn job_of(&mut self, record: RecordNo) -> StoreResult<JobNo> {
        let job = self.connection.value("SELECT job FROM records WHERE no = ?", [record])?;
        Ok(job.ok_or_else(|| damaged("a record is missing"))?)
    }

    fn id_of(&mut self, job: JobNo) -> StoreResult<JobId> {
        let id = self.connection.value::<i64>("SELECT id FROM jobs WHERE no = ?", [job])?;
        Ok(JobId(id.ok_or_else(|| damaged("a record has no job"))? as u64))
    }

    fn changed_at(&mut self, job: JobNo) -> StoreResult<u64> {
        Ok(self.connection.value::<i64>("SELECT changed FROM jobs WHERE no = ?", [job])?.unwrap_or_default() as u64)
    }

    fn records_of(&mut self, job: JobNo) -> StoreResult<Records> {
        Ok(load(self.connection, "job = ?", job)?.into_iter().collect())
    }

    fn put_record(&mut self, replaced: Option<RecordNo>, digest: Digest, new: &StoredRecord) -> StoreResult<RecordNo> {
        let (id, stream) = (new.id.map(|id| id.0 as i64), stream_of(&new.record).map(Digest::to_bytes));
        let row = (replaced, digest.to_bytes(), pack(&new.record)?, id, stream);
        self.run("INSERT OR REPLACE INTO records VALUES (?, ?, ?, 0, ?, ?)", row)?;
        Ok(self.connection.last_insert_rowid() as RecordNo)
    }

    fn drop_record(&mut self, record: RecordNo) -> StoreResult<()> {
        self.run("DELETE FROM records WHERE no = ?", [record])
    }

    fn claim_id(&mut self, record: RecordNo, id: JobId) -> StoreResult<bool> {
        Ok(self.connection.run("UPDATE OR IGNORE records SET id = ? WHERE no = ?", (id.0 as i64, record))? == 1)
    }

    fn release_id(&mut self, record: RecordNo) -> StoreResult<()> {
        self.run("UPDATE records SET id = NULL WHERE no = ?", [record])
    }

    fn holders_of(&mut self, key: Digest) -> StoreResult<Vec<RecordNo>> {
        Ok(self.connection.all("SELECT record FROM keys WHERE digest = ?", [key.to_bytes()], |row| row.get(0))?)
    }

    fn add_key(&mut self, key: Digest, record: RecordNo, max_holders: u32) -> StoreResult<()> {
        let sql = "INSERT OR IGNORE INTO keys SELECT ?1, ?2 WHERE (SELECT count(*) FROM keys WHERE digest = ?1) < ?3";
        self.run(sql, (key.to_bytes(), record, max_holders))
    }

    fn drop_key(&mut self, key: Digest, record: RecordNo) -> StoreResult<()> {
        self.run("DELETE FROM keys WHERE digest = ? AND record = ?", (key.to_bytes(), record))
    }

    fn count_use(&mut self, chunk: Digest, change: i64) -> StoreResult<()> {
        self.run("UPDATE chunks SET uses = uses + ? WHERE digest = ?", (change, chunk.to_bytes()))
    }

    fn drop_chunk(&mut self, chunk: Digest) -> StoreResult<()> {
        self.run("DELETE FROM chunks WHERE digest = ?", [chunk.to_bytes()])
    }

    fn run_facts(&mut self, run: &str) -> StoreResult<Vec<Facts>> {
        Ok(run_facts(self.connection, "run = ?", [run])?)
    }

    fn add_run_facts(&mut self, run: &str, json: &str) -> StoreResult<()> {
        self.run("INSERT OR IGNORE INTO run_facts VALUES (?, ?, ?)", (run, json, checksum([run, json])))
    }

    fn drop_run_facts(&mut self, run: &str) -> StoreResult<()> {
        self.run("DELETE FROM run_facts WHERE run = ?", [run])
    }

    fn jobs_of_run(&mut self, run: &str) -> StoreResult<Vec<JobNo>> {
        Ok(self.column((Field::Run.alias_column(), run.to_owned()))?.iter().collect())
    }

    fn retract(&mut self, no: JobNo, job: Job) -> StoreResult<()> {
        let job = job.with_diagnosis(load_diagnosis(self.connection, no)?);
        self.connection.run("DELETE FROM jobs WHERE no = ?", [no])?;
        self.connection.run("INSERT OR REPLACE INTO departed SELECT ?, number + 1 FROM generation", [no])?;
        self.connection.run("DELETE FROM diagnoses WHERE job = ?", [no])?;
        for key in whyred_query::columns(&job) {
            self.column(key)?.remove(no);
        }
        self.connection.run("DELETE FROM baselines WHERE job = ?", [no])?;
        let dependants =
            "INSERT OR REPLACE INTO stale SELECT job, number FROM baselines, generation WHERE baseline = ?";
        self.run(dependants, [no])
    }

    fn publish(&mut self, members: &[RecordNo], job: &Job) -> StoreResult<()> {
        let no = members[0];
        for member in members {
            self.connection.run("UPDATE records SET job = ?1 WHERE no = ?2 AND job != ?1", [no, *member])?;
        }
        let (id, run_id, created, duration, lines, bytes, chunks) = job_row(self.connection, job)?;
        let row = (no, id, run_id, created, duration, lines, bytes, chunks);
        self.connection.run("INSERT INTO jobs SELECT ?, ?, ?, ?, ?, ?, ?, number + 1, ? FROM generation", row)?;
        self.connection.run("DELETE FROM departed WHERE job = ?", [no])?;
        for key in whyred_query::columns(job) {
            self.column(key)?.insert(no);
        }
        Ok(self.make_stale(no)?)
    }
}

/// The columns of `jobs`, without `no` and `changed`.
pub(crate) type JobValues = (i64, i64, i64, Option<u32>, i64, i64, Vec<u8>);

pub(crate) fn job_row(connection: &Connection, Job { summary, log, .. }: &Job) -> Result<JobValues> {
    let mut chunks = Vec::new();
    for chunk in log.iter().flat_map(|log| &log.chunks) {
        let chunk_no = connection.value::<u32>("SELECT no FROM chunks WHERE digest = ?", [chunk.to_bytes()])?;
        chunks.extend(chunk_no.ok_or_else(|| damaged(format_args!("chunk {chunk} is missing")))?.to_le_bytes());
    }
    let (lines, bytes) = log.as_ref().map_or((0, 0), |log| (log.lines as i64, log.bytes as i64));
    Ok((
        summary.id.0 as i64,
        summary.run_id.0 as i64,
        summary.created.as_microsecond(),
        summary.duration,
        lines,
        bytes,
        chunks,
    ))
}

pub(crate) fn bitmap(bytes: &[u8]) -> Result<RoaringBitmap> {
    match bytes.try_into() {
        Ok(only) => Ok(RoaringBitmap::from([JobNo::from_le_bytes(only)])),
        Err(_) => RoaringBitmap::deserialize_from(bytes).map_err(damaged),
    }
}
