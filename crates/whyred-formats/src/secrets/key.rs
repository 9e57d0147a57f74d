//! Private keys in PEM, whose lines tell nothing by themselves and may have a tool's text around them.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

pub(super) const LEAD: &str = "PRIVATE KEY";
/// Headers, a blank line, or another program's output.
const MAX_OTHER_LINES: u8 = 5;
/// PEM has 64 letters to a line. A shorter word must also stand where the key's lines do.
const LONG_WORD: usize = 40;
const FIRST_WORD: usize = 16;
const BEGUN_WORD: usize = 8;
const MAX_SURROUNDINGS: usize = 1000;

/// A key's start, with any words that show it to be a mere mention; its end; escaped line ends; and words of base64.
static PIECES: LazyLock<Regex> = LazyLock::new(|| {
    let start =
        r#"(?<start>-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)(?<mention>['"`]? [a-z]{2,20}(?:[\s.,]|\z))?"#;
    let rest = r"(?<end>-----END)|\\+[nr]|(?<word>(?:[A-Za-z0-9+/*]|\\/)+=*)";
    Regex::new(&format!("(?-u){start}|{rest}")).expect("valid")
});

/// Where a log stands after the start of a key.
#[derive(Clone)]
pub(super) struct InKey {
    other_lines: u8,
    /// Those of its last piece.
    surroundings: Option<Vec<u8>>,
    has_body: bool,
}

/// Gives the parts of `line` that are key, and moves `state` on.
pub(super) fn read(line: &[u8], is_unfinished: bool, state: &mut Option<InKey>) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    let mut starts_here = false;
    state.iter_mut().for_each(|key| key.other_lines += 1);
    for piece in PIECES.captures_iter(line) {
        if let Some(start) = piece.name("start") {
            let key = InKey { other_lines: 0, surroundings: surroundings(line, start.range()), has_body: false };
            *state = piece.name("mention").is_none().then_some(key);
            starts_here = true;
        } else if piece.name("end").is_some() {
            *state = None;
        } else if let Some((word, key)) = piece.name("word").zip(state.as_mut()) {
            let own = surroundings(line, word.range());
            let is_next = found
                .last()
                .is_some_and(|last| line[last.end..word.start()].iter().all(|byte| br#" ",'\nr"#.contains(byte)));
            let is_in_place = (starts_here && is_next) || (own.is_some() && own == key.surroundings);
            let shortest = match (is_unfinished && word.end() == line.len(), is_in_place) {
                (_, true) if key.has_body && word.len() % 4 == 0 => 4,
                (true, _) => BEGUN_WORD,
                (false, true) => FIRST_WORD,
                (false, false) => LONG_WORD,
            };
            if word.len() >= shortest && (word.len() < LONG_WORD || looks_random(word.as_bytes())) {
                // Only a full line has another after it.
                let has_body = word.len() >= LONG_WORD;
                *key = InKey { other_lines: 0, surroundings: own, has_body };
                found.push(word.range());
            }
        }
    }
    state.take_if(|key| key.other_lines > MAX_OTHER_LINES);
    found
}

/// The rest of a line, without the numbers that change from line to line.
fn surroundings(line: &[u8], piece: Range<usize>) -> Option<Vec<u8>> {
    let rest = line[..piece.start].iter().chain(b"\0").chain(line[piece.end..].trim_ascii_end());
    (line.len() <= MAX_SURROUNDINGS).then(|| rest.copied().filter(|byte| !byte.is_ascii_digit()).collect())
}

/// It is neither a path nor a digest. A masked word counts, so that a stream can be read back to where it was.
fn looks_random(word: &[u8]) -> bool {
    let capitals = word.iter().filter(|byte| byte.is_ascii_uppercase() || **byte == b'*').count();
    let is_digest = word.iter().all(u8::is_ascii_hexdigit) && word.iter().any(u8::is_ascii_digit);
    !is_digest && (capitals * 10 >= word.len() || !word.contains(&b'/'))
}
