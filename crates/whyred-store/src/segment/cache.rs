//! Caches decoded blocks, pages and dictionaries for all segments, within a memory bound. It holds no query results.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, UnitWeighter, Weighter};

use super::Run;
use super::block::Block;
use crate::Result;

/// A segment's serial number, and the number of one of its blocks or pages.
type Key = (u64, u32);

/// The number of cached dictionaries. A search reads only a few segments at a time.
const DICTIONARIES: usize = 8;
/// The cache is emptied once it has gone unused for this long.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// The cache that all segments of a store share.
pub struct Cache {
    dictionaries: quick_cache::sync::Cache<u64, Arc<Vec<u8>>>,
    blocks: quick_cache::sync::Cache<Key, Arc<Block>, BySize>,
    runs: quick_cache::sync::Cache<Key, Arc<Vec<Run>>, BySize>,
    /// When a segment was last asked for, unless the cache has been emptied since.
    used_at: Mutex<Option<Instant>>,
}

/// Weighs a cached block or page by its size in bytes.
#[derive(Clone)]
struct BySize;

impl Weighter<Key, Arc<Block>> for BySize {
    fn weight(&self, _: &Key, block: &Arc<Block>) -> u64 {
        // A sixteenth is added for the offsets of the line ends, which may be computed later.
        (block.text.len() + block.text.len() / 16) as u64 + 64
    }
}

impl Weighter<Key, Arc<Vec<Run>>> for BySize {
    fn weight(&self, _: &Key, runs: &Arc<Vec<Run>>) -> u64 {
        size_of_val(runs.as_slice()) as u64 + 64
    }
}

/// Builds a cache of at most `bytes`. It has a single shard, so that a large entry can use the whole capacity.
fn cache_by_size<T: Clone>(bytes: u64, usual_size: u64) -> quick_cache::sync::Cache<Key, T, BySize>
where
    BySize: Weighter<Key, T>,
{
    let entries = (bytes / usual_size) as usize + 1;
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(entries)
        .weight_capacity(bytes)
        .hot_allocation(0.75)
        .build();
    quick_cache::sync::Cache::with_options(
        options.expect("both capacities are set"),
        BySize,
        Default::default(),
        Default::default(),
    )
}

/// Builds a cache of at most [`DICTIONARIES`] dictionaries, keyed by their segments' serial numbers.
fn dictionary_cache() -> quick_cache::sync::Cache<u64, Arc<Vec<u8>>> {
    // By default only one place would be left for new entries, and segments that are read together would compete for it.
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(DICTIONARIES)
        .weight_capacity(DICTIONARIES as u64)
        .hot_allocation(0.5)
        .build()
        .expect("both capacities are set");
    quick_cache::sync::Cache::with_options(options, UnitWeighter, Default::default(), Default::default())
}

impl Cache {
    /// Builds a cache that divides `bytes` evenly between blocks and pages. Dictionaries take up to 8 MiB more.
    pub fn new(bytes: u64) -> Self {
        let (block_bytes, run_bytes) = (bytes / 2, bytes / 2);
        Self {
            dictionaries: dictionary_cache(),
            blocks: cache_by_size(block_bytes, 128 << 10),
            runs: cache_by_size(run_bytes, 64 << 10),
            used_at: Mutex::default(),
        }
    }

    /// Notes that a segment which uses this cache is about to be read.
    pub fn note_use(&self) {
        *self.used_at.lock() = Some(Instant::now());
    }

    /// Frees the cache's memory if no segment has been read for a while.
    pub fn clear_if_unused(&self) {
        if self.used_at.lock().take_if(|time| time.elapsed() >= KEPT_FOR).is_some() {
            self.dictionaries.clear();
            self.blocks.clear();
            self.runs.clear();
        }
    }

    pub(super) fn dictionary(&self, segment: u64, load: impl FnOnce() -> Result<Vec<u8>>) -> Result<Arc<Vec<u8>>> {
        self.dictionaries.get_or_insert_with(&segment, || load().map(Arc::new))
    }

    pub(super) fn block(&self, key: Key, load: impl FnOnce() -> Result<Block>) -> Result<Arc<Block>> {
        self.blocks.get_or_insert_with(&key, || load().map(Arc::new))
    }

    /// Returns a block if it is cached, and never loads it.
    pub(super) fn cached_block(&self, key: Key) -> Option<Arc<Block>> {
        self.blocks.get(&key)
    }

    pub(super) fn runs(&self, key: Key, load: impl FnOnce() -> Result<Vec<Run>>) -> Result<Arc<Vec<Run>>> {
        self.runs.get_or_insert_with(&key, || load().map(Arc::new))
    }
}
