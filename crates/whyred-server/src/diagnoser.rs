//! Keeps diagnoses up to date, and gives requests a snapshot in which every visible job has one.
//!
//! In a daemon, one worker thread diagnoses and requests wait for it. A command on a data folder diagnoses by itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use whyred_query::Query;
use whyred_store::{
    Backend, Deadline, Result, Snapshot, StoreError, Undiagnosed, awaiting_diagnosis, awaiting_first_diagnosis,
    update_diagnoses, without_undiagnosed,
};
use whyred_triage::Rules;

use crate::Service;

const RULES_KEPT_FOR: Duration = Duration::from_secs(30);
/// After a pass has failed, the next one waits this long unless the store changes.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How often a waiting request looks at its deadline and at whether its client is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A request waits for at most this share of its timeout, so that it can still search the jobs that are ready.
const WAITING_SHARE: f64 = 0.8;
/// How many passes a request waits for while jobs that it needs keep changing.
const MAX_PASSES: usize = 4;

pub(crate) struct Diagnoser {
    backend: Arc<dyn Backend>,
    rules: Arc<Rules>,
    /// Locked during a pass: the rules with their regexes, which take up much memory, and when they were last used.
    prepared: Mutex<Option<(Rules, Instant)>>,
    passes: Mutex<Passes>,
    passes_changed: Condvar,
    has_worker: AtomicBool,
}

/// A pass diagnoses every job that is stale when it begins. The worker's passes count from 1.
#[derive(Default)]
struct Passes {
    wanted: u64,
    begun: u64,
    ended: u64,
    /// Set if the last pass failed.
    failure: Option<Failure>,
}

struct Failure {
    error: StoreError,
    at: Instant,
    /// The store's generation after the pass.
    generation: Option<u64>,
}

impl Diagnoser {
    pub(crate) fn new(backend: Arc<dyn Backend>, rules: Arc<Rules>) -> Self {
        let (prepared, passes, passes_changed, has_worker) = Default::default();
        Self { backend, rules, prepared, passes, passes_changed, has_worker }
    }

    /// The worker lasts as long as the process.
    pub(crate) fn start_worker(self: &Arc<Self>) {
        let diagnoser = self.clone();
        self.has_worker.store(true, Ordering::Relaxed);
        std::thread::spawn(move || diagnoser.work());
    }

    /// Returns once every job that is stale now has been diagnosed, or fails with the reason why one has not.
    pub(crate) fn catch_up(&self, deadline: Option<Deadline<'_>>) -> Result<()> {
        let generation = match self.backend.snapshot()? {
            snapshot if snapshot.stale(1)?.is_empty() => return Ok(()),
            snapshot => Some(snapshot.generation()),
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
                deadline.iter().try_for_each(Deadline::check)?;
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

    fn work(&self) {
        let mut passes = self.passes.lock();
        loop {
            self.passes_changed.wait_while(&mut passes, |passes| passes.wanted == passes.begun);
            passes.begun += 1;
            passes.failure = MutexGuard::unlocked(&mut passes, || {
                let bug = |_| Err(StoreError::Failed("diagnosing met a bug in whyred".to_owned()));
                let error = catch_unwind(AssertUnwindSafe(|| self.run_pass(&|| false))).unwrap_or_else(bug).err()?;
                let generation = self.backend.snapshot().ok().map(|snapshot| snapshot.generation());
                Some(Failure { error, at: Instant::now(), generation })
            });
            passes.ended = passes.begun;
            self.passes_changed.notify_all();
        }
    }

    fn run_pass(&self, must_stop: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let mut prepared = self.prepared.lock();
        let (rules, used_at) = prepared.get_or_insert_with(|| (self.rules.unprepared(), Instant::now()));
        let outcome = update_diagnoses(&*self.backend, rules, must_stop);
        *used_at = Instant::now();
        outcome
    }
}

impl Service {
    /// A snapshot in which every visible job has its diagnosis.
    ///
    /// Jobs that arrive during the call may be left out, as if they had come a moment later. A job that was stored
    /// before is only left out if it cannot be diagnosed in time, and [`Snapshot::undiagnosed`] then lists it as overdue.
    pub(crate) fn diagnosed_snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        self.diagnosed_from(self.snapshot()?)
    }

    fn diagnosed_from<'a>(&'a self, first: Box<dyn Snapshot + 'a>) -> Result<Box<dyn Snapshot + 'a>> {
        if first.stale(1)?.is_empty() {
            return Ok(first);
        }
        let newest_at_start = first.roster()?.all().max().unwrap_or_default();
        drop(first);
        let end_of_waiting = self.started_at() + self.limits.search_timeout.mul_f64(WAITING_SHARE);
        let deadline = Deadline::new(end_of_waiting, &self.is_abandoned);
        let mut passes = 0;
        loop {
            passes += 1;
            let outcome = self.without_turn(|| self.diagnoser.catch_up(Some(deadline)));
            let snapshot = self.snapshot()?;
            // After a whole pass, only passing jobs that came during this call have yet to be compared with.
            let jobs =
                if outcome.is_ok() { awaiting_first_diagnosis(&*snapshot)? } else { awaiting_diagnosis(&*snapshot)? };
            let overdue = jobs.range(..=newest_at_start).collect::<roaring::RoaringBitmap>();
            if overdue.is_empty() || outcome.is_err() || passes == MAX_PASSES {
                let overdue_runs = snapshot.roster()?.rows(&overdue).map(|row| row.run_id).collect();
                let cause = outcome.err().filter(|error| *error != StoreError::OutOfTime);
                return without_undiagnosed(snapshot, Undiagnosed { jobs, overdue, overdue_runs, cause });
            }
        }
    }

    /// Gives `latest` back if it will do for the query, and else a later snapshot that will.
    pub(crate) fn suited_to<'a>(
        &'a self,
        query: &Query,
        latest: Box<dyn Snapshot + 'a>,
    ) -> Result<Box<dyn Snapshot + 'a>> {
        if query.needs_diagnoses() { self.diagnosed_from(latest) } else { Ok(latest) }
    }

    /// The snapshot that suits a query.
    pub(crate) fn snapshot_for(&self, query: &Query) -> Result<Box<dyn Snapshot + '_>> {
        self.suited_to(query, self.snapshot()?)
    }
}

/// The warning for an answer from this snapshot, if jobs are missing from it for lack of a diagnosis.
pub(crate) fn undiagnosed_warning(snapshot: &dyn Snapshot) -> Option<String> {
    snapshot.undiagnosed().and_then(Undiagnosed::warning)
}
