//! Implements Unicode simple case folding. It uses the regex engine's tables, so that the two always agree.

use std::sync::OnceLock;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

const PAGE_SIZE: usize = 256;
/// No letter beyond the first two planes has a case.
const PAGE_COUNT: usize = 0x2_0000 / PAGE_SIZE;

/// The only non-ASCII letters that fold to ASCII are the long s and the Kelvin sign.
const FOLDING_TO_ASCII: [&str; 2] = ["\u{17f}", "\u{212a}"];

/// The lookup table from a character to its folded form. Each page is built on first use.
static PAGES: [OnceLock<Box<[char; PAGE_SIZE]>>; PAGE_COUNT] = [const { OnceLock::new() }; PAGE_COUNT];

/// Returns the case-folded form of `letter`, which is the same for all its cases.
pub fn fold_char(letter: char) -> char {
    if letter.is_ascii() {
        return letter.to_ascii_lowercase();
    }
    let (page, slot) = (letter as usize / PAGE_SIZE, letter as usize % PAGE_SIZE);
    let build = || {
        Box::new(std::array::from_fn(|slot| {
            char::from_u32((page * PAGE_SIZE + slot) as u32).map_or('\0', canonical_case)
        }))
    };
    match PAGES.get(page) {
        Some(cell) => cell.get_or_init(build)[slot],
        None => letter,
    }
}

fn canonical_case(letter: char) -> char {
    let mut cases = ClassUnicode::new([ClassUnicodeRange::new(letter, letter)]);
    cases.case_fold_simple();
    cases.ranges()[0].start().to_ascii_lowercase()
}

/// Returns `text` case-folded, in UTF-8. The result has as many characters, but not always as many bytes.
pub fn fold(text: &str) -> Vec<u8> {
    let mut folded = Vec::new();
    fold_into(text, &mut folded);
    folded
}

/// Replaces the content of `folded` with the case-folded `text`, reusing its allocation.
pub fn fold_into(text: &str, folded: &mut Vec<u8>) {
    folded.clear();
    append_folded(text, folded);
}

fn append_folded(text: &str, folded: &mut Vec<u8>) {
    let old_length = folded.len();
    folded.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    // Beyond ASCII, logs mostly have symbols, which have no case. So lowering ASCII is usually enough.
    let Some((first, _)) = non_ascii_chars(text).find(|&(_, letter)| fold_char(letter) != letter) else { return };
    let lowered = folded.split_off(old_length + first);
    let mut copied = 0;
    for (start, letter) in non_ascii_chars(&text[first..]) {
        folded.extend_from_slice(&lowered[copied..start]);
        folded.extend_from_slice(fold_char(letter).encode_utf8(&mut [0; 4]).as_bytes());
        copied = start + letter.len_utf8();
    }
    folded.extend_from_slice(&lowered[copied..]);
}

/// Appends `text` to `folded`, case-folded well enough to search it for the folded needles in `wanted`.
///
/// If all needles are ASCII, this usually lowers only ASCII letters, which is faster than [`fold`].
pub fn fold_for_needles<'a>(mut wanted: impl Iterator<Item = &'a [u8]>, text: &str, folded: &mut Vec<u8>) {
    let [long_s, kelvin] = FOLDING_TO_ASCII.map(str::as_bytes);
    let ends_letter_folding_to_ascii =
        |at: usize| FOLDING_TO_ASCII.iter().any(|letter| text.as_bytes()[..=at].ends_with(letter.as_bytes()));
    let mut last_bytes = memchr::memchr2_iter(long_s[1], kelvin[2], text.as_bytes());
    if !wanted.all(<[u8]>::is_ascii) || last_bytes.any(ends_letter_folding_to_ascii) {
        return append_folded(text, folded);
    }
    folded.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
}

/// Iterates over the characters outside ASCII, with their byte offsets.
fn non_ascii_chars(text: &str) -> impl Iterator<Item = (usize, char)> {
    const STRIDE: usize = 32;
    let mut position = 0;
    std::iter::from_fn(move || {
        let bytes = text.as_bytes();
        if bytes.get(position)?.is_ascii() {
            // The compiler vectorises this test, since a stride has a fixed size and no branch inside.
            let is_ascii = |stride: &&[u8; STRIDE]| stride.iter().fold(0, |all, byte| all | byte).is_ascii();
            position += STRIDE * bytes[position..].as_chunks().0.iter().take_while(is_ascii).count();
            position += bytes[position..].iter().position(|byte| !byte.is_ascii())?;
        }
        let (start, letter) = (position, text[position..].chars().next()?);
        position += letter.len_utf8();
        Some((start, letter))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_letters_that_fold_to_ascii_are_listed() {
        let wide = ('\u{80}'..=char::MAX).filter(|&letter| fold_char(letter).is_ascii());
        assert_eq!(Vec::from_iter(wide.map(String::from)), FOLDING_TO_ASCII);
    }

    #[test]
    fn cases_of_a_letter_fold_together() {
        for (one, other) in [("ERROR", "error"), ("\u{212a}ſ", "ks"), ("ΣΊΣΥΦΟΣ", "σίσυφος"), ("ẞ", "ß"), ("𐐀", "𐐨")]
        {
            assert_eq!(fold(one), fold(other), "{one}");
        }
    }

    #[test]
    fn folding_is_simple_not_full() {
        for (one, other) in [("ß", "ss"), ("İ", "i"), ("ı", "i"), ("é", "e")] {
            assert_ne!(fold(one), fold(other), "{one}");
        }
    }
}
