//! Sorts text so that the numbers in it compare by value.

/// Returns a key for natural sort order, which puts `3.9` before `3.10`.
pub(crate) fn natural_key(text: &str) -> Vec<(u64, Vec<u8>)> {
    let runs = text.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let key = |run: &[u8]| (String::from_utf8_lossy(run).parse().unwrap_or(u64::MAX), run.to_ascii_lowercase());
    runs.map(key).collect()
}
