//! Reads all matching lines of some jobs, in order and with a bounded amount of text in memory.
//!
//! Each log is cut into **pieces**. A few pieces at a time are read on all cores, and then handed on in order.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use whyred_model::{Job, Source};
use whyred_query::{TextColumn, error_details, mask};

use super::captures::{Captured, Families, Tally};
use super::row::Line;
use crate::search::plan::Context;
use crate::search::term::TermSearch;
use crate::search::unreadable::Unreadable;
use crate::{ChunkPlace, Deadline, JobRow, Result, Segment, Snapshot};

const PIECE_LINES: u32 = 8192;
const LINES_PER_CHECK: usize = 64;
/// The pieces that are read together grow from the first to the last of these amounts of raw log. A page is often full
/// after a few lines.
const FIRST_WINDOW_BYTES: u64 = 256 << 10;
const LAST_WINDOW_BYTES: u64 = 8 << 20;
/// What a line that has been read takes besides its text.
const LINE_BYTES: u64 = 100;

/// The parts of a line that are needed.
#[derive(Clone, Copy, Default)]
pub(super) struct LineParts {
    pub(super) time: bool,
    pub(super) text: bool,
    pub(super) pattern: bool,
}

/// Reads lines, or only what the query's regexes capture in them.
pub(super) struct LineReader<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) deadline: Deadline<'a>,
    pub(super) families: &'a Families,
    /// None if no lines are wanted, but only the captures of each job.
    pub(super) parts: Option<LineParts>,
}

/// What the reader hands on.
pub(super) enum Event {
    Line(Line, Vec<Captured>),
    /// Some of a job's captures, if no lines are wanted.
    Captures(Vec<Captured>),
    /// The job has been read to its end, or as far as it could be.
    End,
}

/// A term whose lines are read.
struct Wanted<'t> {
    search: &'t TermSearch,
    family: Option<usize>,
    /// The jobs that hold the term outside the blocks of their logs.
    elsewhere: RoaringBitmap,
}

/// A unit of work. It belongs to the job at the position `job`.
struct Piece {
    job: usize,
    part: Part,
}

enum Part {
    /// Some lines of one chunk of the log.
    Log {
        segment: Arc<Segment>,
        place: ChunkPlace,
        /// The number in the log of the chunk's first line.
        first_line: u64,
        /// The positions of the lines within the chunk.
        positions: Range<u32>,
        /// The lines that `error:` finds although they have no marker: their positions, each with the term's index.
        error_details: Vec<(u32, usize)>,
    },
    /// The lines outside the log, each with its source, its number and the indexes of the terms that it matches.
    Outside(Vec<(Source, u64, Arc<str>, Vec<usize>)>),
    End,
}

/// Returns true if the lines of the term at `index` are read. A term that the query repeats is read once.
fn is_read(terms: &[TermSearch], index: usize, families: &Families, wants_lines: bool) -> bool {
    let own = &terms[index];
    let is_repeat = terms[..index].iter().any(|earlier| earlier.is_wanted && earlier.term == own.term);
    own.is_wanted && !is_repeat && (wants_lines || families.of_term(&own.term).is_some())
}

impl LineReader<'_> {
    /// Hands on the events of each job in turn, with the job's position, until `emit` breaks. Of the first job, the
    /// first `lines_skipped` lines of the log are not read. A job that cannot be read is noted in the context.
    pub(super) fn read(
        &self,
        jobs: &[JobRow],
        lines_skipped: u64,
        context: &mut Context<'_>,
        mut emit: impl FnMut(usize, Event, &Unreadable) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let Context { terms, unreadable } = context;
        let indexes = Vec::from_iter(
            (0..terms.len()).filter(|&index| is_read(terms, index, self.families, self.parts.is_some())),
        );
        let numbers = &RoaringBitmap::from_iter(jobs.iter().map(|job| job.no));
        let mut elsewhere = Vec::new();
        for search in indexes.iter().map(|&index| &terms[index]) {
            search.announce(self.snapshot, numbers)?;
            elsewhere.push(search.matching_in_columns(
                self.snapshot,
                &self.columns_of(search),
                numbers,
                self.deadline,
            )?);
        }
        let mut places = Vec::new();
        for job in jobs {
            places.push(self.snapshot.logs().chunk_places(job).and_then(|own| {
                indexes
                    .iter()
                    .try_for_each(|&index| terms[index].prepare(self.snapshot, &own, self.deadline))
                    .map(|()| own)
            }));
        }
        let searches = indexes.iter().map(|&index| &terms[index]).zip(elsewhere);
        let wanted = Vec::from_iter(searches.map(|(search, elsewhere)| Wanted {
            search,
            family: self.families.of_term(&search.term),
            elsewhere,
        }));

        let (mut window, mut window_bytes, mut most_bytes) = (Vec::new(), 0, FIRST_WINDOW_BYTES);
        for (position, (job, places)) in jobs.iter().zip(places).enumerate() {
            let skipped = if position == 0 { lines_skipped } else { 0 };
            let parts = match places.and_then(|places| self.parts_of(job, &places, skipped, &wanted)) {
                Ok(parts) => parts,
                Err(error) => unreadable.note_job(job.no, error).map(|()| Vec::new())?,
            };
            for part in parts.into_iter().chain([Part::End]) {
                let is_last = matches!(part, Part::End) && position + 1 == jobs.len();
                window_bytes += part.size();
                window.push(Piece { job: position, part });
                if window_bytes < most_bytes && !is_last {
                    continue;
                }
                self.deadline.check()?;
                let (deadline, families, parts) = (self.deadline, self.families, self.parts);
                let read = |piece: Piece| (piece.job, read_part(piece.part, &wanted, families, parts, deadline));
                for (job, events) in std::mem::take(&mut window).into_par_iter().map(read).collect::<Vec<_>>() {
                    let events =
                        events.or_else(|error| unreadable.note_job(jobs[job].no, error).map(|()| Vec::new()))?;
                    for event in events {
                        if emit(job, event, unreadable)?.is_break() {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                }
                (window_bytes, most_bytes) = (0, (most_bytes * 2).min(LAST_WINDOW_BYTES));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Returns the texts beside the log that count for a term. A job's name and its failed tests are not lines.
    fn columns_of(&self, search: &TermSearch) -> Vec<TextColumn> {
        let mut columns = search.matcher.text_columns();
        columns.retain(|column| self.parts.is_none() || !matches!(column, TextColumn::Name | TextColumn::Test));
        columns
    }

    /// Cuts a job into the parts that may have matching lines.
    fn parts_of(&self, row: &JobRow, places: &[ChunkPlace], skipped: u64, wanted: &[Wanted<'_>]) -> Result<Vec<Part>> {
        let (details, outside) = self.lines_beside_blocks(row, places, wanted)?;
        let mut parts = Vec::from_iter((!outside.is_empty()).then_some(Part::Outside(outside)));
        let mut lines_before = 0;
        for &place in places {
            let segment = self.snapshot.logs().segment(place.segment)?;
            let line_count = segment.chunk(place.slot)?.lines;
            let may_match =
                wanted.is_empty() || wanted.iter().any(|term| term.search.search_that_may_match(&place).is_some());
            let first = skipped.saturating_sub(lines_before).min(line_count.into()) as u32;
            for start in (first..line_count).step_by(PIECE_LINES as usize) {
                let positions = start..line_count.min(start + PIECE_LINES);
                let position = |number: u64| u32::try_from(number.checked_sub(lines_before + 1)?).ok();
                let own = details.iter().filter_map(|&(number, term)| Some((position(number)?, term)));
                let error_details = Vec::from_iter(own.filter(|(position, _)| positions.contains(position)));
                if may_match || !error_details.is_empty() {
                    parts.push(Part::Log {
                        segment: segment.clone(),
                        place,
                        first_line: lines_before + 1,
                        positions,
                        error_details,
                    });
                }
            }
            lines_before += u64::from(line_count);
        }
        Ok(parts)
    }

    /// Finds the matching lines that the blocks do not give: the unmarked error lines of the log, and the lines outside
    /// the log. Annotations mostly repeat the log, so those count only for a term that the log lacks.
    #[expect(clippy::type_complexity)]
    fn lines_beside_blocks(
        &self,
        row: &JobRow,
        places: &[ChunkPlace],
        wanted: &[Wanted<'_>],
    ) -> Result<(Vec<(u64, usize)>, Vec<(Source, u64, Arc<str>, Vec<usize>)>)> {
        let check = &|| self.deadline.check();
        let mut details = Vec::new();
        let mut outside = BTreeMap::new();
        for (index, Wanted { search, .. }) in
            wanted.iter().enumerate().filter(|(_, term)| term.elsewhere.contains(row.no))
        {
            let columns = self.columns_of(search);
            let is_in_blocks = search.log_matches(places, self.deadline)?;
            if is_in_blocks && !columns.contains(&TextColumn::ErrorDetail) {
                continue;
            }
            let job = self.snapshot.job(row.no)?;
            let details_before = details.len();
            for (number, text) in error_details(&job).filter(|_| columns.contains(&TextColumn::ErrorDetail)) {
                details
                    .extend(search.matcher.is_match(text, TextColumn::ErrorDetail, check)?.then_some((number, index)));
            }
            if is_in_blocks || details.len() > details_before {
                continue;
            }
            for (order, (source, number, column, text)) in lines_outside_log(&job).enumerate() {
                if columns.contains(&column) && search.matcher.is_match(text, column, check)? {
                    outside.entry(order).or_insert_with(|| (source, number, Arc::from(text), Vec::new())).3.push(index);
                }
            }
        }
        Ok((details, outside.into_values().collect()))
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

impl Part {
    /// Estimates the most bytes that the part's lines take once they are read.
    fn size(&self) -> u64 {
        let Self::Log { segment, place, positions, .. } = self else { return LINE_BYTES };
        let usual_line = segment.chunk(place.slot).map_or(0, |chunk| chunk.raw_size / u64::from(chunk.lines.max(1)));
        positions.len() as u64 * usual_line.max(LINE_BYTES)
    }
}

/// Reads one part, on any thread.
fn read_part(
    part: Part,
    wanted: &[Wanted<'_>],
    families: &Families,
    parts: Option<LineParts>,
    deadline: Deadline<'_>,
) -> Result<Vec<Event>> {
    let needed = parts.unwrap_or_default();
    // Each line comes with the indexes of the terms that it matches.
    let mut lines: Vec<(Line, smallvec::SmallVec<[usize; 2]>)> = Vec::new();
    match part {
        Part::End => return Ok(vec![Event::End]),
        Part::Outside(found) => lines.extend(found.into_iter().map(|(source, number, text, terms)| {
            (Line { outside_log: Some(source), number, text: Some(text), ..Line::default() }, terms.into())
        })),
        Part::Log { segment, place, first_line, positions, error_details } => {
            deadline.check()?;
            let needs_text = needed.text || needed.pattern || !families.is_empty();
            let line_at = |position: u32| Line { number: first_line + u64::from(position), ..Line::default() };
            if wanted.is_empty() {
                lines.extend(positions.clone().map(|position| (line_at(position), Default::default())));
                let mut unread = lines.iter_mut();
                let length = if needs_text { positions.len() } else { 0 };
                segment.visit_lines(place.slot, positions.start as usize, length, |text| {
                    unread.next().into_iter().for_each(|(line, _)| line.text = Some(text.into()));
                })?;
            }
            // Each match is its position, the term's index, and its number in the segment unless it is an error detail.
            let mut matches = Vec::from_iter(error_details.into_iter().map(|(position, term)| (position, term, None)));
            for (index, Wanted { search, .. }) in wanted.iter().enumerate() {
                let Some(in_segment) = search.search_that_may_match(&place) else { continue };
                let found = in_segment.matching_in_chunk(
                    &search.matcher,
                    place.slot,
                    positions.clone(),
                    usize::MAX,
                    deadline,
                )?;
                matches
                    .extend(found.into_iter().map(|(position, number)| (position, index, Some((in_segment, number)))));
            }
            matches.sort_by_key(|&(position, term, _)| (position, term));
            matches.dedup_by_key(|&mut (position, term, _)| (position, term));
            for same_line in matches.chunk_by(|one, next| one.0 == next.0) {
                let (position, _, in_segment) = same_line[0];
                let mut line = line_at(position);
                match in_segment {
                    _ if !needs_text => {}
                    Some((search, number)) => line.text = Some(search.text(number)?),
                    None => {
                        segment.visit_lines(place.slot, position as usize, 1, |text| line.text = Some(text.into()))?
                    }
                }
                lines.push((line, same_line.iter().map(|&(_, term, _)| term).collect()));
            }
            if needed.time {
                let found = Vec::from_iter(lines.iter().map(|(line, _)| (line.number - first_line) as u32));
                lines.iter_mut().zip(segment.times(place.slot, &found)?).for_each(|((line, _), time)| line.time = time);
            }
        }
    }
    let mut tally = Tally::default();
    let mut events = Vec::new();
    for (index, (mut line, terms)) in lines.into_iter().enumerate() {
        if index % LINES_PER_CHECK == 0 {
            deadline.check()?;
        }
        let text = line.text.as_deref().unwrap_or_default();
        for Wanted { search, family, .. } in terms.into_iter().map(|term| &wanted[term]) {
            let Some(family) = *family else { continue };
            families.capture(family, &search.matcher, text, deadline, |capture| {
                _ = tally.add(Captured { capture, times: 1 })
            })?;
        }
        if parts.is_some() {
            line.pattern = needed.pattern.then(|| mask(text).into());
            line.text.take_if(|_| !needed.text);
            events.push(Event::Line(line, tally.take()));
        }
    }
    events.extend(parts.is_none().then(|| Event::Captures(tally.take())));
    Ok(events)
}
