//! Recognises names that a program made up from random letters, as in `suite-qhzrw` and `tmpk2xw_fz1`.

use std::ops::RangeInclusive;

/// The lengths that a random name can have.
const LENGTHS: RangeInclusive<usize> = 5..=32;
/// For each letter from `a` to `z`, the letters that often follow it in the words of CI logs.
#[rustfmt::skip]
const COMMON_SUCCESSORS: [&str; 26] = [
    "bcdfgiklmnprstuvwxyz", "abcdefijlmoprstuy", "acehiklmoprstuy", "abdeilmorstuy", "abcdefghijklmnopqrstuvwxy",
    "aefilmorstuy", "aceghilmnorsu", "aeimortuy", "abcdefgklmnoprstvxz", "aeos", "adegiosty", "acdeiklopstuvy",
    "abceilmopstu", "acdefghijklmnoprstuvy", "abcdfgijklmnoprstuvwxy", "acdefhiloprstuy", "u", "abcdefgiklmnoprstuvwy",
    "acefhiklmnopstuvwy", "abcdefhilmnoprstuwy", "abcdefgilmnoprstx", "aeio", "aehinors", "aceipt", "aeilmnpst", "aeio",
];
/// A name that contains one of these is not random, however hard it is to pronounce.
const ABBREVIATIONS: [&str; 22] = [
    "arm", "bsd", "cfg", "cmd", "css", "fmt", "gtk", "html", "http", "jdk", "msg", "msvc", "npm", "phql", "pkg", "rpc",
    "sdk", "sql", "src", "ssl", "tls", "xml",
];
const MIN_ID_LENGTH: usize = 12;
/// Python's `tempfile` adds this many characters to `tmp`.
const TEMPFILE_LENGTH: usize = 8;

/// Returns true if `word` looks generated. `before` is the text in front of it.
///
/// Only the end of a longer name counts as random, since a word on its own is more likely the odd name of a real thing.
pub(super) fn is_random_name(word: &str, before: &str) -> bool {
    if before.ends_with("tmp.") {
        return LENGTHS.contains(&word.len());
    }
    if let Some(end) = word.strip_prefix("tmp").filter(|end| end.len() == TEMPFILE_LENGTH) {
        return end.contains(|letter: char| letter.is_ascii_digit()) || looks_random(end);
    }
    let is_suffix =
        before.strip_suffix('-').is_some_and(|stem| stem.ends_with(|last: char| last != '-' && last != ' '));
    let end = word.rsplit('_').next().unwrap_or(word);
    // An id such as `cus_NffrFeUfNV2Hib` or `/s/a5yhm5wyxutf6` is long, and mixes cases or has digits inside.
    let has_inner_digit =
        end.trim_end_matches(|last: char| last.is_ascii_digit()).contains(|letter: char| letter.is_ascii_digit());
    let is_id = end.len() >= MIN_ID_LENGTH && (mixes_cases(end) || (has_inner_digit && before.ends_with('/')));
    (is_id || (is_suffix && end == word)) && looks_random(end)
}

/// Returns true if the word mixes cases and has more capitals than camel case would give it.
fn mixes_cases(word: &str) -> bool {
    let capitals = word.bytes().filter(u8::is_ascii_uppercase).count();
    capitals * 3 > word.len() && word.bytes().filter(u8::is_ascii_lowercase).count() * 4 > word.len()
}

/// Returns true for a word without vowels, or with many pairs of letters that are rare in real words.
fn looks_random(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    if !LENGTHS.contains(&word.len()) || ABBREVIATIONS.iter().any(|known| lower.contains(known)) {
        return false;
    }
    // A word such as `int64` or `sha256` ends in a number. Digits elsewhere count as rare letters.
    let stem = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_rare = |pair: &&[u8]| {
        let starts_capital = pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        if starts_capital { mixes_cases(word) } else { is_rare_pair(pair[0], pair[1]) }
    };
    let rare_pairs = stem.as_bytes().windows(2).filter(is_rare).count();
    let has_no_vowel = stem.len() + 1 >= *LENGTHS.start() && !lower.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    has_no_vowel || (rare_pairs >= 2 && rare_pairs * 4 >= word.len())
}

fn is_rare_pair(first: u8, second: u8) -> bool {
    match (first.to_ascii_lowercase(), second) {
        (b'0'..=b'9', _) => !second.is_ascii_digit(),
        (letter @ b'a'..=b'z', b'a'..=b'z' | b'A'..=b'Z') => {
            !COMMON_SUCCESSORS[usize::from(letter - b'a')].as_bytes().contains(&second.to_ascii_lowercase())
        }
        _ => false,
    }
}
