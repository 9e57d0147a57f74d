//! Finds literal texts in lines, ignoring case. Both the texts and the lines are case-folded first.

use std::cell::RefCell;
use std::ops::Range;

use memchr::memmem::Finder;
use memchr::{memchr, memchr_iter, memrchr};
use whyred_model::{fold, fold_char, fold_for_needles, fold_into};

use super::bounds::{BYTES_PER_CHECK, Check};
use super::phrase::PhraseFinder;
use crate::Prefilter;

/// Bounds the work of highlighting a pasted line of thousands of words.
const MAX_HIGHLIGHTED_WORDS: usize = 64;
/// A line is folded in pieces of this size, so that an offset is traced back from the start of its piece.
const PIECE_BYTES: usize = 256;
const FOLDED_BYTES_PER_CHECK: usize = 1 << 18;

thread_local! {
/// A reusable buffer for the case-folded copy of the block that is being searched.
    static FOLDED_BLOCK: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A set of case-folded texts that must all occur in one line.
pub(super) struct Needles {
    /// A finder for each distinct text, the longest first.
    finders: Vec<Finder<'static>>,
    /// Indexes into `finders`, in the order in which their texts were typed.
    typed_order: Vec<usize>,
    arrangement: Arrangement,
}

/// How the needles must stand in a line that has them all.
enum Arrangement {
    /// The needles can be anywhere in the line.
    Anywhere,
    /// No carriage return may be between the needles, since a progress display writes many results on one line that
    /// way.
    InOnePiece,
    /// The needles must form one of these phrases.
    Phrase(Vec<PhraseFinder>),
}

/// A case-folded line that can map its offsets back to the original line. Folding can change a letter's length.
struct FoldedLine<'a> {
    line: &'a str,
    text: Vec<u8>,
    /// Where each piece starts in `text` and in `line`.
    piece_starts: Vec<(usize, usize)>,
}

/// Calls `on_line` with the index and the folded text of each line that matches one of `variants`, one variant after
/// the other.
pub(super) fn find_lines<'a, E>(
    block: &str,
    mut variants: impl Iterator<Item = &'a Needles> + Clone,
    check: Check<'_, E>,
    mut on_line: impl FnMut(usize, &[u8]),
) -> Result<(), E> {
    FOLDED_BLOCK.with_borrow_mut(|folded| {
        let outcome = fold_in_steps(variants.clone(), block, folded, check)
            .and_then(|()| variants.try_for_each(|needles| needles.find_lines(folded, check, &mut on_line)));
        // A very long line must not leave its size behind in each thread.
        folded.clear();
        folded.shrink_to(1 << 20);
        outcome
    })
}

/// Appends `text` to `folded`. Folding the longest line takes over a second, so there is a check between its steps.
fn fold_in_steps<'a, E>(
    variants: impl Iterator<Item = &'a Needles> + Clone,
    mut text: &str,
    folded: &mut Vec<u8>,
    check: Check<'_, E>,
) -> Result<(), E> {
    folded.reserve(text.len());
    loop {
        let (step, rest) = text.split_at(text.floor_char_boundary(FOLDED_BYTES_PER_CHECK));
        fold_for_needles(variants.clone().flat_map(|needles| &needles.finders).map(Finder::needle), step, folded);
        if rest.is_empty() {
            return Ok(());
        }
        check()?;
        text = rest;
    }
}

impl Needles {
    /// Builds needles that match this text as a substring.
    pub(super) fn exact(text: &str) -> Self {
        Self::of_folded(&fold(text))
    }

    /// Builds needles that match these words in any order.
    pub(super) fn words<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(words, Arrangement::InOnePiece)
    }

    /// Builds needles that match these words in order, with any white space between them.
    pub(super) fn phrase(words: &[String]) -> Self {
        let arrangement = match words.len() {
            0 | 1 => Arrangement::Anywhere,
            2.. => Arrangement::Phrase(vec![PhraseFinder::new(&words.join(" "))]),
        };
        Self::new(words.iter().map(String::as_str), arrangement)
    }

    /// Builds needles that match a runner's marker and then a phrase, with or without white space between the two.
    pub(super) fn phrase_after(marker: &str, words: &[String]) -> Self {
        let phrase = words.join(" ");
        let spellings = ["", " "].map(|gap| PhraseFinder::new(&format!("{marker}{gap}{phrase}")));
        Self::new([marker].into_iter().chain(words.iter().map(String::as_str)), Arrangement::Phrase(spellings.into()))
    }

    fn new<'a>(texts: impl IntoIterator<Item = &'a str>, arrangement: Arrangement) -> Self {
        let mut folded: Vec<(usize, Vec<u8>)> = texts.into_iter().map(fold).enumerate().collect();
        folded.sort_by(|(_, one), (_, other)| other.len().cmp(&one.len()).then_with(|| one.cmp(other)));
        folded.dedup_by(|(_, one), (_, other)| one == other);
        let mut typed_order = Vec::from_iter(0..folded.len());
        typed_order.sort_unstable_by_key(|&index| folded[index].0);
        Self {
            finders: folded.iter().map(|(_, needle)| Finder::new(needle).into_owned()).collect(),
            typed_order,
            arrangement,
        }
    }

    /// Builds needles that match one text, which is already case-folded.
    pub(super) fn of_folded(text: &[u8]) -> Self {
        Self { finders: vec![Finder::new(text).into_owned()], typed_order: vec![0], arrangement: Arrangement::Anywhere }
    }

    /// Returns a prefilter that requires every needle, and the phrase if they must form one.
    pub(super) fn prefilter(&self) -> Prefilter {
        let phrase = match &self.arrangement {
            Arrangement::Phrase(spellings) => {
                Some(Prefilter::Any(spellings.iter().map(PhraseFinder::prefilter).collect()))
            }
            Arrangement::Anywhere | Arrangement::InOnePiece => None,
        };
        let needles = self.finders.iter().map(|finder| Prefilter::Text(finder.needle().to_vec()));
        Prefilter::All(phrase.into_iter().chain(needles).collect())
    }

    /// Returns the needle, if there is only one and it may stand anywhere in a line.
    pub(super) fn sole_text(&self) -> Option<&[u8]> {
        match (&self.finders[..], &self.arrangement) {
            ([only], Arrangement::Anywhere) => Some(only.needle()),
            _ => None,
        }
    }

    /// Returns true if the line has all the needles, in the required arrangement.
    pub(super) fn are_in<E>(&self, line: &str, check: Check<'_, E>) -> Result<bool, E> {
        let mut folded = Vec::new();
        fold_in_steps([self].into_iter(), line, &mut folded, check)?;
        self.are_in_folded(&folded, check)
    }

    fn are_in_folded<E>(&self, folded_line: &[u8], check: Check<'_, E>) -> Result<bool, E> {
        match &self.arrangement {
            Arrangement::Anywhere => self.are_anywhere_in(folded_line, check),
            Arrangement::InOnePiece => Ok(!self.matching_pieces(folded_line, 1, check)?.is_empty()),
            Arrangement::Phrase(spellings) => {
                // Looking for the words is much faster than copying the line, and rules out most lines.
                if !self.are_anywhere_in(folded_line, check)? {
                    return Ok(false);
                }
                for spelling in spellings {
                    if spelling.is_in(folded_line, check)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }

    /// Returns the first `limit` pieces between carriage returns that hold all the needles.
    fn matching_pieces<E>(
        &self,
        folded_line: &[u8],
        limit: usize,
        check: Check<'_, E>,
    ) -> Result<Vec<Range<usize>>, E> {
        let mut pieces = Vec::new();
        let mut start = 0;
        let mut checked_at = 0;
        for end in memchr_iter(b'\r', folded_line).chain([folded_line.len()]) {
            if start - checked_at >= BYTES_PER_CHECK {
                check()?;
                checked_at = start;
            }
            if self.are_anywhere_in(&folded_line[start..end], check)? {
                pieces.push(start..end);
                if pieces.len() == limit {
                    break;
                }
            }
            start = end + 1;
        }
        Ok(pieces)
    }

    fn are_anywhere_in<E>(&self, folded_line: &[u8], check: Check<'_, E>) -> Result<bool, E> {
        if folded_line.len() <= BYTES_PER_CHECK {
            return Ok(self.finders.iter().all(|finder| finder.find(folded_line).is_some()));
        }
        // A pasted line has its words in the log's order. Going on from the last word reads such a line only once.
        let mut last_start = 0;
        for finder in self.typed_order.iter().map(|&index| &self.finders[index]) {
            check()?;
            let later = finder.find(&folded_line[last_start..]).map(|distance| last_start + distance);
            let Some(start) = later.or_else(|| finder.find(folded_line)) else { return Ok(false) };
            last_start = start;
        }
        Ok(true)
    }

    /// Returns the byte range of each whole phrase in the line, or else of each needle, up to `most` of each. A line
    /// that does not match has none.
    pub(super) fn ranges<E>(&self, line: &str, most: usize, check: Check<'_, E>) -> Result<Vec<Range<usize>>, E> {
        let folded = FoldedLine::new(line, check)?;
        let mut ranges = Vec::new();
        if !self.are_anywhere_in(&folded.text, check)? {
            return Ok(ranges);
        }
        match &self.arrangement {
            Arrangement::Anywhere => {
                let whole_line = 0..folded.text.len();
                ranges = self.ranges_within(&folded.text, &[whole_line], most, check)?;
            }
            Arrangement::InOnePiece => {
                let pieces = self.matching_pieces(&folded.text, most, check)?;
                ranges = self.ranges_within(&folded.text, &pieces, most, check)?;
            }
            Arrangement::Phrase(spellings) => {
                for spelling in spellings {
                    ranges.extend(spelling.ranges(&folded.text, most, check)?);
                }
            }
        }
        Ok(ranges.into_iter().map(|range| folded.origin(range.start)..folded.origin(range.end)).collect())
    }

    /// Returns the ranges of each needle within these pieces of a folded line.
    fn ranges_within<E>(
        &self,
        folded_line: &[u8],
        pieces: &[Range<usize>],
        most: usize,
        check: Check<'_, E>,
    ) -> Result<Vec<Range<usize>>, E> {
        let mut ranges = Vec::new();
        for finder in self.finders.iter().take(MAX_HIGHLIGHTED_WORDS) {
            check()?;
            let starts = pieces
                .iter()
                .flat_map(|piece| finder.find_iter(&folded_line[piece.clone()]).map(|offset| piece.start + offset));
            ranges.extend(starts.take(most).map(|start| start..start + finder.needle().len()));
        }
        Ok(ranges)
    }

    /// Jumps from one occurrence of the longest needle to the next, and checks the line around each.
    fn find_lines<E>(
        &self,
        folded_block: &[u8],
        check: Check<'_, E>,
        mut on_line: impl FnMut(usize, &[u8]),
    ) -> Result<(), E> {
        let Some(longest) = self.finders.first() else { return Ok(()) };
        let mut rest = folded_block;
        let mut index = 0;
        while let Some(found) = longest.find(rest) {
            let Some(length) = memchr(b'\n', &rest[found..]) else { break };
            let start = memrchr(b'\n', &rest[..found]).map_or(0, |newline| newline + 1);
            index += memchr_iter(b'\n', &rest[..start]).count();
            let line = &rest[start..found + length];
            if self.are_in_folded(line, check)? {
                on_line(index, line);
            }
            rest = &rest[found + length + 1..];
            index += 1;
        }
        Ok(())
    }
}

impl<'a> FoldedLine<'a> {
    fn new<E>(line: &'a str, check: Check<'_, E>) -> Result<Self, E> {
        let mut folded = Self { line, text: Vec::with_capacity(line.len()), piece_starts: vec![(0, 0)] };
        let mut start = 0;
        let mut piece = Vec::new();
        while start < line.len() {
            if folded.piece_starts.len().is_multiple_of(FOLDED_BYTES_PER_CHECK / PIECE_BYTES) {
                check()?;
            }
            let end = line.floor_char_boundary(start + PIECE_BYTES);
            fold_into(&line[start..end], &mut piece);
            folded.text.extend_from_slice(&piece);
            folded.piece_starts.push((folded.text.len(), end));
            start = end;
        }
        Ok(folded)
    }

    /// Maps an offset in the folded text to the offset of the same letter in the original line.
    fn origin(&self, offset: usize) -> usize {
        let piece = self.piece_starts.partition_point(|&(start, _)| start <= offset) - 1;
        let (mut in_text, mut in_line) = self.piece_starts[piece];
        for letter in self.line[in_line..].chars() {
            if in_text >= offset {
                break;
            }
            in_text += fold_char(letter).len_utf8();
            in_line += letter.len_utf8();
        }
        in_line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_allow_for_letters_whose_length_folding_changes() {
        let line = format!("{}Gear {}ſPRING", "\u{212a}é".repeat(300), "ẞ".repeat(200));
        let ranges = Needles::words(["gear", "spring"]).ranges(&line, 256, &|| Ok::<_, ()>(())).unwrap();
        assert_eq!(Vec::from_iter(ranges.into_iter().map(|range| &line[range])), ["ſPRING", "Gear"]);
    }

    #[test]
    fn a_long_line_holds_its_words_in_any_order() {
        let line = format!("spring {}gearbox", "x ".repeat(BYTES_PER_CHECK));
        let holds = |words: &str| Needles::words(words.split(' ')).are_in(&line, &|| Ok::<_, ()>(())).unwrap();
        for words in ["spring gearbox", "gearbox spring", "box gearbox spring box"] {
            assert!(holds(words), "{words}");
        }
        assert!(!holds("spring shaft gearbox"));
    }

    #[test]
    fn a_long_line_is_folded_in_steps_that_can_be_interrupted() {
        // The word lies across the end of the first step, which also falls within a letter.
        let line = format!("x{}ΩΜΈΓΑ \u{212a}ey\n", "Α".repeat(FOLDED_BYTES_PER_CHECK / 2 - 3));
        let lines_with = |word: &str, outcome: Result<(), &'static str>| {
            let mut lines = Vec::new();
            find_lines(&line, [&Needles::exact(word)].into_iter(), &|| outcome, |index, _| lines.push(index))?;
            Ok(lines)
        };
        for word in ["ωμέγα", "key"] {
            assert_eq!(lines_with(word, Ok(())), Ok(vec![0]), "{word}");
        }
        assert_eq!(lines_with("άλφα", Ok(())), Ok(vec![]));
        assert_eq!(lines_with("άλφα", Err("late")), Err("late"));
    }
}
