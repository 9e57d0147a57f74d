//! When steps started and how long they took, from logs and from GitHub's API.

use serde_json::{Value, json};
use whyred_tests::Scratch;

use crate::samples::list;

/// Gives each line the time that stands before it, in seconds after ten o'clock.
fn timed(lines: &[(f64, &str)]) -> String {
    let line = |(seconds, text): &(f64, &str)| {
        format!("2026-03-03T10:{:02}:{:010.7}Z {text}\n", *seconds as u32 / 60, seconds % 60.0)
    };
    lines.iter().map(line).collect()
}

const LOG: [(f64, &str); 9] = [
    (0.0, "Requested labels: ubuntu-24.04"),
    (600.0, "Current runner version: '2.330.0'"),
    (601.0, "Complete job name: build"),
    (602.25, "##[group]Run sleep 60"),
    (602.3, "##[endgroup]"),
    (662.75, "##[group]Run make"),
    (670.0, "##[error]Process completed with exit code 2."),
    (671.0, "Cleaning up orphan processes"),
    (671.5, "done"),
];

/// Each step as its name, the clock time of its start, and its duration.
fn steps(scratch: &Scratch) -> Value {
    let step = |row: &Value| json!([row["name"], row["started"].as_str().map(|time| &time[11..]), row["duration"]]);
    list(&scratch.search("| steps")["rows"]).iter().map(step).collect()
}

fn api_job(steps: Value) -> String {
    json!({"id": 5, "run_id": 7, "run_attempt": 1, "name": "build", "status": "completed", "conclusion": "failure", "head_sha": "ab12",
        "run_url": "https://api.github.com/repos/acme/app/actions/runs/7", "started_at": "2026-03-03T10:10:00Z",
        "completed_at": "2026-03-03T10:11:12Z", "steps": steps})
    .to_string()
}

#[test]
fn a_step_of_a_log_lasts_until_the_next_and_the_wait_for_a_runner_is_no_part_of_it() {
    let scratch = Scratch::default();
    scratch.ingest(timed(&LOG), &[]);
    let expected = json!([
        ["Set up job", "10:10:00Z", 2.25],
        ["Run sleep 60", "10:10:02.25Z", 60.5],
        ["Run make", "10:11:02.75Z", 8.25],
        ["Complete job", "10:11:11Z", 0.5]
    ]);
    assert_eq!(steps(&scratch), expected);
    let slowest = &scratch.search("| steps | where conclusion = failed | stats sum(duration) by step")["groups"][0];
    assert_eq!([&slowest["key"], &slowest["values"]], [&json!({"step": "Run make"}), &json!({"sum(duration)": 8.25})]);
    let id = scratch.hit("")["id"].as_str().unwrap().to_owned();
    assert_eq!(scratch.serve(&[]).get(&format!("jobs/{id}"))["steps"][1]["duration"], 60.5);
}

#[test]
fn a_step_that_is_cut_off_or_has_no_timestamps_has_no_duration() {
    let scratch = Scratch::default();
    scratch.ingest(timed(&LOG[1..5]), &[]);
    scratch.ingest("##[group]Run make\n##[error]Process completed with exit code 2.\n", &["--time", "2026-01-01"]);
    assert_eq!(
        steps(&scratch),
        json!([["Set up job", "10:10:00Z", 2.25], ["Run sleep 60", "10:10:02.25Z", null], ["Run make", null, null]])
    );
    scratch
        .run(&["search", "| steps | stats sum(duration)"])
        .prints(&["2.25s"])
        .complains(&["2 steps have no `duration`"]);
}

#[test]
fn the_gap_between_two_failed_steps_belongs_to_neither() {
    let scratch = Scratch::default();
    let rows = [
        ("Lint", 5.0, "eslint"),
        ("Lint", 9.0, crate::samples::EXIT_1),
        ("Test", 500.0, "jest"),
        ("Test", 530.0, crate::samples::EXIT_1),
    ];
    scratch.ingest(rows.map(|(step, time, text)| format!("build\t{step}\t{}", timed(&[(time, text)]))).concat(), &[]);
    assert_eq!(steps(&scratch), json!([["Lint", "10:00:05Z", 4], ["Test", "10:08:20Z", 30]]));
}

#[test]
fn the_api_gives_times_and_steps_that_it_only_names_get_those_of_the_log() {
    let scratch = Scratch::default();
    let step = |name, conclusion| json!({"name": name, "conclusion": conclusion});
    let mut listed = json!([
        step("Set up job", "success"),
        step("Wait", "success"),
        step("Build", "failure"),
        step("Pack", "skipped"),
        step("Complete job", "success")
    ]);
    scratch.ingest(api_job(listed.clone()), &[]);
    scratch.ingest(timed(&LOG), &["--repo", "acme/app", "--run", "7"]);
    assert_eq!(
        list(&steps(&scratch))[1..4],
        [json!(["Wait", "10:10:02.25Z", 60.5]), json!(["Build", "10:11:02.75Z", 8.25]), json!(["Pack", null, null])]
    );
    for step in listed.as_array_mut().unwrap() {
        (step["started_at"], step["completed_at"]) =
            (json!("2026-03-03T11:10:02.000+01:00"), json!("2026-03-03T10:11:03Z"));
    }
    scratch.ingest(api_job(listed), &[]);
    assert_eq!(list(&steps(&scratch))[2..4], [json!(["Build", "10:10:02Z", 61]), json!(["Pack", null, null])]);
}

#[test]
fn gitlab_and_buildkite_have_their_own_timestamps() {
    let scratch = Scratch::default();
    let marker = |kind, second: u32, name| format!("section_{kind}:{}:{name}\r\x1b[0K", 1_772_532_000 + second);
    let trace = format!(
        "Running with gitlab-runner 17.0.0\n{}Fetching\n{}{}$ make\nok\n{}\nJob succeeded\n",
        marker("start", 0, "get_sources"),
        marker("end", 4, "get_sources"),
        marker("start", 6, "step_script"),
        marker("end", 96, "step_script"),
    );
    scratch.ingest(trace, &[]);
    assert_eq!(steps(&scratch), json!([["get_sources", "10:00:00Z", 4], ["step_script", "10:00:06Z", 90]]));
    scratch.ingest("\x1b_bk;t=1772532000000\x07~~~ Preparing\n\x1b_bk;t=1772532001500\x07gear jams\n", &[]);
    assert_eq!(scratch.search("gear jams | lines")["rows"][0]["time"], "2026-03-03T10:00:01.5Z");
}
