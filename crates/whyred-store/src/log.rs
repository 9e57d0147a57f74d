//! Reads a job's log back.

use std::ops::RangeInclusive;
use std::sync::Arc;

use whyred_model::{NumberedLine, line};
use whyred_triage::LogText;

use crate::{JobNo, Result, Segment, Snapshot, StoreError};

/// It keeps its segments open, so it can outlive the snapshot that it came from.
#[derive(Default)]
pub struct LogReader {
    chunks: Vec<OpenChunk>,
}

struct OpenChunk {
    segment: Arc<Segment>,
    slot: u32,
    lines: RangeInclusive<u64>,
}

impl LogReader {
    pub fn open(snapshot: &dyn Snapshot, job: JobNo) -> Result<Self> {
        let mut chunks = Vec::new();
        let mut lines_before = 0;
        for place in snapshot.roster()?.row(job).iter().flat_map(|row| &row.chunks) {
            let segment = snapshot.segment(place.segment)?;
            let first = lines_before + 1;
            lines_before += u64::from(segment.chunk(place.slot)?.lines);
            chunks.push(OpenChunk { segment, slot: place.slot, lines: first..=lines_before });
        }
        Ok(Self { chunks })
    }

    pub fn line_count(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| *chunk.lines.end())
    }

    /// The numbers of each chunk's lines.
    pub(crate) fn chunk_lines(&self) -> impl Iterator<Item = &RangeInclusive<u64>> {
        self.chunks.iter().map(|chunk| &chunk.lines)
    }

    /// The raw bytes of these lines, a chunk at a time.
    pub fn into_raw(self, wanted: RangeInclusive<u64>) -> impl Iterator<Item = Result<Vec<u8>>> + Send {
        self.chunks.into_iter().filter_map(move |chunk| {
            let (skip, take) = chunk.overlap(&wanted)?;
            let raw = chunk.segment.raw_chunk(chunk.slot);
            Some(raw.map(|raw| line::split(&raw).skip(skip).take(take).collect::<Vec<_>>().concat()))
        })
    }

    /// Passes on these lines with their numbers and their escapes, but without prefix and ending.
    pub fn visit_bodies(&self, wanted: RangeInclusive<u64>, mut each: impl FnMut(u64, &[u8])) -> Result<()> {
        let mut number = *wanted.start().max(&1);
        for (chunk, (skip, take)) in self.chunks.iter().filter_map(|chunk| Some((chunk, chunk.overlap(&wanted)?))) {
            chunk.segment.visit_bodies(chunk.slot, skip, take, |body| {
                each(number, body);
                number += 1;
            })?;
        }
        Ok(())
    }

    /// These lines in their searchable form.
    pub fn lines(&self, wanted: RangeInclusive<u64>) -> Result<Vec<NumberedLine>> {
        let mut lines = Vec::new();
        self.visit(wanted, &mut |line, text| lines.push(NumberedLine { line, text: text.to_owned() }))?;
        Ok(lines)
    }
}

impl LogText for LogReader {
    type Error = StoreError;

    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<()> {
        for chunk in &self.chunks {
            let Some((skip, take)) = chunk.overlap(&lines) else { continue };
            let mut number = chunk.lines.start() + skip as u64;
            chunk.segment.visit_lines(chunk.slot, skip, take, |text| {
                each(number, text);
                number += 1;
            })?;
        }
        Ok(())
    }
}

impl OpenChunk {
    /// How many of the chunk's lines to skip, and how many to take.
    fn overlap(&self, wanted: &RangeInclusive<u64>) -> Option<(usize, usize)> {
        let (first, last) = (self.lines.start().max(wanted.start()), self.lines.end().min(wanted.end()));
        (first <= last).then(|| ((first - self.lines.start()) as usize, (last - first + 1) as usize))
    }
}
