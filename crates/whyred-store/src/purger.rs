//! Deletes jobs in two steps. A commit removes them from searches, and a purge then erases their text.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use whyred_model::JobId;

use crate::backend::Backend;
use crate::compactor::{Compactor, rewrite};
use crate::error::{Result, StoreError};
use crate::segment_info::{SMALL_WRITE, SegmentId, SegmentInfo};
use crate::write::Erasure;

/// Other writers wait for a removal, so a large one takes several commits.
const JOBS_PER_COMMIT: usize = 1024;
const SMALL_WRITES_PER_REWRITE: usize = 64;
/// How often a purge starts over because another process has replaced a segment that it was rewriting.
const MAX_ATTEMPTS: usize = 5;
/// How often upkeep looks for a purge that a crash or an error has cut short.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// Removes and purges the jobs of a store.
#[derive(Default)]
pub(crate) struct Purger {
    /// When upkeep last started a purge. This lock is held during every purge.
    retried_at: Mutex<Option<Instant>>,
}

impl Purger {
    /// Removes jobs from searches, and returns how many there were. See [`crate::Catalogue::remove_jobs`].
    pub(crate) fn remove(
        &self,
        backend: &dyn Backend,
        compactor: &Compactor,
        mut jobs: &[(JobId, u64)],
        erasure: Erasure,
    ) -> Result<u64> {
        let mut batch_size = JOBS_PER_COMMIT;
        let mut removed = 0;
        while !jobs.is_empty() {
            let (batch, rest) = jobs.split_at(batch_size.min(jobs.len()));
            match freeing_space(backend, || backend.remove_jobs(batch, erasure)) {
                Ok(count) => {
                    removed += count;
                    jobs = rest;
                }
                // A smaller commit takes less space, and purging the earlier batches frees some.
                Err(StoreError::Full) if batch.len() > 1 => {
                    batch_size = batch.len() / 2;
                    _ = self.purge(backend, compactor);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(removed)
    }

    /// Erases the text of every job that has been removed so far.
    pub(crate) fn purge(&self, backend: &dyn Backend, compactor: &Compactor) -> Result<()> {
        let _one_at_a_time = self.retried_at.lock();
        purge(backend, compactor)
    }

    /// Purges, unless a purge is under way or this has been tried a short while ago.
    pub(crate) fn retry(&self, backend: &dyn Backend, compactor: &Compactor) -> Result<()> {
        let Some(mut retried_at) = self.retried_at.try_lock() else { return Ok(()) };
        if retried_at.is_some_and(|time| time.elapsed() < RETRY_INTERVAL) {
            return Ok(());
        }
        *retried_at = Some(Instant::now());
        purge(backend, compactor)
    }
}

/// Runs `work`. On a full disk it drops what can be made again, one thing at a time, until `work` fits.
pub fn freeing_space<T>(backend: &dyn Backend, mut work: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match work() {
            Err(StoreError::Full) if backend.free_space() => {}
            result => return result,
        }
    }
}

fn purge(backend: &dyn Backend, compactor: &Compactor) -> Result<()> {
    let Some(mut purge) = freeing_space(backend, || backend.begin_purge())? else { return Ok(()) };
    let mut rewritten = Err(StoreError::Outdated);
    for _ in 0..MAX_ATTEMPTS {
        rewritten = compactor.with_dead_chunks(backend, |segments| rewrite_all(backend, segments));
        if rewritten != Err(StoreError::Outdated) {
            break;
        }
    }
    // Whatever can be erased is erased even after an error, but the removals then stay due.
    let erased = rewritten.and(freeing_space(backend, || backend.erase(&purge)));
    if erased.is_err() {
        purge.removals.clear();
    }
    freeing_space(backend, || backend.end_purge(&purge))?;
    erased
}

/// Rewrites segments without their dead chunks. A segment that cannot be rewritten does not keep the others from it.
fn rewrite_all(backend: &dyn Backend, segments: &[SegmentInfo]) -> Result<()> {
    let (mut empty, mut small, mut indexed) = (Vec::new(), Vec::new(), Vec::new());
    for segment in segments {
        if backend.live_chunks(segment).is_ok_and(|chunks| chunks.is_empty()) {
            empty.push(*segment);
        } else if segment.is_small {
            small.push(*segment);
        } else {
            indexed.push(*segment);
        }
    }
    // The groups that take the least disk space to replace come first.
    let mut groups: Vec<(&[SegmentInfo], u64)> = vec![(&empty, 0)];
    groups.extend(small.chunks(SMALL_WRITES_PER_REWRITE).map(|group| (group, SMALL_WRITE)));
    groups.extend(indexed.chunks(1).map(|group| (group, 0)));
    let mut outcome = Ok(());
    for (group, min_indexed_size) in groups.into_iter().filter(|(group, _)| !group.is_empty()) {
        let ids: Vec<SegmentId> = group.iter().map(|segment| segment.id).collect();
        match freeing_space(backend, || rewrite(backend, group, min_indexed_size, &mut None)) {
            Ok(()) => backend.remove_replaced(&ids)?,
            // Being overtaken outranks other errors, since it calls for another attempt.
            Err(_) if outcome == Err(StoreError::Outdated) => {}
            Err(error) => outcome = Err(error),
        }
    }
    // Earlier merges may have replaced segments with removed text, which old snapshots still keep.
    backend.remove_replaced(&[])?;
    outcome
}
