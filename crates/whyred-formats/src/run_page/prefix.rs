//! Matches the labels that start a page's lines.

/// Returns the trimmed rest of `line` if it starts with `prefix`, ignoring ASCII case.
pub(super) fn after_prefix<'a>(line: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = line.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then(|| rest.trim())
}
