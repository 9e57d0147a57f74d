//! Caches decoded blocks, runs and dictionaries for all segments, within a memory bound. It holds no query results.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, Weighter};

use super::block::Block;
use super::page::Runs;
use crate::Result;

/// A segment's serial number, and the number of one of its blocks or chunks.
type Key = (u64, u32);
type Part<T> = quick_cache::sync::Cache<Key, Arc<T>, BySize>;

/// Even the smallest cache holds a few dictionaries, since every block needs one.
const MIN_DICTIONARY_BYTES: u64 = 8 << 20;
/// The memory that an entry takes beside its content.
const ENTRY_BYTES: u64 = 128;
/// The cache is emptied once it has gone unused for this long.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// The cache that all segments of a store share.
pub struct Cache {
    dictionaries: Part<Vec<u8>>,
    blocks: Part<Block>,
    runs: Part<Runs>,
    /// When a segment was last asked for, unless the cache has been emptied since.
    used_at: Mutex<Option<Instant>>,
}

/// Weighs an entry by its size in bytes.
#[derive(Clone)]
struct BySize;

impl Weighter<Key, Arc<Vec<u8>>> for BySize {
    fn weight(&self, _: &Key, dictionary: &Arc<Vec<u8>>) -> u64 {
        dictionary.len() as u64 + ENTRY_BYTES
    }
}

impl Weighter<Key, Arc<Block>> for BySize {
    fn weight(&self, _: &Key, block: &Arc<Block>) -> u64 {
        block.size() as u64 + ENTRY_BYTES
    }
}

impl Weighter<Key, Arc<Runs>> for BySize {
    fn weight(&self, _: &Key, runs: &Arc<Runs>) -> u64 {
        runs.size() as u64 + ENTRY_BYTES
    }
}

/// Builds a part of at most `bytes`. It has a single shard, so that a large entry can use the whole capacity.
fn part<T>(bytes: u64, usual_size: u64) -> Part<T>
where
    BySize: Weighter<Key, Arc<T>>,
{
    let entries = (bytes / usual_size) as usize + 1;
    // By default hardly any space would be left for new entries, and those that are read together would compete for it.
    let options = OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(entries)
        .weight_capacity(bytes)
        .hot_allocation(0.6)
        .build();
    Part::with_options(options.expect("both capacities are set"), BySize, Default::default(), Default::default())
}

impl Cache {
    /// Builds a cache of about `bytes`, of which blocks get three quarters.
    pub fn new(bytes: u64) -> Self {
        Self {
            dictionaries: part((bytes / 6).max(MIN_DICTIONARY_BYTES), 512 << 10),
            blocks: part(bytes / 4 * 3, 128 << 10),
            runs: part(bytes / 12, 8 << 10),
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
        self.dictionaries.get_or_insert_with(&(segment, 0), || load().map(Arc::new))
    }

    pub(super) fn block(&self, key: Key, load: impl FnOnce() -> Result<Block>) -> Result<Arc<Block>> {
        self.blocks.get_or_insert_with(&key, || load().map(Arc::new))
    }

    /// Returns a block if it is cached, and never loads it.
    pub(super) fn cached_block(&self, key: Key) -> Option<Arc<Block>> {
        self.blocks.get(&key)
    }

    pub(super) fn runs(&self, key: Key, load: impl FnOnce() -> Result<Runs>) -> Result<Arc<Runs>> {
        self.runs.get_or_insert_with(&key, || load().map(Arc::new))
    }
}
