//! Reads the output of real test runners. `fixtures/runners/README.md` has the commands and the runners' own counts.

use std::collections::BTreeMap;

use serde_json::Value;
use whyred_tests::Scratch;

use crate::samples::list;

/// The tests that passed, failed and were skipped, and those of the first that needed a retry.
type Counts = [usize; 4];

fn fixture(name: &str) -> String {
    format!("{}/fixtures/runners/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Stores each list of files as one job, and returns the results of each job.
fn results<const N: usize>(jobs: [&[&str]; N]) -> [Vec<Value>; N] {
    let scratch = Scratch::embedded();
    for (number, files) in jobs.iter().enumerate() {
        for file in *files {
            let number = number.to_string();
            scratch
                .run(&[
                    "ingest",
                    &fixture(file),
                    "--repo",
                    "acme/shop",
                    "--job",
                    &number,
                    "--run",
                    &number,
                    "--conclusion",
                    "failure",
                ])
                .expect(0);
        }
    }
    let rows = scratch.search("| tests");
    std::array::from_fn(|number| {
        list(&rows["rows"]).iter().filter(|row| row["job"] == *number.to_string()).cloned().collect()
    })
}

fn counts(rows: &[Value]) -> Counts {
    let with = |conclusion: &'static str| rows.iter().filter(move |row| row["conclusion"] == conclusion);
    [
        with("success").count(),
        with("failure").count(),
        with("skipped").count(),
        with("success").filter(|row| row["attempts"] != 1).count(),
    ]
}

fn outcomes(rows: &[Value]) -> BTreeMap<&str, &str> {
    rows.iter().map(|row| (row["name"].as_str().unwrap(), row["conclusion"].as_str().unwrap())).collect()
}

/// Some reports show a test that passed on a retry as a plain pass, so their last count is given apart.
#[track_caller]
fn expect_agreement(log: &str, reports: &[&str], wanted: Counts, retries_in_report: usize) {
    let [of_log, of_report, of_both] = results([&[log], reports, &[&[log], reports].concat()]);
    assert_eq!(counts(&of_log), wanted, "{log}");
    assert_eq!(counts(&of_report), [wanted[0], wanted[1], wanted[2], retries_in_report], "{reports:?}");
    assert_eq!(outcomes(&of_log), outcomes(&of_report), "{log}");
    assert_eq!((counts(&of_both), outcomes(&of_both)), (wanted, outcomes(&of_log)), "{log} with its report");
}

#[test]
fn pytest() {
    expect_agreement("pytest/verbose.log", &["pytest/report.xml"], [7, 2, 1, 1], 1);
    expect_agreement("pytest/xdist.log", &["pytest/xdist.xml"], [7, 2, 1, 1], 1);
    expect_agreement("pytest/outcomes.log", &["pytest/outcomes.xml"], [2, 3, 1, 0], 0);
    expect_agreement("pytest/timeout-signal.log", &["pytest/timeout-signal.xml"], [2, 1, 0, 0], 0);
}

#[test]
fn go_test() {
    expect_agreement("go/verbose.log", &["go/report.xml"], [10, 3, 1, 1], 1);
    expect_agreement("go/verbose.log", &["go/report.json"], [10, 3, 1, 1], 1);
}

#[test]
fn jest_and_its_kin() {
    expect_agreement("jest/verbose.log", &["jest/report.xml"], [7, 2, 1, 1], 0);
    expect_agreement("vitest/verbose.log", &["vitest/report.xml"], [7, 2, 1, 1], 0);
    expect_agreement("node/verbose.log", &["node/report.xml"], [6, 3, 1, 0], 0);
    expect_agreement("node/verbose.log", &["node/report.tap"], [6, 3, 1, 0], 0);
}

#[test]
fn maven() {
    let reports = ["Cart", "Parse", "Store"].map(|class| format!("maven/TEST-com.example.{class}Test.xml"));
    expect_agreement("maven/verbose.log", &reports.each_ref().map(String::as_str), [7, 2, 1, 1], 1);
}

#[test]
fn ctest_and_meson() {
    expect_agreement("ctest/verbose.log", &["ctest/report.xml"], [6, 2, 1, 1], 0);
    expect_agreement("ctest/retry.log", &["ctest/retry.xml"], [6, 2, 1, 1], 0);
    expect_agreement("ctest/outcomes.log", &["ctest/outcomes.xml"], [0, 3, 1, 0], 0);
    expect_agreement("meson/verbose.log", &["meson/report.xml"], [4, 3, 1, 0], 0);
}

#[test]
fn dotnet_in_five_languages() {
    for language in ["", "-de", "-fr", "-ja", "-zh-Hans"] {
        expect_agreement(
            &format!("dotnet/verbose{language}.log"),
            &[&format!("dotnet/report{language}.trx")],
            [5, 3, 1, 0],
            0,
        );
    }
}

#[test]
fn nextest_leaves_skipped_tests_out_of_its_report() {
    expect_agreement("nextest/retry.log", &["nextest/report.xml"], [6, 2, 0, 1], 1);
    assert_eq!(counts(&results([&["nextest/verbose.log"]])[0]), [6, 2, 1, 1]);
}

#[test]
fn the_report_of_cargo_test_lacks_its_crates_and_takes_them_from_the_log() {
    let (log, report) = ("cargo/verbose.log", "cargo/report.xml");
    let [of_log, of_report, of_both] = results([&[log], &[report], &[log, report]]);
    assert_eq!((counts(&of_log), counts(&of_report)), ([6, 3, 1, 0], [6, 3, 0, 0]));
    assert_eq!(outcomes(&of_both), outcomes(&of_log));

    let scratch = Scratch::default();
    let retried = format!("$ cargo test || cargo test\n{}", std::fs::read_to_string(fixture(log)).unwrap());
    scratch.ingest(retried, &["--conclusion", "failure"]);
    assert_eq!(counts(list(&scratch.search("| tests")["rows"])), [7, 2, 1, 1]);
}

#[test]
fn other_logs_give_their_runners_counts() {
    let wanted: [(&str, Counts); 14] = [
        ("bats/default.log", [4, 3, 1, 0]),
        ("bazel/verbose.log", [5, 2, 1, 1]),
        ("bazel/cached.log", [7, 0, 1, 0]),
        ("go/go-test.json", [9, 4, 1, 0]),
        ("go/gotestsum-testname.log", [10, 3, 1, 1]),
        ("googletest/default.log", [5, 3, 1, 0]),
        ("lit/verbose.log", [6, 2, 2, 1]),
        ("maven/retry.log", [1, 2, 0, 1]),
        ("mocha/default.log", [6, 3, 0, 0]),
        ("phpunit/report.xml", [5, 3, 1, 0]),
        ("prove/verbose.log", [5, 3, 1, 0]),
        ("pytest/last-failed.log", [7, 2, 1, 1]),
        ("pytest/timeout-thread.log", [1, 1, 0, 0]),
        ("unittest/verbose.log", [3, 4, 2, 0]),
    ];
    let found = results(wanted.each_ref().map(|(log, _)| std::slice::from_ref(log)));
    for ((log, wanted), rows) in wanted.iter().zip(found) {
        assert_eq!(counts(&rows), *wanted, "{log}");
    }
}

#[test]
fn a_quiet_log_names_its_failures_as_a_verbose_one_does() {
    for runner in ["pytest", "go", "cargo", "nextest", "jest", "maven", "ctest", "vitest", "dotnet", "lit", "unittest"]
    {
        let [quiet, verbose] = results([&[&format!("{runner}/default.log")], &[&format!("{runner}/verbose.log")]]);
        assert!(counts(&quiet)[1] > 0, "{runner}");
        assert!(outcomes(&quiet).keys().all(|name| outcomes(&verbose).contains_key(name)), "{runner}");
    }
}

#[test]
fn a_test_that_passed_on_a_retry_is_neither_listed_nor_the_title() {
    let scratch = Scratch::default();
    for log in ["pytest", "go", "nextest", "jest", "maven", "ctest", "vitest", "bazel", "lit"]
        .map(|runner| format!("{runner}/verbose.log"))
    {
        let explained = scratch.run(&["explain", "--json", "--conclusion", "failure", &fixture(&log)]).json();
        let job = &explained["runs"][0]["jobs"][0];
        let said = format!("{} {}", job["failed_tests"], job["failure_title"]).to_lowercase();
        assert!(said.contains("lookup") && !said.contains("flaky") && !said.contains("first try"), "{log}: {said}");
    }
}
