//! A bounded cache of decoded blocks and chunks, shared by all segments. It holds no query's results.

use std::sync::Arc;

use quick_cache::Weighter;

use super::Run;
use super::block::Block;
use crate::Result;

/// A segment's serial number, and a block or a slot of it.
type Key = (u64, u32);

pub struct Cache {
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

impl Cache {
    pub fn new(bytes: u64) -> Self {
        let (block_bytes, run_bytes) = (bytes / 8 * 7, bytes / 8);
        Self {
            blocks: quick_cache::sync::Cache::with_weighter((block_bytes >> 17) as usize + 1, block_bytes, BySize),
            runs: quick_cache::sync::Cache::with_weighter((run_bytes >> 12) as usize + 1, run_bytes, BySize),
        }
    }

    pub(super) fn block(&self, key: Key, load: impl FnOnce() -> Result<Block>) -> Result<Arc<Block>> {
        self.blocks.get_or_insert_with(&key, || load().map(Arc::new))
    }

    pub(super) fn runs(&self, key: Key, load: impl FnOnce() -> Result<Vec<Run>>) -> Result<Arc<Vec<Run>>> {
        self.runs.get_or_insert_with(&key, || load().map(Arc::new))
    }
}
