//! Decides whether a line holds a term. Indexes only propose; this has the last word.

use std::cell::RefCell;
use std::ops::Range;

use memchr::memmem::Finder;
use memchr::{memchr, memchr_iter, memrchr};
use regex::Regex;
use whyred_model::{Level, fold, fold_char, fold_for};

use crate::{Needs, Pattern, Scope, Term, TextColumn};

/// Bounds on the work of highlighting a pasted line of thousands of words.
const MAX_HIGHLIGHTED_WORDS: usize = 64;
const MAX_RANGES_PER_WORD: usize = 256;
/// With more or shorter texts to look for first, running a regex on every line is faster.
const MAX_CLUES: usize = 8;
const MIN_CLUE_BYTES: usize = 3;
const BYTES_PER_CHECK: usize = 1024;

thread_local! {
    static FOLDED_BLOCK: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct Matcher {
    scope: Scope,
    kind: Kind,
}

enum Kind {
    Literal {
        typed: Needles,
        /// For a term that starts with `Error: `, the same term with the runner's marker instead.
        marked: Option<(Level, Needles)>,
    },
    Regex {
        regex: Regex,
        needs: Needs,
        /// If there are any, only lines with one of them are worth the regex.
        clues: Vec<Needles>,
    },
}

/// Folded texts that must all be in one line, the longest first.
struct Needles(Vec<Finder<'static>>);

impl Matcher {
    pub fn new(term: &Term) -> Self {
        let level_of =
            |word: &str| Level::ALL.into_iter().find(|level| fold(word) == format!("{}:", level.name()).as_bytes());
        let kind = match &term.pattern {
            Pattern::Regex(regex) => {
                let needs = Needs::of_regex(regex.as_str());
                let texts = needs.telling_texts();
                let are_useful = texts.len() <= MAX_CLUES && texts.iter().all(|text| text.len() >= MIN_CLUE_BYTES);
                let clues = texts
                    .into_iter()
                    .filter(|_| are_useful)
                    .map(|text| Needles(vec![Finder::new(text).into_owned()]))
                    .collect();
                Kind::Regex { regex: regex.clone(), needs, clues }
            }
            Pattern::Phrase(text) => Kind::Literal {
                typed: Needles::new([text.as_str()]),
                marked: text.split_once(' ').and_then(|(first, rest)| {
                    level_of(first).map(|level| (level, Needles::new([format!("{}{rest}", level.marker()).as_str()])))
                }),
            },
            Pattern::Words(words) => Kind::Literal {
                typed: Needles::new(words.iter().map(String::as_str)),
                marked: words.split_first().filter(|(_, rest)| !rest.is_empty()).and_then(|(first, rest)| {
                    level_of(first)
                        .map(|level| (level, Needles::new(rest.iter().map(String::as_str).chain([level.marker()]))))
                }),
            },
        };
        Self { scope: term.scope, kind }
    }

    /// What a block must hold for [`Self::find_in_block`] to find anything there.
    pub fn needs(&self) -> Needs {
        let needs = match &self.kind {
            Kind::Regex { needs, .. } => needs.clone(),
            Kind::Literal { .. } => Needs::Any(self.readings().map(Needles::needs).collect()),
        };
        match self.scope {
            Scope::Error => Needs::All(vec![needs, Needs::Text(Level::Error.marker().into())]),
            Scope::Anywhere | Scope::Log => needs,
        }
    }

    /// The texts of a job that this term searches, other than the log's own lines.
    pub fn text_columns(&self) -> Vec<TextColumn> {
        match self.scope {
            Scope::Anywhere => [TextColumn::Name].into_iter().chain(Level::ALL.map(TextColumn::Annotation)).collect(),
            Scope::Log => Vec::new(),
            Scope::Error => vec![TextColumn::Annotation(Level::Error), TextColumn::ErrorDetail, TextColumn::Test],
        }
    }

    /// Reports the index of each matching line of `block`, whose log lines all end in LF.
    /// A regex can be slow, so between lines it calls `check`, whose error ends the search.
    pub fn find_in_block<E>(
        &self,
        block: &str,
        check: impl Fn() -> Result<(), E>,
        mut on_match: impl FnMut(usize),
    ) -> Result<(), E> {
        let marker = Level::Error.marker().as_bytes();
        let is_in_scope = |line: &[u8]| {
            self.scope != Scope::Error
                || line.get(..marker.len()).is_some_and(|start| start.eq_ignore_ascii_case(marker))
        };
        let Kind::Regex { regex, clues, .. } = &self.kind else {
            find_lines(block, self.readings(), |index, line| {
                if is_in_scope(line) {
                    on_match(index);
                }
            });
            return Ok(());
        };
        let mut promising = Vec::new();
        if !clues.is_empty() {
            find_lines(block, clues.iter(), |index, _| promising.push(index));
            if promising.is_empty() {
                return Ok(());
            }
            promising.sort_unstable();
        }
        let (mut start, mut checked_at) = (0, 0);
        for (index, end) in memchr_iter(b'\n', block.as_bytes()).enumerate() {
            let line = &block[start..end];
            let is_promising = clues.is_empty() || promising.binary_search(&index).is_ok();
            if is_promising && is_in_scope(line.as_bytes()) {
                if start - checked_at >= BYTES_PER_CHECK {
                    check()?;
                    checked_at = start;
                }
                if regex.is_match(line) {
                    on_match(index);
                }
            }
            start = end + 1;
        }
        Ok(())
    }

    /// Whether a line of one of [`Self::text_columns`] matches.
    pub fn is_match(&self, line: &str, column: TextColumn) -> bool {
        match &self.kind {
            Kind::Regex { regex, .. } => regex.is_match(line),
            Kind::Literal { typed, .. } => {
                typed.are_in(&fold(line))
                    || self.with_marker(line, Some(column)).is_some_and(|(needles, line)| needles.are_in(&fold(&line)))
            }
        }
    }

    /// Where a line matches, in no order. Without a column it is a line of the log.
    pub fn ranges(&self, line: &str, column: Option<TextColumn>) -> Vec<Range<usize>> {
        if let Kind::Regex { regex, .. } = &self.kind {
            return regex.find_iter(line).map(|found| found.range()).take(MAX_RANGES_PER_WORD).collect();
        }
        let mut ranges: Vec<_> = self.readings().flat_map(|needles| needles.ranges(line)).collect();
        if let Some((needles, marked_line)) = self.with_marker(line, column) {
            let shift = |offset: usize| offset.saturating_sub(marked_line.len() - line.len());
            ranges.extend(needles.ranges(&marked_line).into_iter().map(|range| shift(range.start)..shift(range.end)));
        }
        ranges
    }

    fn readings(&self) -> impl Iterator<Item = &Needles> + Clone {
        let readings = match &self.kind {
            Kind::Literal { typed, marked } => [Some(typed), marked.as_ref().map(|(_, needles)| needles)],
            Kind::Regex { .. } => [None, None],
        };
        readings.into_iter().flatten()
    }

    /// An annotation has its level in place of a marker, so a term that asks for the marker is shown one.
    fn with_marker(&self, line: &str, column: Option<TextColumn>) -> Option<(&Needles, String)> {
        match &self.kind {
            Kind::Literal { marked: Some((level, needles)), .. } if column == Some(TextColumn::Annotation(*level)) => {
                Some((needles, format!("{}{line}", level.marker())))
            }
            _ => None,
        }
    }
}

/// Reports the index and the folded form of each line that holds all the needles of one of `readings`.
fn find_lines<'a>(
    block: &str,
    readings: impl Iterator<Item = &'a Needles> + Clone,
    mut on_line: impl FnMut(usize, &[u8]),
) {
    FOLDED_BLOCK.with_borrow_mut(|folded| {
        fold_for(readings.clone().flat_map(|needles| &needles.0).map(Finder::needle), block, folded);
        readings.for_each(|needles| needles.find_lines(folded, &mut on_line));
        // A very long line must not leave its size behind in each thread.
        folded.clear();
        folded.shrink_to(1 << 20);
    });
}

impl Needles {
    fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut folded: Vec<Vec<u8>> = texts.into_iter().map(fold).collect();
        folded.sort_by(|one, other| other.len().cmp(&one.len()).then_with(|| one.cmp(other)));
        folded.dedup();
        Self(folded.iter().map(|needle| Finder::new(needle).into_owned()).collect())
    }

    fn needs(&self) -> Needs {
        Needs::All(self.0.iter().map(|finder| Needs::Text(finder.needle().to_vec())).collect())
    }

    fn are_in(&self, folded_line: &[u8]) -> bool {
        self.0.iter().all(|finder| finder.find(folded_line).is_some())
    }

    /// Jumps from one occurrence of the longest needle to the next, and checks the line around each.
    fn find_lines(&self, folded_block: &[u8], mut on_line: impl FnMut(usize, &[u8])) {
        let Some(longest) = self.0.first() else { return };
        let (mut rest, mut index) = (folded_block, 0);
        while let Some(found) = longest.find(rest) {
            let Some(length) = memchr(b'\n', &rest[found..]) else { return };
            let start = memrchr(b'\n', &rest[..found]).map_or(0, |newline| newline + 1);
            index += memchr_iter(b'\n', &rest[..start]).count();
            let line = &rest[start..found + length];
            if self.are_in(line) {
                on_line(index, line);
            }
            (rest, index) = (&rest[found + length + 1..], index + 1);
        }
    }

    fn ranges(&self, line: &str) -> Vec<Range<usize>> {
        let folded = fold(line);
        if !self.are_in(&folded) {
            return Vec::new();
        }
        let occurrences = self.0.iter().take(MAX_HIGHLIGHTED_WORDS).flat_map(|finder| {
            finder.find_iter(&folded).take(MAX_RANGES_PER_WORD).map(|start| start..start + finder.needle().len())
        });
        if line.is_ascii() {
            return occurrences.collect();
        }
        // Folding can change a letter's length, so each folded byte is traced to where its letter starts.
        let starts =
            line.char_indices().flat_map(|(start, letter)| std::iter::repeat_n(start, fold_char(letter).len_utf8()));
        let origins: Vec<usize> = starts.chain([line.len()]).collect();
        occurrences.map(|range| origins[range.start]..origins[range.end]).collect()
    }
}
