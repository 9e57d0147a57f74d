//! Unicode simple case folding, from the tables of the regex engine so that the two always agree.

use std::sync::OnceLock;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

const PAGE_SIZE: usize = 256;
/// No letter beyond the first two planes has a case.
const PAGE_COUNT: usize = 0x2_0000 / PAGE_SIZE;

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
    folded.reserve(text.len());
    let mut rest = text;
    while !rest.is_empty() {
        let (ascii, other) = rest.split_at(ascii_prefix_len(rest.as_bytes()));
        folded.extend(ascii.bytes().map(|byte| byte.to_ascii_lowercase()));
        rest = other.trim_start_matches(|letter: char| !letter.is_ascii());
        for letter in other[..other.len() - rest.len()].chars() {
            folded.extend_from_slice(fold_char(letter).encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}

fn ascii_prefix_len(bytes: &[u8]) -> usize {
    const STRIDE: usize = 32;
    let whole_strides = bytes.chunks_exact(STRIDE).take_while(|stride| stride.is_ascii()).count() * STRIDE;
    whole_strides + bytes[whole_strides..].iter().take_while(|byte| byte.is_ascii()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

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
