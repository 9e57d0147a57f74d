//! `--workflows`

use serde_json::json;
use whyred_tests::Scratch;

use crate::samples::{EXIT_1, job_log, saved_on_windows};

const WORKFLOW: &str = "on: push
jobs:
  test:
    name: Test on ${{ matrix.os }}
    strategy:
      matrix:
        os: [linux, mac]
        include: [{os: mac, image: sonoma}]
";

#[test]
fn axes_get_their_names_with_or_without_a_daemon_and_later_too() {
    for has_daemon in [false, true] {
        let scratch = Scratch::default();
        let _daemon = has_daemon.then(|| scratch.serve(&[]));
        scratch.write("repo/.github/workflows/ci.yml", saved_on_windows(WORKFLOW)).write("repo/other.yml", ": [");
        scratch.write("logs/1.log", job_log("2026-03-03T14:05", "Test on linux", "fine"));
        scratch.write("logs/2.log", job_log("2026-03-03T14:06", "Test on mac", &format!("error: no teeth\n{EXIT_1}")));
        scratch.write("logs/3.log", job_log("2026-03-03T14:07", "lint (mac)", "fine"));
        scratch.run(&["ingest", "logs"]).expect(0);
        scratch.run(&["ingest", "logs", "--workflows", "repo"]).expect(0);
        scratch.expect_totals(&[("", 3), ("matrix.os:mac matrix.image:sonoma matrix:sonoma", 1), ("matrix.1:mac", 2)]);
        let reply = scratch.run(&["explain", "--json", "logs", "--run", "1", "--workflows", "repo"]).expect(0).json();
        assert_eq!(reply["runs"][0]["failures"][0]["only_in"], json!([{"axis": "os", "values": ["mac"]}]));
    }
}

#[test]
fn a_broken_workflow_is_reported_and_stops_nothing() {
    let scratch = Scratch::default();
    scratch
        .write("w/ci.yml", WORKFLOW)
        .write("w/bad.yml", "jobs: [")
        .write("a.log", job_log("2026-03-03T14:05", "Test on mac", ""));
    scratch.run(&["ingest", "a.log", "--workflows", "w"]).expect(0).complains(&["bad.yml: it is not valid YAML"]);
    scratch.hit("matrix.os:mac");
    scratch.run(&["ingest", "a.log", "--workflows", "none"]).expect(2).complains(&["--workflows", "none"]);
}
