//! Tells the clustering of records which logs are copies or parts of others, and reads as little text as it can for that.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use whyred_model::{Digest, Key, Record, log_contains};

use crate::ledger::{ReadChunk, RecordNo, Records};
use crate::{JobNo, Result, StoreError};

/// Other writers wait while a new log is compared. So once it has had this many comparisons, and these have read this
/// many bytes, the remaining logs of its name count as different from it. That hides nothing.
const ENOUGH_COMPARISONS: usize = 8;
const ENOUGH_BYTES: u64 = 64 << 20;

pub(crate) struct LogComparer<'a> {
    read_chunk: ReadChunk<'a>,
    /// The records whose logs were compared with their neighbours' when they were stored, with their keys.
    settled: BTreeMap<RecordNo, BTreeSet<Key>>,
    /// For each job of settled records, the record whose log it shows. That log contains those of the others.
    shown: BTreeMap<JobNo, RecordNo>,
    /// The outcome of each comparison so far, by the whole and the part.
    compared: BTreeMap<(RecordNo, RecordNo), bool>,
    bytes_read: Cell<u64>,
}

impl<'a> LogComparer<'a> {
    /// Takes it from the jobs of the `settled` records that logs within a job are nested, and logs of different jobs are not.
    pub(crate) fn new<'r>(
        read_chunk: ReadChunk<'a>,
        records: &Records,
        settled: impl Iterator<Item = &'r RecordNo>,
    ) -> Self {
        let settled = Vec::from_iter(settled.copied().filter(|no| records[no].record.log.is_some()));
        let order = Record::by_precedence(&Vec::from_iter(settled.iter().map(|no| &records[no].record)));
        let settled = Vec::from_iter(order.into_iter().map(|index| settled[index]));
        Self {
            read_chunk,
            shown: settled.iter().rev().map(|no| (records[no].job, *no)).collect(),
            settled: settled.iter().map(|no| (*no, BTreeSet::from_iter(records[no].record.keys()))).collect(),
            compared: BTreeMap::new(),
            bytes_read: Cell::new(0),
        }
    }

    /// Whether the log of the record `part` is a copy or a part of the log of the record `whole`.
    pub(crate) fn contains(&mut self, records: &Records, whole: RecordNo, part: RecordNo) -> Result<bool> {
        if let Some((whole_keys, part_keys)) = self.settled.get(&whole).zip(self.settled.get(&part)) {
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
        let has_read_enough = self.compared.len() >= ENOUGH_COMPARISONS && self.bytes_read.get() >= ENOUGH_BYTES;
        if has_read_enough && !self.settled.is_empty() {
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

    /// Whether the record shares a key with one whose log proved to be another.
    pub(crate) fn has_rival(&self, record: RecordNo) -> bool {
        self.compared.iter().any(|(&(whole, part), &is_contained)| !is_contained && [whole, part].contains(&record))
    }

    fn text_of(&self, record: &Record) -> impl Iterator<Item = Result<Vec<u8>>> {
        let read = |&chunk: &Digest| {
            (self.read_chunk)(chunk).inspect(|raw| self.bytes_read.update(|bytes| bytes + raw.len() as u64))
        };
        record.log.iter().flat_map(|log| &log.chunks).map(read)
    }
}
