//! The interface through which triage reads a log, wherever the log is stored.

use std::ops::RangeInclusive;

/// Gives access to the lines of one job's log by their numbers.
pub trait LogText {
    /// The error with which reading the log can fail.
    type Error;

    /// Calls `each` in order with the number and text of each line in `lines`, skipping numbers beyond the log's end.
    ///
    /// Lines count from 1. The text is in its searchable form, without its timestamp and terminal escapes.
    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<(), Self::Error>;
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
