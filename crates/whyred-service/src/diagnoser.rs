//! Keeps diagnoses up to date.
//!
//! In a daemon, one worker thread diagnoses and requests wait for it. A command on a data folder diagnoses by itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use whyred_store::{Deadline, Result, Store, StoreError, update_diagnoses};
use whyred_triage::Rules;

const RULES_KEPT_FOR: Duration = Duration::from_secs(30);
/// After a pass has failed, the next pass waits this long unless the store changes.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How often a waiting request looks at its deadline and at whether its client is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Runs diagnosis passes, one at a time, and lets requests wait for them.
pub(crate) struct Diagnoser {
    store: Arc<Store>,
    rules: Arc<Rules>,
    /// The rules with their compiled regexes, which take much memory, and their last use. A pass holds this lock.
    prepared: Mutex<Option<(Rules, Instant)>>,
    passes: Mutex<Passes>,
    passes_changed: Condvar,
    has_worker: AtomicBool,
}

/// The numbers of the last pass that was requested, begun and ended, counting from 1. A pass diagnoses every job that
/// is stale when it begins.
#[derive(Default)]
struct Passes {
    wanted: u64,
    begun: u64,
    ended: u64,
    /// The failure of the last pass, if it failed.
    failure: Option<Failure>,
}

/// The error of a failed pass. Requests reuse it for a moment instead of starting another pass.
struct Failure {
    error: StoreError,
    at: Instant,
    /// The store's generation after the pass.
    generation: Option<u64>,
}

impl Diagnoser {
    pub(crate) fn new(store: Arc<Store>, rules: Arc<Rules>) -> Self {
        Self {
            store,
            rules,
            prepared: Mutex::default(),
            passes: Mutex::default(),
            passes_changed: Condvar::new(),
            has_worker: AtomicBool::new(false),
        }
    }

    /// Starts the worker thread, which lasts as long as the process.
    pub(crate) fn start_worker(self: &Arc<Self>) {
        let diagnoser = self.clone();
        self.has_worker.store(true, Ordering::Relaxed);
        std::thread::spawn(move || diagnoser.work());
    }

    /// Returns once every job that is stale now has been diagnosed, or fails with the reason why one has not.
    pub(crate) fn catch_up(&self, deadline: Option<Deadline<'_>>) -> Result<()> {
        let generation = {
            let snapshot = self.store.snapshot()?;
            if !snapshot.has_stale()? {
                return Ok(());
            }
            Some(snapshot.generation())
        };
        if !self.has_worker.load(Ordering::Relaxed) {
            return self.run_pass(&|| deadline.is_some_and(|deadline| deadline.has_passed()));
        }
        let mut passes = self.passes.lock();
        let is_fresh =
            |failure: &Failure| failure.generation == generation && failure.at.elapsed() < PAUSE_AFTER_FAILURE;
        if !passes.failure.as_ref().is_some_and(is_fresh) {
            // A pass that is under way may have begun before the latest jobs were stored.
            let own = passes.begun + 1;
            passes.wanted = own;
            self.passes_changed.notify_all();
            while passes.ended < own {
                if let Some(deadline) = &deadline {
                    deadline.check()?;
                }
                self.passes_changed.wait_for(&mut passes, POLL_INTERVAL);
            }
        }
        passes.failure.as_ref().map_or(Ok(()), |failure| Err(failure.error.clone()))
    }

    /// Frees the memory of the rules' regexes if no pass has needed them for a while.
    pub(crate) fn release_unused_rules(&self) {
        if let Some(mut prepared) = self.prepared.try_lock() {
            prepared.take_if(|(_, used_at)| used_at.elapsed() >= RULES_KEPT_FOR);
        }
    }

    /// Runs a pass whenever one is requested. A panic in a pass counts as its failure.
    fn work(&self) {
        let mut passes = self.passes.lock();
        loop {
            self.passes_changed.wait_while(&mut passes, |passes| passes.wanted == passes.begun);
            passes.begun += 1;
            passes.failure = MutexGuard::unlocked(&mut passes, || {
                let bug = |_| Err(StoreError::Failed("diagnosing met a bug in whyred".to_owned()));
                let outcome = catch_unwind(AssertUnwindSafe(|| self.run_pass(&|| false))).unwrap_or_else(bug);
                let error = outcome.err()?;
                let generation = self.store.snapshot().ok().map(|snapshot| snapshot.generation());
                Some(Failure { error, at: Instant::now(), generation })
            });
            passes.ended = passes.begun;
            self.passes_changed.notify_all();
        }
    }

    fn run_pass(&self, must_stop: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let mut prepared = self.prepared.lock();
        let (rules, used_at) = prepared.get_or_insert_with(|| (self.rules.uncompiled_copy(), Instant::now()));
        let outcome = update_diagnoses(&self.store, rules, must_stop);
        *used_at = Instant::now();
        outcome
    }
}
