//! Warns about logs that were damaged when they were saved, such as by a wrong encoding or wrong line endings.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Each row holds a regex for the head of a damaged log, the warning, and an example.
const WARNINGS: [(&str, &str, &str); 3] = [
    (
        r"\A(?-u:[^\n])*\r(?-u:[^\r\n])+\r(?-u:[^\n])*\z",
        "its lines end in CR alone, and a log's lines end at LF, so it was read as one line",
        "one\rtwo\r",
    ),
    (
        r"(∩╗┐|ï»¿)[0-9]{4}-|(?m:^(Γ£ô|âœ“) .*\(ID [0-9]+\))",
        "its UTF-8 was garbled on saving, as by `>` in Windows PowerShell 5, so times and marks are misread; save it again",
        "build\tSet up job\t∩╗┐2026-03-03T14:05:00.0000000Z Current runner version",
    ),
    (
        r"\A[^\t\n]+ \u{feff}?[0-9]{4}-[0-9-]{5}T[0-9:]{8}\.[0-9]{7}Z (Current runner version|##\[group\])",
        "it looks like `gh run view --log` with spaces for its tabs, so its jobs cannot be told apart; pipe gh's output in",
        "build (a)   Set up job   2026-03-03T14:05:00.0000000Z Current runner version",
    ),
];

/// These are not a `RegexSet`, which would scan the whole head of every log. Alone, each fails at once or skips ahead.
static PATTERNS: LazyLock<[Regex; 3]> =
    LazyLock::new(|| WARNINGS.map(|(pattern, ..)| Regex::new(pattern).expect("valid")));

/// Returns the warnings that apply to a log that starts with `head`.
pub(crate) fn for_head(head: &[u8]) -> Vec<String> {
    let found = PATTERNS.iter().zip(WARNINGS).filter(|(pattern, _)| pattern.is_match(head));
    found.map(|(_, (_, warning, _))| warning.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_gets_the_warning_of_its_row() {
        for (_, warning, example) in WARNINGS {
            assert_eq!(for_head(example.as_bytes()), [warning]);
        }
        assert!(for_head(b"10%\r20%\r30%\n2026-03-03T14:05:00.0000000Z ##[group]Run\r\n").is_empty());
    }
}
