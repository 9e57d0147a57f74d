//! Pipelines, jobs and merge requests of GitLab.

use serde_json::{Value, json};
use whyred_tests::{Ran, Scratch};

use super::histories::{FINE, JAM, SLIP, answers, verdicts};
use crate::samples::strings;
use crate::stand_in::StandIn;
use crate::stand_in::gitlab::{Gitlab, Pipeline, TOKEN, job};

pub(super) const PROJECT: &str = "acme/tools/widgets";
const MERGE_REQUEST: &str = "refs/merge-requests/42/head";

/// Adds a pipeline. Each job has a name and what it prints, and fails if that has an error.
fn add(gitlab: &StandIn<Gitlab>, number: u64, git_ref: &str, jobs: &[(&str, &str)]) {
    let mut state = gitlab.state();
    let mut listed = Vec::new();
    for (id, &(name, prints)) in (number * 10..).zip(jobs) {
        let (status, ending) = if prints.contains("error") {
            ("failed", "ERROR: Job failed: exit code 1")
        } else {
            ("success", "Job succeeded")
        };
        state.traces.insert(id, format!("Running with gitlab-runner 17.5.0\n{prints}\n{ending}\n"));
        listed.push(job(id, name, status));
    }
    let status = if listed.iter().any(|job| job["status"] == "failed") { "failed" } else { "success" };
    state.pipelines.push(Pipeline::new(number, git_ref, status, listed));
}

/// In pipeline 4 of merge request 42, `build` has a new failure and `test` an inherited one.
pub(super) fn history() -> StandIn<Gitlab> {
    let gitlab = Gitlab::start([]);
    let request = json!({"iid": 42, "source_branch": "topic", "target_branch": "main", "source_project_id": 7, "target_project_id": 7});
    gitlab.state().merge_requests.insert(42, request);
    add(&gitlab, 1, "main", &[("build", FINE), ("test", FINE)]);
    add(&gitlab, 2, MERGE_REQUEST, &[("build", "Successfully installed numpy-2.1.3"), ("test", FINE)]);
    add(&gitlab, 3, "main", &[("build", FINE), ("test", SLIP)]);
    add(
        &gitlab,
        4,
        MERGE_REQUEST,
        &[("build", &format!("Successfully installed numpy-2.2.0\n/merge/{JAM}")), ("test", SLIP)],
    );
    gitlab
}

fn whyred(scratch: &Scratch, gitlab: &StandIn<Gitlab>, arguments: &[&str]) -> Ran {
    let mut command = scratch.wrapped(&["env"], arguments);
    Ran::of(command.env("GITLAB_TOKEN", TOKEN).env("GITLAB_HOST", &gitlab.url).spawn().unwrap())
}

fn explain(gitlab: &StandIn<Gitlab>, page: &str) -> Value {
    whyred(&Scratch::embedded(), gitlab, &["explain", &format!("{}/{PROJECT}/-/{page}", gitlab.url), "--json"])
        .expect(0)
        .json()
}

#[test]
fn pipelines_jobs_and_merge_requests_give_the_answers_of_a_synced_store() {
    let (store, gitlab) = (Scratch::embedded(), history());
    add(&gitlab, 5, "main", &[("build", JAM), ("test", SLIP), ("build", FINE)]);
    whyred(&store, &gitlab, &["sync", "gitlab", PROJECT, "--api-url", &gitlab.api_url()]).expect(0);
    for (page, id, expected) in [
        ("pipelines/504", "504", &["new", "inherited"][..]),
        ("merge_requests/42/diffs", "504", &["new", "inherited"]),
        ("jobs/41", "41", &["inherited"]),
        ("pipelines/505", "505", &["recurring"]),
        ("jobs/50", "50", &["flaky"]),
    ] {
        let (fetched, stored) =
            (explain(&gitlab, page), store.run(&["explain", "--id", id, "--json"]).expect(0).json());
        assert_eq!((answers(&fetched), &verdicts(&fetched)[..]), (answers(&stored), expected), "{page}");
    }
    assert_eq!(strings(&explain(&gitlab, "jobs/40")["runs"][0]["failures"][0]["changes"], "name"), ["commit", "numpy"]);
    let missing = format!("{}/{PROJECT}/-/pipelines/9", gitlab.url);
    whyred(&store, &gitlab, &["explain", &missing])
        .expect(2)
        .complains(&["pipeline 9 of acme/tools/widgets was not found", "read_api"]);

    let git = "git init -q --initial-branch topic && git -c user.name=CI -c user.email=ci@example.com commit -q --allow-empty -m first";
    let script = format!(r#"{git} && git remote add origin {}/{PROJECT}.git && "$0" explain"#, gitlab.url);
    let mut in_checkout = store.wrapped(&["sh", "-c", &script], &[]);
    Ran::of(in_checkout.env("GITLAB_TOKEN", TOKEN).env("GITLAB_HOST", &gitlab.url).spawn().unwrap())
        .expect(0)
        .prints(&["PR 42", "2 jobs failed"]);
}

#[test]
fn a_child_pipeline_is_explained_with_its_parent() {
    let gitlab = Gitlab::start([]);
    add(&gitlab, 1, "main", &[("plan", FINE)]);
    add(&gitlab, 2, "main", &[("build", JAM)]);
    let mut trigger = job(19, "children", "failed");
    trigger["downstream_pipeline"] = json!({"id": 502, "project_id": 7, "status": "failed"});
    gitlab.state().pipelines[0].trigger_jobs.push(trigger);
    gitlab.state().pipelines[1].json["source"] = "parent_pipeline".into();
    let reply = explain(&gitlab, "pipelines/501");
    assert_eq!(strings(&reply["runs"], "summary"), ["1 job failed in a downstream pipeline", "1 job failed"]);
}
