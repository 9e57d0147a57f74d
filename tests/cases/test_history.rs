//! The history of tests: `whyred tests`, the stage `tests`, `rate by test`, explanations and pages.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::{list, strings};

/// The log of `pytest -v`. Each test has one letter: `.` passed, `F` failed, `R` passed on a retry, `s` was skipped.
fn verbose(tests: &[(&str, char)]) -> String {
    let mut log = "=== test session starts ===\n".to_owned();
    for (name, outcome) in tests {
        let words = match outcome {
            '.' => &["PASSED"][..],
            'F' => &["FAILED"],
            'R' => &["RERUN", "PASSED"],
            _ => &["SKIPPED"],
        };
        log.extend(words.iter().map(|word| format!("t.py::{name} {word}\n")));
    }
    log + &summary(tests)
}

/// The log of plain `pytest`, which names only the tests that failed.
fn quiet(tests: &[(&str, char)]) -> String {
    format!(
        "=== test session starts ===\nt.py {}\n{}",
        String::from_iter(tests.iter().map(|(_, outcome)| outcome)),
        summary(tests)
    )
}

fn summary(tests: &[(&str, char)]) -> String {
    let failed = Vec::from_iter(tests.iter().filter(|(_, outcome)| *outcome == 'F'));
    let passed = tests.iter().filter(|(_, outcome)| ".R".contains(*outcome)).count();
    let lines = String::from_iter(failed.iter().map(|(name, _)| format!("FAILED t.py::{name} - assert 41 == 42\n")));
    format!("{lines}=== {} failed, {passed} passed in 0.10s ===\n", failed.len()).replace("0 failed, ", "")
}

/// Stores a log as the job `unit` of the run on this day of March.
fn store(scratch: &Scratch, day: usize, log: &str, flags: &[&str]) -> String {
    let conclusion = if log.contains("FAILED") { "failure" } else { "success" };
    let (run, time, sha) = (day.to_string(), format!("2026-03-{day:02}T10:00:00Z"), format!("abcde{day:02}"));
    let mut all = flags.to_vec();
    for pair in [
        ["--repo", "acme/shop"],
        ["--job", "unit"],
        ["--run", &run],
        ["--time", &time],
        ["--sha", &sha],
        ["--branch", "main"],
        ["--conclusion", conclusion],
    ] {
        all.extend(pair.into_iter().filter(|_| !flags.contains(&pair[0])));
    }
    scratch.ingest(log, &all)["files"][0]["jobs"][0]["id"].as_str().unwrap().to_owned()
}

/// Stores a run for each letter of the tests' outcomes.
fn history(scratch: &Scratch, log: fn(&[(&str, char)]) -> String, tests: &[(&str, &str)], flags: &[&str]) {
    for day in 0..tests[0].1.len() {
        let outcomes = Vec::from_iter(tests.iter().map(|(name, outcomes)| (*name, outcomes.as_bytes()[day] as char)));
        store(scratch, day + 1, &log(&outcomes), flags);
    }
}

fn ranked(scratch: &Scratch, arguments: &[&str]) -> Value {
    scratch.run(&[&["tests", "--json"], arguments].concat()).expect(0).json()
}

/// Writes these members of each test in a line.
fn table(reply: &Value, members: &[&str]) -> Vec<String> {
    let line =
        |test: &Value| Vec::from_iter(members.iter().map(|member| test[member].to_string())).join(" ").replace('"', "");
    list(&reply["tests"]).iter().map(line).collect()
}

const SHOP: [(&str, &str); 6] = [
    ("test_broken", "....FFFF"),
    ("test_flaky", ".F..F.F."),
    ("test_fixed", "FF......"),
    ("test_retried", "..R....."),
    ("test_healthy", "..ss...."),
    ("test_never", "ssssssss"),
];

fn shop() -> Scratch {
    let scratch = Scratch::default();
    history(&scratch, verbose, &SHOP, &[]);
    scratch
}

#[test]
fn tests_are_ranked_with_their_counts_and_states() {
    let scratch = shop();
    let reply = ranked(&scratch, &[]);
    let wanted = [
        "t.py::test_broken 8 4 0 1 broken false 2026-03-05T10:00:00Z 2026-03-08T10:00:00Z",
        "t.py::test_flaky 8 3 0 6 flaky false 2026-03-02T10:00:00Z 2026-03-07T10:00:00Z",
        "t.py::test_fixed 8 2 0 1 fixed false 2026-03-01T10:00:00Z 2026-03-02T10:00:00Z",
        "t.py::test_retried 8 0 1 0 flaky false null null",
        "t.py::test_healthy 6 0 0 0 passing false null null",
    ];
    assert_eq!(
        table(
            &reply,
            &["name", "ran", "failed", "passed_on_retry", "flips", "state", "estimated", "first_failed", "last_failed"]
        ),
        wanted
    );
    let names = |arguments: &[&str]| {
        (
            table(&ranked(&scratch, arguments), &["name"]).join(" ").replace("t.py::test_", ""),
            ranked(&scratch, arguments)["total"].clone(),
        )
    };
    assert_eq!(names(&["--state", "flaky"]), ("flaky retried".to_owned(), json!(2)));
    assert_eq!(names(&["--state", "passing"]), ("healthy".to_owned(), json!(1)));
    assert_eq!(names(&["--sort", "flips", "-n", "1"]), ("flaky".to_owned(), json!(5)));
    assert_eq!(names(&["--name", "FIX"]), ("fixed".to_owned(), json!(1)));
    assert_eq!(table(&ranked(&scratch, &["created:2026-03-07..2026-03-08", "-n", "1"]), &["ran", "failed"]), ["2 2"]);
    scratch.run(&["tests"]).expect(0).prints(&["broken  t.py::test_broken", "failed 4 of 8 runs", "5 tests"]);
    scratch
        .run(&["tests", "--format", "csv"])
        .expect(0)
        .prints(&[r#""t.py::test_flaky","acme/shop","flaky",8,3,0,6,"false""#]);
    scratch.run(&["tests", "| count"]).expect(2).complains(&["| tests"]);

    let daemon = scratch.serve(&[]);
    assert_eq!((daemon.get("tests"), ranked(&scratch, &[])), (reply.clone(), reply));
}

#[test]
fn passes_that_a_log_leaves_out_are_estimated_from_the_jobs_of_that_name() {
    let scratch = Scratch::default();
    history(&scratch, quiet, &[("test_flaky", ".F..F."), ("test_other", "......")], &[]);
    store(&scratch, 7, "error: could not install\n", &["--conclusion", "failure"]);
    store(&scratch, 8, &quiet(&[("test_docs", '.')]), &["--job", "docs"]);
    store(&scratch, 1, "built\n", &["--job", "build"]);
    assert_eq!(table(&ranked(&scratch, &[]), &["name", "ran", "failed", "estimated"]), ["t.py::test_flaky 6 2 true"]);
    let rate = scratch.search("is:failure | rate by test | where test ~ flaky");
    assert_eq!((&rate["groups"][0]["count"], &rate["groups"][0]["of"]), (&json!(2), &json!(6)));
    assert!(rate["warnings"].to_string().contains("estimated"));
    assert!(scratch.search("| tests")["warnings"].to_string().contains("leave out tests that passed"));
}

#[test]
fn failures_that_are_confined_to_a_matrix_value_say_so() {
    let scratch = Scratch::default();
    history(&scratch, verbose, &[("test_mac", "..FFF"), ("test_once", ".F...")], &["--matrix", "os=macos"]);
    history(&scratch, verbose, &[("test_mac", "....."), ("test_once", ".....")], &["--matrix", "os=linux"]);
    let wanted = ["t.py::test_mac broken 10 [{axis:os,values:[macos]}]", "t.py::test_once fixed 10 []"];
    assert_eq!(table(&ranked(&scratch, &[]), &["name", "state", "ran", "only_in"]), wanted);
    let rates = scratch.search("is:failure | rate by test, matrix.os | where test ~ mac");
    assert_eq!(table(&json!({"tests": rates["groups"]}), &["count", "of"]), ["3 5"]);
}

#[test]
fn neither_a_pull_request_nor_a_late_rerun_changes_the_state_on_the_main_branch() {
    let scratch = Scratch::default();
    history(&scratch, verbose, &[("test_broken", "..FFF"), ("test_sound", ".....")], &[]);
    for day in [6, 7, 8] {
        let flags = ["--branch", "topic", "--base", "main", "--pr", &day.to_string()];
        store(&scratch, day, &verbose(&[("test_broken", '.'), ("test_sound", 'F')]), &flags);
    }
    store(
        &scratch,
        9,
        &verbose(&[("test_broken", '.'), ("test_sound", '.')]),
        &["--run", "2", "--attempt", "2", "--sha", "abcde02"],
    );
    assert_eq!(
        table(&ranked(&scratch, &[]), &["name", "state"]),
        ["t.py::test_broken broken", "t.py::test_sound passing"]
    );
}

#[test]
fn a_test_of_one_name_in_two_repositories_is_two_tests() {
    let scratch = Scratch::default();
    history(&scratch, verbose, &[("test_a", "FF")], &[]);
    history(&scratch, verbose, &[("test_a", "...")], &["--repo", "acme/mill"]);
    assert_eq!(table(&ranked(&scratch, &[]), &["repo", "ran", "state"]), ["acme/shop 2 broken", "acme/mill 3 passing"]);
}

#[test]
fn the_stage_gives_a_row_for_each_result() {
    let scratch = shop();
    assert_eq!(scratch.search("| tests | count")["count"], 48);
    let retried = scratch.search("| tests | where attempts > 1");
    assert_eq!(
        table(&json!({"tests": retried["rows"]}), &["name", "conclusion", "run", "job", "job_conclusion"]),
        ["t.py::test_retried success 3 unit success"]
    );
    let failures = scratch.search("| tests | where conclusion = failure | count by name");
    assert_eq!(table(&json!({"tests": failures["groups"]}), &["count", "jobs"]), ["4 4", "3 3", "2 2"]);
    scratch.run(&["search", "run:1 | tests"]).expect(0).prints(&["t.py::test_fixed", "6 tests from 1 job"]);
    scratch
        .run(&["search", "--format", "csv", "run:3 | tests"])
        .expect(0)
        .prints(&[r#""duration","attempts","job_id""#, r#""t.py::test_retried","success","",2,"#]);

    let daemon = scratch.serve(&[]);
    let (mut names, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = daemon.get(&format!("search?q=%7C+tests&limit=5&cursor={cursor}"));
        names.extend(table(&json!({"tests": page["rows"]}), &["run", "name"]));
        let Some(next) = page["next"].as_str() else { break };
        cursor = next.to_owned();
    }
    assert_eq!(names, table(&json!({"tests": scratch.search("| tests")["rows"]}), &["run", "name"]));
}

#[test]
fn an_explanation_gives_each_record_on_the_base_branch_and_starts_with_what_never_failed() {
    let scratch = shop();
    let log = verbose(&[("test_broken", 'F'), ("test_flaky", 'F'), ("test_healthy", 'F'), ("test_new", 'F')]);
    let id = store(&scratch, 9, &log, &["--branch", "topic", "--base", "main", "--pr", "7"]);
    let explained = scratch.run(&["explain", "--json", "--id", &id]).json();
    let job = &explained["runs"][0]["jobs"][0];
    let order = ["t.py::test_healthy", "t.py::test_new", "t.py::test_flaky", "t.py::test_broken"];
    assert_eq!((strings(&job["test_records"], "name"), &job["failed_tests"]), (order.to_vec(), &json!(order)));
    scratch.run(&["explain", "--id", &id]).prints(&[
        "t.py::test_healthy: never failed in its last 6 runs on main",
        "t.py::test_new: has not run on main",
        "t.py::test_flaky: failed 3 of its last 8 runs on main",
    ]);
    scratch
        .run(&["explain", "--id", &id, "--format", "markdown"])
        .prints(&["`t.py::test_broken`: failed 4 of its last 8 runs on `main`"]);
}

#[test]
fn a_rule_can_name_passes_and_stored_logs_gain_them() {
    let scratch = Scratch::default();
    store(&scratch, 1, "CHECK gears: good\nCHECK belts: good\n", &[]);
    store(&scratch, 2, "CHECK gears: good\nCHECK belts: FAILED\n", &[]);
    let rules = "[[rules]]\nname = 'check/good'\noutcome = 'passed'\npattern = '^CHECK (?<test>\\w+): good'\n\
        [[rules]]\nname = 'check/bad'\nclass = 'test'\npattern = '^CHECK (?<test>\\w+): FAILED'\n";
    scratch.write("whyred.toml", rules).run(&["--config", "whyred.toml", "reindex"]).expect(0);
    assert_eq!(
        table(&ranked(&scratch, &["--config", "whyred.toml"]), &["name", "ran", "failed", "estimated"]),
        ["belts 2 1 false", "gears 2 0 false"]
    );
}

#[test]
fn the_pages_list_tests_and_show_one_with_links_into_its_logs() {
    let scratch = shop();
    let id = store(&scratch, 9, &verbose(&[("test_flaky", 'F'), ("test_x[<b>&]", '.')]), &[]);
    let daemon = scratch.serve(&[]);
    let page = |path: &str| {
        let reply = daemon.request(Method::GET, path).send().unwrap();
        (reply.status().as_u16(), reply.text().unwrap())
    };
    let (status, list) = page("/tests?sort=&state=&name=");
    assert!(
        status == 200
            && list.contains("6 tests")
            && list.contains("/tests/history?name=t.py%3A%3Atest_flaky")
            && !list.contains("<b>&"),
        "{list}"
    );
    let (status, one) = page("/tests/history?name=t.py::test_flaky&q=repo:acme/shop");
    assert_eq!(status, 200);
    for text in ["failed 4 of 9 runs", "abcde09", "assert 41 == 42", "4 jobs", &format!("/jobs/{id}?lines=")] {
        assert!(one.contains(text), "{text}: {one}");
    }
    assert_eq!(
        [page("/tests/history?name=other").0, page("/tests?q=%7C+count").0, page("/?q=%7C+tests").0],
        [404, 400, 200]
    );
}

#[test]
fn another_job_of_the_same_commit_does_not_make_a_test_flaky() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    let failed = "FAILED t.py::test_a - assert 1 == 2\n===== 1 failed, 9 passed in 1.00s =====\n";
    for (repo, jobs) in [("named", ["&job=unit", "&job=docs"]), ("unnamed", ["", ""])] {
        let facts = format!("ingest?repo=acme/{repo}&branch=main&sha=abcdef1");
        daemon.post(&format!("{facts}{}&run=1&conclusion=failure&time=2026-03-01", jobs[0]), failed);
        daemon
            .post(&format!("{facts}{}&run=2&conclusion=success&time=2026-03-02", jobs[1]), "== 7 passed in 1.00s ==\n");
    }
    while daemon.get("tests")["partial"] == true {}
    let named = &daemon.get("tests?q=repo:acme/named")["tests"][0];
    assert!(named["ran"] == 1 && named["state"] == "broken", "{named}");
    assert_eq!(daemon.get("tests?q=repo:acme/unnamed")["tests"][0]["state"], "fixed");
}

#[test]
fn a_notice_of_jest_is_no_test() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    for notice in [" Cannot log after tests are done.", " process.exit called with \"1\"", "Validation Warning:"] {
        let log = format!("  ● {notice}\n    at a.js:3\n\n  ● adds\n\n    off by one\n\nTests: 1 failed, 1 total\n");
        daemon.post("ingest?conclusion=failure", log);
    }
    while daemon.get("tests")["partial"] == true {}
    let reply = daemon.get("tests");
    assert!(reply["total"] == 1 && reply["tests"][0]["name"] == "adds" && reply["tests"][0]["failed"] == 3, "{reply}");
}

#[test]
fn messages_are_told_apart_where_a_title_only_names_the_test() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    for (run, message) in ["Which is: 3.49", "Value of: is_oiled()", "Which is: 3.48"].iter().enumerate() {
        let log = format!(
            "[ RUN      ] Gear.Ratio\ngear_test.cpp:27: Failure\n  {message}\n[  FAILED  ] Gear.Ratio (2 ms)\n"
        );
        daemon.post(&format!("ingest?job=unit&run={run}&conclusion=failure&time=2026-03-0{}", run + 1), log);
    }
    while daemon.get("tests")["partial"] == true {}
    let page = daemon.request(Method::GET, "/tests/history?name=Gear.Ratio").send().unwrap().text().unwrap();
    let has = |message: &str| page.contains(&format!("gear_test.cpp:27: Failure {message}"));
    assert!(has("Which is: 3.48") && has("Value of: is_oiled()") && !has("Which is: 3.49"), "{page}");
}

#[test]
fn the_counts_hold_while_jobs_arrive() {
    let scratch = Scratch::default();
    let daemon = scratch.serve(&[]);
    let send =
        |run: usize| daemon.post(&format!("ingest?job=unit&run={run}&conclusion=success"), verbose(&[("test_a", '.')]));
    send(0);
    std::thread::scope(|scope| {
        scope.spawn(|| (1..20).for_each(|run| _ = send(run)));
        for _ in 0..20 {
            let before = daemon.get("search")["total"].as_u64();
            let reply = daemon.get("tests");
            assert!(reply["tests"][0]["ran"].as_u64() >= before && reply["tests"][0]["estimated"] == false, "{reply}");
        }
    });
    assert_eq!(daemon.get("tests")["tests"][0]["ran"], 20);
}
