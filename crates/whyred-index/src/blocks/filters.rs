//! A Bloom filter of long grams for each block of a segment, stored so that a search reads only a small part.
//!
//! ```text
//! header | CRC-32 | stripe | CRC-32 | stripe | CRC-32 | …
//! ```
//!
//! The high bits of a gram's hash pick a stripe, which holds that part of every block's filter. So looking a gram up in
//! all blocks reads and verifies one stripe. The header is in postcard's encoding.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tantivy::directory::OwnedBytes;
use whyred_store::{Result, StoreError};

use super::grams::{Grams, HASHES};

const STRIPES: usize = 128;
const HASHES_PER_STRIPE: usize = HASHES / STRIPES;
/// A filter has this many bits for every two long grams, which sets about half of its bits.
const BITS_PER_PAIR: usize = 3;
const CHECKSUM_BYTES: usize = size_of::<u32>();

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    /// The size of the segment's file, by which the filters of another segment are recognised.
    segment_size: u64,
    /// The number of bytes that each block has in each stripe.
    widths: &'a [u8],
}

/// The open filters of one segment.
pub(super) struct Filters {
    /// Where each block's part starts within a stripe, and then where the last one ends.
    starts: Vec<u32>,
    stripes: OwnedBytes,
    is_verified: [AtomicBool; STRIPES],
}

impl Filters {
    /// Returns the content of the file for these blocks.
    pub(super) fn encode(blocks: &[Grams], segment_size: u64) -> Vec<u8> {
        let width = |block: &Grams| (block.long_grams.len() * BITS_PER_PAIR).div_ceil(2 * 8 * STRIPES);
        let widths = Vec::from_iter(blocks.iter().map(|block| width(block).clamp(1, HASHES_PER_STRIPE / 8) as u8));
        let starts = starts(&widths);
        let mut stripes = vec![vec![0u8; starts[blocks.len()] as usize]; STRIPES];
        for (block, &part) in blocks.iter().zip(starts.array_windows()) {
            for &hash in &block.long_grams {
                let (byte, bit) = bit_of(hash, part);
                stripes[stripe_of(hash)][byte] |= bit;
            }
        }
        let header = postcard::to_stdvec(&Header { segment_size, widths: &widths }).expect("a header is plain data");
        let mut file = Vec::new();
        for part in [header].into_iter().chain(stripes) {
            file.extend(&part);
            file.extend(crc32fast::hash(&part).to_le_bytes());
        }
        file
    }

    /// Reads and verifies the header of a file, and nothing else.
    pub(super) fn open(file: OwnedBytes, segment_size: u64) -> Result<Self> {
        let (header, rest) = postcard::take_from_bytes::<Header<'_>>(&file).map_err(|_| damaged())?;
        let header_end = file.len() - rest.len() + CHECKSUM_BYTES;
        let starts = starts(header.widths);
        let stripe_bytes = starts[header.widths.len()] as usize + CHECKSUM_BYTES;
        let has_right_size = file.len() == header_end + STRIPES * stripe_bytes;
        if !has_right_size || !is_sound(&file[..header_end]) || header.segment_size != segment_size {
            return Err(damaged());
        }
        Ok(Self {
            starts,
            stripes: file.slice(header_end..file.len()),
            is_verified: [const { AtomicBool::new(false) }; _],
        })
    }

    pub(super) fn block_count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    /// Drops the blocks that certainly lack the long gram with this hash.
    pub(super) fn narrow(&self, blocks: &mut Vec<u32>, hash: u16) -> Result<()> {
        let stripe_bytes = self.stripes.len() / STRIPES;
        let stripe = &self.stripes[stripe_of(hash) * stripe_bytes..][..stripe_bytes];
        let is_verified = &self.is_verified[stripe_of(hash)];
        if !is_verified.load(Ordering::Relaxed) {
            if !is_sound(stripe) {
                return Err(damaged());
            }
            is_verified.store(true, Ordering::Relaxed);
        }
        // About every other block stays, so a branch for each would mostly be guessed wrong.
        let mut kept = 0;
        for index in 0..blocks.len() {
            let block = blocks[index];
            let (byte, bit) = bit_of(hash, [block, block + 1].map(|block| self.starts[block as usize]));
            blocks[kept] = block;
            kept += usize::from(stripe[byte] & bit != 0);
        }
        blocks.truncate(kept);
        Ok(())
    }
}

/// Returns the sum of the widths before each block, and then that of all.
fn starts(widths: &[u8]) -> Vec<u32> {
    let ends = widths.iter().scan(0u32, |end, &width| {
        *end = end.wrapping_add(width.into());
        Some(*end)
    });
    [0].into_iter().chain(ends).collect()
}

fn stripe_of(hash: u16) -> usize {
    usize::from(hash) / HASHES_PER_STRIPE
}

/// Returns the byte of a stripe that has a hash's bit, and the mask of that bit. The block has the bytes from `start`
/// to `end` in each stripe.
#[inline]
fn bit_of(hash: u16, [start, end]: [u32; 2]) -> (usize, u8) {
    let bit = usize::from(hash) % HASHES_PER_STRIPE * (end - start) as usize * 8 / HASHES_PER_STRIPE;
    (start as usize + bit / 8, 1 << (bit % 8))
}

/// Returns true if `part` ends with the checksum of the rest.
fn is_sound(part: &[u8]) -> bool {
    part.split_last_chunk().is_some_and(|(content, stored)| crc32fast::hash(content).to_le_bytes() == *stored)
}

fn damaged() -> StoreError {
    StoreError::Damaged("the index's filters fail their checksum, or are another segment's".to_owned())
}
