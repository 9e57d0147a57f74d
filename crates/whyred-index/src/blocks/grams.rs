//! Says what the block index stores about a text: terms for its trigrams, and a Bloom filter of its long grams.

use whyred_store::{LONG_GRAM_BYTES, long_gram_hashes};

const LONG_GRAM_HASHES: usize = 1 << 16;
/// A block's Bloom filter has this many bits for every two long grams, which sets about half of its bits.
const BITS_PER_PAIR: usize = 3;
/// Trigrams are hashed to this few terms, because a term takes more space in tantivy's dictionary than several
/// postings.
pub(crate) const TERMS: usize = 1 << 14;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Returns the index term that a trigram is hashed to.
pub(crate) fn term_of(trigram: u32) -> u16 {
    (u64::from(trigram).wrapping_mul(MULTIPLIER) >> (64 - TERMS.ilog2())) as u16
}

/// Returns the hashes of the long grams in `text`.
pub(crate) fn long_grams(text: &[u8]) -> Vec<usize> {
    long_gram_hashes(&mut text.to_vec(), LONG_GRAM_HASHES).filter(|&hash| hash < LONG_GRAM_HASHES).collect()
}

/// Returns a Bloom filter of the long grams in `text`. It overwrites `text` as scratch space.
pub(crate) fn filter_of(text: &mut Vec<u8>) -> Vec<u8> {
    let mut present = vec![0u8; LONG_GRAM_HASHES + 1];
    long_gram_hashes(text, LONG_GRAM_HASHES).for_each(|hash| present[hash] = 1);
    present.truncate(LONG_GRAM_HASHES);
    let count: u32 = present.iter().map(|&one| u32::from(one)).sum();
    let mut filter = vec![0; (count as usize * BITS_PER_PAIR / 16 + 1).min(LONG_GRAM_HASHES / 8)];
    for (eighth, &ones) in present.as_chunks().0.iter().enumerate() {
        let mut ones = u64::from_le_bytes(ones);
        while ones != 0 {
            let (byte, bit) = bit_position(&filter, eighth * 8 + ones.trailing_zeros() as usize / 8);
            filter[byte] |= bit;
            ones &= ones - 1;
        }
    }
    filter
}

/// Returns false if the filter's block certainly lacks the long gram with this hash.
pub(crate) fn may_hold(filter: &[u8], hash: usize) -> bool {
    let (byte, bit) = bit_position(filter, hash);
    filter[byte] & bit != 0
}

/// Returns the index of the filter's byte for a hash, and the mask of its bit.
fn bit_position(filter: &[u8], hash: usize) -> (usize, u8) {
    let bit = hash * filter.len() * 8 / LONG_GRAM_HASHES;
    (bit / 8, 1 << (bit % 8))
}

/// Copies `text` to `out` without most of the prefix that each line shares with the previous one. Such a prefix adds no
/// new gram.
pub(crate) fn drop_shared_prefixes(text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let mut previous: &[u8] = &[];
    for line in whyred_model::line::split(text) {
        let words = previous.as_chunks::<8>().0.iter().zip(line.as_chunks().0);
        let shared = 8 * words.take_while(|(one, other)| one == other).count();
        out.extend_from_slice(&line[shared.saturating_sub(LONG_GRAM_BYTES - 1)..]);
        previous = line;
    }
}
