//! Collects garbage. A periodic sweep removes dead versions and segments once no snapshot can be reading them. A
//! deletion that must leave no trace removes them at once.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_store::{Result, SegmentId, Transaction as _};

use crate::catalogue::{State, SweepPoint};
use crate::query_dsl::all_of;
use crate::rows::{self, ChunkState, Removal};
use crate::segments::millisecond_of;
use crate::store::ClusterBackend;
use crate::versions::{self, VersionKind, among, between};

/// The searches that began before a deletion get this long to end.
const READERS_GRACE: Duration = Duration::from_secs(1);
/// An upload that has not named its chunks after this many sweep intervals is taken to have failed.
const UPLOAD_INTERVALS: i64 = 24;
const DELETES_AT_ONCE: usize = 5000;

impl ClusterBackend {
    /// Empties the dead versions of these jobs, and removes all dead segments, without waiting for a sweep.
    pub(crate) fn erase_traces(&self, jobs: &RoaringBitmap) -> Result<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        let dead = between("died", 0, self.view()?.1.generation);
        std::thread::sleep(READERS_GRACE);
        let versions = self.catalogue.find(VersionKind::Job, all_of([dead.clone(), among(jobs)]))?;
        let actions = versions.iter().map(|found| versions::empty(&self.catalogue.versions, found));
        self.catalogue.engine.bulk(&Vec::from_iter(actions))?;
        let stored: HashSet<SegmentId> = self.bucket.ids()?.into_iter().collect();
        let mut segments = self.catalogue.find(VersionKind::Segment, dead)?;
        segments.retain(|found| stored.contains(&found.serial));
        segments.iter().try_for_each(|found| self.remove_segment(found.serial))
    }

    /// Removes what was dead, or written and never published, when the last sweep began.
    pub(crate) fn sweep_if_due(&self, state: &State) -> Result<()> {
        let (now, interval) = (Timestamp::now().as_millisecond(), self.cluster.sweep_interval.as_millis() as i64);
        if now - state.swept.millisecond < interval {
            return Ok(());
        }
        self.drop_unused_chunks(state, now - UPLOAD_INTERVALS * interval)?;
        self.catalogue.transact(|transaction| {
            let next = &mut transaction.state;
            // Another daemon may have begun a sweep meanwhile.
            if next.swept == state.swept {
                next.horizon = next.swept;
                next.swept = SweepPoint { generation: next.generation, millisecond: now };
            }
            Ok(())
        })?;
        let (State { horizon, .. }, view) = self.view()?;
        let lately_dead =
            self.catalogue.find(VersionKind::Segment, between("died", horizon.generation, view.generation))?;
        let kept: HashSet<SegmentId> =
            view.segments.keys().copied().chain(lately_dead.iter().map(|found| found.serial)).collect();
        self.catalogue.engine.refresh(&self.catalogue.blocks)?;
        let is_garbage = |id: &SegmentId| millisecond_of(*id) < horizon.millisecond && !kept.contains(id);
        // The catalogue has the last word, in case the index of versions has lost a document.
        let garbage: Vec<SegmentId> = self.bucket.ids()?.into_iter().filter(is_garbage).collect();
        let states = self.catalogue.read_texts(&Vec::from_iter(garbage.iter().copied().map(rows::segment)))?;
        for (id, state) in garbage.into_iter().zip(states) {
            if state.is_none() {
                self.remove_segment(id)?;
            }
        }

        let mut deletes = Vec::new();
        for kind in [VersionKind::Job, VersionKind::Segment] {
            self.catalogue.scan(kind, between("died", 0, horizon.generation), |found| {
                deletes.push(versions::delete(&self.catalogue.versions, &found));
                if deletes.len() < DELETES_AT_ONCE {
                    Ok(())
                } else {
                    self.catalogue.engine.bulk(&std::mem::take(&mut deletes))
                }
            })?;
        }
        self.catalogue.engine.bulk(&deletes)
    }

    /// Drops the chunks of uploads that stored their text before the millisecond `before` and never finished.
    fn drop_unused_chunks(&self, state: &State, before: i64) -> Result<()> {
        let view = self.view()?.1;
        for id in self.listings.values::<SegmentId>(&self.catalogue, state, rows::WITH_UNUSED_CHUNKS)?.into_values() {
            let Some(meta) = view.segments.get(&id).filter(|_| millisecond_of(id) < before) else { continue };
            let digests = Vec::from_iter(self.open_segment(&meta.info)?.digests());
            self.catalogue.transact(|transaction| {
                transaction.prefetch(digests.iter().copied().map(rows::chunk))?;
                for &digest in &digests {
                    if transaction
                        .get::<ChunkState>(&rows::chunk(digest))?
                        .is_some_and(|chunk| chunk.segment == id && chunk.uses == 0)
                    {
                        transaction.drop_chunk(digest)?;
                        transaction.put(rows::removal(transaction.state.commit), &Removal { traceless: Vec::new() });
                    }
                }
                transaction.set(format!("{}{id}", rows::WITH_UNUSED_CHUNKS), None);
                Ok(())
            })?;
        }
        Ok(())
    }
}
