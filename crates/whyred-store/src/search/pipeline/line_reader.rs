//! Reads all matching lines of some jobs, in order and with a bounded amount of text in memory.
//!
//! Each job is cut into [`Piece`]s. A window of pieces is read on all cores, and then handed on in order.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use whyred_model::{Job, Source};
use whyred_query::{TextColumn, error_details};

use super::captures::Families;
use super::piece::{Event, LineParts, LogPiece, OutsideLine, Piece, PieceReader, WantedTerm};
use crate::search::plan::Context;
use crate::search::term::TermSearch;
use crate::search::unreadable::Unreadable;
use crate::{ChunkPlace, Deadline, JobRow, Result, Snapshot};

const PIECE_LINES: u32 = 8192;
/// Windows grow from the first to the last of these sizes, since a page is often full after a few lines.
const FIRST_WINDOW_BYTES: u64 = 256 << 10;
const LAST_WINDOW_BYTES: u64 = 8 << 20;
/// Captures take far less than their lines, so a window for them can be this many times as large.
const CAPTURE_WINDOW_FACTOR: u64 = 4;

/// Reads lines, or only what the query's regexes capture in them.
pub(super) struct LineReader<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) deadline: Deadline<'a>,
    pub(super) families: &'a Families,
    /// None if no lines are wanted, but only the captures of each job.
    pub(super) parts: Option<LineParts>,
}

/// The matching lines of a job that the blocks of its log do not give.
#[derive(Default)]
struct OtherLines {
    /// The numbers of the unmarked error lines of the log, each with the index of the term that it matches.
    error_details: Vec<(u64, usize)>,
    /// The lines outside the log, by their place among all such lines.
    outside_log: BTreeMap<usize, OutsideLine>,
}

impl LineReader<'_> {
    /// Hands on the events of each job in turn, with the job's position, until `emit` breaks. Of the first job, the
    /// first `lines_skipped` lines of the log are not read. A job that cannot be read is noted in the context.
    pub(super) fn read(
        &self,
        jobs: &[JobRow],
        mut lines_skipped: u64,
        Context { terms, unreadable }: &mut Context<'_>,
        mut emit: impl FnMut(usize, Event, &Unreadable) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let Self { snapshot, deadline, families, parts } = *self;
        let mut searches = self.searches_to_read(terms);
        let numbers = &RoaringBitmap::from_iter(jobs.iter().map(|job| job.no));
        searches.iter().try_for_each(|search| search.announce(snapshot, numbers))?;
        let prepared = |job: &JobRow| {
            let places = snapshot.logs().chunk_places(job)?;
            searches.iter_mut().try_for_each(|search| search.prepare(snapshot, &places, deadline)).map(|()| places)
        };
        let places = Vec::from_iter(jobs.iter().map(prepared));
        let mut wanted = Vec::new();
        for search in searches.into_iter().map(|search| &*search) {
            let elsewhere = search.matching_in_columns(snapshot, &self.columns_of(search), numbers, deadline)?;
            wanted.push(WantedTerm { search, family: families.of_term(&search.term), elsewhere });
        }
        let reader = PieceReader { wanted: &wanted, families, parts, deadline };

        let mut most_bytes =
            if parts.is_some() { FIRST_WINDOW_BYTES } else { CAPTURE_WINDOW_FACTOR * LAST_WINDOW_BYTES };
        let (mut window, mut window_bytes) = (Vec::new(), 0);
        for (position, (job, places)) in jobs.iter().zip(places).enumerate() {
            let pieces =
                places.and_then(|places| self.pieces(job, &places, std::mem::take(&mut lines_skipped), &wanted));
            let pieces = unreadable.or_nothing(job.no, pieces)?;
            for piece in pieces.into_iter().chain([Piece::End]) {
                let is_last = matches!(piece, Piece::End) && position + 1 == jobs.len();
                window_bytes += piece.size();
                window.push((position, piece));
                if window_bytes < most_bytes && !is_last {
                    continue;
                }
                deadline.check()?;
                let read: Vec<_> = window.par_drain(..).map(|(owner, piece)| (owner, reader.read(piece))).collect();
                for (owner, events) in read {
                    let events = unreadable.or_nothing(jobs[owner].no, events)?;
                    for event in events {
                        if emit(owner, event, unreadable)?.is_break() {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                }
                window_bytes = 0;
                most_bytes *= if most_bytes < LAST_WINDOW_BYTES { 2 } else { 1 };
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Returns the searches whose lines are read. A term that the query repeats is read once.
    fn searches_to_read<'t>(&self, terms: &'t mut [TermSearch]) -> Vec<&'t mut TermSearch> {
        let mut searches: Vec<&mut TermSearch> = Vec::new();
        for search in terms.iter_mut().filter(|search| search.is_wanted) {
            let is_needed = self.parts.is_some() || self.families.of_term(&search.term).is_some();
            if is_needed && searches.iter().all(|earlier| earlier.term != search.term) {
                searches.push(search);
            }
        }
        searches
    }

    /// Returns the texts beside the log that count for a term. A job's name and its failed tests are not lines.
    fn columns_of(&self, search: &TermSearch) -> Vec<TextColumn> {
        let mut columns = search.matcher.text_columns();
        columns.retain(|column| self.parts.is_none() || !matches!(column, TextColumn::Name | TextColumn::Test));
        columns
    }

    /// Cuts a job into the pieces that may have matching lines, after the first `skipped` lines of its log.
    fn pieces(
        &self,
        job: &JobRow,
        places: &[ChunkPlace],
        skipped: u64,
        wanted: &[WantedTerm<'_>],
    ) -> Result<Vec<Piece>> {
        let OtherLines { error_details, outside_log } = self.other_lines(job, places, wanted)?;
        let mut pieces =
            Vec::from_iter((!outside_log.is_empty()).then(|| Piece::Outside(outside_log.into_values().collect())));
        let mut lines_before = 0;
        for &place in places {
            let segment = self.snapshot.logs().segment(place.segment)?;
            let line_count = segment.chunk(place.slot)?.lines;
            let may_match =
                wanted.is_empty() || wanted.iter().any(|term| term.search.search_that_may_match(&place).is_some());
            let first_line = lines_before + 1;
            let first_position = skipped.saturating_sub(lines_before).min(line_count.into()) as u32;
            for start in (first_position..line_count).step_by(PIECE_LINES as usize) {
                let positions = start..line_count.min(start + PIECE_LINES);
                let position = |number: u64| {
                    u32::try_from(number.checked_sub(first_line)?).ok().filter(|own| positions.contains(own))
                };
                let error_details =
                    Vec::from_iter(error_details.iter().filter_map(|&(number, term)| Some((position(number)?, term))));
                if may_match || !error_details.is_empty() {
                    pieces.push(Piece::Log(LogPiece {
                        segment: segment.clone(),
                        place,
                        first_line,
                        positions,
                        error_details,
                    }));
                }
            }
            lines_before += u64::from(line_count);
        }
        Ok(pieces)
    }

    /// Annotations mostly repeat the log, so the lines outside it count only for a term that the log lacks.
    fn other_lines(&self, row: &JobRow, places: &[ChunkPlace], wanted: &[WantedTerm<'_>]) -> Result<OtherLines> {
        let check = &|| self.deadline.check();
        let mut other = OtherLines::default();
        for (index, WantedTerm { search, .. }) in
            wanted.iter().enumerate().filter(|(_, term)| term.elsewhere.contains(row.no))
        {
            let columns = self.columns_of(search);
            let has_details = columns.contains(&TextColumn::ErrorDetail);
            let mut is_in_log = search.log_matches(places, self.deadline)?;
            if is_in_log && !has_details {
                continue;
            }
            let job = self.snapshot.job(row.no)?;
            for (number, text) in error_details(&job).filter(|_| has_details) {
                if search.matcher.is_match(text, TextColumn::ErrorDetail, check)? {
                    other.error_details.push((number, index));
                    is_in_log = true;
                }
            }
            for (place, (source, number, column, text)) in lines_outside_log(&job).enumerate().filter(|_| !is_in_log) {
                if columns.contains(&column) && search.matcher.is_match(text, column, check)? {
                    let line = || OutsideLine { source, column, number, text: text.to_owned(), terms: Vec::new() };
                    other.outside_log.entry(place).or_insert_with(line).terms.push(index);
                }
            }
        }
        Ok(other)
    }
}

/// Returns a job's name, the lines of its annotations and its failed tests, each with its number within its source.
fn lines_outside_log(job: &Job) -> impl Iterator<Item = (Source, u64, TextColumn, &str)> {
    let name = job.summary.job.iter().map(|name| (Source::Name, 1, TextColumn::Name, name.as_str()));
    let annotations = job
        .annotation_lines()
        .map(|(number, from, text)| (Source::Annotation, number, TextColumn::Annotation(from.level), text));
    let tests = (1..).zip(job.diagnosis.iter().flat_map(|diagnosis| &diagnosis.tests));
    name.chain(annotations).chain(tests.map(|(number, test)| (Source::Test, number, TextColumn::Test, test.as_str())))
}
