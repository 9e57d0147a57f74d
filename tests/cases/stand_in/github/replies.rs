//! Runs, jobs and the like as GitHub writes them.

use serde_json::{Value, json};

use super::{Job, Pull, Run};

pub(crate) const DEFAULT_BRANCH_SHA: &str = "d00d1e5a7b9c2d4e6f8a0b5f3a9c1d7e2b4a6f8c";
pub(crate) const SHA: &str = "5f3a9c1d7e2b4a6f8c0d1e3f5a7b9c2d4e6f8a0b";
/// `gh` follows the links in a run, and knows this host.
const API: &str = "http://api.github.localhost";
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

/// With the further fields that a repository has in a user's or an installation's list, and in a pull request.
pub(super) fn full_repository(full_name: &str) -> Value {
    let mut full = repository(full_name);
    let time = "2026-01-01T00:00:00Z";
    for (names, value) in [
        ("stargazers_count watchers_count watchers open_issues open_issues_count forks forks_count size", json!(0)),
        ("disabled archived has_projects has_issues has_wiki has_pages has_downloads", json!(false)),
        ("homepage language mirror_url license", Value::Null),
        ("clone_url ssh_url svn_url git_url", json!(WEB)),
        ("created_at updated_at pushed_at", json!(time)),
        ("default_branch", json!("main")),
    ] {
        names.split(' ').for_each(|name| full[name] = value.clone());
    }
    full
}

pub(super) fn workflow(repo: &str) -> Value {
    let workflow = json!({"id": 5, "node_id": "W_1", "name": "CI", "path": ".github/workflows/ci.yml", "state": "active",
        "created_at": "2026-01-01T00:00:00Z", "updated_at": "2026-01-01T00:00:00Z"});
    with_links(workflow, &format!("{API}/repos/{repo}/actions/workflows/5"), "html badge")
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

impl Pull {
    pub(super) fn json(&self, repo: &str) -> Value {
        let side = |owner: &str, branch: &str| {
            json!({"label": format!("{owner}:{branch}"), "ref": branch, "sha": DEFAULT_BRANCH_SHA, "user": account(owner),
                "repo": full_repository(repo)})
        };
        let relations =
            ["comments", "commits", "statuses", "html", "issue", "review_comments", "review_comment", "self"];
        let links: Value = relations.into_iter().map(|name| (name, json!({"href": API}))).collect();
        let pull = json!({"id": self.number, "node_id": "PR_1", "number": self.number, "title": self.title, "body": null,
            "state": if self.closed.is_some() { "closed" } else { "open" }, "locked": false, "user": account("sample-user"),
            "created_at": self.opened, "updated_at": self.opened, "closed_at": self.closed, "merged_at": self.closed,
            "head": side(self.fork.unwrap_or("acme"), self.branch), "base": side("acme", self.base), "_links": links,
            "labels": [], "assignee": null, "milestone": null, "merge_commit_sha": null, "auto_merge": null,
            "author_association": "MEMBER"});
        let links = "comments commits diff html issue patch review_comment review_comments statuses";
        with_links(pull, &format!("{API}/repos/{repo}/pulls/{}", self.number), links)
    }
}

impl Run {
    /// As a webhook has it while pull request 42 is open.
    pub(crate) fn json(&self) -> Value {
        let is_listed = self.fork.is_none() && self.branch == "topic";
        self.json_with(is_listed.then(|| Pull::new(42, "topic")).as_slice())
    }

    pub(super) fn json_with(&self, pulls: &[Pull]) -> Value {
        let side = |branch| json!({"ref": branch, "sha": SHA, "repo": {"id": 1, "url": API, "name": "widgets"}});
        let listed = |pull: &Pull| json!({"id": pull.number, "number": pull.number, "url": API, "head": side(pull.branch), "base": side(pull.base)});
        let person = json!({"name": "Sample", "email": "sample@example.com"});
        let head = self.fork.map_or(self.repo.to_owned(), |owner| format!("{owner}/widgets"));
        let run = json!({"id": self.id, "name": self.name(), "node_id": "WFR_1", "head_branch": self.branch, "head_sha": self.sha,
            "path": ".github/workflows/ci.yml", "display_title": self.title, "run_number": self.id % 100_000,
            "event": self.event, "status": status(self.conclusion().is_some()), "conclusion": self.conclusion(), "workflow_id": 5,
            "check_suite_id": self.id, "check_suite_node_id": "CS_1", "pull_requests": Vec::from_iter(pulls.iter().map(listed)),
            "created_at": self.created, "updated_at": self.updated, "run_started_at": self.started(),
            "actor": account("sample-user"), "triggering_actor": account("sample-user"), "run_attempt": self.attempt(),
            "referenced_workflows": [], "previous_attempt_url": null, "html_url": format!("{WEB}/{}/actions/runs/{}", self.repo, self.id),
            "head_commit": {"id": SHA, "tree_id": SHA, "message": "Turn the gears", "timestamp": self.created, "author": person, "committer": person}});
        let mut run = with_links(run, &self.url(), "jobs logs check_suite artifacts cancel rerun workflow");
        (run["repository"], run["head_repository"]) = (repository(self.repo), repository(&head));
        run
    }

    pub(crate) fn job_json(&self, job: &Job) -> Value {
        let (repo, id) = (self.repo, job.id);
        let ended = job.conclusion.map(|_| job.ended());
        let step = |number: u32, name: &str, conclusion: Option<&str>| {
            json!({"name": name, "status": status(conclusion.is_some()), "conclusion": conclusion, "number": number,
                "started_at": job.started, "completed_at": ended})
        };
        let steps = [
            step(1, "Set up job", Some("success")),
            step(2, "Test the gears", job.conclusion),
            step(3, "Complete job", job.conclusion.and(Some("success"))),
        ];
        json!({"id": id, "run_id": self.id, "workflow_name": self.name(), "head_branch": self.branch, "run_url": self.url(),
            "run_attempt": job.attempt, "node_id": "CR_1", "head_sha": self.sha, "url": format!("{API}/repos/{repo}/actions/jobs/{id}"),
            "html_url": format!("{WEB}/{repo}/actions/runs/{}/job/{id}", self.id), "status": status(ended.is_some()),
            "conclusion": job.conclusion, "created_at": job.started, "started_at": job.started, "completed_at": ended,
            "name": job.name, "steps": steps, "check_run_url": format!("{API}/repos/{repo}/check-runs/{id}"),
            "labels": ["ubuntu-24.04"], "runner_id": 3, "runner_name": job.runner, "runner_group_id": 0,
            "runner_group_name": "GitHub Actions"})
    }

    /// When its last attempt started.
    fn started(&self) -> jiff::Timestamp {
        if self.attempt() > 1 { self.updated } else { self.created }
    }

    fn name(&self) -> &str {
        if self.has_run_name { self.title } else { "CI" }
    }

    fn url(&self) -> String {
        format!("{API}/repos/{}/actions/runs/{}", self.repo, self.id)
    }
}
