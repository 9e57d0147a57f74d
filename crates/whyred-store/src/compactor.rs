//! Rewrites segments: to merge small ones into larger ones, and to leave out the chunks of removed jobs.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use whyred_model::Digest;

use crate::backend::{Backend, SegmentSelection};
use crate::error::{Result, StoreError};
use crate::large_segment_permit::LargeSegmentPermit;
use crate::merge_policy::{self, QUIET_AFTER};
use crate::segment::{FinishedSegment, Packer};
use crate::segment_info::{NewSegment, SegmentId, SegmentInfo};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Merges the segments of a store, one group at a time.
#[derive(Default)]
pub(crate) struct Compactor {
    /// This lock is held while segments are merged.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The segments that could not be read. They are left as they are.
    damaged: HashSet<SegmentId>,
    /// The segments that a purge is about to rewrite.
    reserved: HashSet<SegmentId>,
    paused_until: Option<Instant>,
}

impl Compactor {
    /// Merges segments until nothing is due that there is disk space for.
    pub(crate) fn compact(&self, backend: &dyn Backend) -> Result<()> {
        let mut state = self.state.lock();
        while state.paused_until.is_none_or(|time| time <= Instant::now()) {
            let mut segments = backend.segments(SegmentSelection::Mergeable)?;
            segments.retain(|segment| !state.damaged.contains(&segment.id) && !state.reserved.contains(&segment.id));
            let due = merge_policy::due(&segments, backend.idle_time() >= QUIET_AFTER);
            segments.retain(|segment| due.contains(&segment.id));
            let size: u64 = segments.iter().map(|segment| segment.size).sum();
            let raw_size: u64 = segments.iter().map(|segment| segment.raw_size).sum();
            if segments.is_empty() || backend.available_space() < 2 * size {
                break;
            }
            // This never waits for the permit, since the upload that has it may be waiting for the compactor.
            let is_large = raw_size > LargeSegmentPermit::FREE_RAW_SIZE;
            let permit = if is_large && state.reserved.is_empty() { LargeSegmentPermit::if_free() } else { None };
            if is_large && permit.is_none() {
                break;
            }
            let mut damaged = None;
            match rewrite(backend, &segments, 0, &mut damaged) {
                Ok(()) => {}
                Err(StoreError::Outdated) => break,
                Err(error) => {
                    match damaged {
                        Some(segment) => _ = state.damaged.insert(segment),
                        None => state.paused_until = Some(Instant::now() + PAUSE_AFTER_FAILURE),
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Calls `work` with the segments that hold dead chunks, and keeps merges away from those segments meanwhile.
    ///
    /// A merge that is under way ends first, since it may have copied chunks that have died since.
    pub(crate) fn with_dead_chunks<T>(
        &self,
        backend: &dyn Backend,
        work: impl FnOnce(&[SegmentInfo]) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.state.lock();
        let segments = backend.segments(SegmentSelection::WithDeadChunks)?;
        state.reserved = segments.iter().map(|segment| segment.id).collect();
        drop(state);
        let result = work(&segments);
        self.state.lock().reserved.clear();
        result
    }
}

/// Stores a segment, and indexes its blocks unless it is a small write.
pub fn store_segment(backend: &dyn Backend, finished: FinishedSegment, min_indexed_size: u64) -> Result<NewSegment> {
    let mut new = backend.put(finished.bytes, min_indexed_size)?;
    if !new.info.is_small {
        new.segment.hold_texts(finished.texts);
        new.info.size += backend.index_blocks(&new)?;
        new.segment.hold_texts(Vec::new());
    }
    Ok(new)
}

/// Replaces the `old` segments with segments that have only their live chunks.
///
/// If that fails because one of the old segments is damaged, `damaged` is set to that segment.
pub(crate) fn rewrite(
    backend: &dyn Backend,
    old: &[SegmentInfo],
    min_indexed_size: u64,
    damaged: &mut Option<SegmentId>,
) -> Result<()> {
    let mut new = Vec::new();
    let mut store = |finished| {
        new.push(store_segment(backend, finished, min_indexed_size)?);
        Ok(())
    };
    let mut packer = Packer::default();
    let copied = old.iter().try_for_each(|segment| {
        let copied = copy_live_chunks(backend, segment, &mut packer, &mut store);
        if matches!(copied, Err(StoreError::Damaged(_))) {
            *damaged = Some(segment.id);
        }
        copied
    });
    if let Err(error) = copied.and_then(|()| packer.flush()?.map_or(Ok(()), store)) {
        // A segment that cannot be discarded now is swept away later.
        _ = new.iter().try_for_each(|segment| backend.discard(segment.info.id));
        // Another process may have replaced a segment, and removed it, while this one was reading it.
        let live = backend.segments(SegmentSelection::All)?;
        let are_all_live = old.iter().all(|segment| live.iter().any(|live| live.id == segment.id));
        return Err(if are_all_live { error } else { StoreError::Outdated });
    }
    let old: Vec<SegmentId> = old.iter().map(|segment| segment.id).collect();
    backend.replace_segments(&old, &new)?;
    tracing::debug!(from = old.len(), to = new.len(), "rewrote segments");
    Ok(())
}

/// Adds the live chunks of a segment to `packer`, and calls `store` with each segment that this fills.
fn copy_live_chunks(
    backend: &dyn Backend,
    info: &SegmentInfo,
    packer: &mut Packer,
    store: &mut dyn FnMut(FinishedSegment) -> Result<()>,
) -> Result<()> {
    let chunks = backend.live_chunks(info)?;
    // A segment without live chunks is not opened, so a damaged one can be dropped once its jobs are deleted.
    if chunks.is_empty() {
        return Ok(());
    }
    let segment = backend.open(info)?;
    let digests: Vec<Digest> = segment.digests().collect();
    for (slot, digest) in chunks {
        if digests.get(slot as usize) != Some(&digest) {
            let detail = format!("segment {}: chunk {digest} is not where the catalogue says", info.id);
            return Err(StoreError::Damaged(detail));
        }
        if let Some(full) = packer.copy_chunk(&segment, slot)? {
            store(full)?;
        }
    }
    Ok(())
}
