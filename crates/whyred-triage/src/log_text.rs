//! The interface through which triage reads a log, wherever the log is stored.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU32, Ordering};

/// Gives access to the lines of one job's log by their numbers.
pub trait LogText {
    /// The error with which reading the log can fail.
    type Error;

    /// Calls `each` in order with the number and text of each line in `lines`, skipping numbers beyond the log's end.
    ///
    /// Lines count from 1. The text is in its searchable form, without its timestamp and terminal escapes.
    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<(), Self::Error>;

    /// Does what [`Self::visit`] does, and gives each line with its memo. A store that keeps each distinct line once
    /// gives all logs that have the line the same memo. By default, each line gets a blank one.
    fn visit_with_memos(
        &self,
        lines: RangeInclusive<u64>,
        each: &mut dyn FnMut(&str, &LineMemo),
    ) -> Result<(), Self::Error> {
        self.visit(lines, &mut |_, text| each(text, &LineMemo::default()))
    }
}

/// Remembers what the built-in patterns make of one distinct line, so that they read it once for all logs that have it.
#[derive(Default)]
pub struct LineMemo(AtomicU32);

impl LineMemo {
    /// Returns the number that the memo holds, after having `work_out` give it one if it is blank. It must not be 0.
    #[inline]
    pub(crate) fn get_or_set(&self, work_out: impl FnOnce() -> u32) -> u32 {
        let known = self.0.load(Ordering::Relaxed);
        if known != 0 {
            return known;
        }
        let number = work_out();
        self.0.store(number, Ordering::Relaxed);
        number
    }
}

#[cfg(test)]
impl LogText for &str {
    type Error = std::convert::Infallible;

    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<(), Self::Error> {
        for (number, text) in (1..).zip(self.lines()) {
            if lines.contains(&number) {
                each(number, text);
            }
        }
        Ok(())
    }
}
