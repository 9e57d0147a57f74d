//! Implements the ingester's operations on streams: appending, admitting new streams, and closing idle ones.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use whyred_model::Digest;
use whyred_store::Entries;

use super::append::{Append, AppendError, Appended, StreamState};
use super::writer::{KEY_PREFIX, OpenStreams, Outcome};
use crate::Ingester;

/// While several senders are at work, commits are this far apart, so that there are few segments to compact.
const SHARED_COMMIT_INTERVAL: Duration = Duration::from_millis(100);
impl Ingester {
    /// Stores appends and returns the result of each. By then, each append that succeeded is durable and searchable.
    pub fn append(&self, appends: Vec<Append>) -> Vec<Result<Appended, AppendError>> {
        let appended = |(appended, _): (Option<Appended>, _)| appended.expect("only a shipper's appends have receipts");
        self.write_streams(appends).into_iter().map(|outcome| outcome.map(appended)).collect()
    }

    /// Works like [`Self::append`], but also reports which records had been sent before.
    pub(crate) fn write_streams(&self, appends: Vec<Append>) -> Vec<Outcome> {
        if appends.is_empty() {
            return Vec::new();
        }
        let streams = &self.streams;
        let count = appends.len();
        // It is read before the appends are queued, so that they never wait for the commit after their own.
        let next_commit = *streams.next_commit.lock();
        let lock = || {
            if let Some(time) = next_commit {
                std::thread::sleep(time.saturating_duration_since(Instant::now()));
            }
            streams.state.lock()
        };
        let outcomes =
            streams.group_commit.submit(appends, lock, |state, requests| self.commit_requests(state, requests));
        outcomes.unwrap_or_else(|error| vec![Err(error.into()); count])
    }

    /// Stores the appends of all waiting senders in one commit, and returns the outcomes for each sender.
    fn commit_requests(&self, state: &mut OpenStreams, requests: Vec<Vec<Append>>) -> Vec<Vec<Outcome>> {
        let is_shared = requests.len() > 1;
        *self.streams.next_commit.lock() = is_shared.then(|| Instant::now() + SHARED_COMMIT_INTERVAL);
        let counts: Vec<usize> = requests.iter().map(Vec::len).collect();
        let named = requests.into_iter().flatten().map(|append| (Digest::of_value(&append.stream), append));
        let mut outcomes = state.commit(&self.streams, named.collect()).into_iter();
        counts.into_iter().map(|count| outcomes.by_ref().take(count).collect()).collect()
    }

    /// Refuses a batch as a whole if its streams would be too many, so that its sender can repeat it.
    pub(crate) fn admit_streams(&self, appends: &[Append]) -> Result<(), AppendError> {
        let limit = self.safeguards.limits.max_live_logs;
        // Waiting for the state would keep this sender out of the commit that is being gathered.
        if self.streams.open_count.load(Ordering::Relaxed) + appends.len() <= limit {
            return Ok(());
        }
        let state = self.streams.state.lock();
        let new = appends.iter().filter(|append| !state.open.contains_key(&Digest::of_value(&append.stream))).count();
        if new > 0 && state.sent_count() + new > limit { Err(AppendError::TooManyStreams(limit)) } else { Ok(()) }
    }

    /// Returns true if the sender has ended the stream, or its log shows a final conclusion.
    pub(crate) fn stream_is_over(&self, stream: &str) -> whyred_store::Result<bool> {
        let Some(record) = self.store.stream(Digest::of_value(&stream))? else { return Ok(false) };
        let is_concluded = record.inferred.conclusion.is_some_and(|conclusion| conclusion.is_final());
        Ok(is_concluded || record.stream.is_some_and(|stream| stream.has_ended))
    }

    /// On a cluster, drops idle streams from memory, since they may have gone on or ended at another daemon.
    pub fn forget_idle_streams(&self, idle_time: Duration) {
        if self.store.is_shared()
            && let Some(mut state) = self.streams.state.try_lock()
        {
            state.open.retain(|_, stream| stream.used_at.elapsed() < idle_time);
        }
    }

    /// Sets the streams that have had no append for this long to idle, so that their jobs no longer count as running.
    pub fn close_idle_streams(&self, idle_time: Duration) -> Result<(), AppendError> {
        let idle = || {
            let is_idle =
                |time: &Timestamp| Timestamp::now().duration_since(*time).as_secs_f64() >= idle_time.as_secs_f64();
            let names = self.read_entries(KEY_PREFIX)?.into_iter().filter(|(_, time)| is_idle(time));
            Ok(names
                .filter_map(|(name, _): (String, _)| Some((name.parse().ok()?, StreamState::Idle)))
                .collect::<Vec<_>>())
        };
        if idle()?.is_empty() { Ok(()) } else { self.close_streams(idle) }
    }

    /// Puts the streams that `list` returns into the given states. `list` is called once no append is under way. A
    /// stream whose job was deleted is skipped.
    pub(crate) fn close_streams(
        &self,
        list: impl FnOnce() -> whyred_store::Result<Vec<(Digest, StreamState)>>,
    ) -> Result<(), AppendError> {
        let mut state = self.streams.state.lock();
        let mut closings = Vec::new();
        let mut entries = Entries::new();
        for (name, stream_state) in list()? {
            match self.store.stream(name)? {
                Some(_) => closings.push((name, Append { stream_state, ..Append::default() })),
                None => _ = entries.insert(format!("{KEY_PREFIX}{name}"), None),
            }
        }
        self.put_entries(entries)?;
        state.commit(&self.streams, closings).into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}
