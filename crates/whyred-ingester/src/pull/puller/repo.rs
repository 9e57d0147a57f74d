//! Tracks what is known of one repository's runs, and which of them wait for what. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use whyred_store::Entries;

use crate::entries::json_entry;
use crate::pull::forge::{Forge, ForgeRun, Gap};

const LONGEST_BACKOFF: Duration = Duration::from_mins(30);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(LONGEST_BACKOFF)
    .without_max_times();
/// A run that has not changed for this long waits for a person or is stuck, and is polled only now and then.
const IDLE_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// Someone may be waiting for a run that ended this recently, so its retries go before the backlog.
const FRESH_FOR: SignedDuration = SignedDuration::from_hours(1);

/// A run's checkpoint, which is stored in the commit that stores its jobs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RunCheckpoint {
    /// The run's version when all its jobs were stored. It is None while there is more to fetch.
    pub(super) finished_at_version: Option<String>,
    pub(super) stored_jobs: BTreeSet<u64>,
    /// The kinds of data that the run's jobs were stored without.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) gaps: BTreeSet<Gap>,
    /// The time of the run's last change, if it has gaps. They are filled only while that is within the source's
    /// period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) updated_at: Option<Timestamp>,
}

/// A run of which something is still to be fetched.
pub(super) struct OpenRun<R> {
    /// The run as it was last listed, or None if only its id is known.
    pub(super) run: Option<R>,
    /// The run's version when it was over and all its jobs were listed as over.
    pub(super) ended_at_version: Option<String>,
    /// The jobs that have ended and are not wholly stored.
    pub(super) missing: BTreeSet<u64>,
    /// The missing jobs that are in the puller's queue.
    pub(super) queued: BTreeSet<u64>,
    /// The missing jobs that are stored without their logs until there are requests to spare.
    pub(super) deferred: BTreeSet<u64>,
    /// The backoff of each missing job that could not be fetched.
    pub(super) job_backoffs: BTreeMap<u64, Backoff>,
    /// The run's own backoff, which is set while its jobs cannot be listed.
    pub(super) backoff: Option<Backoff>,
}

/// The wait before something is tried again, which doubles with each failure.
pub(super) struct Backoff {
    pauses: ExponentialBackoff,
    pub(super) until: Timestamp,
    /// The last error, or None for a log that is merely late.
    pub(super) error: Option<String>,
}

/// A sweep in progress. A sweep lists all runs of a period, to find those that polls have missed.
pub(super) struct Sweep<P> {
    pub(super) pages: VecDeque<P>,
    pub(super) started_at: Timestamp,
    pub(super) active_since: Timestamp,
    /// True if the sweep covers every run that can have changed.
    pub(super) is_full: bool,
    /// Why one of its pages could not be listed. The others still are, and later the whole sweep is repeated.
    pub(super) error: Option<String>,
}

/// The checkpoints and the schedule of one repository. Its runs are keyed by their ids.
pub(super) struct Repo<F: Forge> {
    pub(super) name: String,
    /// The key prefix of the repository's checkpoints.
    pub(super) prefix: String,
    pub(super) checkpoints: BTreeMap<u64, RunCheckpoint>,
    /// The checkpoints that have changed since the last delivery.
    pub(super) unsaved: Entries,
    /// The time up to which every run has a checkpoint.
    pub(super) cursor: Option<Timestamp>,
    /// The start of the period that the cursor ends. It is stored with the cursor.
    pub(super) covered_since: Option<Timestamp>,
    pub(super) polled_at: Option<Timestamp>,
    pub(super) sweep: Option<Sweep<F::RunPage>>,
    /// The start time of the last sweep that was completed.
    pub(super) swept_at: Option<Timestamp>,
    /// The start time of the last full sweep that was completed.
    pub(super) fully_swept_at: Option<Timestamp>,
    /// The reason why the repository's recent runs cannot be listed.
    pub(super) poll_error: Option<String>,
    pub(super) sweep_backoff: Option<Backoff>,
    pub(super) open: BTreeMap<u64, OpenRun<F::Run>>,
    /// The open runs that are polled in each round.
    pub(super) live: BTreeSet<u64>,
    /// The open runs that wait for their turn in the background.
    pub(super) backlog: BTreeSet<u64>,
    /// The open runs that wait for spare requests.
    pub(super) deferred: BTreeSet<u64>,
    /// The open runs that wait for a retry, each with the time of that retry.
    pub(super) retries: BTreeMap<u64, Timestamp>,
    /// The finished runs whose gaps are to be tried again.
    pub(super) with_gaps: BTreeSet<u64>,
}

impl Backoff {
    /// Returns the backoff that follows `earlier`, or the first backoff if there was none.
    pub(super) fn after(earlier: Option<Self>, error: Option<String>, now: Timestamp) -> Self {
        let mut pauses = earlier.map_or_else(|| BACKOFF.build(), |earlier| earlier.pauses);
        let until = now + pauses.next().unwrap_or(LONGEST_BACKOFF);
        Self { pauses, until, error }
    }
}

impl<R> Default for OpenRun<R> {
    fn default() -> Self {
        Self {
            run: None,
            ended_at_version: None,
            missing: BTreeSet::new(),
            queued: BTreeSet::new(),
            deferred: BTreeSet::new(),
            job_backoffs: BTreeMap::new(),
            backoff: None,
        }
    }
}

impl<R: ForgeRun> OpenRun<R> {
    /// Returns the reason why a part of the run could not be fetched, if there is one.
    pub(super) fn error(&self) -> Option<&String> {
        self.backoff.iter().chain(self.job_backoffs.values()).find_map(|backoff| backoff.error.as_ref())
    }

    fn has_changed_within(&self, period: SignedDuration, now: Timestamp) -> bool {
        self.run.as_ref().and_then(R::updated_at).is_none_or(|time| now.duration_since(time) <= period)
    }
}

impl<F: Forge> Repo<F> {
    pub(super) fn new(
        name: &str,
        prefix: String,
        checkpoints: BTreeMap<u64, RunCheckpoint>,
        [covered_since, cursor]: [Option<Timestamp>; 2],
    ) -> Self {
        Self {
            name: name.to_owned(),
            prefix,
            checkpoints,
            unsaved: Entries::new(),
            cursor,
            covered_since,
            polled_at: None,
            sweep: None,
            swept_at: None,
            fully_swept_at: None,
            poll_error: None,
            sweep_backoff: None,
            open: BTreeMap::new(),
            live: BTreeSet::new(),
            backlog: BTreeSet::new(),
            deferred: BTreeSet::new(),
            retries: BTreeMap::new(),
            with_gaps: BTreeSet::new(),
        }
    }

    /// Takes note of a listed run. Returns false if it is nothing new, as in a list that lags.
    pub(super) fn open_if_changed(&mut self, run: F::Run) -> bool {
        let finished_at =
            self.checkpoints.get(&run.id()).and_then(|checkpoint| checkpoint.finished_at_version.as_ref());
        let is_outdated = |known: &F::Run| known.version() == run.version() || known.updated_at() > run.updated_at();
        let known = self.open.get(&run.id()).and_then(|open| open.run.as_ref());
        if finished_at == Some(&run.version()) || known.is_some_and(is_outdated) {
            return false;
        }
        let id = run.id();
        self.open.entry(id).or_default().run = Some(run);
        true
    }

    /// Schedules the run to be polled in each round.
    pub(super) fn make_live(&mut self, id: u64) {
        self.open.entry(id).or_default();
        self.unschedule(id);
        self.live.insert(id);
    }

    /// Schedules the run for background work, unless it is polled in each round already.
    pub(super) fn add_to_backlog(&mut self, id: u64) {
        self.open.entry(id).or_default();
        if !self.live.contains(&id) {
            self.unschedule(id);
            self.backlog.insert(id);
        }
    }

    /// Puts the runs whose backoff is over back in line.
    pub(super) fn wake_retries(&mut self, now: Timestamp) {
        for (id, _) in Vec::from_iter(self.retries.extract_if(.., |_, until| *until <= now)) {
            if self.open[&id].has_changed_within(FRESH_FOR, now) { self.make_live(id) } else { self.add_to_backlog(id) }
        }
    }

    /// Finishes the run if nothing of it is missing, and otherwise decides when it is looked at again.
    pub(super) fn reschedule(&mut self, id: u64, now: Timestamp) {
        let Some(open) = self.open.get(&id) else { return };
        let version = open.run.as_ref().map(F::Run::version);
        let has_ended = version.is_some() && open.ended_at_version == version && open.backoff.is_none();
        if has_ended && open.missing.is_empty() {
            return self.finish(id, version);
        }
        let is_live = !has_ended && open.backoff.is_none() && open.has_changed_within(IDLE_AFTER, now);
        let is_deferred = !open.deferred.is_empty() && open.backoff.is_none();
        let retry_at = match &open.backoff {
            Some(backoff) => Some(backoff.until),
            None if !has_ended => Some(now + LONGEST_BACKOFF),
            None => open.job_backoffs.values().map(|backoff| backoff.until).min(),
        };
        self.unschedule(id);
        if is_live {
            self.live.insert(id);
        } else {
            if is_deferred {
                self.deferred.insert(id);
            }
            if let Some(time) = retry_at {
                self.retries.insert(id, time);
            }
        }
        // With this checkpoint, the run is taken up again after a restart.
        self.change_checkpoint(id, |checkpoint| checkpoint.finished_at_version = None);
    }

    /// Closes a run, and records its version in its checkpoint. `version` is None for a run that was deleted.
    pub(super) fn finish(&mut self, id: u64, version: Option<String>) {
        self.unschedule(id);
        self.open.remove(&id);
        self.change_checkpoint(id, |checkpoint| checkpoint.finished_at_version = Some(version.unwrap_or_default()));
    }

    pub(super) fn has_stored(&self, run: u64, job: u64) -> bool {
        self.checkpoints.get(&run).is_some_and(|checkpoint| checkpoint.stored_jobs.contains(&job))
    }

    /// Notes that jobs of an open run are stored without these things.
    pub(super) fn add_gaps(&mut self, id: u64, gaps: impl IntoIterator<Item = Gap>) {
        let updated_at = self.open.get(&id).and_then(|open| open.run.as_ref()?.updated_at());
        for gap in gaps {
            self.change_checkpoint(id, |checkpoint| {
                checkpoint.gaps.insert(gap);
                checkpoint.updated_at = updated_at;
            });
        }
    }

    /// Applies `change` to a run's checkpoint, and queues the checkpoint for the next delivery if it differs.
    pub(super) fn change_checkpoint(&mut self, id: u64, change: impl FnOnce(&mut RunCheckpoint)) {
        let before = self.checkpoints.get(&id).cloned();
        let known = self.checkpoints.entry(id).or_default();
        change(known);
        if before.as_ref() != Some(known) {
            self.unsaved.extend([json_entry(format!("{}run/{id}", self.prefix), known)]);
        }
    }

    /// Moves the cursor to the last full sweep, once every run that this found has a checkpoint.
    pub(super) fn advance_cursor(&mut self) {
        let is_due = self.fully_swept_at > self.cursor && self.backlog.is_empty();
        if is_due && self.live.iter().all(|id| self.checkpoints.contains_key(id)) {
            self.cursor = self.fully_swept_at;
            let ends = [("covered_since", self.covered_since), ("cursor", self.cursor)];
            self.unsaved.extend(ends.map(|(key, time)| json_entry(format!("{}{key}", self.prefix), &time)));
        }
    }

    /// Returns the name of each repository or run that cannot be fetched, with the reason.
    pub(super) fn errors(&self) -> impl Iterator<Item = (String, &String)> {
        let of_sweep = self.sweep_backoff.as_ref().and_then(|backoff| backoff.error.as_ref());
        let own = self.poll_error.as_ref().or(of_sweep).map(|error| (self.name.clone(), error));
        let run_errors = self.open.iter().filter_map(|(id, open)| {
            let error = open.error()?;
            Some((format!("{}, run {id}", self.name), error))
        });
        own.into_iter().chain(run_errors)
    }

    fn unschedule(&mut self, id: u64) {
        self.live.remove(&id);
        self.backlog.remove(&id);
        self.deferred.remove(&id);
        self.retries.remove(&id);
    }
}
