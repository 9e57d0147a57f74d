//! The blob store of a data folder: a file for each segment, apart from the small writes, which the catalogue holds.

use std::sync::Arc;
use std::time::Duration;

use whyred_model::Digest;
use whyred_store::{
    BlobStore, Catalogue, NewSegment, Result, Segment, SegmentId, SegmentInfo, SegmentSelection, StoreError,
    StoreReader,
};

use crate::catalogue::sqlite::Sql;
use crate::store::{EmbeddedBackend, wait_for_readers};

impl BlobStore for EmbeddedBackend {
    fn put(&self, bytes: Vec<u8>, min_indexed_size: u64) -> Result<NewSegment> {
        self.segments.write(bytes, min_indexed_size)
    }

    fn open(&self, segment: &SegmentInfo) -> Result<Arc<Segment>> {
        let content = self.begin_reading()?.small_write(segment.id)?;
        self.segments.open_uncached(segment.id, content).map(Arc::new)
    }

    fn read_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        let reader = self.begin_reading()?;
        let sql = "SELECT segment, slot FROM chunks WHERE digest = ?";
        let place: Option<(i64, u32)> = reader.catalogue().all(sql, [digest.to_bytes()], |row| row.try_into())?.pop();
        let (segment, slot) = place.ok_or_else(|| StoreError::Damaged(format!("chunk {digest} is missing")))?;
        reader.segment(segment as SegmentId)?.raw_chunk(slot)
    }

    fn discard(&self, segment: SegmentId) -> Result<()> {
        self.segments.remove(segment);
        Ok(())
    }

    fn idle_time(&self) -> Duration {
        self.written_at.lock().elapsed()
    }

    fn remove_replaced(&self, segments: &[SegmentId]) -> Result<()> {
        let epoch = self.epoch.advance(&[]);
        wait_for_readers(|| Ok(epoch.strong_count() == 0))?;
        // The last reader may only just have begun to remove them.
        segments.iter().try_for_each(|&segment| self.discard(segment))
    }

    fn available_space(&self) -> u64 {
        self.disk.available()
    }

    fn ensure_space(&self, bytes: u64) -> Result<()> {
        // There must be space to rewrite the largest segment, and for a backup's copy of the catalogue.
        let largest = self.readers.number("SELECT coalesce(max(size), 0) FROM segments")?.max(bytes);
        let kept_free = self.disk.min_free_space.max(largest + self.catalogue_size()?);
        if self.disk.available() < kept_free + bytes { Err(StoreError::Full) } else { Ok(()) }
    }

    fn free_space(&self) -> bool {
        let drop_a_block_index = || {
            let segments = self.segments(SegmentSelection::All).unwrap_or_default();
            segments.iter().any(|segment| !segment.is_small && self.segments.drop_index(segment.id))
        };
        let has_freed = self.disk.give_up_reserve() || drop_a_block_index() || self.indexer.give_up_space();
        _ = self.writer.release_space();
        has_freed
    }
}
