//! Stored failures: verdicts, known issues, the filters on them, rankings and the user's rules.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, job_log, list, strings};

const LINK: &str = "/usr/bin/ld: undefined reference to `spin'";
const DISK: &str = "cp: No space left on device";
const NOISE: &str = "curl: (6) Could not resolve host: cache.example.org";
const ISSUE: &str = "https://example.org/issues/1";

/// A run of one job: its number, which is also its day in March, its flags, and its output if it failed.
type Run = (u32, &'static str, Option<&'static str>);

const HISTORY: [Run; 10] = [
    (1, "--branch main --sha a111111", None),
    (2, "--branch main --sha b222222", Some(LINK)),
    (3, "--branch main --sha c333333", Some(LINK)),
    (4, "--branch fix --base main --pr 7 --sha d444444", Some(LINK)),
    (5, "--branch main --sha e555555", Some(DISK)),
    (6, "--branch main --sha e555555", None),
    (7, "--branch fix --base main --pr 7 --sha f666666", Some(LINK)),
    (8, "--branch main --sha 0777777", Some("bye")),
    (9, "--branch main --sha 0888888", Some("bye")),
    (20, "--branch main --sha b222222", None),
];

fn ingest(scratch: &Scratch, (run, flags, fault): Run) {
    let output = fault.map_or_else(|| NOISE.to_owned(), |fault| format!("{fault}\n{NOISE}\n{EXIT_1}"));
    let flags = format!("--repo example/gears --run {run} {flags}");
    scratch
        .ingest(job_log(&format!("2026-03-{run:02}T10:00"), "build", &output), &flags.split(' ').collect::<Vec<_>>());
}

fn history() -> Scratch {
    let scratch = Scratch::default();
    HISTORY.into_iter().for_each(|run| ingest(&scratch, run));
    scratch
}

fn explain(scratch: &Scratch, run: u32) -> Value {
    scratch.run(&["explain", "--json", "--id", &run.to_string()]).expect(0).json()["runs"][0].take()
}

fn runs(scratch: &Scratch, query: &str) -> String {
    strings(&scratch.search(&format!("{query} | sort created"))["hits"], "run").join(" ")
}

#[test]
fn verdicts_follow_the_history_and_name_their_evidence() {
    let scratch = history();
    for (query, expected) in [
        ("is:new", "2 5"),
        ("is:recurring", "3 4 7"),
        ("is:inherited", "4"),
        ("is:flaky", "5"),
        ("is:known", ""),
        ("is:Flaky,success", "1 5 6 20"),
        ("is:failure -is:new -is:recurring", "8 9"),
        ("class:link,DISK", "2 3 4 5 7"),
        ("error:\"undefined reference\"", "2 3 4 7"),
        ("error:cache.example.org", ""),
    ] {
        assert_eq!(runs(&scratch, query), expected, "{query}");
    }
    let verdict = |run| explain(&scratch, run)["failures"][0]["verdict"].take();
    let id = |run: u32| scratch.hit(&format!("run:{run}"))["id"].take();
    assert_eq!(
        [2, 3, 4, 5, 9].map(|run| verdict(run)["kind"].take()),
        ["new", "recurring", "inherited", "flaky", "unknown"]
    );
    assert_eq!(strings(&verdict(5)["evidence"], "kind"), ["flaky", "new"]);
    assert_eq!((&verdict(4)["evidence"][0]["job"], &verdict(5)["evidence"][0]["job"]), (&id(3), &id(6)));
    let third = verdict(3);
    assert_eq!((&third["last_green"]["sha"], &third["first_red"]["sha"]), (&json!("a111111"), &json!("b222222")));
    assert_eq!(
        (&third["first_seen"], &third["last_seen"]),
        (&json!("2026-03-02T10:00:00Z"), &json!("2026-03-07T10:00:00Z"))
    );
    scratch
        .run(&["explain", "--id", "3"])
        .expect(0)
        .prints(&["recurring: seen in 1 earlier run", "Last green a111111"]);
}

#[test]
fn the_order_of_ingestion_changes_no_explanation() {
    let everything = |scratch: &Scratch| HISTORY.map(|(run, ..)| explain(scratch, run));
    let expected = everything(&history());
    let mut rng = fastrand::Rng::with_seed(3);
    let mut order = HISTORY;
    // At first no passing log is there to discount the noise.
    order.sort_by_key(|(.., fault)| fault.is_none());
    for _ in 0..3 {
        let scratch = Scratch::default();
        order.into_iter().for_each(|run| ingest(&scratch, run));
        assert_eq!(everything(&scratch), expected, "{order:?}");
        rng.shuffle(&mut order);
    }
}

#[test]
fn a_log_that_turns_out_to_have_failed_stops_discounting() {
    let scratch = Scratch::default();
    ingest(&scratch, (1, "--branch main", None));
    ingest(&scratch, (2, "--branch main", Some("bye")));
    assert_eq!(runs(&scratch, "class:network"), "");
    ingest(&scratch, (1, "--branch main --conclusion failure", None));
    assert_eq!(runs(&scratch, "class:network"), "1 2");
}

#[test]
fn a_job_whose_only_error_was_discounted_gets_it_back() {
    let scratch = Scratch::default();
    ingest(&scratch, (1, "--branch main", None));
    scratch.ingest(NOISE, &["--repo", "example/gears", "--run", "2", "--job", "build"]);
    assert_eq!(runs(&scratch, "run:2 class:network"), "");
    ingest(&scratch, (1, "--branch main --conclusion failure", None));
    assert_eq!(runs(&scratch, "run:2 class:network"), "2");
}

#[test]
fn the_first_red_commit_may_have_failed_in_another_way() {
    let scratch = Scratch::default();
    ingest(&scratch, (1, "--branch main --sha a111111", None));
    ingest(&scratch, (2, "--branch main --sha b222222", Some(DISK)));
    ingest(&scratch, (3, "--branch main --sha c333333", Some("test a ... FAILED")));
    scratch
        .run(&["explain", "--id", "3"])
        .expect(0)
        .prints(&["first red b222222 (2026-03-02), where it failed in another way"]);
}

#[test]
fn missing_facts_give_no_verdict() {
    let scratch = Scratch::default();
    let red = format!("{LINK}\n{EXIT_1}");
    let jobs = [
        ("build", red.as_str(), "--sha a111111"),
        ("build", "fine", "--sha a111111"),
        ("build", &red, "--sha a111111"),
        ("build", &red, "--repo a/b --sha a111111 --workflow ci --matrix os=linux"),
        ("build", "fine", "--repo a/b --sha a111111 --workflow ci --matrix os=mac"),
        ("build", "fine", "--repo a/b --sha a111111 --workflow nightly --matrix os=linux"),
        ("build", "##[error]The operation was canceled.", "--repo a/b --sha b222222"),
        ("build", "fine", "--repo a/b --sha b222222"),
    ];
    for (minute, (name, output, flags)) in jobs.into_iter().enumerate() {
        scratch
            .ingest(job_log(&format!("2026-03-03T10:0{minute}"), name, output), &flags.split(' ').collect::<Vec<_>>());
    }
    scratch.expect_totals(&[("is:failure", 3), ("is:flaky,new,recurring,inherited", 0)]);
}

#[test]
fn a_known_issue_applies_at_once_and_hides_nothing() {
    let scratch = history();
    ingest(
        &scratch,
        (
            10,
            "--branch main",
            Some("/usr/bin/ld: undefined reference to `spin'\n/usr/bin/ld: undefined reference to `turn'"),
        ),
    );
    let saved =
        scratch.run(&["saved", "add", "spin", "\"to `spin'\"", "--issue", ISSUE, "--remedy", "Link it"]).expect(0);
    assert_eq!((saved.stderr.as_str(), runs(&scratch, "is:known").as_str()), ("", "2 3 4 7"));
    assert_eq!(runs(&scratch, "is:known is:new"), "2");
    let evidence = |run| explain(&scratch, run)["failures"][0]["verdict"]["evidence"][0].take();
    assert_eq!(
        (&evidence(2)["issue"], &evidence(2)["remedy"], &evidence(2)["not_covered"]),
        (&json!(ISSUE), &json!("Link it"), &Value::Null)
    );
    let partial_match = explain(&scratch, 10)["failures"][0]["verdict"]["partial_matches"][0].take();
    assert_eq!(partial_match["not_covered"], json!(["/usr/bin/ld: undefined reference to `turn'"]));
    scratch.run(&["explain", "--id", "10"]).expect(0).prints(&["not known", ISSUE, "→ Link it", "It does not cover"]);

    scratch
        .run(&["saved", "add", "dns", "resolve host", "--issue", ISSUE])
        .expect(0)
        .complains(&["3 of its 11 matches are passing"]);
    assert_eq!(runs(&scratch, "is:known is:success"), "");
    assert_eq!(scratch.run(&["saved", "add", "plain", "resolve host"]).expect(0).stderr, "");
    scratch.run(&["saved", "add", "loop", "is:known", "--issue", ISSUE]).expect(2).complains(&["cycle"]);
    for name in ["spin", "dns"] {
        scratch.run(&["saved", "rm", name]).expect(0);
    }
    assert_eq!(runs(&scratch, "is:known"), "");
}

#[test]
fn failed_tests_are_found_and_counted() {
    let scratch = Scratch::default();
    let many: String = (0..40).map(|index| format!("test gear::case_{index} ... FAILED\n")).collect();
    scratch.ingest(format!("test gear::fine ... ok\n{many}"), &["--run", "1", "--conclusion", "failure"]);
    scratch.ingest("test gear::case_39 ... FAILED\nFAILED tests/test_gear.py::test_ratio[a b] - assert 0\n", &[]);
    scratch.expect_totals(&[("test:CASE_39", 2), ("test:\"ratio[a b]\"", 1), ("test:fine", 0), ("error:case_38", 1)]);
    assert_eq!(scratch.hit("test:case_38")["matches"][0]["text"], "gear::case_38");
    let groups = scratch.search("| count by test")["groups"].take();
    assert_eq!(
        (list(&groups).len(), &groups[0]["key"]["test"], &groups[0]["count"]),
        (41, &json!("gear::case_39"), &json!(2))
    );
    let job = explain(&scratch, 1)["jobs"][0].take();
    assert_eq!(
        (&job["failed_test_count"], list(&job["failed_tests"]).len(), list(&job["excerpt"]).len()),
        (&json!(40), 10, 30)
    );
}

#[test]
fn failures_are_ranked_by_runs_on_the_command_line_and_over_http() {
    let scratch = history();
    let local = scratch.run(&["failures", "--json", "-branch:none"]).expect(0).json();
    let ranked: Vec<Value> =
        list(&local["failures"]).iter().map(|failure| json!([failure["class"], failure["runs"]])).collect();
    assert_eq!(json!(ranked), json!([["link", 4], ["test", 1], ["test", 1], ["disk", 1]]));
    let signature = local["failures"][0]["signature"].as_str().unwrap();
    assert_eq!(runs(&scratch, &format!("signature:{signature}")), "2 3 4 7");
    scratch.run(&["failures", "pr:7"]).expect(0).prints(&["2 runs  /usr/bin/ld: undefined", signature, "1 failure"]);
    scratch.run(&["failures", "| count"]).expect(2).complains(&["no stage but `| limit`"]);

    let third = explain(&scratch, 3);
    let daemon = scratch.serve(&[]);
    assert_eq!(daemon.get("failures?q=-branch:none"), local);
    assert_eq!(list(&daemon.get(&format!("failures/{signature}"))["jobs"]).len(), 4);
    for id in [&third["run_id"], &third["jobs"][0]["id"]] {
        assert_eq!(daemon.get(&format!("runs/{}/explain", id.as_str().unwrap()))["runs"][0], third);
    }
    assert_eq!(["failures/0", "runs/99/explain"].map(|path| daemon.call(Method::GET, path, "").0), [404; 2]);
    daemon.post("ingest?repo=other/repo&run=3&conclusion=failure", DISK);
    assert_eq!(daemon.get("search?q=class:disk")["total"], 2);
    scratch.run(&["explain", "--id", "3"]).expect(2).complains(&["2 runs go by `3`", "other/repo"]);
}

#[test]
fn the_users_rules_apply_to_old_jobs_after_a_reindex() {
    let scratch = history();
    let rules = "[[rules]]\nname = 'bye'\npattern = '^bye$'\nclass = 'Runner'\ntitle = 'it said $0'\nexample = 'bye'\n\n\
                 [[rules]]\nname = 'quiet-disk'\npattern = '^cp: '\nrole = 'noise'\n";
    scratch.write("rules.toml", rules);
    let with_rules = |arguments: &[&str]| scratch.run(&[arguments, &["--config", "rules.toml"]].concat()).expect(0);
    with_rules(&["explain", "--id", "9"]).complains(&["7 jobs", "whyred reindex"]);
    with_rules(&["reindex"]).prints(&["10 jobs"]);
    assert_eq!(
        with_rules(&["explain", "--id", "9"]).prints(&["1. it said bye", "class runner", "recurring"]).stderr,
        ""
    );
    assert_eq!((runs(&scratch, "class:disk").as_str(), runs(&scratch, "sha:a111111").as_str()), ("", "1"));

    for (broken, complaint) in [
        ("pattern = '('", "not a valid regex"),
        ("pattern = 'x*'", "even an empty line"),
        ("pattern = 'x'\nexample = 'y'", "no line of its example"),
        ("pattern = 'x'\nclass = 'odd'", "compile, link"),
        ("pattern = 'x'\npriority = 101", "0 to 100"),
        ("pattern = '(x)'\ntitle = '$1 $$5 $teeth'", "`$teeth`"),
        ("patern = 'x'", "patern"),
    ] {
        scratch.write("bad.toml", format!("[[rules]]\nname = 'mine'\n{broken}\n"));
        scratch.run(&["status", "--config", "bad.toml"]).expect(2).complains(&["bad.toml", complaint]);
    }
}
