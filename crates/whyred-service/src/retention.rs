//! Removes jobs that are too old, and the oldest while the store is too large.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use whyred_model::{Conclusion, JobId};
use whyred_store::{Erasure, JobQuery, Number, Order};

use crate::Service;
use crate::error::Result;
use crate::setup::Retention;

/// An oversized store is shrunk to this share of its limit, so that the next job does not trigger expiry again.
const TARGET_SIZE_SHARE: f64 = 0.95;

/// Returns the start of a job that has this age now, in microseconds since 1970. Without an age, no job is that old.
fn cutoff(age: Option<Duration>) -> i64 {
    age.and_then(|age| Timestamp::now().checked_sub(age).ok()).map_or(i64::MIN, Timestamp::as_microsecond)
}

impl Service {
    /// Removes the jobs that are too old, once per retention interval, and then the oldest jobs until the store fits.
    pub(crate) fn expire(&self) -> Result<()> {
        let mut next = self.next_expiry.lock();
        if Instant::now() >= *next {
            *next = Instant::now() + self.retention.interval;
            self.drop_expired()?;
            self.discard(self.too_old()?, "age")?;
        }
        let Some(limit) = self.retention.max_size else { return Ok(()) };
        // How much a job frees depends on the lines that it shares, so it takes a few rounds.
        loop {
            let size = self.store.usage()?.settled_bytes;
            if size <= limit {
                return Ok(());
            }
            let excess_share = 1.0 - TARGET_SIZE_SHARE * limit as f64 / size as f64;
            let removed = self.discard(self.oldest(excess_share)?, "size")?;
            if removed == 0 {
                return Ok(());
            }
        }
    }

    /// Lets the store drop at once what is too old for any conclusion, where that costs less than removing each job.
    fn drop_expired(&self) -> Result<()> {
        let Retention { max_age, max_passing_age, .. } = self.retention;
        let Some(max_age) = max_age else { return Ok(()) };
        let dropped = self.ingester.drop_expired(cutoff(Some(max_age.max(max_passing_age.unwrap_or_default()))))?;
        if dropped > 0 {
            tracing::info!(jobs = dropped, by = "age", "expired");
            self.store.purge()?;
        }
        Ok(())
    }

    fn too_old(&self) -> Result<Vec<JobId>> {
        let Retention { max_age, max_passing_age, .. } = self.retention;
        if max_age.or(max_passing_age).is_none() {
            return Ok(Vec::new());
        }
        let older_than = |age| JobQuery::Range(Number::Created, i64::MIN..cutoff(age));
        let passed = JobQuery::ended_in(&[Conclusion::Success]);
        let old_passes = older_than(max_passing_age.or(max_age)).and(passed.clone());
        let old_others = older_than(max_age).and(passed.negated());
        let snapshot = self.snapshot()?;
        let jobs = snapshot.find(&JobQuery::Or(vec![old_passes, old_others]))?;
        Ok(snapshot.rows(&jobs)?.iter().map(|row| row.id).collect())
    }

    /// Returns the oldest jobs, up to this share of both all jobs and all text, but at least one job.
    fn oldest(&self, share: f64) -> Result<Vec<JobId>> {
        let snapshot = self.snapshot()?;
        let totals = snapshot.totals()?;
        let most_jobs = (share * totals.jobs() as f64) as usize + 1;
        let mut bytes_left = share * totals.log_bytes as f64;
        let mut jobs = Vec::new();
        for row in snapshot.first(&JobQuery::ALL, Order::OldestFirst, most_jobs)? {
            bytes_left -= row.log_bytes as f64;
            if bytes_left < 0.0 && !jobs.is_empty() {
                break;
            }
            jobs.push(row.id);
        }
        Ok(jobs)
    }

    /// Removes jobs, purges their data and returns their number. `by` names the exceeded limit in the daemon's log.
    fn discard(&self, jobs: Vec<JobId>, by: &str) -> Result<u64> {
        if jobs.is_empty() {
            return Ok(0);
        }
        let jobs = Vec::from_iter(jobs.into_iter().map(|id| (id, u64::MAX)));
        let removed = self.ingester.remove_jobs(&jobs, Erasure::Space)?;
        tracing::info!(jobs = removed, by, "expired");
        self.store.purge()?;
        Ok(removed)
    }
}
