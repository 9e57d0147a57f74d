//! Notes which chunks of a segment have each of a few words that people search for and that most blocks hold.
//!
//! No index can rule out the blocks that have such a word. Without these sets, showing that a chunk lacks it would take
//! reading most of the segment.

use memchr::memmem::Finder;
use memchr::{memchr, memchr_iter};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use whyred_model::fold_for_needles;

use super::users::BlockUsers;

/// A segment names the words that it has sets for, so this list can change without a new layout.
const WORDS: [&str; 6] = ["error", "exception", "fail", "failed", "timeout", "warning"];

/// The slots of the chunks that hold each word, as a search finds it: in any case, and also within a longer word.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct CommonWords(Vec<(String, Vec<u8>)>);

/// Collects the chunks of each word, block by block.
pub(super) struct WordFinder {
    words: [(Finder<'static>, RoaringBitmap); WORDS.len()],
    folded: Vec<u8>,
}

impl CommonWords {
    /// Returns the slots of the chunks that hold a case-folded text, if it is one of the words.
    pub(super) fn users_of(&self, text: &[u8]) -> Option<RoaringBitmap> {
        let (_, bits) = self.0.iter().find(|(word, _)| word.as_bytes() == text)?;
        Some(RoaringBitmap::from_lsb0_bytes(0, bits))
    }
}

impl WordFinder {
    pub(super) fn new() -> Self {
        Self { words: WORDS.map(|word| (Finder::new(word), RoaringBitmap::new())), folded: Vec::new() }
    }

    /// Adds the users of those lines of a block that hold each word.
    pub(super) fn add_block(&mut self, text: &str, users: &BlockUsers) {
        self.folded.clear();
        fold_for_needles(WORDS.into_iter().map(str::as_bytes), text, &mut self.folded);
        for (finder, slots) in &mut self.words {
            *slots |= users.of_lines(lines_with(finder, &self.folded));
        }
    }

    pub(super) fn finish(self) -> CommonWords {
        let encode = |(word, (_, slots)): (&str, (_, RoaringBitmap))| {
            let mut bits = vec![0; slots.max().map_or(0, |last| last as usize / 8 + 1)];
            slots.iter().for_each(|slot| bits[slot as usize / 8] |= 1 << (slot % 8));
            (word.to_owned(), bits)
        };
        CommonWords(WORDS.into_iter().zip(self.words).map(encode).collect())
    }
}

/// Iterates over the indexes of the lines that hold a word. Each line of `text` must end in LF.
fn lines_with(finder: &Finder<'_>, mut text: &[u8]) -> impl Iterator<Item = u32> {
    let mut lines_before = 0;
    std::iter::from_fn(move || {
        let found = finder.find(text)?;
        let index = lines_before + memchr_iter(b'\n', &text[..found]).count() as u32;
        (text, lines_before) = (&text[found + memchr(b'\n', &text[found..])? + 1..], index + 1);
        Some(index)
    })
}
