//! GitHub's REST API below `/api/v3`, with its cap, its limits, its redirects and faults on demand.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::pull_request::PullRequest;
use super::{ANY_PORT, Asked, StandIn, replies};
use crate::samples::{EXIT_1, job_log};

pub(crate) const TOKEN: &str = "sample-token";
pub(crate) const APP: u64 = 1234;
const WORKFLOW: &str = "name: CI\non: push\njobs: {test: {strategy: {matrix: {os: [linux, mac]}}}}";

#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) repo: &'static str,
    pub(crate) id: u64,
    pub(crate) created: Timestamp,
    pub(crate) updated: Timestamp,
    pub(crate) sha: &'static str,
    pub(crate) is_of_fork: bool,
    pub(crate) jobs: Vec<Job>,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) attempt: u32,
    pub(crate) name: &'static str,
    pub(crate) conclusion: Option<&'static str>,
    pub(crate) started: Timestamp,
    /// What a request for its log is answered with.
    pub(crate) log_status: u16,
}

#[derive(Default)]
pub(crate) struct Github {
    pub(crate) runs: BTreeMap<u64, Run>,
    /// Now and then it answers with a 5xx, a secondary limit or a primary one.
    pub(crate) is_moody: bool,
    pub(crate) hides_annotations: bool,
    pub(crate) ignores_created: bool,
    pub(crate) app_key: Vec<u8>,
    pub(crate) requests: u64,
    pub(crate) not_modified: u64,
    pub(crate) logs_served: u64,
    /// What a client did that it must not.
    pub(crate) offences: Vec<String>,
    /// The first few replies of each route, under its path in the OpenAPI description.
    pub(crate) samples: BTreeMap<&'static str, Vec<Value>>,
    pub(crate) pull_request: PullRequest,
    closed_until: Option<Timestamp>,
}

impl Run {
    /// The job on Linux passes, and the one on a Mac fails.
    pub(crate) fn new(number: u64, minutes_ago: i64) -> Self {
        let created = Timestamp::from_second(Timestamp::now().as_second() - minutes_ago * 60).unwrap();
        let id = 9_000_000_000 + number;
        let job = |index, name, conclusion| Job {
            id: id * 10 + index,
            attempt: 1,
            name,
            conclusion,
            started: created,
            log_status: 302,
        };
        let jobs = vec![job(0, "test (linux)", Some("success")), job(1, "test (mac)", Some("failure"))];
        Self { repo: "acme/widgets", id, created, updated: created, sha: replies::SHA, is_of_fork: false, jobs }
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.jobs.iter().map(|job| job.attempt).max().unwrap()
    }

    /// The failed job runs again and passes. The other is carried over under a new id.
    pub(crate) fn run_again(&mut self) {
        self.updated = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
        let [carried, again] =
            [0, 1].map(|index| Job { id: self.jobs[index].id + 2, attempt: 2, ..self.jobs[index].clone() });
        self.jobs.extend([carried, Job { conclusion: Some("success"), started: self.updated, ..again }]);
    }
}

impl Job {
    /// Every log starts at the same instant, which must not make them one job.
    pub(crate) fn log(&self) -> String {
        let ending = if self.conclusion == Some("failure") {
            format!("\nerror: the gears jam\n{EXIT_1}")
        } else {
            String::new()
        };
        job_log("2026-03-03T14:05", self.name, &format!("output of job {}.{ending}", self.id))
    }
}

impl Github {
    pub(crate) fn start(runs: impl IntoIterator<Item = Run>) -> StandIn<Self> {
        Self::start_at(ANY_PORT, runs)
    }

    pub(crate) fn start_at(address: &str, runs: impl IntoIterator<Item = Run>) -> StandIn<Self> {
        StandIn::start_at(
            address,
            Self { runs: runs.into_iter().map(|run| (run.id, run)).collect(), ..Self::default() },
            Self::answer,
        )
    }

    fn answer(&mut self, asked: &Asked) -> Response {
        self.requests += 1;
        if self.is_moody && self.requests.is_multiple_of(701) {
            return failure(502, "Server Error");
        }
        if let Some(id) = asked.path.strip_prefix("/blob/") {
            self.offences.extend(asked.header("authorization").map(|_| "sent the token after a redirect".to_owned()));
            self.logs_served += 1;
            return self.job(id).unwrap().log().into_response();
        }
        let path: Vec<&str> = asked.path.split('/').skip(3).collect();
        let token = asked.header("authorization").unwrap_or_default().trim_start_matches("Bearer ");
        let is_of_app = matches!(path[..], [.., "installation" | "access_tokens"]);
        if asked.header("user-agent").is_none() || !(if is_of_app { self.is_signed(token) } else { token == TOKEN }) {
            return failure(401, "Bad credentials");
        }
        let mut response = self.limit().unwrap_or_else(|| self.route(asked, &path));
        response.headers_mut().entry("x-ratelimit-remaining").or_insert(4321.into());
        response
    }

    fn limit(&mut self) -> Option<Response> {
        let now = Timestamp::now();
        self.offences.extend(self.closed_until.take().filter(|&time| now < time).map(|_| "did not wait".to_owned()));
        let reset = now.as_second() + 1;
        let (until, headers) = match self.requests % 4000 {
            1500 if self.is_moody => (now + SignedDuration::from_secs(1), vec![("retry-after", 1)]),
            3500 if self.is_moody => (
                Timestamp::from_second(reset).unwrap(),
                vec![("x-ratelimit-remaining", 0), ("x-ratelimit-reset", reset)],
            ),
            _ => return None,
        };
        self.closed_until = Some(until);
        let mut response = failure(403, "API rate limit exceeded");
        headers.into_iter().for_each(|(name, value)| _ = response.headers_mut().insert(name, value.into()));
        Some(response)
    }

    fn route(&mut self, asked: &Asked, path: &[&str]) -> Response {
        let repos: Vec<&str> = self.runs.values().map(|run| run.repo).collect::<BTreeSet<_>>().into_iter().collect();
        let mut headers = HeaderMap::new();
        let (route, body) = match *path {
            ["orgs", "acme", "repos"] => ("/orgs/{org}/repos", repos.into_iter().map(replies::repository).collect()),
            ["orgs", "acme", "installation"] => ("/orgs/{org}/installation", replies::installation(APP)),
            ["app", "installations", "77", "access_tokens"] => {
                let grant = json!({"token": TOKEN, "expires_at": Timestamp::now() + SignedDuration::from_hours(1)});
                ("/app/installations/{installation_id}/access_tokens", grant)
            }
            ["repos", owner, name, ..] if !repos.contains(&&*format!("{owner}/{name}")) => {
                return failure(404, "Not Found");
            }
            ["user"] | ["repos", _, _, "pulls" | "issues", ..] => return self.pull_request.answer(asked, path),
            ["repos", _, name, "actions", "runs"] => {
                let runs = self.list(asked, name);
                let page;
                (page, headers) =
                    asked.page(&runs[..runs.len().min(if self.ignores_created { usize::MAX } else { 1000 })]);
                let page: Vec<Value> = page.iter().map(|run| run.json()).collect();
                ("/repos/{owner}/{repo}/actions/runs", json!({"total_count": runs.len(), "workflow_runs": page}))
            }
            [.., "actions", "runs", id] => {
                ("/repos/{owner}/{repo}/actions/runs/{run_id}", self.runs[&id.parse().unwrap()].json())
            }
            [.., "actions", "runs", id, "jobs"] => {
                let run = &self.runs[&id.parse().unwrap()];
                let is_listed = |job: &&Job| {
                    job.attempt == run.attempt() || asked.query.get("filter").is_some_and(|filter| filter == "all")
                };
                let jobs: Vec<Value> = run.jobs.iter().rev().filter(is_listed).map(|job| run.job_json(job)).collect();
                ("/repos/{owner}/{repo}/actions/runs/{run_id}/jobs", json!({"total_count": jobs.len(), "jobs": jobs}))
            }
            [.., "annotations"] if self.hides_annotations => {
                return failure(403, "Resource not accessible by personal access token");
            }
            [.., "check-runs", id, "annotations"] => {
                let has_failed = self.job(id).unwrap().conclusion == Some("failure");
                let annotations = has_failed.then(|| replies::annotation("Only an annotation says this."));
                ("/repos/{owner}/{repo}/check-runs/{check_run_id}/annotations", annotations.into_iter().collect())
            }
            [.., "jobs", id, "logs"] => {
                return match self.job(id).unwrap().log_status {
                    302 => (StatusCode::FOUND, [("location", format!("{}/blob/{id}", asked.origin))]).into_response(),
                    status => failure(status, "Server Error"),
                };
            }
            [.., "contents", ".github", "workflows", "ci.yml"] if asked.query["ref"] == replies::SHA => {
                return WORKFLOW.into_response();
            }
            _ => return failure(404, "Not Found"),
        };
        let text = body.to_string();
        let samples = self.samples.entry(route).or_default();
        samples.extend(Some(body).filter(|body| samples.len() < 12 && !samples.contains(body)));
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let tag = format!("W/\"{}\"", hasher.finish());
        if asked.header("if-none-match") == Some(&tag) {
            self.not_modified += 1;
            return StatusCode::NOT_MODIFIED.into_response();
        }
        (headers, [("etag", tag)], text).into_response()
    }

    fn list(&self, asked: &Asked, name: &str) -> Vec<&Run> {
        let period =
            asked.query.get("created").filter(|_| !self.ignores_created).map(|text| text.split_once("..").unwrap());
        let period = period.map(|(from, to)| from.parse::<Timestamp>().unwrap()..=to.parse().unwrap());
        let fits = |run: &&Run| {
            let is_running = run.jobs.iter().any(|job| job.conclusion.is_none());
            run.repo.ends_with(name)
                && period.as_ref().is_none_or(|period| period.contains(&run.created))
                && (is_running || !asked.query.contains_key("status"))
        };
        self.runs.values().rev().filter(fits).collect()
    }

    fn job(&self, id: &str) -> Option<&Job> {
        let id: u64 = id.parse().ok()?;
        self.runs.get(&(id / 10))?.jobs.iter().find(|job| job.id == id)
    }

    fn is_signed(&self, jwt: &str) -> bool {
        let Some((signed, signature)) = jwt.rsplit_once('.') else { return false };
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        let seconds_left = claims["exp"].as_i64().unwrap() - Timestamp::now().as_second();
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.app_key);
        claims["iss"] == APP.to_string().as_str()
            && (1..=600).contains(&seconds_left)
            && key.verify(signed.as_bytes(), &decode(signature)).is_ok()
    }
}

impl StandIn<Github> {
    pub(crate) fn api_url(&self) -> String {
        format!("{}/api/v3", self.url)
    }
}

pub(super) fn failure(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(json!({ "message": message }))).into_response()
}
