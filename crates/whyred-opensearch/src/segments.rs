//! Writes segments to the bucket, opens them there, and replaces them.

use std::sync::Arc;

use jiff::Timestamp;
use whyred_model::Digest;
use whyred_store::{Blob, NewSegment, Result, Segment, SegmentId, SegmentInfo, StoreError};

use crate::blocks;
use crate::bucket::Bucket;
use crate::catalogue::Catalogue;
use crate::rows::{self, ChunkState, SegmentState};
use crate::store::ClusterBackend;
use crate::transaction::Transaction;
use crate::versions::{self, SegmentMeta, SegmentVersion};

/// A segment's id is the millisecond in which it was made, followed by this many random bits.
const RANDOM_BITS: u32 = 21;

/// A segment's object in the bucket, as bytes that can be read at any offset.
struct Object {
    bucket: Arc<Bucket>,
    catalogue: Arc<Catalogue>,
    id: SegmentId,
    size: u64,
}

/// Returns an id for a segment that is made now.
pub(crate) fn new_id() -> SegmentId {
    ((Timestamp::now().as_millisecond() as u64) << RANDOM_BITS) | fastrand::u64(..1 << RANDOM_BITS)
}

/// Returns when a segment was made, in milliseconds since 1970.
pub(crate) fn millisecond_of(id: SegmentId) -> i64 {
    (id >> RANDOM_BITS) as i64
}

impl ClusterBackend {
    /// Opens a segment in the bucket, unless it is open.
    pub(crate) fn open_segment(&self, &SegmentInfo { id, size, .. }: &SegmentInfo) -> Result<Arc<Segment>> {
        let object = Object { bucket: self.bucket.clone(), catalogue: self.catalogue.clone(), id, size };
        self.open_segments.get_or_insert_with(&id, || self.read_segment(id, Box::new(object)).map(Arc::new))
    }

    pub(crate) fn read_segment(&self, id: SegmentId, blob: Box<dyn Blob>) -> Result<Segment> {
        Segment::open(format!("segment {id}"), blob, self.cache.clone())
    }

    /// Returns the slot and the digest of each chunk that the catalogue places in a segment.
    pub(crate) fn chunks_placed_in(&self, info: &SegmentInfo) -> Result<Vec<(u32, Digest)>> {
        let digests: Vec<Digest> = match self.open_segment(info) {
            Ok(segment) => segment.digests().collect(),
            // A damaged segment can still be dropped once its jobs are deleted.
            Err(error) => {
                let state = self.catalogue.read::<SegmentState>(&[rows::segment(info.id)])?.pop().flatten();
                return if state.is_some_and(|state| state.chunks == 0) { Ok(Vec::new()) } else { Err(error) };
            }
        };
        let states = self.catalogue.read::<ChunkState>(&Vec::from_iter(digests.iter().copied().map(rows::chunk)))?;
        let mut chunks = Vec::new();
        for (state, digest) in states.into_iter().zip(digests) {
            if let Some(state) = state.filter(|state| state.segment == info.id) {
                chunks.push((state.slot, digest));
            }
        }
        Ok(chunks)
    }

    /// Removes a segment that is not live, and never will be, from the block index and the bucket.
    pub(crate) fn remove_segment(&self, id: SegmentId) -> Result<()> {
        self.open_segments.remove(&id);
        blocks::remove(&self.catalogue, id)?;
        self.bucket.remove(id)
    }
}

impl Catalogue {
    /// Returns true if the catalogue lists a segment as live.
    pub(crate) fn has_segment(&self, id: SegmentId) -> Result<bool> {
        Ok(self.read_texts(&[rows::segment(id)])?.pop().flatten().is_some())
    }
}

impl Transaction<'_> {
    /// Makes a segment live, and returns the number of chunks that now point to it.
    ///
    /// The segment takes over the chunks of the `replaced` segments. If it replaces none, it gets the chunks that the
    /// store lacks.
    pub(crate) fn publish_segment(&mut self, segment: &NewSegment, replaced: &[SegmentId]) -> Result<usize> {
        let SegmentInfo { id, is_small: is_pending, .. } = segment.info;
        let mut chunks = Vec::new();
        self.prefetch(segment.segment.digests().map(rows::chunk))?;
        for (slot, digest) in (0..).zip(segment.segment.digests()) {
            let uses = match self.get::<ChunkState>(&rows::chunk(digest))? {
                Some(chunk) if replaced.contains(&chunk.segment) => chunk.uses,
                None if replaced.is_empty() => 0,
                _ => continue,
            };
            self.put(rows::chunk(digest), &ChunkState { segment: id, slot, uses });
            chunks.push((digest.to_bytes(), slot));
        }
        let (born, count) = (self.state.commit, chunks.len());
        self.put(rows::segment(id), &SegmentState { born, is_pending, chunks: count });
        if count < segment.segment.digests().count() {
            self.put(format!("{}{id}", rows::WITH_DEAD_CHUNKS), &id);
        }
        self.state.pending_writes += u64::from(is_pending);
        self.actions.push(versions::begin_segment(
            &self.catalogue.versions,
            born,
            &SegmentVersion {
                meta: SegmentMeta {
                    info: segment.info,
                    checksum: segment.checksum,
                    blocks: segment.segment.block_count(),
                },
                chunks,
            },
        )?);
        Ok(count)
    }

    /// Notes a segment with chunks that no record uses yet, so that a sweep can drop them if their upload never
    /// finishes.
    pub(crate) fn note_unused_chunks(&mut self, segment: &NewSegment) -> Result<()> {
        let id = segment.info.id;
        let chunks: Vec<ChunkState> = self.get_all(segment.segment.digests().map(rows::chunk))?;
        if chunks.iter().any(|chunk| chunk.segment == id && chunk.uses == 0) {
            self.put(format!("{}{id}", rows::WITH_UNUSED_CHUNKS), &id);
        }
        Ok(())
    }

    /// Fails if a new segment is so old that a sweep may have deleted its object as garbage.
    pub(crate) fn ensure_unswept(&self, segment: &NewSegment) -> Result<()> {
        if millisecond_of(segment.info.id) < self.state.horizon.millisecond {
            let why = "a write took longer than cluster.sweep_interval, or the daemons' clocks differ by that much";
            return Err(StoreError::Unavailable(why.to_owned()));
        }
        Ok(())
    }

    /// Replaces segments after a compaction or a purge. Fails with [`StoreError::Outdated`] if an old segment is gone,
    /// or has a live chunk that the new ones lack.
    pub(crate) fn replace_segments(&mut self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        let states: Vec<SegmentState> = self.get_all(old.iter().copied().map(rows::segment))?;
        let mut moved = 0;
        for segment in new {
            self.ensure_unswept(segment)?;
            moved += self.publish_segment(segment, old)?;
            self.note_unused_chunks(segment)?;
        }
        if states.len() != old.len() || moved != states.iter().map(|state| state.chunks).sum::<usize>() {
            return Err(StoreError::Outdated);
        }
        for (&id, state) in old.iter().zip(states) {
            self.set(rows::segment(id), None);
            self.set(format!("{}{id}", rows::WITH_DEAD_CHUNKS), None);
            self.set(format!("{}{id}", rows::WITH_UNUSED_CHUNKS), None);
            self.state.pending_writes -= u64::from(state.is_pending);
            self.actions.push(versions::end(&self.catalogue.versions, id, state.born, self.state.commit));
        }
        Ok(())
    }
}

impl Blob for Object {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if self.bucket.read_at(self.id, self.size, offset, buffer)? {
            Ok(())
        } else if self.catalogue.has_segment(self.id)? {
            Err(StoreError::Damaged("its object is missing".to_owned()))
        } else {
            Err(StoreError::Unavailable("a deletion moved some logs meanwhile".to_owned()))
        }
    }
}
