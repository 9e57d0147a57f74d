//! Handles escapes that would hide a secret from masking, but not from a person who reads the raw log.
//!
//! A colour can be spelt out as text, as JSON's `\u001b[31m` is. And a truncated escape swallows the next letter as its
//! final byte, although that letter may belong to a secret. A line with either kind is scanned a second time without
//! them.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr, memrchr};
use regex::bytes::Regex;
use whyred_model::line;

use super::stripped::StrippedText;

/// Lists how JSON, Python, C, shells, Rust, JUnit reports and log viewers spell the start of a colour.
const SPELLINGS: [&str; 9] =
    [r"\u001b[", r"\u001B[", r"\x1b[", r"\x1B[", r"\033[", r"\e[", r"\u{1b}[", "#x1B[", "\u{241b}["];
/// `gh` spells the start of a colour like this. Searches drop such a colour as they do a real one.
const CARET_SPELLING: &str = "^[[";

static SPELT_COLOUR: LazyLock<Regex> = LazyLock::new(|| {
    let starts = SPELLINGS.map(regex::escape).join("|");
    Regex::new(&format!("(?:{starts})[0-9;]*[mK]")).expect("valid")
});

/// Returns the ranges of the lines of `text` that have an irregular escape. `escapes` are the text's real escapes.
pub(super) fn affected_lines(text: &[u8], escapes: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let truncated = escapes.filter(|escape| may_be_truncated(text, escape));
    let mut places: Vec<usize> = truncated.chain(spelt_colours(text)).map(|escape| escape.start).collect();
    places.sort_unstable();
    let mut lines: Vec<Range<usize>> = Vec::new();
    for place in places {
        if lines.last().is_none_or(|line| line.end <= place) {
            let start = memrchr(b'\n', &text[..place]).map_or(0, |end| end + 1);
            lines.push(start..memchr(b'\n', &text[place..]).map_or(text.len(), |length| place + length));
        }
    }
    lines
}

/// Strips real and spelt escapes from `line`, but keeps each letter that a truncated escape may have swallowed. Also
/// returns the offsets of those letters in `line`.
pub(super) fn strip(line: &[u8]) -> (StrippedText, Vec<usize>) {
    let mut cuts = Vec::from_iter(spelt_colours(line));
    let mut swallowed_letters = Vec::new();
    for mut escape in line::escapes(line) {
        if may_be_truncated(line, &escape) {
            escape.end -= 1;
            swallowed_letters.push(escape.end);
        }
        cuts.push(escape);
    }
    cuts.sort_unstable_by_key(|cut| cut.start);
    (StrippedText::without(line, cuts), swallowed_letters)
}

/// Removes the start of a spelt escape from the end of an unfinished line. Without its end, it would not be recognised.
pub(super) fn without_partial_escape(line: &[u8]) -> &[u8] {
    let parameters = line.iter().rev().take_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?')).count();
    let starts = SPELLINGS.into_iter().chain([CARET_SPELLING]).map(str::as_bytes);
    let before = |start: &[u8]| {
        let before_part = || (1..start.len()).rev().find_map(|length| line.strip_suffix(&start[..length]));
        line[..line.len() - parameters].strip_suffix(start).or_else(before_part)
    };
    let before = starts.filter_map(before).min_by_key(|before| before.len()).unwrap_or(line);
    &line[..before.len() - backslashes_at_end(before)]
}

/// Iterates over the spelt colours in `text`. Each includes the extra backslashes that JSON within JSON puts before it.
fn spelt_colours(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    SPELT_COLOUR
        .find_iter(text)
        .map(|colour| colour.start() - backslashes_at_end(&text[..colour.start()])..colour.end())
}

fn backslashes_at_end(text: &[u8]) -> usize {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count()
}

/// Returns true if the escape is not a colour, and ends in a letter that may be the first of the next word.
fn may_be_truncated(text: &[u8], escape: &Range<usize>) -> bool {
    let last = text[escape.end - 1];
    last.is_ascii_alphanumeric() && !b"mK".contains(&last) && text.get(escape.end).is_some_and(u8::is_ascii_graphic)
}
