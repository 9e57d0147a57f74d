//! Abstracts a source's clock, so that a simulation can run a day of polling in seconds.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use jiff::Timestamp;

use super::webhook::RunUpdate;

/// Tells the time and does all the waiting for a source.
pub trait Clock: Send + Sync {
    /// Returns the current time.
    fn now(&self) -> Timestamp;

    /// Blocks the thread for `duration`.
    fn sleep(&self, duration: Duration);

    /// Sleeps until a run update arrives, or for `timeout` at most.
    fn wait_for_run_update(
        &self,
        run_updates: &Receiver<RunUpdate>,
        timeout: Duration,
    ) -> Result<RunUpdate, RecvTimeoutError>;
}

/// The real clock, which everything but simulations uses.
pub(super) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn wait_for_run_update(
        &self,
        run_updates: &Receiver<RunUpdate>,
        timeout: Duration,
    ) -> Result<RunUpdate, RecvTimeoutError> {
        run_updates.recv_timeout(timeout)
    }
}

/// Returns the time from `now` until `then`, or zero if `then` has passed.
pub(super) fn time_until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}
