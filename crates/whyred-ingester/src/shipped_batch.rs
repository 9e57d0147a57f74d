//! Routes the records of one batch from a log shipper into streams. It holds each record's text once, and little else.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexSet;
use jiff::Timestamp;
use whyred_formats::shipped::{Attributes, Parsed, Shipped};
use whyred_model::{Digest, Repos, line};

use crate::options::continue_facts;
use crate::stream::receipts::{Document, DocumentStatus, Repeats, id_of};
use crate::{Append, AppendError, Ingester, Shipping, StatusReporter};

/// Beyond this many different reasons for rejecting records, one stands for all others.
const MAX_REASONS: usize = 100;

/// The records of one request from a log shipper, grouped into one append for each stream.
pub struct Batch<'a> {
    shipping: &'a Shipping,
    ingester: &'a Ingester,
    reporter: StatusReporter,
    /// The sender's address.
    peer: &'a str,
    /// The repositories that the sender may write to.
    repos: &'a Repos,
    /// The time of the records that have none.
    received: Timestamp,
    /// One append for each stream.
    appends: Vec<Append>,
    /// The index in `appends` of each stream, by the stream's name.
    append_indexes: HashMap<String, usize>,
    /// The attributes and the hour of the last record, and its index in `appends`. The next record usually has the
    /// same.
    last: Option<(Rc<Attributes>, i64, usize)>,
    /// The destination of each record, run-length encoded.
    destination: Vec<(Destination, u32)>,
    reasons: IndexSet<String>,
    has_untimed_record: bool,
    has_too_many_streams: bool,
}

/// The destination of a record: an index in the batch's appends, or in its reasons for rejections.
#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Appended { append_index: u32, has_id: bool },
    Rejected { reason: u32 },
}

/// The outcome of storing one record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecordOutcome {
    Stored,
    /// The record was stored before.
    Repeated,
    /// The record's id was stored before, with another text.
    Conflicting,
    /// The record was rejected, for the reason at this index in [`BatchOutcome::reasons`].
    Rejected(u32),
}

/// The outcome of each record of a batch.
pub struct BatchOutcome {
    /// The outcomes in the order of the records, run-length encoded.
    pub run_lengths: Vec<(RecordOutcome, u32)>,
    pub reasons: Vec<String>,
}

/// Appends an item to a run-length encoded list, in which equal neighbours are stored once with their count.
pub fn push_run_length<T: PartialEq>(run_lengths: &mut Vec<(T, u32)>, item: T) {
    match run_lengths.last_mut() {
        Some((last, count)) if *last == item => *count += 1,
        _ => run_lengths.push((item, 1)),
    }
}

impl<'a> Batch<'a> {
    /// Starts an empty batch. `source` is the name under which the protocol appears among the sources.
    pub fn new(shipping: &'a Shipping, ingester: &'a Ingester, source: &str, peer: &'a str, repos: &'a Repos) -> Self {
        Self {
            shipping,
            ingester,
            reporter: ingester.reporter(source),
            peer,
            repos,
            received: Timestamp::now(),
            appends: Vec::new(),
            append_indexes: HashMap::new(),
            last: None,
            destination: Vec::new(),
            reasons: IndexSet::new(),
            has_untimed_record: false,
            has_too_many_streams: false,
        }
    }

    /// Adds the next record, or notes why it could not be parsed.
    pub fn add(&mut self, record: Parsed) {
        let destination = record.and_then(|record| self.route(record));
        let destination =
            destination.unwrap_or_else(|why| Destination::Rejected { reason: index_of(&mut self.reasons, why) });
        push_run_length(&mut self.destination, destination);
    }

    /// Stores all records that were not rejected, in one commit. `body` is the request's, and is freed before the commit.
    pub fn store(mut self, body: Vec<u8>) -> Result<BatchOutcome, AppendError> {
        // Without times, a build can well print the same lines twice.
        let batch_id = (!self.has_untimed_record).then(|| id_of(Digest::of_bytes(&body)));
        drop(body);
        if self.has_too_many_streams {
            return Err(AppendError::TooManyStreams(self.ingester.safeguards.limits.max_live_logs));
        }

        for append in self.appends.iter_mut().filter(|append| append.receipts.has_other_records) {
            append.receipts.batch = batch_id;
        }
        self.ingester.admit_streams(&self.appends)?;
        let mut outcomes = Vec::new();
        for outcome in self.ingester.write_streams(self.appends) {
            outcomes.push(match outcome {
                Ok((_, Repeats { is_repeated_batch, documents, .. })) => Ok((is_repeated_batch, documents.into_iter())),
                Err(error @ AppendError::Store(_)) => return Err(error),
                Err(refusal) => Err(index_of(&mut self.reasons, refusal.to_string())),
            });
        }

        let mut run_lengths = Vec::new();
        for destination in self
            .destination
            .into_iter()
            .flat_map(|(destination, count)| std::iter::repeat_n(destination, count as usize))
        {
            let outcome = match destination {
                Destination::Rejected { reason } => RecordOutcome::Rejected(reason),
                Destination::Appended { append_index, has_id } => match &mut outcomes[append_index as usize] {
                    Err(reason) => RecordOutcome::Rejected(*reason),
                    Ok((is_repeated_batch, documents)) => match has_id.then(|| documents.next()).flatten() {
                        Some(DocumentStatus::Conflicting) => RecordOutcome::Conflicting,
                        Some(DocumentStatus::Repeated) => RecordOutcome::Repeated,
                        Some(DocumentStatus::New) | None if *is_repeated_batch => RecordOutcome::Repeated,
                        Some(DocumentStatus::New) | None => RecordOutcome::Stored,
                    },
                },
            };
            push_run_length(&mut run_lengths, outcome);
        }
        self.reporter.catch_up();
        let has_conflict = run_lengths.iter().any(|&(outcome, _)| outcome == RecordOutcome::Conflicting);
        let conflict = has_conflict.then_some(BatchOutcome::CONFLICT);
        let first_reason = self.reasons.first().map(String::as_str);
        if let Some(why) = first_reason.or(conflict) {
            self.reporter.warn(&format!("rejected a record: {why}"));
        }
        Ok(BatchOutcome { run_lengths, reasons: self.reasons.into_iter().collect() })
    }

    /// Adds a record's text to the append for its stream. Fails with the reason for rejecting the record.
    fn route(&mut self, Shipped { text, time, attributes, id }: Shipped) -> Result<Destination, String> {
        let limits = &self.ingester.safeguards.limits;
        let is_too_long = |raw: &[u8]| raw.strip_suffix(b"\n").unwrap_or(raw).len() as u64 > limits.max_live_line_size;
        if text.as_ref().is_some_and(|text| line::split(text.as_bytes()).any(is_too_long)) {
            return Err(AppendError::LongLine(limits.max_live_line_size).to_string());
        }
        let hour = Shipping::hour_of(time.unwrap_or(self.received));
        let append_index = match &self.last {
            Some((known, known_hour, append_index)) if *known_hour == hour && *known == attributes => *append_index,
            _ => {
                let new =
                    self.shipping.append_of(&attributes, time, self.received, self.peer, self.repos, &self.reporter);
                let append_index = self.append_indexes.get(&new.stream).copied().unwrap_or(self.appends.len());
                if let Some(known) = self.appends.get_mut(append_index) {
                    continue_facts(&mut known.given, new.given);
                } else if append_index == limits.max_live_logs {
                    self.has_too_many_streams = true;
                    return Err(AppendError::TooManyStreams(append_index).to_string());
                } else {
                    self.append_indexes.insert(new.stream.clone(), append_index);
                    self.appends.push(new);
                }
                self.last = Some((attributes, hour, append_index));
                append_index
            }
        };

        let Append { bytes, receipts, .. } = &mut self.appends[append_index];
        let start = bytes.len();
        if let Some(text) = text {
            bytes.extend_from_slice(text.as_bytes());
            if !text.ends_with('\n') {
                bytes.push(b'\n');
            }
        }
        match &id {
            Some(id) => receipts.documents.push(Document { id: id_of(Digest::of_value(id)), text: start..bytes.len() }),
            None => receipts.has_other_records = true,
        }
        self.has_untimed_record |= id.is_none() && time.is_none();
        Ok(Destination::Appended { append_index: append_index as u32, has_id: id.is_some() })
    }
}

impl BatchOutcome {
    /// The reason for [`RecordOutcome::Conflicting`].
    pub const CONFLICT: &str = "the job has a document with this _id and another text; give each document its own";

    /// Returns the number of rejected records and the first reason, or None if no record was rejected.
    pub fn rejections(&self) -> Option<(u64, String)> {
        let rejected = self.run_lengths.iter().filter(|(outcome, _)| matches!(outcome, RecordOutcome::Rejected(_)));
        Some((rejected.map(|&(_, count)| u64::from(count)).sum(), self.reasons.first()?.clone()))
    }
}

/// Returns the index of a reason, and adds the reason if it is new.
fn index_of(reasons: &mut IndexSet<String>, reason: String) -> u32 {
    let is_listed = reasons.len() < MAX_REASONS || reasons.contains(&reason);
    let reason = if is_listed { reason } else { "it is malformed, as are many before it".to_owned() };
    let (index, _) = reasons.insert_full(reason);
    index as u32
}
