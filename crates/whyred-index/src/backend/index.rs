//! The indexes of a data folder: one tantivy index of jobs, and one of blocks for each segment.

use std::time::{Duration, Instant};

use whyred_store::{Catalogue, Index, NewSegment, Purge, Result, SegmentId, SegmentSelection, StoreError, StoreReader};

use crate::blocks::BlockIndex;
use crate::catalogue::audit::{Audit, integrity_complaints};
use crate::catalogue::sqlite::{self, Sql};
use crate::segments::INDEX;
use crate::store::EmbeddedBackend;

/// How long upkeep waits before it tries again to build a block index that it could not.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

impl Index for EmbeddedBackend {
    fn reader(&self) -> Result<Box<dyn StoreReader + '_>> {
        Ok(Box::new(self.begin_reading()?))
    }

    fn index_blocks(&self, new: &NewSegment) -> Result<u64> {
        Ok(self.segments.index_new(new.info.id, &new.segment))
    }

    fn erase(&self, purge: &Purge) -> Result<()> {
        self.indexer.erase(&purge.traceless)
    }

    fn rebuild(&self) -> Result<()> {
        // A connection of its own reads the pages on disk, and not those in a cache.
        if !integrity_complaints(&sqlite::connect(&self.folder)?)?.is_empty() {
            self.writer.transact(|connection| Ok(connection.execute_batch("REINDEX")?))?;
        }
        for segment in self.segments(SegmentSelection::All)? {
            match self.reindex_segment(segment.id) {
                Err(error @ (StoreError::Damaged(_) | StoreError::Full)) => {
                    tracing::warn!(%error, "cannot index a segment")
                }
                outcome => outcome?,
            }
        }
        let audit = Audit::run(&*self.readers.begin()?, |_, _| {})?;
        // A wrong row can only be indexed once it is repaired. Diagnoses become stale last, since queries wait for them.
        audit.repair(&self.writer)?;
        self.indexer.rebuild()?;
        audit.make_examined_stale(&self.writer)?;
        audit.unreadable.into_iter().next().map_or(Ok(()), |error| Err(error.into()))
    }
}

impl EmbeddedBackend {
    /// Builds the block indexes that searches have found missing or damaged. The first call also looks for missing ones.
    pub(super) fn build_missing_block_indexes(&self) -> Result<()> {
        let mut next_try = self.next_index_try.lock();
        match *next_try {
            Some(time) if Instant::now() < time => return Ok(()),
            Some(_) => {}
            None => {
                let mut segments = self.segments(SegmentSelection::All)?;
                segments
                    .retain(|segment| !segment.is_small && !BlockIndex::exists(&self.segments.path(segment.id, INDEX)));
                self.segments.unindexed.lock().extend(segments.iter().map(|segment| segment.id));
            }
        }
        *next_try = Some(Instant::now());
        let unindexed = self.segments.unindexed.lock().clone();
        for id in unindexed {
            if let Err(error) = self.reindex_segment(id) {
                tracing::debug!(segment = id, %error, "cannot build an index");
                *next_try = Some(Instant::now() + RETRY_INTERVAL);
            }
        }
        Ok(())
    }

    /// Builds a segment's block index anew, and corrects the slots of its chunks. A replaced segment is passed over.
    fn reindex_segment(&self, id: SegmentId) -> Result<()> {
        let _keeps_the_segment = self.epoch.join();
        let reader = self.begin_reading()?;
        if !reader.has_segment(id)? {
            return Ok(());
        }
        let content = reader.small_write(id)?;
        drop(reader);
        let is_small = content.is_some();
        let segment = self.segments.open_uncached(id, content)?;
        let corrected = self.writer.transact(|connection| {
            let sql = "UPDATE chunks SET slot = ?1 WHERE digest = ?2 AND segment = ?3 AND slot != ?1";
            let correct =
                |(slot, digest): (u32, whyred_model::Digest)| connection.run(sql, (slot, digest.to_bytes(), id as i64));
            (0..).zip(segment.digests()).map(correct).sum::<sqlite::Result<usize>>()
        })?;
        if corrected > 0 {
            self.caches.places.clear();
        }
        if is_small { Ok(()) } else { self.segments.rebuild_index(id, &segment) }
    }
}
