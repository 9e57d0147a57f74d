//! Reads the counts with which tools sum up their findings, such as `3 vulnerabilities found` and `2 failed`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::line::Line;
use crate::rules::Role;

/// The stems of the nouns that tools count.
const STEMS: &str = "error|failure|vulnerabilit|problem|issue|violation|offen[sc]e|finding";

/// Matches a count of findings. A number other than 1 before a singular is an id or a time, as in `job 412 error`.
static FINDINGS: LazyLock<Regex> = LazyLock::new(|| {
    let several = format!(r"(?<count>\d+) ([a-z]+ ){{0,2}}(?<noun>{STEMS})(s|ies|\(s\))");
    let one = format!(r"1 ([a-z]+ ){{0,2}}(?<single>{STEMS})y?\b");
    Regex::new(&format!(r"(?i-u)(^|[ (=])({several}|{one})")).expect("valid")
});
/// Matches counts such as `2 failed` and `Errors: 3`, which are only trusted on an `aftermath` line.
static IN_SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)(^|[ (=])(?<count>\d+) (tests? )?(?<noun>fail)(ed|ing)?\b|\b(?<label>fail|error)(s|ed|ures)[:=] *(?<value>\d+)";
    Regex::new(source).expect("valid")
});

/// Returns each noun that an error or a summary line counts, with its count.
pub(super) fn counts(line: &Line<'_>) -> Vec<(String, u64)> {
    let patterns: &[&Regex] = match line.role() {
        Some(Role::Fault) => &[&FINDINGS],
        Some(Role::Aftermath) => &[&FINDINGS, &IN_SUMMARY],
        Some(Role::Noise | Role::Retry | Role::StepStart | Role::StepFailure | Role::Cleanup) | None => &[],
    };
    let read = |found: Captures<'_>| {
        let first_of = |names: &[&str]| names.iter().find_map(|name| found.name(name)).map(|group| group.as_str());
        let count = first_of(&["count", "value"]).map_or(Some(1), |digits| digits.parse().ok())?;
        Some((first_of(&["noun", "single", "label"])?.to_lowercase(), count))
    };
    patterns.iter().flat_map(|pattern| pattern.captures_iter(line.body())).filter_map(read).collect()
}

/// Sums the counts on these lines by noun.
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
