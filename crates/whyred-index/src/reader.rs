//! Reads the data folder as of one commit.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Job, JobId, PackedTests, Packet};
use whyred_query::Prefilter;
use whyred_store::{ChunkOwners, ChunkPlace, JobIndex, JobNo, JobRow, Result, Segment, SegmentId, StoreReader, Totals};
use whyred_triage::TimelineId;

use crate::catalogue::jobs;
use crate::catalogue::packets::{Loader, Owner};
use crate::catalogue::sqlite::{Sql, damaged};
use crate::epoch::Epoch;
use crate::jobs::{Indexer, Version, View};
use crate::segments::Segments;

const CACHED_JOBS: usize = 2048;
/// A text search needs the places of the chunks of every job that it looks at. Each entry takes about 100 bytes.
const CACHED_PLACES: usize = 1 << 20;

type JobCache = Cache<JobNo, Arc<Job>>;

/// What readers have decoded, for other readers to use. Each cache is bounded, and grows only as it is used.
pub(crate) struct Caches {
    /// The jobs that were loaded in the newest generation, with that generation.
    jobs: Mutex<(u64, Arc<JobCache>)>,
    /// The places of each job's chunks, with the generation in which the job had last changed.
    pub(crate) places: Cache<JobNo, (u64, Arc<[ChunkPlace]>)>,
}

/// A read transaction of the catalogue, with the job index and the segments that go with it.
pub(crate) struct Reader<'a> {
    version: Version,
    indexer: &'a Indexer,
    segments: &'a Segments,
    caches: &'a Caches,
    view: OnceCell<View>,
    jobs: Arc<Cache<JobNo, Arc<Job>>>,
    /// For each segment that has come up, whether this commit has it.
    live_segments: RefCell<HashMap<SegmentId, bool>>,
    all_segments: OnceCell<Vec<SegmentId>>,
    _epoch: Arc<Epoch>,
}

impl Default for Caches {
    fn default() -> Self {
        let places = Cache::with_weighter(CACHED_JOBS, CACHED_PLACES as u64, quick_cache::UnitWeighter);
        Self { jobs: Mutex::new((0, Arc::new(Cache::new(CACHED_JOBS)))), places }
    }
}

impl Caches {
    /// Returns the cache of jobs for a generation. A generation that is no longer the newest gets one of its own.
    fn jobs_of(&self, generation: u64) -> Arc<Cache<JobNo, Arc<Job>>> {
        let mut newest = self.jobs.lock();
        if generation == newest.0 {
            return newest.1.clone();
        }
        let jobs = Arc::new(Cache::new(CACHED_JOBS));
        if generation > newest.0 {
            *newest = (generation, jobs.clone());
        }
        jobs
    }
}

impl<'a> Reader<'a> {
    /// Starts to read at the latest commit. `epoch` must have been joined before this call.
    pub(crate) fn new(
        indexer: &'a Indexer,
        segments: &'a Segments,
        caches: &'a Caches,
        epoch: Arc<Epoch>,
    ) -> Result<Self> {
        let version = indexer.begin()?;
        Ok(Self {
            jobs: caches.jobs_of(version.generation),
            version,
            indexer,
            segments,
            caches,
            view: OnceCell::new(),
            live_segments: RefCell::default(),
            all_segments: OnceCell::new(),
            _epoch: epoch,
        })
    }

    pub(crate) fn catalogue(&self) -> &Connection {
        &self.version.catalogue
    }

    /// Returns the bytes of a small write, or None for a segment that is a file.
    pub(crate) fn small_write(&self, id: SegmentId) -> Result<Option<Vec<u8>>> {
        let row = self.catalogue().value("SELECT content FROM segments WHERE id = ?", [id as i64])?;
        Ok(row.ok_or_else(|| damaged(format_args!("segment {id} is missing")))?)
    }

    /// Returns true if this commit has the segment.
    pub(crate) fn has_segment(&self, id: SegmentId) -> Result<bool> {
        if let Some(&known) = self.live_segments.borrow().get(&id) {
            return Ok(known);
        }
        let is_live = self.catalogue().value::<i64>("SELECT id FROM segments WHERE id = ?", [id as i64])?.is_some();
        self.live_segments.borrow_mut().insert(id, is_live);
        Ok(is_live)
    }
}

impl StoreReader for Reader<'_> {
    fn generation(&self) -> u64 {
        self.version.generation
    }

    fn job_index(&self) -> Result<&dyn JobIndex> {
        if let Some(view) = self.view.get() {
            return Ok(view);
        }
        let view = self.indexer.view(&self.version)?;
        Ok(self.view.get_or_init(|| view))
    }

    fn stale(&self, limit: u32) -> Result<RoaringBitmap> {
        let jobs: Vec<JobNo> = self.catalogue().all("SELECT job FROM stale LIMIT ?", [limit], |row| row.get(0))?;
        Ok(jobs.into_iter().collect())
    }

    fn last_arrival(&self) -> Result<u64> {
        Ok(jobs::last_number(self.catalogue())?.into())
    }

    fn totals(&self) -> Result<Option<Totals>> {
        Ok(Some(jobs::totals(self.catalogue())?))
    }

    fn runs_before(&self, repo: TimelineId, time: i64) -> Result<Option<u64>> {
        let sql = "SELECT count(*) FROM runs WHERE repo = ? AND created < ?";
        Ok(self.catalogue().value::<i64>(sql, [repo.0 as i64, time])?.map(|runs| runs as u64))
    }

    fn resolve(&self, id: JobId) -> Result<Option<JobNo>> {
        Ok(self.catalogue().value("SELECT job FROM records WHERE id = ?", [id.0 as i64])?)
    }

    fn job(&self, job: JobNo) -> Result<Arc<Job>> {
        Ok(self.jobs.get_or_insert_with(&job, || jobs::load_job(self.catalogue(), job).map(Arc::new))?)
    }

    fn test_results(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, PackedTests)>> {
        let mut loader = Loader::new(self.catalogue());
        let mut results = Vec::new();
        for job in jobs {
            results.extend(loader.tests(Owner::TestsOfJob(job))?.map(|tests| (job, tests)));
        }
        Ok(results)
    }

    fn versions(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Vec<Packet>)>> {
        let mut loader = Loader::new(self.catalogue());
        jobs.iter().map(|job| Ok((job, loader.versions(job)?))).collect()
    }

    fn chunk_places(&self, job: &JobRow) -> Result<Arc<[ChunkPlace]>> {
        // A chunk stays in its place for as long as its segment lives.
        if let Some((changed, places)) = self.caches.places.get(&job.no)
            && changed == job.changed
            && places.iter().all(|place| self.has_segment(place.segment) == Ok(true))
        {
            return Ok(places);
        }
        let places = jobs::chunk_places(self.catalogue(), job.no)?;
        self.caches.places.insert(job.no, (job.changed, places.clone()));
        Ok(places)
    }

    fn chunk_owners(&self) -> Option<&dyn ChunkOwners> {
        Some(self)
    }

    fn segment(&self, id: SegmentId) -> Result<Arc<Segment>> {
        self.segments.get(id, || self.small_write(id))
    }

    fn candidates(&self, id: SegmentId, prefilter: &Prefilter) -> Result<Option<RoaringBitmap>> {
        let sql = "SELECT content IS NOT NULL FROM segments WHERE id = ?";
        let is_small = || Ok(self.catalogue().value(sql, [id as i64])? != Some(false));
        self.segments.candidates(id, is_small, prefilter)
    }
}

impl ChunkOwners for Reader<'_> {
    fn segments(&self) -> Result<&[SegmentId]> {
        if let Some(ids) = self.all_segments.get() {
            return Ok(ids);
        }
        let ids = jobs::named_segments(self.catalogue())?;
        Ok(self.all_segments.get_or_init(|| ids))
    }

    fn jobs_with(&self, segment: SegmentId, slots: &RoaringBitmap) -> Result<RoaringBitmap> {
        Ok(jobs::owners(self.catalogue(), segment, slots)?)
    }
}
