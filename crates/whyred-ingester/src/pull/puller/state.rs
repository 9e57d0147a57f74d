//! Defines the state that a puller keeps between its steps. The other modules implement the steps.

use std::collections::VecDeque;
use std::time::Duration;

use indexmap::IndexSet;
use jiff::{SignedDuration, Timestamp};

use super::repo::Repo;
use crate::pull::delivery::{Delivery, DeliverySink};
use crate::pull::forge::{Forge, ListedJob};
use crate::pull::source::Source;
use crate::pull::webhook::RunUpdate;
use crate::{IngestReport, StatusReporter};

/// Each listing reaches this far back into the one before, to allow for clock skew and for lists that lag.
pub(super) const OVERLAP: SignedDuration = SignedDuration::from_mins(10);

/// An index into [`Puller::repos`].
pub(super) type RepoNo = usize;

/// Fetches the jobs of one source from a [`Forge`], and delivers them to a sink.
pub(in crate::pull) struct Puller<'a, F: Forge> {
    pub(super) source: &'a Source,
    pub(super) forge: F,
    pub(super) sink: &'a dyn DeliverySink,
    pub(super) reporter: &'a StatusReporter,
    pub(super) repos: Vec<Repo<F>>,
    /// The state of a daemon's polls. It is None for a single pull, which has background work only.
    pub(super) polling: Option<Polling>,
    /// Passing jobs for whose logs there are requests to spare.
    pub(super) queue: VecDeque<QueuedJob>,
    pub(super) delivery: Delivery,
    pub(super) delivered_at: Timestamp,
    /// True if a delivery was not stored, so that the checkpoints in memory are ahead of the store.
    pub(super) has_lost_delivery: bool,
    pub(super) report: IngestReport,
}

/// A passing job whose log is waiting to be fetched.
pub(super) struct QueuedJob {
    pub(super) repo: RepoNo,
    pub(super) run: u64,
    pub(super) job: ListedJob,
}

/// Enough of the quota is kept from background work for a round in this time, or in the interval if that is longer.
pub(super) const TARGET_ROUND: Duration = Duration::from_secs(60);

/// One step of a round: it lists a repository's recent runs, or the jobs of one run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Poll {
    RecentRuns(RepoNo),
    Run(RepoNo, u64),
}

/// The schedule of a daemon's polls.
pub(super) struct Polling {
    pub(super) interval: Duration,
    /// The repositories of the source's scope, and when they were listed.
    pub(super) repos: Option<(Vec<RepoNo>, Timestamp)>,
    /// The polls that are left in the current round.
    pub(super) round: VecDeque<Poll>,
    /// When the current round started. None between two rounds.
    pub(super) round_started_at: Option<Timestamp>,
    pub(super) next_round_at: Timestamp,
    /// A round has ended, and the source's status does not show it yet.
    pub(super) is_status_due: bool,
    /// The requests that the current round has spent on lists.
    pub(super) round_cost: u64,
    pub(super) last_round_cost: u64,
    /// The quota allows no poll before this time.
    pub(super) paused_until: Timestamp,
    /// The runs that webhooks have named. They take turns with the round.
    pub(super) run_updates: IndexSet<RunUpdate>,
    pub(super) was_last_from_webhook: bool,
}

impl Polling {
    pub(super) fn new(interval: Duration, now: Timestamp) -> Self {
        Self {
            interval,
            repos: None,
            round: VecDeque::new(),
            round_started_at: None,
            next_round_at: now,
            is_status_due: false,
            round_cost: 0,
            last_round_cost: 0,
            paused_until: now,
            run_updates: IndexSet::new(),
            was_last_from_webhook: false,
        }
    }

    /// Returns the requests per hour that polls need to keep rounds at their target length.
    pub(super) fn requests_per_hour(&self) -> u64 {
        let rounds_per_hour = Duration::from_hours(1).div_duration_f64(self.interval.max(TARGET_ROUND));
        (self.round_cost.max(self.last_round_cost) as f64 * rounds_per_hour) as u64
    }
}
