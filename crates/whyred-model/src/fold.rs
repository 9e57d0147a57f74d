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
    const STRIDE: usize = 64;
    folded.clear();
    folded.reserve(text.len());
    let mut rest = text;
    while !rest.is_empty() {
        // Strides of a fixed size without a branch inside are what the compiler turns into vector code.
        let ascii_strides = rest.as_bytes().as_chunks::<STRIDE>().0.iter().take_while(|stride| stride.iter().fold(0, |all, byte| all | byte) < 0x80);
        let length_before = folded.len();
        ascii_strides.for_each(|stride| folded.extend_from_slice(&stride.map(|byte| byte.to_ascii_lowercase())));
        rest = &rest[folded.len() - length_before..];
        let mixed;
        (mixed, rest) = rest.split_at(rest.floor_char_boundary(STRIDE));
        for letter in mixed.chars() {
            match fold_char(letter) {
                ascii if ascii.is_ascii() => folded.push(ascii as u8),
                other => folded.extend_from_slice(other.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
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
