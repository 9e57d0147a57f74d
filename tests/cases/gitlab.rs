//! Jobs that come from GitLab.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use whyred_tests::{Ran, Scratch};

use crate::other_ci::GITLAB_LOG;
use crate::stand_in::{Asked, StandIn};

const DEFINITION: &str = "test: {parallel: {matrix: [{OS: [linux, mac], CC: gcc}]}}";

#[derive(Default)]
struct Gitlab {
    jobs: Vec<Value>,
    traces_served: usize,
}

fn job(id: u64, name: &str, status: &str) -> Value {
    json!({"id": id, "name": name, "stage": "test", "status": status, "started_at": "2026-03-03T14:05:00.000Z", "duration": 9.5,
        "web_url": format!("https://gitlab.example/-/jobs/{id}"), "runner": null, "commit": {"title": "Turn the gears"}})
}

fn answer(gitlab: &mut Gitlab, asked: &Asked) -> Response {
    let pipeline = json!({"id": 500, "iid": 7, "sha": "5f3a9c1", "ref": "refs/merge-requests/42/head", "status": "running",
        "source": "merge_request_event", "updated_at": "2026-03-03T14:05:00.000Z"});
    let project = json!({"path_with_namespace": "acme/tools/widgets"});
    match asked.path.strip_prefix("/api/v4/projects/acme%2Ftools%2Fwidgets").unwrap_or(&asked.path) {
        _ if asked.header("private-token") != Some("sample-token") => StatusCode::UNAUTHORIZED.into_response(),
        "" => Json(project).into_response(),
        "/api/v4/groups/acme/projects" => Json([project]).into_response(),
        "/pipelines" => Json([pipeline]).into_response(),
        "/pipelines/500/jobs" if asked.query["include_retried"] == "true" => {
            let (page, headers) = asked.page(&gitlab.jobs);
            (headers, Json(page)).into_response()
        }
        "/repository/files/.gitlab-ci.yml/raw" => DEFINITION.into_response(),
        path if path.ends_with("/trace") => {
            gitlab.traces_served += 1;
            (if path == "/jobs/2/trace" { GITLAB_LOG } else { "Job succeeded\n" }).into_response()
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

#[test]
fn pipelines_come_with_their_retries_sections_and_axes() {
    let scratch = Scratch::default();
    let mut jobs =
        vec![job(3, "deploy", "manual"), job(2, "test: [mac, gcc]", "failed"), job(1, "test: [linux, gcc]", "success")];
    jobs.extend((100..220).map(|id| job(id, &format!("lint {id}"), "success")));
    let gitlab = StandIn::start(Gitlab { jobs, ..Gitlab::default() }, answer);
    let sync = |scope| {
        let mut command = scratch.command(&["sync", "gitlab", scope, "--api-url", &format!("{}/api/v4", gitlab.url)]);
        Ran::of(command.env("GITLAB_TOKEN", "sample-token").spawn().unwrap())
    };
    sync("https://gitlab.example/acme/tools/widgets").expect(0).prints(&["122 jobs"]);
    let failed =
        scratch.hit("repo:acme/tools/widgets run:7 pr:42 matrix.os:mac step:step_script exit:2 label.stage:test");
    let explanation = scratch.run(&["explain", "--json", "--id", failed["run_id"].as_str().unwrap()]).expect(0).json();
    assert_eq!(explanation["runs"][0]["failures"][0]["only_in"], json!([{"axis": "OS", "values": ["mac"]}]));
    gitlab.state().jobs.push(job(4, "test: [mac, gcc]", "success"));
    sync("acme").expect(0).prints(&["1 job "]);
    assert_eq!(gitlab.state().traces_served, 123);
    scratch.expect_totals(&[("attempt:2 matrix.os:mac", 1), ("is:flaky", 1)]);
    sync("acme/none").expect(2).complains(&["acme/none was not found"]);
}
