//! Loads records, and merges them into their jobs.

use rusqlite::Connection;
use whyred_model::{Diagnosis, Facts, Job, JobId};
use whyred_store::ledger::{self, RecordNo};
use whyred_store::{JobNo, StoredRecord};

use crate::catalogue::{Result, Sql, checked_pairs, damaged};
use crate::packing::unpack;

pub(crate) fn load_job(connection: &Connection, job: JobNo) -> Result<Job> {
    let merged = merge(connection, load(connection, "job = ?", job)?.iter().map(|(_, stored)| stored))?;
    Ok(merged.with_diagnosis(load_diagnosis(connection, job)?))
}

pub(crate) fn load_diagnosis(connection: &Connection, job: JobNo) -> Result<Option<Diagnosis>> {
    let content = connection.value::<Vec<u8>>("SELECT content FROM diagnoses WHERE job = ?", [job])?;
    content.as_deref().map(unpack).transpose()
}

pub(crate) fn merge<'a>(connection: &Connection, members: impl Iterator<Item = &'a StoredRecord>) -> Result<Job> {
    Ok(ledger::merge(members, |run| Ok(run_facts(connection, "run = ?", [run])?))?)
}

pub(crate) fn run_facts(connection: &Connection, condition: &str, values: impl rusqlite::Params) -> Result<Vec<Facts>> {
    let sql = format!("SELECT run, facts, checksum FROM run_facts WHERE {condition} ORDER BY facts");
    let rows = checked_pairs(connection, "what is known of run", &sql, values)?;
    rows.iter().map(|(_, json)| serde_json::from_str(json).map_err(damaged)).collect()
}

pub(crate) fn load(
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
