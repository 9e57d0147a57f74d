//! Reads the counts with which tools sum up their findings, such as `3 vulnerabilities found` and `2 failed`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::transcript::Line;
use crate::rules::Role;

const STEMS: &str = "error|failure|vulnerabilit|problem|issue|violation|offen[sc]e|finding";

/// A number in front of a singular other than 1 is an id or a time, as in `job 412 error`.
static FINDINGS: LazyLock<Regex> = LazyLock::new(|| {
    let several = format!(r"(?<count>\d+) ([a-z]+ ){{0,2}}(?<noun>{STEMS})(s|ies|\(s\))");
    let one = format!(r"1 ([a-z]+ ){{0,2}}(?<single>{STEMS})y?\b");
    Regex::new(&format!(r"(?i-u)(^|[ (=])({several}|{one})")).expect("valid")
});
/// These are only counts on a line that is known to sum up.
static IN_SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)(^|[ (=])(?<count>\d+) (tests? )?(?<noun>fail)(ed|ing)?\b|\b(?<label>fail|error)(s|ed|ures)[:=] *(?<value>\d+)";
    Regex::new(source).expect("valid")
});

/// Each noun that an error or a summary counts, with its count.
pub(super) fn counts(line: &Line<'_>) -> Vec<(String, u64)> {
    let patterns: &[&Regex] = match line.role() {
        Some(Role::Fault) => &[&FINDINGS],
        Some(Role::Aftermath) => &[&FINDINGS, &IN_SUMMARY],
        _ => &[],
    };
    let read = |found: Captures<'_>| {
        let first_of = |names: &[&str]| names.iter().find_map(|name| found.name(name)).map(|group| group.as_str());
        let count = first_of(&["count", "value"]).map_or(Some(1), |digits| digits.parse().ok())?;
        Some((first_of(&["noun", "single", "label"])?.to_lowercase(), count))
    };
    patterns.iter().flat_map(|pattern| pattern.captures_iter(line.body())).filter_map(read).collect()
}

/// For each noun, the sum of its counts on these lines.
pub(super) fn totals<'a, 'r: 'a>(lines: impl Iterator<Item = &'a Line<'r>>) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for (noun, count) in lines.flat_map(counts) {
        let total: &mut u64 = totals.entry(noun).or_default();
        *total = total.saturating_add(count);
    }
    totals
}

/// Takes out the counts and their nouns, so that `1 error` and `2 errors` leave the same text.
pub(super) fn without_counts(text: &str) -> Cow<'_, str> {
    FINDINGS.replace_all(text, " 0")
}
