//! Reads records, jobs and the sums over them from the catalogue.

use std::sync::Arc;

use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Diagnosis, Facts, Job, JobId, Record, RunId};
use whyred_store::{ChunkPlace, JobNo, JobRow, RecordNo, SegmentId, StoredRecord, Totals, records};

use super::packets::{Loader, Owner};
use super::packing::unpack;
use super::sqlite::{Result, Sql, checked_pairs, damaged};

/// Returns the generation that a transaction sees.
pub(crate) fn generation(connection: &Connection) -> Result<u64> {
    let generation = connection.value::<i64>("SELECT generation FROM state", [])?;
    Ok(generation.ok_or_else(|| damaged("it has no generation"))? as u64)
}

/// Returns the last generation whose departed jobs the catalogue has forgotten.
pub(crate) fn forgotten_generation(connection: &Connection) -> Result<u64> {
    Ok(connection.value::<i64>("SELECT forgotten FROM state", [])?.unwrap_or_default() as u64)
}

/// Merges a job from its records, and adds its diagnosis.
pub(crate) fn load_job(connection: &Connection, job: JobNo) -> Result<Job> {
    let records = load_records(connection, "job = ?", job)?;
    let merged = merge(connection, records.iter().map(|(_, stored)| stored))?;
    Ok(merged.with_diagnosis(load_diagnosis(connection, job)?))
}

pub(crate) fn load_diagnosis(connection: &Connection, job: JobNo) -> Result<Option<Diagnosis>> {
    let content = connection.value::<Vec<u8>>("SELECT content FROM diagnoses WHERE job = ?", [job])?;
    content.as_deref().map(unpack).transpose()
}

/// Merges records into their job, without its diagnosis.
pub(crate) fn merge<'a>(connection: &Connection, members: impl Iterator<Item = &'a StoredRecord>) -> Result<Job> {
    Ok(records::merge(members, |run| Ok(run_facts(connection, "run = ?", [run])?))?)
}

/// Loads the facts about the runs that meet an SQL condition.
pub(crate) fn run_facts(connection: &Connection, condition: &str, values: impl rusqlite::Params) -> Result<Vec<Facts>> {
    let sql = format!("SELECT run, facts, checksum FROM run_facts WHERE {condition} ORDER BY facts");
    let rows = checked_pairs(connection, "what is known of run", &sql, values)?;
    rows.iter().map(|(_, json)| serde_json::from_str(json).map_err(damaged)).collect()
}

/// Loads the records that meet an SQL condition with one parameter, oldest first.
pub(crate) fn load_records(
    connection: &Connection,
    condition: &str,
    value: impl rusqlite::ToSql,
) -> Result<Vec<(RecordNo, StoredRecord)>> {
    let sql = format!("SELECT no, job, id, content FROM records WHERE {condition} ORDER BY no");
    let rows: Vec<(RecordNo, JobNo, Option<i64>, Vec<u8>)> = connection.all(&sql, [value], |row| row.try_into())?;
    let mut records = Vec::new();
    let mut results = Loader::new(connection);
    for (no, job, id, content) in rows {
        let record = Record { tests: results.tests(Owner::Record(no))?, ..unpack(&content)? };
        records.push((no, StoredRecord { record, job, id: id.map(|id| JobId(id as u64)) }));
    }
    Ok(records)
}

/// Reads a job's row from the table of jobs.
pub(crate) fn load_row(connection: &Connection, no: JobNo) -> Result<Option<JobRow>> {
    let sql = "SELECT id, run_id, created, duration, log_lines, log_bytes, changed FROM jobs WHERE no = ?";
    let mut rows = connection.all(sql, [no], |row| {
        let unsigned = |column| row.get::<_, i64>(column).map(|number| number as u64);
        Ok(JobRow {
            no,
            id: JobId(unsigned(0)?),
            run_id: RunId(unsigned(1)?),
            created: row.get(2)?,
            duration: row.get(3)?,
            log_lines: unsigned(4)?,
            log_bytes: unsigned(5)?,
            changed: unsigned(6)?,
            arrival: no.into(),
        })
    })?;
    Ok(rows.pop())
}

/// Returns where the chunks of a job's log are, in the order of the log.
pub(crate) fn chunk_places(connection: &Connection, job: JobNo) -> Result<Arc<[ChunkPlace]>> {
    let numbers = connection.value::<Vec<u8>>("SELECT chunks FROM jobs WHERE no = ?", [job])?.unwrap_or_default();
    let place_of = |number: u32| {
        let sql = "SELECT segment, slot FROM chunks WHERE no = ?";
        let place: Option<(i64, u32)> = connection.all(sql, [number], |row| row.try_into())?.pop();
        let (segment, slot) = place.ok_or_else(|| damaged("a job's chunk is missing"))?;
        Ok(ChunkPlace { segment: segment as SegmentId, slot })
    };
    chunk_numbers(&numbers).map(place_of).collect()
}

/// Decodes the column `chunks` of the table of jobs.
pub(crate) fn chunk_numbers(column: &[u8]) -> impl Iterator<Item = u32> {
    column.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// Returns the jobs whose logs have a chunk in one of these slots of a segment.
pub(crate) fn owners(connection: &Connection, segment: SegmentId, slots: &RoaringBitmap) -> Result<RoaringBitmap> {
    let sql = "SELECT job FROM chunks JOIN chunk_owners ON chunk = no WHERE segment = ? AND slot BETWEEN ? AND ?";
    let mut statement = connection.prepare_cached(sql)?;
    let mut jobs = RoaringBitmap::new();
    let mut slots = slots.iter();
    while let Some(neighbours) = slots.next_range() {
        for job in statement.query_map((segment as i64, neighbours.start(), neighbours.end()), |row| row.get(0))? {
            jobs.insert(job?);
        }
    }
    Ok(jobs)
}

/// Returns every segment that the catalogue names, in ascending order. A segment whose own row is damaged is still
/// named by its chunks.
pub(crate) fn named_segments(connection: &Connection) -> Result<Vec<SegmentId>> {
    // The recursion jumps from one segment to the next in the index of chunks, where `DISTINCT` would read every chunk.
    let sql = "
        WITH RECURSIVE used (id) AS (
            SELECT min(segment) FROM chunks
            UNION ALL SELECT (SELECT min(segment) FROM chunks WHERE segment > used.id) FROM used WHERE id NOT NULL
        )
        SELECT id FROM used WHERE id NOT NULL UNION SELECT id FROM segments ORDER BY id";
    connection.all(sql, [], |row| row.get::<_, i64>(0).map(|id| id as SegmentId))
}

/// Returns the highest job number. A job that is stored later gets a higher one.
pub(crate) fn last_number(connection: &Connection) -> Result<JobNo> {
    Ok(connection.value("SELECT coalesce(max(no), 0) FROM jobs", [])?.unwrap_or_default())
}

/// Reads the sums over all jobs.
pub(crate) fn totals(connection: &Connection) -> Result<Totals> {
    let mut totals = Totals {
        runs: connection.value::<i64>("SELECT runs FROM state", [])?.unwrap_or_default() as u64,
        ..Totals::default()
    };
    let sql = "SELECT conclusion, jobs, log_lines, log_bytes FROM totals WHERE jobs > 0";
    let rows: Vec<(String, i64, i64, i64)> = connection.all(sql, [], |row| row.try_into())?;
    for (conclusion, jobs, log_lines, log_bytes) in rows {
        totals.conclusions.insert(conclusion, jobs as u64);
        totals.log_lines += log_lines as u64;
        totals.log_bytes += log_bytes as u64;
    }
    Ok(totals)
}
