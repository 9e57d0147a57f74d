//! A page stores the runs of a few neighbouring chunks, so that they compress together.

use std::ops::{Deref, Range};
use std::sync::Arc;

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

/// One chunk's part of a decoded page.
pub(crate) struct Runs {
    pub(super) page: Arc<Vec<Run>>,
    pub(super) part: Range<usize>,
}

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

    /// Decodes a stored page into its runs. It reads the pairs one by one, so that no list of them is built first.
    pub(super) fn decode(stored: &[u8]) -> postcard::Result<Vec<Run>> {
        let mut reader = postcard::Deserializer::from_bytes(stored);
        let (mut next_new_line, count) = <(u32, usize)>::deserialize(&mut reader)?;
        let mut runs = Vec::with_capacity(count.min(stored.len()));
        for _ in 0..count {
            let (code, length) = (u32::deserialize(&mut reader)?, u32::deserialize(&mut reader)?);
            let start = if code == 0 { next_new_line } else { code - 1 };
            next_new_line = next_new_line.max(start + length);
            runs.push(start..start + length);
        }
        Ok(runs)
    }
}

impl Deref for Runs {
    type Target = [Run];

    fn deref(&self) -> &[Run] {
        &self.page[self.part.clone()]
    }
}
