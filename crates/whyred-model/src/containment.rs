//! Decides whether one log is a copy or a part of another. A job shows only one log, so two records are merged only if
//! that hides no text.
//!
//! Lines are compared in their searchable form, and blank lines are skipped. So line endings, colours and the way in
//! which a log was saved make no difference.

use std::collections::VecDeque;

use jiff::SignedDuration;

use crate::line::{self, LineJoiner, RawLine};

/// GitHub timestamps a line once for the job's file and once for the step's file, so the two times can differ.
const TIMESTAMP_TOLERANCE: SignedDuration = SignedDuration::from_millis(500);
/// A partial log without timestamps is located in the whole log by this many of its first lines.
const ANCHOR_LINES: usize = 32;

/// Returns true if `whole` has every line of `part`, in the same order. Each log is given as chunks of whole lines.
///
/// The lines must be adjacent in `whole`, unless their timestamps show that both logs come from one execution. That
/// lets `part` be a few steps of `whole`. The last line of `part` may be unfinished.
pub fn log_contains<E>(
    whole: impl Iterator<Item = Result<Vec<u8>, E>>,
    part: impl Iterator<Item = Result<Vec<u8>, E>>,
) -> Result<bool, E> {
    let mut whole = non_blank_lines(whole);
    let mut part = non_blank_lines(part);
    let Some(first) = part.next().transpose()? else { return Ok(true) };
    let anchor_length = if has_time(&first) { 1 } else { ANCHOR_LINES };
    let anchor = [Ok(first)].into_iter().chain(part.by_ref()).take(anchor_length).collect::<Result<Vec<_>, E>>()?;

    // Slide a window over the whole log until it holds the part's first lines.
    let mut window: VecDeque<Vec<u8>> = VecDeque::new();
    while window.len() < anchor.len() || !window.iter().zip(&anchor).all(|(found, wanted)| is_same_line(found, wanted))
    {
        let Some(next) = whole.next().transpose()? else { return Ok(false) };
        window.push_back(next);
        if window.len() > anchor.len() {
            window.pop_front();
        }
    }

    // Match the remaining lines. Lines of the whole log can be skipped only if both logs have timestamps.
    let mut whole_has_times = window.iter().any(|raw| has_time(raw));
    for wanted in part {
        let wanted = wanted?;
        loop {
            let Some(found) = whole.next().transpose()? else { return Ok(false) };
            whole_has_times = whole_has_times || has_time(&found);
            if is_same_line(&found, &wanted) {
                break;
            } else if !(whole_has_times && has_time(&wanted)) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Iterates over the raw lines of `chunks` that are not blank.
fn non_blank_lines<E>(
    mut chunks: impl Iterator<Item = Result<Vec<u8>, E>>,
) -> impl Iterator<Item = Result<Vec<u8>, E>> {
    let mut chunk = Vec::new();
    let mut position = 0;
    // Storage format 1 stored the pieces of GitLab's continued lines as separate lines.
    let mut joiner = LineJoiner::default();
    std::iter::from_fn(move || {
        loop {
            let Some(raw) = line::split(&chunk[position..]).next() else {
                chunk = match chunks.next()? {
                    Ok(next) => next,
                    Err(error) => return Some(Err(error)),
                };
                position = 0;
                joiner.join(&mut chunk);
                continue;
            };
            position += raw.len();
            if !line::clean(raw).trim().is_empty() {
                return Some(Ok(raw.to_vec()));
            }
        }
    })
}

fn has_time(raw: &[u8]) -> bool {
    RawLine::parse(raw).stamp.is_some()
}

/// Returns true if the line `found` in the whole log matches the line `wanted` from the partial log.
fn is_same_line(found: &[u8], wanted: &[u8]) -> bool {
    // A prefix test also accepts a last line that was cut inside its timestamp or inside a character.
    if found.starts_with(wanted) {
        return true;
    }
    let (found_text, wanted_text) = (line::clean(found), line::clean(wanted));
    let (found_text, wanted_text) = (found_text.trim_end(), wanted_text.trim_end());
    let has_text = if wanted.ends_with(b"\n") {
        found_text == wanted_text || is_masked_form(wanted_text, found_text)
    } else {
        found_text.starts_with(wanted_text)
    };
    let times = || RawLine::parse(found).time().zip(RawLine::parse(wanted).time());
    has_text && times().is_none_or(|(one, other)| one.duration_since(other).abs() <= TIMESTAMP_TOLERANCE)
}

/// Returns true if `masked` is `text` with a secret replaced by asterisks, as after ingesting with stricter rules.
fn is_masked_form(masked: &str, text: &str) -> bool {
    let agree = |(masked, original): (u8, u8)| masked == original || masked == b'*';
    masked.len() == text.len() && masked.contains("******") && masked.bytes().zip(text.bytes()).all(agree)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@1` stands for a time prefix with that second.
    fn chunks(text: &str) -> impl Iterator<Item = Result<Vec<u8>, ()>> {
        let stamp =
            |text: String, second| text.replace(&format!("@{second}"), &format!("2026-03-03T14:05:0{second}.0Z "));
        let text = (0..10).fold(text.to_owned(), stamp);
        Vec::from_iter(text.split_inclusive('\n').map(|line| Ok(line.into()))).into_iter()
    }

    #[test]
    fn copies_and_parts_are_contained_and_other_logs_are_not() {
        for (whole, part, expected) in [
            ("a\nb\nc\n", "\u{feff}a\r\n\r\n\x1b[1mb\x1b[0m\r\nc", true),
            ("a\na\na\nb\n", "a\na\nb\n", true),
            ("a\nboom\n", "a\nbo", true),
            ("a\nboom\n", "a\nbo\n", false),
            ("10 failed\n", "0 failed\n", false),
            ("pin 90210417\n", "pin ********\n", true),
            ("pin ********\n", "pin 90210417\n", false),
            ("a\nb\n", "b\na\n", false),
            ("a\nb\n", "a\nb\nc\n", false),
            ("start\nerror\nend\n", "start\nend\n", false),
            ("@1a\n@2b\n@3c\nmore\n", "@1a\n@3c\nmore\n", true),
            ("@1start\n@2error\n@3end\n", "@1start\n@2end\n", false),
            ("@1a\n@2b\n", "@5a\n@6b\n", false),
            ("@1a\n@2b\n", "a\nb\n", true),
            ("@1a\n@2b\n", "@1a\n2026-03-", true),
        ] {
            assert_eq!(log_contains(chunks(whole), chunks(part)), Ok(expected), "{part:?} in {whole:?}");
        }
    }
}
