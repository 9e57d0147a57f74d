//! Masks a secret that runs across two pieces of a GitLab line that could not be joined.
//!
//! Another stream's line can stand between the pieces, and the first piece may be stored before the second arrives.
//! So a piece that may break off is masked as an unfinished line is, and its end is read again with the next piece.

use std::collections::VecDeque;
use std::ops::Range;

use memchr::memrchr;
use whyred_model::line::{self, LineJoiner, RawLine, TraceStream};

use super::custom::CustomPatterns;
use super::scanner::{STAR, Scanner, leading_word};
use super::{irregular_escapes, shapes};

/// GitLab's runner breaks a line when about 8 KiB of it are waiting, or when it holds a carriage return.
const SHORTEST_FULL_PIECE: usize = 8000;
/// A job writes to two streams, and so does each of its services.
const MAX_STREAMS: usize = 16;

/// `InterleavedScanner` scans one log for secrets that span interleaved pieces. It finds nothing unless the log is a
/// GitLab trace with timestamps.
#[derive(Clone, Default)]
pub(super) struct InterleavedScanner {
    joiner: LineJoiner,
    /// The end of the last line of each stream whose line may continue, oldest first.
    tails: VecDeque<(TraceStream, Vec<u8>)>,
}

impl InterleavedScanner {
    /// Takes the log's next lines, and returns the ranges in them that belong to such secrets.
    pub(super) fn find(&mut self, custom: &CustomPatterns, lines: &[u8]) -> Vec<Range<usize>> {
        self.joiner.observe(lines);
        if !self.joiner.is_in_trace() {
            return Vec::new();
        }
        let mut found = Vec::new();
        let mut line_end = 0;
        for raw in line::split(lines) {
            line_end += raw.len();
            let Some((stream, is_continuation)) = line::stream_of(raw) else { continue };
            let RawLine { body, ending, .. } = RawLine::parse(raw);
            // The stream's tail is dropped even if this line does not continue it.
            let tail = self.take_tail(stream);
            let before = if is_continuation { tail.unwrap_or_default() } else { Vec::new() };
            let may_continue = may_be_continued(body);
            if before.is_empty() && !may_continue {
                continue;
            }
            let text = [&before[..], body].concat();
            let is_unfinished = may_continue || !ending.ends_with(b"\n");
            let readable = if is_unfinished { irregular_escapes::without_partial_escape(&text) } else { &text };
            let in_text = Scanner::new(custom.clone()).find(readable, is_unfinished);
            let mut in_body: Vec<Range<usize>> = Vec::new();
            for secret in in_text.into_iter().filter(|secret| secret.end > before.len()) {
                in_body.push(secret.start.saturating_sub(before.len())..secret.end - before.len());
            }
            // After a restart, the earlier piece was read back from the store, where the secret's start is masked.
            if before.ends_with(&[STAR]) {
                let (rest_of_secret, _) = leading_word(body);
                in_body.extend(rest_of_secret);
            }
            let body_start = line_end - ending.len() - body.len();
            found.extend(in_body.into_iter().map(|secret| body_start + secret.start..body_start + secret.end));
            if may_continue {
                self.keep_tail(stream, &text);
            }
        }
        found
    }

    fn take_tail(&mut self, stream: TraceStream) -> Option<Vec<u8>> {
        let index = self.tails.iter().position(|(other, _)| *other == stream)?;
        self.tails.remove(index).map(|(_, end)| end)
    }

    /// Keeps as much of the text as can belong to a secret at its end. No secret holds a carriage return.
    fn keep_tail(&mut self, stream: TraceStream, text: &[u8]) {
        let after_return = memrchr(b'\r', text).map_or(0, |at| at + 1);
        let start = after_return.max(text.len().saturating_sub(shapes::MAX_SECRET_BYTES));
        if self.tails.len() == MAX_STREAMS {
            self.tails.pop_front();
        }
        self.tails.push_back((stream, text[start..].to_vec()));
    }
}

/// Returns true if the runner may have broken this line itself, in the middle of what the job printed.
fn may_be_continued(body: &[u8]) -> bool {
    let last_piece = &body[line::joints(body).last().map_or(0, |joint| joint.end)..];
    last_piece.len() >= SHORTEST_FULL_PIECE || last_piece.contains(&b'\r')
}
