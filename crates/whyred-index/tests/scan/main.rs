//! The store against a plain scan, on random logs and queries, wherever their text lies at the time.

mod job_index;
mod opening;
mod pipelines;
mod plain_pipeline;
mod world;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use whyred_index::EmbeddedBackend;
use whyred_model::JobId;
use whyred_store::{
    ChunkOwners, ChunkPlace, Index, JobIndex, JobNo, JobQuery, JobRow, LogReader, Order, Result, Segment, SegmentId,
    Snapshot, Store, StoreReader,
};

use self::world::{World, names, search, search_page};

#[test]
fn searches_equal_a_scan_before_and_after_folding_and_compaction() {
    let mut world = World::new(5);
    check_through_compaction(&mut world);
    assert_eq!(std::fs::read_dir(world.folder.path().join("segments")).unwrap().count(), 2, "one text and one index");
}

#[test]
#[ignore = "needs the engines"]
fn searches_equal_a_scan_on_a_cluster_too() {
    check_through_compaction(&mut World::on_cluster(5));
    check_while_compacting(World::on_cluster(7));
}

fn check_through_compaction(world: &mut World) {
    world.add_jobs(64);
    assert_eq!(world.segments_and_pending(), (0, 64));
    world.check_queries(300);

    world.store.upkeep().unwrap();
    assert_eq!(world.segments_and_pending(), (1, 0));
    world.check_queries(300);

    for (segments, jobs) in [(2, 64), (3, 64), (1, 64), (1, 5)] {
        world.add_jobs(jobs);
        world.store.upkeep().unwrap();
        assert_eq!(world.segments_and_pending().0, segments);
        world.check_queries(100);
    }
}

#[test]
fn a_snapshot_outlives_the_segments_that_compaction_replaces() {
    let mut world = World::new(6);
    world.add_three_files_and_small_writes();
    drop(world.store);
    let store = Store::new(EmbeddedBackend::open(world.folder.path(), 1 << 20, 0).unwrap());
    let snapshot = store.snapshot().unwrap();
    store.upkeep().unwrap();
    assert_eq!(store.usage().unwrap().segments, 1);
    for (row, job) in snapshot.first(&JobQuery::ALL, Order::OldestFirst, 1000).unwrap().iter().zip(&world.jobs) {
        let lines = LogReader::open(&snapshot, row.no).unwrap().lines(1..=u64::MAX).unwrap();
        assert!(lines.iter().map(|line| &line.text).eq(&job.lines));
    }
}

#[test]
fn searches_stay_exact_while_another_thread_compacts() {
    check_while_compacting(World::new(7));
}

fn check_while_compacting(mut world: World) {
    world.add_three_files_and_small_writes();
    let queries: Vec<_> = (0..20).map(|_| world.query(1)).collect();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let result = world.store.upkeep();
            is_done.store(true, Ordering::Relaxed);
            result.unwrap();
        });
        for (index, (text, oracle)) in queries.iter().cycle().enumerate() {
            let found = search(&world.store.snapshot().unwrap(), text, Duration::from_secs(3600));
            assert_eq!(found.total as usize, world.expected(oracle).len(), "{text}");
            if index >= queries.len() && is_done.load(Ordering::Relaxed) {
                break;
            }
        }
    });
}

/// A reader that counts the jobs whose chunks are looked up. Its hundred oldest segments do not open before `until`.
struct Watched<'a> {
    inner: Box<dyn StoreReader + 'a>,
    until: Instant,
    jobs_looked_up: &'a Cell<u64>,
}

impl StoreReader for Watched<'_> {
    fn generation(&self) -> u64 {
        self.inner.generation()
    }

    fn last_arrival(&self) -> Result<u64> {
        self.inner.last_arrival()
    }

    fn stale(&self, limit: u32) -> Result<roaring::RoaringBitmap> {
        self.inner.stale(limit)
    }

    fn job_index(&self) -> Result<&dyn JobIndex> {
        self.inner.job_index()
    }

    fn chunk_places(&self, job: &JobRow) -> Result<Arc<[ChunkPlace]>> {
        self.jobs_looked_up.update(|jobs| jobs + 1);
        self.inner.chunk_places(job)
    }

    fn chunk_owners(&self) -> Option<&dyn ChunkOwners> {
        self.inner.chunk_owners()
    }

    fn resolve(&self, id: JobId) -> Result<Option<JobNo>> {
        self.inner.resolve(id)
    }

    fn job(&self, job: JobNo) -> Result<Arc<whyred_model::Job>> {
        self.inner.job(job)
    }

    fn versions(&self, jobs: &roaring::RoaringBitmap) -> Result<Vec<(JobNo, Vec<whyred_model::Packet>)>> {
        self.inner.versions(jobs)
    }

    fn test_results(&self, jobs: &roaring::RoaringBitmap) -> Result<Vec<(JobNo, whyred_model::PackedTests)>> {
        self.inner.test_results(jobs)
    }

    fn segment(&self, segment: SegmentId) -> Result<Arc<Segment>> {
        if segment <= 100 {
            std::thread::sleep(self.until.saturating_duration_since(Instant::now()));
        }
        self.inner.segment(segment)
    }

    fn candidates(
        &self,
        segment: SegmentId,
        needs: &whyred_query::Prefilter,
    ) -> Result<Option<roaring::RoaringBitmap>> {
        self.inner.candidates(segment, needs)
    }
}

#[test]
fn a_search_that_runs_out_of_time_holds_the_newest_matches() {
    let mut world = World::new(8);
    world.add_jobs(300);
    drop(world.store);
    let backend = EmbeddedBackend::open(world.folder.path(), 1 << 20, 0).unwrap();
    let snapshot = Snapshot::new(backend.reader().unwrap());
    let text = r"NOT /^\w{9} \w{9} \w{9}/";
    let whole = search(&snapshot, text, Duration::from_secs(3600));
    let cut = search(
        &Snapshot::new(Box::new(Watched {
            inner: backend.reader().unwrap(),
            until: Instant::now() + Duration::from_secs(4),
            jobs_looked_up: &Cell::new(0),
        })),
        text,
        Duration::from_secs(3),
    );
    assert!(!whole.partial && cut.partial && (1..whole.total).contains(&cut.total));
    assert_eq!(names(&cut), names(&whole)[..cut.total as usize]);
}

#[test]
fn a_search_of_many_jobs_looks_up_only_its_hits_and_a_page_only_the_newest_jobs() {
    let mut world = World::new(9);
    for _ in 0..5 {
        world.add_jobs(64);
        world.store.upkeep().unwrap();
    }
    let rare = world.jobs[200].lines.iter().rev().find(|line| line.len() > 60).unwrap().replace('\r', " ");
    drop(world.store);
    let backend = EmbeddedBackend::open(world.folder.path(), 1 << 20, 0).unwrap();
    let jobs_looked_up = &Cell::new(0);
    let snapshot =
        Snapshot::new(Box::new(Watched { inner: backend.reader().unwrap(), until: Instant::now(), jobs_looked_up }));
    for (text, holds_any) in [(rare.as_str(), true), ("absent from all", false)] {
        let found = search(&snapshot, text, Duration::from_hours(1));
        assert_eq!((jobs_looked_up.take(), found.total > 0), (found.total, holds_any), "{text}");
    }
    let page = search_page(&snapshot, "a");
    assert!(page.stopped_early && jobs_looked_up.get() < 100, "{jobs_looked_up:?}");
}
