//! A test runner as `rules/runners.toml` describes it, and what one of its lines says.

use serde::{Deserialize, Serialize};
use whyred_model::{TestOutcome, TestResult, clean_test_name};

use super::groups::Groups;

/// How one test runner prints its results.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Runner {
    pub(crate) name: String,
    pub(crate) lines: Vec<LineSpec>,
    /// True if a test that fails and then comes again within one session is being retried.
    pub(crate) retries: bool,
    /// True if two lines with one name are two tests, since names are free text.
    pub(super) namesakes: bool,
    /// True if the runner's lines could be any tool's, so that they count only once its `end` line has come.
    pub(super) needs_end: bool,
    /// True if the runner lists tests again after its `end` line, so that only a `start` line begins a new session.
    pub(super) lists_after_end: bool,
    /// True if the runner quotes the output of other runners, whose lines then do not count.
    pub(super) wraps: bool,
    /// True if the runner repeats what another runner may have printed in full.
    pub(super) restates: bool,
    /// What joins the scope of a session, such as its package, to the name of each of its tests.
    pub(super) scope_separator: Option<String>,
    pub(super) nesting: Nesting,
    /// A text in names, and what replaces it.
    pub(super) replace: Option<[String; 2]>,
}

/// How a runner shows the suites around a test. Their names go before the test's.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Nesting {
    #[default]
    Flat,
    /// Each suite is a line of its own above its tests, which are indented by two spaces more.
    Headings,
    /// Each suite has a result of its own, below its tests and indented less.
    ParentsLast,
}

/// One kind of line that a runner prints. Its pattern can have these groups:
///
/// - `test`: the test's name. A result without it is that of the test that is running.
/// - `passed`, `failed`, `skipped`, `retried` or `flaky`: whichever matches gives the outcome. `flaky` is a pass on a
///   retry, and may capture the number of attempts.
/// - `attempt`, which counts from 1, or `retry`, which counts from 0. On an `end` line, it is the number of rounds.
/// - `duration`, in seconds unless it has units, or `millis`.
/// - `variant`: what tells tests of one name apart, such as a browser.
/// - `scope`: the package or the program that a session tests.
/// - `passes`, `failures`, `errors`, `skips` and `total`: the counts on an `end` line. `size` is a total of which the
///   line does not say how many passed.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LineSpec {
    pub(crate) pattern: String,
    pub(super) is: Kind,
    /// The outcome of every line that matches, for a pattern without a group that says it.
    pub(crate) outcome: Option<Outcome>,
    /// The name as a template of the pattern's groups. The default is the group `test`.
    name: Option<String>,
    /// True if the line may repeat the result of an earlier one, as a summary does.
    pub(super) restates: bool,
    /// True if the name is complete, and needs no scope or suites before it.
    pub(super) unscoped: bool,
    /// True if the pattern is only tried while this runner is the last that has printed a line.
    pub(super) in_session: bool,
    /// True if the name has the escapes of a JSON string.
    is_json: bool,
}

/// What a line means. A session is one execution of a runner.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// The line gives a test's outcome.
    #[default]
    Result,
    /// The line names a test whose outcome will come on a later line.
    Running,
    /// The line gives a test's duration. Without a name, it is that of the last test.
    Duration,
    /// The line names the scope of the next session.
    Scope,
    Start,
    /// The line sums up a session that ran to its end.
    End,
    /// The line says that some tests were not run.
    Stopped,
    /// The line says that the sessions in the rest of the step are retries.
    Retry,
    /// The tests on the `listed` lines after this one passed on a retry.
    FlakyList,
    /// The line names a test of that list. Lines about its attempts may follow.
    Listed,
    /// The next line only repeats a result.
    SkipNext,
    /// The line means nothing, although a later pattern would match it.
    Other,
}

/// What a line says about one attempt of a test.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Passed,
    Failed,
    Skipped,
    /// The attempt failed, and the runner tries again.
    Retried,
    /// The test passed on a retry.
    Flaky,
}

/// The values that a line's pattern has captured.
#[derive(Default)]
pub(super) struct Event {
    pub(super) name: Option<String>,
    pub(super) variant: String,
    pub(super) scope: Option<String>,
    pub(super) outcome: Option<Outcome>,
    pub(super) attempt: Option<u16>,
    pub(super) millis: Option<u32>,
    pub(super) counts: Counts,
}

/// The counts with which a session ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) passes: Option<usize>,
    /// The number of tests that passed or failed.
    pub(super) size: Option<usize>,
    pub(super) failures: usize,
}

impl Outcome {
    /// Returns how the test has ended if no later line says otherwise.
    pub(super) fn ending(self) -> TestOutcome {
        match self {
            Self::Passed | Self::Flaky => TestOutcome::Passed,
            Self::Failed | Self::Retried => TestOutcome::Failed,
            Self::Skipped => TestOutcome::Skipped,
        }
    }
}

impl LineSpec {
    /// Describes a line of a user's rule, which always has this outcome.
    pub(crate) fn of_rule(pattern: String, outcome: Outcome) -> Self {
        Self { pattern, outcome: Some(outcome), ..Self::default() }
    }

    /// Reads the groups of a line that the pattern has matched.
    pub(super) fn event(&self, runner: &Runner, groups: &Groups<'_>) -> Event {
        let mut event = Event { outcome: self.outcome, ..Event::default() };
        let (mut total, mut failures, mut skips) = (None, 0usize, 0usize);
        for (name, text) in groups.iter() {
            match name {
                "test" => event.name = Some(self.test_name(runner, groups, &text)),
                "variant" => event.variant = text.into_owned(),
                "scope" => event.scope = Some(text.into_owned()),
                "passed" => event.outcome = Some(Outcome::Passed),
                "failed" => event.outcome = Some(Outcome::Failed),
                "skipped" => event.outcome = Some(Outcome::Skipped),
                "retried" => event.outcome = Some(Outcome::Retried),
                "flaky" => (event.outcome, event.attempt) = (Some(Outcome::Flaky), text.parse().ok()),
                "attempt" => event.attempt = text.parse().ok(),
                "retry" => event.attempt = text.parse().ok().map(|retry: u16| retry.saturating_add(1)),
                "duration" => event.millis = seconds_of(&text).and_then(TestResult::millis_of),
                "millis" => {
                    event.millis = text.parse().ok().and_then(|millis: f64| TestResult::millis_of(millis / 1000.0))
                }
                "passes" => event.counts.passes = text.parse().ok(),
                "size" => event.counts.size = text.parse().ok(),
                "total" => total = text.parse::<usize>().ok(),
                "failures" | "errors" => failures = failures.saturating_add(text.parse().unwrap_or(0)),
                "skips" => skips = text.parse().unwrap_or(0),
                _ => {}
            }
        }
        let counts = &mut event.counts;
        counts.failures = failures;
        counts.passes = counts.passes.or(total.map(|total| total.saturating_sub(failures).saturating_sub(skips)));
        counts.passes = counts.passes.or((failures > 0).then_some(0));
        counts.size = counts.size.or(counts.passes.map(|passes| passes.saturating_add(failures)));
        event
    }

    fn test_name(&self, runner: &Runner, groups: &Groups<'_>, test: &str) -> String {
        let mut name = match &self.name {
            None => clean_test_name(test),
            Some(template) => clean_test_name(&groups.expand(template)),
        };
        if self.is_json && name.contains('\\') {
            name = serde_json::from_str(&format!("\"{name}\"")).unwrap_or(name);
        }
        match &runner.replace {
            Some([old, new]) if name.contains(old) => name.replace(old, new),
            Some(_) | None => name,
        }
    }
}

/// Parses a duration as runners write it, such as `0.25`, `12 ms`, `1m30s` or `< 1 ms`.
fn seconds_of(text: &str) -> Option<f64> {
    if text.starts_with('<') {
        return Some(0.0);
    }
    let is_of_number = |letter: char| letter.is_ascii_digit() || letter == '.';
    let (mut seconds, mut rest) = (0.0, text.trim());
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|letter| !is_of_number(letter)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_of_number).unwrap_or(after.len()));
        let scale = match unit.trim() {
            "" | "s" | "sec" | "seconds" => 1.0,
            "ms" => 0.001,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * scale;
        rest = after;
    }
    Some(seconds)
}
