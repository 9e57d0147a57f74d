//! `explain` on files: excerpts, failures, causes and their three forms of output.

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, GH_VIEW, gh_rows, job_log, list, saved_on_windows, strings};

const START: &str = "2026-03-03T14:05";
const CANCELLED: &str = "##[error]The operation was canceled.";
const UNDECLARED: &str = "src/gear.c:12:9: error: 'teeth' undeclared";

fn explain(input: impl AsRef<[u8]>, flags: &[&str]) -> Value {
    Scratch::default().pipe(input, &[&["explain", "-", "--json"], flags].concat()).expect(0).json()["runs"][0].take()
}

/// One run as `gh run view --log` prints it, from each job's name and output.
fn run(jobs: &[(&str, &str)]) -> String {
    let job = |(minute, (name, output)): (usize, &(&str, &str))| {
        gh_rows(START, name, output).replacen(".0000000Z", &format!(".{minute:07}Z"), 1)
    };
    jobs.iter().enumerate().map(job).collect()
}

fn failing(output: &str) -> String {
    format!("{output}\n{EXIT_1}")
}

/// A run page, from each annotation's job and message.
fn page(annotations: &[(&str, &str)]) -> String {
    let entries: String = annotations.iter().map(|(job, message)| format!("{job}\n{message}\n")).collect();
    format!("Annotations\n{} errors\n{entries}", annotations.len())
}

fn job<'a>(run: &'a Value, name: &str) -> &'a Value {
    list(&run["jobs"]).iter().find(|job| job["job"] == name).unwrap_or_else(|| panic!("no job {name} in {run}"))
}

fn quoted(job: &Value) -> Vec<&str> {
    strings(&job["excerpt"], "text")
}

#[test]
fn the_excerpt_is_the_failed_steps_block_and_no_echoed_script() {
    let log = job_log(
        START,
        "build",
        &failing(&format!("cc -c gear.c\n{UNDECLARED}\n   12 | teeth++;\n      | ^~~~~\nmake: *** [all] Error 1")),
    )
    .replace("\x1b[36;1mmake test", "\x1b[36;1mecho 'fatal error: out of memory'");
    let scratch = Scratch::default();
    let run = scratch.pipe(&log, &["explain", "-", "--json"]).expect(0).json()["runs"][0].take();
    assert_eq!(quoted(&run["jobs"][0]), [UNDECLARED, "   12 | teeth++;", "      | ^~~~~", EXIT_1]);
    assert_eq!((&run["jobs"][0]["excerpt"][0]["line"], &run["jobs"][0]["step"]), (&json!(8), &json!("Run make test")));
    assert_eq!((&run["failures"][0]["class"], &run["failures"][0]["title"]), (&json!("compile"), &json!(UNDECLARED)));
    assert!(!scratch.path("data").exists() && !scratch.path("home").exists());
    assert_eq!(explain(saved_on_windows(&log), &[])["failures"][0]["signature"], run["failures"][0]["signature"]);
}

#[test]
fn lines_that_a_passing_sibling_prints_are_no_evidence() {
    let noise = |port: u16| format!("curl: (7) Failed to connect to localhost port {port}");
    let red = failing(&format!("the ratio is invalid\n{}", noise(4001)));
    assert_eq!(explain(run(&[("test (a)", &red)]), &[])["failures"][0]["class"], "network");
    let run = explain(run(&[("test (a)", &red), ("test (b)", &noise(4002))]), &[]);
    assert_eq!(quoted(job(&run, "test (a)")), ["the ratio is invalid", EXIT_1]);
}

#[test]
fn other_systems_logs_are_cut_at_their_own_markers() {
    for (start, failure, end) in [
        ("travis_time:start:1\r$ make", "The command \"make\" exited with 2.", "Done. Your build exited with 1."),
        ("[ws] $ /bin/sh -xe x.sh", "Build step 'Execute shell' marked build as failure", "Finished: FAILURE"),
        ("section_start:1:step_script\r", "section_start:2:after_script\r", "ERROR: Job failed: exit code 1"),
        ("##[section]Starting: Build", "##[error]Bash exited with code '2'.", "##[section]Finishing: Job"),
    ] {
        let log = format!("fatal: no tags\n{start}\ngears: error: no teeth\n{failure}\nfatal: cannot upload\n{end}\n");
        assert_eq!(explain(&log, &[])["failures"][0]["title"], "gears: error: no teeth", "{log}");
    }
    assert_eq!(explain(format!("{UNDECLARED}\nFinished: SUCCESS\n"), &[])["summary"], "Nothing failed: 1 job passed");
}

#[test]
fn with_nothing_telling_it_says_so() {
    let green = explain(run(&[("a", "0 errors"), ("b", "all good")]), &[]);
    assert_eq!((&green["summary"], &green["failures"]), (&json!("Nothing failed: 2 jobs passed"), &json!([])));
    assert_eq!(explain("step one\nstep two\n", &[])["failures"], json!([]));
    for (log, title) in
        [("", "the log is empty"), ("step one\ntest error_path ... ok\n", "nothing in the log says why")]
    {
        let run = explain(log, &["--conclusion", "failure"]);
        assert_eq!((&run["failures"][0]["title"], &run["failures"][0]["generic"]), (&json!(title), &json!(true)));
        assert_eq!(run["jobs"][0]["excerpt"], json!([]));
    }
    Scratch::default().pipe("", &["explain", "-"]).expect(0).prints(&["log is empty"]);
}

#[test]
fn generic_failures_group_by_exit_code_and_name_its_meaning() {
    let exit = |code: i64| format!("Process completed with exit code {code}.");
    let codes = [("a", exit(139)), ("b", exit(137)), ("c", exit(139)), ("d", exit(-1_073_741_819)), ("e", exit(3))];
    let run = explain(page(&codes.each_ref().map(|(job, message)| (*job, message.as_str()))), &[]);
    assert_eq!(strings(&run["failures"], "class"), ["crash", "memory", "crash", "unknown"]);
    for (failure, meaning) in list(&run["failures"]).iter().zip(["SIGSEGV", "memory", "0xC0000005", "exit code 3"]) {
        assert!(failure["generic"] == true && failure["title"].as_str().unwrap().contains(meaning), "{failure}");
    }
    assert_eq!(list(&run["failures"][0]["jobs"]).len(), 2);
}

#[test]
fn cancelled_jobs_fold_under_the_job_that_their_key_names() {
    let long = |last: &str| format!("big (alpha, beta, gamma, delta, {last})");
    let exit = "Process completed with exit code 1.";
    let run = explain(
        page(&[
            ("unit (3.9)", exit),
            ("unit (3.10)", exit),
            ("unit (3.11)", "The job was canceled because \"_3_9\" failed."),
            ("docs (3.9)", exit),
            ("docs (3.11)", "The strategy configuration was canceled because \"docs._3_9\" failed"),
            (&long("one"), exit),
            (&long("two"), exit),
            (&long("six"), "The job was canceled because \"alpha_beta_gamma_delta__2\" failed."),
            ("lone (a)", "The job was canceled because \"b\" failed."),
            ("Run on linux", exit),
            ("Run on macos", "The job was canceled because \"linux_gcc\" failed."),
        ]),
        &[],
    );
    for (victim, culprit) in
        [("unit (3.11)", "unit (3.9)"), ("docs (3.11)", "docs (3.9)"), ("Run on macos", "Run on linux")]
    {
        let cause = &job(&run, victim)["cause"];
        assert_eq!((&cause["kind"], &cause["job"]), (&json!("fail_fast"), &job(&run, culprit)["id"]), "{victim}");
    }
    let ambiguous = &job(&run, &long("six"))["cause"];
    assert_eq!(ambiguous["job"], Value::Null);
    assert_eq!(ambiguous["candidates"], json!([job(&run, &long("one"))["id"], job(&run, &long("two"))["id"]]));
    assert_eq!(
        (&job(&run, "lone (a)")["cause"]["job"], &job(&run, "unit (3.9)")["cause"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(run["summary"], "6 jobs failed; 5 were cancelled because of them");
}

#[test]
fn notices_give_the_other_causes() {
    for (message, cause, failures) in [
        ("Canceling since a higher priority waiting request for ci-main exists", "superseded", vec![]),
        ("The run was canceled by @octocat.", "user", vec![]),
        ("The operation was canceled.", "unknown", vec![]),
        ("The job has exceeded the maximum execution time of 6h0m0s", "timeout", vec!["timeout"]),
        ("The self-hosted runner: box-7 lost communication with the server. Verify it.", "runner_lost", vec!["runner"]),
        ("Pipeline failed. Failing jobs: test", "upstream", vec![]),
    ] {
        let run = explain(page(&[("a", message)]), &[]);
        assert_eq!((&run["jobs"][0]["cause"]["kind"], strings(&run["failures"], "class")), (&json!(cause), failures));
    }
    assert!(!list(&explain(GH_VIEW, &[])["failures"]).is_empty());
}

#[test]
fn without_notices_only_a_sibling_that_failed_is_blamed() {
    let blamed = explain(run(&[("test (a)", &failing(UNDECLARED)), ("test (b)", CANCELLED), ("docs", CANCELLED)]), &[]);
    let cause = &job(&blamed, "test (b)")["cause"];
    assert_eq!((&cause["job"], &cause["inferred"]), (&job(&blamed, "test (a)")["id"], &json!(true)));
    assert_eq!(job(&blamed, "docs")["cause"]["kind"], "unknown");

    let marked = format!("##[error]{UNDECLARED}");
    let tolerant = explain(run(&[("test (a)", &marked), ("test (b)", CANCELLED)]), &[]);
    assert_eq!(job(&tolerant, "test (b)")["cause"]["kind"], "unknown");
    assert_eq!(strings(&job(&tolerant, "test (a)")["tolerated"], "text"), [marked]);
}

#[test]
fn a_gate_job_is_no_failure_of_its_own() {
    let gate = gh_rows("2026-03-03T14:09", "done", &failing("❌ Tests failed"))
        .replace("^[[36;1mmake test", "^[[36;1mif [ \"failure\" != \"success\" ]; then");
    let run = explain(run(&[("test", &failing(UNDECLARED))]) + &gate, &[]);
    let cause = &job(&run, "done")["cause"];
    assert_eq!((&cause["kind"], &cause["job"]), (&json!("upstream"), &job(&run, "test")["id"]));
    assert_eq!(strings(&run["failures"], "title"), [UNDECLARED]);
}

#[test]
fn a_job_that_is_told_a_result_and_breaks_by_itself_is_no_gate() {
    let told = |output: &str| {
        gh_rows(START, "notify", &failing(output)).replace("^[[36;1mmake test", "^[[36;1mSTATUS=failure")
    };
    let cause = |output: &str| explain(told(output), &[])["jobs"][0]["cause"]["kind"].take();
    assert_eq!(cause("error: the webhook's address is empty"), Value::Null);
    assert_eq!(cause("curl: (6) Could not resolve host: example.org\nfailed"), Value::Null);
    assert_eq!(cause("error: a required job has failed"), "upstream");
    Scratch::default()
        .pipe(told("error: a required job has failed"), &["explain", "-"])
        .prints(&["Gate", "a required job"]);
}

#[test]
fn only_in_is_the_smallest_set_that_separates() {
    let only_in = |failed: &[&str], passed: &[&str], cancelled: &[&str]| {
        let red = failing(UNDECLARED);
        let outputs = [(failed, red.as_str()), (passed, "fine"), (cancelled, CANCELLED)];
        let jobs: Vec<_> =
            outputs.iter().flat_map(|(names, output)| names.iter().map(|name| (*name, *output))).collect();
        explain(run(&jobs), &[])["failures"][0]["only_in"].take()
    };
    let one = |axis: &str, values: &[&str]| json!({ "axis": axis, "values": values });
    assert_eq!(only_in(&["t (a, x)", "t (b, x)"], &["t (a, y)", "t (b, y)"], &[]), json!([one("2", &["x"])]));
    assert_eq!(only_in(&["t (a, x)"], &["t (a, y)", "t (b, x)"], &[]), json!([one("1", &["a"]), one("2", &["x"])]));
    assert_eq!(only_in(&["t (a, x)", "t (b, x)"], &["t (c, y)"], &[]), json!([one("2", &["x"])]));
    assert_eq!(only_in(&["t (a, x)"], &["t (b, y)"], &["t (a, y)"]), json!([one("1", &["a"])]));
    assert_eq!(only_in(&["t (a, x)"], &["other (b, y)"], &["t (b, y)"]), json!([]));
    assert_eq!(only_in(&["t (a, x)", "docs"], &["t (b, x)"], &[]), json!([one("1", &["a"])]));
    assert_eq!(only_in(&["t (a, x)", "t (b, y)"], &["t (a, y)"], &[]), json!([]));
    assert_eq!(
        only_in(&["linux arm", "unit mac arm"], &["linux x86", "mac x86", "docs"], &[]),
        json!([one("job", &["arm"])])
    );
}

#[test]
fn the_text_and_the_markdown_keep_a_logs_text_as_text() {
    let hostile = "error: <img src=x> ``` @octocat [a](b) \x07bell";
    let input = run(&[("t (a`)", &failing(hostile)), ("t (b)", "fine"), ("t (c)", CANCELLED)]);
    let scratch = Scratch::default();
    let text = scratch.pipe(&input, &["explain", "-"]).expect(0);
    text.prints(&[
        "1 job failed; 1 was cancelled because of it",
        "Only where value 1 is a`",
        "cancelled t (c)",
        "7 │ error:",
        "␇bell",
    ]);
    let shown = hostile.replace('\x07', "␇");
    scratch.pipe(&input, &["explain", "-", "--format", "markdown"]).expect(0).prints(&[
        &format!("### 1. ```` {shown} ````\n"),
        "- `` t (a`) ``: failure, exit 1\n",
        &format!("\n````text\n{shown}\nError: Process completed with exit code 1.\n````\n"),
    ]);
}

#[test]
fn one_bad_file_is_named_and_the_others_are_explained() {
    let scratch = Scratch::default();
    scratch.write("a.log", job_log(START, "a", &failing(UNDECLARED))).write("b.png", b"\x89PNG\r\n");
    scratch
        .run(&["explain", "a.log", "b.png", "c.log"])
        .expect(2)
        .complains(&["b.png: it is binary", "c.log"])
        .prints(&[UNDECLARED]);
    scratch.run(&["explain", "--id", "7"]).expect(2).complains(&["no run or job `7`"]);
    scratch.run(&["explain", "a.log", "--pr", "x"]).expect(2).complains(&["--pr"]);
}
