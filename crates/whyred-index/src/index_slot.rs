//! Holds a segment's index while it is opened, rebuilt or dropped.
//!
//! A missing or damaged index is rebuilt on a thread of its own, so a search that needs it can still end by its deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use whyred_query::Check;
use whyred_store::{Result, StoreError};

use crate::gram_index::GramIndex;

/// How long a segment is scanned before its index is tried again.
const SCANNED_FOR: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct IndexSlot {
    state: Mutex<State>,
    rebuilt: Condvar,
}

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Open(Arc<GramIndex>),
    Rebuilding,
    Failed {
        retry_at: Instant,
    },
}

impl IndexSlot {
    /// Gives the index, or None if it cannot be built, in which case the segment must be scanned.
    ///
    /// If `open` fails, `rebuild` gets its error. An error of `check` ends the waiting, but not the rebuilding.
    pub(crate) fn get(
        self: &Arc<Self>,
        open: impl FnOnce() -> Result<GramIndex>,
        rebuild: impl FnOnce(StoreError) -> Result<GramIndex> + Send + 'static,
        check: Check<'_, StoreError>,
    ) -> Result<Option<Arc<GramIndex>>> {
        let mut state = self.state.lock();
        if matches!(*state, State::Closed) || matches!(*state, State::Failed { retry_at } if retry_at <= Instant::now())
        {
            *state = match open() {
                Ok(index) => State::Open(Arc::new(index)),
                Err(error) => self.start_rebuilding(move || rebuild(error))?,
            };
        }
        loop {
            match &*state {
                State::Open(index) => return Ok(Some(index.clone())),
                State::Closed | State::Failed { .. } => return Ok(None),
                State::Rebuilding => check()?,
            }
            self.rebuilt.wait_for(&mut state, POLL_INTERVAL);
        }
    }

    /// Closes the index and calls `remove` while nothing else uses its files.
    pub(crate) fn close<T>(&self, remove: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        self.rebuilt.wait_while(&mut state, |state| matches!(state, State::Rebuilding));
        *state = State::Closed;
        remove()
    }

    fn start_rebuilding(
        self: &Arc<Self>,
        rebuild: impl FnOnce() -> Result<GramIndex> + Send + 'static,
    ) -> Result<State> {
        let slot = self.clone();
        std::thread::Builder::new().spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(rebuild));
            *slot.state.lock() = match outcome {
                Ok(Ok(index)) => State::Open(Arc::new(index)),
                _ => State::Failed { retry_at: Instant::now() + SCANNED_FOR },
            };
            slot.rebuilt.notify_all();
        })?;
        Ok(State::Rebuilding)
    }
}
