//! A page stores the runs of a few neighbouring chunks, so that they compress together.

use std::ops::{Deref, Range};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Run;

/// The stored form of a page.
#[derive(Default, Serialize, Deserialize)]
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

    pub(super) fn into_runs(self) -> Vec<Run> {
        let mut next_new_line = self.first_new_line;
        let run = |(code, length): (u32, u32)| {
            let start = if code == 0 { next_new_line } else { code - 1 };
            next_new_line = next_new_line.max(start + length);
            start..start + length
        };
        self.runs.into_iter().map(run).collect()
    }
}

impl Deref for Runs {
    type Target = [Run];

    fn deref(&self) -> &[Run] {
        &self.page[self.part.clone()]
    }
}
