//! Opens the cluster backend, and creates its store on first use.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use whyred_store::{Backend, Cache, Leases as _, Result, Segment, SegmentId, SegmentInfo, StoreError};

use crate::bucket::{self, Bucket};
use crate::cluster::Cluster;
use crate::documents::{Address, Condition, Document};
use crate::engine::Engine;
use crate::errors::{EngineError, EngineResult};
use crate::format_1;
use crate::indices::{self, Index, Names};
use crate::leases::SharedLeases;
use crate::new_text::HeldSegments;
use crate::periods::{Counter, Numbers};
use crate::query_dsl::all_of;
use crate::segments::ByDirectory;
use crate::signing::Signer;
use crate::update::KeyLocks;
use crate::view::Views;

pub(crate) const FORMAT_VERSION: u32 = 2;
const OPEN_SEGMENTS: usize = 512;
/// The directories of open segments may take this share of `cache_size`, beside the cached pages.
const OPEN_SEGMENTS_SHARE: u64 = 4;

/// Writes a backup of a store. A backup is an embedded store, of which this crate knows nothing.
pub(crate) type BackUp = Box<dyn Fn(&dyn Backend, &mut dyn std::io::Write) -> Result<()> + Send + Sync>;

/// A backend that keeps a store in OpenSearch and S3. Any number of daemons can share the store.
pub struct ClusterBackend {
    pub(crate) cluster: Cluster,
    pub(crate) engine: Arc<Engine>,
    pub(crate) bucket: Arc<Bucket>,
    pub(crate) views: Views,
    pub(crate) numbers: Numbers,
    pub(crate) key_locks: KeyLocks,
    pub(crate) held_segments: HeldSegments,
    pub(crate) open_segments: quick_cache::sync::Cache<SegmentId, Arc<Segment>, ByDirectory>,
    pub(crate) cache: Arc<Cache>,
    /// The small writes as they were last listed, and the timer that says when to list them again.
    pub(crate) small_writes: (Mutex<Vec<SegmentInfo>>, Timer),
    /// The id of the newest segment that this process has made or listed.
    pub(crate) newest_segment: AtomicU64,
    pub(crate) repairs: Timer,
    pub(crate) clock_readings: Timer,
    pub(crate) leases: SharedLeases,
    pub(crate) back_up: BackUp,
}

/// The document that describes a store. It is written last, so a store that has it is complete.
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    format: u32,
    /// The name of the store's folder in the bucket.
    folder: String,
    /// True until the store has all that its indices of format 1 hold.
    pub(crate) is_migrating: bool,
}

impl Description {
    /// Returns the description of the store once its migration has ended.
    pub(crate) fn migrated(self) -> Self {
        Self { is_migrating: false, ..self }
    }
}

impl Document for Description {
    type Key = ();

    fn address(names: &Names, (): &()) -> Address {
        (names.entries.clone(), "store".to_owned())
    }
}

impl ClusterBackend {
    /// Connects to the cluster, and creates or migrates the store if necessary. `block_cache_size` is the memory for
    /// decompressed text, in bytes.
    pub fn open(cluster: &Cluster, block_cache_size: u64, back_up: BackUp) -> Result<Self> {
        let signer = cluster
            .opensearch_region
            .clone()
            .map(|region| Ok::<_, StoreError>(Signer { credentials: bucket::credentials(cluster)?, region }));
        let engine = Arc::new(Engine::connect(cluster, signer.transpose()?)?);
        let description = describe(cluster, &engine).map_err(|error| match error {
            EngineError::Forbidden(why) => StoreError::Failed(format!("cluster.username: {why}")),
            EngineError::Transient(why) | EngineError::Other(StoreError::Unavailable(why)) => {
                StoreError::Failed(format!("cluster.opensearch: {why}"))
            }
            EngineError::Other(other) => other,
        })?;
        let (views, numbers, key_locks, held_segments, small_writes, newest_segment, repairs, clock_readings) =
            Default::default();
        let store = Self {
            bucket: Arc::new(Bucket::open(cluster, &description.folder, false)?),
            leases: SharedLeases::new(engine.clone(), cluster.lease_time),
            cluster: cluster.clone(),
            open_segments: quick_cache::sync::Cache::with_weighter(
                OPEN_SEGMENTS,
                cluster.cache_size / OPEN_SEGMENTS_SHARE,
                ByDirectory,
            ),
            cache: Arc::new(Cache::new(block_cache_size)),
            engine,
            views,
            numbers,
            key_locks,
            held_segments,
            small_writes,
            newest_segment,
            repairs,
            clock_readings,
            back_up,
        };
        store.follow_clock()?;
        if description.is_migrating {
            format_1::migrate(&store, description)?;
        }
        Ok(store)
    }

    /// Compares this machine's clock with OpenSearch's, unless that was done a short while ago.
    pub(crate) fn follow_clock(&self) -> Result<()> {
        if self.clock_readings.is_due(self.cluster.timeout) { self.engine.read_clock() } else { Ok(()) }
    }
}

/// Returns the description of the store, which is created if there is none.
fn describe(cluster: &Cluster, engine: &Engine) -> EngineResult<Description> {
    let names = &engine.names;
    let read = || {
        Ok::<_, EngineError>(if indices::exists(engine, &names.entries)? {
            engine.get::<Description>(&())?
        } else {
            None
        })
    };
    match read()?.map(|read| read.value) {
        Some(Description { format, .. }) if format > FORMAT_VERSION => {
            let why = format!("it has format {format}, and this whyred reads format {FORMAT_VERSION}; upgrade whyred");
            return Err(StoreError::Failed(why).into());
        }
        Some(description) => return Ok(description),
        None => {}
    }
    let old_folder = format_1::folder(engine, &cluster.name)?;
    let is_migrating = old_folder.is_some();
    let folder = old_folder.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    Bucket::open(cluster, &folder, !is_migrating)?;
    if indices::exists(engine, &names.jobs)? && engine.count(&names.jobs, all_of([]))? > 0 && read()?.is_none() {
        let why = format!("the index {} is missing or empty, but {} is not", names.entries, names.jobs);
        return Err(StoreError::Damaged(why).into());
    }
    indices::create(engine, cluster, Index::Catalogue)?;
    indices::create(engine, cluster, Index::Entries)?;
    Counter::initialize(engine, cluster)?;
    engine.store(&(), &Description { format: FORMAT_VERSION, folder, is_migrating }, Condition::Absent)?;
    Ok(read()?.ok_or_else(|| StoreError::Unavailable(format!("the index {} is gone", names.entries)))?.value)
}

impl Drop for ClusterBackend {
    fn drop(&mut self) {
        self.leases.resign();
    }
}

/// Limits how often something is done.
#[derive(Default)]
pub(crate) struct Timer(Mutex<Option<Instant>>);

impl Timer {
    /// Returns true the first time, and then at most once in each interval.
    pub(crate) fn is_due(&self, interval: Duration) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= interval);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
