//! Prepares a chunk for writing. This work needs no segment, so it can run on another thread.

use whyred_model::Digest;
use whyred_model::line::Lines;

use super::frames::CompressedFrame;
use super::prefixes::PrefixWriter;
use crate::Result;

/// A piece of one log, split into line bodies and compressed prefixes, and ready to be added to a segment.
pub struct Chunk {
    pub(super) digest: Digest,
    pub(super) raw_size: u64,
    pub(super) prefixes: [CompressedFrame; 3],
    bodies: Vec<u8>,
    ends: Vec<u32>,
}

impl Chunk {
    pub fn new(digest: Digest, lines: Lines<'_>) -> Result<Self> {
        let raw = lines.raw;
        let mut prefixes = PrefixWriter::default();
        let mut bodies = Vec::with_capacity(raw.len());
        let mut ends = Vec::new();
        lines.for_each(|parts| {
            prefixes.push(&parts);
            bodies.extend_from_slice(parts.body);
            ends.push(bodies.len() as u32);
        });
        let [shapes, classes, low_bits] = prefixes.finish()?.map(|part| CompressedFrame::new(&part));
        Ok(Self { digest, raw_size: raw.len() as u64, prefixes: [shapes?, classes?, low_bits?], bodies, ends })
    }

    pub(super) fn bodies(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [&0].into_iter().chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.bodies[start as usize..end as usize])
    }
}
