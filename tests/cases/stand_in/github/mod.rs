//! GitHub's REST API below `/api/v3`, with its quota, its tokens, its redirects and faults on demand.

pub(crate) mod comments;
mod quota;
mod replies;
mod routes;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::comments::PullRequest;
use self::quota::Quota;
pub(crate) use self::replies::{DEFAULT_BRANCH_SHA, SHA};
pub(crate) use self::runs::{Artifact, Job, Pull, Run, ago};
use super::{ANY_PORT, Asked, StandIn};
use crate::samples::zipped;

pub(crate) const TOKEN: &str = "sample-token";
pub(crate) const APP: u64 = 1234;
const WORKFLOW: &str = "name: CI\non: push\njobs: {test: {strategy: {matrix: {os: [linux, mac]}}}}";

#[derive(Default)]
pub(crate) struct Github {
    pub(crate) runs: BTreeMap<u64, Run>,
    pub(crate) pulls: Vec<Pull>,
    /// The workflow file at each commit.
    pub(crate) workflows: BTreeMap<&'static str, &'static str>,
    pub(crate) private_repos: BTreeSet<&'static str>,
    /// Now and then it answers with a 5xx, a secondary limit or a primary one.
    pub(crate) is_moody: bool,
    /// A request whose path has one of these texts is answered with the status beside it.
    pub(crate) faults: Vec<(String, u16)>,
    /// A page with more jobs or runs than this takes it too long.
    pub(crate) most_per_page: Option<usize>,
    pub(crate) ignores_created: bool,
    /// Lists with a filter show these runs, as a search index that lags does.
    pub(crate) stale_runs: Option<BTreeMap<u64, Run>>,
    pub(crate) quota: Quota,
    /// Set by a simulation.
    pub(crate) time: Option<Timestamp>,
    pub(crate) app_key: Vec<u8>,
    pub(crate) requests: u64,
    pub(crate) not_modified: u64,
    pub(crate) logs_served: u64,
    /// The size of the JSON that it has sent for each route.
    pub(crate) bytes_sent: BTreeMap<&'static str, u64>,
    /// What a client did that it must not.
    pub(crate) offences: Vec<String>,
    /// The first few replies of each route, under its path in the OpenAPI description.
    pub(crate) samples: BTreeMap<&'static str, Vec<Value>>,
    pub(crate) pull_request: PullRequest,
    closed_until: Option<Timestamp>,
    /// When each token that an App was given expires.
    app_tokens: BTreeMap<String, Timestamp>,
}

impl Github {
    pub(crate) fn start(runs: impl IntoIterator<Item = Run>) -> StandIn<Self> {
        Self::start_at(ANY_PORT, runs)
    }

    pub(crate) fn start_at(address: &str, runs: impl IntoIterator<Item = Run>) -> StandIn<Self> {
        let runs = runs.into_iter().map(|run| (run.id, run)).collect();
        let (pulls, workflows) = (vec![Pull::new(42, "topic")], BTreeMap::from([(SHA, WORKFLOW)]));
        StandIn::start_at(address, Self { runs, pulls, workflows, ..Self::default() }, Self::answer)
    }

    pub(crate) fn add(&mut self, run: Run) {
        self.runs.insert(run.id, run);
    }

    pub(crate) fn fail_on(&mut self, part_of_path: impl ToString, status: u16) {
        self.faults.push((part_of_path.to_string(), status));
    }

    pub(crate) fn job_mut(&mut self, id: u64) -> Option<&mut Job> {
        self.runs.get_mut(&Job::run_id(id))?.jobs.iter_mut().find(|job| job.id == id)
    }

    /// Finds an artifact, with the id of the first run that has it.
    fn artifact(&self, id: u64) -> Option<(u64, &Artifact)> {
        let of_run = |run: &'_ Run| run.jobs.iter().flat_map(|job| &job.artifacts).any(|artifact| artifact.id == id);
        let run = self.runs.values().find(|run| of_run(run))?;
        Some((run.id, run.jobs.iter().flat_map(|job| &job.artifacts).find(|artifact| artifact.id == id)?))
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.time.unwrap_or_else(Timestamp::now)
    }

    fn answer(&mut self, asked: &Asked) -> Response {
        self.requests += 1;
        if self.is_moody && self.requests.is_multiple_of(701) {
            return failure(502, "Server Error");
        }
        if let Some((kind, id)) = asked.path.strip_prefix("/blob/").and_then(|rest| rest.split_once('/')) {
            self.offences.extend(asked.header("authorization").map(|_| "sent the token after a redirect".to_owned()));
            self.logs_served += 1;
            return match (kind, id.parse().unwrap()) {
                ("jobs", id) => self.job_mut(id).unwrap().log().into_response(),
                ("artifacts", id) => self.artifact(id).unwrap().1.zip.clone().into_response(),
                (_, id) => zipped(&self.runs[&id].archive()).into_response(),
            };
        }
        // `gh` takes it for github.com, whose API has no such prefix.
        let path: Vec<&str> = asked.path.trim_start_matches("/api/v3").split('/').skip(1).collect();
        let token = asked.header("authorization").unwrap_or_default().rsplit(' ').next().unwrap();
        let is_of_app = matches!(path[..], [.., "installation" | "access_tokens"]);
        let is_valid = token == TOKEN || self.app_tokens.get(token).is_some_and(|&end| self.now() < end);
        if asked.header("user-agent").is_none() || !(if is_of_app { self.is_signed(token) } else { is_valid }) {
            return failure(401, "Bad credentials");
        }
        let fault = self.faults.iter().find(|(part, _)| asked.path.contains(part)).map(|&(_, status)| match status {
            403 => failure(status, "Resource not accessible by personal access token"),
            _ => failure(status, "Server Error"),
        });
        let mut response = self.limit().or(fault).unwrap_or_else(|| self.reply(asked, &path, token));
        if response.status() != StatusCode::NOT_MODIFIED && !is_of_app && path != ["rate_limit"] {
            self.quota.spend();
        }
        self.quota.describe(response.headers_mut());
        response
    }

    fn limit(&mut self) -> Option<Response> {
        let now = self.now();
        if self.quota.is_used_up(now) {
            self.offences.push("used up the quota".to_owned());
            return Some(failure(403, "API rate limit exceeded"));
        }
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

    /// An ETag holds only for the token that got it.
    fn reply(&mut self, asked: &Asked, path: &[&str], token: &str) -> Response {
        let (route, headers, body) = match self.route(asked, path, token) {
            Ok(json) => json,
            Err(other) => return *other,
        };
        let text = body.to_string();
        let samples = self.samples.entry(route).or_default();
        samples.extend(Some(body).filter(|body| samples.len() < 12 && !samples.contains(body)));
        let mut hasher = DefaultHasher::new();
        (&text, token).hash(&mut hasher);
        let tag = format!("W/\"{}\"", hasher.finish());
        if asked.header("if-none-match") == Some(&tag) {
            self.not_modified += 1;
            return StatusCode::NOT_MODIFIED.into_response();
        }
        *self.bytes_sent.entry(route).or_default() += text.len() as u64;
        (headers, [("etag", tag)], text).into_response()
    }

    fn is_signed(&self, jwt: &str) -> bool {
        let Some((signed, signature)) = jwt.rsplit_once('.') else { return false };
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
        let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
        let seconds_left = claims["exp"].as_i64().unwrap() - self.now().as_second();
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

fn failure(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(json!({ "message": message }))).into_response()
}
