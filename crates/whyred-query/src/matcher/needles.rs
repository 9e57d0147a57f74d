//! Finds literal texts in lines, in any letter case.

use std::cell::RefCell;
use std::ops::Range;

use memchr::memmem::Finder;
use memchr::{memchr, memchr_iter, memrchr};
use whyred_model::{fold, fold_char, fold_for, fold_into};

use super::{BYTES_PER_CHECK, Check, MAX_RANGES_PER_WORD};
use crate::Needs;

/// Bounds the work of highlighting a pasted line of thousands of words.
const MAX_HIGHLIGHTED_WORDS: usize = 64;
/// A line is folded in pieces of this size, so that an offset is traced back from the start of its piece.
const PIECE_BYTES: usize = 256;
const FOLDED_BYTES_PER_CHECK: usize = 1 << 18;

thread_local! {
    static FOLDED_BLOCK: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Folded texts that must all be in one line.
pub(super) struct Needles {
    /// The longest text comes first.
    finders: Vec<Finder<'static>>,
    /// Indexes into `finders`, in the order in which their texts were typed.
    typed_order: Vec<usize>,
}

/// A folded line that knows the way back to the line's own offsets. Folding can change a letter's length.
struct FoldedLine<'a> {
    line: &'a str,
    text: Vec<u8>,
    /// Where each piece starts in `text` and in `line`.
    piece_starts: Vec<(usize, usize)>,
}

/// Reports the index and the folded form of each line that holds all the needles of one of `readings`.
pub(super) fn find_lines<'a, E>(
    block: &str,
    mut readings: impl Iterator<Item = &'a Needles> + Clone,
    check: Check<'_, E>,
    mut on_line: impl FnMut(usize, &[u8]),
) -> Result<(), E> {
    FOLDED_BLOCK.with_borrow_mut(|folded| {
        let outcome = fold_in_steps(readings.clone(), block, folded, check)
            .and_then(|()| readings.try_for_each(|needles| needles.find_lines(folded, check, &mut on_line)));
        // A very long line must not leave its size behind in each thread.
        folded.clear();
        folded.shrink_to(1 << 20);
        outcome
    })
}

/// Appends `text` to `folded`. Folding the longest line takes over a second, so there is a check between its steps.
fn fold_in_steps<'a, E>(
    readings: impl Iterator<Item = &'a Needles> + Clone,
    mut text: &str,
    folded: &mut Vec<u8>,
    check: Check<'_, E>,
) -> Result<(), E> {
    folded.reserve(text.len());
    loop {
        let (step, rest) = text.split_at(text.floor_char_boundary(FOLDED_BYTES_PER_CHECK));
        fold_for(readings.clone().flat_map(|needles| &needles.finders).map(Finder::needle), step, folded);
        if rest.is_empty() {
            return Ok(());
        }
        check()?;
        text = rest;
    }
}

impl Needles {
    pub(super) fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut folded: Vec<(usize, Vec<u8>)> = texts.into_iter().map(fold).enumerate().collect();
        folded.sort_by(|(_, one), (_, other)| other.len().cmp(&one.len()).then_with(|| one.cmp(other)));
        folded.dedup_by(|(_, one), (_, other)| one == other);
        let mut typed_order = Vec::from_iter(0..folded.len());
        typed_order.sort_unstable_by_key(|&index| folded[index].0);
        Self { finders: folded.iter().map(|(_, needle)| Finder::new(needle).into_owned()).collect(), typed_order }
    }

    pub(super) fn of_folded(text: &[u8]) -> Self {
        Self { finders: vec![Finder::new(text).into_owned()], typed_order: vec![0] }
    }

    pub(super) fn needs(&self) -> Needs {
        Needs::All(self.finders.iter().map(|finder| Needs::Text(finder.needle().to_vec())).collect())
    }

    pub(super) fn are_in<E>(&self, line: &str, check: Check<'_, E>) -> Result<bool, E> {
        let mut folded = Vec::new();
        fold_in_steps([self].into_iter(), line, &mut folded, check)?;
        self.are_in_folded(&folded, check)
    }

    fn are_in_folded<E>(&self, folded_line: &[u8], check: Check<'_, E>) -> Result<bool, E> {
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

    /// Where the needles are in a line that holds them all.
    pub(super) fn ranges<E>(&self, line: &str, check: Check<'_, E>) -> Result<Vec<Range<usize>>, E> {
        let (folded, mut ranges) = (FoldedLine::new(line, check)?, Vec::new());
        if self.are_in_folded(&folded.text, check)? {
            for finder in self.finders.iter().take(MAX_HIGHLIGHTED_WORDS) {
                check()?;
                let range = |start| folded.origin(start)..folded.origin(start + finder.needle().len());
                ranges.extend(finder.find_iter(&folded.text).take(MAX_RANGES_PER_WORD).map(range));
            }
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
        let (mut rest, mut index) = (folded_block, 0);
        while let Some(found) = longest.find(rest) {
            let Some(length) = memchr(b'\n', &rest[found..]) else { break };
            let start = memrchr(b'\n', &rest[..found]).map_or(0, |newline| newline + 1);
            index += memchr_iter(b'\n', &rest[..start]).count();
            let line = &rest[start..found + length];
            if self.are_in_folded(line, check)? {
                on_line(index, line);
            }
            (rest, index) = (&rest[found + length + 1..], index + 1);
        }
        Ok(())
    }
}

impl<'a> FoldedLine<'a> {
    fn new<E>(line: &'a str, check: Check<'_, E>) -> Result<Self, E> {
        let mut folded = Self { line, text: Vec::with_capacity(line.len()), piece_starts: vec![(0, 0)] };
        let (mut start, mut piece) = (0, Vec::new());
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

    /// Where in the line the letter starts that starts at `offset` in the folded text.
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
        let ranges = Needles::new(["gear", "spring"]).ranges(&line, &|| Ok::<_, ()>(())).unwrap();
        assert_eq!(Vec::from_iter(ranges.into_iter().map(|range| &line[range])), ["ſPRING", "Gear"]);
    }

    #[test]
    fn a_long_line_holds_its_words_in_any_order() {
        let line = format!("spring {}gearbox", "x ".repeat(BYTES_PER_CHECK));
        let holds = |words: &str| Needles::new(words.split(' ')).are_in(&line, &|| Ok::<_, ()>(())).unwrap();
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
            find_lines(&line, [&Needles::new([word])].into_iter(), &|| outcome, |index, _| lines.push(index))?;
            Ok(lines)
        };
        for word in ["ωμέγα", "key"] {
            assert_eq!(lines_with(word, Ok(())), Ok(vec![0]), "{word}");
        }
        assert_eq!(lines_with("άλφα", Ok(())), Ok(vec![]));
        assert_eq!(lines_with("άλφα", Err("late")), Err("late"));
    }
}
