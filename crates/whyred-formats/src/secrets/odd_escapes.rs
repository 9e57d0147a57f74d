//! Escapes that hide a secret from masking but not from a person who reads the raw log.
//!
//! A colour can be spelt out, as JSON's `\u001b[31m` is. An escape that was cut short takes the next letter for its own
//! last byte, and that letter may belong to a secret. A line with either kind is read a second time, as that person would.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::{memchr, memrchr};
use regex::bytes::Regex;
use whyred_model::line;

use super::uncoloured::Uncoloured;

/// How JSON, Python, C, shells, Rust, JUnit reports and log viewers write the start of a colour.
const SPELLINGS: [&str; 9] =
    [r"\u001b[", r"\u001B[", r"\x1b[", r"\x1B[", r"\033[", r"\e[", r"\u{1b}[", "#x1B[", "\u{241b}["];
/// How `gh` writes it. Searches drop such a colour as they do a real one.
const CARET_SPELLING: &str = "^[[";

static SPELT_COLOUR: LazyLock<Regex> = LazyLock::new(|| {
    let starts = SPELLINGS.map(regex::escape).join("|");
    Regex::new(&format!("(?:{starts})[0-9;]*[mK]")).expect("valid")
});

/// The lines of `text` that need a second reading. `escapes` are the text's real ones.
pub(super) fn lines(text: &[u8], escapes: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let cut_short = escapes.filter(|escape| may_be_cut_short(text, escape));
    let mut places: Vec<usize> = cut_short.chain(spelt_colours(text)).map(|escape| escape.start).collect();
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

/// The line without its escapes, but with each letter that an escape may have taken. Also gives where those letters are.
pub(super) fn second_reading(line: &[u8]) -> (Uncoloured, Vec<usize>) {
    let (mut cuts, mut taken_letters) = (Vec::from_iter(spelt_colours(line)), Vec::new());
    for mut escape in line::escapes(line) {
        if may_be_cut_short(line, &escape) {
            escape.end -= 1;
            taken_letters.push(escape.end);
        }
        cuts.push(escape);
    }
    cuts.sort_unstable_by_key(|cut| cut.start);
    (Uncoloured::without(line, cuts), taken_letters)
}

/// An escape that is spelt out is only known for one at its end, so a line that breaks off in it still has its start.
pub(super) fn without_begun_escape(line: &[u8]) -> &[u8] {
    let parameters = line.iter().rev().take_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?')).count();
    let starts = SPELLINGS.into_iter().chain([CARET_SPELLING]).map(str::as_bytes);
    let before = |start: &[u8]| {
        let before_part = || (1..start.len()).rev().find_map(|length| line.strip_suffix(&start[..length]));
        line[..line.len() - parameters].strip_suffix(start).or_else(before_part)
    };
    let before = starts.filter_map(before).min_by_key(|before| before.len()).unwrap_or(line);
    &line[..before.len() - backslashes_at_end(before)]
}

/// JSON within JSON has more backslashes before a colour, and they count as part of it.
fn spelt_colours(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    SPELT_COLOUR
        .find_iter(text)
        .map(|colour| colour.start() - backslashes_at_end(&text[..colour.start()])..colour.end())
}

fn backslashes_at_end(text: &[u8]) -> usize {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count()
}

/// Whether the escape is no colour, and ends in a letter that may be the first of the word after it.
fn may_be_cut_short(text: &[u8], escape: &Range<usize>) -> bool {
    let last = text[escape.end - 1];
    last.is_ascii_alphanumeric() && !b"mK".contains(&last) && text.get(escape.end).is_some_and(u8::is_ascii_graphic)
}
