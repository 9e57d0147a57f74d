//! Finds pipelines on GitLab by their address, and lists the pipelines around them.

use jiff::Timestamp;
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use whyred_model::Conclusion;

use super::Gitlab;
use super::replies::{MergeRequest, Pipeline};
use crate::pull::address::{Address, Subject};
use crate::pull::error::Result;
use crate::pull::on_demand::finder::{
    Found, LOG_LIFETIME, RUNS_PER_PAGE, RunFilter, RunFinder, RunOutline, no_runs, not_found,
};
use crate::pull::on_demand::series;

const PERMISSION: &str = "with the read_api scope that may read it";
/// The `source` of a child pipeline, which a list has only on request.
const CHILD: &str = "parent_pipeline";

/// The field that is read from GitLab's JSON for a job.
#[derive(Deserialize)]
struct JobOfPipeline {
    pipeline: PipelineId,
}

/// A pipeline as a job names it.
#[derive(Deserialize)]
struct PipelineId {
    id: u64,
}

/// The field that is read from an item of GitLab's list of merge requests.
#[derive(Deserialize)]
struct ListedMergeRequest {
    iid: u64,
    source_project_id: Option<u64>,
    target_project_id: Option<u64>,
}

impl RunFinder for Gitlab {
    fn fork(&self, reads_definitions: bool) -> Self {
        Self { reads_definitions, ..Self::new(self.api.fork()) }
    }

    fn find(&mut self, address: &Address) -> Result<Found<Pipeline>> {
        let address = &Address { repo: address.repo_below(&self.api.source.base).to_owned(), ..address.clone() };
        let mut repo = address.repo.clone();
        let runs = match &address.subject {
            Subject::Run { id, .. } => vec![self.required(address, &format!("pipelines/{id}"), &[])?],
            Subject::Job { id, .. } => {
                let JobOfPipeline { pipeline } = self.required(address, &format!("jobs/{id}"), &[])?;
                vec![self.required(address, &format!("pipelines/{}", pipeline.id), &[])?]
            }
            Subject::PullRequest(number) => {
                let request: MergeRequest = self.required(address, &format!("merge_requests/{number}"), &[])?;
                let pipeline = request.head_pipeline.ok_or_else(|| no_runs(address))?;
                // The pipeline of a fork's merge request runs in the fork.
                if pipeline.project_id != request.target_project_id
                    && let Some(Ok(in_fork)) = pipeline.web_url.as_deref().map(Address::parse)
                {
                    repo = in_fork.repo_below(&self.api.source.base).to_owned();
                }
                vec![pipeline]
            }
            Subject::Commit(sha) => series::candidates::<Self>(self.required(address, "pipelines", &[("sha", sha)])?),
            Subject::Branch { name, .. } => Vec::from_iter(self.latest_of_branch(address, name)?),
        };
        if runs.is_empty() { Err(no_runs(address)) } else { Ok(Found { repo, runs }) }
    }

    fn list(
        &mut self,
        repo: &str,
        like: &Pipeline,
        filter: RunFilter<'_>,
        page: Option<Url>,
    ) -> Result<(Vec<Pipeline>, Option<Url>)> {
        let (git_ref, sha, until) = filter.conditions(like.git_ref.as_deref(), like.sha.as_deref());
        let since = like.created_at.and_then(|created| created.checked_sub(LOG_LIFETIME).ok());
        let [since, until] = [since, until].map(|time| time.map(|time| time.to_string()));
        let size = RUNS_PER_PAGE.to_string();
        let given = [
            ("ref", git_ref),
            ("sha", sha),
            ("source", like.source.as_deref().filter(|&source| source == CHILD)),
            ("updated_after", since.as_deref()),
            ("created_before", until.as_deref()),
            ("per_page", Some(&size)),
        ];
        let query = Vec::from_iter(given.into_iter().filter_map(|(name, value)| Some((name, value?))));
        let url = page.unwrap_or_else(|| self.url(repo, "pipelines", &query));
        let page = self.api.page(&url)?;
        let mut pipelines: Vec<Pipeline> = page.json(&url)?.ok_or_else(|| super::not_found(repo))?;
        pipelines.retain(|pipeline| git_ref.is_none() || pipeline.git_ref.as_deref() == git_ref);
        Ok((pipelines, page.next.clone()))
    }

    fn outline(pipeline: &Pipeline) -> RunOutline {
        let created = pipeline.created_at.unwrap_or(Timestamp::UNIX_EPOCH);
        RunOutline {
            facts: pipeline.facts(),
            is_of_pull_request: pipeline.merge_request_number().is_some(),
            created,
            started: created,
            conclusion: pipeline.status.parse().unwrap_or(Conclusion::Unknown),
            was_run_again: false,
        }
    }
}

impl Gitlab {
    /// Fetches something in the address's project, and fails with advice if it is not there.
    fn required<T: DeserializeOwned>(&mut self, address: &Address, path: &str, query: &[(&str, &str)]) -> Result<T> {
        let url = self.url(&address.repo, path, query);
        self.api.json(&url)?.ok_or_else(|| not_found(address, PERMISSION))
    }

    /// Returns the latest pipeline of a branch. That may be a pipeline of its merge request, which has a ref of its own.
    fn latest_of_branch(&mut self, address: &Address, branch: &str) -> Result<Option<Pipeline>> {
        let mut pipelines: Vec<Pipeline> =
            self.required(address, "pipelines", &[("ref", branch), ("per_page", "1")])?;
        let query = [("source_branch", branch), ("state", "opened")];
        let requests: Vec<ListedMergeRequest> = self.required(address, "merge_requests", &query)?;
        if let Some(listed) = requests.iter().find(|listed| listed.source_project_id == listed.target_project_id) {
            let request: MergeRequest = self.required(address, &format!("merge_requests/{}", listed.iid), &[])?;
            pipelines.extend(request.head_pipeline);
        }
        Ok(pipelines.into_iter().max_by_key(|pipeline| pipeline.id))
    }
}
