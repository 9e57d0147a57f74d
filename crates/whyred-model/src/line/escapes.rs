//! Finds terminal escapes, real or spelt `^[` as `gh` prints them.

use std::ops::Range;

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;

/// The first escape in `bytes`. It starts and ends on an ASCII byte, and lies within a line.
pub(super) fn find(bytes: &[u8]) -> Option<Range<usize>> {
    memchr::memchr2_iter(ESC, b'^', bytes).find_map(|start| {
        let rest = &bytes[start..];
        let length = if rest[0] == ESC { Some(real_length(rest)) } else { caret_length(rest) };
        length.map(|length| start..start + length)
    })
}

fn real_length(escape: &[u8]) -> usize {
    let skip = |from: usize, class: Range<u8>| from + escape[from..].iter().take_while(|b| class.contains(b)).count();
    let close = |at: usize, class: Range<u8>| at + usize::from(escape.get(at).is_some_and(|b| class.contains(b)));
    match escape.get(1) {
        Some(b'[') => close(skip(skip(2, 0x30..0x40), 0x20..0x30), 0x40..0x7f),
        // A string such as a hyperlink. Without its terminator, what follows is kept as text.
        Some(b']' | b'_' | b'P' | b'^' | b'X') => match memchr::memchr3(BEL, ESC, b'\n', &escape[2..]).map(|at| at + 2)
        {
            Some(end) if escape[end] == BEL => end + 1,
            Some(end) if escape[end..].starts_with(b"\x1b\\") => end + 2,
            _ => 2,
        },
        _ => close(skip(1, 0x20..0x30), 0x30..0x7f),
    }
}

fn caret_length(escape: &[u8]) -> Option<usize> {
    let rest = escape.strip_prefix(b"^[[")?;
    let parameters = rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b';' | b'?')).count();
    let letter = *rest.get(parameters)?;
    // With no parameters, `^[[a` is more likely the start of a regex than an escape.
    let is_escape = if parameters == 0 { matches!(letter, b'm' | b'K') } else { letter.is_ascii_alphabetic() };
    is_escape.then_some(3 + parameters + 1)
}
