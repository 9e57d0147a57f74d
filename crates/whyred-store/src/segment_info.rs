//! What a catalogue knows of a segment, and a segment that is about to be committed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use whyred_model::Digest;

use crate::error::Result;
use crate::segment::{Cache, Segment};

/// Names a segment within its store. A later segment has a higher id.
pub type SegmentId = u64;

/// A segment below this raw size is a small write. It gets no block index, and searches scan it.
pub const SMALL_WRITE: u64 = 4 << 20;

/// Where a chunk of log text is stored.
#[derive(Clone, Copy, Debug)]
pub struct ChunkPlace {
    pub segment: SegmentId,
    /// The chunk's position among the chunks of its segment.
    pub slot: u32,
}

/// A segment's entry in the catalogue.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentInfo {
    pub id: SegmentId,
    /// The size of the segment's chunks as raw log.
    pub raw_size: u64,
    /// The bytes that the segment takes in the store.
    pub size: u64,
    /// The segment is a small write, which has no block index and waits to be compacted.
    pub is_small: bool,
    /// See [`Segment::is_large`].
    pub is_large: bool,
}

/// A segment that no commit has published yet.
pub struct NewSegment {
    pub info: SegmentInfo,
    pub bytes: Arc<Vec<u8>>,
    /// The CRC-32 of `bytes`.
    pub checksum: u32,
    /// The segment, read from `bytes`.
    pub segment: Segment,
}

impl NewSegment {
    /// Gives an id to the bytes of a segment. Below `min_indexed_size` of raw log, the segment is a small write.
    pub fn new(id: SegmentId, bytes: Vec<u8>, min_indexed_size: u64, cache: Arc<Cache>) -> Result<Self> {
        let bytes = Arc::new(bytes);
        let segment = Segment::open(format!("segment {id}"), Box::new(bytes.clone()), cache)?;
        let info = SegmentInfo {
            id,
            raw_size: segment.raw_size(),
            size: bytes.len() as u64,
            is_small: segment.raw_size() < min_indexed_size,
            is_large: segment.is_large(),
        };
        Ok(Self { info, checksum: crc32fast::hash(&bytes), bytes, segment })
    }

    /// Reads a chunk from the first of these segments that has it. Returns None if none has it.
    pub fn read_chunk<'a>(segments: impl IntoIterator<Item = &'a Self>, digest: Digest) -> Option<Result<Vec<u8>>> {
        segments.into_iter().find_map(|new| {
            let slot = new.segment.digests().position(|known| known == digest)?;
            Some(new.segment.raw_chunk(slot as u32))
        })
    }
}
