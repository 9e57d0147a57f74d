//! Decides whether a line matches a term. An index only proposes candidates, which the matcher verifies.

mod bounds;
mod line_regex;
mod needles;
mod phrase;
mod similar;
mod skimmer;

use std::ops::Range;

use memchr::memchr_iter;
use whyred_model::line::LineSeeker;
use whyred_model::{Level, fold};

pub use self::bounds::Check;
use self::bounds::{BYTES_PER_CHECK, MAX_RANGES_PER_WORD};
use self::line_regex::LineRegex;
use self::needles::{Needles, find_lines};
use self::similar::SimilarText;
use self::skimmer::Skimmer;
use crate::{Pattern, Prefilter, Scope, Term, TextColumn};

/// With more required literals than this, running a regex on every line is faster than searching for them first.
const MAX_LITERALS: usize = 8;
/// A shorter literal is on too many lines to be worth searching for first.
const MIN_LITERAL_BYTES: usize = 3;

/// A compiled [`Term`], which finds the matching lines of a block and the matching ranges of a line.
pub struct Matcher {
    scope: Scope,
    kind: Kind,
}

/// The search strategy for a term's pattern.
enum Kind {
    Literal {
        /// The term as it was typed.
        typed: Needles,
        /// For a term that starts with a level such as `Error: `, the same term with the runner's marker for that
        /// level.
        marked: Option<(Level, Needles)>,
    },
    /// The lines that pass a prefilter are tested one by one.
    LineByLine {
        test: LineTest,
        prefilter: Prefilter,
        /// Only lines with one of these literals can match. If the list is empty, every line is tried.
        literals: Vec<Needles>,
        /// Picks the lines to try for a regex that has no such literals.
        skimmer: Option<Box<Skimmer>>,
    },
}

/// A test of one whole line.
enum LineTest {
    Regex(Box<LineRegex>),
    Similar(SimilarText),
}

/// A line is too long for all matches of a regex to be listed, since that work cannot be interrupted.
#[derive(Debug)]
pub struct LineTooLong;

impl Kind {
    fn line_by_line(prefilter: Prefilter, test: LineTest) -> Self {
        let texts = prefilter.required_literals();
        let are_useful = texts.len() <= MAX_LITERALS && texts.iter().all(|text| text.len() >= MIN_LITERAL_BYTES);
        let literals = if are_useful { texts.into_iter().map(Needles::of_folded).collect() } else { Vec::new() };
        let skimmer = match &test {
            LineTest::Regex(regex) if !are_useful => Skimmer::new(regex.hir(), regex.stride()).map(Box::new),
            LineTest::Regex(_) | LineTest::Similar(_) => None,
        };
        Self::LineByLine { test, prefilter, literals, skimmer }
    }
}

impl LineTest {
    /// `column` is `None` for a line of the log.
    fn is_match<E>(&self, line: &str, column: Option<TextColumn>, check: Check<'_, E>) -> Result<bool, E> {
        match (self, column) {
            (Self::Regex(regex), _) => regex.is_match(line, check),
            (Self::Similar(text), Some(TextColumn::Annotation(level))) => Ok(text.is_match(line, Some(level))),
            (Self::Similar(text), _) => Ok(text.is_match(line, None)),
        }
    }

    /// Returns how many bytes of lines may be tested between two checks.
    fn stride(&self) -> usize {
        match self {
            Self::Regex(regex) => BYTES_PER_CHECK.min(regex.stride()),
            Self::Similar(_) => BYTES_PER_CHECK,
        }
    }
}

/// Returns the level that a word such as `Error:` names.
fn level_of(word: &str) -> Option<Level> {
    Level::ALL.into_iter().find(|level| fold(word) == format!("{}:", level.name()).as_bytes())
}

/// Splits words into a leading level, such as `Error:`, and the rest. Returns `None` unless there are both.
fn split_level(words: &[String]) -> Option<(Level, &[String])> {
    let (first, rest) = words.split_first()?;
    if rest.is_empty() {
        return None;
    }
    Some((level_of(first)?, rest))
}

impl Matcher {
    /// Compiles a term. The matcher can be reused for any number of blocks, and shared between threads.
    pub fn new(term: &Term) -> Self {
        let kind = match &term.pattern {
            Pattern::Regex { parsed, compiled, .. } => {
                let regex = LineRegex::new(compiled.clone(), parsed.clone());
                Kind::line_by_line(Prefilter::of_hir(parsed), LineTest::Regex(Box::new(regex)))
            }
            Pattern::Similar(text) => {
                let text = SimilarText::new(text);
                Kind::line_by_line(text.prefilter(), LineTest::Similar(text))
            }
            Pattern::Exact(text) => {
                let marked = text.split_once(' ').and_then(|(first, rest)| {
                    let level = level_of(first)?;
                    Some((level, Needles::exact(&format!("{}{rest}", level.marker()))))
                });
                Kind::Literal { typed: Needles::exact(text), marked }
            }
            Pattern::Phrase(words) => {
                let marked =
                    split_level(words).map(|(level, rest)| (level, Needles::phrase_after(level.marker(), rest)));
                Kind::Literal { typed: Needles::phrase(words), marked }
            }
            Pattern::Words(words) => {
                let marked = split_level(words).map(|(level, rest)| {
                    let with_marker = rest.iter().map(String::as_str).chain([level.marker()]);
                    (level, Needles::words(with_marker))
                });
                Kind::Literal { typed: Needles::words(words.iter().map(String::as_str)), marked }
            }
        };
        Self { scope: term.scope, kind }
    }

    /// Returns the text that a block must contain for [`Self::find_in_block`] to find anything in it.
    pub fn prefilter(&self) -> Prefilter {
        let prefilter = match &self.kind {
            Kind::LineByLine { prefilter, .. } => prefilter.clone(),
            Kind::Literal { .. } => Prefilter::Any(self.variants().map(Needles::prefilter).collect()),
        };
        match self.scope {
            Scope::Error => Prefilter::All(vec![prefilter, Prefilter::Text(Level::Error.marker().into())]),
            Scope::Anywhere | Scope::Log => prefilter,
        }
    }

    /// Returns a case-folded text, if a line of the log matches exactly when it holds that text.
    pub fn sole_text(&self) -> Option<&[u8]> {
        match &self.kind {
            Kind::Literal { typed, marked: None } if self.scope != Scope::Error => typed.sole_text(),
            Kind::Literal { .. } | Kind::LineByLine { .. } => None,
        }
    }

    /// Returns the texts of a job that this term searches, other than the log's own lines.
    pub fn text_columns(&self) -> Vec<TextColumn> {
        match self.scope {
            Scope::Anywhere => [TextColumn::Name].into_iter().chain(Level::ALL.map(TextColumn::Annotation)).collect(),
            Scope::Log => Vec::new(),
            Scope::Error => vec![TextColumn::Annotation(Level::Error), TextColumn::ErrorDetail, TextColumn::Test],
        }
    }

    /// Calls `on_match` with the index of each matching line of `block`, whose lines must all end in LF.
    ///
    /// A term that starts with a level such as `Error:` makes two passes, so indexes can repeat or be out of order.
    pub fn find_in_block<E>(&self, block: &str, check: Check<'_, E>, mut on_match: impl FnMut(usize)) -> Result<(), E> {
        let marker = Level::Error.marker().as_bytes();
        let is_in_scope = |line: &[u8]| {
            self.scope != Scope::Error
                || line.get(..marker.len()).is_some_and(|start| start.eq_ignore_ascii_case(marker))
        };
        let Kind::LineByLine { test, literals, skimmer, .. } = &self.kind else {
            return find_lines(block, self.variants(), check, |index, line| {
                if is_in_scope(line) {
                    on_match(index);
                }
            });
        };
        let mut candidates = Vec::new();
        if let Some(skimmer) = skimmer
            && let Some(picked) = skimmer.lines_to_try(block, check)?
        {
            candidates = picked;
        } else if literals.is_empty() {
            candidates.extend(0..memchr_iter(b'\n', block.as_bytes()).count());
        } else {
            find_lines(block, literals.iter(), check, |index, _| candidates.push(index))?;
            candidates.sort_unstable();
            candidates.dedup();
        }
        let mut lines = LineSeeker::new(block);
        let mut unchecked_bytes = 0;
        for index in candidates {
            let line = lines.line(index);
            if !is_in_scope(line.as_bytes()) {
                continue;
            } else if unchecked_bytes >= test.stride() {
                check()?;
                unchecked_bytes = 0;
            }
            unchecked_bytes += line.len() + 1;
            if test.is_match(line, None, check)? {
                on_match(index);
            }
        }
        Ok(())
    }

    /// Returns true if a line from one of the [`Self::text_columns`] matches.
    pub fn is_match<E>(&self, line: &str, column: TextColumn, check: Check<'_, E>) -> Result<bool, E> {
        match &self.kind {
            Kind::LineByLine { test, .. } => test.is_match(line, Some(column), check),
            Kind::Literal { typed, .. } if typed.are_in(line, check)? => Ok(true),
            Kind::Literal { .. } => match self.with_marker(line, Some(column)) {
                Some((needles, marked_line)) => needles.are_in(&marked_line, check),
                None => Ok(false),
            },
        }
    }

    /// Returns the byte ranges to highlight in a line, in no order. `column` is `None` for a line of the log.
    pub fn ranges<E>(
        &self,
        line: &str,
        column: Option<TextColumn>,
        check: Check<'_, E>,
    ) -> Result<Vec<Range<usize>>, E> {
        self.first_ranges(line, column, MAX_RANGES_PER_WORD, check)
    }

    /// Returns the byte range of every match in a line, however many there are, unless [`Self::each_match`] would refuse
    /// the line.
    pub fn all_ranges<E>(
        &self,
        line: &str,
        column: Option<TextColumn>,
        check: Check<'_, E>,
    ) -> Result<Result<Vec<Range<usize>>, LineTooLong>, E> {
        let Kind::LineByLine { test: LineTest::Regex(regex), .. } = &self.kind else {
            return self.first_ranges(line, column, usize::MAX, check).map(Ok);
        };
        let mut ranges = Vec::new();
        let listed =
            regex.each_match(line, check, |found| ranges.extend(found.get_match().map(|whole| whole.range())))?;
        Ok(listed.map(|()| ranges))
    }

    /// Calls `on_match` for each match of a regex in a line, with a function that gives the text of a group by its name.
    /// Other terms have no groups, and give no call.
    pub fn each_match<'l, E>(
        &self,
        line: &'l str,
        check: Check<'_, E>,
        mut on_match: impl FnMut(&dyn Fn(&str) -> Option<&'l str>),
    ) -> Result<Result<(), LineTooLong>, E> {
        let Kind::LineByLine { test: LineTest::Regex(regex), .. } = &self.kind else { return Ok(Ok(())) };
        regex.each_match(line, check, |found| on_match(&|name| line.get(found.get_group_by_name(name)?.range())))
    }

    /// Returns the ranges of up to `most` matches of each word.
    fn first_ranges<E>(
        &self,
        line: &str,
        column: Option<TextColumn>,
        most: usize,
        check: Check<'_, E>,
    ) -> Result<Vec<Range<usize>>, E> {
        match &self.kind {
            Kind::LineByLine { test: LineTest::Regex(regex), .. } => return regex.ranges(line, check),
            Kind::LineByLine { test, .. } => {
                let whole = line.len() - line.trim_start().len()..line.trim_end().len();
                return Ok(Vec::from_iter((test.is_match(line, column, check)? && !whole.is_empty()).then_some(whole)));
            }
            Kind::Literal { .. } => {}
        }
        let mut ranges = Vec::new();
        for needles in self.variants() {
            ranges.extend(needles.ranges(line, most, check)?);
        }
        if let Some((needles, marked_line)) = self.with_marker(line, column) {
            let shift = |offset: usize| offset.saturating_sub(marked_line.len() - line.len());
            ranges.extend(
                needles
                    .ranges(&marked_line, most, check)?
                    .into_iter()
                    .map(|range| shift(range.start)..shift(range.end)),
            );
        }
        Ok(ranges)
    }

    /// Returns the forms of a literal term: as typed, and with the runner's marker. Other terms have none.
    fn variants(&self) -> impl Iterator<Item = &Needles> + Clone {
        let variants = match &self.kind {
            Kind::Literal { typed, marked } => [Some(typed), marked.as_ref().map(|(_, needles)| needles)],
            Kind::LineByLine { .. } => [None, None],
        };
        variants.into_iter().flatten()
    }

    /// Returns the term's marked form and the line with that marker in front, if the line is from an annotation of the
    /// term's level. An annotation has a level instead of a marker.
    fn with_marker(&self, line: &str, column: Option<TextColumn>) -> Option<(&Needles, String)> {
        match &self.kind {
            Kind::Literal { marked: Some((level, needles)), .. } if column == Some(TextColumn::Annotation(*level)) => {
                Some((needles, format!("{}{line}", level.marker())))
            }
            _ => None,
        }
    }
}
