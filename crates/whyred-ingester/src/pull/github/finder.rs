//! Finds runs on GitHub by their address, and lists the runs around them.

use jiff::Timestamp;
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use whyred_formats::github::Run;
use whyred_model::Conclusion;

use super::Github;
use super::run_list::Reply;
use super::urls::repo_url;
use crate::pull::address::{Address, Subject};
use crate::pull::api::PAGE_SIZE;
use crate::pull::error::Result;
use crate::pull::on_demand::finder::{
    Found, LOG_LIFETIME, RUNS_PER_PAGE, RunFilter, RunFinder, RunOutline, no_runs, not_found,
};
use crate::pull::on_demand::{parallel, series};

const PERMISSION: &str = "that may read its Actions";
/// Schedules and comments can start thousands of runs on the last commit of the default branch.
const MAX_PAGES_OF_COMMIT: usize = 10;

/// The field that is read from GitHub's JSON for a job.
#[derive(Deserialize)]
struct JobOfRun {
    run_id: u64,
}

/// The fields that are read from GitHub's JSON for a pull request.
#[derive(Deserialize)]
struct PullRequest {
    head: Head,
}

/// The latest commit of a pull request.
#[derive(Deserialize)]
struct Head {
    sha: String,
}

impl RunFinder for Github {
    fn fork(&self, reads_definitions: bool) -> Self {
        Self { reads_definitions, ..Self::new(self.api.fork()) }
    }

    fn find(&mut self, address: &Address) -> Result<Found<Run>> {
        let runs = match &address.subject {
            Subject::Run { id, .. } | Subject::Job { run: Some(id), .. } => vec![self.run_with_jobs(address, *id)?],
            Subject::Job { id, run: None } => {
                let JobOfRun { run_id } = self.required(address, &format!("actions/jobs/{id}"), &[])?;
                vec![self.run_with_jobs(address, run_id)?]
            }
            Subject::PullRequest(number) => {
                let pull: PullRequest = self.required(address, &format!("pulls/{number}"), &[])?;
                self.runs_of_commit(address, &pull.head.sha, is_of_change)?
            }
            Subject::Commit(sha) => self.runs_of_commit(address, sha, |_| true)?,
            Subject::Branch { name, fork } => {
                let query = [("branch", name.as_str()), ("per_page", &PAGE_SIZE.to_string())];
                let mut runs = self.required::<Reply>(address, "actions/runs", &query)?.workflow_runs;
                let branch = fork.as_ref().map_or_else(|| name.clone(), |owner| format!("{owner}:{name}"));
                runs.retain(|run| run.facts().branch.is_some_and(|own| own.eq_ignore_ascii_case(&branch)));
                let latest = runs.iter().max_by_key(|run| (is_of_change(run), run.created_at));
                let sha = latest.and_then(|run| run.head_sha.clone()).ok_or_else(|| no_runs(address))?;
                let has_changes = runs.iter().any(is_of_change);
                let is_wanted =
                    |run: &Run| run.head_branch.as_ref() == Some(name) && (is_of_change(run) || !has_changes);
                self.runs_of_commit(address, &sha, is_wanted)?
            }
        };
        Ok(Found { repo: address.repo.clone(), runs })
    }

    fn list(
        &mut self,
        repo: &str,
        like: &Run,
        filter: RunFilter<'_>,
        page: Option<Url>,
    ) -> Result<(Vec<Run>, Option<Url>)> {
        let (branch, sha, until) = filter.conditions(like.head_branch.as_deref(), like.head_sha.as_deref());
        let created = until.map(|until| format!("{}..{until}", until.saturating_sub(LOG_LIFETIME).unwrap_or_default()));
        let size = RUNS_PER_PAGE.to_string();
        let given = [("branch", branch), ("head_sha", sha), ("created", created.as_deref()), ("per_page", Some(&size))];
        let query = Vec::from_iter(given.into_iter().filter_map(|(name, value)| Some((name, value?))));
        // A workflow that a ruleset requires belongs to another repository, and has no list of its own in this one.
        let paths =
            [like.workflow_id.map(|id| format!("actions/workflows/{id}/runs")), Some("actions/runs".to_owned())];
        let first_pages = paths.iter().flatten().map(|path| repo_url(&self.api, repo, path, &query));
        for url in page.map_or_else(|| first_pages.collect(), |page| vec![page]) {
            let page = self.api.page(&url)?;
            if let Some(Reply { workflow_runs: mut runs, .. }) = page.json(&url)? {
                runs.retain(|run| run.workflow_id == like.workflow_id);
                return Ok((runs, page.next.clone()));
            }
        }
        Err(super::run_list::not_found(repo))
    }

    fn outline(run: &Run) -> RunOutline {
        let created = run.created_at.unwrap_or(Timestamp::UNIX_EPOCH);
        let conclusion = run.conclusion.as_ref().and_then(|name| name.parse().ok());
        RunOutline {
            facts: run.facts(),
            is_of_pull_request: run.is_of_pull_request(),
            created,
            started: run.run_started_at.unwrap_or(created),
            conclusion: conclusion.unwrap_or(Conclusion::Unknown),
            was_run_again: run.run_attempt > Some(1),
        }
    }
}

impl Github {
    /// Fetches something in the address's repository, and fails with advice if it is not there.
    fn required<T: DeserializeOwned>(&mut self, address: &Address, path: &str, query: &[(&str, &str)]) -> Result<T> {
        let url = repo_url(&self.api, &address.repo, path, query);
        self.api.json(&url)?.ok_or_else(|| not_found(address, PERMISSION))
    }

    /// Fetches a run. It asks for its jobs at the same time, since the session keeps them for the next step.
    fn run_with_jobs(&mut self, address: &Address, id: u64) -> Result<Run> {
        let mut other = self.fork(false);
        let list_jobs = move || _ = other.job_pages(&address.repo, id);
        parallel::join(list_jobs, || self.required(address, &format!("actions/runs/{id}"), &[])).1
    }

    /// Returns those runs of a commit that are wanted and may still count, oldest first.
    fn runs_of_commit(&mut self, address: &Address, sha: &str, is_wanted: impl Fn(&Run) -> bool) -> Result<Vec<Run>> {
        let query = [("head_sha", sha), ("per_page", &PAGE_SIZE.to_string())];
        let mut next = Some(repo_url(&self.api, &address.repo, "actions/runs", &query));
        let mut runs = Vec::new();
        for _ in 0..MAX_PAGES_OF_COMMIT {
            let Some(url) = next else { break };
            let page = self.api.page(&url)?;
            runs.extend(page.json::<Reply>(&url)?.ok_or_else(|| not_found(address, PERMISSION))?.workflow_runs);
            next = page.next.clone();
        }
        runs.retain(|run| run.head_sha.as_deref() == Some(sha) && is_wanted(run));
        let runs = series::candidates::<Self>(runs);
        if runs.is_empty() { Err(no_runs(address)) } else { Ok(runs) }
    }
}

/// Returns true if a push or a pull request started the run. A scheduled or a manual run only happens to have its commit.
fn is_of_change(run: &Run) -> bool {
    run.is_of_pull_request() || run.event.as_deref() == Some("push")
}
