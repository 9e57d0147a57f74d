//! Finds the built-in patterns of runners and of versions that a line matches. That depends on the line alone, so it is
//! done once for each distinct line of a store's segment.

use super::table::Classifier;
use crate::diagnosis::normalize_line;
use crate::log_text::LineMemo;
use crate::prefix::{self, Prefix};
use crate::versions::VersionReader;

/// A line without its prefix, with the numbers of the first patterns that match it.
pub(super) struct Recognized<'t> {
    pub(super) body: &'t str,
    pub(super) runner_pattern: Option<usize>,
    pub(super) version_rule: Option<usize>,
}

/// A memo holds three numbers, each raised by 1 so that 0 stands for none: from the lowest bits up, the runner's
/// pattern, the rule for versions, and the start of the body within the normalized line.
const BITS_PER_PATTERN: u32 = 10;

/// Recognizes a line of a step whose lines share `prefix`.
#[inline]
pub(super) fn recognize<'t>(
    text: &'t str,
    memo: &LineMemo,
    prefix: &Prefix,
    classifier: &mut Classifier<'_>,
    versions: &mut VersionReader,
) -> Recognized<'t> {
    let mut of_text = |text: &'t str| {
        let body = prefix::body(text);
        Recognized { body, runner_pattern: classifier.pattern_of(body), version_rule: versions.rule_of(body) }
    };
    let line = normalize_line(text);
    let unprefixed = prefix.strip(line);
    // In another step the same line can have another prefix, so the memo is only for the whole line.
    if unprefixed.len() < line.len() {
        return of_text(unprefixed);
    }
    let packed = memo.get_or_set(|| {
        let Recognized { body, runner_pattern, version_rule } = of_text(line);
        let numbers = [Some(line.len() - body.len()), version_rule, runner_pattern];
        numbers.iter().fold(0, |packed, number| packed << BITS_PER_PATTERN | number.map_or(0, |own| own as u32 + 1))
    });
    let pattern = |shift: u32| ((packed >> shift) as usize % (1 << BITS_PER_PATTERN)).checked_sub(1);
    let body = &line[(packed >> (2 * BITS_PER_PATTERN)) as usize - 1..];
    Recognized { body, runner_pattern: pattern(0), version_rule: pattern(BITS_PER_PATTERN) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::RunnerTable;
    use crate::versions::TABLE;

    #[test]
    fn every_number_fits_its_bits() {
        assert!(RunnerTable::new(Vec::new()).patterns().count().max(TABLE.rules.len()) < 1 << BITS_PER_PATTERN);
        assert!(normalize_line(&"x".repeat(1 << 16)).len() + 1 < 1 << (u32::BITS - 2 * BITS_PER_PATTERN));
    }
}
