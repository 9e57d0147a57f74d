//! Holds one stream in memory: its facts, its stored chunks, and the bytes after them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use whyred_formats::{GrowingLog, Masker, Safeguards};
use whyred_model::line::{self, LineJoiner};
use whyred_model::{Digest, Facts, Listing, Record, Stream};
use whyred_store::{Result, Store};

use super::append::{Append, AppendError, StreamState};
use crate::options::continue_facts;

/// The last chunks are joined when this many of them fit into this size, so a long log has few.
const JOINS: [(usize, u64); 2] = [(24, 4 << 20), (8, 128 << 10)];
/// A large append is cut into chunks of about this size.
const CHUNK_BYTES: usize = 4 << 20;

/// The state of a stream between appends. It can be rebuilt from the stream's stored record.
pub(super) struct OpenStream {
    name: Digest,
    given: Facts,
    api: Facts,
    file: Option<String>,
    received: Timestamp,
    /// When an append last changed `given`.
    given_at: Option<Timestamp>,
    has_receipts: bool,
    /// The size of the text that the stream kept in memory after its last commit.
    pub(super) held_bytes: usize,
    pub(super) stream_state: StreamState,
    /// The chunks that hold whole lines, with their sizes. `log` has read exactly these.
    chunks: Vec<(Digest, u64)>,
    log: GrowingLog,
    /// A line that is unfinished or may be continued, and whatever has come since the last commit. These are the only
    /// bytes whose secrets are not masked yet.
    rest: Vec<u8>,
    joiner: LineJoiner,
    /// The secret masker, in its state after reading `chunks`.
    masker: Masker,
    /// `rest` was read back from the store, and ends in a secret whose start is masked.
    is_in_secret: bool,
    safeguards: Arc<Safeguards>,
    is_confined: bool,
    /// True if the stream has taken an append from a client since it was loaded.
    pub(super) is_sent: bool,
    /// The digest of the stored record that this state continues.
    pub(super) stored: Option<Digest>,
    pub(super) used_at: Instant,
}

impl OpenStream {
    /// Loads a stream from the store. A stream that the store lacks starts empty.
    pub(super) fn load(store: &Store, safeguards: &Arc<Safeguards>, name: Digest) -> Result<Self> {
        Self::empty(safeguards, name).catch_up(store, store.stream(name)?)
    }

    pub(super) fn empty(safeguards: &Arc<Safeguards>, name: Digest) -> Self {
        Self {
            name,
            given: Facts::default(),
            api: Facts::default(),
            file: None,
            received: Timestamp::now(),
            given_at: None,
            has_receipts: false,
            held_bytes: 0,
            stream_state: StreamState::Open,
            chunks: Vec::new(),
            log: GrowingLog::default(),
            rest: Vec::new(),
            joiner: LineJoiner::default(),
            masker: safeguards.secrets.masker(),
            is_in_secret: false,
            safeguards: safeguards.clone(),
            is_confined: false,
            is_sent: false,
            stored: None,
            used_at: Instant::now(),
        }
    }

    /// Catches up with the stream's stored record, and reads only the chunks that are new.
    pub(super) fn catch_up(mut self, store: &Store, record: Option<Record>) -> Result<Self> {
        let stored = record.as_ref().map(Record::digest);
        if stored == self.stored {
            return Ok(self);
        } else if record.as_ref().is_none_or(|record| record.received != self.received) {
            self = Self::empty(&self.safeguards, self.name);
        }
        let Some(Record { given, given_at, api, file, received, log, stream, is_confined, .. }) = record else {
            return Ok(self);
        };
        let mut already_read: u64 = self.chunks.iter().map(|(_, size)| size).sum();
        let known: HashMap<Digest, u64> = self.chunks.drain(..).collect();
        self.rest.clear();
        let digests = log.unwrap_or_default().chunks;
        for &digest in &digests {
            let size = match known.get(&digest) {
                Some(&size) => size,
                None => {
                    let raw = store.read_chunk(digest)?;
                    let is_last = digests.last() == Some(&digest);
                    self.joiner.observe(&raw);
                    let may_be_continued = is_last && already_read == 0 && self.joiner.settled_length(&raw) == 0;
                    if !raw.ends_with(b"\n") || may_be_continued {
                        self.rest = raw;
                        continue;
                    } else if let Some(new @ [_, ..]) = raw.get(already_read as usize..) {
                        self.masker.lines(new);
                        self.log.extend(new);
                    }
                    raw.len() as u64
                }
            };
            self.chunks.push((digest, size));
            already_read = already_read.saturating_sub(size);
        }
        let Stream { has_ended, ends_in_secret, has_receipts, .. } = stream.unwrap_or_default();
        let stream_state = if has_ended { StreamState::Ended } else { StreamState::Open };
        Ok(Self {
            given,
            given_at,
            has_receipts,
            api,
            file,
            received,
            stream_state,
            is_in_secret: ends_in_secret,
            is_confined,
            stored,
            ..self
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.chunks.iter().map(|(_, size)| size).sum::<u64>() + self.rest.len() as u64
    }

    /// Validates an append and applies it in memory. An append that is refused changes nothing.
    pub(super) fn apply(&mut self, store: &Store, append: Append) -> std::result::Result<(), AppendError> {
        if let Some(repos) = &append.sender {
            let repo = append.given.repo.as_deref().or(self.given.repo.as_deref());
            repos.check(repo).map_err(AppendError::OutOfBounds)?;
        }
        let stored = self.size();
        let conflict = |why| Err(AppendError::Conflict { why, stored });
        let offset = append.offset.unwrap_or(stored);
        let Some(overlap) = stored.checked_sub(offset) else { return conflict("the offset leaves a gap") };
        let (repeated, new) = append.bytes.split_at(append.bytes.len().min(overlap as usize));
        if !self.holds(store, offset, repeated)? {
            return conflict("other bytes are stored at this offset, so choose another name for a new log");
        } else if self.stream_state == StreamState::Ended && !new.is_empty() {
            return conflict("it has ended, so choose another name for a new log");
        }
        let mut lengths = new.split(|&byte| byte == b'\n').map(<[u8]>::len);
        let first = lengths.next().unwrap_or_default() + self.rest.len() - whole_lines(&self.rest);
        let limit = self.safeguards.limits.max_live_line_size;
        if lengths.chain([first]).any(|length| length as u64 > limit) {
            return Err(AppendError::LongLine(limit));
        }
        let start = self.rest.len();
        if self.rest.is_empty() && repeated.is_empty() {
            self.rest = append.bytes;
        } else {
            self.rest.extend(new);
        }
        self.has_receipts |= append.has_receipts;
        self.is_in_secret = self.is_in_secret && Masker::mask_remainder(&mut self.rest[start..]);
        self.is_sent |= append.sender.is_some();
        self.is_confined |= append.sender.is_some_and(|repos| repos.is_limited());
        let given_before = self.given.clone();
        continue_facts(&mut self.given, append.given);
        self.given.conclusion.take_if(|conclusion| !conclusion.is_final());
        if self.stored.is_some() && self.given != given_before {
            self.given_at = Some(Timestamp::now());
        }
        self.api.overlay(append.api);
        self.file = self.file.take().or(append.file);
        if self.stream_state != StreamState::Ended {
            self.stream_state = append.stream_state;
        }
        Ok(())
    }

    /// Passes the new bytes to `add_chunk` as chunks, and returns the record that names all chunks of the log.
    pub(super) fn seal(
        &mut self,
        store: &Store,
        add_chunk: &mut dyn FnMut(Digest, &[u8]) -> Result<()>,
    ) -> Result<Record> {
        self.joiner.join(&mut self.rest);
        let unfinished = self.rest.split_off(self.joiner.settled_length(&self.rest));
        let whole = std::mem::replace(&mut self.rest, unfinished);
        // With the stream and the place in its digest, no other log shares a chunk, so it can be freed.
        let name = self.name;
        let mut chunk = |after: &[(Digest, u64)], raw: &[u8]| {
            let start: u64 = after.iter().map(|(_, size)| size).sum();
            let digest = Digest::of_value(&(name, start, Digest::of_bytes(raw)));
            add_chunk(digest, raw).map(|()| (digest, raw.len() as u64))
        };
        let mut waiting = &whole[..];
        while !waiting.is_empty() {
            let line_end = waiting.iter().skip(CHUNK_BYTES).position(|&byte| byte == b'\n');
            let piece =
                waiting.split_off(..line_end.map_or(waiting.len(), |end| CHUNK_BYTES + end + 1)).unwrap_or_default();
            let mut lines = self.masker.lines(piece);
            self.log.extend(&lines);
            let joined = self.chunks.split_off(self.chunks.len() - self.due_for_joining(lines.len() as u64));
            if !joined.is_empty() {
                let earlier = joined.iter().map(|&(digest, _)| store.read_chunk(digest)).collect::<Result<Vec<_>>>()?;
                lines = [earlier.concat(), lines.into_owned()].concat().into();
            }
            self.chunks.push(chunk(&self.chunks, &lines)?);
        }
        drop(whole);
        self.held_bytes = self.rest.len() + self.log.held_bytes();
        let mut log = self.log.clone();
        let mut chunks = self.chunks.clone();
        let (rest, ends_in_secret) = match self.stream_state {
            StreamState::Ended => (self.masker.clone().lines(&self.rest), false),
            StreamState::Open | StreamState::Idle if self.rest.ends_with(b"\n") => {
                (self.masker.clone().lines(&self.rest), false)
            }
            StreamState::Open | StreamState::Idle => self.masker.unfinished(&self.rest),
        };
        if !rest.is_empty() {
            log.extend(&rest);
            chunks.push(chunk(&self.chunks, &rest)?);
        }
        let mut record = log.into_record(self.stream_state == StreamState::Open);
        if chunks.is_empty() {
            record.log = None;
        }
        if let Some(log) = &mut record.log {
            log.chunks = chunks.iter().map(|&(digest, _)| digest).collect();
        }
        record.given = self.given.clone();
        record.api = self.api.clone();
        record.listing = Listing { digest: name, position: 0, size: 1 };
        let stream = record.stream.insert(Stream::default());
        stream.has_ended = self.stream_state == StreamState::Ended;
        stream.ends_in_secret = ends_in_secret || self.is_in_secret;
        stream.has_receipts = self.has_receipts;
        record.given_at = self.given_at;
        record.is_confined = self.is_confined;
        record.file = self.file.clone();
        record.received = self.received;
        self.safeguards.secrets.mask_record(&mut record);
        self.stored = Some(record.digest());
        self.used_at = Instant::now();
        Ok(record)
    }

    /// Returns how many of the last chunks should be merged with a new chunk of this size. See [`JOINS`].
    fn due_for_joining(&self, new_size: u64) -> usize {
        let fitting = |limit: u64| {
            let totals = self.chunks.iter().rev().scan(new_size, |total, (_, size)| {
                *total += size;
                Some(*total)
            });
            totals.take_while(|&total| total <= limit).count()
        };
        for (min_count, limit) in JOINS {
            let count = fitting(limit);
            if count >= min_count {
                return count;
            }
        }
        0
    }

    /// Returns true if the log has these bytes at this offset, as far as masking lets one tell.
    fn holds(&self, store: &Store, mut offset: u64, mut bytes: &[u8]) -> Result<bool> {
        for &(digest, size) in &self.chunks {
            if offset < size && !bytes.is_empty() {
                let part = bytes.split_off(..bytes.len().min((size - offset) as usize)).unwrap_or_default();
                if !is_masked_form_of(store.read_chunk(digest)?, offset, part) {
                    return Ok(false);
                }
            }
            offset = offset.saturating_sub(size);
        }
        Ok(bytes.is_empty() || is_masked_form_of(self.rest.clone(), offset, bytes))
    }
}

/// Returns true if the `stored` lines can have been made from `sent` at this offset.
fn is_masked_form_of(mut stored: Vec<u8>, offset: u64, sent: &[u8]) -> bool {
    line::restore_pieces(&mut stored);
    Masker::is_masked_form_of(&stored[offset as usize..][..sent.len()], sent)
}

/// Returns the number of bytes up to and including the last LF.
fn whole_lines(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1)
}
