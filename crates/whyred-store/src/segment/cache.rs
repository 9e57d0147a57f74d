//! A bounded cache of decoded blocks and pages, shared by all segments. It holds no query's results.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::{OptionsBuilder, Weighter};

use super::Run;
use super::block::Block;
use crate::Result;

/// A segment's serial number, and a block or a page of it.
type Key = (u64, u32);

/// A search reads a few segments at a time.
const DICTIONARIES: usize = 8;

pub struct Cache {
    dictionaries: Mutex<VecDeque<(u64, Arc<Vec<u8>>)>>,
    blocks: quick_cache::sync::Cache<Key, Arc<Block>, BySize>,
    runs: quick_cache::sync::Cache<Key, Arc<Vec<Run>>, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Arc<Block>> for BySize {
    fn weight(&self, _: &Key, block: &Arc<Block>) -> u64 {
        // A sixteenth more for the line ends that it may come to hold.
        (block.text.len() + block.text.len() / 16) as u64 + 64
    }
}

impl Weighter<Key, Arc<Vec<Run>>> for BySize {
    fn weight(&self, _: &Key, runs: &Arc<Vec<Run>>) -> u64 {
        size_of_val(runs.as_slice()) as u64 + 64
    }
}

/// With one shard, a large entry has all of the room to fit in.
fn weighed<T: Clone>(bytes: u64, usual_size: u64) -> quick_cache::sync::Cache<Key, T, BySize>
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

impl Cache {
    pub fn new(bytes: u64) -> Self {
        let (block_bytes, run_bytes) = (bytes / 2, bytes / 2);
        Self {
            dictionaries: Mutex::default(),
            blocks: weighed(block_bytes, 128 << 10),
            runs: weighed(run_bytes, 64 << 10),
        }
    }

    pub fn clear(&self) {
        self.dictionaries.lock().clear();
        self.blocks.clear();
        self.runs.clear();
    }

    pub(super) fn dictionary(&self, segment: u64, load: impl FnOnce() -> Result<Vec<u8>>) -> Result<Arc<Vec<u8>>> {
        let mut latest = self.dictionaries.lock();
        let known = latest.iter().position(|(own, _)| *own == segment).and_then(|position| latest.remove(position));
        let dictionary = known.map_or_else(|| load().map(Arc::new), |(_, dictionary)| Ok(dictionary))?;
        latest.push_front((segment, dictionary.clone()));
        latest.truncate(DICTIONARIES);
        Ok(dictionary)
    }

    pub(super) fn block(&self, key: Key, load: impl FnOnce() -> Result<Block>) -> Result<Arc<Block>> {
        self.blocks.get_or_insert_with(&key, || load().map(Arc::new))
    }

    pub(super) fn known_block(&self, key: Key) -> Option<Arc<Block>> {
        self.blocks.get(&key)
    }

    pub(super) fn runs(&self, key: Key, load: impl FnOnce() -> Result<Vec<Run>>) -> Result<Arc<Vec<Run>>> {
        self.runs.get_or_insert_with(&key, || load().map(Arc::new))
    }
}
