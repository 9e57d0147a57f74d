//! Finds the pull request that started a run.
//!
//! A run's own `pull_requests` are those that are open now and have its branch. That leaves out forks and closed pull
//! requests, and takes in later ones from the same branch.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use whyred_formats::github::{Run, pull_request_among};

use super::urls::repo_url;
use crate::pull::api::Api;
use crate::pull::error::Result;

/// A run can be created a while after its pull request was closed, as that of the `closed` event is.
const START_DELAY: SignedDuration = SignedDuration::from_mins(2);

/// The fields of GitHub's JSON for a pull request that help to match it to a run.
#[derive(Deserialize)]
struct PullRequest {
    number: u64,
    title: Option<String>,
    created_at: Option<Timestamp>,
    closed_at: Option<Timestamp>,
    head: Side,
    base: Option<Side>,
}

/// The head or the base of a pull request.
#[derive(Deserialize)]
struct Side {
    #[serde(rename = "ref")]
    branch: Option<String>,
    sha: Option<String>,
}

/// Returns the pull request's number and base branch, each only if it is certain. Returns None if no pull request has
/// the run's branch.
pub(super) fn find(api: &mut Api, repo: &str, run: &Run) -> Result<Option<(Option<u64>, Option<String>)>> {
    let url = match (run.head_owner(), &run.head_branch, &run.head_sha) {
        (Some(owner), Some(branch), _) => {
            repo_url(api, repo, "pulls", &[("head", &format!("{owner}:{branch}")), ("state", "all")])
        }
        // For a fork that was deleted. This only finds a pull request that was merged.
        (_, _, Some(sha)) => repo_url(api, repo, &format!("commits/{sha}/pulls"), &[]),
        _ => return Ok(None),
    };
    let mut candidates: Vec<PullRequest> = api.pages::<Vec<_>>(url)?.into_iter().flatten().flatten().collect();
    candidates.retain(|pull| pull.head.branch == run.head_branch);
    if candidates.is_empty() {
        return Ok(None);
    }
    if let Some(start) = run.created_at {
        candidates.retain(|pull| pull.created_at.is_none_or(|opened| opened <= start));
        // A label or an edit can start a run on a pull request that was closed long ago, but only at its last commit.
        let was_open = |pull: &PullRequest| pull.closed_at.is_none_or(|closed| start <= closed + START_DELAY);
        candidates.retain(|pull| was_open(pull) || pull.head.sha == run.head_sha);
        prefer(&mut candidates, was_open);
    }
    // The run has the title of its pull request, unless `run-name` or an edit has changed one of them.
    prefer(&mut candidates, |pull| pull.title == run.display_title);
    let number_and_base = |pull: PullRequest| Some((pull.number, pull.base?.branch?));
    Ok(Some(pull_request_among(&Vec::from_iter(candidates.into_iter().filter_map(number_and_base)))))
}

/// Keeps only the candidates that fit, unless none does.
fn prefer(candidates: &mut Vec<PullRequest>, fits: impl Fn(&PullRequest) -> bool) {
    if candidates.iter().any(&fits) {
        candidates.retain(fits);
    }
}
