//! Extracts the facts of a log that is still being written.

use std::collections::VecDeque;

use whyred_model::{Conclusion, Record, line};

use super::builder::LogBuilder;
use super::ending;

/// `GrowingLog` extracts the facts of a log that arrives in appends. It does not store the text, which is left to the
/// caller.
#[derive(Clone, Default)]
pub struct GrowingLog {
    builder: LogBuilder,
    last_lines: VecDeque<Vec<u8>>,
}

impl GrowingLog {
    /// Parses the next `lines` of the log. Only the log's very last line may lack its LF.
    pub fn extend(&mut self, lines: &[u8]) {
        for raw in line::split(lines) {
            self.builder.read_facts(raw, line::RawLine::parse(raw));
        }
        self.builder.log.bytes += lines.len() as u64;
        let last: Vec<&[u8]> = ending::last_lines(lines).collect();
        self.last_lines.extend(last.into_iter().rev().map(<[u8]>::to_vec));
        self.last_lines.drain(..self.last_lines.len().saturating_sub(ending::LAST_LINES));
    }

    /// Returns the number of bytes of log text that this value keeps in memory.
    pub fn held_bytes(&self) -> usize {
        let error_details = self.builder.log.error_details.iter().map(|line| line.text.len());
        self.last_lines.iter().map(Vec::len).chain(error_details).sum()
    }

    /// Builds the record of the log so far, without a list of chunks.
    ///
    /// `is_open` says that more text may come. The job then counts as running, unless the log already has its closing
    /// lines.
    pub fn into_record(mut self, is_open: bool) -> Record {
        let ending = ending::conclusion(&self.last_lines.make_contiguous().concat());
        let is_over = ending.is_some() || self.builder.reached_end();
        let mut record = self.builder.into_record(true, ending);
        if is_open && !is_over {
            record.inferred.conclusion = Some(Conclusion::Running);
        }
        record
    }
}
