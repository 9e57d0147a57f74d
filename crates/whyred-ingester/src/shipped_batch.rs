//! One batch of a shipper on its way into streams. It holds each record's text once, and little else.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexSet;
use jiff::Timestamp;
use whyred_formats::shipped::{Attributes, Parsed, Shipped};
use whyred_model::{Digest, Repos, line};

use crate::given::continue_facts;
use crate::stream::receipts::{Document, Novelty, Repeats, id_of};
use crate::{Append, AppendError, Gauge, Inlet, Shipping};

/// Beyond this many different reasons for rejecting records, one stands for all others.
const MAX_REASONS: usize = 100;

pub struct Batch<'a> {
    shipping: &'a Shipping,
    inlet: &'a Inlet,
    gauge: Gauge,
    /// The sender's address, and the repositories that it may write to.
    peer: &'a str,
    repos: &'a Repos,
    /// The time of the records that have none.
    received: Timestamp,
    /// One for each stream.
    appends: Vec<Append>,
    places: HashMap<String, usize>,
    /// The attributes and the hour of the last record, and its place in `appends`. The next record usually has the same.
    last: Option<(Rc<Attributes>, i64, usize)>,
    /// Where each record went, with the number of such records in a row.
    placed: Vec<(Placed, u32)>,
    reasons: IndexSet<String>,
    has_untimed_record: bool,
    has_too_many_streams: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Placed {
    Appended { place: u32, has_id: bool },
    Rejected { reason: u32 },
}

/// What became of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Stored,
    /// It was stored before.
    Repeated,
    /// Its id was stored before, with another text.
    Conflicting,
    /// With the index of the reason in [`Fates::reasons`].
    Rejected(u32),
}

/// What became of each record of a batch.
pub struct Fates {
    /// In the order of the records, each with the number of records in a row that had it.
    pub runs: Vec<(Fate, u32)>,
    pub reasons: Vec<String>,
}

/// Adds to a list in which equal neighbours are stored once, with their number.
pub fn push_run<T: PartialEq>(runs: &mut Vec<(T, u32)>, item: T) {
    match runs.last_mut() {
        Some((last, count)) if *last == item => *count += 1,
        _ => runs.push((item, 1)),
    }
}

impl<'a> Batch<'a> {
    /// `source` names the protocol among the sources.
    pub fn new(shipping: &'a Shipping, inlet: &'a Inlet, source: &str, peer: &'a str, repos: &'a Repos) -> Self {
        let (appends, places, last, placed, reasons) = Default::default();
        Self {
            shipping,
            inlet,
            gauge: inlet.gauge(source),
            peer,
            repos,
            received: Timestamp::now(),
            appends,
            places,
            last,
            placed,
            reasons,
            has_untimed_record: false,
            has_too_many_streams: false,
        }
    }

    pub fn add(&mut self, record: Parsed) {
        let placed = record.and_then(|record| self.place(record));
        let placed = placed.unwrap_or_else(|why| Placed::Rejected { reason: index_of(&mut self.reasons, why) });
        push_run(&mut self.placed, placed);
    }

    /// Stores all records that were not rejected, in one commit. `body` is the request's, and is freed before the commit.
    pub fn store(mut self, body: Vec<u8>) -> Result<Fates, AppendError> {
        // Without times, a build can well print the same lines twice.
        let batch_id = (!self.has_untimed_record).then(|| id_of(Digest::of_bytes(&body)));
        drop(body);
        if self.has_too_many_streams {
            return Err(AppendError::TooManyStreams(self.inlet.safeguards.limits.max_live_logs));
        }

        for append in self.appends.iter_mut().filter(|append| append.receipts.has_other_records) {
            append.receipts.batch = batch_id;
        }
        self.inlet.admit_streams(&self.appends)?;
        let mut outcomes = Vec::new();
        for outcome in self.inlet.write_streams(self.appends) {
            outcomes.push(match outcome {
                Ok((_, Repeats { is_repeated_batch, documents, .. })) => Ok((is_repeated_batch, documents.into_iter())),
                Err(error @ AppendError::Store(_)) => return Err(error),
                Err(refusal) => Err(index_of(&mut self.reasons, refusal.to_string())),
            });
        }

        let mut runs = Vec::new();
        for placed in self.placed.into_iter().flat_map(|(placed, count)| std::iter::repeat_n(placed, count as usize)) {
            let fate = match placed {
                Placed::Rejected { reason } => Fate::Rejected(reason),
                Placed::Appended { place, has_id } => match &mut outcomes[place as usize] {
                    Err(reason) => Fate::Rejected(*reason),
                    Ok((is_repeated_batch, documents)) => match has_id.then(|| documents.next()).flatten() {
                        Some(Novelty::Conflicting) => Fate::Conflicting,
                        Some(Novelty::Repeated) => Fate::Repeated,
                        Some(Novelty::New) | None if *is_repeated_batch => Fate::Repeated,
                        Some(Novelty::New) | None => Fate::Stored,
                    },
                },
            };
            push_run(&mut runs, fate);
        }
        self.gauge.catch_up();
        let has_conflict = runs.iter().any(|&(fate, _)| fate == Fate::Conflicting);
        if let Some(why) = self.reasons.first().map(String::as_str).or(has_conflict.then_some(Fates::CONFLICT)) {
            self.gauge.warn(&format!("rejected a record: {why}"));
        }
        Ok(Fates { runs, reasons: self.reasons.into_iter().collect() })
    }

    fn place(&mut self, Shipped { text, time, attributes, id }: Shipped) -> Result<Placed, String> {
        let limits = &self.inlet.safeguards.limits;
        let is_too_long = |raw: &[u8]| raw.strip_suffix(b"\n").unwrap_or(raw).len() as u64 > limits.max_live_line_size;
        if text.as_ref().is_some_and(|text| line::split(text.as_bytes()).any(is_too_long)) {
            return Err(AppendError::LongLine(limits.max_live_line_size).to_string());
        }
        let hour = Shipping::hour_of(time.unwrap_or(self.received));
        let place = match &self.last {
            Some((known, known_hour, place)) if *known_hour == hour && *known == attributes => *place,
            _ => {
                let new = self.shipping.append_of(&attributes, time, self.received, self.peer, self.repos, &self.gauge);
                let place = self.places.get(&new.stream).copied().unwrap_or(self.appends.len());
                if let Some(known) = self.appends.get_mut(place) {
                    continue_facts(&mut known.given, new.given);
                } else if place == limits.max_live_logs {
                    self.has_too_many_streams = true;
                    return Err(AppendError::TooManyStreams(place).to_string());
                } else {
                    self.places.insert(new.stream.clone(), place);
                    self.appends.push(new);
                }
                self.last.insert((attributes, hour, place)).2
            }
        };

        let Append { bytes, receipts, .. } = &mut self.appends[place];
        let start = bytes.len();
        if let Some(text) = text {
            bytes.extend_from_slice(text.as_bytes());
            bytes.extend((!text.ends_with('\n')).then_some(b'\n'));
        }
        match &id {
            Some(id) => receipts.documents.push(Document { id: id_of(Digest::of_value(id)), text: start..bytes.len() }),
            None => receipts.has_other_records = true,
        }
        self.has_untimed_record |= id.is_none() && time.is_none();
        Ok(Placed::Appended { place: place as u32, has_id: id.is_some() })
    }
}

impl Fates {
    /// The reason for [`Fate::Conflicting`].
    pub const CONFLICT: &str = "the job has a document with this _id and another text; give each document its own";

    /// How many records were rejected and why the first was, if any were.
    pub fn rejections(&self) -> Option<(u64, String)> {
        let rejected = self.runs.iter().filter(|(fate, _)| matches!(fate, Fate::Rejected(_)));
        Some((rejected.map(|&(_, count)| u64::from(count)).sum(), self.reasons.first()?.clone()))
    }
}

fn index_of(reasons: &mut IndexSet<String>, reason: String) -> u32 {
    let is_listed = reasons.len() < MAX_REASONS || reasons.contains(&reason);
    reasons.insert_full(if is_listed { reason } else { "it is malformed, as are many before it".to_owned() }).0 as u32
}
