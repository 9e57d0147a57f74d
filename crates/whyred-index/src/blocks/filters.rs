//! The Bloom filters of a segment: one of long grams for each block, and one of word pairs for all blocks together.
//!
//! ```text
//! header | CRC-32 | stripe | CRC-32 | stripe | CRC-32 | …
//! ```
//!
//! A hash picks a stripe, which holds that part of the segment's filter and then of every block's. So looking a gram up
//! in all blocks reads and verifies one stripe. The header is in postcard's encoding.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use tantivy::directory::OwnedBytes;
use whyred_store::{Result, StoreError};

use super::grams::{Grams, HASHES, MULTIPLIER};

const STRIPES: usize = 128;
const HASHES_PER_STRIPE: usize = HASHES / STRIPES;
/// A block's filter has this many bits for every two long grams, which sets about half of its bits.
const BITS_PER_TWO_GRAMS: usize = 3;
/// With these, about one of eighteen absent word pairs passes the segment's filter.
const BITS_PER_WORD_PAIR: usize = 6;
const PROBES_PER_WORD_PAIR: u64 = 4;
const CHECKSUM_BYTES: usize = size_of::<u32>();

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    /// The size of the segment's file, by which the filters of another segment are recognised.
    segment_size: u64,
    /// The number of bytes that the word pairs have in each stripe.
    pairs_width: u32,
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
    /// Returns the content of the file for these blocks, which have the word pairs with these hashes.
    pub(super) fn encode(blocks: &[Grams], pairs: &[u32], segment_size: u64) -> Vec<u8> {
        let width = |block: &Grams| (block.long_grams.len() * BITS_PER_TWO_GRAMS).div_ceil(2 * 8 * STRIPES);
        let widths = Vec::from_iter(blocks.iter().map(|block| width(block).clamp(1, HASHES_PER_STRIPE / 8) as u8));
        let pairs_width = (pairs.len() * BITS_PER_WORD_PAIR / (8 * STRIPES) + 1) as u32;
        let starts = starts(pairs_width, &widths);
        let mut stripes = vec![vec![0u8; starts[blocks.len()] as usize]; STRIPES];
        for (block, &part) in blocks.iter().zip(starts.array_windows()) {
            for &hash in &block.long_grams {
                let (byte, bit) = bit_of(hash, part);
                stripes[stripe_of(hash)][byte] |= bit;
            }
        }
        for &hash in pairs {
            for (byte, bit) in bits_of_pair(hash, pairs_width) {
                stripes[hash as usize % STRIPES][byte] |= bit;
            }
        }
        let header = postcard::to_stdvec(&Header { segment_size, pairs_width, widths: &widths })
            .expect("a header is plain data");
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
        let starts = starts(header.pairs_width, header.widths);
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
        let stripe = self.stripe(stripe_of(hash))?;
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

    /// Returns false if the segment certainly lacks the word pair with this hash.
    pub(super) fn may_have_pair(&self, hash: u32) -> Result<bool> {
        let stripe = self.stripe(hash as usize % STRIPES)?;
        Ok(bits_of_pair(hash, self.starts[0]).all(|(byte, bit)| stripe[byte] & bit != 0))
    }

    /// Returns a stripe, after verifying it if it has not been read before.
    fn stripe(&self, number: usize) -> Result<&[u8]> {
        let stripe_bytes = self.stripes.len() / STRIPES;
        let stripe = &self.stripes[number * stripe_bytes..][..stripe_bytes];
        if !self.is_verified[number].load(Ordering::Relaxed) {
            if !is_sound(stripe) {
                return Err(damaged());
            }
            self.is_verified[number].store(true, Ordering::Relaxed);
        }
        Ok(stripe)
    }
}

/// Returns where each block starts within a stripe, and then where the last one ends.
fn starts(pairs_width: u32, widths: &[u8]) -> Vec<u32> {
    let ends = widths.iter().scan(pairs_width, |end, &width| {
        *end = end.wrapping_add(width.into());
        Some(*end)
    });
    [pairs_width].into_iter().chain(ends).collect()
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

/// Returns the bytes of a stripe that have the bits of a word pair, each with the mask of its bit.
fn bits_of_pair(hash: u32, width: u32) -> impl Iterator<Item = (usize, u8)> {
    // Each probe adds the high half of the product to the low half once more (double hashing).
    let product = u64::from(hash).wrapping_mul(MULTIPLIER);
    (0..PROBES_PER_WORD_PAIR).map(move |probe| {
        let fraction = product.wrapping_add(probe * (product >> 32)) & u64::from(u32::MAX);
        let bit = (fraction * u64::from(width)) >> (u32::BITS - 3);
        ((bit / 8) as usize, 1 << (bit % 8))
    })
}

/// Returns true if `part` ends with the checksum of the rest.
fn is_sound(part: &[u8]) -> bool {
    part.split_last_chunk().is_some_and(|(content, stored)| crc32fast::hash(content).to_le_bytes() == *stored)
}

fn damaged() -> StoreError {
    StoreError::Damaged("the index's filters fail their checksum, or are another segment's".to_owned())
}
