//! Reads a job's log back.

use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::Timestamp;
use whyred_model::{NumberedLine, line};
use whyred_triage::{LineMemo, LogText};

use crate::deadline::Deadline;
use crate::error::{Result, StoreError};
use crate::job_row::JobNo;
use crate::segment::Segment;
use crate::segment_info::ChunkPlace;
use crate::snapshot::Snapshot;

/// Only a very long line makes a chunk larger than this.
const MAX_QUICK_CHUNK_BYTES: u64 = 16 << 20;

/// Reads the lines of one log. It keeps its segments open, so it can outlive the snapshot that it came from.
#[derive(Default)]
pub struct LogReader {
    chunks: Vec<OpenChunk>,
}

/// One chunk of a log, with the open segment that holds it.
struct OpenChunk {
    segment: Arc<Segment>,
    place: ChunkPlace,
    /// The numbers of the chunk's lines within the log, which count from 1.
    lines: RangeInclusive<u64>,
}

impl LogReader {
    /// Opens the log of a job. A job without a log gets a reader of no lines.
    pub fn open(snapshot: &Snapshot<'_>, job: JobNo) -> Result<Self> {
        match snapshot.row(job)? {
            Some(row) => Self::of_chunks(snapshot, &snapshot.logs().chunk_places(&row)?),
            None => Ok(Self::default()),
        }
    }

    /// Opens the log that these chunks make up.
    pub(crate) fn of_chunks(snapshot: &Snapshot<'_>, places: &[ChunkPlace]) -> Result<Self> {
        let mut chunks = Vec::new();
        let mut lines_before = 0;
        for &place in places {
            let segment = snapshot.logs().segment(place.segment)?;
            let first = lines_before + 1;
            lines_before += u64::from(segment.chunk(place.slot)?.lines);
            chunks.push(OpenChunk { segment, place, lines: first..=lines_before });
        }
        Ok(Self { chunks })
    }

    pub fn line_count(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| *chunk.lines.end())
    }

    /// Returns the place of each chunk, with the numbers of its lines.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = (&ChunkPlace, &RangeInclusive<u64>)> {
        self.chunks.iter().map(|chunk| (&chunk.place, &chunk.lines))
    }

    /// Returns the raw bytes of these lines, a chunk at a time.
    pub fn into_raw(self, wanted: RangeInclusive<u64>) -> impl Iterator<Item = Result<Vec<u8>>> + Send {
        self.chunks.into_iter().filter_map(move |chunk| {
            let (skip, take) = chunk.overlap(&wanted)?;
            let raw = chunk.segment.raw_chunk(chunk.place.slot);
            Some(raw.map(|raw| {
                let mut lines = line::split(&raw).skip(skip).take(take).collect::<Vec<_>>().concat();
                line::restore_pieces(&mut lines);
                lines
            }))
        })
    }

    /// Calls `each` with the number and body of each wanted line. A body keeps its escape sequences, but has no prefix
    /// or line ending.
    pub fn visit_bodies(&self, wanted: RangeInclusive<u64>, mut each: impl FnMut(u64, &[u8])) -> Result<()> {
        let mut number = *wanted.start().max(&1);
        for (chunk, (skip, take)) in self.chunks.iter().filter_map(|chunk| Some((chunk, chunk.overlap(&wanted)?))) {
            chunk.segment.visit_bodies(chunk.place.slot, skip, take, |body| {
                each(number, body);
                number += 1;
            })?;
        }
        Ok(())
    }

    /// Returns these lines in their searchable form.
    pub fn lines(&self, wanted: RangeInclusive<u64>) -> Result<Vec<NumberedLine>> {
        let mut lines = Vec::new();
        self.visit(wanted, &mut |line, text| lines.push(NumberedLine { line, text: text.to_owned() }))?;
        Ok(lines)
    }

    /// Returns when each of these lines was printed, if the line says so. The numbers must be in ascending order, each
    /// once, and within the log.
    pub fn times(&self, numbers: &[u64]) -> Result<Vec<Option<Timestamp>>> {
        let mut times = Vec::new();
        for chunk in &self.chunks {
            let own = numbers.iter().filter(|number| chunk.lines.contains(number));
            let positions = Vec::from_iter(own.map(|number| (number - chunk.lines.start()) as u32));
            times.extend(chunk.segment.times(chunk.place.slot, &positions)?);
        }
        Ok(times)
    }

    /// Calls `each` with the lines that a hit quotes, until time runs out.
    ///
    /// Reading a very long line cannot be interrupted, so it is not started in the grace period that hits get after the
    /// deadline.
    pub(crate) fn quote(
        &self,
        wanted: RangeInclusive<u64>,
        deadline: Deadline<'_>,
        mut each: impl FnMut(u64, &str),
    ) -> Result<()> {
        for chunk in self.chunks.iter().filter(|chunk| chunk.overlap(&wanted).is_some()) {
            let is_quick = chunk.segment.chunk(chunk.place.slot)?.raw_size <= MAX_QUICK_CHUNK_BYTES;
            let chunk_deadline = if is_quick { deadline.for_hits() } else { deadline };
            chunk_deadline.check()?;
            chunk.visit(&wanted, &mut each)?;
        }
        Ok(())
    }
}

impl LogText for LogReader {
    type Error = StoreError;

    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<()> {
        self.chunks.iter().try_for_each(|chunk| chunk.visit(&lines, each))
    }

    fn visit_with_memos(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(&str, &LineMemo)) -> Result<()> {
        for (chunk, (skip, take)) in self.chunks.iter().filter_map(|chunk| Some((chunk, chunk.overlap(&lines)?))) {
            chunk.segment.visit_with_memos(chunk.place.slot, skip, take, &mut *each)?;
        }
        Ok(())
    }
}

impl OpenChunk {
    fn visit(&self, wanted: &RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<()> {
        let Some((skip, take)) = self.overlap(wanted) else { return Ok(()) };
        let mut number = self.lines.start() + skip as u64;
        self.segment.visit_lines(self.place.slot, skip, take, |text| {
            each(number, text);
            number += 1;
        })
    }

    /// Returns how many of the chunk's lines to skip, and how many to take.
    fn overlap(&self, wanted: &RangeInclusive<u64>) -> Option<(usize, usize)> {
        let (first, last) = (self.lines.start().max(wanted.start()), self.lines.end().min(wanted.end()));
        (first <= last).then(|| ((first - self.lines.start()) as usize, (last - first + 1) as usize))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::time::{Duration, Instant};

    use whyred_model::Digest;

    use super::*;
    use crate::{Cache, SegmentWriter};

    #[test]
    fn a_very_long_line_is_only_quoted_before_the_deadline() {
        let (raw, mut writer) = ("x".repeat(MAX_QUICK_CHUNK_BYTES as usize) + "\n", SegmentWriter::default());
        writer.add_chunk(Digest::of_bytes(raw.as_bytes()), raw.as_bytes()).unwrap();
        let blob = Box::new(Arc::new(writer.finish().unwrap().bytes));
        let segment = Arc::new(Segment::open("test".to_owned(), blob, Arc::new(Cache::new(1 << 20))).unwrap());
        let log =
            LogReader { chunks: vec![OpenChunk { segment, place: ChunkPlace { segment: 0, slot: 0 }, lines: 1..=1 }] };
        let quoted_within = |time_left| {
            let (is_abandoned, mut lines) = (AtomicBool::new(false), Vec::new());
            let deadline = Deadline::new(Instant::now() + time_left, &is_abandoned);
            log.quote(1..=1, deadline, |number, text| lines.push((number, text.len()))).map(|()| lines)
        };
        assert_eq!(quoted_within(Duration::from_hours(1)), Ok(vec![(1, raw.len() - 1)]));
        assert_eq!(quoted_within(Duration::ZERO), Err(StoreError::OutOfTime));
    }
}
