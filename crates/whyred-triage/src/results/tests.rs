//! Tests of reading results from small made-up logs. `tests/fixtures/runners` has the output of real runners.

use whyred_model::{JobId, Log, Record};

use super::*;
use crate::{Related, examine};

/// Writes each result as its outcome, its attempts if there were several, its name and its duration.
fn read(conclusion: Conclusion, log: &str) -> (Vec<String>, Passes) {
    let mut record = Record::default();
    record.stated.conclusion = Some(conclusion);
    record.log.insert(Log::default()).lines = log.lines().count() as u64;
    let Ok(found) =
        examine(&Rules::default(), &Job::merge(JobId(1), Vec::new(), &[&record]), &log, &Related::default());
    let written = |result: &TestResult| {
        let attempts = if result.attempts > 1 { format!("×{}", result.attempts) } else { String::new() };
        let millis = result.millis.map(|millis| format!(" {millis}ms")).unwrap_or_default();
        format!("{:?}{attempts} {}{millis}", result.outcome, result.name)
    };
    (found.tests.all().iter().map(written).collect(), found.tests.passes)
}

#[track_caller]
fn expect(log: &str, results: &[&str], passes: Passes) {
    assert_eq!(read(Conclusion::Failure, log), (results.iter().map(|&text| text.to_owned()).collect(), passes));
}

#[test]
fn every_pattern_has_only_groups_that_are_read() {
    let known = "test class suite variant scope passed failed skipped retried flaky attempt retry duration millis \
        passes failures errors skips total size";
    for (runner, pattern) in RunnerTable::new(Vec::new()).patterns() {
        for group in pattern.regex().capture_names().flatten() {
            assert!(known.split(' ').any(|name| name == group), "{runner}: {group}");
        }
    }
}

#[test]
fn xcodebuild() {
    let log = "Test Suite 'All tests' started at 2026-03-03 10:00:00.000
Test Case '-[ShopTests.CartTests testTotal]' started.
/w/CartTests.swift:9: error: -[ShopTests.CartTests testTotal] : XCTAssertEqual failed: (\"41\") is not equal to (\"42\")
Test Case '-[ShopTests.CartTests testTotal]' failed (0.012 seconds).
Test Case '-[ShopTests.CartTests testFlaky]' failed (0.100 seconds).
Test Case '-[ShopTests.CartTests testFlaky]' passed (0.200 seconds).
Test case 'CartTests.testEmpty()' passed on 'Clone 1 of iPhone 16 - Shop (4242)' (0.003 seconds)
** TEST FAILED **";
    expect(
        log,
        &["Passed CartTests.testEmpty 3ms", "Passed×2 CartTests.testFlaky 200ms", "Failed CartTests.testTotal 12ms"],
        Passes::Named,
    );
}

#[test]
fn cypress() {
    let log = "  Running:  cart.cy.js                                   (1 of 1)

  cart
    ✓ adds an item (310ms)
    (Attempt 1 of 3) pays
    ✓ pays (900ms)
    1) shows the total

  2 passing (4s)
  1 failing

  1) cart
       shows the total:
     AssertionError: Timed out retrying after 4000ms: expected 41 to equal 42
      at Context.eval (webpack:///./cypress/e2e/cart.cy.js:9:4)";
    let (results, _) = read(Conclusion::Failure, log);
    assert_eq!(results, ["Passed cart adds an item 310ms", "Passed×2 cart pays 900ms", "Failed cart shows the total"]);
}

#[test]
fn flutter() {
    let log = "00:00 +0: loading /w/test/cart_test.dart
00:01 +0: cart adds an item
00:01 +1: cart shows the total
00:01 +1 -1: cart shows the total [E]
  Expected: <42>
    Actual: <41>
00:02 +1 -1: Some tests failed.";
    expect(log, &["Passed cart adds an item", "Failed cart shows the total"], Passes::Named);
}

#[test]
fn playwright() {
    let log = "Running 2 tests using 1 worker

  ✓  1 [chromium] › cart.spec.ts:3:5 › cart › adds (1.2s)
  ✘  2 [chromium] › cart.spec.ts:9:5 › cart › pays (2.0s)
  ✓  3 [chromium] › cart.spec.ts:9:5 › cart › pays (retry #1) (800ms)

  1 flaky
    [chromium] › cart.spec.ts:9:5 › cart › pays ──────
  1 passed (5.1s)";
    let (results, _) = read(Conclusion::Success, log);
    assert_eq!(results, ["Passed cart.spec.ts > cart > adds 1200ms", "Passed×2 cart.spec.ts > cart > pays 800ms"]);
}

const SESSION: &str =
    "=== test session starts ===\nt.py::test_a PASSED\nt.py::test_b OUTCOME\n=== 1 passed in 0.1s ===\n";

#[test]
fn a_pass_in_a_second_environment_is_no_retry() {
    let log = SESSION.replace("OUTCOME", "FAILED") + &SESSION.replace("OUTCOME", "PASSED");
    expect(&log, &["Passed t.py::test_a", "Failed t.py::test_b"], Passes::Named);
    expect(&format!("$ pytest || pytest\n{log}"), &["Passed t.py::test_a", "Passed×2 t.py::test_b"], Passes::Named);
}

#[test]
fn passes_are_only_implied_if_the_tests_ran_to_an_end_and_their_failures_are_named() {
    let failed = "=== test session starts ===\nt.py .F.\nFAILED t.py::test_b - assert 1 == 2\n";
    expect(&format!("{failed}=== 1 failed, 2 passed in 0.1s ==="), &["Failed t.py::test_b"], Passes::Unnamed);
    let stopped = format!("{failed}!!! stopping after 1 failures !!!\n=== 1 failed, 1 passed in 0.1s ===");
    expect(&stopped, &["Failed t.py::test_b"], Passes::CutShort);
    expect("=== test session starts ===\nt.py .F.\n=== 1 failed, 2 passed in 0.1s ===", &[], Passes::CutShort);
}

#[test]
fn a_checklist_is_no_test_run() {
    assert_eq!(
        read(Conclusion::Success, "  ✓ Built the site\n  ✔ Uploaded 3 files\nok then"),
        (Vec::new(), Passes::Named)
    );
}
