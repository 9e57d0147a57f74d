//! Extracts what the block index stores about a text: its trigrams, and hashes of its 6-byte n-grams, the long grams.
//!
//! Trigrams find short words and numbers. But most blocks have all the trigrams of a phrase of common words, and only
//! the long grams tell those blocks apart. Long grams with a digit are left out, since numbers would make nearly every
//! one unique.

const LONG_GRAM_BYTES: usize = 6;
const LONG_GRAM_HASHES: usize = 1 << 16;
/// A block's Bloom filter has this many bits for every two long grams, which sets about half of its bits.
const BITS_PER_PAIR: usize = 3;
/// Trigrams are hashed to this few terms, because a term takes more space in tantivy's dictionary than several
/// postings.
pub(crate) const TERMS: usize = 1 << 14;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// A byte with this bit set is part of no long gram. All non-ASCII bytes have it, and digits and line feeds are
/// replaced by it.
const EXCLUDED: u8 = 0x80;

/// Returns the index term that a trigram is hashed to.
pub(crate) fn term_of(trigram: u32) -> u16 {
    (u64::from(trigram).wrapping_mul(MULTIPLIER) >> (64 - TERMS.ilog2())) as u16
}

/// Returns the hashes of the long grams in `text`.
pub(crate) fn long_grams(text: &[u8]) -> Vec<usize> {
    hashes(&mut text.to_vec()).filter(|&hash| hash < LONG_GRAM_HASHES).collect()
}

/// Returns a Bloom filter of the long grams in `text`. It overwrites `text` as scratch space.
pub(crate) fn filter_of(text: &mut Vec<u8>) -> Vec<u8> {
    let mut present = vec![0u8; LONG_GRAM_HASHES + 1];
    hashes(text).for_each(|hash| present[hash] = 1);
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

/// Returns the hash of the long gram at each position of `text`, or [`LONG_GRAM_HASHES`] where there is none. It
/// overwrites `text`.
fn hashes(text: &mut Vec<u8>) -> impl Iterator<Item = usize> {
    const SPARE_BYTES: usize = size_of::<u64>() - LONG_GRAM_BYTES;
    let is_excluded = |byte: u8| byte.is_ascii_digit() | (byte == b'\n');
    text.iter_mut().for_each(|byte| *byte = if is_excluded(*byte) { EXCLUDED } else { *byte });
    text.extend([0; SPARE_BYTES]);
    text.array_windows().map(|&window| {
        let gram = u64::from_le_bytes(window) << (8 * SPARE_BYTES);
        let hash = gram.wrapping_mul(MULTIPLIER) >> (64 - LONG_GRAM_HASHES.ilog2());
        std::hint::select_unpredictable(gram & u64::from_le_bytes([EXCLUDED; 8]) == 0, hash as usize, LONG_GRAM_HASHES)
    })
}
