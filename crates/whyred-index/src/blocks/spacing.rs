//! Reduces each run of white space to one space. The index does that to blocks and to the texts that are looked up, so
//! its grams reach across the words of a phrase, whatever white space a log has between them.

/// Most stretches of this many bytes need no change, and are copied whole.
const STRETCH: usize = 32;

/// Replaces the content of `out` with the UTF-8 `text`, with one space for each run of white space other than LF.
pub(super) fn single_spaced(mut text: &[u8], out: &mut Vec<u8>) {
    out.clear();
    out.reserve(text.len());
    while !text.is_empty() {
        if let Some((stretch, rest)) = text.split_first_chunk::<STRETCH>()
            && is_single_spaced(stretch)
            && (stretch[0], out.last()) != (b' ', Some(&b' '))
        {
            out.extend_from_slice(stretch);
            text = rest;
            continue;
        }
        let length_after = text.len().saturating_sub(STRETCH);
        while text.len() > length_after {
            let space = space_length(text);
            if space == 0 {
                out.push(text[0]);
            } else if out.last() != Some(&b' ') {
                out.push(b' ');
            }
            text = &text[space.max(1)..];
        }
    }
}

/// Returns true if a stretch is ASCII, and its only white space is line feeds and single spaces. It has no branches, so
/// that the compiler can test all bytes at once.
#[inline]
fn is_single_spaced(stretch: &[u8; STRETCH]) -> bool {
    let is_odd = |byte: u8| !byte.is_ascii() | (byte == b'\t') | matches!(byte, 0x0b..=0x0d);
    let has_odd_byte = stretch.iter().fold(false, |any, &byte| any | is_odd(byte));
    let has_two_spaces =
        stretch.iter().zip(&stretch[1..]).fold(false, |any, (&one, &next)| any | (one == b' ') & (next == b' '));
    !(has_odd_byte | has_two_spaces)
}

/// Returns the length of the white space character that `text` starts with, or 0 if it starts with LF or anything else.
#[inline]
fn space_length(text: &[u8]) -> usize {
    let length = match text[0] {
        b' ' | b'\t' | 0x0b..=0x0d => return 1,
        0xc2 => 2,
        0xe1..=0xe3 => 3,
        _ => return 0,
    };
    let letter = text.get(..length).and_then(|bytes| str::from_utf8(bytes).ok());
    if letter.is_some_and(|letter| letter.starts_with(char::is_whitespace)) { length } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_run_of_white_space_becomes_one_space() {
        let spaces = Vec::from_iter((char::MIN..=char::MAX).filter(|&letter| letter.is_whitespace() && letter != '\n'));
        let (mut rng, mut out) = (fastrand::Rng::with_seed(1), Vec::new());
        for round in 0..3000 {
            let letter = |_| match rng.usize(..3 + round % 60) {
                0 => *rng.choice(&spaces).unwrap(),
                1 => rng.choice(['é', '│', '£', '\n']).unwrap(),
                2..5 => ' ',
                _ => 'x',
            };
            let text: String = (0..round % 200).map(letter).collect();
            let mut expected = Vec::from_iter(text.replace(&spaces[..], " ").into_bytes());
            expected.dedup_by(|next, one| (*one, *next) == (b' ', b' '));
            single_spaced(text.as_bytes(), &mut out);
            assert_eq!(out, expected, "{text:?}");
        }
    }
}
