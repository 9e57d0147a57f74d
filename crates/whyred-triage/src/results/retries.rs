//! Joins the sessions of a job, and decides which of them retry the failures of earlier ones.
//!
//! A job can also run its tests twice to try two configurations, as tox does. A pass in the second then excuses no
//! failure in the first. So a later pass only counts as a retry if something shows that it is one.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use whyred_model::{Passes, TestOutcome, TestResult};

use super::session::Session;

/// The result of a test over all sessions so far.
pub(super) struct Joined {
    pub(super) result: TestResult,
    /// True if it has failed, but only in steps that passed all the same.
    pub(super) is_tolerated: bool,
}

/// The failure of a test that no retry has made good so far.
#[derive(Clone, Copy)]
struct OpenFailure {
    runner: usize,
    step: usize,
    /// The size of the session in which it first failed.
    session_size: usize,
}

/// The open failures by the positions of their tests.
type OpenFailures = IndexMap<usize, OpenFailure, RandomState>;

/// Returns one result for each test of these sessions, which are in the order of time.
pub(super) fn join(sessions: Vec<Session>) -> Vec<Joined> {
    let mut tests: Vec<Joined> = Vec::new();
    let mut positions: foldhash::HashMap<String, usize> = Default::default();
    let mut failures = OpenFailures::default();
    let last = sessions.len().saturating_sub(1);
    for (number, mut session) in sessions.into_iter().enumerate() {
        let known = Vec::from_iter(session.results.all().iter().map(|result| positions.get(&result.name).copied()));
        let reruns_failures = runs_only_failures(&session, &known, &failures);
        let results = std::mem::take(&mut session.results);
        let is_retry_of = |failure: &OpenFailure| {
            let is_announced =
                failure.step == session.step && (session.follows_retry_notice || session.step_has_passed);
            failure.runner == session.runner && (reruns_failures || is_announced)
        };
        let mut passed = Vec::new();
        if results.passes == Passes::Unnamed && session.has_counts {
            // The tests that this session ran again and does not name have passed.
            let was_run = |failure: &OpenFailure| {
                let is_whole_rerun = session.follows_retry_notice && session.size == failure.session_size;
                is_retry_of(failure) && (reruns_failures || is_whole_rerun)
            };
            let named: foldhash::HashSet<usize> = known.iter().flatten().copied().collect();
            let unnamed = failures.iter().filter(|&(position, failure)| was_run(failure) && !named.contains(position));
            passed.extend(unnamed.map(|(&position, _)| position));
        }
        for position in passed {
            let result = &mut tests[position].result;
            (result.outcome, result.attempts) = (TestOutcome::Passed, result.attempts.saturating_add(1));
            failures.swap_remove(&position);
        }
        for (result, position) in results.into_vec().into_iter().zip(known) {
            let has_failed = result.has_failed();
            let position = match position {
                Some(position) => {
                    let is_retry = failures.get(&position).is_some_and(is_retry_of);
                    add_later(&mut tests[position].result, result, is_retry);
                    position
                }
                None => {
                    if number < last {
                        positions.insert(result.name.clone(), tests.len());
                    }
                    tests.push(Joined { result, is_tolerated: true });
                    tests.len() - 1
                }
            };
            tests[position].is_tolerated &= !has_failed || session.step_has_passed;
            if !tests[position].result.has_failed() {
                failures.swap_remove(&position);
            } else if has_failed {
                let failure = OpenFailure { runner: session.runner, step: session.step, session_size: session.size };
                failures.entry(position).or_insert(failure);
            }
        }
    }
    tests
}

/// Returns true if a session ran nothing but tests that had failed in a larger one. `known` has the position of each of
/// its tests that has come up before.
fn runs_only_failures(session: &Session, known: &[Option<usize>], failures: &OpenFailures) -> bool {
    let is_earlier_failure =
        |failure: &OpenFailure| failure.runner == session.runner && session.size < failure.session_size;
    let results = session.results.all();
    let mut ran = results.iter().zip(known).filter(|(result, _)| result.outcome != TestOutcome::Skipped).peekable();
    let names_any = ran.peek().is_some();
    if failures.is_empty()
        || !ran
            .all(|(_, position)| position.and_then(|position| failures.get(&position)).is_some_and(is_earlier_failure))
    {
        return false;
    } else if session.results.passes == Passes::Named || !session.has_counts {
        return names_any;
    }
    // Nothing but its size shows which tests the session ran.
    let has_notice = names_any || session.follows_retry_notice || session.step_has_passed;
    has_notice && session.size == failures.values().filter(|failure| is_earlier_failure(failure)).count()
}

/// Adds a later result of a test to its earlier one.
fn add_later(earlier: &mut TestResult, later: TestResult, is_retry: bool) {
    if is_retry && later.outcome != TestOutcome::Skipped {
        *earlier = TestResult { attempts: earlier.attempts.saturating_add(later.attempts), ..later };
    } else if (later.outcome, earlier.attempts) < (earlier.outcome, later.attempts) {
        *earlier = later;
    }
}
