//! Stores a write: first its runs, then its records in their jobs, and last its entries.

use whyred_model::Record;
use whyred_store::records::{self, stream_of};
use whyred_store::{Change, ReadChunk, Result, StoreError, Stored, Transaction, UniqueKey, Write};

use crate::job_keys::{keys_of_record, run_key};
use crate::new_text::NewText;
use crate::store::ClusterBackend;
use crate::update::Update;
use crate::working_set::{Seeds, WRITES_REMEMBERED, WorkingSet};

/// What a write remembers from one attempt to the next.
struct Attempts<'a> {
    write: &'a Write,
    /// The stamp of the first attempt.
    first_stamp: Option<u64>,
    /// For each record, the outcome of the last attempt in which it changed something.
    outcomes: Vec<Option<Stored>>,
}

impl ClusterBackend {
    /// Does what [`whyred_store::Catalogue::publish`] does. `text` has the chunks that the write brings.
    pub(crate) fn publish_write(&self, write: &Write, text: NewText<'_>) -> Result<Vec<Option<Stored>>> {
        let mut update = Update::new(self, text);
        update.intent.runs = write.runs.iter().map(run_key).collect();
        update.intent.appends = write.appends.iter().map(|(&name, append)| (name, append.entries.clone())).collect();
        self.engine.add_run_facts(&write.runs, || update.declare())?;

        let mut seeds = Seeds { jobs: self.engine.jobs_lacking(&write.runs)?, ..Seeds::default() };
        seeds.keys.extend(write.records.iter().flat_map(keys_of_record).chain(write.ids.values().map(|id| id.0)));
        write.records.iter().for_each(|record| seeds.add_run_of(record));
        let mut attempts = Attempts { write, first_stamp: None, outcomes: vec![None; write.records.len()] };
        let stored = update.apply(&seeds, |set, read_chunk, _| attempts.store_records(set, read_chunk))?;

        let appended = write.records.iter().zip(&stored).filter(|(_, stored)| stored.is_some());
        let appends = appended.filter_map(|(record, _)| write.appends.get(&stream_of(record)?));
        let entries = appends.flat_map(|append| append.entries.clone()).chain(write.entries.clone()).collect();
        self.engine.put_entries(&entries, Some(write))?;
        update.finish(Vec::new())?;
        Ok(stored)
    }
}

impl Attempts<'_> {
    /// Adds the write's records to a working set. Returns the job of each, or None if its stream has moved on.
    fn store_records(&mut self, set: &mut WorkingSet<'_>, read_chunk: ReadChunk<'_>) -> Result<Vec<Option<Stored>>> {
        let first_stamp = *self.first_stamp.get_or_insert(set.stamp);
        let mut due = Vec::new();
        for (position, (record, id)) in self.write.records_with_ids().enumerate() {
            if self.is_due(set, record, first_stamp)? {
                due.push((position, (record, id)));
            }
        }
        let mut outcomes = vec![None; self.write.records.len()];
        for ((position, _), stored) in due.iter().zip(records::store(set, due.iter().map(|&(_, new)| new), read_chunk)?)
        {
            if stored.change != Change::Unchanged {
                self.outcomes[*position] = Some(stored.clone());
            }
            outcomes[*position] = Some(stored);
        }
        let unsettled_since = set.engine.now() - set.engine.write_window();
        for ((record, outcome), earlier) in self.write.records.iter().zip(&mut outcomes).zip(&self.outcomes) {
            let Some((no, slot)) = set.slot_of(key_of(record)) else { continue };
            let is_own = slot.member.writes.iter().any(|&(_, token)| token == set.token);
            // The write that stored the record may still be on its way to the replicas, or may have lost its reply.
            // Writing the job once more makes sure that it is durable and searchable.
            let is_unsettled = slot.member.writes.last().is_some_and(|&(stamp, _)| stamp > unsettled_since);
            if is_own && let Some(earlier) = earlier {
                let job = set.job_of(no)?;
                *outcome = Some(Stored { id: set.id_of(job)?, ..earlier.clone() });
            }
            if is_unsettled && outcome.is_some() && !set.is_confirmed(no) {
                set.forced.insert(no);
            }
        }
        Ok(outcomes)
    }

    /// Returns false for the record of a stream that no longer is as the append expects.
    fn is_due(&self, set: &WorkingSet<'_>, record: &Record, first_stamp: u64) -> Result<bool> {
        let Some(append) = stream_of(record).and_then(|name| self.write.appends.get(&name)) else { return Ok(true) };
        let Some((_, slot)) = set.slot_of(key_of(record)) else { return Ok(append.expected.is_none()) };
        let writes = &slot.member.writes;
        if writes.len() == WRITES_REMEMBERED && writes[0].0 > first_stamp {
            return Err(StoreError::Unavailable("other daemons keep appending first; try again".to_owned()));
        }
        Ok(Some(slot.member.record.digest()) == append.expected)
    }
}

/// Returns the key under which a record is found once it is stored.
fn key_of(record: &Record) -> UniqueKey {
    stream_of(record).map_or_else(|| UniqueKey::Content(record.digest()), UniqueKey::Stream)
}
