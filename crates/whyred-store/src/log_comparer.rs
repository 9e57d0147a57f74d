//! Finds out which logs are copies or parts of others, for grouping records into jobs. It reads as little text as it
//! can.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use whyred_model::{Digest, Key, Record, log_contains};

use crate::error::{Result, StoreError};
use crate::job_row::JobNo;
use crate::transaction::{ReadChunk, RecordNo, Records};

/// Other writers wait while a new log is compared. Once both budgets are spent, the remaining logs of the same name
/// count as different from it. They then stay separate jobs, so no log is hidden.
const COMPARISON_BUDGET: usize = 8;
const BYTE_BUDGET: u64 = 64 << 20;

/// Compares the logs of records, and caches the outcomes.
pub(crate) struct LogComparer<'a> {
    read_chunk: ReadChunk<'a>,
    /// The keys of each record that was already stored, and whose log was compared with related logs at that time.
    existing: BTreeMap<RecordNo, BTreeSet<Key>>,
    /// For each job of existing records, the record whose log the job shows. That log contains the job's other logs.
    shown: BTreeMap<JobNo, RecordNo>,
    /// The outcome of each comparison so far, keyed by the records of the whole and of the part.
    compared: BTreeMap<(RecordNo, RecordNo), bool>,
    bytes_read: Cell<u64>,
}

impl<'a> LogComparer<'a> {
    /// Builds a comparer that trusts how the `existing` records are grouped: logs within a job are nested, and logs of
    /// different jobs are not.
    pub(crate) fn new<'r>(
        read_chunk: ReadChunk<'a>,
        records: &Records,
        existing: impl Iterator<Item = &'r RecordNo>,
    ) -> Self {
        let existing = Vec::from_iter(existing.copied().filter(|no| records[no].record.log.is_some()));
        let order = Record::by_precedence(&Vec::from_iter(existing.iter().map(|no| &records[no].record)));
        let existing = Vec::from_iter(order.into_iter().map(|index| existing[index]));
        Self {
            read_chunk,
            shown: existing.iter().rev().map(|no| (records[no].job, *no)).collect(),
            existing: existing.iter().map(|no| (*no, BTreeSet::from_iter(records[no].record.keys()))).collect(),
            compared: BTreeMap::new(),
            bytes_read: Cell::new(0),
        }
    }

    /// Returns true if the log of the record `part` is a copy or a part of the log of the record `whole`.
    pub(crate) fn contains(&mut self, records: &Records, whole: RecordNo, part: RecordNo) -> Result<bool> {
        if let Some((whole_keys, part_keys)) = self.existing.get(&whole).zip(self.existing.get(&part)) {
            let job = records[&part].job;
            if self.shown.get(&job) == Some(&whole) {
                return Ok(true);
            } else if records[&whole].job != job && !whole_keys.is_disjoint(part_keys) {
                return Ok(false);
            }
        }
        if let Some(&known) = self.compared.get(&(whole, part)) {
            return Ok(known);
        }
        let has_read_enough = self.compared.len() >= COMPARISON_BUDGET && self.bytes_read.get() >= BYTE_BUDGET;
        if has_read_enough && !self.existing.is_empty() {
            return Ok(false);
        }
        let is_contained =
            match log_contains(self.text_of(&records[&whole].record), self.text_of(&records[&part].record)) {
                // A damaged log is no copy of anything, and must not keep a new log out of the store.
                Err(StoreError::Damaged(_)) => false,
                outcome => outcome?,
            };
        self.compared.insert((whole, part), is_contained);
        Ok(is_contained)
    }

    /// Returns true if a comparison has shown the record's log to differ from that of a related record.
    pub(crate) fn differs_from_another_log(&self, record: RecordNo) -> bool {
        self.compared.iter().any(|(&(whole, part), &is_contained)| !is_contained && [whole, part].contains(&record))
    }

    fn text_of(&self, record: &Record) -> impl Iterator<Item = Result<Vec<u8>>> {
        let read = |&chunk: &Digest| {
            (self.read_chunk)(chunk).inspect(|raw| self.bytes_read.update(|bytes| bytes + raw.len() as u64))
        };
        record.log.iter().flat_map(|log| &log.chunks).map(read)
    }
}
