//! Migrates jobs, saved queries and alerts from format 1 to format 2.

use std::collections::BTreeSet;

use whyred_model::{Conclusion, Record};

use crate::error::Result;
use crate::job_row::JobNo;
use crate::log_comparer::LogComparer;
use crate::records;
use crate::saved::SavedQuery;
use crate::transaction::{ReadChunk, RecordNo, Records, Transaction};

/// The prefix of the keys under which format 1 stores the states of alerts.
pub const FORMAT_1_ALERT_STATES: &str = "alert/";

/// Rewrites the query's bare words to `words:"…"`, which is what they meant in format 1.
///
/// In format 2 they are a phrase, so a backend must store the result in the commit that raises its format.
pub fn upgrade_saved_query(saved: SavedQuery) -> SavedQuery {
    SavedQuery { query: whyred_query::upgrade_query(&saved.query), ..saved }
}

/// Drops the hash of the query from an alert's state. Returns None if the state cannot be read.
///
/// An alert whose hash changes counts only the jobs that end from then on. One without a hash takes the new one, and
/// goes on where it stopped.
pub fn upgrade_alert_state(json: &str) -> Option<String> {
    let mut state: serde_json::Value = serde_json::from_str(json).ok()?;
    state.get_mut("armed")?.take();
    Some(state.to_string())
}

/// Gives the job's records the keys that format 1 lacked, makes a job of each log that format 1 hid, and applies the user's latest
/// values. Running it again on the jobs that it gave changes nothing that users see.
///
/// The job is published anew, since its records may merge to other values than in format 1.
pub fn upgrade_job(transaction: &mut dyn Transaction, job: JobNo, read_chunk: ReadChunk<'_>) -> Result<()> {
    let mut records = transaction.records_of(job)?;
    let mut keyed = Vec::new();
    for (&no, stored) in &mut records {
        if stored.record.restore_content_key() {
            keyed.push(no);
        }
    }
    transaction.retract(job)?;
    for no in keyed {
        let stored = &records[&no];
        transaction.put_record(Some(no), stored.record.digest(), stored)?;
    }
    records.iter().try_for_each(|(&no, stored)| records::add_keys(transaction, no, &stored.record))?;

    let mut comparer = LogComparer::new(read_chunk, &records, [].iter());
    let jobs = records::group(&records, &mut comparer)?;
    // Links to the job must go on leading to the log that it showed, so that log's job gets the id.
    let shown = shown_by_format_1(&records);
    let id_owner = jobs.iter().find(|members| members.contains(&shown)).map_or(job, |members| members[0]);
    if id_owner != job {
        swap_ids(transaction, &mut records, [job, id_owner])?;
    }
    records::publish_groups(transaction, &mut records, &BTreeSet::new(), &jobs)
}

/// Returns the record whose log format 1 showed. It preferred a whole log to a partial one, the later of two whole
/// logs, and otherwise the longer log.
pub fn shown_by_format_1(records: &Records) -> RecordNo {
    let order = |record: &Record| {
        let quality = record.log.as_ref().map(|log| {
            let whole = log.complete.then(|| (log.verbatim, record.stated.created.map(|start| start.as_second())));
            (whole, log.lines, log.verbatim, log.bytes)
        });
        let is_over = record.api.conclusion.is_some_and(Conclusion::is_final);
        (std::cmp::Reverse(quality), record.api.attempt, !is_over, record.digest())
    };
    records.iter().min_by_key(|(_, stored)| order(&stored.record)).map_or(0, |(&no, _)| no)
}

fn swap_ids(transaction: &mut dyn Transaction, records: &mut Records, [one, other]: [RecordNo; 2]) -> Result<()> {
    let swapped = [(one, records[&other].id), (other, records[&one].id)];
    transaction.set_id(one, None)?;
    transaction.set_id(other, None)?;
    for (no, id) in swapped {
        transaction.set_id(no, id)?;
        records.entry(no).and_modify(|stored| stored.id = id);
    }
    Ok(())
}
