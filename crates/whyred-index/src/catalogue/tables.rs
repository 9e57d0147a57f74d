//! Writes records, and the rows of jobs and diagnoses that derive from them.

use rusqlite::Connection;
use whyred_model::{Digest, Facts, Job, JobId, Record};
use whyred_store::records::{self, stream_of};
use whyred_store::{
    Diagnosed, Diagnoses, JobNo, RecordNo, Records, Result as StoreResult, StoredRecord, Transaction, UniqueKey,
};
use whyred_triage::{Outline, Timeline};

use super::jobs::{chunk_numbers, load_diagnosis, load_records, run_facts};
use super::packets::{self, Owner};
use super::packing::pack;
use super::sqlite::{Result, Sql, checksum, damaged};

/// The catalogue's tables within a write transaction.
pub(crate) struct Tables<'a>(pub(crate) &'a Connection);

/// The columns of the table `jobs` that follow from a job's records, in the order of [`DERIVED_COLUMNS`].
pub(crate) type JobValues = (i64, i64, i64, Option<u32>, i64, i64, Vec<u8>, String, i64, Option<String>);
pub(crate) const DERIVED_COLUMNS: &str =
    "id, run_id, created, duration, log_lines, log_bytes, chunks, conclusion, repo, provider_run";

impl Tables<'_> {
    /// See [`whyred_store::Catalogue::put_diagnoses`].
    pub(crate) fn put_diagnoses(&self, diagnoses: &Diagnoses) -> Result<()> {
        for diagnosed in &diagnoses.jobs {
            if self.is_unchanged(diagnosed.no, diagnoses.as_of)? {
                self.put_diagnosis(diagnosed, diagnoses.as_of)?;
            }
        }
        for &job in &diagnoses.unread {
            self.make_stale(job)?;
        }
        if diagnoses.are_last {
            self.0.run("DELETE FROM stale WHERE generation < ?", [diagnoses.as_of as i64])?;
        }
        Ok(())
    }

    /// Stores facts about a run, and applies them to the jobs that the run already has.
    pub(crate) fn add_run(&mut self, facts: &Facts) -> StoreResult<()> {
        let run = facts.provider_run_id.as_deref().unwrap_or_default();
        if self.run_facts(run)?.contains(facts) {
            return Ok(());
        }
        let json = serde_json::to_string(facts).expect("facts are plain data");
        self.run("INSERT OR IGNORE INTO run_facts VALUES (?, ?, ?)", (run, &json, checksum([run, &json])))?;
        self.jobs_of_run(run)?.into_iter().try_for_each(|no| records::republish(self, no))
    }

    /// Removes a job, decrements the reference counts of its chunks, and returns the numbers of its records.
    ///
    /// Returns None if there is no such job, or if the job has changed since the generation `as_of`.
    pub(crate) fn remove_job(&mut self, id: JobId, as_of: u64) -> StoreResult<Option<Vec<RecordNo>>> {
        let Some(record) = self.find(UniqueKey::Id(id))? else { return Ok(None) };
        let no = self.job_of(record)?;
        let changed = self.0.value::<i64>("SELECT changed FROM jobs WHERE no = ?", [no])?;
        if changed.ok_or_else(|| damaged("a record has no job"))? as u64 > as_of {
            return Ok(None);
        }
        let members = self.records_of(no)?;
        let run = records::merge(members.values(), |run| self.run_facts(run))?.provider_run_id;
        self.retract(no)?;
        for (&no, stored) in &members {
            records::unregister(self, no, &stored.record)?;
            self.run("DELETE FROM records WHERE no = ?", [no])?;
            packets::put_tests(self.0, Owner::Record(no), None)?;
        }
        if let Some(run) = run
            && self.jobs_of_run(&run)?.is_empty()
        {
            self.run("DELETE FROM run_facts WHERE run = ?", [run])?;
        }
        Ok(Some(members.into_keys().collect()))
    }

    fn jobs_of_run(&self, run: &str) -> Result<Vec<JobNo>> {
        self.0.all("SELECT no FROM jobs WHERE provider_run = ?", [run], |row| row.get(0))
    }

    /// Makes a job due for a diagnosis.
    pub(crate) fn make_stale(&self, job: JobNo) -> Result<()> {
        self.0.run("INSERT OR REPLACE INTO stale SELECT ?, generation FROM state", [job]).map(drop)
    }

    fn put_diagnosis(
        &self,
        Diagnosed { no, baselines, diagnosis, tests, versions, .. }: &Diagnosed,
        as_of: u64,
    ) -> Result<()> {
        self.0.run("DELETE FROM stale WHERE job = ?", [no])?;
        self.0.run("DELETE FROM baselines WHERE job = ?", [no])?;
        for baseline in baselines {
            self.0.run("INSERT INTO baselines VALUES (?, ?)", [no, baseline])?;
            if !self.is_unchanged(*baseline, as_of)? {
                self.make_stale(*no)?;
            }
        }
        packets::put_tests(self.0, Owner::TestsOfJob(*no), tests.as_ref())?;
        packets::put(self.0, Owner::VersionsOfJob(*no), versions)?;
        if load_diagnosis(self.0, *no)? == *diagnosis {
            return Ok(());
        }
        // The job index, tails and alerts all learn of the new diagnosis by this number.
        self.0.run("UPDATE jobs SET changed = (SELECT generation + 1 FROM state) WHERE no = ?", [no])?;
        match diagnosis {
            Some(diagnosis) => self.0.run("INSERT OR REPLACE INTO diagnoses VALUES (?, ?)", (no, pack(diagnosis)?))?,
            None => self.0.run("DELETE FROM diagnoses WHERE job = ?", [no])?,
        };
        Ok(())
    }

    /// Returns true if the job exists, and has not become stale since the generation `as_of`.
    fn is_unchanged(&self, job: JobNo, as_of: u64) -> Result<bool> {
        let sql = "SELECT no FROM jobs WHERE no = ?1 AND NOT EXISTS (SELECT 1 FROM stale WHERE job = ?1 AND generation >= ?2)";
        Ok(self.0.value::<JobNo>(sql, (job, as_of as i64))?.is_some())
    }

    fn run(&self, sql: &str, values: impl rusqlite::Params) -> StoreResult<()> {
        Ok(self.0.run(sql, values).map(drop)?)
    }
}

impl Transaction for Tables<'_> {
    fn find(&mut self, key: UniqueKey) -> StoreResult<Option<RecordNo>> {
        Ok(match key {
            UniqueKey::Content(digest) => {
                self.0.value("SELECT no FROM records WHERE digest = ?", [digest.to_bytes()])?
            }
            UniqueKey::Stream(name) => self.0.value("SELECT no FROM records WHERE stream = ?", [name.to_bytes()])?,
            UniqueKey::Id(id) => self.0.value("SELECT no FROM records WHERE id = ?", [id.0 as i64])?,
        })
    }

    fn job_of(&mut self, record: RecordNo) -> StoreResult<JobNo> {
        let job = self.0.value("SELECT job FROM records WHERE no = ?", [record])?;
        Ok(job.ok_or_else(|| damaged("a record is missing"))?)
    }

    fn id_of(&mut self, job: JobNo) -> StoreResult<JobId> {
        let id = self.0.value::<i64>("SELECT id FROM jobs WHERE no = ?", [job])?;
        Ok(JobId(id.ok_or_else(|| damaged("a record has no job"))? as u64))
    }

    fn records_of(&mut self, job: JobNo) -> StoreResult<Records> {
        Ok(load_records(self.0, "job = ?", job)?.into_iter().collect())
    }

    fn put_record(&mut self, replaced: Option<RecordNo>, digest: Digest, new: &StoredRecord) -> StoreResult<RecordNo> {
        let id = new.id.map(|id| id.0 as i64);
        let stream = stream_of(&new.record).map(Digest::to_bytes);
        let content = pack(&Record { tests: None, ..new.record.clone() })?;
        self.run(
            "INSERT OR REPLACE INTO records VALUES (?, ?, ?, 0, ?, ?)",
            (replaced, digest.to_bytes(), content, id, stream),
        )?;
        let no = self.0.last_insert_rowid() as RecordNo;
        packets::put_tests(self.0, Owner::Record(no), new.record.tests.as_ref())?;
        Ok(no)
    }

    fn set_id(&mut self, record: RecordNo, id: Option<JobId>) -> StoreResult<bool> {
        let id = id.map(|id| id.0 as i64);
        Ok(self.0.run("UPDATE OR IGNORE records SET id = ? WHERE no = ?", (id, record))? == 1)
    }

    fn holders_of(&mut self, key: Digest) -> StoreResult<Vec<RecordNo>> {
        Ok(self.0.all("SELECT record FROM keys WHERE digest = ?", [key.to_bytes()], |row| row.get(0))?)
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
        Ok(run_facts(self.0, "run = ?", [run])?)
    }

    fn retract(&mut self, job: JobNo) -> StoreResult<()> {
        self.run("DELETE FROM jobs WHERE no = ?", [job])?;
        self.run("DELETE FROM chunk_owners WHERE job = ?", [job])?;
        self.run("INSERT OR REPLACE INTO departed SELECT ?, generation + 1 FROM state", [job])?;
        self.run("DELETE FROM diagnoses WHERE job = ?", [job])?;
        packets::put_tests(self.0, Owner::TestsOfJob(job), None)?;
        packets::put(self.0, Owner::VersionsOfJob(job), [])?;
        self.run("DELETE FROM baselines WHERE job = ?", [job])?;
        self.run("INSERT OR REPLACE INTO stale SELECT job, generation FROM baselines, state WHERE baseline = ?", [job])
    }

    fn publish(&mut self, members: &[RecordNo], job: &Job) -> StoreResult<()> {
        let no = members[0];
        for &member in members {
            self.run("UPDATE records SET job = ?1 WHERE no = ?2 AND job != ?1", [no, member])?;
        }
        let (id, run_id, created, duration, lines, bytes, chunks, conclusion, repo, run) = job_values(self.0, job)?;
        put_chunk_owner(self.0, no, &chunks)?;
        self.run(
            "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, (SELECT generation + 1 FROM state), ?, ?, ?, ?)",
            (no, id, run_id, created, duration, lines, bytes, chunks, conclusion, repo, run),
        )?;
        self.run("DELETE FROM departed WHERE job = ?", [no])?;
        Ok(self.make_stale(no)?)
    }
}

/// Notes that a job has these chunks. `chunks` has the form of the column of that name.
pub(crate) fn put_chunk_owner(connection: &Connection, job: JobNo, chunks: &[u8]) -> Result<()> {
    for chunk in chunk_numbers(chunks) {
        connection.run("INSERT OR IGNORE INTO chunk_owners VALUES (?, ?)", [chunk, job])?;
    }
    Ok(())
}

/// Returns the values that the table `jobs` must hold for a job.
pub(crate) fn job_values(connection: &Connection, job: &Job) -> Result<JobValues> {
    let mut chunks = Vec::new();
    for chunk in job.log.iter().flat_map(|log| &log.chunks) {
        let chunk_no = connection.value::<u32>("SELECT no FROM chunks WHERE digest = ?", [chunk.to_bytes()])?;
        chunks.extend(chunk_no.ok_or_else(|| damaged(format_args!("chunk {chunk} is missing")))?.to_le_bytes());
    }
    let summary = &job.summary;
    Ok((
        summary.id.0 as i64,
        summary.run_id.0 as i64,
        summary.created.as_microsecond(),
        summary.duration,
        job.log.as_ref().map_or(0, |log| log.lines as i64),
        job.log.as_ref().map_or(0, |log| log.bytes as i64),
        chunks,
        summary.conclusion.to_string(),
        Timeline::Repo.of(&Outline::of(job)).map_or(0, |timeline| timeline.0 as i64),
        job.provider_run_id.clone(),
    ))
}
