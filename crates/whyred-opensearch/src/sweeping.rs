//! Finishes what dead daemons have left half done, and collects garbage.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use whyred_store::{Result, SegmentId};

use crate::documents::{Action, Address, Condition, Document, Refresh, scan};
use crate::indices::{self, Index, Names};
use crate::periods::Counter;
use crate::query_dsl::{all_of, compare, exists, not, term, terms};
use crate::removal::PurgeNote;
use crate::segments::{DeadChunks, SegmentState, Status, time_of};
use crate::store::ClusterBackend;
use crate::stored_job::StoredJob;

/// The time between two looks for abandoned writes.
const REPAIR_INTERVAL: Duration = Duration::from_secs(2);
const SEGMENTS_PER_REQUEST: usize = 2000;
const TOMBSTONES_PER_REQUEST: usize = 5000;

/// The document that says when the last sweep began.
#[derive(Serialize, Deserialize)]
struct LastSweep(u64);

impl Document for LastSweep {
    type Key = ();

    fn address(names: &Names, (): &()) -> Address {
        (names.entries.clone(), "sweep".to_owned())
    }
}

impl ClusterBackend {
    /// Repairs and sweeps, where either is due.
    pub(crate) fn sweep_if_due(&self) -> Result<()> {
        let engine = &self.engine;
        if !self.repairs.is_due(REPAIR_INTERVAL) {
            return Ok(());
        }
        self.finish_abandoned_writes()?;
        self.adopt_abandoned_segments()?;

        let (now, interval) = (engine.now(), self.cluster.sweep_interval.as_micros() as u64);
        let last = engine.get::<LastSweep>(&())?;
        let is_due = last.as_ref().is_none_or(|last| now > last.value.0 + interval);
        if !is_due || !engine.store(&(), &LastSweep(now), Condition::unchanged(&last))? || last.is_none() {
            return Ok(());
        }
        self.remove_retired_segments(now)?;
        // A writer announces its segment within one interval, or gives up.
        self.remove_orphans(now - interval * 3 / 2)?;
        self.remove_tombstones(now - engine.write_window())?;
        self.drop_periods(i64::MIN)?;
        for period in Counter::read(engine)?.value.closed_periods(engine) {
            let index = &engine.names.index(Index::Blocks(period));
            if indices::exists(engine, index)?
                && engine.refresh(index).and_then(|()| engine.count(index, all_of([])))? == 0
            {
                indices::delete(engine, index)?;
            }
        }
        Ok(())
    }

    /// Makes the segments of dead writers live, and has a purge drop the chunks that no job came to use.
    fn adopt_abandoned_segments(&self) -> Result<()> {
        let engine = &self.engine;
        let overdue = all_of([term("kind", "writing"), compare("due", "lt", engine.now())]);
        let mut actions = Vec::new();
        for state in engine.list::<SegmentState>(&engine.names.catalogue, overdue)? {
            actions.push(self.set_status(state, Status::Live { has_dead_chunks: true })?);
        }
        actions.extend((!actions.is_empty()).then(|| PurgeNote::default().action(engine)).transpose()?);
        engine.bulk(&actions, Refresh::Later).map(drop)
    }

    /// Removes the retired segments that were to be kept until before this time.
    pub(crate) fn remove_retired_segments(&self, before: u64) -> Result<()> {
        let engine = &self.engine;
        let retired = all_of([term("kind", "retired"), compare("due", "lt", before)]);
        for batch in engine.list::<SegmentState>(&engine.names.catalogue, retired)?.chunks(SEGMENTS_PER_REQUEST) {
            let in_use = self.segments_in_use(batch.iter().map(|state| state.segment.id))?;
            let mut actions = Vec::new();
            for state in batch {
                let id = state.segment.id;
                // A merge of two jobs can carry a place over while compaction moves it.
                if in_use.contains(&id) {
                    actions.push(self.set_status(*state, Status::Live { has_dead_chunks: true })?);
                    continue;
                }
                self.remove_segment(id)?;
                actions.push(engine.delete::<SegmentState>(&id, Condition::Always));
                actions.push(engine.delete::<DeadChunks>(&id, Condition::Always));
            }
            engine.bulk(&actions, Refresh::Later)?;
        }
        Ok(())
    }

    /// Removes the objects from before this time that were never announced.
    fn remove_orphans(&self, before: u64) -> Result<()> {
        let old = Vec::from_iter(self.bucket.ids()?.into_iter().filter(|&id| time_of(id) < before));
        for batch in old.chunks(SEGMENTS_PER_REQUEST) {
            let states = batch.iter().zip(self.engine.get_all::<SegmentState>(batch)?);
            let orphans = Vec::from_iter(states.filter(|(_, state)| state.is_none()).map(|(&id, _)| id));
            // The jobs have the last word, in case the catalogue has lost a document.
            let in_use = self.segments_in_use(orphans.iter().copied())?;
            orphans.into_iter().filter(|id| !in_use.contains(id)).try_for_each(|id| self.remove_segment(id))?;
        }
        Ok(())
    }

    /// Returns at least those of these segments that a job points to.
    fn segments_in_use(&self, segments: impl Iterator<Item = SegmentId>) -> Result<BTreeSet<SegmentId>> {
        self.engine.distinct_terms(&self.engine.names.jobs, "segments", terms("segments", segments))
    }

    /// Deletes the tombstones from before this time, which no reader or writer can still need.
    fn remove_tombstones(&self, before: u64) -> Result<()> {
        let engine = &self.engine;
        let query = all_of([not(exists("no")), compare("written", "lt", before)]);
        let request =
            json!({"query": query, "sort": ["written", "nonce"], "size": TOMBSTONES_PER_REQUEST, "_source": false});
        let mut actions = Vec::new();
        scan(request, &|request| engine.search(&engine.names.jobs, request), |hit| {
            let no = hit["_id"].as_str().and_then(|id| id.parse().ok());
            actions.extend(no.map(|no| engine.delete::<StoredJob>(&no, Condition::Always)));
            let full: Vec<Action> =
                if actions.len() < TOMBSTONES_PER_REQUEST { Vec::new() } else { std::mem::take(&mut actions) };
            engine.bulk(&full, Refresh::Later).map(drop)
        })?;
        engine.bulk(&actions, Refresh::Later).map(drop)
    }
}
