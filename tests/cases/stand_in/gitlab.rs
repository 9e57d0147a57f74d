//! GitLab's REST API below `/api/v4`, for the group `acme`. Fields and rules follow GitLab's `lib/api`.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Asked, StandIn};

pub(crate) const TOKEN: &str = "sample-token";
const PROJECT: &str = "acme/tools/widgets";
/// It has CI/CD switched off.
const HANDBOOK: &str = "acme/handbook";
const OWN_USER: &str = "project_7_bot";
const DEFINITION: &str = "test: {parallel: {matrix: [{OS: [linux, mac], CC: gcc}]}}";

#[derive(Default)]
pub(crate) struct Gitlab {
    pub(crate) pipelines: Vec<Pipeline>,
    /// By the job's id. A job that has started and is not here printed that it succeeded.
    pub(crate) traces: BTreeMap<u64, String>,
    /// By the job's id and the `file_type`.
    pub(crate) artifacts: BTreeMap<(u64, String), Vec<u8>>,
    /// By their numbers.
    pub(crate) merge_requests: BTreeMap<u64, Value>,
    /// The notes of all merge requests, each with its author. Its id is its position.
    pub(crate) notes: Vec<(&'static str, String)>,
    /// It is older than 19.2, and has trigger jobs under `bridges` only.
    pub(crate) is_old: bool,
    /// The requests that it allows in a second. Even a 304 counts.
    pub(crate) limit: Option<u64>,
    pub(crate) throttled: u64,
    pub(crate) traces_served: usize,
    /// The current second, and the requests in it.
    used: (i64, u64),
}

pub(crate) struct Pipeline {
    pub(crate) json: Value,
    pub(crate) jobs: Vec<Value>,
    pub(crate) trigger_jobs: Vec<Value>,
}

fn ago(hours: u64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(hours as i64)
}

pub(crate) fn job(id: u64, name: &str, status: &str) -> Value {
    let mut job = json!({"id": id, "name": name, "stage": "test", "status": status, "allow_failure": false, "duration": 9.5,
        "web_url": format!("https://gitlab.example/-/jobs/{id}"), "runner": null, "commit": {"title": "Turn the gears"}});
    if status == "failed" {
        job["failure_reason"] = "script_failure".into();
    }
    job
}

impl Pipeline {
    /// Its id is 500 more than its number, which is below 100. A higher number is an hour later.
    pub(crate) fn new(number: u64, git_ref: &str, status: &str, mut jobs: Vec<Value>) -> Self {
        let (id, time) = (500 + number, ago(100 - number));
        let source = if git_ref.starts_with("refs/merge-requests/") { "merge_request_event" } else { "push" };
        let json = json!({"id": id, "iid": number, "project_id": 7, "sha": format!("5f3a9c{number:02}"), "ref": git_ref, "status": status,
            "source": source, "created_at": time, "updated_at": time, "web_url": format!("https://gitlab.example/-/pipelines/{id}")});
        for job in &mut jobs {
            job["created_at"] = json!(time);
            job.as_object_mut().unwrap().entry("started_at").or_insert(json!(time));
        }
        Self { json, jobs, trigger_jobs: Vec::new() }
    }
}

impl Gitlab {
    pub(crate) fn start(pipelines: impl IntoIterator<Item = Pipeline>) -> StandIn<Self> {
        StandIn::start(Self { pipelines: pipelines.into_iter().collect(), ..Self::default() }, Self::answer)
    }

    fn answer(&mut self, asked: &Asked) -> Response {
        if asked.header("private-token") != Some(TOKEN) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let Some(limit) = self.limit else { return self.route(asked) };
        let second = Timestamp::now().as_second();
        self.used = (second, if self.used.0 == second { self.used.1 + 1 } else { 1 });
        let headers = [
            ("ratelimit-limit", limit.to_string()),
            ("ratelimit-remaining", limit.saturating_sub(self.used.1).to_string()),
            ("ratelimit-reset", (second + 1).to_string()),
        ];
        if self.used.1 > limit {
            self.throttled += 1;
            return (StatusCode::TOO_MANY_REQUESTS, headers, [("retry-after", "1")], "Retry later").into_response();
        }
        (headers, self.route(asked)).into_response()
    }

    fn route(&mut self, asked: &Asked) -> Response {
        let project = |path: &str| {
            let level = if path == HANDBOOK { "disabled" } else { "enabled" };
            json!({"path_with_namespace": path, "builds_access_level": level, "jobs_enabled": path != HANDBOOK})
        };
        let paged = |items: &[Value]| {
            let (page, headers) = asked.page(items);
            (headers, Json(page)).into_response()
        };
        let path: Vec<String> = asked.path.split('/').skip(3).map(|part| part.replace("%2F", "/")).collect();
        match Vec::from_iter(path.iter().map(String::as_str))[..] {
            ["groups", "acme", "projects"] => paged(&[HANDBOOK, PROJECT].map(project)),
            ["projects", path @ (HANDBOOK | PROJECT)] => Json(project(path)).into_response(),
            ["projects", HANDBOOK, ..] => {
                (StatusCode::FORBIDDEN, Json(json!({"message": "403 Forbidden"}))).into_response()
            }
            ["projects", PROJECT, "pipelines"] => {
                let time = |name: &str| asked.query.get(name).map(|time| time.parse::<Timestamp>().unwrap());
                let own_time =
                    |pipeline: &Value, name: &str| pipeline[name].as_str().unwrap().parse::<Timestamp>().unwrap();
                let wants_children = asked.query.contains_key("source");
                let fits = |pipeline: &Value| {
                    (pipeline["source"] == "parent_pipeline") == wants_children
                        && time("updated_after").is_none_or(|since| own_time(pipeline, "updated_at") > since)
                        && time("created_before").is_none_or(|until| own_time(pipeline, "created_at") <= until)
                        && ["ref", "sha"]
                            .iter()
                            .all(|&name| asked.query.get(name).is_none_or(|value| pipeline[name] == **value))
                };
                let mut listed =
                    Vec::from_iter(self.pipelines.iter().rev().map(|pipeline| pipeline.json.clone()).filter(fits));
                listed.iter_mut().for_each(|pipeline| _ = pipeline.as_object_mut().unwrap().remove("yaml_errors"));
                paged(&listed)
            }
            ["projects", PROJECT, "pipelines", id, ref rest @ ..] => {
                let Some(pipeline) =
                    self.pipelines.iter().find(|pipeline| pipeline.json["id"] == id.parse::<u64>().unwrap())
                else {
                    return StatusCode::NOT_FOUND.into_response();
                };
                match rest {
                    [] => Json(&pipeline.json).into_response(),
                    ["jobs"] if asked.query["include_retried"] == "true" => paged(&pipeline.jobs),
                    ["bridges"] => paged(&pipeline.trigger_jobs),
                    ["trigger_jobs"] if !self.is_old => paged(&pipeline.trigger_jobs),
                    _ => StatusCode::NOT_FOUND.into_response(),
                }
            }
            ["projects", PROJECT, "merge_requests", number]
                if let Some(request) = self.merge_requests.get(&number.parse().unwrap()) =>
            {
                let is_own =
                    |pipeline: &&Value| pipeline["ref"].as_str().unwrap().contains(&format!("requests/{number}/"));
                let mut request = request.clone();
                request["head_pipeline"] = json!(self.pipelines.iter().map(|pipeline| &pipeline.json).rfind(is_own));
                Json(request).into_response()
            }
            ["projects", PROJECT, "merge_requests"] => {
                let has_branch = |request: &&Value| request["source_branch"] == asked.query["source_branch"];
                paged(&Vec::from_iter(self.merge_requests.values().filter(has_branch).cloned()))
            }
            ["projects", PROJECT, "merge_requests", _, "notes", ref id @ ..] => {
                let body = || serde_json::from_str::<Value>(&asked.body).unwrap()["body"].as_str().unwrap().to_owned();
                match (asked.method.as_str(), id) {
                    ("POST", []) => self.notes.push((OWN_USER, body())),
                    ("PUT", [id]) => self.notes[id.parse::<usize>().unwrap()].1 = body(),
                    _ => {}
                }
                let note = |(id, (user, body)): (usize, &(&str, String))| json!({"id": id, "body": body, "author": {"username": user}});
                paged(&Vec::from_iter(self.notes.iter().enumerate().map(note)))
            }
            ["user"] => Json(json!({"username": OWN_USER})).into_response(),
            ["projects", PROJECT, "jobs", id] => {
                let has_job =
                    |pipeline: &&Pipeline| pipeline.jobs.iter().any(|job| job["id"] == id.parse::<u64>().unwrap());
                let pipeline = self.pipelines.iter().find(has_job).ok_or(StatusCode::NOT_FOUND);
                pipeline.map(|pipeline| Json(json!({"pipeline": pipeline.json}))).into_response()
            }
            ["projects", PROJECT, "repository", "files", ".gitlab-ci.yml", "raw"] => DEFINITION.into_response(),
            ["projects", PROJECT, "jobs", id, "artifacts"] => {
                let file_type = asked.query.get("file_type").filter(|_| !self.is_old).map_or("archive", String::as_str);
                self.artifacts
                    .get(&(id.parse().unwrap(), file_type.to_owned()))
                    .cloned()
                    .ok_or(StatusCode::NOT_FOUND)
                    .into_response()
            }
            ["projects", PROJECT, "jobs", id, "trace"] => {
                let id: u64 = id.parse().unwrap();
                let Some(job) = self.pipelines.iter().flat_map(|pipeline| &pipeline.jobs).find(|job| job["id"] == id)
                else {
                    return StatusCode::NOT_FOUND.into_response();
                };
                self.traces_served += 1;
                let usual = if job["started_at"].is_null() { "" } else { "Job succeeded\n" };
                self.traces.get(&id).map_or(usual, String::as_str).to_owned().into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }
}

impl StandIn<Gitlab> {
    pub(crate) fn api_url(&self) -> String {
        format!("{}/api/v4", self.url)
    }
}
