//! Turns a raw line into its searchable form: valid UTF-8 without timestamp, terminal escapes or line ending.

use std::borrow::Cow;
use std::ops::Range;

use super::escapes;
use super::prefix::RawLine;

/// An edit is one difference between a line's raw body and its searchable form.
#[derive(Debug, PartialEq, Eq)]
pub struct Edit {
    /// The byte range in the searchable form, which is empty or holds one U+FFFD.
    pub clean: Range<usize>,
    /// The byte range in the raw body that was dropped or replaced.
    pub raw: Range<usize>,
}

/// Returns the searchable form of a raw line.
pub fn clean(raw: &[u8]) -> Cow<'_, str> {
    clean_body(RawLine::parse(raw).body, |_| {})
}

/// Returns the searchable form of a line's body, which drops terminal escapes and trailing CRs and replaces invalid
/// UTF-8. `on_edit` is called for each change, in order, so that the caller can restore the body.
pub fn clean_body(body: &[u8], mut on_edit: impl FnMut(Edit)) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(body)
        && !text.ends_with('\r')
        && escapes::find(body).is_none()
    {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(body.len());
    let mut edits = Vec::new();
    // The end of the last character that is neither CR nor escape, in the text and in the body.
    let mut last_kept = (0, 0);
    let mut position = 0;
    for piece in body.utf8_chunks() {
        let mut rest = piece.valid();
        while !rest.is_empty() {
            let escape = escapes::find(rest.as_bytes()).unwrap_or(rest.len()..rest.len());
            let plain = &rest[..escape.start];
            let kept = plain.trim_end_matches('\r').len();
            if kept > 0 {
                last_kept = (text.len() + kept, position + kept);
            }
            text.push_str(plain);
            if !escape.is_empty() {
                edits.push(Edit { clean: text.len()..text.len(), raw: position + escape.start..position + escape.end });
            }
            position += escape.end;
            rest = &rest[escape.end..];
        }
        if !piece.invalid().is_empty() {
            let (clean_start, raw_start) = (text.len(), position);
            text.push(char::REPLACEMENT_CHARACTER);
            position += piece.invalid().len();
            edits.push(Edit { clean: clean_start..text.len(), raw: raw_start..position });
            last_kept = (text.len(), position);
        }
    }
    let (clean_end, raw_end) = last_kept;
    text.truncate(clean_end);
    // Edits after the last kept character are covered by the one edit that drops the line's tail.
    for edit in edits.into_iter().take_while(|edit| edit.raw.end <= raw_end) {
        on_edit(edit);
    }
    if raw_end < body.len() {
        on_edit(Edit { clean: clean_end..clean_end, raw: raw_end..body.len() });
    }
    Cow::Owned(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searchable_forms() {
        let cases: &[(&[u8], &str)] = &[
            (b"\xef\xbb\xbf2025-04-07T12:57:33.2904078Z  indented \r\n", " indented "),
            (b"2025-04-07T12:57:33.2904078Z\n", ""),
            (b"2025-04-07T12:57:33.2904078Z 2025-04-07T12:57:33Z twice", "2025-04-07T12:57:33Z twice"),
            (b"2024-05-14T11:19:20.123456Z 01O gitlab", "gitlab"),
            (b"2024-05-14T11:19:20.1234567Z 01O github", "01O github"),
            (b"[2024-05-14T11:19:20.123Z] jenkins", "jenkins"),
            (b"11:19:20 jenkins", "jenkins"),
            (b"11:19:20.5 program", "11:19:20.5 program"),
            (b"2024-05-14T11:19:20Zebra", "2024-05-14T11:19:20Zebra"),
            (b"\x1b_bk;t=1745322209921\x07buildkite\r\r\n", "buildkite"),
            (b"\x1b[1;31merror\x1b[0m: \x1b]8;;http://x\x1b\\link\x1b(B", "error: link"),
            (b"^[[36;1mecho^[[0m ^[[m^[[K^[[?25l", "echo "),
            (b"grep '^[0-9]+' '^[[:space:]]' '^[[a-z]'", "grep '^[0-9]+' '^[[:space:]]' '^[[a-z]'"),
            (b"10%\r20%\r\x1b[0m\n", "10%\r20%"),
            (b"nul\0 and \xff\xfe bytes", "nul\0 and \u{fffd}\u{fffd} bytes"),
        ];
        for (raw, expected) in cases {
            assert_eq!(clean(raw), *expected);
        }
    }

    #[test]
    fn edits_lead_back_to_the_body() {
        let pieces: [&[u8]; 12] =
            [b"a", b"\r", b"\x1b", b"[", b"0", b"m", b"^[[", b"]", b"\x07", b"\xff", b"\xc3", "é".as_bytes()];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let body: Vec<u8> = (0..rng.usize(..10)).flat_map(|_| rng.choice(pieces).unwrap()).copied().collect();
            let mut edits = Vec::new();
            let text = clean_body(&body, |edit| edits.push(edit));
            assert!(!text.contains('\x1b') && !text.ends_with('\r'), "{body:?}");
            let mut restored = text.as_bytes().to_vec();
            for edit in edits.into_iter().rev() {
                restored.splice(edit.clean, body[edit.raw].iter().copied());
            }
            assert_eq!(restored, body);
        }
    }
}
