//! Defines the results of the tests that one job ran.

use serde::{Deserialize, Serialize};

use crate::Conclusion;

/// A longer name is cut to this length.
const MAX_NAME_BYTES: usize = 1000;
/// A run of at least this many hex digits after `0x` or `@` is taken for an address in memory.
const MIN_ADDRESS_DIGITS: usize = 6;

/// An outcome says how the last attempt of a test ended. The worst outcome sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestOutcome {
    Failed,
    Passed,
    Skipped,
}

/// A test result says how one test fared in one job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestResult {
    pub name: String,
    pub outcome: TestOutcome,
    /// How often the test was started. It is more than 1 only after a failure.
    pub attempts: u16,
    /// The duration of the last attempt, in milliseconds.
    pub millis: Option<u32>,
}

/// `Passes` says what it means that a test is missing from a job's results. Of several, the last in this list holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Passes {
    /// Every test that passed is named, so a missing test did not run.
    #[default]
    Named,
    /// The tests ran to an end, but not all passes are named. A missing test has probably passed.
    Unnamed,
    /// Not all passes are named, and the tests were stopped early or not all failures are named either. Nothing is known of a missing test.
    CutShort,
}

/// `TestResults` holds the results of one job or of one report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TestResults {
    /// The results in the order of their names, each name once.
    results: Vec<TestResult>,
    pub passes: Passes,
}

impl TestOutcome {
    /// Returns the conclusion that queries and replies use for this outcome.
    pub fn conclusion(self) -> Conclusion {
        match self {
            Self::Failed => Conclusion::Failure,
            Self::Passed => Conclusion::Success,
            Self::Skipped => Conclusion::Skipped,
        }
    }
}

impl TestResult {
    /// Builds the result of a single attempt of unknown duration.
    pub fn new(name: String, outcome: TestOutcome) -> Self {
        Self { name, outcome, attempts: 1, millis: None }
    }

    pub fn has_failed(&self) -> bool {
        self.outcome == TestOutcome::Failed
    }

    pub fn passed_on_retry(&self) -> bool {
        self.outcome == TestOutcome::Passed && self.attempts > 1
    }

    /// Returns the duration in seconds.
    pub fn seconds(&self) -> Option<f64> {
        self.millis.map(|millis| f64::from(millis) / 1000.0)
    }

    /// Converts seconds to the unit of [`Self::millis`]. Returns None for what is no duration.
    pub fn millis_of(seconds: f64) -> Option<u32> {
        (seconds >= 0.0 && seconds.is_finite()).then(|| (seconds * 1000.0).round() as u32)
    }
}

impl TestResults {
    /// The most results of one job or report. Beyond it, only the tests that failed or were retried are kept.
    pub const MAX_RESULTS: usize = 200_000;

    /// Sorts results by name. Different tests of one name are numbered from ` (2)`, those that failed first. So the
    /// plain name has failed whenever one of them has, in whatever order they ran.
    pub fn new(mut results: Vec<TestResult>, passes: Passes) -> Self {
        while number_namesakes(&mut results) {}
        let all = Self { results, passes };
        if all.results.len() > Self::MAX_RESULTS { all.without_plain_passes() } else { all }
    }

    /// Returns the results in the order of their names.
    pub fn all(&self) -> &[TestResult] {
        &self.results
    }

    pub fn into_vec(self) -> Vec<TestResult> {
        self.results
    }

    /// Returns true if nothing shows that any test ran.
    pub fn is_empty(&self) -> bool {
        self.results.is_empty() && self.passes != Passes::Unnamed
    }

    /// Keeps only the tests that failed or were retried.
    pub(crate) fn without_plain_passes(mut self) -> Self {
        self.results.retain(|result| result.has_failed() || result.passed_on_retry());
        self.results.truncate(Self::MAX_RESULTS);
        Self { passes: self.passes.max(Passes::Unnamed), ..self }
    }
}

/// Sorts the results, and numbers those that share a name. Returns true if there were any.
fn number_namesakes(results: &mut [TestResult]) -> bool {
    results.sort_by(|one, other| {
        (&one.name, one.outcome, other.attempts).cmp(&(&other.name, other.outcome, one.attempts))
    });
    let mut has_renamed = false;
    for namesakes in results.chunk_by_mut(|one, other| one.name == other.name) {
        for (number, result) in (2..).zip(&mut namesakes[1..]) {
            result.name = format!("{} ({number})", result.name);
            has_renamed = true;
        }
    }
    has_renamed
}

/// Removes from a test's name what differs between runs and platforms: runs of white space, the backslashes of a
/// leading path, and addresses in memory.
pub fn clean_test_name(name: &str) -> String {
    let is_plain = name.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte)) && !name.contains("  ");
    let mut clean =
        if is_plain { name.trim_ascii().to_owned() } else { Vec::from_iter(name.split_whitespace()).join(" ") };
    if clean.contains('\\') {
        let (start, rest) = clean.split_at(clean.find([' ', '[', '(', ':']).unwrap_or(clean.len()));
        // A namespace of PHP has backslashes too, but no extension.
        if start.rsplit_once('\\').is_some_and(|(_, file)| file.contains('.')) {
            clean = start.replace('\\', "/") + rest;
        }
    }
    for marker in ["0x", "@"] {
        if clean.contains(marker) {
            clean = without_addresses(&clean, marker);
        }
    }
    clean.truncate(clean.floor_char_boundary(MAX_NAME_BYTES));
    clean
}

/// Drops the digits of each address that follows `marker`, as in Python's `<Gear at 0x7f3a12c4>` or Java's `Gear@1b6d3586`.
fn without_addresses(name: &str, marker: &str) -> String {
    let mut parts = name.split(marker);
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|digit: char| digit.is_ascii_hexdigit());
        let is_address = part.len() - rest.len() >= MIN_ADDRESS_DIGITS
            && !rest.starts_with(|next: char| next.is_alphanumeric() || next == '.')
            && (marker == "@" || clean.ends_with(" at "));
        clean.extend([marker, if is_address { rest } else { part }]);
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_on_every_platform_and_in_every_run() {
        for (name, clean) in [
            (r"tests\unit\test_gear.py::test_path[a\b]", r"tests/unit/test_gear.py::test_path[a\b]"),
            (r"src\lib.rs - ratio", "src/lib.rs - ratio"),
            (r"Tests\GearTest::testRatio", r"Tests\GearTest::testRatio"),
            (" has  a\tratio ", "has a ratio"),
            ("test_wear[<Gear at 0x7f3a12c4>]", "test_wear[<Gear at 0x>]"),
            ("wear(Gear@1b6d3586)", "wear(Gear@)"),
            ("parses 0xdeadbeef and a@facade.org", "parses 0xdeadbeef and a@facade.org"),
        ] {
            assert_eq!(clean_test_name(name), clean);
        }
    }

    #[test]
    fn namesakes_are_numbered_with_the_failed_one_first() {
        let result = |name: &str, outcome| TestResult::new(name.to_owned(), outcome);
        let (passed, failed) = (TestOutcome::Passed, TestOutcome::Failed);
        let results =
            TestResults::new(vec![result("a", passed), result("a (2)", passed), result("a", failed)], Passes::Named);
        assert_eq!(results.all(), [result("a", failed), result("a (2)", passed), result("a (2) (2)", passed)]);
    }
}
