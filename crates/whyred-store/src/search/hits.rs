//! Builds the hits of a search: each matching job with the lines that made it match.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Job, JobSummary, NumberedLine, Source};
use whyred_query::{Expr, Field, Term, TextColumn, error_details};

use super::paste;
use super::request::{MAX_TERMS_SHOWN, Search};
use super::term::{LINES_PER_CHECK, TermSearch};
use crate::{Deadline, JobRow, LogReader, Result, Snapshot, StoreError};

const WINDOW_BYTES: usize = 2000;
const BYTES_BEFORE_MATCH: usize = 300;
/// The log text of one reply, shared evenly among its hits.
const REPLY_BYTES: usize = 32 << 20;
/// The estimated bytes that a line takes in a reply besides its text.
const LINE_OVERHEAD: usize = 48;
/// The estimated bytes that a matching range takes in a reply.
const RANGE_BYTES: usize = 16;

/// A job that matches a search, with the lines that made it match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hit {
    #[serde(flatten)]
    pub summary: JobSummary,
    /// The first matching lines: of the name, then the annotations, then the failed tests, then the log.
    /// For a paste of several lines, the place in the log where most of them stand together comes before all those.
    pub matches: Vec<Match>,
    /// The job has matching lines beyond these.
    pub more_matches: bool,
}

/// One matching line, with its highlights and its context.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Match {
    pub source: Source,
    /// Counts from 1 within the source.
    pub line: u64,
    /// The line, or a window on it if it is very long.
    pub text: String,
    /// Where `text` matches, as UTF-8 byte offsets.
    pub ranges: Vec<[usize; 2]>,
    /// For a window, its byte offset in the line and the line's length.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// Lines of the log before this one, if context was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<NumberedLine>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<NumberedLine>,
}

/// Locates the quoted part of a very long line, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Window {
    pub offset: usize,
    pub line_length: usize,
}

/// A hit, with the error that left it without lines if its log could not be read or time ran out.
pub type Described = (Hit, Option<StoreError>);

/// Builds a hit for each row. A row comes with the number of lines to skip at the start of its log.
pub(super) fn describe(
    snapshot: &Snapshot<'_>,
    rows: &[(JobRow, u64)],
    mut terms: Vec<&mut TermSearch>,
    search: &Search<'_>,
) -> Result<Vec<Described>> {
    let pasted_lines = if search.max_matches == 0 { &[] } else { search.pasted_lines };
    let pasted_lines = &pasted_lines[..pasted_lines.len().min(MAX_TERMS_SHOWN)];
    // Most pasted lines are terms of the query, whose searches have read their blocks already.
    let is_no_term = |line: &&Term| terms.iter().all(|search| search.term != **line);
    let mut other_lines: Vec<TermSearch> =
        pasted_lines.iter().filter(is_no_term).map(|line| TermSearch::new(line, true)).collect();

    // A snapshot stays on its thread, so all that needs it comes first.
    let deadline = search.deadline.for_hits();
    let mut jobs = Vec::new();
    snapshot.preload(&rows.iter().map(|(row, _)| row.no).collect())?;
    for (row, skipped) in rows {
        let mut open_log = || {
            if terms.is_empty() {
                return Ok(LogReader::default());
            }
            let places = snapshot.logs().chunk_places(row)?;
            for term in terms.iter_mut().map(|term| &mut **term).chain(&mut other_lines) {
                term.prepare(snapshot, &places, deadline)?;
            }
            LogReader::of_chunks(snapshot, &places)
        };
        jobs.push((*skipped, snapshot.job(row.no)?, open_log()));
    }
    let terms: Vec<&TermSearch> = terms.into_iter().map(|term| &*term).collect();
    let search_for = |line: &Term| terms.iter().copied().chain(&other_lines).find(|search| search.term == *line);
    let pasted: Vec<&TermSearch> = pasted_lines.iter().filter_map(search_for).collect();
    let describe = |(skipped, job, log): (u64, Arc<Job>, Result<LogReader>)| {
        let described = log.and_then(|log| {
            let place = match paste::locate(&pasted, &log, search.deadline) {
                // The time that is left for the hits is better spent on quoting their first lines.
                Err(StoreError::OutOfTime) => None,
                located => located?,
            };
            let mut quoter = Quoter { log: &log, terms: &terms, search, budget: REPLY_BYTES / rows.len() };
            quoter.hit(skipped, &job, place)
        });
        match described {
            Ok(hit) => (hit, None),
            Err(error) => (Hit { summary: job.summary.clone(), matches: Vec::new(), more_matches: true }, Some(error)),
        }
    };
    Ok(jobs.into_par_iter().map(describe).collect())
}

/// Chooses and quotes the matching lines of one job.
struct Quoter<'a> {
    log: &'a LogReader,
    terms: &'a [&'a TermSearch],
    search: &'a Search<'a>,
    /// How many more bytes of the reply this hit may take.
    budget: usize,
}

/// Matching lines by their numbers. A line has a pair for each term that it matches: the number of earlier matches of
/// that term, and the term's index.
type MatchingLines = BTreeMap<u64, Vec<(usize, usize)>>;

impl Quoter<'_> {
    /// Builds the job's hit. `place` is where a paste was found in the log, and its lines are quoted first.
    fn hit(&mut self, skipped: u64, job: &Job, place: Option<RangeInclusive<u64>>) -> Result<Hit> {
        let (max_matches, deadline) = (self.search.max_matches, self.search.deadline.for_hits());
        // One more than is shown tells whether there are more.
        let enough = max_matches + 1;
        let mut outside_log = Vec::new();
        if skipped == 0 {
            outside_log.extend(name_and_annotation_matches(job, self.terms, enough, deadline)?);
            outside_log.extend(matching_tests(job, self.terms, &self.search.query.filter, enough, deadline)?);
        }
        let (mut in_place, mut elsewhere) = (MatchingLines::new(), self.matching_lines(skipped, job, enough)?);
        if let Some(place) = place {
            in_place = self.matching_lines(place.start() - 1, job, enough)?;
            in_place.retain(|number, _| place.contains(number));
            elsewhere.retain(|number, _| !in_place.contains_key(number));
        }
        let found = in_place.len() + outside_log.len() + elsewhere.len();

        let mut matches = Vec::new();
        self.quote_into(&mut matches, in_place.into_iter().take(max_matches))?;
        for found_outside in outside_log.into_iter().take(max_matches - matches.len()) {
            if self.budget > 0 {
                self.budget = self.budget.saturating_sub(found_outside.size());
                matches.push(found_outside);
            }
        }
        // Each term gets its turn before any gets a second.
        let mut shown: Vec<_> = elsewhere.into_iter().collect();
        shown.sort_by_key(|(_, turns)| turns.iter().min().copied());
        shown.truncate(max_matches - matches.len());
        shown.sort_unstable();
        self.quote_into(&mut matches, shown)?;
        Ok(Hit { summary: job.summary.clone(), more_matches: found > matches.len(), matches })
    }

    /// Returns at least the first `limit` matching lines of each term, after the first `skipped` lines of the log.
    fn matching_lines(&self, skipped: u64, job: &Job, limit: usize) -> Result<MatchingLines> {
        let (mut lines, deadline) = (MatchingLines::new(), self.search.deadline.for_hits());
        for (term_index, term) in self.terms.iter().enumerate() {
            deadline.check()?;
            let mut numbers = term.matching_lines(self.log, skipped, limit, deadline)?;
            if term.matcher.text_columns().contains(&TextColumn::ErrorDetail) {
                for (number, text) in error_details(job).filter(|&(number, _)| number > skipped) {
                    deadline.check()?;
                    if term.matcher.is_match(text, TextColumn::ErrorDetail, &|| deadline.check())? {
                        numbers.push(number);
                    }
                }
                numbers.sort_unstable();
            }
            for (turn, number) in numbers.into_iter().enumerate() {
                lines.entry(number).or_default().push((turn, term_index));
            }
        }
        Ok(lines)
    }

    /// Appends these lines with their highlights and their context, until the budget is spent.
    fn quote_into(
        &mut self,
        matches: &mut Vec<Match>,
        lines: impl IntoIterator<Item = (u64, Vec<(usize, usize)>)>,
    ) -> Result<()> {
        let deadline = self.search.deadline.for_hits();
        for (number, turns) in lines {
            deadline.check()?;
            if self.budget == 0 {
                break;
            }
            let context = self.search.context.map(|lines| lines.min((self.budget / LINE_OVERHEAD / 4) as u64));
            let highlighted = |text: &str| -> Result<Match> {
                let mut ranges = Vec::new();
                for &(_, term) in &turns {
                    ranges.extend(self.terms[term].matcher.ranges(text, None, &|| deadline.check())?);
                }
                Ok(Match::new(Source::Log, number, text, ranges))
            };
            let mut found = None;
            let (before, after) =
                quote_around(self.log, number, context, self.search.deadline, |text| found = Some(highlighted(text)))?;
            let Some(found) = found else { continue };
            let found = Match { before, after, ..found? };
            self.budget = self.budget.saturating_sub(found.size());
            matches.push(found);
        }
        Ok(())
    }
}

/// The lines before a line of a log, and those after it.
pub(super) type LinesAround = (Vec<NumberedLine>, Vec<NumberedLine>);

/// Returns the lines before and after a line of a log, and passes that line itself to `on_line`. Of a very long line of
/// context, it takes the start.
pub(super) fn quote_around(
    log: &LogReader,
    number: u64,
    [lines_before, lines_after]: [u64; 2],
    deadline: Deadline<'_>,
    mut on_line: impl FnMut(&str),
) -> Result<LinesAround> {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    log.quote(number.saturating_sub(lines_before)..=number + lines_after, deadline, |line, text| {
        let start_of_line = || NumberedLine { line, text: text[..text.floor_char_boundary(WINDOW_BYTES)].to_owned() };
        match line.cmp(&number) {
            Ordering::Less => before.push(start_of_line()),
            Ordering::Equal => on_line(text),
            Ordering::Greater => after.push(start_of_line()),
        }
    })?;
    Ok((before, after))
}

/// Cuts ranges down to a window on their line, joins those that overlap, and counts them from the window's start.
pub(super) fn highlights(mut found: Vec<Range<usize>>, Range { start, end }: Range<usize>) -> Vec<[usize; 2]> {
    found.sort_by_key(|range| range.start);
    let mut ranges: Vec<[usize; 2]> = Vec::new();
    for range in found {
        let (from, to) = (range.start.clamp(start, end) - start, range.end.clamp(start, end) - start);
        match ranges.last_mut() {
            Some([_, last_end]) if from < *last_end => *last_end = to.max(*last_end),
            _ if from < to => ranges.push([from, to]),
            _ => {}
        }
    }
    ranges
}

/// Returns up to `limit` matches in the job's name and annotations. A repeated line is returned once.
fn name_and_annotation_matches(
    job: &Job,
    terms: &[&TermSearch],
    limit: usize,
    deadline: Deadline<'_>,
) -> Result<Vec<Match>> {
    let name = job.summary.job.iter().map(|name| (Source::Name, 1, TextColumn::Name, name.as_str()));
    let annotations = (job.annotation_lines())
        .map(|(number, annotation, line)| (Source::Annotation, number, TextColumn::Annotation(annotation.level), line));
    let mut seen = HashSet::new();
    let mut matches = Vec::new();
    for (index, (source, number, column, text)) in name.chain(annotations).enumerate() {
        if matches.len() == limit || terms.is_empty() {
            break;
        } else if index % LINES_PER_CHECK == 0 {
            deadline.check()?;
        }
        if let Some(ranges) = ranges_in(text, column, terms, deadline)?
            && seen.insert(text)
        {
            matches.push(Match::new(source, number, text, ranges));
        }
    }
    Ok(matches)
}

/// Returns the byte ranges at which the terms that search `column` match `text`, or None if no term matches.
fn ranges_in(
    text: &str,
    column: TextColumn,
    terms: &[&TermSearch],
    deadline: Deadline<'_>,
) -> Result<Option<Vec<Range<usize>>>> {
    let (mut ranges, check) = (None, &|| deadline.check());
    for matcher in terms.iter().map(|term| &term.matcher).filter(|matcher| matcher.text_columns().contains(&column)) {
        if matcher.is_match(text, column, check)? {
            ranges.get_or_insert_with(Vec::new).extend(matcher.ranges(text, Some(column), check)?);
        }
    }
    Ok(ranges)
}

/// Returns up to `limit` failed tests that `test:` or `error:` asked for.
fn matching_tests(
    job: &Job,
    terms: &[&TermSearch],
    filter: &Expr,
    limit: usize,
    deadline: Deadline<'_>,
) -> Result<Vec<Match>> {
    let mut leaves = filter.leaves();
    leaves.retain(|leaf| matches!(leaf, Expr::Filter(filter) if *filter.field() == Field::Test));
    if leaves.is_empty() && !terms.iter().any(|term| term.matcher.text_columns().contains(&TextColumn::Test)) {
        return Ok(Vec::new());
    }
    let found = |(number, name): (u64, &String)| {
        deadline.check()?;
        let ranges = ranges_in(name, TextColumn::Test, terms, deadline)?.unwrap_or_default();
        let names_it = |leaf: &&Expr| matches!(leaf, Expr::Filter(filter) if filter.accepts(name));
        Ok((!ranges.is_empty() || leaves.iter().any(names_it)).then(|| Match::new(Source::Test, number, name, ranges)))
    };
    let tests = (1..).zip(job.diagnosis.iter().flat_map(|diagnosis| &diagnosis.tests));
    tests.filter_map(|test| found(test).transpose()).take(limit).collect()
}

impl Match {
    /// Estimates the bytes that the match takes in a reply.
    fn size(&self) -> usize {
        let texts = self.before.iter().chain(&self.after).map(|line| &line.text).chain([&self.text]);
        texts.map(|text| text.len() + LINE_OVERHEAD).sum::<usize>() + self.ranges.len() * RANGE_BYTES
    }

    /// Builds a match, and merges overlapping ranges. A very long line is cut to a window around its longest range.
    pub(super) fn new(source: Source, line: u64, text: &str, mut found: Vec<Range<usize>>) -> Self {
        found.sort_by_key(|range| range.start);
        let anchor = found.iter().rev().max_by_key(|range| range.len()).map_or(0, |range| range.start);
        let start = text.floor_char_boundary(
            anchor.saturating_sub(BYTES_BEFORE_MATCH).min(text.len().saturating_sub(WINDOW_BYTES)),
        );
        let end = text.floor_char_boundary(start + WINDOW_BYTES + 3);
        let ranges = highlights(found, start..end);
        let window = (end - start < text.len()).then_some(Window { offset: start, line_length: text.len() });
        Self { source, line, text: text[start..end].to_owned(), ranges, window, before: Vec::new(), after: Vec::new() }
    }
}
