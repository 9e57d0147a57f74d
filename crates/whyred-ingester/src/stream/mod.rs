//! Logs that arrive piece by piece. Appends that wait together share one segment and one commit.

mod open;

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Digest, Facts, JobId};
use whyred_store::{Backend, Marks, SegmentWriter, StoreError, Write};

pub(crate) use self::open::MAX_LINE_BYTES;
use self::open::OpenStream;
use crate::Inlet;
use crate::inlet::mark;

/// Under it, the time of each open stream's last append.
const MARKS: &str = "stream/";
/// While several senders are at work, commits are this far apart, so that there are few segments to fold.
const SHARED_COMMIT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Append {
    pub stream: String,
    /// Where `bytes` start in the log. Without it they go to the end.
    pub offset: Option<u64>,
    pub bytes: Vec<u8>,
    pub given: Facts,
    pub sequel: Sequel,
    pub(crate) api: Facts,
    pub(crate) file: Option<String>,
    /// They are stored if and when the bytes are.
    pub(crate) marks: Marks,
}

/// What follows an append.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Sequel {
    #[default]
    More,
    /// The job is no longer running, but a later append opens it again.
    Unknown,
    Nothing,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Appended {
    /// The stream's job.
    pub id: JobId,
    /// How many bytes are stored, and so the offset of the next append.
    pub offset: u64,
    pub ended: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("{why}; the stream has {stored} bytes")]
    Conflict { why: &'static str, stored: u64 },
    #[error("a line is longer than {} MiB", MAX_LINE_BYTES >> 20)]
    LongLine,
    #[error(transparent)]
    Store(#[from] StoreError),
}

type Outcome = Result<Appended, AppendError>;

#[derive(Default)]
pub(crate) struct Streams {
    waiting: Mutex<Vec<(Append, mpsc::Sender<Outcome>)>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: HashMap<Digest, OpenStream>,
    next_commit: Option<Instant>,
}

impl Append {
    pub fn new(stream: String, bytes: Vec<u8>, given: Facts) -> Self {
        Self { stream, bytes, given, ..Self::default() }
    }
}

impl Inlet {
    /// When this returns, each append that succeeded is durable and searchable.
    pub fn append(&self, appends: Vec<Append>) -> Vec<Outcome> {
        let own_count = appends.len();
        let (replies, answers): (Vec<_>, Vec<_>) = appends.iter().map(|_| mpsc::channel()).unzip();
        self.streams.waiting.lock().extend(appends.into_iter().zip(replies));
        // Whoever gets the state commits for all who are waiting.
        let mut state = self.streams.state.lock();
        let mut outcomes: Vec<Outcome> = answers.iter().filter_map(|answer| answer.try_recv().ok()).collect();
        if outcomes.len() < own_count {
            state.next_commit.inspect(|&time| std::thread::sleep(time.saturating_duration_since(Instant::now())));
            let (batch, replies): (Vec<_>, Vec<_>) =
                std::mem::take(&mut *self.streams.waiting.lock()).into_iter().unzip();
            state.next_commit = (batch.len() > own_count).then(|| Instant::now() + SHARED_COMMIT_INTERVAL);
            let named = batch.into_iter().map(|append: Append| (Digest::of_value(&append.stream), append));
            for (outcome, reply) in state.commit(&*self.backend, named.collect()).into_iter().zip(replies) {
                _ = reply.send(outcome);
            }
            let abandoned = || Err(StoreError::Failed("a shared commit was abandoned".to_owned()).into());
            outcomes = answers.iter().map(|answer| answer.try_recv().unwrap_or_else(|_| abandoned())).collect();
        }
        outcomes
    }

    /// Whether its sender has ended it, or its log has its closing words.
    pub(crate) fn stream_is_over(&self, stream: &str) -> whyred_store::Result<bool> {
        let Some(record) = self.backend.stream(Digest::of_value(&stream))? else { return Ok(false) };
        let is_concluded = record.inferred.conclusion.is_some_and(|conclusion| conclusion.is_final());
        Ok(is_concluded || record.stream.is_some_and(|stream| stream.has_ended))
    }

    /// Stops counting as running the streams that have had no append for this long.
    pub fn close_idle_streams(&self, idle_time: Duration) -> Result<(), AppendError> {
        let idle = || -> whyred_store::Result<Vec<(Digest, Append)>> {
            let is_idle =
                |time: &Timestamp| Timestamp::now().duration_since(*time).as_secs_f64() >= idle_time.as_secs_f64();
            let names = self.read_marks(MARKS)?.into_iter().filter(|(_, time)| is_idle(time));
            let close = |(name, _): (String, _)| {
                Some((name.parse().ok()?, Append { sequel: Sequel::Unknown, ..Append::default() }))
            };
            Ok(names.filter_map(close).collect())
        };
        if idle()?.is_empty() {
            return Ok(());
        }
        let mut state = self.streams.state.lock();
        state.commit(&*self.backend, idle()?).into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}

impl State {
    fn commit(&mut self, backend: &dyn Backend, batch: Vec<(Digest, Append)>) -> Vec<Outcome> {
        let mut write = Write::default();
        // What is in memory runs ahead of the store until the commit, so it is put back only after that.
        let mut touched: HashMap<Digest, OpenStream> = HashMap::new();
        let mut take = |(name, mut append): (Digest, Append)| {
            let stream = match touched.entry(name) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(self.open.remove(&name).map_or_else(|| OpenStream::load(backend, name), Ok)?)
                }
            };
            let marks = std::mem::take(&mut append.marks);
            stream.take(backend, append)?;
            write.marks.extend(marks);
            Ok(name)
        };
        let taken: Vec<Result<Digest, AppendError>> = batch.into_iter().map(&mut take).collect();
        let names: BTreeSet<Digest> = taken.iter().flatten().copied().collect();
        touched.retain(|name, _| names.contains(name));
        let replies = store(backend, &mut touched, write);
        if replies.is_ok() {
            self.open.extend(touched.into_iter().filter(|(_, stream)| stream.sequel == Sequel::More));
        }
        taken.into_iter().map(|name| Ok(replies.as_ref().map_err(StoreError::clone)?[&name?].clone())).collect()
    }
}

fn store(
    backend: &dyn Backend,
    streams: &mut HashMap<Digest, OpenStream>,
    mut write: Write,
) -> whyred_store::Result<HashMap<Digest, Appended>> {
    let mut segment = SegmentWriter::default();
    let mut has_chunks = false;
    for (name, stream) in streams.iter_mut() {
        write.records.push(stream.seal(backend, &mut |digest, raw| {
            has_chunks = true;
            segment.add_chunk(digest, raw)
        })?);
        let (key, time) = mark(format!("{MARKS}{name}"), &Timestamp::now());
        write.marks.insert(key, time.filter(|_| stream.sequel == Sequel::More));
    }
    write.segment = has_chunks.then(|| segment.finish()).transpose()?;
    let reply = |((name, stream), stored): ((&Digest, &OpenStream), whyred_store::Stored)| {
        (*name, Appended { id: stored.id, offset: stream.size(), ended: stream.sequel == Sequel::Nothing })
    };
    Ok(streams.iter().zip(backend.commit(write)?).map(reply).collect())
}
