//! Opens the cluster backend, and creates its store on first use.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use parking_lot::Mutex;
use whyred_store::{Backend, Cache, Column, GroupCommit, Leases as _, Result, Segment, SegmentId, StoreError, Stored};

use crate::bucket::Bucket;
use crate::catalogue::{Catalogue, FORMAT_VERSION, State, SweepPoint};
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::errors::{EngineError, EngineResult};
use crate::indices;
use crate::leases::SharedLeases;
use crate::listing::Listings;
use crate::view::View;
use crate::writing::WriteRequest;

const CACHED_COLUMNS: usize = 256;
const OPEN_SEGMENTS: usize = 512;

/// Writes a backup of a store. A backup is an embedded store, of which this crate knows nothing.
pub(crate) type BackUp = Box<dyn Fn(&dyn Backend, &mut dyn std::io::Write) -> Result<()> + Send + Sync>;

/// A backend that keeps a store in OpenSearch and S3. Any number of daemons can share the store.
pub struct ClusterBackend {
    pub(crate) cluster: Cluster,
    pub(crate) catalogue: Arc<Catalogue>,
    pub(crate) bucket: Arc<Bucket>,
    pub(crate) listings: Listings,
    /// The cached columns by name, each with the generation that it reflects.
    pub(crate) columns: quick_cache::sync::Cache<String, (u64, Arc<Column>)>,
    pub(crate) open_segments: quick_cache::sync::Cache<SegmentId, Arc<Segment>>,
    pub(crate) cache: Arc<Cache>,
    view: Mutex<View>,
    pub(crate) group_commit: GroupCommit<WriteRequest, Result<Vec<Stored>>>,
    /// The number of small writes, as this daemon's last commit found it.
    pub(crate) small_writes: AtomicU64,
    pub(crate) leases: SharedLeases,
    pub(crate) back_up: BackUp,
}

impl ClusterBackend {
    /// Connects to the cluster, and creates or migrates the store if necessary. `block_cache_size` is the memory for
    /// decompressed text, in bytes.
    pub fn open(cluster: &Cluster, block_cache_size: u64, back_up: BackUp) -> Result<Self> {
        let catalogue = Arc::new(Catalogue::new(Engine::connect(cluster)?, &cluster.name));
        let at_start = |error| match error {
            EngineError::Forbidden(why) => StoreError::Failed(format!("cluster.username: {why}")),
            EngineError::Transient(why) | EngineError::Other(StoreError::Unavailable(why)) => {
                StoreError::Failed(format!("cluster.opensearch: {why}"))
            }
            EngineError::Other(other) => other,
        };
        let state =
            catalogue.existing_state().and_then(|state| state.map_or_else(|| initialize(cluster, &catalogue), Ok));
        let state = state.map_err(at_start)?;
        let store = Self {
            bucket: Arc::new(Bucket::open(cluster, &state.store, false)?),
            leases: SharedLeases::new(catalogue.clone(), cluster.lease_time),
            cluster: cluster.clone(),
            catalogue,
            listings: Listings::default(),
            columns: quick_cache::sync::Cache::new(CACHED_COLUMNS),
            open_segments: quick_cache::sync::Cache::new(OPEN_SEGMENTS),
            cache: Arc::new(Cache::new(block_cache_size)),
            view: Mutex::default(),
            group_commit: GroupCommit::default(),
            small_writes: AtomicU64::new(0),
            back_up,
        };
        store.upgrade(&state)?;
        Ok(store)
    }

    /// Returns the view of the newest generation that this daemon has seen.
    pub(crate) fn last_view(&self) -> View {
        self.view.lock().clone()
    }

    /// Returns the state now, and a view of its generation or a later one.
    pub(crate) fn view(&self) -> Result<(State, View)> {
        let state = self.catalogue.state()?;
        let mut view = self.view.lock();
        if view.generation < state.generation {
            *view = view.advanced(&self.catalogue, &state)?;
        }
        Ok((state, view.clone()))
    }
}

/// Creates a new store. The head is written last, so a store that has a head is complete.
fn initialize(cluster: &Cluster, catalogue: &Catalogue) -> EngineResult<State> {
    let store = format!("{:016x}", fastrand::u64(..));
    Bucket::open(cluster, &store, true)?;
    if catalogue.has_versions()? && catalogue.existing_state()?.is_none() {
        let why = format!("the index {} is missing or empty, but {} is not", catalogue.rows, catalogue.versions);
        return Err(StoreError::Damaged(why).into());
    }
    for index in [indices::BLOCKS, indices::VERSIONS, indices::ROWS] {
        indices::create(&catalogue.engine, cluster, index)?;
    }
    let swept = SweepPoint { generation: 0, millisecond: Timestamp::now().as_millisecond() };
    catalogue.initialize(State { format: FORMAT_VERSION, store, swept, ..State::default() })?;
    Ok(catalogue.state()?)
}

impl Drop for ClusterBackend {
    fn drop(&mut self) {
        self.leases.resign();
    }
}
