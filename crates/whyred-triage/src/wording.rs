//! Helpers that format numbers and text for sentences.

/// Formats a number with thousands separators, as in `1,516`.
pub fn number(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", self::number(thousands), number % 1000),
    }
}

/// Formats a count with its noun in the singular or plural: `1 job`, `1,516 jobs`, `2 queries`.
pub fn count(count: u64, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}ies", number(count)),
        (_, None) if noun.ends_with("ch") => format!("{} {noun}es", number(count)),
        (_, None) => format!("{} {noun}s", number(count)),
    }
}

/// Returns `was` or `were`, to agree with `count`.
pub(crate) fn was(count: usize) -> &'static str {
    if count == 1 { "was" } else { "were" }
}

/// Collapses the text's white space to single spaces, and cuts it with an ellipsis if it has more than `limit` bytes.
pub(crate) fn clipped(text: &str, limit: usize) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.len() <= limit { text } else { format!("{}…", text[..text.floor_char_boundary(limit)].trim_end()) }
}
