//! What each route of the stand-in for GitHub answers.

use std::collections::BTreeSet;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{APP, DEFAULT_BRANCH_SHA, Github, Job, Pull, Run, TOKEN, failure, replies};
use crate::stand_in::Asked;

/// The route's path in the OpenAPI description, the `Link` header and the JSON; or else any other reply.
type Answer = Result<(&'static str, HeaderMap, Value), Box<Response>>;

fn other(response: impl IntoResponse) -> Answer {
    Err(Box::new(response.into_response()))
}

fn json(route: &'static str, body: Value) -> Answer {
    Ok((route, HeaderMap::new(), body))
}

impl Github {
    pub(super) fn route(&mut self, asked: &Asked, path: &[&str], token: &str) -> Answer {
        let repos: BTreeSet<&str> = self.runs.values().map(|run| run.repo).collect();
        let listed = |is_listed: &dyn Fn(&str) -> bool| -> Value {
            repos.iter().copied().filter(|repo| is_listed(repo)).map(replies::full_repository).collect()
        };
        match *path {
            ["rate_limit"] => other("{}"),
            ["orgs", "acme", "repos"] => json("/orgs/{org}/repos", listed(&|repo| repo.starts_with("acme/"))),
            ["users", "robin", "repos"] => {
                let is_public = |repo: &str| repo.starts_with("robin/") && !self.private_repos.contains(repo);
                json("/users/{username}/repos", listed(&is_public))
            }
            ["user", "repos"] if token == TOKEN => json("/user/repos", listed(&|_| true)),
            ["user", "repos"] => other(failure(403, "Resource not accessible by integration")),
            ["installation", "repositories"] if token != TOKEN => json(
                "/installation/repositories",
                json!({"total_count": repos.len(), "repositories": listed(&|_| true)}),
            ),
            ["orgs", "acme", "installation"] => json("/orgs/{org}/installation", replies::installation(APP)),
            ["users", "robin", "installation"] => json("/users/{username}/installation", replies::installation(APP)),
            ["app", "installations", "77", "access_tokens"] => {
                let (token, end) =
                    (format!("app-{}", self.app_tokens.len()), self.now() + SignedDuration::from_hours(1));
                self.app_tokens.insert(token.clone(), end);
                json("/app/installations/{installation_id}/access_tokens", json!({"token": token, "expires_at": end}))
            }
            ["repos", owner, name, ref rest @ ..] => match repos.get(&*format!("{owner}/{name}")) {
                Some(repo) => self.route_in_repo(asked, repo, rest),
                None => other(failure(404, "Not Found")),
            },
            ["user"] => other(self.pull_request.answer(asked, path)),
            _ => other(failure(404, "Not Found")),
        }
    }

    fn route_in_repo(&mut self, asked: &Asked, repo: &str, path: &[&str]) -> Answer {
        let number = |id: &str| id.parse::<u64>().unwrap();
        let blob = |kind, id| other((StatusCode::FOUND, [("location", format!("{}/blob/{kind}/{id}", asked.origin))]));
        match *path {
            ["pulls"] if asked.query.contains_key("head") => {
                let has_head = |pull: &&Pull| {
                    asked.query["head"] == format!("{}:{}", pull.fork.unwrap_or("acme"), pull.branch)
                        && (pull.closed.is_none() || asked.query.get("state").is_some_and(|state| state == "all"))
                };
                json(
                    "/repos/{owner}/{repo}/pulls",
                    self.pulls.iter().filter(has_head).map(|pull| pull.json(repo)).collect(),
                )
            }
            ["pulls" | "issues", ..] => other(self.pull_request.answer(asked, path)),
            ["commits"] => other(axum::Json(json!([{"sha": DEFAULT_BRANCH_SHA}]))),
            ["actions", "workflows", "5"] => {
                json("/repos/{owner}/{repo}/actions/workflows/{workflow_id}", replies::workflow(repo))
            }
            ["actions", "runs"] => self.list_runs(asked, repo),
            ["actions", "workflows", "5", "runs"] => {
                let (_, headers, body) = self.list_runs(asked, repo)?;
                Ok(("/repos/{owner}/{repo}/actions/workflows/{workflow_id}/runs", headers, body))
            }
            ["actions", "jobs", id] if let Some(job) = self.job_mut(number(id)).cloned() => {
                json("/repos/{owner}/{repo}/actions/jobs/{job_id}", self.runs[&Job::run_id(job.id)].job_json(&job))
            }
            ["actions", "runs", id, ..] if !self.runs.contains_key(&number(id)) => other(failure(404, "Not Found")),
            ["actions", "runs", id] => {
                json("/repos/{owner}/{repo}/actions/runs/{run_id}", self.run_json(&self.runs[&number(id)]))
            }
            ["actions", "runs", id, "jobs"] => self.list_jobs(asked, &self.runs[&number(id)]),
            ["actions", "runs", id, "logs"] => blob("runs", id),
            ["actions", "runs", _, "artifacts"] => other(axum::Json(json!({"total_count": 0, "artifacts": []}))),
            ["actions", "artifacts", id] if let Some((run, artifact)) = self.artifact(number(id)) => {
                let (name, size) = (artifact.name, artifact.zip.len());
                other(axum::Json(
                    json!({"id": artifact.id, "name": name, "size_in_bytes": size, "expired": false, "workflow_run": {"id": run}}),
                ))
            }
            ["actions", "artifacts", id, "zip"] => blob("artifacts", id),
            ["actions", "jobs", id, "logs"] => match self.job_mut(number(id)).unwrap().log_status {
                302 => blob("jobs", id),
                status => other(failure(status, "Server Error")),
            },
            ["check-runs", id, "annotations"] => {
                let job = self.job_mut(number(id)).unwrap();
                let message =
                    job.annotation.or((job.conclusion == Some("failure")).then_some("Only an annotation says this."));
                json(
                    "/repos/{owner}/{repo}/check-runs/{check_run_id}/annotations",
                    message.into_iter().map(replies::annotation).collect(),
                )
            }
            ["contents", ".github", "workflows", "ci.yml"] => match self.workflows.get(&*asked.query["ref"]) {
                Some(&text) => other(text),
                None => other(failure(404, "Not Found")),
            },
            _ => other(failure(404, "Not Found")),
        }
    }

    /// A run lists the pull requests that are open now and have its branch, whichever started it. It lists none of a fork.
    fn run_json(&self, run: &Run) -> Value {
        let is_listed =
            |pull: &&Pull| pull.closed.is_none() && pull.fork.or(run.fork).is_none() && pull.branch == run.branch;
        run.json_with(&Vec::from_iter(self.pulls.iter().filter(is_listed).cloned()))
    }

    /// A list with a filter ends after 1,000 runs.
    fn list_runs(&self, asked: &Asked, repo: &str) -> Answer {
        let period = asked.query.get("created").filter(|_| !self.ignores_created).map(|text| {
            let (from, to) = text.split_once("..").unwrap();
            from.parse::<Timestamp>().unwrap()..=to.parse().unwrap()
        });
        let is_filtered =
            period.is_some() || ["status", "branch", "head_sha"].iter().any(|&name| asked.query.contains_key(name));
        let fits = |run: &&Run| {
            run.repo == repo
                && asked.query.get("branch").is_none_or(|branch| branch == run.branch)
                && asked.query.get("head_sha").is_none_or(|sha| sha == run.sha)
                && period.as_ref().is_none_or(|period| period.contains(&run.created))
                && (!asked.query.contains_key("status") || run.conclusion().is_none())
        };
        let known = self.stale_runs.as_ref().filter(|_| is_filtered).unwrap_or(&self.runs);
        let mut runs: Vec<&Run> = known.values().rev().filter(fits).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.created));
        let (page, headers) = asked.page(&runs[..runs.len().min(if is_filtered { 1000 } else { usize::MAX })]);
        if self.most_per_page.is_some_and(|most| page.len() > most) {
            return other(failure(502, "Server Error"));
        }
        let page: Vec<Value> = page.iter().map(|run| self.run_json(run)).collect();
        Ok(("/repos/{owner}/{repo}/actions/runs", headers, json!({"total_count": runs.len(), "workflow_runs": page})))
    }

    fn list_jobs(&self, asked: &Asked, run: &Run) -> Answer {
        let (attempt, lists_all) = (run.attempt(), asked.query.get("filter").is_some_and(|filter| filter == "all"));
        let jobs: Vec<&Job> = run.jobs.iter().rev().filter(|job| lists_all || job.attempt == attempt).collect();
        let (page, headers) = asked.page(&jobs);
        if self.most_per_page.is_some_and(|most| page.len() > most) {
            return other(failure(502, "Server Error"));
        }
        let mut page: Vec<Value> = page.iter().map(|job| run.job_json(job)).collect();
        // The steps of a job that is under way keep changing, so that its list is never free.
        for job in page.iter_mut().filter(|job| job["conclusion"].is_null()) {
            job["steps"][1]["started_at"] = json!(self.now());
        }
        Ok((
            "/repos/{owner}/{repo}/actions/runs/{run_id}/jobs",
            headers,
            json!({"total_count": jobs.len(), "jobs": page}),
        ))
    }
}
