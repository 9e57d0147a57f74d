//! Keeps track of the sources that this daemon runs, their leases, and their stored status.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use whyred_store::{Entries, Result};

use crate::Ingester;
use crate::status::{KEY_PREFIX, SourceStatus, StatusReporter};

/// A daemon on a data folder stores a polled source's status this often, and whenever it starts or stops failing.
const STORED_EVERY: SignedDuration = SignedDuration::from_mins(5);

impl Ingester {
    /// Returns the status reporter of the source with this name, and creates it on first use.
    pub fn reporter(&self, name: &str) -> StatusReporter {
        self.reporters.lock().entry(name.to_owned()).or_insert_with(|| StatusReporter::new(name.to_owned())).clone()
    }

    /// Returns true if this process runs the source, or stands by to run it.
    pub fn has_reporter(&self, name: &str) -> bool {
        self.reporters.lock().contains_key(name)
    }

    /// Sets up the status reporters of the sources that this daemon polls, each with the time between its polls.
    /// A status reporter starts with the time at which its source last caught up before.
    pub fn expect_polls(&self, sources: &[(String, Duration)]) -> Result<()> {
        let mut stored = self.read_entries::<SourceStatus>(KEY_PREFIX)?;
        for (name, interval) in sources {
            let caught_up_at = stored.remove(name).and_then(|earlier| earlier.caught_up_at);
            let interval_seconds = Some(interval.as_secs_f64().ceil() as u32);
            self.reporter(name).update(|status| {
                status.caught_up_at = caught_up_at;
                status.interval_seconds = interval_seconds;
            });
        }
        // The other polled sources have left the config, unless another daemon runs them.
        stored.retain(|_, status| status.interval_seconds.is_some() && !self.store.is_shared());
        if stored.is_empty() {
            Ok(())
        } else {
            self.put_entries(stored.keys().map(|name| (format!("{KEY_PREFIX}{name}"), None)).collect())
        }
    }

    /// Returns true if this daemon is the one that runs the reporter's source. It takes the lease if no other has it.
    pub fn holds_lease(&self, reporter: &StatusReporter) -> bool {
        self.store.holds_lease(&reporter.read().name)
    }

    /// Stores how this daemon's sources are doing: for other daemons, for its own next start, and for commands meanwhile.
    /// On a data folder that is only done now and then, unless the daemon `is_stopping`.
    pub fn store_status(&self, is_stopping: bool) -> Result<()> {
        let stored = self.read_entries::<SourceStatus>(KEY_PREFIX)?;
        let is_due = |reporter: &&StatusReporter| {
            let status = reporter.read();
            let earlier = stored.get(&status.name);
            let earlier_time = earlier.and_then(SourceStatus::active_at);
            let is_news = status.active_at() > earlier_time;
            let is_old = |(now, then): (Timestamp, Timestamp)| now.duration_since(then) >= STORED_EVERY;
            let has_changed = earlier.is_none_or(|earlier| {
                (earlier.is_failing, earlier.backlog > 0) != (status.is_failing, status.backlog > 0)
            });
            let is_worth_a_write =
                is_stopping || has_changed || status.active_at().zip(earlier_time).is_some_and(is_old);
            is_news && (self.store.is_shared() || (status.interval_seconds.is_some() && is_worth_a_write))
        };
        let entries: Entries =
            self.reporters.lock().values().filter(is_due).flat_map(StatusReporter::to_entries).collect();
        if entries.is_empty() { Ok(()) } else { self.put_entries(entries) }
    }

    /// Returns the status of the sources of all daemons, and of those that were pulled by a command.
    pub fn sources(&self) -> Result<Vec<SourceStatus>> {
        let mut sources = self.read_entries::<SourceStatus>(KEY_PREFIX)?;
        for own in self.reporters.lock().values().map(StatusReporter::read) {
            let runs_elsewhere = sources.get(&own.name).is_some_and(|stored| stored.active_at() > own.active_at());
            if !(runs_elsewhere && self.store.is_shared()) {
                sources.insert(own.name.clone(), own);
            }
        }
        let lag = |time| Timestamp::now().duration_since(time).as_secs().max(0) as u64;
        Ok(sources
            .into_values()
            .map(|source| SourceStatus { lag_seconds: source.caught_up_at.map(lag), ..source })
            .collect())
    }
}
