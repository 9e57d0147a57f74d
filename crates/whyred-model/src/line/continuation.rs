//! Joins the pieces of a line in a GitLab trace with timestamps.
//!
//! GitLab's runner breaks a line that is long, or that holds a carriage return. It starts the next piece with a time
//! prefix that ends in `+`. Joining overwrites the line break and that prefix with a terminal escape of the same
//! length, which holds the time. So searches see one line, offsets stay valid, and [`restore_pieces`] gives the
//! original bytes back.

use std::ops::Range;

use memchr::{memchr_iter, memmem, memrchr};

use super::prefix::RawLine;
use super::split::split;

/// The length of GitLab's line prefix, such as `2024-05-14T11:19:20.123456Z 01O+`.
const PREFIX_BYTES: usize = 32;
/// These bytes start an application program command (APC), an escape that terminals do not show.
const ESCAPE_START: &[u8; 2] = b"\x1b_";
const ESCAPE_END: u8 = 0x07;
/// The offset of the space between the prefix's time and its stream.
const SPACE_OFFSET: usize = 27;
/// The first prefix is looked for in this many lines, since a title or a shell prompt may precede a trace.
const LINES_TO_FIRST_PREFIX: usize = 20;

/// `TraceStream` names one output of a job or a service, as GitLab's prefix does: `01O` is the standard output of
/// stream 1.
pub type TraceStream = [u8; 3];

/// `LineJoiner` joins the continued lines of one log. It must be given the log's bytes in order.
#[derive(Clone, Default)]
pub struct LineJoiner {
    /// Whether the log was saved with CRLF, as its first line with GitLab's prefix shows. None before that line.
    has_crlf: Option<bool>,
}

impl LineJoiner {
    /// A line that has reached this size is not continued. A progress bar could otherwise make it as large as its log.
    pub const MAX_LINE_BYTES: usize = 256 << 10;

    /// Returns true once the joiner has seen a line with GitLab's prefix.
    pub fn is_in_trace(&self) -> bool {
        self.has_crlf.is_some()
    }

    /// Detects from the first of `lines` whether the log is a GitLab trace. Does nothing once it is known to be one.
    pub fn observe(&mut self, lines: &[u8]) {
        if !self.is_in_trace() {
            let first = split(lines).take(LINES_TO_FIRST_PREFIX).find(|raw| stream_of(raw).is_some());
            self.has_crlf = first.filter(|raw| raw.ends_with(b"\n")).map(|raw| raw.ends_with(b"\r\n"));
        }
    }

    /// Joins the continued lines in place. `lines` must start at the start of a line, and may have been joined before.
    pub fn join(&mut self, lines: &mut [u8]) {
        self.observe(lines);
        let Some(has_crlf) = self.has_crlf else { return };
        let mut line_start = 0;
        for newline in Vec::from_iter(memchr_iter(b'\n', lines)) {
            // Another stream's line can come between two pieces, and must not be taken for the first of them.
            let own_prefix = stream_of(&lines[line_start..newline]);
            let next_prefix = lines[newline + 1..].get(..PREFIX_BYTES).and_then(stream_of);
            let is_continued = match (own_prefix, next_prefix) {
                (Some((stream, _)), Some((next_stream, is_continuation))) => is_continuation && stream == next_stream,
                _ => false,
            };
            if !is_continued || newline - line_start >= Self::MAX_LINE_BYTES {
                line_start = newline + 1;
                continue;
            }
            let start = newline - usize::from(has_crlf && lines[..newline].ends_with(b"\r"));
            hide_break(&mut lines[start..=newline + PREFIX_BYTES]);
        }
    }

    /// Returns the length of the leading whole lines of `joined` that no later input can continue.
    pub fn settled_length(&self, joined: &[u8]) -> usize {
        let after_last_break = |bytes: &[u8]| memrchr(b'\n', bytes).map_or(0, |newline| newline + 1);
        let whole = after_last_break(joined);
        if !self.is_in_trace() || whole == 0 || joined.len() - whole >= PREFIX_BYTES {
            return whole;
        }
        let last_start = after_last_break(&joined[..whole - 1]);
        if whole - 1 - last_start >= Self::MAX_LINE_BYTES { whole } else { last_start }
    }
}

/// Iterates over the byte ranges of the escapes that [`LineJoiner::join`] has put between the pieces of a line.
pub fn joints(joined: &[u8]) -> impl Iterator<Item = Range<usize>> {
    memmem::find_iter(joined, ESCAPE_START).filter_map(|start| {
        let candidates = [1, 2].map(|break_length| start..start + break_length + PREFIX_BYTES);
        candidates.into_iter().find(|place| joined.get(place.clone()).and_then(hidden_prefix).is_some())
    })
}

/// Undoes [`LineJoiner::join`] in place, which restores the original line breaks and prefixes.
pub fn restore_pieces(joined: &mut [u8]) {
    for place in Vec::from_iter(joints(joined)) {
        let line_break: &[u8] = if place.len() - PREFIX_BYTES == 1 { b"\n" } else { b"\r\n" };
        let prefix = hidden_prefix(&joined[place.clone()]).expect("a joint holds a prefix");
        joined[place].copy_from_slice(&[line_break, &prefix].concat());
    }
}

/// Returns the line's stream, and true if the line continues an earlier one. Returns `None` without GitLab's prefix.
pub fn stream_of(raw: &[u8]) -> Option<(TraceStream, bool)> {
    match *RawLine::parse(raw).tail {
        [b'Z', b' ', high, low, kind @ (b'O' | b'E'), separator] => Some(([high, low, kind], separator == b'+')),
        _ => None,
    }
}

/// Turns a line break and the prefix after it into an escape. After a lone LF, the escape has no room for the space.
fn hide_break(bytes: &mut [u8]) {
    let break_length = bytes.len() - PREFIX_BYTES;
    let mut content = bytes[break_length..bytes.len() - 1].to_vec();
    if break_length == 1 {
        content.remove(SPACE_OFFSET);
    }
    bytes.copy_from_slice(&[ESCAPE_START, &content[..], &[ESCAPE_END]].concat());
}

/// Recovers the prefix that [`hide_break`] turned into `escape`. Returns `None` for any other escape.
fn hidden_prefix(escape: &[u8]) -> Option<Vec<u8>> {
    let mut prefix = escape.strip_prefix(ESCAPE_START)?.strip_suffix(&[ESCAPE_END])?.to_vec();
    if prefix.len() == PREFIX_BYTES - 2 {
        prefix.insert(SPACE_OFFSET, b' ');
    }
    prefix.push(b'+');
    let is_prefix = stream_of(&prefix).is_some() && RawLine::parse(&prefix).body.is_empty();
    is_prefix.then_some(prefix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::line;

    /// `|` stands for the prefix of a new line, and `+` for that of a further piece.
    fn trace(text: &str) -> Vec<u8> {
        let time = "2026-03-03T14:05:00.123456Z 01O";
        text.replace('+', &format!("{time}+")).replace('|', &format!("{time} ")).into_bytes()
    }

    #[test]
    fn pieces_become_one_line_and_come_back() {
        for (text, expected) in [
            ("|a\n|unde\n+fined \n+symbol\n|b\n", &["a", "undefined symbol", "b"][..]),
            ("\u{feff}|a\r\n|unde\r\n+fined\r\n", &["a", "undefined"]),
            ("title\n|a\n|10%\r\n+20%\n", &["title", "a", "10%\r20%"]),
            ("|a\n2026-03-03T14:05:00.123456Z 01E b\n+c\n+d\n", &["a", "b", "cd"]),
            ("+a\n|b\n+", &["a", "b"]),
            ("no trace\n2026-03-03T14:05:00.1234567Z 01O\n", &["no trace", "01O"]),
        ] {
            let mut bytes = trace(text);
            LineJoiner::default().join(&mut bytes);
            assert_eq!(Vec::from_iter(line::split(&bytes).map(line::clean)), expected);
            restore_pieces(&mut bytes);
            assert_eq!(bytes, trace(text));
        }
    }

    #[test]
    fn the_result_does_not_depend_on_how_the_bytes_arrive() {
        let long = "x".repeat(LineJoiner::MAX_LINE_BYTES / 3);
        let (pieces, mut rng) = (["|a\n", "+b\n", "+c\r\n", "\n", &format!("+{long}\n")], fastrand::Rng::with_seed(3));
        for _ in 0..60 {
            let original = trace(&format!("|a\n{}", (0..12).map(|_| rng.choice(pieces).unwrap()).collect::<String>()));
            let mut at_once = original.clone();
            LineJoiner::default().join(&mut at_once);
            let (mut joiner, mut settled, mut waiting) = (LineJoiner::default(), Vec::new(), Vec::new());
            let mut rest = &original[..];
            while !rest.is_empty() {
                let most = if rest.starts_with(b"xxxx") { 40_000 } else { 50 };
                waiting.extend(rest.split_off(..rng.usize(1..most).min(rest.len())).unwrap());
                joiner.join(&mut waiting);
                settled.extend(waiting.drain(..joiner.settled_length(&waiting)));
            }
            assert!([settled, waiting].concat() == at_once);
        }
    }
}
