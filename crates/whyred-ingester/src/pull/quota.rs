//! Shares out a token's quota of requests, so that it lasts until the server resets it. Nothing here does I/O.
//!
//! Every figure follows from what the server says is left. So sources and programs that share a token need not know of
//! each other: each slows down as the others spend.

use std::time::Duration;

use jiff::Timestamp;

use super::clock::time_until;

const HOUR: Duration = Duration::from_hours(1);
const PERIOD_STEP_SECONDS: u64 = 10;
/// Polls may take this share of the requests that are left. The rest is for the failed jobs that they find.
const POLLING_SHARE: f64 = 2.0 / 3.0;
/// The least and the most of a period's quota that is kept from work that can wait. The least is for runs that have
/// not started yet, and the most lets a backfill advance however busy the repository is.
const RESERVED_SHARE: [f64; 2] = [1.0 / 3.0, 0.9];
/// This share of the quota is kept from such work even just before the reset, for a burst of failures.
const BURST_SHARE: f64 = 0.03;
/// One request in this many is never spent, and is left to comments and to the token's other users.
const UNTOUCHED_ONE_IN: u64 = 100;

/// The state of a token's rate limit, as the server last reported it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quota {
    pub(super) limit: u64,
    pub(super) remaining: u64,
    pub(super) reset: Timestamp,
    /// The time between two resets. No header gives it, so it is the longest wait for one that was seen.
    period: Duration,
}

impl Quota {
    /// Builds the quota from the headers of a reply, and from what earlier replies have shown.
    pub(super) fn new(limit: u64, remaining: u64, reset: Timestamp, earlier: Option<Self>, now: Timestamp) -> Self {
        let wait = Duration::from_secs((time_until(reset, now).as_secs() + 1).next_multiple_of(PERIOD_STEP_SECONDS));
        let period = earlier.map_or(wait, |earlier| earlier.period.max(wait)).min(HOUR);
        // GitLab gives the limit for a minute, but what remains for its whole period, which may be an hour.
        let is_scaled = |quota: &Self| quota.reset == reset && quota.limit > limit;
        let limit = earlier.filter(is_scaled).map_or(limit, |earlier| earlier.limit).max(remaining);
        Self { limit, remaining, reset, period }
    }

    /// Projects the quota to `now`, assuming that nothing was spent meanwhile.
    pub(super) fn at(self, now: Timestamp) -> Self {
        if now < self.reset { self } else { Self { remaining: self.limit, reset: now + self.period, ..self } }
    }

    /// Returns the number of requests that a source may still make before the reset.
    pub(super) fn usable(self) -> u64 {
        self.remaining.saturating_sub(self.limit.div_ceil(UNTOUCHED_ONE_IN).min(self.limit / 2))
    }

    /// Returns how long to wait after polls that cost this many requests.
    pub(super) fn pause_after_polls(self, requests: u64, now: Timestamp) -> Duration {
        let affordable = self.usable() as f64 * POLLING_SHARE;
        time_until(self.reset, now).mul_f64((requests as f64 / affordable.max(1.0)).min(1.0))
    }

    /// Returns the number of requests that background work may make now, if polling needs this many in an hour.
    pub(super) fn spare(self, polls_per_hour: u64, now: Timestamp) -> u64 {
        let [least, most] = RESERVED_SHARE.map(|share| self.limit as f64 * share);
        let polls_per_period = polls_per_hour as f64 * self.period.div_duration_f64(HOUR);
        let reserved_per_period = (polls_per_period / POLLING_SHARE).clamp(least, most);
        let share_left = time_until(self.reset, now).div_duration_f64(self.period).min(1.0);
        self.usable().saturating_sub((reserved_per_period * share_left + self.limit as f64 * BURST_SHARE) as u64)
    }
}
