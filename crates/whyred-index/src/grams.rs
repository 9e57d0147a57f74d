//! What the index knows of a text: its trigrams, and hashes of its longer grams.
//!
//! Trigrams serve short words and numbers. But most blocks have all the trigrams of a phrase of common words, and only
//! the long grams tell them apart. Those with a digit are left out, as numbers would make nearly each one new.

const LONG_GRAM_BYTES: usize = 6;
const LONG_GRAM_HASHES: usize = 1 << 16;
/// A block's filter has this many bits for each two of its long grams, which fill half of it.
const BITS_PER_PAIR: usize = 3;
/// Trigrams share so few terms because each takes more room in tantivy's dictionary than several postings.
pub(crate) const TERMS: usize = 1 << 14;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// It marks a byte that is part of no long gram, as it does all bytes beyond ASCII.
const EXCLUDED: u8 = 0x80;

pub(crate) fn term_of(trigram: u32) -> u16 {
    (u64::from(trigram).wrapping_mul(MULTIPLIER) >> (64 - TERMS.ilog2())) as u16
}

/// The hashes of the long grams in `text`.
pub(crate) fn long_grams(text: &[u8]) -> Vec<usize> {
    hashes(&mut text.to_vec()).filter(|&hash| hash < LONG_GRAM_HASHES).collect()
}

/// A Bloom filter of the long grams in `text`, which it spoils.
pub(crate) fn filter_of(text: &mut Vec<u8>) -> Vec<u8> {
    let mut present = vec![0u8; LONG_GRAM_HASHES + 1];
    hashes(text).for_each(|hash| present[hash] = 1);
    present.truncate(LONG_GRAM_HASHES);
    let count: u32 = present.iter().map(|&one| u32::from(one)).sum();
    let mut filter = vec![0; (count as usize * BITS_PER_PAIR / 16 + 1).min(LONG_GRAM_HASHES / 8)];
    for (eighth, &ones) in present.as_chunks().0.iter().enumerate() {
        let mut ones = u64::from_le_bytes(ones);
        while ones != 0 {
            let (byte, bit) = place(&filter, eighth * 8 + ones.trailing_zeros() as usize / 8);
            filter[byte] |= bit;
            ones &= ones - 1;
        }
    }
    filter
}

pub(crate) fn may_hold(filter: &[u8], hash: usize) -> bool {
    let (byte, bit) = place(filter, hash);
    filter[byte] & bit != 0
}

fn place(filter: &[u8], hash: usize) -> (usize, u8) {
    let bit = hash * filter.len() * 8 / LONG_GRAM_HASHES;
    (bit / 8, 1 << (bit % 8))
}

/// Lines often start as the one before does, which adds no gram. This gives them without most of that start.
pub(crate) fn abridge(text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let mut previous: &[u8] = &[];
    for line in whyred_model::line::split(text) {
        let words = previous.as_chunks::<8>().0.iter().zip(line.as_chunks().0);
        let shared = 8 * words.take_while(|(one, other)| one == other).count();
        out.extend_from_slice(&line[shared.saturating_sub(LONG_GRAM_BYTES - 1)..]);
        previous = line;
    }
}

/// For each place in `text`, the hash of the long gram there, or else [`LONG_GRAM_HASHES`].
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
