//! Fetches the workflow file that a run was started from, with those that it calls.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use quick_cache::unsync::Cache;
use reqwest::StatusCode;
use serde::Deserialize;
use whyred_formats::Workflows;
use whyred_formats::github::Run;

use super::urls::repo_url;
use crate::pull::api::Api;
use crate::pull::error::{PullError, Result};

/// A cache of parsed workflows, keyed by their files and commits.
pub(super) struct WorkflowFiles(Cache<String, Arc<Workflows>>);

/// A file as the contents API sends it in JSON, in base64.
#[derive(Deserialize)]
struct EncodedFile {
    content: String,
}

/// An item of GitHub's list of commits.
#[derive(Deserialize)]
struct Commit {
    sha: String,
}

impl Default for WorkflowFiles {
    fn default() -> Self {
        Self(Cache::new(32))
    }
}

impl WorkflowFiles {
    /// Returns the run's workflow with those that it calls. The result is empty if the run names no file or commit.
    pub(super) fn load(&mut self, api: &mut Api, repo: &str, run: &Run) -> Result<Arc<Workflows>> {
        let Some(own_path) = run.workflow_path() else { return Ok(Arc::default()) };
        let Some(own_sha) = commit_of_workflow(api, repo, run)? else { return Ok(Arc::default()) };
        let called = run.referenced_workflows.as_deref().unwrap_or_default();
        let key = format!("{repo}/{own_path}@{own_sha} {called:?}");
        if let Some(known) = self.0.get(&key) {
            return Ok(known.clone());
        }
        let mut failure = None;
        let workflows = Workflows::load([own_path], api.source.max_yaml_aliases, |path| {
            let Some((home, rest)) = path.split_once("/.github/") else {
                return file(api, repo, path, &own_sha).map_err(|error| failure = Some(error)).ok()?;
            };
            let (name, version) = rest.split_once('@')?;
            // A branch or a tag may have moved since, so only the commit that the run names will do.
            let stem = path.strip_suffix(version)?;
            let sha = &called.iter().find(|known| known.path.starts_with(stem))?.sha;
            match file(api, home, &format!(".github/{name}"), sha) {
                // The token need not reach into another repository, and the run's own file is still of use.
                Err(error @ PullError::Forbidden(_)) => {
                    api.warn(&error);
                    None
                }
                fetched => fetched.map_err(|error| failure = Some(error)).ok()?,
            }
        });
        for (path, why) in &workflows.problems {
            api.warn(&format!("{repo}/{path}: {why}"));
        }
        if let Some(error) = failure {
            return Err(error);
        }
        let workflows = Arc::new(workflows);
        self.0.insert(key, workflows.clone());
        Ok(workflows)
    }
}

/// Returns the commit that the run's workflow file came from. A `pull_request_target` run is listed under the pull
/// request's head, but runs the default branch's file. The run does not name that commit, so it is taken to be the
/// branch's last one before the run.
fn commit_of_workflow(api: &mut Api, repo: &str, run: &Run) -> Result<Option<String>> {
    if run.event.as_deref() != Some("pull_request_target") {
        return Ok(run.head_sha.clone());
    }
    let Some(start) = run.created_at else { return Ok(None) };
    let url = repo_url(api, repo, "commits", &[("until", &start.to_string()), ("per_page", "1")]);
    Ok(api.json::<Vec<Commit>>(&url)?.into_iter().flatten().next().map(|commit| commit.sha))
}

/// Fetches the text of a file at a commit. Returns None if the server does not have it.
fn file(api: &mut Api, repo: &str, path: &str, sha: &str) -> Result<Option<String>> {
    let url = repo_url(api, repo, &format!("contents/{path}"), &[("ref", sha)]);
    let page = api.page(&url)?;
    if page.status == StatusCode::FORBIDDEN {
        return Err(page.error(&url));
    }
    let decode = |file: EncodedFile| BASE64_STANDARD.decode(file.content.replace('\n', "")).ok();
    let decoded = serde_json::from_slice(&page.body).ok().and_then(decode);
    let bytes = decoded.as_deref().unwrap_or(&page.body);
    Ok(page.status.is_success().then(|| String::from_utf8_lossy(bytes).into_owned()))
}
