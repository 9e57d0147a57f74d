//! A log that is still being written.

use std::collections::VecDeque;

use whyred_model::{Conclusion, Record, line};

use super::{LogBuilder, ending};

/// Gathers the facts of a log. Whoever feeds it keeps the text.
#[derive(Clone, Default)]
pub struct GrowingLog {
    builder: LogBuilder,
    last_lines: VecDeque<Vec<u8>>,
}

impl GrowingLog {
    /// Only the very last line may lack its LF.
    pub fn extend(&mut self, lines: &[u8]) {
        line::split(lines).for_each(|raw| self.builder.note(raw));
        self.builder.log.bytes += lines.len() as u64;
        let last: Vec<&[u8]> = ending::last_lines(lines).collect();
        self.last_lines.extend(last.into_iter().rev().map(<[u8]>::to_vec));
        self.last_lines.drain(..self.last_lines.len().saturating_sub(ending::LAST_LINES));
    }

    /// The bytes of text that it keeps in memory.
    pub fn held_bytes(&self) -> usize {
        let error_details = self.builder.log.error_details.iter().map(|line| line.text.len());
        self.last_lines.iter().map(Vec::len).chain(error_details).sum()
    }

    /// Its log names no chunks. While more may come, the job is running unless the log has its last words.
    pub fn into_record(mut self, is_open: bool) -> Record {
        let ending = ending::conclusion(&self.last_lines.make_contiguous().concat());
        let is_over = ending.is_some() || self.builder.steps.reached_end() || self.builder.sections.reached_end();
        let mut record = self.builder.into_record(true, ending);
        if is_open && !is_over {
            record.inferred.conclusion = Some(Conclusion::Running);
        }
        record
    }
}
