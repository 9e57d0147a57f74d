//! Extracts what the block index stores about a text: the hashes of its trigrams, its long grams and its word pairs.
//!
//! Trigrams find short words and numbers. But most blocks have all the trigrams of a phrase of common words, and only
//! the long grams tell those blocks apart. Numbers would make nearly every long gram unique, so of those with a digit
//! only a sample counts. A text picks the same sample wherever it stands, which is enough to find a hash or a version.
//!
//! A word pair is the end of one word, a space and the start of the next. Word pairs are kept for the whole segment,
//! and rule it out for a phrase whose words it has but not side by side.

use std::sync::atomic::{AtomicU64, Ordering};

use whyred_model::{fold_into, line};

use super::spacing::single_spaced;

/// The number of values that a gram's hash can have.
pub(super) const HASHES: usize = 1 << u16::BITS;
const LONG_GRAM_BYTES: usize = 5;
/// A long gram with a digit, a control character or a letter beyond ASCII counts if these bits of its product are 0.
const SAMPLE_BITS: u64 = 0b11 << 40;
/// A word pair has this many bytes, of which the one at [`SPACE_IN_PAIR`] is its space.
const PAIR_BYTES: usize = size_of::<u64>();
const SPACE_IN_PAIR: usize = 4;
const PAIR_HASH_BITS: u32 = 24;
pub(super) const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The distinct hashes of the grams of one block, each list in ascending order.
pub(super) struct Grams {
    pub(super) trigrams: Vec<u16>,
    pub(super) long_grams: Vec<u16>,
}

/// The hashes of the word pairs of a segment, as a bit for each. Several threads can add to it at once.
pub(super) struct WordPairs(Vec<AtomicU64>);

/// Extracts the grams of blocks, and reuses its buffers.
#[derive(Default)]
pub(super) struct Extractor {
    spaced: Vec<u8>,
    text: Vec<u8>,
}

impl Extractor {
    /// Returns the grams of a block, and adds its word pairs to `pairs`.
    pub(super) fn grams_of(&mut self, block: &str, pairs: &WordPairs) -> Grams {
        fold_into(block, &mut self.text);
        single_spaced(&self.text, &mut self.spaced);
        drop_shared_prefixes(&self.spaced, &mut self.text);
        word_pairs(&self.text).for_each(|hash| pairs.insert(hash));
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

impl Default for WordPairs {
    fn default() -> Self {
        Self((0..(1 << PAIR_HASH_BITS) / 64).map(|_| AtomicU64::new(0)).collect())
    }
}

impl WordPairs {
    fn insert(&self, hash: u32) {
        let (word, bit) = (&self.0[hash as usize / 64], 1 << (hash % 64));
        // Most pairs are known already, and reading is much cheaper than an atomic write.
        if word.load(Ordering::Relaxed) & bit == 0 {
            word.fetch_or(bit, Ordering::Relaxed);
        }
    }

    pub(super) fn into_hashes(self) -> Vec<u32> {
        let words = (0..).step_by(64).zip(self.0.into_iter().map(AtomicU64::into_inner));
        words.flat_map(|(start, bits)| ones(bits).map(move |bit| start + bit)).collect()
    }
}

/// Returns the hash of each word pair of a case-folded and single-spaced text. A pair with a digit is left out.
pub(super) fn word_pairs(text: &[u8]) -> impl Iterator<Item = u32> {
    let from_first_space = text.get(SPACE_IN_PAIR..).unwrap_or_default();
    let pairs =
        memchr::memchr_iter(b' ', from_first_space).filter_map(|start| text[start..].first_chunk::<PAIR_BYTES>());
    let plain = pairs.map(|&pair| u64::from_le_bytes(pair)).filter(|&pair| odd_bytes(pair) == 0);
    plain.map(|pair| ((pair ^ pair >> 29).wrapping_mul(MULTIPLIER) >> (u64::BITS - PAIR_HASH_BITS)) as u32)
}

/// Returns the hash of each trigram of a case-folded and single-spaced text.
pub(super) fn trigrams(text: &[u8]) -> impl Iterator<Item = u16> {
    text.windows(3).map(|gram| trigram_hash(word_of(gram)))
}

/// Returns the hash of each long gram of a case-folded and single-spaced text that counts.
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

/// Hashes the lowest five bytes of a word, and says whether that gram counts.
#[inline]
fn long_gram_hash(word: u64) -> (u16, bool) {
    const MASK: u64 = (1 << (8 * LONG_GRAM_BYTES)) - 1;
    let (gram, is_plain) = (word & MASK, odd_bytes(word) & MASK == 0);
    let product = (gram ^ gram << 19).wrapping_mul(MULTIPLIER);
    ((product >> 48) as u16, is_plain | (product & SAMPLE_BITS == 0))
}

/// Marks the first byte of a word that is a digit, a control character or beyond ASCII. In the result, that byte is the
/// first that is not 0.
#[inline]
fn odd_bytes(word: u64) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    let below = |bytes: u64, limit: u8| bytes.wrapping_sub(ONES * u64::from(limit)) & !bytes;
    (below(word ^ (ONES * u64::from(b'0')), 10) | below(word, b' ') | word) & (ONES * 0x80)
}

/// Iterates over the positions of the bits that are set.
fn ones(mut bits: u64) -> impl Iterator<Item = u32> {
    (0..bits.count_ones()).map(move |_| {
        let position = bits.trailing_zeros();
        bits &= bits - 1;
        position
    })
}

/// Returns the positions of the bytes that are 1. All others must be 0.
fn listed(flags: &[u8]) -> Vec<u16> {
    let mut positions = Vec::with_capacity(flags.iter().map(|&flag| u32::from(flag)).sum::<u32>() as usize);
    for (start, group) in (0..).step_by(64).zip(flags.as_chunks::<64>().0) {
        // The multiplication gathers the lowest bits of eight bytes in the highest byte.
        let gathered = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let bits = group.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gathered(eight));
        positions.extend(ones(bits).map(|bit| (start + bit) as u16));
    }
    positions
}

/// Copies `text` to `out` without most of the prefix that each line shares with the previous one. Such a prefix adds no
/// new gram or word pair.
fn drop_shared_prefixes(text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let mut previous: &[u8] = &[];
    for line in line::split(text) {
        let words = previous.as_chunks::<8>().0.iter().zip(line.as_chunks().0);
        let shared = 8 * words.take_while(|(one, other)| one == other).count();
        out.extend_from_slice(&line[shared.saturating_sub(PAIR_BYTES - 1)..]);
        previous = line;
    }
}
