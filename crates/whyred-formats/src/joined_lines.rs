//! Reads a log with the pieces of GitLab's continued lines joined.

use std::io::{self, Read};

use whyred_model::line::LineJoiner;

const READ_BYTES: u64 = 64 << 10;

/// `JoinedLines` wraps a reader of a log, and joins the pieces of GitLab's continued lines. Any other log passes
/// through unchanged.
pub struct JoinedLines<R> {
    input: R,
    joiner: LineJoiner,
    /// The joined bytes that were read from `input`.
    buffer: Vec<u8>,
    /// The number of bytes of `buffer` that the caller has consumed.
    passed_on: usize,
    /// The number of bytes of `buffer` that are final. The rest may still be joined with later input.
    settled: usize,
    has_started: bool,
}

impl<R: Read> JoinedLines<R> {
    /// Wraps `input`, which must be positioned at the start of a line.
    pub fn new(input: R) -> Self {
        Self { input, joiner: LineJoiner::default(), buffer: Vec::new(), passed_on: 0, settled: 0, has_started: false }
    }

    /// Drops the consumed bytes, and reads until some bytes are final or the input ends.
    fn refill(&mut self) -> io::Result<()> {
        self.buffer.drain(..self.settled);
        self.passed_on = 0;
        self.settled = 0;
        self.has_started = true;
        while self.settled == 0 {
            let has_ended = self.input.by_ref().take(READ_BYTES).read_to_end(&mut self.buffer)? == 0;
            self.joiner.join(&mut self.buffer);
            if has_ended || !self.joiner.is_in_trace() {
                self.settled = self.buffer.len();
                break;
            }
            self.settled = self.joiner.settled_length(&self.buffer);
            // A line that is too long to be continued need not be held back.
            if self.buffer.len() - self.settled > 2 * LineJoiner::MAX_LINE_BYTES {
                self.settled = self.buffer.len();
            }
        }
        Ok(())
    }
}

impl<R: Read> Read for JoinedLines<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.passed_on == self.settled {
            if self.has_started && !self.joiner.is_in_trace() {
                return self.input.read(out);
            }
            self.refill()?;
        }
        let length = (&self.buffer[self.passed_on..self.settled]).read(out)?;
        self.passed_on += length;
        Ok(length)
    }
}
