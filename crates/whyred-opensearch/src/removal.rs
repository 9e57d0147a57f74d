//! Removes jobs one by one or a period at a time, and notes the purges that are then due.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::JobId;
use whyred_store::{Erasure, Expired, JobNo, Purge, Result, SegmentId, StoreError, Transaction, UniqueKey};

use crate::documents::{Action, Address, Condition, Document, Refresh};
use crate::engine::Engine;
use crate::indices::{self, Index, Names};
use crate::job_keys::run_key;
use crate::new_text::NewText;
use crate::periods::{Counter, numbers_of};
use crate::query_dsl::{all_of, compare, exists, not, term};
use crate::segments::{DeadChunks, SegmentState, Status};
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
    /// The jobs that no trace is to remain of, and the segments that have their text.
    traceless: BTreeSet<JobNo>,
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
    /// Returns the action that stores the note under a new id.
    pub(crate) fn action(&self, engine: &Engine) -> Result<Action> {
        let id = fastrand::u64(..);
        engine.put(&id, &Self { id, ..self.clone() }, Condition::Always)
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
                let Some((record, slot)) = set.slot_of(UniqueKey::Id(id)) else { continue };
                let (no, Some(job)) = (slot.homes[0], set.home_of(slot)) else { continue };
                if job.changed > stamp {
                    removed.remove(&no);
                    continue;
                }
                removed.insert(no);
                if erasure == Erasure::Traces {
                    note.traceless.insert(no);
                    note.segments.extend(job.segments());
                }
                let job = set.job_of(record)?;
                set.retract(job)?;
            }
            preliminaries.push(note.action(&self.engine)?);
            Ok(())
        })?;
        // A purge on another daemon may have taken the first note before the jobs were gone.
        update.finish(vec![note.action(&self.engine)?])?;
        Ok(removed.len() as u64)
    }

    /// Returns the removals that wait for a purge, once the writers of their segments have finished or had their time.
    pub(crate) fn due_purge(&self) -> Result<Option<Purge>> {
        self.engine.refresh(&self.engine.names.catalogue)?;
        let notes = self.engine.list::<PurgeNote>(&self.engine.names.catalogue, term("kind", "purge"))?;
        let deadline = Instant::now() + WRITERS_GRACE;
        while self.is_still_written(&notes)? && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
        }
        let traceless = notes.iter().flat_map(|note| &note.traceless).collect();
        Ok((!notes.is_empty()).then(|| Purge { removals: notes.iter().map(|note| note.id).collect(), traceless }))
    }

    /// Removes the retired segments at once if the purge must leave no trace. Fails if it had to leave a segment alone.
    pub(crate) fn erase_traces(&self, purge: &Purge) -> Result<()> {
        if purge.traceless.is_empty() {
            return Ok(());
        }
        std::thread::sleep(READERS_GRACE);
        self.engine.refresh(&self.engine.names.catalogue)?;
        self.remove_retired_segments(u64::MAX / 2)?;
        let notes = self.engine.get_all::<PurgeNote>(&purge.removals)?.into_iter().flatten().map(|note| note.value);
        if self.is_still_written(&Vec::from_iter(notes))? {
            let why = "an unfinished write shares a segment with them, which is erased once that write has ended";
            return Err(StoreError::Unavailable(why.to_owned()));
        }
        Ok(())
    }

    fn is_still_written(&self, notes: &[PurgeNote]) -> Result<bool> {
        let segments: BTreeSet<&SegmentId> = notes.iter().flat_map(|note| &note.segments).collect();
        let states = self.engine.get_all::<SegmentState>(segments)?;
        Ok(states.iter().flatten().any(|state| matches!(state.value.status, Status::Writing { .. })))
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
            expired.streams.extend(engine.distinct_terms::<whyred_model::Digest>(index, "receipts", all_of([]))?);
            let runs = Vec::from_iter(engine.distinct_terms::<String>(index, "provider_run", all_of([]))?);
            engine.drop_runs_without_jobs(&runs, &not(in_period("no")))?;
            let segments = engine.distinct_terms::<SegmentId>(index, "segments", all_of([]))?;
            let marks = segments.iter().map(|id| engine.put(id, &DeadChunks(*id), Condition::Always));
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
