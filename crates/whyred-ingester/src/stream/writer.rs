//! Keeps the open streams in memory, and stores a batch of appends to them in one commit.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;
use whyred_formats::Safeguards;
use whyred_model::Digest;
use whyred_store::{Entries, GroupCommit, SegmentWriter, Store, StoreError, Write};

use super::append::{Append, AppendError, Appended, StreamState};
use super::open::OpenStream;
use super::receipts::Repeats;
use super::repeats::drop_repeats;
use crate::entries::json_entry;

/// The key prefix of the entries that hold the time of each open stream's last append.
pub(super) const KEY_PREFIX: &str = "stream/";

/// An append is tried this often if other daemons keep committing to the same stream first.
const ATTEMPTS: usize = 16;

/// The most text that open streams keep in memory between appends. Those that hold the most are read back when needed.
const MAX_HELD_BYTES: usize = 64 << 20;

/// The result of one append. If all of it was stored before, the stream is untouched and there is no [`Appended`].
pub(super) type Outcome = Result<(Option<Appended>, Repeats), AppendError>;

/// The stream of an append, whether any of the append was new, and its repeats.
type Taken = (Digest, bool, Repeats);

/// The open streams of a process, and the group commit that all their appends go through.
pub(crate) struct Streams {
    store: Arc<Store>,
    safeguards: Arc<Safeguards>,
    pub(super) group_commit: GroupCommit<Vec<Append>, Vec<Outcome>>,
    /// While several senders are at work, the next commit does not start before this time.
    pub(super) next_commit: Mutex<Option<Instant>>,
    pub(super) state: Mutex<OpenStreams>,
    pub(super) open_count: AtomicUsize,
}

/// The streams that are held in memory, by the digest of their name.
#[derive(Default)]
pub(super) struct OpenStreams {
    pub(super) open: HashMap<Digest, OpenStream>,
}

impl Streams {
    pub(crate) fn new(store: Arc<Store>, safeguards: Arc<Safeguards>) -> Self {
        Self {
            store,
            safeguards,
            group_commit: GroupCommit::default(),
            next_commit: Mutex::default(),
            state: Mutex::default(),
            open_count: AtomicUsize::default(),
        }
    }
}

impl OpenStreams {
    /// Returns the number of open streams that clients send to. Only those count towards `max_live_logs`.
    pub(super) fn sent_count(&self) -> usize {
        self.open.values().filter(|stream| stream.is_sent).count()
    }

    /// Commits a batch of appends. On a cluster, it retries those that lost a race with another daemon.
    pub(super) fn commit(&mut self, streams: &Streams, batch: Vec<(Digest, Append)>) -> Vec<Outcome> {
        if !streams.store.is_shared() {
            return self.commit_once(streams, batch);
        }
        let mut outcomes: Vec<Outcome> = vec![Err(StoreError::Outdated.into()); batch.len()];
        for _ in 0..ATTEMPTS {
            let is_due = |outcome: &Outcome| matches!(outcome, Err(AppendError::Store(StoreError::Outdated)));
            let (due, appends): (Vec<&mut Outcome>, Vec<_>) = outcomes
                .iter_mut()
                .zip(&batch)
                .filter(|(outcome, _)| is_due(outcome))
                .map(|(outcome, append)| (outcome, append.clone()))
                .unzip();
            if due.is_empty() {
                break;
            }
            let new = match self.catch_up(streams, appends.iter().map(|&(name, _)| name).collect()) {
                Ok(()) => self.commit_once(streams, appends),
                Err(error) => vec![Err(error.into()); due.len()],
            };
            due.into_iter().zip(new).for_each(|(outcome, new)| *outcome = new);
        }
        outcomes
    }

    /// Takes in what other daemons have added to these streams.
    fn catch_up(&mut self, streams: &Streams, names: Vec<Digest>) -> whyred_store::Result<()> {
        for (&name, record) in names.iter().zip(streams.store.catalogue().streams(&names)?) {
            let stream = self.open.remove(&name).unwrap_or_else(|| OpenStream::empty(&streams.safeguards, name));
            self.open.insert(name, stream.catch_up(&streams.store, record)?);
        }
        Ok(())
    }

    /// Applies each append in memory, and stores all changed streams in one commit.
    fn commit_once(&mut self, streams: &Streams, batch: Vec<(Digest, Append)>) -> Vec<Outcome> {
        let store = &streams.store;
        let limit = streams.safeguards.limits.max_live_logs;
        let mut sent_count = self.sent_count();
        let mut write = Write::default();
        // What is in memory runs ahead of the store until the commit, so it is put back only after that.
        let mut touched: HashMap<Digest, OpenStream> = HashMap::new();
        let mut take = |(name, mut append): (Digest, Append)| {
            let no_entries = Entries::new();
            let pending = write.appends.get(&name).map_or(&no_entries, |earlier| &earlier.entries);
            let repeats = drop_repeats(store, name, &mut append, pending)?;
            if repeats.is_all_repeated {
                return Ok((name, false, repeats));
            }
            let stream = match touched.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => match self.open.remove(&name) {
                    Some(stream) => new.insert(stream),
                    None => new.insert(OpenStream::load(store, &streams.safeguards, name)?),
                },
            };
            let entries = std::mem::take(&mut append.entries);
            let is_one_more = append.sender.is_some() && !stream.is_sent;
            if is_one_more && append.stream_state == StreamState::Open && sent_count >= limit {
                return Err(AppendError::TooManyStreams(limit));
            }
            stream.apply(store, append)?;
            if is_one_more && stream.stream_state == StreamState::Open {
                sent_count += 1;
            }
            write.appends.entry(name).or_default().entries.extend(entries);
            Ok((name, true, repeats))
        };
        let taken: Vec<Result<Taken, AppendError>> = batch.into_iter().map(&mut take).collect();
        let names: BTreeSet<Digest> = write.appends.keys().copied().collect();
        let refused = touched.extract_if(|name, _| !names.contains(name));
        self.open.extend(refused.filter(|(_, stream)| stream.is_sent));
        let replies = commit_streams(store, &mut touched, write);
        if let Ok(replies) = &replies {
            touched.retain(|name, stream| replies.contains_key(name) && stream.stream_state == StreamState::Open);
            self.open.extend(touched);
        }
        self.bound_held_bytes();
        streams.open_count.store(self.open.len(), Ordering::Relaxed);
        let outcome = |taken: Result<Taken, AppendError>| {
            let replies = replies.as_ref().map_err(StoreError::clone)?;
            let (name, is_applied, repeats) = taken?;
            // If another daemon came first, even a repeat is tried again, since what it repeats may not be stored.
            if names.contains(&name) && !replies.contains_key(&name) {
                return Err(StoreError::Outdated.into());
            }
            Ok((is_applied.then(|| replies[&name].clone()), repeats))
        };
        taken.into_iter().map(outcome).collect()
    }

    /// Evicts the largest streams until the rest hold at most [`MAX_HELD_BYTES`].
    fn bound_held_bytes(&mut self) {
        let mut held = self.open.values().map(|stream| stream.held_bytes).sum::<usize>();
        while held > MAX_HELD_BYTES
            && let Some((&name, largest)) = self.open.iter().max_by_key(|(_, stream)| stream.held_bytes)
        {
            held -= largest.held_bytes;
            self.open.remove(&name);
        }
    }
}

/// Adds the streams' new chunks and records to `write`, commits it, and returns the reply for each stream that no
/// other daemon has appended to first.
fn commit_streams(
    store: &Store,
    streams: &mut HashMap<Digest, OpenStream>,
    mut write: Write,
) -> whyred_store::Result<HashMap<Digest, Appended>> {
    let mut segment = SegmentWriter::default();
    let mut has_chunks = false;
    for (name, stream) in streams.iter_mut() {
        let append = write.appends.entry(*name).or_default();
        append.expected = stream.stored;
        write.records.push(stream.seal(store, &mut |digest, raw| {
            has_chunks = true;
            segment.add_chunk(digest, raw)
        })?);
        let (key, time) = json_entry(format!("{KEY_PREFIX}{name}"), &Timestamp::now());
        append.entries.insert(key, time.filter(|_| stream.stream_state == StreamState::Open));
    }
    write.segment = has_chunks.then(|| segment.finish()).transpose()?;
    let reply = |((name, stream), stored): ((&Digest, &OpenStream), Option<whyred_store::Stored>)| {
        Some((
            *name,
            Appended { id: stored?.id, offset: stream.size(), ended: stream.stream_state == StreamState::Ended },
        ))
    };
    Ok(streams.iter().zip(store.commit_appends(write)?).filter_map(reply).collect())
}
