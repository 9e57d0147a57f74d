//! Blame and suspects, each kind of evidence in a small history.

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::pages::expect;
use crate::sample_runs::{Run, TEST_FAILURE, failure_of, id_of, sha, stored};
use crate::samples::list;

const NEW_NUMPY: &str = "numpy-2.2.0 six-1.16.0";
const NO_HOST: &str = "fatal: unable to access 'https://example.com/fonts.git/': Could not resolve host: example.com";
const TURNED_AWAY: &str = "error: the licence server turned us away";

/// Returns ten passes on main, each on a commit of its own, followed by `then`.
fn after_ten_passes(then: impl IntoIterator<Item = Run>) -> Vec<Run> {
    (0..10).map(|hour| Run::at(hour, hour as u32)).chain(then).collect()
}

/// Returns the failure of the last run that failed.
fn last_failure(runs: &[Run]) -> Value {
    failure_of(&stored(runs), runs.iter().rfind(|run| !run.failure.is_empty()).unwrap())
}

/// Returns the blame, followed by the names of the suspects.
fn answer(failure: &Value) -> Vec<&str> {
    let suspects = list(&failure["changes"]).iter().filter(|change| change["suspect"] == true);
    [&failure["blame"]]
        .into_iter()
        .chain(suspects.map(|change| &change["name"]))
        .map(|text| text.as_str().unwrap())
        .collect()
}

#[test]
fn a_package_that_breaks_the_same_commit_is_blamed_everywhere() {
    let mut runs = after_ten_passes((10..13).map(|hour| Run::at(hour, 9).with(NEW_NUMPY).failing(TEST_FAILURE)));
    runs[12].packages = "numpy-2.2.0 six-1.17.0".to_owned();
    runs.push(Run::at(13, 10).with("numpy-2.1.3 six-1.17.0"));
    let scratch = stored(&runs);
    let failure = failure_of(&scratch, &runs[12]);
    assert_eq!(answer(&failure), ["environment", "numpy"]);
    assert_eq!(failure["changes"][0]["evidence"], "fails 3 of 3 with 2.2.0, and 0 of 11 with 2.1.3");
    scratch.expect_totals(&[("blame:environment", 3), ("blame:code,infrastructure,unknown", 0), ("-blame:*", 11)]);
    assert_eq!(scratch.search("is:failure | count by blame")["groups"][0]["key"], json!({"blame": "environment"}));
    scratch.run(&["search", "blame:weather"]).expect(2).complains(&["is not a blame"]);
    let id = id_of(&scratch, &runs[12]);
    scratch
        .run(&["explain", "--id", &id])
        .prints(&["blame environment: numpy changed (2.1.3 → 2.2.0)", "six 1.16.0 → 1.17.0"]);
    scratch.run(&["explain", "--id", &id, "--format", "markdown"]).prints(&["- **blame environment**: numpy changed"]);

    let daemon = scratch.serve(&[]);
    assert_eq!(daemon.get(&format!("jobs/{id}"))["blame"], "environment");
    let reason = "numpy changed (2.1.3 → 2.2.0), and the commit is not at fault";
    expect(&daemon, &format!("/runs/{id}"), 200, &[reason, "See what changed"]);
    expect(&daemon, &format!("/jobs/{id}"), 200, &[reason, "What changed"]);
    expect(
        &daemon,
        &format!("/jobs/{id}/diff"),
        200,
        &[reason, "2 changes", "package suspect fails 3 of 3", "1 new line"],
    );
    expect(
        &daemon,
        &format!("/failures/{}", failure["signature"].as_str().unwrap()),
        200,
        &["acme/plots Began 2026-01-05 10:00", "numpy 2.2.0 → 2.1.3"],
    );
    let episode = &daemon.get(&format!("failures/{}", failure["signature"].as_str().unwrap()))["episodes"][0];
    assert_eq!([&episode["began"]["sha"], &episode["ended"]["sha"]], [&sha(9), &sha(10)]);
    assert_eq!(
        json!([episode["ended"]["changes"][1]["name"], episode["ended"]["changes"][1]["to"]]),
        json!(["numpy", "2.1.3"])
    );
}

#[test]
fn changes_that_came_together_are_not_told_apart() {
    let both = last_failure(&after_ten_passes(
        (10..13).map(|hour| Run::at(hour, 9).with("numpy-2.2.0 six-1.17.0").failing(TEST_FAILURE)),
    ));
    assert_eq!(answer(&both), ["environment", "numpy", "six"]);
    assert_eq!(both["changes"][0]["inseparable_from"], json!(["six"]));

    let with_commit = |error| {
        last_failure(&after_ten_passes((10..15).map(|hour| Run::at(hour, hour as u32).with(NEW_NUMPY).failing(error))))
    };
    let unnamed = with_commit(TEST_FAILURE);
    assert_eq!(answer(&unnamed), ["unknown"]);
    assert_eq!(unnamed["changes"][1]["inseparable_from"], json!(["commit"]));
    assert_eq!(
        answer(&with_commit("AttributeError: module 'numpy' has no attribute 'row_stack'")),
        ["unknown", "numpy"]
    );
}

#[test]
fn how_a_failure_ended_does_not_settle_whether_the_commit_or_a_version_began_it() {
    let history = |error, after_fix| {
        let failures = (10..13).map(|hour| Run::at(hour, hour as u32).with(NEW_NUMPY).failing(error));
        last_failure(&after_ten_passes(failures.chain([Run::at(13, 13).with(after_fix)])))
    };
    // A revert brings the old version back, as a pin does.
    assert_eq!(answer(&history(TEST_FAILURE, "numpy-2.1.3 six-1.16.0")), ["unknown"]);
    // A commit that adapts to the version keeps it, as one that fixes the code does.
    assert_eq!(answer(&history("./check: line 3: svn: command not found", NEW_NUMPY)), ["unknown"]);
    assert_eq!(answer(&history(TEST_FAILURE, NEW_NUMPY)), ["unknown"]);
}

#[test]
fn a_test_that_fails_once_on_each_of_several_branches_is_not_their_fault() {
    let runs = ["gears", "springs", "cams"]
        .into_iter()
        .zip(1..)
        .map(|(branch, day)| Run::at(24 * day, 50 + day as u32).on(branch).failing(TEST_FAILURE));
    assert_eq!(answer(&last_failure(&after_ten_passes(runs))), ["unknown"]);
}

#[test]
fn a_change_is_no_suspect_merely_because_it_happened() {
    let on_new_image = |run: Run| Run { image: "20260111.2.0".to_owned(), ..run };
    let broken = on_new_image(Run::at(11, 11).failing(TEST_FAILURE));
    let cleared = last_failure(&after_ten_passes([on_new_image(Run::at(10, 10).on("gears")), broken]));
    assert_eq!(answer(&cleared), ["code", "commit"]);
    let too_few = last_failure(&[Run::at(0, 1), Run::at(1, 1), on_new_image(Run::at(2, 1).failing(TEST_FAILURE))]);
    assert_eq!(answer(&too_few), ["unknown"]);
}

#[test]
fn a_branch_that_raises_a_version_itself_is_at_fault() {
    let raised = |hour| Run::at(hour, 50).on("bump").with(NEW_NUMPY).failing("ValueError: numpy.dtype size changed");
    assert_eq!(
        answer(&last_failure(&after_ten_passes([raised(10), Run::at(11, 11), raised(12)]))),
        ["code", "commit", "numpy"]
    );
}

#[test]
fn a_pull_request_is_not_told_to_fix_what_main_broke() {
    let pull_request = Run { pull_request: Some((7, 10)), ..Run::at(11, 50).failing(TEST_FAILURE) };
    let failure = last_failure(&after_ten_passes([Run::at(10, 10).failing(TEST_FAILURE), pull_request]));
    assert_eq!(failure["blame"], "code");
    assert!(failure["blame_reason"].as_str().unwrap().contains("not in this change"), "{failure}");
}

#[test]
fn a_symptom_needs_no_history_but_must_be_the_cause() {
    let blame = |output: &str| {
        let log = Run::at(0, 1).failing(output).log();
        Scratch::embedded().pipe(log, &["explain", "--json", "-"]).expect(0).json()["runs"][0]["failures"][0]["blame"]
            .take()
    };
    let killed = format!(
        "error: could not compile `gears`\n\nCaused by:\n  process didn't exit successfully: `rustc {}` (signal: 9, SIGKILL: kill)",
        "-L deps ".repeat(900)
    );
    for output in [NO_HOST, "cp: error writing 'gears.tar': No space left on device", &killed] {
        assert_eq!(blame(output), "infrastructure", "{output}");
    }
    let upload = "section_start:1:step_script\n$ make\nsection_end:2:step_script\nsection_start:2:upload_artifacts_on_success\n\
        ERROR: Uploading artifacts as \"archive\" to coordinator... error  error=couldn't execute POST: i/o timeout\nFATAL: invalid argument\n\
        section_end:3:upload_artifacts_on_success\nERROR: Job failed: exit code 1\n";
    let explained = Scratch::embedded().pipe(upload, &["explain", "--json", "-"]).expect(0).json();
    let job = &explained["runs"][0]["jobs"][0];
    assert_eq!([&job["step"], &job["blame"]], ["upload_artifacts_on_success", "infrastructure"]);
    let doubtful = [
        "curl: (7) Failed to connect to localhost port 443: Connection timed out",
        "curl: (22) The requested URL returned error: 404",
        "FAILED tests/test_fetch.py::test_retry - ConnectionError: Connection reset by peer",
        "warning: spurious network error (2 tries remaining): Connection reset by peer\nsrc/gear.c:3:1: error: unknown type name 'cog'",
        "ERROR: Job failed: execution took longer than 1h0m0s seconds",
    ];
    for output in doubtful {
        assert_eq!(blame(output), "unknown", "{output}");
    }
}

#[test]
fn a_host_that_only_one_branch_cannot_find_is_that_branchs_fault() {
    let turns = (10..15).map(|hour| {
        if hour % 2 == 0 { Run::at(hour, 50 + hour as u32).on("fonts").failing(NO_HOST) } else { Run::at(hour, 9) }
    });
    assert_eq!(answer(&last_failure(&after_ten_passes(turns))), ["code", "commit"]);
}

#[test]
fn a_host_that_is_not_found_on_a_new_commit_may_be_mistyped() {
    let blame_after = |runs: Vec<Run>| last_failure(&after_ten_passes(runs))["blame"].take();
    for error in [NO_HOST, "npm error getaddrinfo ENOTFOUND registry.example.com"] {
        assert_eq!(blame_after(vec![Run::at(10, 10).failing(error)]), "unknown", "{error}");
        assert_eq!(
            blame_after(Vec::from_iter((10..14).map(|hour| Run::at(hour, hour as u32).failing(error)))),
            "unknown"
        );
        // The same commit has found the host, before the failure or after it.
        assert_eq!(blame_after(vec![Run::at(10, 9).failing(error)]), "infrastructure", "{error}");
        assert_eq!(blame_after(vec![Run::at(10, 10).failing(error), Run::at(11, 10)]), "infrastructure", "{error}");
    }
    let reset = "curl: (56) Recv failure: Connection reset by peer";
    assert_eq!(blame_after(vec![Run::at(10, 10).failing(reset)]), "infrastructure");
}

#[test]
fn a_failure_that_re_runs_have_cured_is_infrastructure_unless_it_is_a_test() {
    let history =
        |error| after_ten_passes([Run::at(10, 10).failing(error), Run::at(11, 10), Run::at(40, 11).failing(error)]);
    assert_eq!(answer(&last_failure(&history(TURNED_AWAY))), ["infrastructure"]);
    assert_eq!(answer(&last_failure(&history(TEST_FAILURE))), ["unknown"]);
}

#[test]
fn repositories_that_begin_to_fail_together_show_an_outage_only_to_those_who_may_see_them() {
    let repos = ["acme/gears", "acme/springs", "acme/plots"];
    let runs = after_ten_passes((0..).zip(repos).map(|(number, repo)| Run {
        repo,
        minute: 600 + number,
        ..Run::at(0, 20 + number as u32).failing(TURNED_AWAY)
    }));
    let scratch = stored(&runs);
    let failure = failure_of(&scratch, &runs[12]);
    assert_eq!(answer(&failure), ["infrastructure"]);
    assert!(failure["blame_reason"].as_str().unwrap().starts_with("2 other repositories"), "{failure}");

    let id = id_of(&scratch, &runs[12]);
    let token = scratch.run(&["token", "create", "--repo", "acme/plots", "--json"]).expect(0).json()["token"].take();
    let daemon = scratch.serve(&[]);
    let request = daemon.request(reqwest::Method::GET, &format!("jobs/{id}/diff")).bearer_auth(token.as_str().unwrap());
    let limited = request.send().unwrap().text().unwrap();
    assert!(limited.contains("blame_reason") && !limited.contains("other repositor"), "{limited}");
}

#[test]
fn a_followed_query_reports_a_job_whose_blame_changes() {
    let scratch = stored(&after_ten_passes([Run::at(10, 10).failing(TURNED_AWAY)]));
    let daemon = scratch.serve(&[]);
    let events = daemon.request(reqwest::Method::GET, "tail?q=blame:infrastructure").send().unwrap();
    scratch.ingest(Run::at(11, 10).log(), &[]);
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(events)).map(Result::unwrap);
    assert!(lines.find(|line| line.starts_with("data:")).unwrap().contains(&sha(10)));
}
