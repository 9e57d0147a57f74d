//! Joins the lines that only one log has into whole blocks, and keeps a bounded number of them.

use std::collections::VecDeque;

use super::ChangedLine;
use super::noise::NOISE;

/// A block goes on over at most this many lines that the other log has too.
const MAX_GAP: usize = 3;
const MIN_LINES_BEFORE_VERDICT: usize = 5;
/// This many lines are kept from the start, and from the end, of each group of steps.
const FIRST_LINES: usize = 2000;
const LAST_LINES: usize = 8000;

/// What a line is, compared with the other log.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Novelty {
    New,
    Old,
    Blank,
    /// The line is new, but only says how something ended. It closes a block of several lines, and starts none.
    Verdict,
    /// The line is noise, and ends any block.
    Noise,
}

/// The lines that have been chosen from some steps.
#[derive(Default)]
pub(super) struct Blocks {
    first: Vec<ChangedLine>,
    last: VecDeque<ChangedLine>,
    left_out: u64,
    /// The last line of the open block, if there is one.
    previous: Option<String>,
    /// The number of new lines in the open block.
    length: usize,
    /// The lines since then, which join the block if it goes on.
    gap: Vec<ChangedLine>,
}

impl Blocks {
    /// Takes the next line of a step. `body` is its text without any prefix.
    pub(super) fn push(&mut self, novelty: Novelty, body: &str, line: impl FnOnce() -> ChangedLine) {
        let goes_on = |previous: &String| self.gap.is_empty() && continues(previous, body);
        match novelty {
            Novelty::New => self.extend(body, line()),
            Novelty::Old if self.previous.as_ref().is_some_and(goes_on) => self.extend(body, line()),
            Novelty::Verdict if self.gap.is_empty() && self.length >= MIN_LINES_BEFORE_VERDICT => {
                self.extend(body, line())
            }
            Novelty::Old | Novelty::Verdict | Novelty::Blank if self.previous.is_some() && self.gap.len() < MAX_GAP => {
                self.gap.push(line())
            }
            Novelty::Old | Novelty::Verdict | Novelty::Blank | Novelty::Noise => self.end_block(),
        }
    }

    pub(super) fn end_block(&mut self) {
        self.previous = None;
        self.length = 0;
        self.gap.clear();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    /// Appends the lines to `lines`, and returns how many were left out.
    pub(super) fn append_to(self, lines: &mut Vec<ChangedLine>) -> u64 {
        lines.extend(self.first.into_iter().chain(self.last));
        self.left_out
    }

    fn extend(&mut self, body: &str, line: ChangedLine) {
        for line in self.gap.drain(..).chain([line]) {
            if self.first.len() < FIRST_LINES {
                self.first.push(line);
                continue;
            }
            if self.last.len() == LAST_LINES {
                self.last.pop_front();
                self.left_out += 1;
            }
            self.last.push_back(line);
        }
        self.length += 1;
        body.clone_into(self.previous.get_or_insert_default());
    }
}

/// Returns true if a line belongs to the message of the line before, even though the other log has it too.
fn continues(previous: &str, line: &str) -> bool {
    let label = |line| NOISE.label.is_match(line).then(|| NOISE.label.group(line, "label"));
    NOISE.frame.is_match(line) || label(line).is_some_and(|own| label(previous) == Some(own))
}
