//! `inherited`, `known` and `flaky` hold only with proof, and `is:` agrees with `explain`.

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, job_log, list, strings};

const ISSUE: &str = "https://example.org/issues/1";
const RESET: &str = "curl: (56) Recv failure: Connection reset by peer";
const UNDECLARED: &str = "gear.c:2:9: error: 'teeth' undeclared\nmake: *** [Makefile:4: gear.o] Error 1";

/// Stores a job of the repository `acme/{repo}` that ran on this day in March, and gives its id. It failed unless its
/// output is empty.
pub(crate) fn store(scratch: &Scratch, repo: usize, day: u32, flags: &str, output: &str) -> String {
    let output = if output.is_empty() { "fine".to_owned() } else { format!("{output}\n{EXIT_1}") };
    let log = job_log(&format!("2026-03-{day:02}T{:02}:{:02}", repo / 60, repo % 60), "build", &output);
    let flags = format!("--repo acme/{repo} {flags}");
    let report = scratch.ingest(log, &Vec::from_iter(flags.split_whitespace()));
    report["files"][0]["jobs"][0]["id"].as_str().unwrap().to_owned()
}

pub(crate) fn explained(scratch: &Scratch, id: &str) -> Value {
    scratch.run(&["explain", "--json", "--id", id]).expect(0).json()["runs"][0].take()
}

/// Whether the job has this verdict, on which its explanation, its failure and the filter must agree.
pub(crate) fn is(scratch: &Scratch, kind: &str, id: &str) -> bool {
    let run = explained(scratch, id);
    let in_evidence = strings(&run["jobs"][0]["verdict"]["evidence"], "kind").contains(&kind);
    assert_eq!(run["failures"][0]["verdict"]["kind"] == kind, in_evidence, "{run}");
    assert_eq!(scratch.search(&format!("is:{kind} id:{id}"))["total"] == 1, in_evidence, "{run}");
    in_evidence
}

fn not_covered(scratch: &Scratch, id: &str) -> Value {
    explained(scratch, id)["jobs"][0]["verdict"]["partial_matches"][0]["not_covered"].clone()
}

#[test]
fn a_job_inherits_only_the_faults_that_the_base_branch_has() {
    let listing = |items: &str| format!("Checking the gears\n{items}\nerror: the check failed");
    let missing = |package: &str| format!("ERROR: No matching distribution found for {package}");
    let chatter = "grinding tooth\n".repeat(30);
    let cases = [
        (UNDECLARED.to_owned(), UNDECLARED.replace("2:9", "40:1"), true),
        ("test a ... FAILED\ntest b ... FAILED".to_owned(), "test b ... FAILED".to_owned(), true),
        (
            "error: no /tmp/kqZ81x/index.js after 3s".to_owned(),
            "error: no /tmp/Pw/index.js after 1m 2s".to_owned(),
            true,
        ),
        (format!("test old ... ok\n{UNDECLARED}"), format!("Fetching springs\ntest new ... ok\n{UNDECLARED}"), true),
        ("cogs is 3 mm off\nidler is loose".to_owned(), "cogs is 4 mm off\nidler is loose".to_owned(), true),
        (UNDECLARED.to_owned(), format!("{UNDECLARED}\ngear.c:7:1: error: 'teeth' undeclared"), false),
        (UNDECLARED.to_owned(), UNDECLARED.replace("gear.c", "spring.c"), false),
        (UNDECLARED.to_owned(), format!("mesh: cannot seat the idler\n{chatter}{UNDECLARED}"), false),
        (UNDECLARED.to_owned(), format!("{UNDECLARED}\nZahnrad 7 klemmt"), false),
        (listing("idler is loose"), listing("pinion is loose"), false),
        (
            "gear 1 is loose\nfound 1 problem".to_owned(),
            "gear 1 is loose\ngear 2 is loose\nerror: 2 problems".to_owned(),
            false,
        ),
        ("FAIL case 12".to_owned(), "FAIL case 13".to_owned(), false),
        ("FAILED a.py::test_x[1] - assert 0".to_owned(), "FAILED a.py::test_x[2] - assert 0".to_owned(), false),
        (
            "FAILED a.py::x - KeyError: 'a'\nFAILED a.py::y - assert no".to_owned(),
            "FAILED a.py::x - assert no\nFAILED a.py::y - KeyError: 'a'".to_owned(),
            false,
        ),
        ("a/src/x.ts(4,2): error TS2307: No.".to_owned(), "b/src/x.ts(4,2): error TS2307: No.".to_owned(), false),
        ("error: https://example.org/a is gone".to_owned(), "error: https://example.org/b is gone".to_owned(), false),
        ("error: status was 429".to_owned(), "error: status was 500".to_owned(), false),
        ("FAILED a.py::x - assert 429 == 200".to_owned(), "FAILED a.py::x - assert 500 == 200".to_owned(), false),
        (missing("cogs==1.19"), missing("cogs==22.0"), false),
        ("Applying 01_users\nfatal: bad table".to_owned(), "Applying 02_orders\nfatal: bad table".to_owned(), false),
        ("Running the tests".to_owned(), "Running the tests".to_owned(), false),
    ];
    let scratch = Scratch::default();
    for (repo, (on_base, output, expected)) in cases.iter().enumerate() {
        // The base branch's job comes last, so the pull request's must be diagnosed again.
        let id = store(&scratch, repo, 2, "--run 2 --branch topic --base main --pr 7", output);
        assert!(!is(&scratch, "inherited", &id));
        store(&scratch, repo, 1, "--run 1 --branch main", on_base);
        assert_eq!(is(&scratch, "inherited", &id), *expected, "{on_base}\n---\n{output}");
    }
}

#[test]
fn a_partial_match_is_shown_and_an_excuse_ends_with_its_proof() {
    let scratch = Scratch::default();
    store(&scratch, 0, 1, "--run 1 --branch main", RESET);
    store(&scratch, 0, 2, "--run 2 --branch main", "test a ... FAILED");
    let same = store(&scratch, 0, 3, "--run 3 --branch fix --base main --pr 7", "test a ... FAILED");
    let worse =
        store(&scratch, 0, 4, "--run 4 --branch new --base main --pr 8", "test a ... FAILED\ntest b ... FAILED");
    assert_eq!([&same, &worse].map(|id| is(&scratch, "inherited", id)), [true, false]);
    assert_eq!(not_covered(&scratch, &worse), json!(["b"]));
    scratch.run(&["explain", "--id", "4"]).expect(0).prints(&["not inherited: ", "It does not cover: b"]);
    scratch.run(&["explain", "--id", "4", "--format", "markdown"]).expect(0).prints(&["**not inherited**"]);
    scratch.run(&["failures"]).expect(0).prints(&["The latest job also has: b"]);

    scratch.run(&["delete", "--yes", "run:2"]).expect(0);
    assert!(!is(&scratch, "inherited", &same));
    assert_eq!(not_covered(&scratch, &worse), Value::Null);
}

#[test]
fn a_known_issue_must_be_in_the_failed_step_and_cover_each_fault() {
    let scratch = Scratch::default();
    let later_step = |output: &str| format!("{RESET}\n##[group]Run make\nmake\nshell: bash\n##[endgroup]\n{output}");
    let outputs = [
        format!("{RESET}\nmake: *** [Makefile:2: fetch] Error 56"),
        later_step(UNDECLARED),
        later_step("nothing to do"),
        format!("{RESET}\n{UNDECLARED}"),
        format!("{RESET}\nmesh: cannot seat the idler"),
    ];
    let ids: Vec<String> =
        outputs.iter().enumerate().map(|(repo, output)| store(&scratch, repo, 1, "", output)).collect();
    let known = || Vec::from_iter(ids.iter().map(|id| is(&scratch, "known", id)));
    scratch.run(&["saved", "add", "resets", "connection reset by peer", "--issue", ISSUE]).expect(0);
    assert_eq!(known(), [true, false, false, false, false]);
    assert_eq!(not_covered(&scratch, &ids[3]), json!(["gear.c:2:9: error: 'teeth' undeclared"]));

    // The exit code ends every failure, and a repository names no fault.
    scratch.run(&["saved", "add", "exits", "completed with exit code 1 repo:acme/3", "--issue", ISSUE]).expect(0);
    scratch.run(&["saved", "add", "place", "repo:acme/4", "--issue", ISSUE]).expect(0).complains(&["names no fault"]);
    assert_eq!(known(), [true, false, false, false, false]);

    scratch
        .run(&["saved", "add", "teeth", "teeth undeclared", "--issue", ISSUE])
        .expect(0)
        .complains(&["teeth' undeclared"]);
    assert_eq!(known(), [true, true, false, true, false]);
    scratch.expect_totals(&[("is:failure -is:known", 2)]);

    for empty in ["", "  ", "| limit 5"] {
        scratch.run(&["saved", "add", "all", empty, "--issue", ISSUE]).expect(2).complains(&["is empty"]);
    }
    scratch.run(&["saved", "add", "all", ""]).expect(0);
    scratch.run(&["saved", "add", "any", "saved:all", "--issue", ISSUE]).expect(2).complains(&["is empty"]);
}

#[test]
fn a_known_issue_covers_a_fault_by_its_message_and_not_by_what_surrounds_it() {
    let scratch = Scratch::default();
    scratch.run(&["saved", "add", "resets", "connection reset by peer", "--issue", ISSUE]).expect(0);
    scratch.run(&["saved", "add", "login", "test:test_login", "--issue", ISSUE]).expect(0);
    let traceback =
        |exception: &str| format!("Traceback (most recent call last):\n  File \"a.py\", line 1\n{exception}");
    let chain = |last: &str| {
        let first = traceback("OSError: Connection reset by peer");
        format!("{first}\n\nDuring handling of the above exception, another exception occurred:\n\n{}", traceback(last))
    };
    let cases = [
        ("___ test_a ___\n>   fetch()\nE   OSError: Connection reset by peer".to_owned(), true),
        ("___ test_a ___\n>   fail_with('Connection reset by peer')\nE   NameError: fail_with".to_owned(), false),
        ("---- a stdout ----\nConnection reset by peer\nthread 'a' panicked at a.rs:1:1:\nno teeth".to_owned(), false),
        (chain("FetchError: gave up"), true),
        (chain("NameError: name 'retyr' is not defined"), false),
        (format!("{RESET}\nfetched 3 files\nThese files need gofmt:\ninternal/a.go"), false),
        ("FAILED t.py::test_login - assert 0".to_owned(), true),
        ("FAILED t.py::test_login_admin - assert 0".to_owned(), false),
    ];
    for (repo, (output, expected)) in cases.iter().enumerate() {
        assert_eq!(is(&scratch, "known", &store(&scratch, repo, 1, "", output)), *expected, "{output}");
    }
}

#[test]
fn a_test_or_a_signature_covers_its_own_fault() {
    let scratch = Scratch::default();
    let report =
        "_____ test_a _____\nE   KeyError: 'x'\n=== short test summary info ===\nFAILED t.py::test_a - KeyError: 'x'";
    let one = store(&scratch, 0, 1, "", report);
    let two = store(&scratch, 1, 1, "", &format!("{report}\nFAILED t.py::test_b - assert 0"));
    let signature = format!("signature:{}", explained(&scratch, &one)["failures"][0]["signature"].as_str().unwrap());
    for query in ["test:t.py::test_a", &signature] {
        scratch.run(&["saved", "add", "a", query, "--issue", ISSUE]).expect(0);
        assert_eq!([&one, &two].map(|id| is(&scratch, "known", id)), [true, false], "{query}");
        assert_eq!(not_covered(&scratch, &two), json!(["t.py::test_b: assert 0"]));
    }
    scratch.run(&["saved", "add", "b", "test:test_b", "--issue", ISSUE]).expect(0);
    assert!(is(&scratch, "known", &two));
    assert_eq!(strings(&explained(&scratch, &two)["jobs"][0]["verdict"]["evidence"], "saved"), ["a", "b"]);
}

#[test]
fn an_error_that_the_step_survived_is_a_fault_if_other_runs_lack_it() {
    let survived = format!("error: the cache is cold\n{}{RESET}", "fetching a file\n".repeat(30));
    let scratch = Scratch::default();
    scratch.run(&["saved", "add", "resets", "connection reset", "--issue", ISSUE]).expect(0);
    for (repo, earlier, expected) in [(0, survived.as_str(), true), (1, RESET, false), (2, "", false)] {
        store(&scratch, repo, 1, "--run 1", earlier);
        assert_eq!(is(&scratch, "known", &store(&scratch, repo, 2, "--run 2", &survived)), expected, "{earlier}");
    }
}

#[test]
fn a_failure_is_flaky_only_if_the_same_code_passed_later() {
    let merge = |merge: char| {
        let [head, merge] = ['a', merge].map(|digit| digit.to_string().repeat(40));
        format!(
            "Syncing repository: acme/gears\n[command]git checkout --progress --force refs/remotes/pull/7/merge\n\
             HEAD is now at 1234567 Merge {head} into {merge}\n[command]git log -1 --format=%H\n{merge}\n"
        )
    };
    let scratch = Scratch::default();
    let cases = [
        ("--run 1 --sha aaaaaaa", "--run 2 --sha aaaaaaa", true),
        ("--run 1", "--run 1 --attempt 2", true),
        ("--run 1 --sha aaaaaaa", "--run 2 --sha bbbbbbb", false),
        ("--run 1 --sha aaaaaaa --event schedule", "--run 2 --sha aaaaaaa --event push", false),
        ("--run 1 --sha aaaaaaa --pr 7", "--run 2 --sha aaaaaaa", false),
        ("--run 1 --sha aaaaaaa --event pull_request", "--run 2 --sha aaaaaaa --event pull_request", false),
        ("--run 1 --sha aaaaaaa --event workflow_run", "--run 2 --sha aaaaaaa --event workflow_run", false),
        (
            "--run 1 --sha aaaaaaa --event issue_comment",
            "--run 1 --attempt 2 --sha aaaaaaa --event issue_comment",
            true,
        ),
    ];
    for (repo, (failed, passed, expected)) in cases.into_iter().enumerate() {
        let id = store(&scratch, repo, 1, failed, UNDECLARED);
        store(&scratch, repo, 2, passed, "");
        assert_eq!(is(&scratch, "flaky", &id), expected, "{failed}; {passed}");
    }
    for (repo, later_merge, expected) in [(20, 'c', true), (21, 'd', false)] {
        let id = store(&scratch, repo, 1, "--run 1", &(merge('c') + UNDECLARED));
        let log = job_log(&format!("2026-03-02T00:{repo}"), "build", &merge(later_merge));
        scratch.ingest(log, &["--repo", &format!("acme/{repo}"), "--run", "2"]);
        assert_eq!(is(&scratch, "flaky", &id), expected, "{later_merge}");
    }
}

#[test]
fn an_earlier_pass_counts_only_for_a_lone_failure_that_a_rerun_has_cured_before() {
    let scratch = Scratch::default();
    let after_a_pass = |day: u32, output: &str| {
        store(&scratch, 0, day, &format!("--run {day} --sha {day}bbbbb"), "");
        store(&scratch, 0, day + 1, &format!("--run {} --sha {day}bbbbb", day + 1), output)
    };
    let reset = after_a_pass(10, RESET);
    let others = [after_a_pass(13, UNDECLARED), after_a_pass(16, &format!("error: the lock file is stale\n{RESET}"))];
    assert!(!is(&scratch, "flaky", &reset));

    store(&scratch, 0, 1, "--run 1 --sha aaaaaaa --job other", RESET);
    store(&scratch, 0, 2, "--run 1 --attempt 2 --sha aaaaaaa --job other", "");
    assert!(is(&scratch, "flaky", &reset));
    assert_eq!(others.map(|id| is(&scratch, "flaky", &id)), [false, false]);
    let evidence = explained(&scratch, &reset)["jobs"][0]["verdict"]["evidence"].take();
    assert!(list(&evidence)[0]["text"].as_str().unwrap().contains("cured this failure in attempt 2 of run 1"));

    let again = store(&scratch, 0, 12, "--run 12 --sha 10bbbbb", RESET);
    assert_eq!([&reset, &again].map(|id| is(&scratch, "flaky", id)), [false, false]);
}
