//! Removes jobs one by one or a period at a time, and notes the purges that are then due.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use reqwest::Method;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::{Digest, JobId};
use whyred_store::{Erasure, Expired, Purge, Result, SegmentId, StoreError, Transaction, UniqueKey};

use crate::documents::{Action, Address, Condition, Document, Refresh};
use crate::engine::Engine;
use crate::indices::{self, Index, Names};
use crate::job_keys::run_key;
use crate::new_text::NewText;
use crate::periods::{Counter, numbers_of};
use crate::query_dsl::{all_of, compare, exists, not, term};
use crate::segments::{SegmentState, Status};
use crate::store::ClusterBackend;
use crate::update::Update;
use crate::working_set::Seeds;

/// A purge waits this long for the writers of the segments that it must rewrite.
const WRITERS_GRACE: Duration = Duration::from_secs(5);
/// The searches that began before a deletion get this long to end.
const READERS_GRACE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The document which says that a purge is due.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PurgeNote {
    id: u64,
    /// When the note was stored.
    time: u64,
    /// The segments with text of which no trace may remain.
    segments: BTreeSet<SegmentId>,
}

impl Document for PurgeNote {
    type Key = u64;

    fn address(names: &Names, id: &u64) -> Address {
        (names.catalogue.clone(), format!("purge/{id}"))
    }

    fn fields(&self, id: &u64) -> Result<Value> {
        Ok(json!({"kind": "purge", "order": id.to_string()}))
    }
}

impl PurgeNote {
    /// Makes the note for a segment with text of which no trace may remain.
    pub(crate) fn erasing(segment: SegmentId) -> Self {
        Self { segments: [segment].into(), ..Self::default() }
    }

    /// Returns the action that stores the note under a new id.
    pub(crate) fn action(&self, engine: &Engine) -> Result<Action> {
        let id = fastrand::u64(..);
        engine.put(&id, &Self { id, time: engine.now(), ..self.clone() }, Condition::Always)
    }
}

impl ClusterBackend {
    /// Does what [`whyred_store::Catalogue::remove_jobs`] does.
    pub(crate) fn remove(&self, jobs: &[(JobId, u64)], erasure: Erasure) -> Result<u64> {
        let seeds = Seeds { keys: jobs.iter().map(|(id, _)| id.0).collect(), ..Seeds::default() };
        let mut update = Update::new(self, NewText::new(self));
        let stored = self.engine.listed_jobs(&Vec::from_iter(seeds.keys.iter().copied()))?;
        update.intent.runs_left = stored.iter().flat_map(|job| job.run_facts.first()).map(run_key).collect();
        // A job that an earlier attempt has removed is not found again.
        let (mut removed, mut note) = (BTreeSet::new(), PurgeNote::default());
        update.apply(&seeds, |set, _, preliminaries| {
            for &(id, stamp) in jobs {
                let Some((record, _)) = set.slot_of(UniqueKey::Id(id)) else { continue };
                let job = set.job_of(record)?;
                // If a merge was left half done, the job is more than the document that matched.
                let homes = set.groups[&job].iter().flat_map(|&member| &set.slots[member as usize].homes);
                let stored = Vec::from_iter(homes.filter_map(|&home| set.stored(home)));
                let segments = Vec::from_iter(stored.iter().flat_map(|stored| stored.segments()));
                if stored.iter().any(|stored| stored.changed > stamp) || set.id_of(job)? != id {
                    removed.remove(&id);
                    continue;
                }
                removed.insert(id);
                note.segments.extend(segments.into_iter().filter(|_| erasure == Erasure::Traces));
                set.retract(job)?;
            }
            preliminaries.push(note.action(&self.engine)?);
            Ok(())
        })?;
        // A purge on another daemon may have taken the first note before the jobs were gone.
        update.finish(vec![note.action(&self.engine)?])?;
        Ok(removed.len() as u64)
    }

    /// Returns the removals that wait for a purge. One whose segment is still being written stays due afterwards.
    pub(crate) fn due_purge(&self) -> Result<Option<Purge>> {
        let notes = self.purge_notes()?;
        let deadline = Instant::now() + WRITERS_GRACE;
        while self.awaits_writer(&notes)? && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
        let statuses = self.statuses(notes.iter())?;
        // A daemon may have died after it stored its note, and before it marked the segments.
        let marks = statuses.keys().map(|id| self.engine.mark_dead_chunks(*id));
        self.engine.bulk(&marks.collect::<Result<Vec<_>>>()?, Refresh::Later)?;
        let is_ready =
            |note: &&PurgeNote| !note.segments.iter().filter_map(|id| statuses.get(id)).any(Status::is_writing);
        let removals = notes.iter().filter(is_ready).map(|note| note.id).collect();
        Ok((!notes.is_empty()).then(|| Purge { removals, traceless: RoaringBitmap::new() }))
    }

    /// Removes the retired segments at once if a removal must leave no trace. Fails if a recent one still has traces.
    pub(crate) fn erase_traces(&self, purge: &Purge) -> Result<()> {
        let notes = self.purge_notes()?;
        if notes.iter().any(|note| !note.segments.is_empty() && purge.removals.contains(&note.id)) {
            std::thread::sleep(READERS_GRACE);
            self.remove_retired_segments(u64::MAX / 2)?;
        }
        let (done, others): (Vec<_>, Vec<_>) = notes.into_iter().partition(|note| purge.removals.contains(&note.id));
        // Another removal may have begun meanwhile, which has its own purge. It only counts if it has had to wait.
        if self.awaits_writer(&others)? || !self.statuses(done.iter())?.is_empty() {
            let why = "an unfinished write shares a segment with them, which is erased once that write has ended";
            return Err(StoreError::Unavailable(why.to_owned()));
        }
        Ok(())
    }

    fn purge_notes(&self) -> Result<Vec<PurgeNote>> {
        self.engine.refresh(&self.engine.names.catalogue)?;
        self.engine.list(&self.engine.names.catalogue, term("kind", "purge"))
    }

    /// Returns true if one of these removals is recent enough for someone to wait for it, and has a segment that is
    /// still being written.
    fn awaits_writer(&self, notes: &[PurgeNote]) -> Result<bool> {
        let since = self.engine.now() - self.engine.write_window();
        Ok(self.statuses(notes.iter().filter(|note| note.time > since))?.values().any(Status::is_writing))
    }

    /// Returns the status of each segment of these notes that has not been retired.
    fn statuses<'n>(&self, notes: impl Iterator<Item = &'n PurgeNote>) -> Result<BTreeMap<SegmentId, Status>> {
        let segments: BTreeSet<&SegmentId> = notes.flat_map(|note| &note.segments).collect();
        let states = self.engine.get_all::<SegmentState>(segments)?.into_iter().flatten().map(|state| state.value);
        Ok(states.filter(|state| !state.status.is_retired()).map(|state| (state.segment.id, state.status)).collect())
    }

    /// Drops the job index of each closed period in which no job started at or after `cutoff`.
    pub(crate) fn drop_periods(&self, cutoff: i64) -> Result<Expired> {
        let engine = &self.engine;
        let mut expired = Expired::default();
        for period in Counter::read(engine)?.value.closed_periods(engine) {
            let index = &engine.names.index(Index::Jobs(period));
            if !indices::exists(engine, index)? || engine.count(index, compare("created", "gte", cutoff))? > 0 {
                continue;
            }
            let numbers = numbers_of(period);
            let in_period = |field: &str| json!({"range": {field: {"gte": numbers.start, "lt": numbers.end}}});
            expired.jobs += engine.count(index, exists("no"))?;
            expired.streams.extend(engine.distinct_terms::<Digest>(index, "receipts", all_of([]))?);
            let runs = Vec::from_iter(engine.distinct_terms::<String>(index, "provider_run", all_of([]))?);
            engine.drop_runs_without_jobs(&runs, &not(in_period("no")))?;
            let segments = engine.distinct_terms::<SegmentId>(index, "segments", all_of([]))?;
            let marks = segments.iter().map(|id| engine.mark_dead_chunks(*id));
            engine.bulk(
                &marks.chain([PurgeNote::default().action(engine)]).collect::<Result<Vec<_>>>()?,
                Refresh::Later,
            )?;

            indices::delete(engine, index)?;
            self.views.forget();
            tracing::info!(index, "dropped an index");
            engine.visit_jobs(in_period("baselines"), |jobs| engine.make_stale(jobs))?;
        }
        if let Some(end) = self.first_kept_number()?.filter(|_| expired.jobs > 0) {
            // A key that lists only dropped jobs does no harm, so OpenSearch deletes those in the background.
            engine.refresh(&engine.names.catalogue)?;
            let path =
                format!("{}/_delete_by_query?conflicts=proceed&wait_for_completion=false", engine.names.catalogue);
            engine.call(Method::POST, &path, json!({"query": compare("last_job", "lt", end)}).to_string())?.ok()?;
        }
        Ok(expired)
    }

    /// Returns the first number of the oldest period that still has its job index, unless that is the very first one.
    fn first_kept_number(&self) -> Result<Option<u64>> {
        let engine = &self.engine;
        let mut period = 0;
        let closed = Counter::read(engine)?.value.closed_periods(engine);
        while closed.contains(&period) && !indices::exists(engine, &engine.names.index(Index::Jobs(period)))? {
            period += 1;
        }
        Ok((period > 0).then(|| numbers_of(period).start))
    }
}
