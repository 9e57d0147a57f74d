//! Runs, jobs and the like as GitHub writes them.

use serde_json::{Value, json};

use super::github::{Job, Run};

pub(super) const SHA: &str = "5f3a9c1d7e2b4a6f8c0d1e3f5a7b9c2d4e6f8a0b";
const API: &str = "https://api.github.example";
const WEB: &str = "https://github.example";

/// Adds `NAME_url` for each of `names`.
fn with_links(mut value: Value, base: &str, names: &str) -> Value {
    names.split(' ').for_each(|name| value[format!("{name}_url")] = format!("{base}/{name}").into());
    value["url"] = base.into();
    value
}

fn account(login: &str) -> Value {
    let account =
        json!({"login": login, "id": 1, "node_id": "U_1", "gravatar_id": "", "type": "User", "site_admin": false});
    let links =
        "avatar events followers following gists html organizations received_events repos starred subscriptions";
    with_links(account, &format!("{API}/users/{login}"), links)
}

pub(super) fn repository(full_name: &str) -> Value {
    let (owner, name) = full_name.split_once('/').unwrap();
    let repository = json!({"id": 1, "node_id": "R_1", "name": name, "full_name": full_name, "private": true,
        "owner": account(owner), "description": null, "fork": false});
    let links = "archive assignees blobs branches collaborators comments commits compare contents contributors deployments \
        downloads events forks git_commits git_refs git_tags hooks html issue_comment issue_events issues keys labels languages \
        merges milestones notifications pulls releases stargazers statuses subscribers subscription tags teams trees";
    with_links(repository, &format!("{API}/repos/{full_name}"), links)
}

pub(super) fn installation(app: u64) -> Value {
    let mut installation = json!({"id": 77, "app_id": app, "app_slug": "whyred", "target_id": 1, "target_type": "Organization",
        "single_file_name": null, "repository_selection": "all", "events": [], "account": account("acme"),
        "permissions": {"actions": "read"}, "created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z",
        "suspended_by": null, "suspended_at": null});
    // The description wants the account to be a user and an enterprise at once.
    for (key, value) in [
        ("name", "Acme"),
        ("slug", "acme"),
        ("created_at", "2026-01-01T00:00:00Z"),
        ("updated_at", "2026-01-01T00:00:00Z"),
    ] {
        installation["account"][key] = value.into();
    }
    with_links(installation, &format!("{API}/app/installations/77"), "access_tokens html repositories")
}

pub(super) fn annotation(message: &str) -> Value {
    json!({"path": ".github", "blob_href": format!("{WEB}/blob/{SHA}/.github"), "start_line": 8, "start_column": null,
        "end_line": 8, "end_column": null, "annotation_level": "failure", "title": "", "message": message, "raw_details": ""})
}

fn status(is_over: bool) -> &'static str {
    if is_over { "completed" } else { "in_progress" }
}

impl Run {
    pub(crate) fn json(&self) -> Value {
        let is_over = self.jobs.iter().all(|job| job.conclusion.is_some());
        let side = |branch| json!({"ref": branch, "sha": SHA, "repo": {"id": 1, "url": API, "name": "widgets"}});
        let person = json!({"name": "Sample", "email": "sample@example.com"});
        let run = json!({"id": self.id, "name": "CI", "node_id": "WFR_1", "head_branch": "topic", "head_sha": self.sha,
            "path": ".github/workflows/ci.yml", "display_title": "Turn the gears", "run_number": self.id % 100_000,
            "event": "pull_request", "status": status(is_over), "conclusion": is_over.then_some("failure"), "workflow_id": 5,
            "check_suite_id": self.id, "check_suite_node_id": "CS_1",
            "pull_requests": Vec::from_iter((!self.is_of_fork).then(|| {
                json!({"id": 1, "number": 42, "url": API, "head": side("topic"), "base": side("main")})
            })),
            "created_at": self.created, "updated_at": self.updated, "run_started_at": self.created,
            "actor": account("sample-user"), "triggering_actor": account("sample-user"), "run_attempt": self.attempt(),
            "referenced_workflows": [], "previous_attempt_url": null,
            "head_commit": {"id": SHA, "tree_id": SHA, "message": "Turn the gears", "timestamp": self.created, "author": person, "committer": person},
            "repository": repository(self.repo), "head_repository": repository(self.repo)});
        with_links(run, &self.url(), "html jobs logs check_suite artifacts cancel rerun workflow")
    }

    pub(crate) fn job_json(&self, job: &Job) -> Value {
        let (repo, id) = (self.repo, job.id);
        let ended = job.conclusion.map(|_| job.started + jiff::SignedDuration::from_secs(9));
        let step = |number: u32, name: &str, conclusion: Option<&str>| {
            json!({"name": name, "status": status(conclusion.is_some()), "conclusion": conclusion, "number": number,
                "started_at": job.started, "completed_at": ended})
        };
        let steps = [step(1, "Set up job", Some("success")), step(2, "Test the gears", job.conclusion)];
        json!({"id": id, "run_id": self.id, "workflow_name": "CI", "head_branch": "topic", "run_url": self.url(),
            "run_attempt": job.attempt, "node_id": "CR_1", "head_sha": self.sha, "url": format!("{API}/repos/{repo}/actions/jobs/{id}"),
            "html_url": format!("{WEB}/{repo}/actions/runs/{}/job/{id}", self.id), "status": status(ended.is_some()),
            "conclusion": job.conclusion, "created_at": job.started, "started_at": job.started, "completed_at": ended,
            "name": job.name, "steps": steps, "check_run_url": format!("{API}/repos/{repo}/check-runs/{id}"),
            "labels": ["ubuntu-24.04"], "runner_id": 3, "runner_name": "GitHub Actions 3", "runner_group_id": 0,
            "runner_group_name": "GitHub Actions"})
    }

    fn url(&self) -> String {
        format!("{API}/repos/{}/actions/runs/{}", self.repo, self.id)
    }
}
