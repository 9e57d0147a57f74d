//! Reads the cluster as of one generation. OpenSearch evaluates filters and groups jobs by their values.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use roaring::{MultiOps, RoaringBitmap};
use serde_json::{Value, json};
use whyred_model::{Job, JobId};
use whyred_query::{Field, Filter, Prefilter};
use whyred_store::{ChunkPlace, Column, JobIndex, JobNo, JobRow, Result, Segment, SegmentId, StoreError, StoreReader};

use crate::blocks;
use crate::catalogue::State;
use crate::columns::{ColumnTag, IndexedValue, digest_of, numbers_by_value};
use crate::engine::unexpected_reply;
use crate::job_table::JobTable;
use crate::listing::Listing;
use crate::query_dsl::{all_of, any_of};
use crate::rows::{self, ColumnState};
use crate::store::ClusterBackend;
use crate::versions::{alive_at, between};
use crate::view::View;

const JOBS_PER_REQUEST: usize = 500;
const JOBS_KEPT: usize = 4096;
/// The index is asked about this many segments at once, going back in time as a search does.
const SEGMENTS_PER_REQUEST: usize = 64;

/// The block index's answer for each segment. None means that the whole segment must be scanned.
type Candidates = HashMap<SegmentId, Result<Option<RoaringBitmap>>>;

/// A snapshot of the cluster at one generation. It caches what it fetches for as long as it lives.
pub(crate) struct Reader<'a> {
    store: &'a ClusterBackend,
    state: State,
    view: View,
    taken_at: Instant,
    /// True if searches may leave out the shards that do not answer.
    allow_partial: Cell<bool>,
    column_states: OnceCell<Arc<Listing>>,
    columns: RefCell<HashMap<String, Arc<Column>>>,
    jobs: RefCell<HashMap<JobNo, Arc<Job>>>,
    ids: RefCell<HashMap<JobId, JobNo>>,
    candidates: RefCell<HashMap<Prefilter, Candidates>>,
    /// The candidate values that OpenSearch has returned, by column name and filter text.
    proposed: RefCell<HashMap<(String, String), Arc<Column>>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(store: &'a ClusterBackend, state: State, view: View) -> Self {
        let (allow_partial, column_states, columns, jobs, ids, candidates, proposed) = Default::default();
        Self {
            store,
            state,
            view,
            taken_at: Instant::now(),
            allow_partial,
            column_states,
            columns,
            jobs,
            ids,
            candidates,
            proposed,
        }
    }

    pub(crate) fn table(&self) -> &JobTable {
        &self.view.jobs
    }

    /// Returns a whole column, which the daemon keeps and brings up to date.
    pub(crate) fn column(&self, name: &str) -> Result<Arc<Column>> {
        if let Some(known) = self.columns.borrow().get(name) {
            return Ok(known.clone());
        }
        let column = match self.column_state(name)? {
            Some(state) => self.load_column(name, state.changed)?,
            None => Arc::default(),
        };
        self.columns.borrow_mut().insert(name.to_owned(), column.clone());
        Ok(column)
    }

    /// Asks OpenSearch for at least those values of a column that a filter accepts, each with its jobs.
    pub(crate) fn proposed_values(&self, column: &str, filter: &Filter) -> Result<Arc<Column>> {
        let key = (column.to_owned(), filter.to_string());
        if let Some(known) = self.proposed.borrow().get(&key) {
            return Ok(known.clone());
        }
        let values = Arc::new(self.column_where(column, ColumnTag::of(column).candidates_for(filter))?);
        self.proposed.borrow_mut().insert(key, values.clone());
        Ok(values)
    }

    fn column_states(&self) -> Result<&Listing> {
        if let Some(known) = self.column_states.get() {
            return Ok(known);
        }
        // Another request may have brought the view further than this one's state.
        let state =
            if self.state.generation < self.view.generation { &self.store.catalogue.state()? } else { &self.state };
        let listing = self.store.listings.texts(&self.store.catalogue, state, rows::COLUMN)?;
        Ok(self.column_states.get_or_init(|| listing))
    }

    fn column_state(&self, name: &str) -> Result<Option<ColumnState>> {
        self.column_states()?.get(name).map(|json| rows::decode(name, json)).transpose()
    }

    /// Fails if a sweep may have deleted versions that this snapshot reads.
    fn ensure_unswept(&self) -> Result<()> {
        let is_old = self.taken_at.elapsed() >= self.store.cluster.sweep_interval / 2;
        if is_old && self.store.catalogue.state()?.horizon.generation > self.view.generation {
            return Err(StoreError::Unavailable("it took longer than cluster.sweep_interval; try again".to_owned()));
        }
        Ok(())
    }

    fn jobs_by(&self, query: Value, field: Option<&str>) -> Result<BTreeMap<String, RoaringBitmap>> {
        let catalogue = &self.store.catalogue;
        let sets = numbers_by_value(&catalogue.engine, &catalogue.versions, query, field, self.allow_partial.get())?;
        self.ensure_unswept()?;
        Ok(sets)
    }

    /// Returns a column's values, restricted to the jobs that match `condition`.
    pub(crate) fn column_where(&self, name: &str, condition: Value) -> Result<Column> {
        if self.column_state(name)?.is_none() {
            return Ok(Column::new());
        }
        let tag = ColumnTag::of(name);
        let query = all_of([alive_at(self.view.generation), tag.is_present(), condition]);
        let mut column = Column::new();
        for (term, jobs) in self.jobs_by(query, Some(&tag.field))? {
            // A job that was deleted while the view was made is not in the job table.
            let jobs: RoaringBitmap = jobs.iter().filter(|&job| self.view.jobs.all().contains(job)).collect();
            let value = match (tag.value_in(&term), jobs.min()) {
                (Some(IndexedValue::Whole(value)), Some(_)) => Some(value.to_owned()),
                (Some(IndexedValue::Long(digest)), Some(holder)) => whyred_query::columns(&*self.job(holder)?)
                    .into_iter()
                    .map(|(_, value)| value)
                    .find(|value| digest_of(value) == digest),
                _ => None,
            };
            column.extend(value.map(|value| (value, jobs)));
        }
        column.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Ok(column)
    }

    /// Loads a column that the commit `changed` last changed. If the daemon has cached an earlier generation of the
    /// column, only the difference is fetched.
    fn load_column(&self, name: &str, changed: u64) -> Result<Arc<Column>> {
        let (cache, generation) = (&self.store.columns, self.view.generation);
        let column = match cache.get(name) {
            Some((known, column)) if known == generation || changed <= known.min(generation) => return Ok(column),
            Some((known, column)) if (self.state.horizon.generation..generation).contains(&known) => {
                let left = all_of([alive_at(known), between("died", known, generation)]);
                let left = self.jobs_by(left, None)?.into_values().union();
                let mut merged: BTreeMap<String, RoaringBitmap> =
                    self.column_where(name, between("born", known, generation))?.into_iter().collect();
                for (value, jobs) in column.iter() {
                    *merged.entry(value.clone()).or_default() |= jobs - &left;
                }
                merged.into_iter().filter(|(_, jobs)| !jobs.is_empty()).collect()
            }
            _ => self.column_where(name, all_of([]))?,
        };
        let column = Arc::new(column);
        if !self.allow_partial.get() && cache.peek(name).is_none_or(|(known, _)| known < generation) {
            cache.insert(name.to_owned(), (generation, column.clone()));
        }
        Ok(column)
    }

    /// Fetches the jobs that match `condition` into this reader's cache.
    fn load_jobs(&self, condition: Value) -> Result<()> {
        let catalogue = &self.store.catalogue;
        let mut jobs = self.jobs.borrow_mut();
        let mut ids = self.ids.borrow_mut();
        if jobs.len() >= 2 * JOBS_KEPT {
            jobs.clear();
            ids.clear();
        }
        let query = all_of([alive_at(self.view.generation), condition]);
        let request =
            json!({"query": query, "size": JOBS_PER_REQUEST, "_source": ["no", "job"], "track_total_hits": false});
        let reply = catalogue.engine.search(&catalogue.versions, &request, self.allow_partial.get())?;
        for hit in reply["hits"]["hits"].as_array().ok_or_else(|| unexpected_reply("no hits"))? {
            if let Some((no, json)) = hit["_source"]["no"].as_u64().zip(hit["_source"]["job"].as_str()) {
                let job: Job = rows::decode(&rows::job(no as JobNo), json)?;
                ids.extend(job.aliases.iter().chain([&job.summary.id]).map(|&id| (id, no as JobNo)));
                jobs.insert(no as JobNo, Arc::new(job));
            }
        }
        self.ensure_unswept()
    }
}

impl StoreReader for Reader<'_> {
    fn generation(&self) -> u64 {
        self.view.generation
    }

    fn stale(&self, limit: u32) -> Result<RoaringBitmap> {
        let stale = self.view.stale.iter().filter(|&(_, &commit)| commit > self.state.diagnosed);
        Ok(stale.map(|(&job, _)| job).take(limit as usize).collect())
    }

    fn job_index(&self) -> Result<&dyn JobIndex> {
        Ok(self)
    }

    fn chunk_places(&self, job: &JobRow) -> Result<Arc<[ChunkPlace]>> {
        Ok(self.view.jobs.get(job.no).map(|entry| entry.chunks.clone()).unwrap_or_default())
    }

    fn resolve(&self, id: JobId) -> Result<Option<JobNo>> {
        if !self.ids.borrow().contains_key(&id) {
            self.load_jobs(any_of(
                [Field::Id.column(), Field::Id.alias_column()].map(|name| ColumnTag::of(&name).has(&id.to_string())),
            ))?;
        }
        Ok(self.ids.borrow().get(&id).copied())
    }

    fn job(&self, job: JobNo) -> Result<Arc<Job>> {
        self.preload(&RoaringBitmap::from([job]))?;
        let known = self.jobs.borrow().get(&job).cloned();
        known.ok_or_else(|| StoreError::Unavailable("a job was deleted meanwhile; try again".to_owned()))
    }

    fn segment(&self, segment: SegmentId) -> Result<Arc<Segment>> {
        self.store.open_segment(&self.view.segment(segment)?.info)
    }

    fn candidates(&self, segment: SegmentId, prefilter: &Prefilter) -> Result<Option<RoaringBitmap>> {
        if self.view.segment(segment)?.info.is_small {
            return Ok(None);
        }
        let mut all = self.candidates.borrow_mut();
        let known = all.entry(prefilter.clone()).or_default();
        if !known.contains_key(&segment) {
            let earlier = self.view.segments.range(..=segment).rev().map(|(_, meta)| meta);
            let asked: Vec<_> = earlier.filter(|meta| !meta.info.is_small).take(SEGMENTS_PER_REQUEST).collect();
            let answers = blocks::candidates(&self.store.catalogue, &asked, prefilter);
            for meta in asked {
                let answer = answers.as_ref().map(|answers| answers.get(&meta.info.id).cloned());
                known.insert(meta.info.id, answer.map_err(StoreError::clone));
            }
        }
        known[&segment].clone()
    }

    fn preload(&self, jobs: &RoaringBitmap) -> Result<()> {
        let missing: Vec<JobNo> =
            jobs.iter().filter(|job| !self.jobs.borrow().contains_key(job)).take(JOBS_KEPT).collect();
        missing.chunks(JOBS_PER_REQUEST).try_for_each(|numbers| self.load_jobs(json!({"terms": {"no": numbers}})))
    }

    fn give_up_on_unreachable(&self) -> Result<Option<RoaringBitmap>> {
        self.allow_partial.set(true);
        let query = all_of([alive_at(self.view.generation), json!({"exists": {"field": "no"}})]);
        let reachable = self.jobs_by(query, None)?.into_values().union();
        // If all answer by now, a shard that fails again must not go unnoticed.
        self.allow_partial.set(!self.view.jobs.all().is_subset(&reachable));
        Ok(self.allow_partial.get().then(|| self.view.jobs.all() - reachable))
    }
}
