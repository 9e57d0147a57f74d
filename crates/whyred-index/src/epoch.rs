//! Epoch-based reclamation: the files of replaced segments stay until no snapshot can ask for them.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use whyred_store::SegmentId;

use crate::segments::Segments;

/// The time between two replacements of segments.
///
/// Every snapshot holds the epoch that it began in, and each epoch holds the next. The segments that were replaced at
/// the end of an epoch are removed when it is dropped.
pub(crate) struct Epoch {
    segments: Arc<Segments>,
    /// The segments that were replaced at its end, and the next epoch.
    ending: OnceLock<(Vec<SegmentId>, Arc<Epoch>)>,
}

/// The epoch that new snapshots join.
pub(crate) struct CurrentEpoch(Mutex<Arc<Epoch>>);

impl CurrentEpoch {
    pub(crate) fn new(segments: Arc<Segments>) -> Self {
        Self(Mutex::new(Arc::new(Epoch { segments, ending: OnceLock::new() })))
    }

    /// Keeps the files of all segments that are published now or later, for as long as the result is held.
    pub(crate) fn join(&self) -> Arc<Epoch> {
        self.0.lock().clone()
    }

    /// Ends the current epoch, and returns a reference to it that dies with the last snapshot that began until now.
    pub(crate) fn advance(&self, replaced: &[SegmentId]) -> Weak<Epoch> {
        let mut current = self.0.lock();
        let next = Arc::new(Epoch { segments: current.segments.clone(), ending: OnceLock::new() });
        let ended = std::mem::replace(&mut *current, next.clone());
        drop(current);
        ended.ending.get_or_init(|| (replaced.to_vec(), next));
        Arc::downgrade(&ended)
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        for &id in self.ending.get().iter().flat_map(|(replaced, _)| replaced) {
            self.segments.remove(id);
        }
    }
}
