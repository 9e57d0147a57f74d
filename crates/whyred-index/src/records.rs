//! Stores records, and keeps the jobs and columns that derive from them in step.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Diagnosis, Job, JobId, Record, cluster};
use whyred_store::{Change, Diagnoses, Examined, JobNo, Stored};

use crate::catalogue::{Result, Sql, damaged, pack, unpack};

type RecordNo = u32;

struct StoredRecord {
    record: Record,
    job: JobNo,
    id: Option<JobId>,
}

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
        self.connection
            .execute_batch("DELETE FROM jobs; DELETE FROM columns; DELETE FROM diagnoses; DELETE FROM baselines;")?;
        for no in self.connection.all("SELECT DISTINCT job FROM records", [], |row| row.get::<_, JobNo>(0))? {
            let (members, records): (Vec<RecordNo>, Vec<StoredRecord>) =
                load(self.connection, "job = ?", no)?.into_iter().unzip();
            self.publish(&members, &merge(records.iter())?)?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        for ((name, value), mut jobs) in self.columns {
            if jobs.is_empty() {
                self.connection.run("DELETE FROM columns WHERE name = ? AND value = ?", (name, value))?;
                continue;
            }
            let mut bytes = Vec::new();
            jobs.optimize();
            jobs.serialize_into(&mut bytes)?;
            self.connection.run("INSERT OR REPLACE INTO columns VALUES (?, ?, ?)", (name, value, bytes))?;
        }
        Ok(())
    }

    fn add(&mut self, record: &Record) -> Result<(RecordNo, Change, Vec<String>)> {
        let digest = record.digest().to_bytes();
        if let Some(known) = self.connection.value("SELECT no FROM records WHERE digest = ?", [digest])? {
            return Ok((known, Change::Unchanged, Vec::new()));
        }
        let mut related = self.related_to(record)?;
        let mut old_jobs: BTreeMap<JobNo, Vec<RecordNo>> = BTreeMap::new();
        related.iter().for_each(|(&no, stored)| old_jobs.entry(stored.job).or_default().push(no));

        let content = pack(record)?;
        self.connection.run("INSERT INTO records (digest, content, job) VALUES (?, ?, 0)", (digest, content))?;
        let new_no = self.connection.last_insert_rowid() as RecordNo;
        for key in record.keys() {
            self.connection.run("INSERT OR IGNORE INTO keys VALUES (?, ?)", (key.digest.to_bytes(), new_no))?;
        }
        for chunk in record.log.iter().flat_map(|log| &log.chunks) {
            self.connection.run("UPDATE chunks SET is_named = 1 WHERE digest = ?", [chunk.to_bytes()])?;
        }
        related.insert(new_no, StoredRecord { record: record.clone(), job: 0, id: None });

        // A new record can join two jobs, or show that one was two.
        let numbers: Vec<RecordNo> = related.keys().copied().collect();
        let groups = cluster(&related.values().map(|stored| &stored.record).collect::<Vec<_>>());
        let members =
            |group: Vec<usize>| Vec::from_iter(group.into_iter().map(|index| numbers[index]).collect::<BTreeSet<_>>());
        let new_jobs: BTreeSet<Vec<RecordNo>> = groups.into_iter().map(members).collect();
        let old_jobs: BTreeSet<Vec<RecordNo>> = old_jobs.into_values().collect();
        for members in old_jobs.difference(&new_jobs) {
            self.retract(members[0], merge(members.iter().map(|no| &related[no]))?)?;
        }
        for members in new_jobs.difference(&old_jobs) {
            if let Some(founder) = related.get_mut(&members[0]).filter(|founder| founder.id.is_none()) {
                founder.id = Some(self.assign_id(members[0], &founder.record)?);
            }
            self.publish(members, &merge(members.iter().map(|no| &related[no]))?)?;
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

    /// Every stored record that a chain of shared keys leads to.
    fn related_to(&self, record: &Record) -> Result<BTreeMap<RecordNo, StoredRecord>> {
        let mut related = BTreeMap::new();
        let mut waiting = record.keys();
        let mut followed = BTreeSet::new();
        while let Some(key) = waiting.pop() {
            if followed.insert(key) {
                for (no, stored) in
                    load(self.connection, "no IN (SELECT record FROM keys WHERE digest = ?)", key.digest.to_bytes())?
                {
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
        let mut chunks = Vec::new();
        for chunk in job.log.iter().flat_map(|log| &log.chunks) {
            let chunk_no =
                self.connection.value::<u32>("SELECT no FROM chunks WHERE digest = ?", [chunk.to_bytes()])?;
            chunks.extend(chunk_no.ok_or_else(|| damaged(format_args!("chunk {chunk} is missing")))?.to_le_bytes());
        }
        let (lines, bytes) = job.log.as_ref().map_or((0, 0), |log| (log.lines as i64, log.bytes as i64));
        let summary = &job.summary;
        let row = (
            no,
            summary.id.0 as i64,
            summary.run_id.0 as i64,
            summary.created.as_microsecond(),
            summary.duration,
            lines,
            bytes,
            chunks,
        );
        self.connection.run("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)?;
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

pub(crate) fn bitmap(bytes: &[u8]) -> Result<RoaringBitmap> {
    RoaringBitmap::deserialize_from(bytes).map_err(damaged)
}

pub(crate) fn load_job(connection: &Connection, job: JobNo) -> Result<Job> {
    let merged = merge(load(connection, "job = ?", job)?.iter().map(|(_, stored)| stored))?;
    Ok(Job { diagnosis: load_diagnosis(connection, job)?, ..merged })
}

fn load_diagnosis(connection: &Connection, job: JobNo) -> Result<Option<Diagnosis>> {
    let content = connection.value::<Vec<u8>>("SELECT content FROM diagnoses WHERE job = ?", [job])?;
    content.as_deref().map(unpack).transpose()
}

/// The oldest record comes first, and gives the job its id.
fn merge<'a>(members: impl Iterator<Item = &'a StoredRecord>) -> Result<Job> {
    let (records, ids): (Vec<&Record>, Vec<Option<JobId>>) = members.map(|stored| (&stored.record, stored.id)).unzip();
    let mut ids = ids.into_iter().flatten();
    let id = ids.next().ok_or_else(|| damaged("a job has no record"))?;
    Ok(Job::merge(id, ids.collect(), &records))
}

fn load(
    connection: &Connection,
    condition: &str,
    value: impl rusqlite::ToSql,
) -> Result<Vec<(RecordNo, StoredRecord)>> {
    let sql = format!("SELECT no, job, id, content FROM records WHERE {condition} ORDER BY no");
    let rows = connection.all(&sql, [value], |row| <(RecordNo, JobNo, Option<i64>, Vec<u8>)>::try_from(row))?;
    let decode = |(no, job, id, content): (RecordNo, JobNo, Option<i64>, Vec<u8>)| {
        Ok((no, StoredRecord { record: unpack(&content)?, job, id: id.map(|id| JobId(id as u64)) }))
    };
    rows.into_iter().map(decode).collect()
}
