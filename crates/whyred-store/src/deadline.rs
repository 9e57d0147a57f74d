//! Deadlines stop a search when its time is up or its client has gone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Result, StoreError};

/// How long a search that has run out of time may still take to quote the lines of its hits.
const GRACE: Duration = Duration::from_millis(250);

/// The time at which a search must stop, together with a flag that cancels it earlier.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    at: Instant,
    /// The end of the grace period after `at`, when even the quoting of hits must stop.
    last: Instant,
    /// The caller sets this flag once nobody waits for the answer.
    is_abandoned: &'a AtomicBool,
}

impl<'a> Deadline<'a> {
    pub fn new(at: Instant, is_abandoned: &'a AtomicBool) -> Self {
        Self { at, last: at + GRACE, is_abandoned }
    }

    /// Returns true if the time is up or the search was abandoned.
    pub fn has_passed(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed) || Instant::now() >= self.at
    }

    /// Fails with [`StoreError::OutOfTime`] once the deadline has passed.
    pub fn check(&self) -> Result<()> {
        if self.has_passed() { Err(StoreError::OutOfTime) } else { Ok(()) }
    }

    /// Returns a deadline that passes once half of the time that is left now has gone by.
    pub(crate) fn halfway(self) -> Self {
        let now = Instant::now();
        self.no_later_than(now + self.at.saturating_duration_since(now) / 2)
    }

    /// Returns a deadline that passes at `time` at the latest. The time for quoting hits stays as it is.
    pub(crate) fn no_later_than(self, time: Instant) -> Self {
        Self { at: self.at.min(time), ..self }
    }

    /// Returns the later deadline that applies to quoting the lines of hits.
    pub(crate) fn for_hits(self) -> Self {
        Self { at: self.last, ..self }
    }
}
