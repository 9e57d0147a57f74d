//! Finds a phrase in a line, whatever white space stands between its words.
//!
//! The line is copied with one space for each run of white space, and the copy is searched for the phrase. That takes
//! linear time even for a line that repeats the phrase's first words, which going from word to word would not.

use std::ops::Range;

use memchr::memmem::Finder;
use whyred_model::fold;

use super::bounds::Check;
use crate::Prefilter;

/// A long line is copied and searched in steps of this size, with a check between them.
const STEP_BYTES: usize = 1 << 16;

/// Searches case-folded lines for one phrase.
pub(super) struct PhraseFinder {
    /// Finds the phrase's folded words, joined by single spaces.
    finder: Finder<'static>,
}

/// The part of a line that is being searched, with one space for each run of white space.
#[derive(Default)]
struct SingleSpaced {
    text: Vec<u8>,
    /// For each byte of `text`, its offset in the line.
    origins: Vec<usize>,
}

impl PhraseFinder {
    /// Builds a finder for `phrase`, whose words must be joined by single spaces, with none at its ends.
    pub(super) fn new(phrase: &str) -> Self {
        Self { finder: Finder::new(&fold(phrase)).into_owned() }
    }

    pub(super) fn prefilter(&self) -> Prefilter {
        Prefilter::Phrase(self.finder.needle().to_vec())
    }

    /// Returns true if the folded line contains the phrase.
    pub(super) fn is_in<E>(&self, folded_line: &[u8], check: Check<'_, E>) -> Result<bool, E> {
        // Most lines that hold the phrase have single spaces already, and need no copy.
        Ok(self.finder.find(folded_line).is_some() || !self.ranges(folded_line, 1, check)?.is_empty())
    }

    /// Returns the byte ranges of the phrase's first `limit` occurrences in a folded line.
    pub(super) fn ranges<E>(
        &self,
        folded_line: &[u8],
        limit: usize,
        check: Check<'_, E>,
    ) -> Result<Vec<Range<usize>>, E> {
        let length = self.finder.needle().len();
        let mut window = SingleSpaced::default();
        let mut ranges = Vec::new();
        let mut copied = 0;
        while copied < folded_line.len() && ranges.len() < limit {
            if copied > 0 {
                check()?;
            }
            // A step may end within a letter, which is then left for the next one.
            let end = folded_line.len().min(copied + STEP_BYTES.max(length));
            let step = folded_line[copied..end].utf8_chunks().next().map_or("", |chunk| chunk.valid());
            window.push(step, copied);
            copied += step.len().max(1);

            // A match may start in the last bytes of this step and end in the next.
            let mut done = window.text.len().saturating_sub(length);
            for start in self.finder.find_iter(&window.text).take(limit - ranges.len()) {
                ranges.push(window.origins[start]..window.origins[start + length - 1] + 1);
                done = done.max(start + length);
            }
            window.text.drain(..done);
            window.origins.drain(..done);
        }
        Ok(ranges)
    }
}

impl SingleSpaced {
    /// Appends `step`, which starts at `start` in the line.
    fn push(&mut self, step: &str, start: usize) {
        self.text.reserve(step.len());
        self.origins.reserve(step.len());
        for (offset, letter) in step.char_indices() {
            if !letter.is_whitespace() {
                for index in offset..offset + letter.len_utf8() {
                    self.text.push(step.as_bytes()[index]);
                    self.origins.push(start + index);
                }
            } else if self.text.last() != Some(&b' ') {
                self.text.push(b' ');
                self.origins.push(start + offset);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found<'a>(phrase: &str, line: &'a str) -> Vec<&'a str> {
        let ranges = PhraseFinder::new(phrase).ranges(line.as_bytes(), 10, &|| Ok::<_, ()>(())).unwrap();
        ranges.into_iter().map(|range| &line[range]).collect()
    }

    #[test]
    fn any_run_of_white_space_parts_the_words() {
        assert_eq!(found("a 語", "a \t語, a語, 語 a\u{a0}\r語 a x 語"), ["a \t語", "a\u{a0}\r語"]);
        assert_eq!(found("a a b", "a a  a b"), ["a  a b"]);
    }

    #[test]
    fn a_phrase_is_found_once_wherever_a_step_ends() {
        let spelling = "語x \u{2003} gear";
        for before in STEP_BYTES - 16..=STEP_BYTES {
            assert_eq!(found("語x gear", &format!("{}{spelling} jams", "y".repeat(before))), [spelling], "{before}");
        }
        let far_apart = format!("gear{}jams", " ".repeat(3 * STEP_BYTES));
        assert_eq!(found("gear jams", &far_apart), [&far_apart]);
    }

    #[test]
    fn a_long_line_can_be_interrupted() {
        let line = "a  ".repeat(STEP_BYTES);
        assert_eq!(PhraseFinder::new("a a b").is_in(line.as_bytes(), &|| Err("late")), Err("late"));
    }
}
