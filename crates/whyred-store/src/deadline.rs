//! When a search gives up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub at: Instant,
    /// Set once nobody waits for the answer.
    pub is_abandoned: &'a AtomicBool,
}

impl Deadline<'_> {
    pub(crate) fn has_passed(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed) || Instant::now() >= self.at
    }
}
