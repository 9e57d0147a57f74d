//! Unicode simple case folding, from the tables of the regex engine so that the two always agree.

use std::sync::OnceLock;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

const PAGE_SIZE: usize = 256;
/// No letter beyond the first two planes has a case.
const PAGE_COUNT: usize = 0x2_0000 / PAGE_SIZE;

const FOLDING_TO_ASCII: [&str; 2] = ["\u{17f}", "\u{212a}"];

static PAGES: [OnceLock<Box<[char; PAGE_SIZE]>>; PAGE_COUNT] = [const { OnceLock::new() }; PAGE_COUNT];

/// The one character that stands for all cases of `letter`.
pub fn fold_char(letter: char) -> char {
    if letter.is_ascii() {
        return letter.to_ascii_lowercase();
    }
    let (page, slot) = (letter as usize / PAGE_SIZE, letter as usize % PAGE_SIZE);
    let build = || {
        Box::new(std::array::from_fn(|slot| {
            char::from_u32((page * PAGE_SIZE + slot) as u32).map_or('\0', representative)
        }))
    };
    PAGES.get(page).map_or(letter, |cell| cell.get_or_init(build)[slot])
}

fn representative(letter: char) -> char {
    let mut cases = ClassUnicode::new([ClassUnicodeRange::new(letter, letter)]);
    cases.case_fold_simple();
    cases.ranges()[0].start().to_ascii_lowercase()
}

/// Folds `text`. The result has as many characters, but not always as many bytes.
pub fn fold(text: &str) -> Vec<u8> {
    let mut folded = Vec::new();
    fold_into(text, &mut folded);
    folded
}

/// Like [`fold`], replacing the content of `folded`.
pub fn fold_into(text: &str, folded: &mut Vec<u8>) {
    folded.clear();
    append_folded(text, folded);
}

fn append_folded(text: &str, folded: &mut Vec<u8>) {
    let old_length = folded.len();
    folded.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    // Beyond ASCII, logs mostly have symbols, which have no case.
    if let Some(first) = wide_letters(text).find(|&(_, letter)| fold_char(letter) != letter).map(|(start, _)| start) {
        let lowered = folded.split_off(old_length + first);
        let mut copied = 0;
        for (start, letter) in wide_letters(&text[first..]) {
            folded.extend_from_slice(&lowered[copied..start]);
            folded.extend_from_slice(fold_char(letter).encode_utf8(&mut [0; 4]).as_bytes());
            copied = start + letter.len_utf8();
        }
        folded.extend_from_slice(&lowered[copied..]);
    }
}

/// Appends `text` to `folded`, and folds it only as far as it takes to find the `wanted` folded texts.
pub fn fold_for<'a>(mut wanted: impl Iterator<Item = &'a [u8]>, text: &str, folded: &mut Vec<u8>) {
    let [long_s, kelvin] = FOLDING_TO_ASCII.map(str::as_bytes);
    let is_one = |at: usize| FOLDING_TO_ASCII.iter().any(|letter| text.as_bytes()[..=at].ends_with(letter.as_bytes()));
    let mut last_bytes = memchr::memchr2_iter(long_s[1], kelvin[2], text.as_bytes());
    if !wanted.all(<[u8]>::is_ascii) || last_bytes.any(is_one) {
        return append_folded(text, folded);
    }
    folded.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
}

/// The characters outside ASCII, with their offsets.
fn wide_letters(text: &str) -> impl Iterator<Item = (usize, char)> {
    const STRIDE: usize = 32;
    let mut position = 0;
    std::iter::from_fn(move || {
        let bytes = text.as_bytes();
        if bytes.get(position)?.is_ascii() {
            // Strides of a fixed size without a branch inside are what the compiler turns into vector code.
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
