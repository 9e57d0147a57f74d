//! Reads the matching lines of one piece of a job, and takes their captures. This work can run on any thread.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use whyred_model::Source;
use whyred_query::{TextColumn, mask};

use super::captures::{Captured, Families};
use super::row::Line;
use crate::search::kept_line::KeptLine;
use crate::search::term::TermSearch;
use crate::{ChunkPlace, Deadline, Result, Segment};

const LINES_PER_CHECK: usize = 64;
/// What a line that has been read takes at least.
const LINE_BYTES: u64 = 160;

/// The parts of a line that are needed.
#[derive(Clone, Copy, Default)]
pub(super) struct LineParts {
    pub(super) time: bool,
    pub(super) text: bool,
    pub(super) pattern: bool,
}

/// A term whose lines are read.
pub(super) struct WantedTerm<'t> {
    pub(super) search: &'t TermSearch,
    /// The family of its named groups, if any of them is read.
    pub(super) family: Option<usize>,
    /// The jobs that hold the term outside the blocks of their logs.
    pub(super) elsewhere: RoaringBitmap,
}

/// A part of a job that is read in one go.
pub(super) enum Piece {
    Log(LogPiece),
    /// The matching lines outside the log.
    Outside(Vec<OutsideLine>),
    /// Marks the end of the job.
    End,
}

/// Some lines of one chunk of a log.
pub(super) struct LogPiece {
    pub(super) segment: Arc<Segment>,
    pub(super) place: ChunkPlace,
    /// The number in the log of the chunk's first line.
    pub(super) first_line: u64,
    /// The positions of the lines within the chunk.
    pub(super) positions: Range<u32>,
    /// The lines that `error:` finds although they have no marker: their positions, each with the term's index.
    pub(super) error_details: Vec<(u32, usize)>,
}

/// A line outside the log, with the indexes of the terms that it matches.
pub(super) struct OutsideLine {
    pub(super) source: Source,
    pub(super) column: TextColumn,
    pub(super) number: u64,
    pub(super) text: String,
    pub(super) terms: Vec<usize>,
}

/// What reading a piece gives.
pub(super) enum Event {
    Line(Line, Vec<Captured>),
    /// Some of a job's captures, if no lines are wanted.
    Captures(Vec<Captured>),
    /// The job has been read to its end, or as far as it could be.
    End,
}

/// Reads pieces.
pub(super) struct PieceReader<'a> {
    /// With no terms, every line matches.
    pub(super) wanted: &'a [WantedTerm<'a>],
    pub(super) families: &'a Families,
    /// None if no lines are wanted, but only their captures.
    pub(super) parts: Option<LineParts>,
    pub(super) deadline: Deadline<'a>,
}

impl Piece {
    /// Estimates the most bytes that the piece's lines take once they are read.
    pub(super) fn size(&self) -> u64 {
        let Self::Log(LogPiece { segment, place, positions, .. }) = self else { return LINE_BYTES };
        let usual_line = segment.chunk(place.slot).map_or(0, |chunk| chunk.raw_size / u64::from(chunk.lines.max(1)));
        positions.len() as u64 * usual_line.max(LINE_BYTES)
    }
}

impl PieceReader<'_> {
    pub(super) fn read(&self, piece: Piece) -> Result<Vec<Event>> {
        let mut events = Vec::from_iter(self.parts.is_none().then(|| Event::Captures(Vec::new())));
        match piece {
            Piece::End => return Ok(vec![Event::End]),
            Piece::Outside(lines) => {
                for OutsideLine { source, column, number, text, terms } in lines {
                    let line = Line { outside_log: Some((source, column)), number, ..Line::default() };
                    let matches = terms.into_iter().map(|term| Ok((Some(term), Cow::Owned(KeptLine::new(&text)))));
                    self.add(&mut events, line, matches)?;
                }
            }
            Piece::Log(piece) => {
                self.deadline.check()?;
                if self.wanted.is_empty() {
                    self.add_all_lines(&mut events, &piece)?;
                } else {
                    self.add_matching_lines(&mut events, &piece)?;
                }
                if self.parts.is_some_and(|parts| parts.time) {
                    let mut lines = Vec::from_iter(
                        events
                            .iter_mut()
                            .filter_map(|event| if let Event::Line(line, _) = event { Some(line) } else { None }),
                    );
                    let positions = Vec::from_iter(lines.iter().map(|line| (line.number - piece.first_line) as u32));
                    let times = piece.segment.times(piece.place.slot, &positions)?;
                    lines.iter_mut().zip(times).for_each(|(line, time)| line.time = time);
                }
            }
        }
        Ok(events)
    }

    fn add_all_lines(&self, events: &mut Vec<Event>, piece: &LogPiece) -> Result<()> {
        let LogPiece { segment, place, positions, .. } = piece;
        let mut texts = Vec::new();
        if self.needs_text() {
            segment.visit_lines(place.slot, positions.start as usize, positions.len(), |text| {
                texts.push(KeptLine::new(text))
            })?;
        }
        for (index, position) in positions.clone().enumerate() {
            self.check_now_and_then(index)?;
            self.add(
                events,
                piece.line(position),
                texts.get(index).map(|text| Ok((None, Cow::Borrowed(text)))).into_iter(),
            )?;
        }
        Ok(())
    }

    fn add_matching_lines(&self, events: &mut Vec<Event>, piece: &LogPiece) -> Result<()> {
        let LogPiece { segment, place, positions, error_details, .. } = piece;
        // A match is a position and a term's index. Unless it is an error detail, the search that found it has its text.
        let mut matches = Vec::new();
        for (term, WantedTerm { search, .. }) in self.wanted.iter().enumerate() {
            let Some(in_segment) = search.search_that_may_match(place) else { continue };
            let found =
                in_segment.matching_lines(&search.matcher, place.slot, positions.clone(), usize::MAX, self.deadline)?;
            matches.extend(found.into_iter().map(|(position, number)| (position, term, Some((in_segment, number)))));
        }
        matches.extend(error_details.iter().map(|&(position, term)| (position, term, None)));
        matches.sort_by_key(|&(position, term, _)| (position, term));
        matches.dedup_by_key(|&mut (position, term, _)| (position, term));
        for (index, same_line) in matches.chunk_by(|one, next| one.0 == next.0).enumerate() {
            self.check_now_and_then(index)?;
            let with_text = same_line.iter().map(|&(position, term, found_by)| {
                let text = match found_by {
                    Some((search, number)) => search.line(number)?,
                    None => {
                        let mut line = KeptLine::new("");
                        segment.visit_lines(place.slot, position as usize, 1, |text| line = KeptLine::new(text))?;
                        Cow::Owned(line)
                    }
                };
                Ok((Some(term), text))
            });
            self.add(events, piece.line(same_line[0].0), with_text)?;
        }
        Ok(())
    }

    /// Adds a line, or only its captures. `matches` gives the index of each term that it matches, with its text.
    fn add<'k>(
        &self,
        events: &mut Vec<Event>,
        mut line: Line,
        matches: impl Iterator<Item = Result<(Option<usize>, Cow<'k, KeptLine>)>>,
    ) -> Result<()> {
        let needed = self.parts.unwrap_or_default();
        let mut own = Vec::new();
        let captured = if let Some(Event::Captures(of_piece)) = events.first_mut() { of_piece } else { &mut own };
        for found in matches.take(if self.needs_text() { usize::MAX } else { 0 }) {
            let (term, kept) = found?;
            if needed.text {
                line.text.get_or_insert_with(|| kept.text.clone());
            }
            if needed.pattern {
                line.pattern.get_or_insert_with(|| kept.pattern.get_or_init(|| mask(&kept.text).into()).clone());
            }
            let Some(&WantedTerm { search, family: Some(family), .. }) = term.map(|term| &self.wanted[term]) else {
                continue;
            };
            if kept.captures.get().is_none() {
                _ = kept.captures.set(self.families.capture(family, &search.matcher, &kept.text, self.deadline)?);
            }
            captured.extend(
                kept.captures
                    .get()
                    .into_iter()
                    .flatten()
                    .map(|capture| Captured { capture: capture.clone(), times: 1 }),
            );
        }
        events.extend(self.parts.is_some().then_some(Event::Line(line, own)));
        Ok(())
    }

    fn needs_text(&self) -> bool {
        self.parts.is_some_and(|parts| parts.text || parts.pattern) || !self.families.is_empty()
    }

    fn check_now_and_then(&self, lines_done: usize) -> Result<()> {
        if lines_done % LINES_PER_CHECK == LINES_PER_CHECK - 1 { self.deadline.check() } else { Ok(()) }
    }
}

impl LogPiece {
    fn line(&self, position: u32) -> Line {
        Line { number: self.first_line + u64::from(position), ..Line::default() }
    }
}
