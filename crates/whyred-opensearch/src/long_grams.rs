//! Hashes the long grams of case-folded text. The hashes are part of a cluster's format.
//!
//! Most blocks have all the trigrams of a phrase of common words, and only the long grams tell those blocks apart. Long
//! grams with a digit are left out, since numbers would make nearly every one unique.

const LONG_GRAM_BYTES: usize = 6;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// A byte with this bit set is part of no long gram. All non-ASCII bytes have it, and digits and line feeds are
/// replaced by it.
const EXCLUDED: u8 = 0x80;

/// Returns the hash of the long gram at each position of `text`, which is below `hashes`, or `hashes` itself where
/// there is no long gram. `hashes` must be a power of two. This overwrites `text`.
#[inline]
pub(crate) fn long_gram_hashes(text: &mut Vec<u8>, hashes: usize) -> impl Iterator<Item = usize> {
    const SPARE_BYTES: usize = size_of::<u64>() - LONG_GRAM_BYTES;
    let is_excluded = |byte: u8| byte.is_ascii_digit() | (byte == b'\n');
    text.iter_mut().for_each(|byte| *byte = if is_excluded(*byte) { EXCLUDED } else { *byte });
    text.extend([0; SPARE_BYTES]);
    text.array_windows().map(move |&window| {
        let gram = u64::from_le_bytes(window) << (8 * SPARE_BYTES);
        let hash = gram.wrapping_mul(MULTIPLIER) >> (64 - hashes.ilog2());
        std::hint::select_unpredictable(gram & u64::from_le_bytes([EXCLUDED; 8]) == 0, hash as usize, hashes)
    })
}
