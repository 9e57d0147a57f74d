//! The cluster backend's parts, put together.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use whyred_model::{Digest, Facts, JobId, Record};
use whyred_store::compaction::{MAX_PENDING, SMALL_WRITE};
use whyred_store::ledger::{Handle, Ledger, RecordNo};
use whyred_store::{
    Backend, Cache, Checked, Claim, Column, Diagnoses, Erasure, JobNo, Queue, Result, SavedQuery, Segment, SegmentId,
    Snapshot, StoreError, Stored, StoredRecord, Usage, Write,
};

use crate::bucket::Bucket;
use crate::catalogue::{Catalogue, FORMAT_VERSION, Moment, State};
use crate::engine::Engine;
use crate::leases::Leases;
use crate::listing::Listings;
use crate::rows::{self, ChunkState, Purge, RunState};
use crate::snapshot::ClusterSnapshot;
use crate::view::View;
use crate::writing::Waiting;
use crate::{Cluster, indices};

const CACHED_COLUMNS: usize = 256;
const OPEN_SEGMENTS: usize = 512;
const JOBS_PER_REMOVAL: usize = 1024;
const PURGE_RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// Writes a backup of a store. A backup is an embedded store, of which this crate knows nothing.
pub(crate) type BackUp = Box<dyn Fn(&dyn Backend, &mut dyn std::io::Write) -> Result<()> + Send + Sync>;

pub struct ClusterStore {
    pub(crate) cluster: Cluster,
    pub(crate) catalogue: Arc<Catalogue>,
    pub(crate) bucket: Arc<Bucket>,
    pub(crate) listings: Listings,
    /// Each with its generation.
    pub(crate) columns: quick_cache::sync::Cache<String, (u64, Arc<Column>)>,
    pub(crate) open_segments: quick_cache::sync::Cache<SegmentId, Arc<Segment>>,
    pub(crate) cache: Arc<Cache>,
    /// The segments that compaction leaves as they are. Its lock is held while any are rewritten.
    pub(crate) damaged: Mutex<HashSet<SegmentId>>,
    pub(crate) purging: Mutex<()>,
    next_purge: Mutex<Instant>,
    view: Mutex<View>,
    waiting: Queue<Waiting>,
    /// As this daemon's last commit found them.
    pending_writes: AtomicU64,
    leases: Arc<Leases>,
    back_up: BackUp,
}

struct Lookup<'a>(&'a Catalogue);

impl ClusterStore {
    /// Starts the store if the cluster lacks it. `block_cache_size` is the memory for decompressed text.
    pub fn open(cluster: &Cluster, block_cache_size: u64, back_up: BackUp) -> Result<Self> {
        let catalogue = Arc::new(Catalogue::new(Engine::connect(cluster)?, &cluster.name));
        let at_start = |error| match error {
            StoreError::Unavailable(why) if why.contains("403 Forbidden") => {
                StoreError::Failed(format!("cluster.username: {why}"))
            }
            StoreError::Unavailable(why) => StoreError::Failed(format!("cluster.opensearch: {why}")),
            other => other,
        };
        let state = catalogue.existing_state().and_then(|state| state.map_or_else(|| found(cluster, &catalogue), Ok));
        let state = state.map_err(at_start)?;
        let store = Self {
            bucket: Arc::new(Bucket::open(cluster, &state.store, false)?),
            leases: Leases::new(catalogue.clone(), cluster.lease_time),
            cluster: cluster.clone(),
            catalogue,
            listings: Listings::default(),
            columns: quick_cache::sync::Cache::new(CACHED_COLUMNS),
            open_segments: quick_cache::sync::Cache::new(OPEN_SEGMENTS),
            cache: Arc::new(Cache::new(block_cache_size)),
            damaged: Mutex::default(),
            purging: Mutex::default(),
            next_purge: Mutex::new(Instant::now()),
            view: Mutex::default(),
            waiting: Queue::default(),
            pending_writes: AtomicU64::new(0),
            back_up,
        };
        store.upgrade(&state).map(|()| store)
    }

    /// The state now, and a view of its generation or a later one.
    pub(crate) fn view(&self) -> Result<(State, View)> {
        let state = self.catalogue.state()?;
        let mut view = self.view.lock();
        if view.generation < state.generation {
            *view = view.advanced(&self.catalogue, &state)?;
        }
        Ok((state, view.clone()))
    }
}

/// The head comes last, so a store that has one is whole.
fn found(cluster: &Cluster, catalogue: &Catalogue) -> Result<State> {
    let store = format!("{:016x}", fastrand::u64(..));
    Bucket::open(cluster, &store, true)?;
    if catalogue.has_versions()? && catalogue.existing_state()?.is_none() {
        let why = format!("the index {} is missing or empty, but {} is not", catalogue.rows, catalogue.versions);
        return Err(StoreError::Damaged(why));
    }
    for index in [indices::BLOCKS, indices::VERSIONS, indices::ROWS] {
        indices::create(&catalogue.engine, cluster, index)?;
    }
    let swept = Moment { generation: 0, millisecond: Timestamp::now().as_millisecond() };
    catalogue.found(State { format: FORMAT_VERSION, store, swept, ..State::default() })?;
    catalogue.state()
}

impl Drop for ClusterStore {
    fn drop(&mut self) {
        self.leases.resign();
    }
}

impl Claim for Lookup<'_> {
    fn has_chunk(&mut self, digest: Digest) -> Result<bool> {
        Ok(self.0.read_texts(&[rows::chunk(digest)])?.pop().flatten().is_some())
    }
}

impl Backend for ClusterStore {
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        let (state, view) = self.view()?;
        Ok(Box::new(ClusterSnapshot::new(self, state, view)))
    }

    fn claim(&self) -> Box<dyn Claim + '_> {
        Box::new(Lookup(&self.catalogue))
    }

    /// The engines refuse a write that they have no room for.
    fn ensure_room(&self) -> Result<()> {
        Ok(())
    }

    fn raw_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        let place =
            || self.catalogue.read::<ChunkState>(&[rows::chunk(digest)])?.pop().flatten().ok_or(StoreError::Outdated);
        let chunk = place().or_else(|_| self.catalogue.settle().and_then(|_| place()))?;
        let known = self.view.lock().segments.get(&chunk.segment).copied();
        let facts = known
            .map_or_else(|| self.catalogue.settle().and_then(|_| self.view()?.1.segment(chunk.segment).copied()), Ok)?;
        self.open_segment(&facts)?.raw_chunk(chunk.slot)
    }

    fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Record>>> {
        let handles = Vec::from_iter(names.iter().map(|&name| rows::handle(Handle::Stream(name))));
        self.catalogue.settle()?;
        let numbers = self.catalogue.read::<RecordNo>(&handles)?;
        let keys = Vec::from_iter(numbers.iter().flatten().copied().map(rows::record));
        let mut records = self.catalogue.read::<StoredRecord>(&keys)?.into_iter();
        Ok(numbers.iter().map(|no| no.and_then(|_| Some(records.next()??.record))).collect())
    }

    fn records(&self, jobs: &[JobNo]) -> Result<Vec<Vec<StoredRecord>>> {
        self.catalogue.transact(|transaction| {
            let states: Vec<rows::JobState> = transaction.get_all(jobs.iter().copied().map(rows::job))?;
            transaction.prefetch(states.into_iter().flat_map(|state| state.members).map(rows::record))?;
            jobs.iter().map(|&job| Ok(transaction.records_of(job)?.into_values().collect())).collect()
        })
    }

    fn runs(&self) -> Result<Vec<Facts>> {
        let runs = self.listings.values::<RunState>(&self.catalogue, &self.catalogue.state()?, rows::RUN)?;
        runs.iter().flat_map(|(run, state)| state.facts.iter().map(|json| rows::decode(run, json))).collect()
    }

    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let marks =
            self.listings.texts(&self.catalogue, &self.catalogue.state()?, &format!("{}{prefix}", rows::MARK))?;
        Ok(marks.iter().map(|(rest, value)| (format!("{prefix}{rest}"), value.clone())).collect())
    }

    fn marks_at(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        self.catalogue.read_texts(&Vec::from_iter(keys.iter().map(|key| format!("{}{key}", rows::MARK))))
    }

    fn commit(&self, mut write: Write) -> Result<Vec<Stored>> {
        if write.segment.is_some() && self.pending_writes.load(Ordering::Relaxed) >= MAX_PENDING {
            self.compact()?;
        }
        let segment = write.segment.take().map(|bytes| self.prepare(bytes, SMALL_WRITE)).transpose()?;
        let commit = |turn: &mut _, batch: &[Waiting]| {
            let new = Vec::from_iter(batch.iter().flat_map(|waiting| &waiting.segment));
            self.catalogue.transact_in(turn, |transaction| {
                self.pending_writes.store(transaction.state.pending_writes, Ordering::Relaxed);
                transaction.enter_all(batch, &|digest| self.raw_chunk_among(&new, digest))
            })
        };
        self.waiting.submit(Waiting { segment, write }, || self.catalogue.turn(), commit)
    }

    fn put_diagnoses(&self, diagnoses: Diagnoses) -> Result<()> {
        self.catalogue.transact(|transaction| transaction.put_diagnoses(&diagnoses))
    }

    fn rederive(&self) -> Result<()> {
        self.derive_anew()
    }

    fn remove(&self, jobs: &[JobId], as_of: u64, erasure: Erasure) -> Result<u64> {
        let remove = |ids| {
            self.catalogue.transact(|transaction| {
                let removed = transaction.remove_all(ids, as_of)?;
                let traceless = if erasure == Erasure::Traces { removed.concat() } else { Vec::new() };
                transaction.put(format!("{}{}", rows::PURGE, transaction.state.commit), &Purge { traceless });
                Ok(removed.len() as u64)
            })
        };
        jobs.chunks(JOBS_PER_REMOVAL).map(remove).sum()
    }

    fn purge(&self) -> Result<()> {
        self.erase()
    }

    fn check(&self) -> Result<Checked> {
        self.find_damage()
    }

    fn back_up(&self, to: &mut dyn std::io::Write) -> Result<()> {
        (self.back_up)(self, to)
    }

    fn settled_size(&self) -> Result<u64> {
        Ok(self.view()?.1.segments.values().map(|facts| facts.row.size).sum())
    }

    fn tidy(&self) -> Result<()> {
        let state = self.catalogue.settle()?;
        let (now, mut next_purge) = (Instant::now(), self.next_purge.lock());
        let is_purge_due = *next_purge <= now && !self.purging.is_locked();
        if is_purge_due {
            *next_purge = now + PURGE_RETRY_INTERVAL;
        }
        drop(next_purge);
        let purged = if is_purge_due { self.erase() } else { Ok(()) };
        purged.and(self.compact()).and(self.sweep_if_due(&state))
    }

    fn usage(&self) -> Result<Usage> {
        let view = self.view()?.1;
        let (jobs, segments) = (view.roster.newest_first(), view.segments.values().map(|facts| facts.row));
        let pending_writes = segments.clone().filter(|row| row.is_pending).count() as u64;
        let mut usage = Usage::default();
        usage.format_version = FORMAT_VERSION;
        usage.log_lines = jobs.clone().map(|row| row.log_lines).sum();
        usage.log_bytes = jobs.map(|row| row.log_bytes).sum();
        usage.disk_bytes = segments.map(|row| row.size).sum();
        usage.segments = view.segments.len() as u64 - pending_writes;
        usage.pending_writes = pending_writes;
        Ok(usage)
    }

    fn saved_queries(&self) -> Result<Vec<SavedQuery>> {
        Ok(self.listings.values(&self.catalogue, &self.catalogue.state()?, rows::SAVED)?.into_values().collect())
    }

    fn put_saved(&self, queries: &[SavedQuery]) -> Result<()> {
        self.catalogue.transact(|transaction| {
            queries.iter().for_each(|saved| transaction.put(rows::saved(&saved.name), saved));
            Ok(())
        })
    }

    fn remove_saved(&self, name: &str) -> Result<()> {
        self.catalogue.transact(|transaction| {
            transaction.set(rows::saved(name), None);
            Ok(())
        })
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn holds_lease(&self, task: &str) -> bool {
        self.leases.holds(task)
    }

    fn resign(&self) {
        self.leases.resign();
    }
}
