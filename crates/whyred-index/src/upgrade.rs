//! Migrates a catalogue of format 1. One transaction does all of it, so a crash leaves a store on which it runs again.

use std::collections::BTreeMap;

use rusqlite::Connection;
use whyred_model::{Digest, JobId};
use whyred_store::{
    Entries, FORMAT_1_ALERT_STATES, JobNo, SegmentId, StoreError, pending_samples, upgrade_alert_state, upgrade_job,
    upgrade_saved_query,
};

use crate::catalogue::sqlite::{FORMAT_VERSION, JOB_TABLES, PACKET_TABLES, Result, Sql, damaged};
use crate::catalogue::tables::{Tables, put_chunk_owner};
use crate::catalogue::writer::Writer;
use crate::catalogue::{entries, jobs, saved};
use crate::segments::Segments;

/// Makes way for the tables of jobs of format 2. The job index takes the place of the columns.
const BEFORE_JOB_TABLES: &str = "
    DROP TABLE columns; DROP TABLE column_names; DROP TABLE departed; DROP INDEX jobs_by_change;
    DROP INDEX chunks_by_segment; CREATE INDEX chunks_by_segment ON chunks (segment, slot);
    ALTER TABLE jobs RENAME TO old_jobs;
    ALTER TABLE purges ADD COLUMN jobs BLOB;";
/// Carries the old rows over, for the jobs that are too damaged to be published anew.
const AFTER_JOB_TABLES: &str = "
    INSERT INTO jobs SELECT *, 'unknown', 0, NULL FROM old_jobs;
    UPDATE state SET generation = (SELECT number FROM generation), needs_vacuum = 1;
    DROP TABLE old_jobs; DROP TABLE generation;";

/// Migrates the catalogue, unless it has the current format.
pub(crate) fn upgrade(writer: &Writer, segments: &Segments) -> whyred_store::Result<()> {
    if writer.transact(|connection| connection.value("PRAGMA user_version", []))? == Some(FORMAT_VERSION) {
        return Ok(());
    }
    tracing::info!("migrating the store to format {FORMAT_VERSION}");
    writer.change_jobs(|&mut Tables(connection)| {
        for statements in [BEFORE_JOB_TABLES, JOB_TABLES, AFTER_JOB_TABLES, PACKET_TABLES] {
            connection.execute_batch(statements)?;
        }
        for (job, chunks) in connection.all("SELECT no, chunks FROM jobs", [], |row| <(_, Vec<u8>)>::try_from(row))? {
            put_chunk_owner(connection, job, &chunks)?;
        }
        upgrade_jobs(connection, segments)?;
        upgrade_saved_queries(connection)?;
        Ok(connection.pragma_update(None, "user_version", FORMAT_VERSION)?)
    })?;
    if let Err(error) = writer.vacuum_if_needed() {
        tracing::warn!(error = %StoreError::from(error), "cannot rewrite the catalogue; the next deletion does");
    }
    Ok(())
}

/// Notes the old signatures, and publishes every job anew, which makes its diagnosis due again.
fn upgrade_jobs(connection: &Connection, segments: &Segments) -> Result<()> {
    let mut readable = Vec::new();
    let mut signatures: BTreeMap<String, Vec<JobId>> = BTreeMap::new();
    for no in connection.all("SELECT DISTINCT job FROM records", [], |row| row.get::<_, JobNo>(0))? {
        let Some(job) = unless_damaged(jobs::load_job(connection, no))? else { continue };
        readable.push(no);
        if let Some(signature) = job.diagnosis.and_then(|diagnosis| diagnosis.signature) {
            signatures.entry(signature.to_string()).or_default().push(job.summary.id);
        }
    }
    entries::put(connection, &pending_samples(&signatures))?;
    for job in readable {
        upgrade_job(&mut Tables(connection), job, &|digest| Ok(read_chunk(connection, segments, digest)?))?;
    }
    Ok(())
}

fn read_chunk(connection: &Connection, segments: &Segments, digest: Digest) -> Result<Vec<u8>> {
    let sql = "SELECT segment, slot, content FROM chunks JOIN segments ON id = segment WHERE digest = ?";
    let place: Option<(i64, u32, Option<Vec<u8>>)> =
        connection.all(sql, [digest.to_bytes()], |row| row.try_into())?.pop();
    let (segment, slot, content) = place.ok_or_else(|| damaged(format_args!("chunk {digest} is missing")))?;
    Ok(segments.get(segment as SegmentId, || Ok(content))?.raw_chunk(slot)?)
}

/// Rewrites the saved queries, and the states of their alerts.
fn upgrade_saved_queries(connection: &Connection) -> Result<()> {
    for stored in saved::read_each(connection)? {
        if let Some(query) = unless_damaged(stored)? {
            saved::put(connection, &[upgrade_saved_query(query)])?;
        }
    }
    let states = unless_damaged(entries::list(connection, FORMAT_1_ALERT_STATES))?.unwrap_or_default();
    let upgraded = states.into_iter().filter_map(|(key, json)| Some((key, Some(upgrade_alert_state(&json)?))));
    entries::put(connection, &Entries::from_iter(upgraded))
}

/// Passes over a damaged row. The store must still open, so that `check` can name the damage and `backup` can save the rest.
fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read.map_err(StoreError::from) {
        Err(error @ StoreError::Damaged(_)) => {
            tracing::warn!(%error, "cannot migrate a damaged row");
            Ok(None)
        }
        read => Ok(Some(read?)),
    }
}
