//! Hands out job numbers, and divides the store into periods with indices of their own.
//!
//! The high bits of a job's number are its period, so the number says which index has the job. A process reserves
//! numbers in growing blocks (the hi/lo algorithm), so writers hardly ever meet at the counter.

use std::ops::Range;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use whyred_store::{JobNo, Result, StoreError};

use crate::cluster::Cluster;
use crate::documents::{Address, Condition, Document, Versioned};
use crate::engine::Engine;
use crate::indices::{self, Index, Names};

/// A period has at most about four million jobs, which bounds its shards.
const PERIOD_BITS: u32 = 22;
const LARGEST_BLOCK: u32 = 1024;

/// The document that says which numbers are taken.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Counter {
    /// The first free number.
    next: u64,
    /// When each period began. The last one is the current period.
    starts: Vec<u64>,
}

impl Document for Counter {
    type Key = ();

    fn address(names: &Names, (): &()) -> Address {
        (names.entries.clone(), "counter".to_owned())
    }
}

/// The numbers that this process has reserved.
#[derive(Default)]
pub(crate) struct Numbers(Mutex<Reserve>);

#[derive(Default)]
struct Reserve {
    free: Range<JobNo>,
    block_size: u32,
    /// When the block's period was last seen to be the current one.
    checked_at: u64,
}

/// Returns the period that a job belongs to.
pub(crate) fn period_of(job: JobNo) -> u32 {
    job >> PERIOD_BITS
}

/// Returns the numbers of a period's jobs.
pub(crate) fn numbers_of(period: u32) -> Range<u64> {
    u64::from(period) << PERIOD_BITS..u64::from(period + 1) << PERIOD_BITS
}

impl Counter {
    /// Creates the counter and the indices of the first period, unless they exist.
    pub(crate) fn initialize(engine: &Engine, cluster: &Cluster) -> Result<()> {
        Self::default().rolled_over(engine, cluster, Condition::Absent)
    }

    pub(crate) fn read(engine: &Engine) -> Result<Versioned<Self>> {
        engine.get(&())?.ok_or_else(|| StoreError::Damaged(format!("{} lacks its counter", engine.names.entries)))
    }

    /// Returns the period that was current at a time.
    pub(crate) fn period_at(&self, time: u64) -> u32 {
        self.starts.partition_point(|&start| start <= time).saturating_sub(1) as u32
    }

    /// Returns the periods that have ended so long ago that no new job can still be written to them.
    pub(crate) fn closed_periods(&self, engine: &Engine) -> Range<u32> {
        0..self.period_at(engine.now() - 2 * engine.write_window())
    }

    fn current_period(&self) -> u32 {
        self.period_at(u64::MAX)
    }

    /// Returns true if the current period lacks room for `count` more jobs, or is both old and large enough to end.
    fn is_due(&self, count: u32, now: u64, cluster: &Cluster) -> bool {
        let numbers = numbers_of(self.current_period());
        let age = now.saturating_sub(self.starts.last().copied().unwrap_or(now));
        let is_ripe = u128::from(age) >= cluster.rollover_age.as_micros()
            && self.next - numbers.start >= cluster.rollover_min_jobs.max(1).into();
        is_ripe || self.next + u64::from(count) > numbers.end
    }

    /// Begins the next period, unless another daemon has changed the counter first.
    fn rolled_over(mut self, engine: &Engine, cluster: &Cluster, condition: Condition) -> Result<()> {
        let period = self.starts.len() as u32;
        if numbers_of(period).end > JobNo::MAX as u64 / 2 + 1 {
            return Err(StoreError::Failed(
                "the store has used up its job numbers; migrate it to a new one".to_owned(),
            ));
        }
        indices::create(engine, cluster, Index::Jobs(period))?;
        indices::create(engine, cluster, Index::Blocks(period))?;
        self.next = numbers_of(period).start;
        self.starts.push(engine.now());
        engine.store(&(), &self, condition).map(drop)
    }
}

impl Numbers {
    /// Returns `count` numbers that no job has had, in the current period.
    pub(crate) fn take(&self, engine: &Engine, cluster: &Cluster, count: usize) -> Result<Range<JobNo>> {
        if count == 0 {
            return Ok(0..0);
        }
        let count = count as u32;
        let mut reserve = self.0.lock();
        loop {
            let now = engine.now();
            let has_enough = reserve.free.len() >= count as usize;
            if has_enough && now.saturating_sub(reserve.checked_at) < engine.write_window() / 2 {
                reserve.free.start += count;
                return Ok(reserve.free.start - count..reserve.free.start);
            }
            let Versioned { value: mut counter, revision } = Counter::read(engine)?;
            let size = reserve.block_size.max(count);
            if counter.is_due(size, now, cluster) {
                counter.rolled_over(engine, cluster, Condition::At(revision))?;
            } else if has_enough && period_of(reserve.free.start) == counter.current_period() {
                reserve.checked_at = now;
            } else {
                let free = counter.next as JobNo..counter.next as JobNo + size;
                counter.next = free.end.into();
                if engine.store(&(), &counter, Condition::At(revision))? {
                    *reserve = Reserve { free, block_size: (4 * size).min(LARGEST_BLOCK), checked_at: now };
                }
            }
        }
    }
}
