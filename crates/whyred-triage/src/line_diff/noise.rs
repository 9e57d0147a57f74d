//! Recognises the lines that differ between any two runs, and so say nothing about a failure.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::pattern::Pattern;

/// The contents of `rules/noise.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoiseRules {
    /// Matches the names of the steps in which the CI system does its own work.
    pub(super) housekeeping_steps: Pattern,
    /// Matches a warning or an error, which is never noise.
    pub(super) warning: Pattern,
    /// Matches a word for an error anywhere in a line.
    trouble: Pattern,
    /// Matches a frame of a stack trace.
    pub(super) frame: Pattern,
    /// Captures as `label` the word with which each line of an error starts.
    pub(super) label: Pattern,
    noise: Vec<Noise>,
}

/// One kind of noise.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Noise {
    /// True for a line that only says how something ended.
    #[serde(default)]
    pub(super) is_verdict: bool,
    pattern: Pattern,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test reads the examples"))]
    examples: Vec<String>,
}

pub(super) static NOISE: LazyLock<NoiseRules> =
    LazyLock::new(|| toml::from_str(include_str!("../../rules/noise.toml")).expect("tested"));

impl NoiseRules {
    /// Returns true for a line with a warning or an error, even if that is glued to progress.
    pub(super) fn is_trouble(&self, line: &str) -> bool {
        self.warning.is_match(line) || self.trouble.is_match(line)
    }

    pub(super) fn find(&self, line: &str) -> Option<&Noise> {
        self.noise.iter().find(|noise| noise.pattern.is_match(line) && (noise.is_verdict || !self.is_trouble(line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_matches_its_examples() {
        for noise in &NOISE.noise {
            for example in &noise.examples {
                assert!(NOISE.find(example).is_some_and(|found| std::ptr::eq(found, noise)), "{example}");
            }
        }
        assert!(NOISE.find("50% tests passed, 1 tests failed out of 2").is_none());
        assert!(NOISE.find("error: the download stalled at 12 kB/s").is_none());
    }
}
