//! Reads the cluster as of one generation. Filters and the groups of counts are worked out by OpenSearch.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use roaring::{MultiOps, RoaringBitmap};
use serde_json::{Value, json};
use whyred_model::{Job, JobId};
use whyred_query::{Field, Filter, Needs};
use whyred_store::{Column, Deadline, JobNo, Result, Roster, Segment, SegmentId, Snapshot, StoreError};

use crate::catalogue::State;
use crate::columns::{Indexed, Tag, digest_of, numbers_by};
use crate::engine::odd;
use crate::listing::Listing;
use crate::rows::{self, ColumnState};
use crate::versions::{alive_at, all_of, among, any_of, between};
use crate::view::View;
use crate::{ClusterStore, blocks};

const JOBS_PER_REQUEST: usize = 500;
const JOBS_KEPT: usize = 4096;
/// The index is asked about this many segments at once, going back in time as a search does.
const SEGMENTS_PER_REQUEST: usize = 64;

type Candidates = HashMap<SegmentId, Result<Option<RoaringBitmap>>>;

pub(crate) struct ClusterSnapshot<'a> {
    store: &'a ClusterStore,
    state: State,
    view: View,
    taken_at: Instant,
    /// Shards that do not answer are left out.
    may_be_short: Cell<bool>,
    column_states: OnceCell<Arc<Listing>>,
    columns: RefCell<HashMap<String, Arc<Column>>>,
    jobs: RefCell<HashMap<JobNo, Arc<Job>>>,
    ids: RefCell<HashMap<JobId, JobNo>>,
    candidates: RefCell<HashMap<Needs, Candidates>>,
}

impl<'a> ClusterSnapshot<'a> {
    pub(crate) fn new(store: &'a ClusterStore, state: State, view: View) -> Self {
        let (may_be_short, column_states, columns, jobs, ids, candidates) = Default::default();
        Self {
            store,
            state,
            view,
            taken_at: Instant::now(),
            may_be_short,
            column_states,
            columns,
            jobs,
            ids,
            candidates,
        }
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

    fn ensure_unswept(&self) -> Result<()> {
        let is_old = self.taken_at.elapsed() >= self.store.cluster.sweep_interval / 2;
        if is_old && self.store.catalogue.state()?.horizon.generation > self.view.generation {
            return Err(StoreError::Unavailable("it took longer than cluster.sweep_interval; try again".to_owned()));
        }
        Ok(())
    }

    fn jobs_by(&self, query: Value, field: Option<&str>) -> Result<BTreeMap<String, RoaringBitmap>> {
        let catalogue = &self.store.catalogue;
        let sets = numbers_by(&catalogue.engine, &catalogue.versions, query, field, self.may_be_short.get())?;
        self.ensure_unswept().map(|()| sets)
    }

    /// The part of a column that the jobs which meet `condition` make up.
    fn column_where(&self, name: &str, condition: Value) -> Result<Column> {
        if self.column_state(name)?.is_none() {
            return Ok(Column::new());
        }
        let tag = Tag::of(name);
        let query = all_of([alive_at(self.view.generation), tag.is_present(), condition]);
        let mut column = Column::new();
        for (term, jobs) in self.jobs_by(query, Some(&tag.field))? {
            // A job that was deleted while the view was made is in no roster.
            let jobs: RoaringBitmap = jobs.iter().filter(|&job| self.view.roster.all().contains(job)).collect();
            let value = match (tag.value_in(&term), jobs.min()) {
                (Some(Indexed::Whole(value)), Some(_)) => Some(value.to_owned()),
                (Some(Indexed::Long(digest)), Some(holder)) => whyred_query::columns(&*self.job(holder)?)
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

    /// From the one that the daemon has of an earlier generation, if any.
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
        if !self.may_be_short.get() && cache.peek(name).is_none_or(|(known, _)| known < generation) {
            cache.insert(name.to_owned(), (generation, column.clone()));
        }
        Ok(column)
    }

    fn load_jobs(&self, condition: Value) -> Result<()> {
        let (catalogue, mut jobs, mut ids) = (&self.store.catalogue, self.jobs.borrow_mut(), self.ids.borrow_mut());
        if jobs.len() >= 2 * JOBS_KEPT {
            jobs.clear();
            ids.clear();
        }
        let query = all_of([alive_at(self.view.generation), condition]);
        let request =
            json!({"query": query, "size": JOBS_PER_REQUEST, "_source": ["no", "job"], "track_total_hits": false});
        let reply = catalogue.engine.search(&catalogue.versions, &request, self.may_be_short.get())?;
        for hit in reply["hits"]["hits"].as_array().ok_or_else(|| odd("no hits"))? {
            if let Some((no, json)) = hit["_source"]["no"].as_u64().zip(hit["_source"]["job"].as_str()) {
                let job: Job = rows::decode(&rows::job(no as JobNo), json)?;
                ids.extend(job.aliases.iter().chain([&job.summary.id]).map(|&id| (id, no as JobNo)));
                jobs.insert(no as JobNo, Arc::new(job));
            }
        }
        self.ensure_unswept()
    }
}

impl Snapshot for ClusterSnapshot<'_> {
    fn generation(&self) -> u64 {
        self.view.generation
    }

    fn stale(&self, limit: u32) -> Result<RoaringBitmap> {
        let stale = self.view.stale.iter().filter(|&(_, &commit)| commit > self.state.diagnosed);
        Ok(stale.map(|(&job, _)| job).take(limit as usize).collect())
    }

    fn roster(&self) -> Result<Arc<Roster>> {
        Ok(self.view.roster.clone())
    }

    fn column(&self, name: &str) -> Result<Arc<Column>> {
        if let Some(known) = self.columns.borrow().get(name) {
            return Ok(known.clone());
        }
        let column = self
            .column_state(name)?
            .map(|state| self.load_column(name, state.changed))
            .transpose()?
            .unwrap_or_default();
        self.columns.borrow_mut().insert(name.to_owned(), column.clone());
        Ok(column)
    }

    fn column_names(&self) -> Result<Vec<String>> {
        Ok(self.column_states()?.keys().cloned().collect())
    }

    fn resolve(&self, id: JobId) -> Result<Option<JobNo>> {
        if !self.ids.borrow().contains_key(&id) {
            self.load_jobs(any_of(
                [Field::Id.column(), Field::Id.alias_column()].map(|name| Tag::of(&name).has(&id.to_string())),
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
        self.store.open_segment(self.view.segment(segment)?)
    }

    fn candidates(&self, segment: SegmentId, needs: &Needs, _: Deadline<'_>) -> Result<Option<RoaringBitmap>> {
        if self.view.segment(segment)?.row.is_pending {
            return Ok(None);
        }
        let mut all = self.candidates.borrow_mut();
        let known = all.entry(needs.clone()).or_default();
        if !known.contains_key(&segment) {
            let earlier = self.view.segments.range(..=segment).rev().map(|(_, facts)| facts);
            let asked: Vec<_> = earlier.filter(|facts| !facts.row.is_pending).take(SEGMENTS_PER_REQUEST).collect();
            let answers = blocks::candidates(&self.store.catalogue, &asked, needs);
            for facts in asked {
                let answer = answers.as_ref().map(|answers| answers.get(&facts.row.id).cloned());
                known.insert(facts.row.id, answer.map_err(StoreError::clone));
            }
        }
        known[&segment].clone()
    }

    fn passing(&self, column: &str, filter: &Filter) -> Result<RoaringBitmap> {
        let proposed = self.column_where(column, Tag::of(column).may_pass(filter))?;
        Ok(proposed.into_iter().filter(|(value, _)| filter.accepts(value)).map(|(_, jobs)| jobs).union())
    }

    fn column_among(&self, name: &str, jobs: &RoaringBitmap) -> Result<Arc<Column>> {
        if jobs.is_empty() { Ok(Arc::default()) } else { self.column_where(name, among(jobs)).map(Arc::new) }
    }

    fn preload(&self, jobs: &RoaringBitmap) -> Result<()> {
        let missing: Vec<JobNo> =
            jobs.iter().filter(|job| !self.jobs.borrow().contains_key(job)).take(JOBS_KEPT).collect();
        missing.chunks(JOBS_PER_REQUEST).try_for_each(|numbers| self.load_jobs(json!({"terms": {"no": numbers}})))
    }

    fn settle_for_reachable(&self) -> Result<Option<RoaringBitmap>> {
        self.may_be_short.set(true);
        let query = all_of([alive_at(self.view.generation), json!({"exists": {"field": "no"}})]);
        let reachable = self.jobs_by(query, None)?.into_values().union();
        // If all answer by now, a shard that fails again must not go unnoticed.
        self.may_be_short.set(!self.view.roster.all().is_subset(&reachable));
        Ok(Some(reachable).filter(|_| self.may_be_short.get()))
    }
}
