//! When a search gives up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Result, StoreError};

/// How long a search that has run out of time may still take to quote the lines of its hits.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    at: Instant,
    /// A little later than `at`: when even the quoting of hits must end.
    last: Instant,
    /// Set once nobody waits for the answer.
    is_abandoned: &'a AtomicBool,
}

impl<'a> Deadline<'a> {
    pub fn new(at: Instant, is_abandoned: &'a AtomicBool) -> Self {
        Self { at, last: at + GRACE, is_abandoned }
    }
    pub fn has_passed(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed) || Instant::now() >= self.at
    }

    /// Fails with [`StoreError::OutOfTime`] once the deadline has passed.
    pub fn check(&self) -> Result<()> {
        if self.has_passed() { Err(StoreError::OutOfTime) } else { Ok(()) }
    }

    /// The deadline for quoting the lines of the hits.
    pub(crate) fn for_hits(self) -> Self {
        Self { at: self.last, ..self }
    }
}
