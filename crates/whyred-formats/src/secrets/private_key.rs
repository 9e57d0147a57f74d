//! Finds private keys in PEM format. A key's lines look like any base64, and a tool may print its own text around each.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// Every private key's first line contains this literal.
pub(super) const LEAD: &str = "PRIVATE KEY";
/// A key counts as ended after this many lines without key material, such as headers or another program's output.
const MAX_OTHER_LINES: u8 = 5;
/// A base64 word of this length is key material anywhere, since PEM has 64 letters to a line. A shorter word must have
/// the same context as the key's other lines.
const LONG_WORD: usize = 40;
const MIN_WORD_IN_CONTEXT: usize = 16;
const MIN_UNFINISHED_WORD: usize = 8;
const MAX_CONTEXT_BYTES: usize = 1000;

/// Matches a key's start (with any following word that shows it to be a mere mention), a key's end, an escaped line
/// break, or a word of base64.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let start =
        r#"(?<start>-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----)(?<mention>['"`]? [a-z]{2,20}(?:[\s.,]|\z))?"#;
    let rest = r"(?<end>-----END)|\\+[nr]|(?<word>(?:[A-Za-z0-9+/*]|\\/)+=*)";
    Regex::new(&format!("(?-u){start}|{rest}")).expect("valid")
});

/// `OpenKey` holds the state of a key whose start has been seen and whose end has not.
#[derive(Clone)]
pub(super) struct OpenKey {
    /// The number of lines since the last key material.
    other_lines: u8,
    /// The text around the last key material, as [`context`] returns it.
    context: Option<Vec<u8>>,
    /// True if the last key material was a full line, which a short last line can follow.
    follows_full_line: bool,
}

/// Returns the ranges of key material in `line`, and advances `state`. `is_unfinished` says that the line may continue.
pub(super) fn read(line: &[u8], is_unfinished: bool, state: &mut Option<OpenKey>) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    let mut starts_here = false;
    if let Some(key) = state {
        key.other_lines += 1;
    }
    for token in TOKENS.captures_iter(line) {
        if let Some(start) = token.name("start") {
            let key = OpenKey { other_lines: 0, context: context(line, start.range()), follows_full_line: false };
            let is_mention = token.name("mention").is_some();
            *state = if is_mention { None } else { Some(key) };
            starts_here = true;
        } else if token.name("end").is_some() {
            *state = None;
        } else if let Some((word, key)) = token.name("word").zip(state.as_mut()) {
            let own = context(line, word.range());
            let is_next = found
                .last()
                .is_some_and(|last| line[last.end..word.start()].iter().all(|byte| br#" ",'\nr"#.contains(byte)));
            let is_in_context = (starts_here && is_next) || (own.is_some() && own == key.context);
            let shortest = match (is_unfinished && word.end() == line.len(), is_in_context) {
                (_, true) if key.follows_full_line && word.len() % 4 == 0 => 4,
                (true, _) => MIN_UNFINISHED_WORD,
                (false, true) => MIN_WORD_IN_CONTEXT,
                (false, false) => LONG_WORD,
            };
            if word.len() >= shortest && (word.len() < LONG_WORD || looks_random(word.as_bytes())) {
                // Only a full line has another after it.
                let follows_full_line = word.len() >= LONG_WORD;
                *key = OpenKey { other_lines: 0, context: own, follows_full_line };
                found.push(word.range());
            }
        }
    }
    if state.as_ref().is_some_and(|key| key.other_lines > MAX_OTHER_LINES) {
        *state = None;
    }
    found
}

/// Returns the line without `token` and without digits, which change from line to line. Returns `None` for a long line.
fn context(line: &[u8], token: Range<usize>) -> Option<Vec<u8>> {
    if line.len() > MAX_CONTEXT_BYTES {
        return None;
    }
    let rest = line[..token.start].iter().chain(b"\0").chain(line[token.end..].trim_ascii_end());
    Some(rest.copied().filter(|byte| !byte.is_ascii_digit()).collect())
}

/// Returns true if `word` is neither a path nor a hex digest. An already masked word counts as random, so that reading
/// a stored stream again restores the state of its key.
fn looks_random(word: &[u8]) -> bool {
    let capitals = word.iter().filter(|byte| byte.is_ascii_uppercase() || **byte == b'*').count();
    let is_digest = word.iter().all(u8::is_ascii_hexdigit) && word.iter().any(u8::is_ascii_digit);
    !is_digest && (capitals * 10 >= word.len() || !word.contains(&b'/'))
}
