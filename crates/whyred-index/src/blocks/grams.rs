//! Extracts what the block index stores about a text: the hashes of its trigrams and of its long grams.
//!
//! Trigrams find short words and numbers. But most blocks have all the trigrams of a phrase of common words, and only
//! the long grams tell those blocks apart. Numbers would make nearly every long gram unique, so of those with a digit
//! only a sample counts. A text picks the same sample wherever it stands, which is enough to find a hash or a version.

use whyred_model::{fold_into, line};

/// The number of values that a gram's hash can have.
pub(super) const HASHES: usize = 1 << u16::BITS;
const LONG_GRAM_BYTES: usize = 6;
/// A long gram with a digit, a control character or a letter beyond ASCII counts if these bits of its product are 0.
const SAMPLE_BITS: u64 = 0b11 << 40;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The distinct hashes of the grams of one block, each list in ascending order.
pub(super) struct Grams {
    pub(super) trigrams: Vec<u16>,
    pub(super) long_grams: Vec<u16>,
}

/// Extracts the grams of blocks, and reuses its buffers.
#[derive(Default)]
pub(super) struct Extractor {
    folded: Vec<u8>,
    text: Vec<u8>,
}

impl Extractor {
    pub(super) fn grams_of(&mut self, block: &str) -> Grams {
        fold_into(block, &mut self.folded);
        drop_shared_prefixes(&self.folded, &mut self.text);
        // With this padding, every gram starts a whole word. The grams that reach into it do no harm.
        self.text.extend([b'\n'; size_of::<u64>()]);
        // A byte for each hash can be set without reading it first.
        let (mut has_trigram, mut has_long_gram) = ([0u8; HASHES], [0u8; HASHES + 1]);
        for &window in self.text.array_windows() {
            let word = u64::from_le_bytes(window);
            has_trigram[usize::from(trigram_hash(word))] = 1;
            let (hash, counts) = long_gram_hash(word);
            has_long_gram[std::hint::select_unpredictable(counts, hash.into(), HASHES)] = 1;
        }
        Grams { trigrams: listed(&has_trigram), long_grams: listed(&has_long_gram[..HASHES]) }
    }
}

/// Returns the hash of each trigram of a case-folded text.
pub(super) fn trigrams(text: &[u8]) -> impl Iterator<Item = u16> {
    text.windows(3).map(|gram| trigram_hash(word_of(gram)))
}

/// Returns the hash of each long gram of a case-folded text that counts.
pub(super) fn long_grams(text: &[u8]) -> impl Iterator<Item = u16> {
    let hashes = text.windows(LONG_GRAM_BYTES).map(|gram| long_gram_hash(word_of(gram)));
    hashes.filter_map(|(hash, counts)| counts.then_some(hash))
}

/// Packs up to eight bytes into a number, with the first byte lowest.
fn word_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Hashes the lowest three bytes of a word.
#[inline]
fn trigram_hash(word: u64) -> u16 {
    ((word & 0xff_ffff).wrapping_mul(MULTIPLIER) >> 48) as u16
}

/// Hashes the lowest six bytes of a word, and says whether that gram counts.
#[inline]
fn long_gram_hash(word: u64) -> (u16, bool) {
    const ONES: u64 = 0x0101_0101_0101;
    let gram = word & (ONES * 0xff);
    // The result has the highest bit of a byte set if the byte is below `limit`.
    let below = |bytes: u64, limit: u8| bytes.wrapping_sub(ONES * u64::from(limit)) & !bytes;
    let is_plain = (below(gram ^ (ONES * u64::from(b'0')), 10) | below(gram, b' ') | gram) & (ONES * 0x80) == 0;
    let product = (gram ^ gram << 19).wrapping_mul(MULTIPLIER);
    ((product >> 48) as u16, is_plain | (product & SAMPLE_BITS == 0))
}

/// Returns the positions of the bytes that are 1. All others must be 0.
fn listed(flags: &[u8]) -> Vec<u16> {
    let mut positions = Vec::with_capacity(flags.iter().map(|&flag| u32::from(flag)).sum::<u32>() as usize);
    for (start, group) in (0..).step_by(64).zip(flags.as_chunks::<64>().0) {
        // The multiplication gathers the lowest bits of eight bytes in the highest byte.
        let gathered = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let mut bits = group.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gathered(eight));
        while bits != 0 {
            positions.push((start + bits.trailing_zeros()) as u16);
            bits &= bits - 1;
        }
    }
    positions
}

/// Copies `text` to `out` without most of the prefix that each line shares with the previous one. Such a prefix adds no
/// new gram.
fn drop_shared_prefixes(text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let mut previous: &[u8] = &[];
    for line in line::split(text) {
        let words = previous.as_chunks::<8>().0.iter().zip(line.as_chunks().0);
        let shared = 8 * words.take_while(|(one, other)| one == other).count();
        out.extend_from_slice(&line[shared.saturating_sub(LONG_GRAM_BYTES - 1)..]);
        previous = line;
    }
}
