//! Finds terminal escapes, both real ones and those in the caret notation (`^[`) that `gh` prints.

use std::ops::Range;

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;

// The byte classes of ECMA-48.
const PARAMETER_BYTES: Range<u8> = 0x30..0x40;
const INTERMEDIATE_BYTES: Range<u8> = 0x20..0x30;
const CSI_FINAL_BYTES: Range<u8> = 0x40..0x7f;
const OTHER_FINAL_BYTES: Range<u8> = 0x30..0x7f;

/// Returns the range of the first escape in `bytes`. An escape starts and ends on an ASCII byte, and lies within a
/// line.
pub(super) fn find(bytes: &[u8]) -> Option<Range<usize>> {
    memchr::memchr2_iter(ESC, b'^', bytes).find_map(|start| {
        let rest = &bytes[start..];
        let length = if rest[0] == ESC { Some(real_length(rest)) } else { caret_length(rest) };
        length.map(|length| start..start + length)
    })
}

/// Returns the length of the escape at the start of `escape`, whose first byte is ESC.
fn real_length(escape: &[u8]) -> usize {
    let skip_all =
        |from: usize, class: Range<u8>| from + escape[from..].iter().take_while(|b| class.contains(b)).count();
    let skip_one = |at: usize, class: Range<u8>| at + usize::from(escape.get(at).is_some_and(|b| class.contains(b)));
    match escape.get(1) {
        // A control sequence (CSI), such as a colour.
        Some(b'[') => {
            let after_parameters = skip_all(2, PARAMETER_BYTES);
            let after_intermediates = skip_all(after_parameters, INTERMEDIATE_BYTES);
            skip_one(after_intermediates, CSI_FINAL_BYTES)
        }
        // A control string, such as a hyperlink. Without its terminator, what follows is kept as text.
        Some(b']' | b'_' | b'P' | b'^' | b'X') => {
            let terminator = memchr::memchr3(BEL, ESC, b'\n', &escape[2..]).map(|at| at + 2);
            match terminator {
                Some(end) if escape[end] == BEL => end + 1,
                Some(end) if escape[end..].starts_with(b"\x1b\\") => end + 2,
                _ => 2,
            }
        }
        _ => {
            let after_intermediates = skip_all(1, INTERMEDIATE_BYTES);
            skip_one(after_intermediates, OTHER_FINAL_BYTES)
        }
    }
}

/// Returns the length of the control sequence in caret notation at the start of `escape`, if there is one.
fn caret_length(escape: &[u8]) -> Option<usize> {
    let rest = escape.strip_prefix(b"^[[")?;
    let parameters = rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?')).count();
    let letter = *rest.get(parameters)?;
    // With no parameters, `^[[a` is more likely the start of a regex than an escape.
    let is_escape = if parameters == 0 { matches!(letter, b'm' | b'K') } else { letter.is_ascii_alphabetic() };
    is_escape.then_some(3 + parameters + 1)
}

/// Iterates over the byte ranges of the terminal escapes in `lines`.
pub fn escapes(lines: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let escape = find(&lines[position..])?;
        let start = position + escape.start;
        position += escape.end;
        Some(start..position)
    })
}
