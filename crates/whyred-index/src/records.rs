//! Stores records, and keeps the jobs and columns that derive from them in step.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Digest, Facts, Job, JobId, Key, Record, cluster};
use whyred_query::Field;
use whyred_store::{Change, Diagnoses, Examined, JobNo, Stored};

use crate::catalogue::{Result, Sql, checksum, damaged};
use crate::merging::{RecordNo, StoredRecord, load, load_diagnosis, load_job, merge};
use crate::packing::pack;

/// A key that this many records share tells no job from another, and would make each new record load them all.
const MAX_WEAK_KEY_HOLDERS: u32 = 8;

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

    pub(crate) fn add_all(&mut self, records: &[Record]) -> Result<Vec<Stored>> {
        let added = records.iter().map(|record| self.add(record)).collect::<Result<Vec<_>>>()?;
        let stored = |(no, change, conflicts): (RecordNo, Change, Vec<String>)| {
            let id = self
                .connection
                .value::<i64>("SELECT jobs.id FROM records JOIN jobs ON jobs.no = job WHERE records.no = ?", [no])?;
            Ok(Stored { id: JobId(id.ok_or_else(|| damaged("a record has no job"))? as u64), change, conflicts })
        };
        added.into_iter().map(stored).collect()
    }

    pub(crate) fn add_run(&mut self, run: &Facts) -> Result<()> {
        let row = (run.provider_run_id.clone().unwrap_or_default(), serde_json::to_string(run).map_err(damaged)?);
        let row = [&row.0, &row.1];
        if self.connection.value::<i64>("SELECT 1 FROM run_facts WHERE run = ? AND facts = ?", row)?.is_some() {
            return Ok(());
        }
        let jobs = self.column((Field::Run.alias_column(), row[0].clone()))?.clone();
        for no in &jobs {
            self.retract(no, load_job(self.connection, no)?)?;
        }
        self.connection
            .run("INSERT INTO run_facts VALUES (?, ?, ?)", (row[0], row[1], checksum(row.map(String::as_str))))?;
        jobs.iter().try_for_each(|no| self.publish_anew(no))
    }

    pub(crate) fn put_diagnoses(&mut self, Diagnoses { jobs, as_of, are_last }: Diagnoses) -> Result<()> {
        for Examined { no, baselines, diagnosis } in jobs {
            if !self.is_unchanged(no, as_of)? {
                continue;
            }
            self.connection.run("DELETE FROM baselines WHERE job = ?", [no])?;
            for baseline in baselines {
                self.connection.run("INSERT INTO baselines VALUES (?, ?)", [no, baseline])?;
                if !self.is_unchanged(baseline, as_of)? {
                    self.make_stale(no)?;
                }
            }
            let old = load_job(self.connection, no)?;
            let before = whyred_query::columns(&old);
            let new = Job { diagnosis, ..old };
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
                .try_for_each(|(_, stored)| self.register(no, &stored.record))?;
        }
        let jobs = self.connection.all("SELECT DISTINCT job FROM records", [], |row| row.get::<_, JobNo>(0))?;
        jobs.into_iter().try_for_each(|no| self.publish_anew(no))
    }

    /// Whether there was such a job. Its chunks are left with one use less.
    pub(crate) fn remove(&mut self, id: JobId) -> Result<bool> {
        let Some(no) = self.connection.value("SELECT job FROM records WHERE id = ?", [id.0 as i64])? else {
            return Ok(false);
        };
        let records = load(self.connection, "job = ?", no)?;
        let job = merge(self.connection, records.iter().map(|(_, stored)| stored))?;
        let run = job.provider_run_id.clone();
        self.retract(no, job)?;
        records.iter().try_for_each(|(no, stored)| self.unregister(*no, &stored.record))?;
        self.connection.run("DELETE FROM records WHERE job = ?", [no])?;
        if let Some(run) = run
            && self.column((Field::Run.alias_column(), run.clone()))?.is_empty()
        {
            self.connection.run("DELETE FROM run_facts WHERE run = ?", [run])?;
        }
        Ok(true)
    }

    fn publish_anew(&mut self, no: JobNo) -> Result<()> {
        let (members, records): (Vec<RecordNo>, Vec<StoredRecord>) =
            load(self.connection, "job = ?", no)?.into_iter().unzip();
        self.publish(&members, &merge(self.connection, records.iter())?)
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

    fn add(&mut self, record: &Record) -> Result<(RecordNo, Change, Vec<String>)> {
        let digest = record.digest().to_bytes();
        if let Some(known) = self.connection.value("SELECT no FROM records WHERE digest = ?", [digest])? {
            return Ok((known, Change::Unchanged, Vec::new()));
        }
        let stream = record.stream.as_ref().map(|_| record.listing.digest.to_bytes());
        let replaced = load(self.connection, "stream = ?", stream)?.pop();
        let old_keys = replaced.iter().flat_map(|(_, old)| old.record.keys());
        let mut related = self.related_to(record.keys().into_iter().chain(old_keys).collect())?;
        let mut old_jobs: BTreeMap<JobNo, Vec<RecordNo>> = BTreeMap::new();
        related.iter().for_each(|(&no, stored)| old_jobs.entry(stored.job).or_default().push(no));

        if let Some((no, old)) = &replaced {
            let members = old_jobs.remove(&old.job).unwrap_or_default();
            self.retract(old.job, merge(self.connection, members.iter().map(|no| &related[no]))?)?;
            self.forget(*no, &old.record, record)?;
        }
        let (replaced, id) = replaced.map_or((None, None), |(no, old)| (Some(no), old.id));
        let sql = "INSERT OR REPLACE INTO records VALUES (?, ?, ?, 0, ?, ?)";
        self.connection.run(sql, (replaced, digest, pack(record)?, id.map(|id| id.0 as i64), stream))?;
        let new_no = self.connection.last_insert_rowid() as RecordNo;
        self.register(new_no, record)?;
        related.insert(new_no, StoredRecord { record: record.clone(), job: 0, id });

        // A new record can join two jobs, or show that one was two.
        let numbers: Vec<RecordNo> = related.keys().copied().collect();
        let groups = cluster(&related.values().map(|stored| &stored.record).collect::<Vec<_>>());
        let members =
            |group: Vec<usize>| Vec::from_iter(group.into_iter().map(|index| numbers[index]).collect::<BTreeSet<_>>());
        let new_jobs: BTreeSet<Vec<RecordNo>> = groups.into_iter().map(members).collect();
        let old_jobs: BTreeSet<Vec<RecordNo>> = old_jobs.into_values().collect();
        for members in old_jobs.difference(&new_jobs) {
            self.retract(members[0], merge(self.connection, members.iter().map(|no| &related[no]))?)?;
        }
        for members in new_jobs.difference(&old_jobs) {
            if let Some(founder) = related.get_mut(&members[0]).filter(|founder| founder.id.is_none()) {
                founder.id = Some(self.assign_id(members[0], &founder.record)?);
            }
            self.publish(members, &merge(self.connection, members.iter().map(|no| &related[no]))?)?;
        }
        let partners =
            new_jobs.iter().filter(|members| members.contains(&new_no)).flatten().filter(|&&no| no != new_no);
        let conflicts: BTreeSet<String> =
            partners.clone().flat_map(|no| record.conflicts_with(&related[no].record)).collect();
        Ok((
            new_no,
            if partners.count() == 0 { Change::Added } else { Change::Merged },
            conflicts.into_iter().collect(),
        ))
    }

    /// Notes a record's keys, and the chunks that it uses.
    fn register(&self, no: RecordNo, record: &Record) -> Result<()> {
        let has_id = record.best(|facts| &facts.provider_job_id).is_some();
        for (rank, key) in record.keys().into_iter().enumerate() {
            let max_holders = if has_id && rank > 0 { MAX_WEAK_KEY_HOLDERS } else { u32::MAX };
            let sql =
                "INSERT OR IGNORE INTO keys SELECT ?1, ?2 WHERE (SELECT count(*) FROM keys WHERE digest = ?1) < ?3";
            self.connection.run(sql, (key.digest.to_bytes(), no, max_holders))?;
        }
        self.count_uses(record, 1)
    }

    fn unregister(&self, no: RecordNo, record: &Record) -> Result<()> {
        for key in record.keys() {
            self.connection.run("DELETE FROM keys WHERE digest = ? AND record = ?", (key.digest.to_bytes(), no))?;
        }
        self.count_uses(record, -1)
    }

    fn count_uses(&self, record: &Record, change: i64) -> Result<()> {
        let sql = "UPDATE chunks SET uses = uses + ? WHERE digest = ?";
        chunks_of(record)
            .into_iter()
            .try_for_each(|chunk| self.connection.run(sql, (change, chunk.to_bytes())).map(drop))
    }

    /// Undoes a stream's old record, and drops the chunks that the new one has done away with.
    fn forget(&self, no: RecordNo, old: &Record, new: &Record) -> Result<()> {
        self.unregister(no, old)?;
        for chunk in chunks_of(old).difference(&chunks_of(new)) {
            self.connection.run("DELETE FROM chunks WHERE digest = ?", [chunk.to_bytes()])?;
        }
        Ok(())
    }

    /// The records of every job that a chain of shared keys leads to.
    fn related_to(&self, mut waiting: Vec<Key>) -> Result<BTreeMap<RecordNo, StoredRecord>> {
        let mut related = BTreeMap::new();
        let (mut followed_keys, mut loaded_jobs) = (BTreeSet::new(), BTreeSet::new());
        while let Some(key) = waiting.pop() {
            if !followed_keys.insert(key) {
                continue;
            }
            let sql = "SELECT job FROM records WHERE no IN (SELECT record FROM keys WHERE digest = ?)";
            let jobs = self.connection.all(sql, [key.digest.to_bytes()], |row| row.get::<_, JobNo>(0))?;
            for job in jobs.into_iter().filter(|&job| loaded_jobs.insert(job)) {
                for (no, stored) in load(self.connection, "job = ?", job)? {
                    waiting.extend(stored.record.keys());
                    related.insert(no, stored);
                }
            }
        }
        Ok(related)
    }

    fn assign_id(&self, no: RecordNo, record: &Record) -> Result<JobId> {
        for id in record.proposed_ids() {
            if self.connection.run("UPDATE OR IGNORE records SET id = ? WHERE no = ?", (id.0 as i64, no))? == 1 {
                return Ok(id);
            }
        }
        Err(damaged("every id that a job could have is taken"))
    }

    fn retract(&mut self, no: JobNo, job: Job) -> Result<()> {
        let job = Job { diagnosis: load_diagnosis(self.connection, no)?, ..job };
        self.connection.run("DELETE FROM jobs WHERE no = ?", [no])?;
        self.connection.run("INSERT OR REPLACE INTO departed SELECT ?, number + 1 FROM generation", [no])?;
        self.connection.run("DELETE FROM diagnoses WHERE job = ?", [no])?;
        for key in whyred_query::columns(&job) {
            self.column(key)?.remove(no);
        }
        self.connection.run("DELETE FROM baselines WHERE job = ?", [no])?;
        let dependants =
            "INSERT OR REPLACE INTO stale SELECT job, number FROM baselines, generation WHERE baseline = ?";
        self.connection.run(dependants, [no]).map(drop)
    }

    fn make_stale(&self, no: JobNo) -> Result<()> {
        self.connection.run("INSERT OR REPLACE INTO stale SELECT ?, number FROM generation", [no]).map(drop)
    }

    fn publish(&mut self, members: &[RecordNo], job: &Job) -> Result<()> {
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
        self.make_stale(no)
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

pub(crate) fn chunks_of(record: &Record) -> BTreeSet<Digest> {
    record.log.iter().flat_map(|log| &log.chunks).copied().collect()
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
