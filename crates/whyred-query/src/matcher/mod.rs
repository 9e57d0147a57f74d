//! Decides whether a line holds a term. Indexes only propose; this has the last word.

mod line_regex;
mod needles;
mod phrase;

use std::ops::Range;

use memchr::memchr_iter;
use regex_syntax::ParserBuilder;
use whyred_model::{Level, fold};

use self::line_regex::LineRegex;
use self::needles::{Needles, find_lines};
use crate::{Needs, Pattern, Scope, Term, TextColumn};

/// Bounds the work of highlighting a line that is full of matches.
const MAX_RANGES_PER_WORD: usize = 256;
/// With more or shorter texts to look for first, running a regex on every line is faster.
const MAX_CLUES: usize = 8;
const MIN_CLUE_BYTES: usize = 3;
const BYTES_PER_CHECK: usize = 1024;

/// Matching can be slow, so it calls this now and then. An error, such as for a deadline, ends the matching.
pub type Check<'a, E> = &'a dyn Fn() -> Result<(), E>;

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
        regex: Box<LineRegex>,
        needs: Needs,
        /// If there are any, only lines with one of them are worth the regex.
        clues: Vec<Needles>,
    },
}

impl Matcher {
    pub fn new(term: &Term) -> Self {
        let level_of =
            |word: &str| Level::ALL.into_iter().find(|level| fold(word) == format!("{}:", level.name()).as_bytes());
        let kind = match &term.pattern {
            Pattern::Regex { source, compiled } => {
                let hir = ParserBuilder::new().case_insensitive(true).build().parse(source);
                let hir = hir.expect("it has compiled before");
                let needs = Needs::of_hir(&hir);
                let texts = needs.telling_texts();
                let are_useful = texts.len() <= MAX_CLUES && texts.iter().all(|text| text.len() >= MIN_CLUE_BYTES);
                let clues = texts.into_iter().filter(|_| are_useful).map(Needles::of_folded).collect();
                Kind::Regex { regex: Box::new(LineRegex::new(compiled.clone(), hir)), needs, clues }
            }
            Pattern::Exact(text) => Kind::Literal {
                typed: Needles::exact(text),
                marked: text.split_once(' ').and_then(|(first, rest)| {
                    level_of(first).map(|level| (level, Needles::exact(&format!("{}{rest}", level.marker()))))
                }),
            },
            Pattern::Phrase(words) => Kind::Literal {
                typed: Needles::phrase(words),
                marked: words.split_first().filter(|(_, rest)| !rest.is_empty()).and_then(|(first, rest)| {
                    level_of(first).map(|level| (level, Needles::phrase_after(level.marker(), rest)))
                }),
            },
            Pattern::Words(words) => Kind::Literal {
                typed: Needles::words(words.iter().map(String::as_str)),
                marked: words.split_first().filter(|(_, rest)| !rest.is_empty()).and_then(|(first, rest)| {
                    level_of(first)
                        .map(|level| (level, Needles::words(rest.iter().map(String::as_str).chain([level.marker()]))))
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
    pub fn find_in_block<E>(&self, block: &str, check: Check<'_, E>, mut on_match: impl FnMut(usize)) -> Result<(), E> {
        let marker = Level::Error.marker().as_bytes();
        let is_in_scope = |line: &[u8]| {
            self.scope != Scope::Error
                || line.get(..marker.len()).is_some_and(|start| start.eq_ignore_ascii_case(marker))
        };
        let Kind::Regex { regex, clues, .. } = &self.kind else {
            return find_lines(block, self.readings(), check, |index, line| {
                if is_in_scope(line) {
                    on_match(index);
                }
            });
        };
        let mut promising = Vec::new();
        if !clues.is_empty() {
            find_lines(block, clues.iter(), check, |index, _| promising.push(index))?;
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
                if start - checked_at >= BYTES_PER_CHECK.min(regex.stride()) {
                    check()?;
                    checked_at = start;
                }
                if regex.is_match(line, check)? {
                    on_match(index);
                }
            }
            start = end + 1;
        }
        Ok(())
    }

    /// Whether a line of one of [`Self::text_columns`] matches.
    pub fn is_match<E>(&self, line: &str, column: TextColumn, check: Check<'_, E>) -> Result<bool, E> {
        match &self.kind {
            Kind::Regex { regex, .. } => regex.is_match(line, check),
            Kind::Literal { typed, .. } if typed.are_in(line, check)? => Ok(true),
            Kind::Literal { .. } => {
                self.with_marker(line, Some(column)).map_or(Ok(false), |(needles, line)| needles.are_in(&line, check))
            }
        }
    }

    /// Where a line matches, in no order. Without a column it is a line of the log.
    pub fn ranges<E>(
        &self,
        line: &str,
        column: Option<TextColumn>,
        check: Check<'_, E>,
    ) -> Result<Vec<Range<usize>>, E> {
        if let Kind::Regex { regex, .. } = &self.kind {
            return regex.ranges(line, check);
        }
        let mut ranges = Vec::new();
        for needles in self.readings() {
            ranges.extend(needles.ranges(line, check)?);
        }
        if let Some((needles, marked_line)) = self.with_marker(line, column) {
            let shift = |offset: usize| offset.saturating_sub(marked_line.len() - line.len());
            ranges.extend(
                needles.ranges(&marked_line, check)?.into_iter().map(|range| shift(range.start)..shift(range.end)),
            );
        }
        Ok(ranges)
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
