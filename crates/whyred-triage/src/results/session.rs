//! Collects the results of one session, which is one execution of a test runner.

use foldhash::HashMap;
use whyred_model::{Passes, TestOutcome, TestResult, TestResults};

use super::runner::{Counts, Event, Kind, LineSpec, Nesting, Outcome, Runner};

/// A session that is being read from a log.
#[derive(Default)]
pub(super) struct OpenSession {
    pub(super) runner: usize,
    pub(super) scope: Option<String>,
    /// The test whose outcome is still to come.
    pub(super) running: Option<String>,
    pub(super) is_in_flaky_list: bool,
    pub(super) follows_retry_notice: bool,
    pub(super) was_stopped: bool,
    /// The counts of the `end` line, once that has come.
    pub(super) counts: Option<Counts>,
    /// The number of rounds in which the runner retried its failed tests, counting the first.
    pub(super) rounds: Option<u16>,
    tests: Vec<OpenTest>,
    /// The position in `tests` of the test with each name and variant. Of namesakes it is one that failed, or else the latest.
    positions: HashMap<(String, String), usize>,
    /// The number of lines that named a pass.
    passes_named: usize,
}

/// A test for which more lines may come.
struct OpenTest {
    result: TestResult,
    /// True if its last line said that it is tried again.
    awaits_retry: bool,
    is_unscoped: bool,
    indent: usize,
}

/// A session that has been read, or a test report.
pub(super) struct Session {
    /// The index of the runner. All reports have the same.
    pub(super) runner: usize,
    pub(super) results: TestResults,
    /// The number of tests that passed or failed, whether or not they are named.
    pub(super) size: usize,
    /// The number of failures that the runner has counted, or else 0.
    pub(super) failures: usize,
    /// True if the runner has stated the size.
    pub(super) has_counts: bool,
    /// The index of the step that ran it.
    pub(super) step: usize,
    pub(super) step_has_passed: bool,
    pub(super) follows_retry_notice: bool,
    pub(super) precision: Precision,
}

/// How fully a session names its tests. The most precise comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precision {
    Full,
    /// The names are repeated from another runner, and may be shortened.
    Restated,
    /// The names lack their scope.
    Unscoped,
}

impl OpenSession {
    pub(super) fn new(runner: usize, follows_retry_notice: bool) -> Self {
        Self { runner, follows_retry_notice, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// Adds the line of a result, which is indented by `indent`.
    pub(super) fn add(&mut self, runner: &Runner, spec: &LineSpec, name: String, event: Event, indent: usize) {
        let Some(outcome) = event.outcome else { return };
        if runner.nesting == Nesting::ParentsLast && self.close_suite(&name, outcome, indent) {
            return;
        }
        self.passes_named += usize::from(outcome.ending() == TestOutcome::Passed);
        let key = (name, event.variant);
        let is_same_test = |&position: &usize| !runner.namesakes || spec.restates || self.tests[position].awaits_retry;
        let position = self.positions.get(&key).copied().filter(is_same_test);
        let least_attempts = event.attempt.unwrap_or(if outcome == Outcome::Flaky { 2 } else { 1 });
        let Some(position) = position else {
            let result = TestResult {
                name: key.0.clone(),
                outcome: outcome.ending(),
                attempts: least_attempts,
                millis: event.millis,
            };
            let is_outranked =
                |&earlier: &usize| self.tests[earlier].result.has_failed() && outcome != Outcome::Retried;
            if !self.positions.get(&key).is_some_and(is_outranked) {
                self.positions.insert(key, self.tests.len());
            }
            self.tests.push(OpenTest {
                result,
                awaits_retry: outcome == Outcome::Retried,
                is_unscoped: spec.unscoped,
                indent,
            });
            return;
        };
        let OpenTest { result, awaits_retry, .. } = &mut self.tests[position];
        let is_next_attempt = match event.attempt {
            Some(attempt) => attempt > result.attempts,
            None if outcome == Outcome::Flaky => result.has_failed(),
            None => {
                !(spec.restates && outcome == Outcome::Retried)
                    && (*awaits_retry || (runner.retries && result.has_failed()))
            }
        };
        if is_next_attempt {
            result.attempts = least_attempts.max(result.attempts.saturating_add(1));
            (result.outcome, result.millis) = (outcome.ending(), event.millis);
            *awaits_retry = outcome == Outcome::Retried;
        } else if spec.restates && event.attempt.is_none() && result.passed_on_retry() {
            // The line repeats the first attempt.
        } else if outcome != Outcome::Retried && event.attempt.is_none_or(|attempt| attempt == result.attempts) {
            result.outcome = result.outcome.min(outcome.ending());
            result.millis = result.millis.or(event.millis);
        }
    }

    /// Gives a duration to the test of this name, or else to the last test.
    pub(super) fn set_duration(&mut self, Event { name, variant, millis, .. }: Event) {
        let position = match name {
            Some(name) => self.positions.get(&(name, variant)).copied(),
            None => self.tests.len().checked_sub(1),
        };
        if let Some(position) = position {
            let result = &mut self.tests[position].result;
            result.millis = result.millis.or(millis);
        }
    }

    /// Puts a suite's name before those of the tests that are indented further than its result. Returns true if there
    /// were any, and the suite needs no result of its own.
    fn close_suite(&mut self, suite: &str, outcome: Outcome, indent: usize) -> bool {
        let first = self.tests.iter().rposition(|test| test.indent <= indent).map_or(0, |sibling| sibling + 1);
        let members = &mut self.tests[first..];
        for test in members.iter_mut() {
            (test.indent, test.result.name) = (indent, format!("{suite} {}", test.result.name));
        }
        let fails_alone = outcome == Outcome::Failed && !members.iter().any(|test| test.result.has_failed());
        !members.is_empty() && !fails_alone
    }

    /// Ends the session. Returns None if it shows nothing.
    pub(super) fn finish(self, runner: &Runner, step: usize, step_has_passed: bool) -> Option<Session> {
        if self.counts.is_none() && (runner.needs_end || (self.is_empty() && !self.was_stopped)) {
            return None;
        }
        let passes = self.passes(runner);
        let scope = self.scope.zip(runner.scope_separator.as_ref());
        let lacks_scope = self.tests.iter().any(|test| !test.is_unscoped);
        let mut results = Vec::with_capacity(self.tests.len());
        for OpenTest { mut result, awaits_retry, is_unscoped, .. } in self.tests {
            if let Some((scope, separator)) = scope.as_ref().filter(|_| !is_unscoped) {
                result.name = [scope, *separator, &result.name].map(String::as_str).concat();
            }
            // A runner that names only failures is silent about the attempt that passed.
            let was_left_out = awaits_retry || (result.has_failed() && self.rounds > Some(result.attempts));
            if was_left_out && self.counts.is_some() && !self.was_stopped {
                (result.outcome, result.attempts) = (TestOutcome::Passed, result.attempts.saturating_add(1));
            }
            results.push(result);
        }
        let named = results.iter().filter(|result| result.outcome != TestOutcome::Skipped).count();
        let precision = match (&runner.scope_separator, scope) {
            _ if runner.restates => Precision::Restated,
            (Some(_), None) if lacks_scope => Precision::Unscoped,
            _ => Precision::Full,
        };
        Some(Session {
            runner: self.runner,
            size: self.counts.and_then(|counts| counts.size).unwrap_or(named),
            failures: self.counts.map_or(0, |counts| counts.failures),
            has_counts: self.counts.is_some_and(|counts| counts.size.is_some()),
            results: TestResults::new(results, passes),
            step,
            step_has_passed,
            follows_retry_notice: self.follows_retry_notice,
            precision,
        })
    }

    /// Works out whether the session names all its passes, by the counts that it ends with.
    fn passes(&self, runner: &Runner) -> Passes {
        let are_all_named = match self.counts.unwrap_or_default() {
            Counts { passes: Some(passes), .. } => self.passes_named >= passes,
            Counts { size: Some(size), .. } if self.passes_named == 0 => self.tests.len() >= size,
            Counts { .. } => self.passes_named > 0,
        };
        let has_no_end_line = runner.lines.iter().all(|line| line.is != Kind::End);
        if are_all_named {
            Passes::Named
        } else if !self.was_stopped && (self.counts.is_some() || has_no_end_line) {
            Passes::Unnamed
        } else {
            Passes::CutShort
        }
    }
}
