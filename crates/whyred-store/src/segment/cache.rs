//! A bounded cache of decoded blocks and chunks, shared by all segments. It holds no query's results.

use std::sync::Arc;

use quick_cache::Weighter;

use super::Run;
use crate::Result;

/// A segment's serial number, and a block or a slot of it.
type Key = (u64, u32);

pub struct Cache {
    texts: quick_cache::sync::Cache<Key, Arc<String>, BySize>,
    runs: quick_cache::sync::Cache<Key, Arc<Vec<Run>>, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Arc<String>> for BySize {
    fn weight(&self, _: &Key, text: &Arc<String>) -> u64 {
        text.len() as u64 + 64
    }
}

impl Weighter<Key, Arc<Vec<Run>>> for BySize {
    fn weight(&self, _: &Key, runs: &Arc<Vec<Run>>) -> u64 {
        size_of_val(runs.as_slice()) as u64 + 64
    }
}

impl Cache {
    pub fn new(bytes: u64) -> Self {
        let (text_bytes, run_bytes) = (bytes / 8 * 7, bytes / 8);
        Self {
            texts: quick_cache::sync::Cache::with_weighter((text_bytes >> 17) as usize + 1, text_bytes, BySize),
            runs: quick_cache::sync::Cache::with_weighter((run_bytes >> 12) as usize + 1, run_bytes, BySize),
        }
    }

    pub(super) fn text(&self, key: Key, load: impl FnOnce() -> Result<String>) -> Result<Arc<String>> {
        self.texts.get_or_insert_with(&key, || load().map(Arc::new))
    }

    pub(super) fn runs(&self, key: Key, load: impl FnOnce() -> Result<Vec<Run>>) -> Result<Arc<Vec<Run>>> {
        self.runs.get_or_insert_with(&key, || load().map(Arc::new))
    }
}
