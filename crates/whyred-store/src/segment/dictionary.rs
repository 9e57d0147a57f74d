//! Builds a segment's zstd dictionary from samples of its text, so that text which many blocks share is stored once.
//!
//! zstd's own trainer does no better on logs, and takes as long as the compression itself.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::lines::OpenBlock;

const MIN_BLOCKS: usize = 8;
const MAX_BYTES: usize = 1 << 20;
const SAMPLE_BYTES: usize = 512;
const SAMPLE_DISTANCE: usize = 24 << 10;
const GRAM_BYTES: usize = 6;
/// A sample is taken if it has this many n-grams that no earlier sample has. N-grams with digits seldom recur, and do
/// not count.
const MIN_NEW_GRAMS: usize = 80;
const TABLE_SIZE: usize = 1 << 21;

/// Returns the dictionary for these blocks. It is empty if there are too few blocks to profit from one.
pub(super) fn sample(blocks: &[OpenBlock]) -> String {
    let mut dictionary = String::new();
    if blocks.len() < MIN_BLOCKS {
        return dictionary;
    }
    let (mut seen, mut new) = (vec![false; TABLE_SIZE], Vec::new());
    for text in blocks.iter().map(|block| &block.text) {
        for start in (SAMPLE_DISTANCE / 2..text.len()).step_by(SAMPLE_DISTANCE) {
            let sample = &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + SAMPLE_BYTES)];
            let grams = sample.as_bytes().split(u8::is_ascii_digit).flat_map(|words| words.windows(GRAM_BYTES));
            let slots = grams.map(|gram| FixedState::default().hash_one(gram) as usize % TABLE_SIZE);
            new.clear();
            for slot in slots {
                if !seen[slot] {
                    seen[slot] = true;
                    new.push(slot);
                }
            }
            if new.len() >= MIN_NEW_GRAMS && dictionary.len() + sample.len() <= MAX_BYTES {
                dictionary.push_str(sample);
            } else {
                new.iter().for_each(|&slot| seen[slot] = false);
            }
        }
    }
    dictionary
}
