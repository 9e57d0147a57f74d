//! Formats small pieces of text: numbers, times, and strings made safe to show.

use std::borrow::Cow;

use bytesize::ByteSize;
use jiff::Timestamp;
use unicode_width::UnicodeWidthChar;

/// Replaces control characters, except the tab, and bidirectional overrides with visible symbols, so that untrusted
/// text cannot steer a terminal or reorder what is shown.
pub fn sanitized(text: &str) -> Cow<'_, str> {
    if !text.contains(is_harmful) {
        return Cow::Borrowed(text);
    }
    let picture = |letter: char| match letter {
        '\0'..' ' => char::from_u32(0x2400 + u32::from(letter)).unwrap_or(char::REPLACEMENT_CHARACTER),
        _ => char::REPLACEMENT_CHARACTER,
    };
    text.chars().map(|letter| if is_harmful(letter) { picture(letter) } else { letter }).collect()
}

/// Serialises a value as JSON that is safe to print. JSON escapes only the first 32 controls, and a terminal obeys
/// more.
pub fn json(value: &impl serde::Serialize) -> String {
    let text = serde_json::to_string(value).expect("a reply is plain data");
    if !text.contains(is_harmful) {
        return text;
    }
    text.chars()
        .map(|letter| if is_harmful(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() })
        .collect()
}

fn is_harmful(letter: char) -> bool {
    (letter.is_control() && letter != '\t') || matches!(letter, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Returns how many bytes of these characters fit in `columns` terminal columns.
pub fn fitting(letters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(1);
        used <= columns
    };
    letters.take_while(fits).map(char::len_utf8).sum()
}

/// Cuts off the end of a text that is wider than `columns`.
pub fn shortened(text: &str, columns: usize) -> String {
    if fitting(text.chars(), columns) == text.len() {
        return text.to_owned();
    }
    format!("{}…", &text[..fitting(text.chars(), columns.saturating_sub(1))])
}

/// Cuts out the middle of a text that is wider than `columns`, since the end of a line may matter most.
pub fn abridged(text: &str, columns: usize) -> String {
    if fitting(text.chars(), columns) == text.len() {
        return text.to_owned();
    }
    let (start, end) = (fitting(text.chars(), columns * 2 / 3), fitting(text.chars().rev(), columns / 3 - 3));
    format!("{} … {}", &text[..start], &text[text.len() - end..])
}

pub fn size(bytes: u64) -> String {
    ByteSize::b(bytes).display().si().to_string()
}

pub fn day(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d").to_string()
}

pub fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

/// Formats a job's start to the minute. A job that is `undated` has only the time at which it was added.
pub fn start_time(created: Timestamp, undated: bool) -> String {
    if undated { format!("no date, added {}", minute(created)) } else { minute(created) }
}

pub fn second(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Formats a duration as `42s`, `3m07s` or `1h05m`.
pub fn duration(seconds: u32) -> String {
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds:02}s"),
        (hours, minutes, _) => format!("{hours}h{minutes:02}m"),
    }
}

pub fn short_sha(sha: &str) -> String {
    sha.chars().take(7).collect()
}

/// Joins the first names of a list that has `total` of them, and counts the rest.
pub fn listed(names: &[String], total: usize) -> String {
    match total - names.len() {
        0 => names.join(", "),
        more => format!("{} and {} more", names.join(", "), whyred_triage::number(more as u64)),
    }
}
