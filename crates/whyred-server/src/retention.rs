//! Removes jobs that are too old, and the oldest while the store is too large.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_model::{Conclusion, JobId};
use whyred_query::Field;
use whyred_store::Erasure;

use crate::Service;
use crate::error::Result;
use crate::ids::holders;

/// Once it is too large, a store is brought this near its limit, so that the next job does not start it all again.
const GOAL: f64 = 0.95;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Retention {
    pub max_age: Option<Duration>,
    /// For jobs that passed, in place of `max_age`.
    pub max_passing_age: Option<Duration>,
    pub max_size: Option<u64>,
    pub interval: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: None, max_passing_age: None, max_size: None, interval: Duration::from_hours(1) }
    }
}

impl Service {
    pub(crate) fn expire(&self) -> Result<()> {
        let mut next = self.next_expiry.lock();
        if Instant::now() >= *next {
            *next = Instant::now() + self.retention.interval;
            self.discard(self.too_old()?, "age")?;
        }
        let Some(limit) = self.retention.max_size else { return Ok(()) };
        // How much a job frees depends on the lines that it shares, so it takes a few rounds.
        loop {
            let size = self.backend.settled_size()?;
            if size <= limit || self.discard(self.oldest(1.0 - GOAL * limit as f64 / size as f64)?, "size")? == 0 {
                return Ok(());
            }
        }
    }

    fn too_old(&self) -> Result<Vec<JobId>> {
        let Retention { max_age, max_passing_age, .. } = self.retention;
        if max_age.or(max_passing_age).is_none() {
            return Ok(Vec::new());
        }
        let snapshot = self.snapshot()?;
        let (roster, passed) =
            (snapshot.roster()?, holders(&*snapshot, &Field::Conclusion.column(), Conclusion::Success.name())?);
        let older_than = |age: Option<Duration>| match age.and_then(|age| Timestamp::now().checked_sub(age).ok()) {
            Some(start) => roster.created_within(i64::MIN..start.as_microsecond()),
            None => RoaringBitmap::new(),
        };
        let jobs = (older_than(max_age) - &passed) | (older_than(max_passing_age.or(max_age)) & passed);
        Ok(roster.rows(&jobs).map(|row| row.id).collect())
    }

    /// The oldest jobs, up to this share of both all jobs and all text; but at least one.
    fn oldest(&self, share: f64) -> Result<Vec<JobId>> {
        let roster = self.snapshot()?.roster()?;
        let mut bytes_left = share * roster.newest_first().map(|row| row.log_bytes as f64).sum::<f64>();
        let oldest = roster.newest_first().rev().take((share * roster.all().len() as f64) as usize + 1).enumerate();
        let fitting = oldest.take_while(|&(index, row)| {
            bytes_left -= row.log_bytes as f64;
            index == 0 || bytes_left >= 0.0
        });
        Ok(fitting.map(|(_, row)| row.id).collect())
    }

    fn discard(&self, jobs: Vec<JobId>, by: &str) -> Result<u64> {
        if jobs.is_empty() {
            return Ok(0);
        }
        let removed = self.inlet.remove_jobs(&jobs, u64::MAX, Erasure::Space)?;
        tracing::info!(jobs = removed, by, "expired");
        Ok(self.backend.purge().map(|()| removed)?)
    }
}
