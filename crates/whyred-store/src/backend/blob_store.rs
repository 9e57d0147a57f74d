//! The blob store: the part of a backend that keeps the bytes of segments.

use std::sync::Arc;
use std::time::Duration;

use whyred_model::Digest;

use crate::error::Result;
use crate::segment::Segment;
use crate::segment_info::{NewSegment, SegmentId, SegmentInfo};

/// Holds immutable segments. A segment counts only once the catalogue has published it.
pub trait BlobStore: Send + Sync {
    /// Gives the bytes of a segment an id, and stores them. See [`NewSegment::new`] for `min_indexed_size`.
    fn put(&self, bytes: Vec<u8>, min_indexed_size: u64) -> Result<NewSegment>;

    /// Opens a published segment.
    fn open(&self, segment: &SegmentInfo) -> Result<Arc<Segment>>;

    /// Reads the raw bytes of a chunk, from whichever segment has it now.
    fn read_chunk(&self, digest: Digest) -> Result<Vec<u8>>;

    /// Removes a segment that was never published, with its block index.
    fn discard(&self, segment: SegmentId) -> Result<()>;

    /// Returns how long ago the last segment with new text was stored.
    fn idle_time(&self) -> Duration;

    /// Waits until the snapshots that can still read these replaced segments have ended, and removes the segments.
    ///
    /// A backend that cannot know of all snapshots removes them in [`crate::Index::erase`] instead.
    fn remove_replaced(&self, _segments: &[SegmentId]) -> Result<()> {
        Ok(())
    }

    /// Returns how many more bytes fit. A backend that refuses what does not fit by itself reports no limit.
    fn available_space(&self) -> u64 {
        u64::MAX
    }

    /// Fails with [`crate::StoreError::Full`] if `bytes` more of new logs would leave too little space to delete jobs.
    fn ensure_space(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    /// Frees disk space by dropping something that can be made again. Returns false if there is no such thing left.
    fn free_space(&self) -> bool {
        false
    }
}
