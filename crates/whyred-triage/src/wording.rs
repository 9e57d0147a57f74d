//! Small pieces of sentences.

/// `1 job`, `2 jobs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn was(count: usize) -> &'static str {
    if count == 1 { "was" } else { "were" }
}

/// On one line, with an ellipsis if it has more than `limit` bytes.
pub(crate) fn clipped(text: &str, limit: usize) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.len() <= limit { text } else { format!("{}…", text[..text.floor_char_boundary(limit)].trim_end()) }
}
