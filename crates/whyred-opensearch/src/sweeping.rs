//! Removes what is dead: at once after a deletion, and else when no snapshot can still be reading it.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_store::compaction::SMALL_WRITE;
use whyred_store::ledger::Ledger;
use whyred_store::{Result, SegmentId, StoreError};

use crate::ClusterStore;
use crate::catalogue::{Moment, State};
use crate::rows::{self, ChunkState, Purge};
use crate::segments::millisecond_of;
use crate::versions::{self, Kind, SegmentFacts, all_of, among, between};

/// The searches that began before a deletion get this long to end.
const READERS_GRACE: Duration = Duration::from_secs(1);
/// An upload that has not named its chunks after this many sweep intervals is taken to have failed.
const UPLOAD_INTERVALS: i64 = 24;
const REWRITE_ATTEMPTS: usize = 5;
const SMALL_WRITES_AT_ONCE: usize = 64;
const DELETES_AT_ONCE: usize = 5000;

impl ClusterStore {
    /// Finishes every removal so far.
    pub(crate) fn erase(&self) -> Result<()> {
        let _one_at_a_time = self.purging.lock();
        let due: BTreeMap<String, Purge> =
            self.listings.values(&self.catalogue, &self.catalogue.settle()?, rows::PURGE)?;
        if due.is_empty() {
            return Ok(());
        }
        let rewritten = self.rewrite_tainted();
        let traceless: RoaringBitmap = due.values().flat_map(|purge| &purge.traceless).collect();
        if !traceless.is_empty() {
            let dead = between("died", 0, self.view()?.1.generation);
            std::thread::sleep(READERS_GRACE);
            let versions = self.catalogue.find(Kind::Job, all_of([dead.clone(), among(&traceless)]))?;
            self.catalogue
                .engine
                .bulk(&Vec::from_iter(versions.iter().map(|found| versions::empty(&self.catalogue.versions, found))))?;
            let stored: HashSet<SegmentId> = self.bucket.ids()?.into_iter().collect();
            let segments = self.catalogue.find(Kind::Segment, dead)?;
            segments
                .iter()
                .filter(|found| stored.contains(&found.serial))
                .try_for_each(|found| self.discard(found.serial))?;
        }
        rewritten?;
        self.catalogue.transact(|transaction| {
            due.keys().for_each(|commit| transaction.set(format!("{}{commit}", rows::PURGE), None));
            Ok(())
        })
    }

    /// One that cannot be rewritten does not keep it from the others.
    fn rewrite_tainted(&self) -> Result<()> {
        let mut damage = Ok(());
        for _ in 0..REWRITE_ATTEMPTS {
            let (state, view) = self.view()?;
            let tainted = self.listings.values::<SegmentId>(&self.catalogue, &state, rows::TAINTED)?;
            let facts = tainted.values().filter_map(|id| view.segments.get(id).copied());
            let (small, indexed): (Vec<SegmentFacts>, Vec<_>) = facts.partition(|facts| facts.row.is_pending);
            let groups = small.chunks(SMALL_WRITES_AT_ONCE).map(|group| (group, SMALL_WRITE));
            let mut was_overtaken = false;
            for (group, min_indexed_size) in groups.chain(indexed.chunks(1).map(|group| (group, 0))) {
                let _no_compaction = self.damaged.lock();
                match self.replace(group, min_indexed_size, &mut drop) {
                    Err(StoreError::Outdated) => was_overtaken = true,
                    Err(error @ StoreError::Damaged(_)) => damage = Err(error),
                    outcome => outcome?,
                }
            }
            if !was_overtaken {
                return damage;
            }
        }
        Err(StoreError::Outdated)
    }

    /// Removes what was dead, or written and never published, when the last sweep began.
    pub(crate) fn sweep_if_due(&self, state: &State) -> Result<()> {
        let (now, interval) = (Timestamp::now().as_millisecond(), self.cluster.sweep_interval.as_millis() as i64);
        if now - state.swept.millisecond < interval {
            return Ok(());
        }
        self.drop_unused_chunks(state, now - UPLOAD_INTERVALS * interval)?;
        self.catalogue.transact(|transaction| {
            let own = &mut transaction.state;
            if own.swept == state.swept {
                (own.horizon, own.swept) = (own.swept, Moment { generation: own.generation, millisecond: now });
            }
            Ok(())
        })?;
        let (State { horizon, .. }, view) = self.view()?;
        let lately_dead = self.catalogue.find(Kind::Segment, between("died", horizon.generation, view.generation))?;
        let kept: HashSet<SegmentId> =
            view.segments.keys().copied().chain(lately_dead.iter().map(|found| found.serial)).collect();
        self.catalogue.engine.refresh(&self.catalogue.blocks)?;
        let is_garbage = |id: &SegmentId| millisecond_of(*id) < horizon.millisecond && !kept.contains(id);
        // Only the catalogue's own word makes sure, should the index of versions have lost something.
        let garbage: Vec<SegmentId> = self.bucket.ids()?.into_iter().filter(is_garbage).collect();
        let states = self.catalogue.read_texts(&Vec::from_iter(garbage.iter().copied().map(rows::segment)))?;
        garbage
            .into_iter()
            .zip(states)
            .filter(|(_, state)| state.is_none())
            .try_for_each(|(id, _)| self.discard(id))?;

        let mut deletes = Vec::new();
        for kind in [Kind::Job, Kind::Segment] {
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

    /// Those of the uploads that stored text before this time, and then failed.
    fn drop_unused_chunks(&self, state: &State, before: i64) -> Result<()> {
        let view = self.view()?.1;
        for id in self.listings.values::<SegmentId>(&self.catalogue, state, rows::EARLY)?.into_values() {
            let Some(facts) = view.segments.get(&id).filter(|_| millisecond_of(id) < before) else { continue };
            let digests = Vec::from_iter(self.open_segment(facts)?.digests());
            self.catalogue.transact(|transaction| {
                transaction.prefetch(digests.iter().copied().map(rows::chunk))?;
                for &digest in &digests {
                    if transaction
                        .get::<ChunkState>(&rows::chunk(digest))?
                        .is_some_and(|chunk| chunk.segment == id && chunk.uses == 0)
                    {
                        transaction.drop_chunk(digest)?;
                        transaction.put(
                            format!("{}{}", rows::PURGE, transaction.state.commit),
                            &Purge { traceless: Vec::new() },
                        );
                    }
                }
                transaction.set(format!("{}{id}", rows::EARLY), None);
                Ok(())
            })?;
        }
        Ok(())
    }
}
