//! Extracts the n-grams of case-folded text, from which each backend builds its block index.
//!
//! Trigrams find short words and numbers. But most blocks have all the trigrams of a phrase of common words, and only
//! the long grams tell those blocks apart. Long grams with a digit are left out, since numbers would make nearly every
//! one unique.

/// The length of a long gram.
pub const LONG_GRAM_BYTES: usize = 6;
const TRIGRAMS: usize = 1 << 24;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// A byte with this bit set is part of no long gram. All non-ASCII bytes have it, and digits and line feeds are
/// replaced by it.
const EXCLUDED: u8 = 0x80;

/// Returns the hash of the long gram at each position of `text`, which is below `hashes`, or `hashes` itself where
/// there is no long gram. `hashes` must be a power of two. This overwrites `text`.
#[inline]
pub fn long_gram_hashes(text: &mut Vec<u8>, hashes: usize) -> impl Iterator<Item = usize> {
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

/// Returns every trigram of `text` in order, each packed into the low three bytes of a number.
#[inline]
pub fn trigrams(text: &[u8]) -> impl Iterator<Item = u32> {
    text.array_windows().map(|&[first, second, third]| u32::from_le_bytes([first, second, third, 0]))
}

/// Finds the distinct trigrams of texts. Reuse it, since it allocates a bitmap of 2 MiB.
pub struct DistinctTrigrams {
    /// A bit for each possible trigram. All bits are clear between calls.
    seen: Box<[u64; TRIGRAMS / 64]>,
}

impl Default for DistinctTrigrams {
    fn default() -> Self {
        Self { seen: vec![0; TRIGRAMS / 64].try_into().expect("it has that length") }
    }
}

impl DistinctTrigrams {
    /// Returns each trigram of `text` once, except those that contain a line feed.
    pub fn of(&mut self, text: &[u8]) -> Vec<u32> {
        let mut found = Vec::new();
        for trigram in trigrams(text) {
            let (word, bit) = (&mut self.seen[trigram as usize / 64], 1 << (trigram % 64));
            if *word & bit == 0 {
                *word |= bit;
                found.push(trigram);
            }
        }
        found.iter().for_each(|&trigram| self.seen[trigram as usize / 64] = 0);
        found.retain(|trigram| !trigram.to_le_bytes().contains(&b'\n'));
        found
    }
}
