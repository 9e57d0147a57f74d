//! `whyred diff` and its route: the lines that differ, and what is said when there is nothing to compare with.

use serde_json::json;
use whyred_tests::Scratch;

use crate::sample_runs::{Run, TEST_FAILURE, id_of, sha, stored};
use crate::samples::{gzipped, list, long_log, saved_on_windows, strings};

const PASSED: &str = "Started on Mon, 02 Mar 2026 in /tmp/build-k2xw9fz1
[1/2] Building gear.o
[2/2] Building spring.o
Receiving objects:  12% (120/1000)
Copying the licence
java.io.IOException: this one is expected
\tat org.junit.Runner.run(Runner.java:12)
\tat org.junit.Main.main(Main.java:5)
Ran 12 checks in 3.5 s, with 0 problems
";
const FAILED: &str = "Started on Tue, 07 Apr 2026 in /tmp/build-qq81mzpa
[1/2] Building spring.o
[2/2] Building gear.o
Receiving objects:  89% (890/1000), 24.01 MiB | 24.01 MiB/s
java.lang.IllegalStateException: no gears
\tat org.junit.Runner.run(Runner.java:12)
\tat org.junit.Main.main(Main.java:5)

Ran 13 checks in 4.25 s, with 1 problems
";

#[test]
fn noise_is_set_aside_and_new_lines_come_in_whole_blocks() {
    let scratch = Scratch::embedded();
    scratch.write("passed.log", PASSED).write("failed.log", FAILED);
    scratch.write("windows.txt", saved_on_windows(PASSED)).write("failed.gz", gzipped(FAILED));
    for files in [["passed.log", "failed.log"], ["windows.txt", "failed.gz"]] {
        let reply = scratch.run(&["diff", "--json", files[0], files[1]]).expect(0).json();
        assert_eq!(
            Vec::from_iter(list(&reply["new_lines"]).iter().map(|line| line["line"].as_u64().unwrap())),
            [5, 6, 7, 8, 9]
        );
        assert_eq!(strings(&reply["missing_lines"], "text")[0], "Copying the licence");
        assert_eq!(
            json!([reply["job"], reply["against"], reply["changes"], reply["notes"]]),
            json!([files[1], files[0], [], []])
        );
    }
    assert!(!scratch.path("data").exists());
    scratch.run(&["diff", "passed.log", "passed.log"]).expect(0).prints(&["No new lines", "No missing lines"]);
}

#[test]
fn an_error_that_shares_its_line_with_noise_is_shown() {
    let errors = [
        "tests/test_a.py::test_x PASSED [ 45%]Fatal Python error: Aborted",
        " 45%|██  | 45/100 [00:01<00:01, 40it/s]Segmentation fault (core dumped)",
        "  - Installing numpy (2.0.0): Failed",
        "Receiving objects:  45% (45/100)fatal: early EOF",
        "Downloading https://example.com/gear.tgz ... 404 Not Found",
        "Collecting results failed for shard 3",
        "tests/test_a.py::test_x ValueError: bad shape",
        "test gears::turns ... lost the socket",
        "test_turns (gears.Tests) ... lost the socket",
        "FAILED\u{a0}tests/test_a.py::test_x\u{a0}-\u{a0}bad\u{a0}shape",
    ];
    let scratch = Scratch::embedded();
    for error in errors {
        scratch.write("passed.log", PASSED).write("failed.log", format!("{PASSED}{error}\n"));
        assert_eq!(
            strings(&scratch.run(&["diff", "--json", "passed.log", "failed.log"]).json()["new_lines"], "text"),
            [error]
        );
    }
    scratch.write("failed.log", format!("{PASSED}tests/test_a.py::test_x \ntest gears::turns ...\n"));
    scratch.run(&["diff", "passed.log", "failed.log"]).prints(&["No new lines"]);
}

#[test]
fn a_stored_job_is_compared_with_its_last_pass_and_the_failed_step_comes_first() {
    let failed =
        Run::at(3, 3).with("numpy-2.2.0 six-1.16.0\nDEPRECATION: the old resolver goes away").failing(TEST_FAILURE);
    let runs = [Run::at(0, 1), Run::at(1, 2), Run::at(2, 9).on("gears"), failed, Run::at(4, 4)];
    let scratch = stored(&runs);
    let [first, last_pass, job] = [0, 1, 3].map(|position| id_of(&scratch, &runs[position]));
    let reply = scratch.run(&["diff", "--json", &job]).expect(0).json();
    assert_eq!([&reply["job"], &reply["against"]], [&job, &last_pass]);
    assert_eq!(strings(&reply["new_lines"], "text"), [TEST_FAILURE, "DEPRECATION: the old resolver goes away"]);
    assert_eq!(strings(&reply["changes"], "name"), ["commit", "numpy"]);
    assert_eq!(reply["changes"][0]["url"], format!("https://github.com/acme/plots/compare/{}...{}", sha(2), sha(3)));
    scratch.run(&["diff", &job, &first]).expect(0).prints(&[&first, "2.1.3 → 2.2.0", "step Run ./check"]);
    scratch.run(&["diff", &job, &job]).expect(2).complains(&["name two different jobs"]);

    let daemon = scratch.serve(&[]);
    assert_eq!(daemon.get(&format!("jobs/{job}/diff")), reply);
    assert_eq!(daemon.get(&format!("jobs/{job}/diff?against={first}"))["against"], first);
    assert_eq!(scratch.run(&["diff", "--json", &job]).expect(0).json(), reply);
}

#[test]
fn with_no_earlier_pass_the_nearest_sibling_is_offered() {
    let runs = [
        Run { job: "test (3.12)", ..Run::at(0, 1) },
        Run { job: "test (3.13)", ..Run::at(1, 1).failing(TEST_FAILURE) },
    ];
    let scratch = stored(&runs);
    let [sibling, job] = [0, 1].map(|position| id_of(&scratch, &runs[position]));
    scratch.run(&["diff", &job]).expect(2).complains(&[
        "has no earlier pass",
        "test (3.12)",
        &format!("whyred diff {job} {sibling}"),
    ]);
    scratch.run(&["diff", &job, &sibling]).expect(0).prints(&["these are different jobs"]);
    let offer = ["no earlier pass", "Compare it with test (3.12)"];
    crate::pages::expect(&scratch.serve(&[]), &format!("/jobs/{job}/diff"), 200, &offer);
}

#[test]
fn what_cannot_be_compared_is_named() {
    let scratch = Scratch::embedded();
    scratch.write("passed.log", PASSED).write("other.log", long_log("gear", 5000)).write("empty.log", "");
    scratch
        .write("green.log", Run::at(0, 1).log())
        .write("red.log", Run::at(1, 2).with("six-1.16.0").failing("error: \x07no \u{202e}gears").log());
    let diff = |first, second| scratch.run(&["diff", first, second]);
    diff("passed.log", "other.log").expect(0).prints(&["these logs seem unrelated"]);
    diff("red.log", "green.log").expect(0).prints(&["the wrong way round"]);
    let shown = diff("green.log", "red.log").expect(0).prints(&["only the other log shows a version of numpy"]);
    assert!(!shown.stdout.contains(['\x07', '\u{202e}']), "{shown:?}");
    scratch.write("mac.log", FAILED.repeat(3).replace('\n', "\r"));
    diff("passed.log", "mac.log").expect(0).prints(&["if its lines end in CR alone"]);
    scratch.write("short.log", "Building\rerror: no gears\r");
    diff("passed.log", "short.log").expect(0).prints(&["short.log: its lines end in CR alone"]);
    diff("passed.log", "empty.log").expect(2).complains(&["empty.log holds no log"]);
    diff("passed.log", "gone.log").expect(2).complains(&["gone.log"]);
    diff("passed.log", "gone").expect(2).complains(&["there is no file `gone`"]);
    scratch.run(&["diff", "passed.log"]).expect(2).complains(&["name two files"]);
}
