//! A page stores the runs of a few neighbouring chunks, so that they compress together.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Run;

/// The stored form of a page.
#[derive(Default, Serialize)]
pub(super) struct Page {
    /// The number of lines that the segment had before this page's chunks.
    first_new_line: u32,
    /// The start and length of each run. The start is stored plus one, or as 0 if it is the first line not used yet.
    runs: Vec<(u32, u32)>,
    #[serde(skip)]
    next_new_line: u32,
}

/// One chunk's lines in order, as runs of the segment's line numbers.
pub(crate) struct Runs {
    runs: Vec<Run>,
    /// The position within the chunk of the first line of every [`RUNS_PER_MARK`]th run.
    marks: Vec<u32>,
}

const RUNS_PER_MARK: usize = 32;

impl Page {
    /// Returns the empty page that comes after this one.
    pub(super) fn following(&self) -> Self {
        Self { first_new_line: self.next_new_line, runs: Vec::new(), next_new_line: self.next_new_line }
    }

    pub(super) fn len(&self) -> u32 {
        self.runs.len() as u32
    }

    pub(super) fn push(&mut self, run: Run) {
        if run.is_empty() {
            return;
        }
        self.runs.push((if run.start == self.next_new_line { 0 } else { run.start + 1 }, run.end - run.start));
        self.next_new_line = self.next_new_line.max(run.end);
    }
}

impl Runs {
    /// Decodes one chunk's part of a stored page. `next_new_line` is the number of lines that the segment had before
    /// that chunk.
    pub(super) fn decode(page: &[u8], part: Range<u32>, mut next_new_line: u32) -> postcard::Result<Self> {
        // The page starts with two numbers, and each run is two more.
        let mut reader = postcard::Deserializer::from_bytes(skip_numbers(page, 2 + 2 * part.start as usize));
        let mut decoded = Self { runs: Vec::with_capacity(part.len().min(page.len())), marks: Vec::new() };
        let mut position = 0;
        for index in 0..part.len() {
            let (code, length) = (u32::deserialize(&mut reader)?, u32::deserialize(&mut reader)?);
            let start = if code == 0 { next_new_line } else { code - 1 };
            next_new_line = next_new_line.max(start + length);
            if index % RUNS_PER_MARK == 0 {
                decoded.marks.push(position);
            }
            decoded.runs.push(start..start + length);
            position += length;
        }
        Ok(decoded)
    }

    /// Estimates the memory that the runs take.
    pub(super) fn size(&self) -> usize {
        size_of_val(&self.runs[..]) + size_of_val(&self.marks[..])
    }

    /// Iterates over all runs.
    pub(super) fn iter(&self) -> impl Iterator<Item = Run> {
        self.runs.iter().cloned()
    }

    /// Iterates over the runs of the lines at these positions within the chunk, each with the position of its start.
    pub(crate) fn within(&self, positions: Range<u32>) -> impl Iterator<Item = (u32, Run)> {
        let mark = self.marks.partition_point(|&position| position <= positions.start).saturating_sub(1);
        let mut next_position = self.marks.get(mark).copied().unwrap_or_default();
        let clipped = self.runs[mark * RUNS_PER_MARK..].iter().map_while(move |run| {
            let position = next_position;
            next_position += run.end - run.start;
            let (first, end) = (position.max(positions.start), next_position.min(positions.end));
            (position < positions.end).then(|| (first, run.start + (first - position)..run.start + (end - position)))
        });
        clipped.filter(|(_, run)| !run.is_empty())
    }
}

/// Returns what follows the first `count` numbers in postcard's encoding. Each number ends with a byte below 128.
fn skip_numbers(mut bytes: &[u8], mut count: usize) -> &[u8] {
    // The next `count` bytes end at most that many numbers, so they can be counted without a test for each.
    while count > 0 {
        let Some(skipped) = bytes.split_off(..count) else { return &[] };
        count -= skipped.iter().filter(|byte| byte.is_ascii()).count();
    }
    bytes
}
