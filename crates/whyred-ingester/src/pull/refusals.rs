//! Remembers what a token may not read, so that each job does not spend a request on finding that out again.

use std::collections::{BTreeSet, HashMap};

use super::api::Api;
use super::error::{PullError, Result};
use super::forge::Gap;

/// The kinds of data that the token was refused with a 403, by repository.
#[derive(Default)]
pub(super) struct Refusals(HashMap<String, BTreeSet<Gap>>);

impl Refusals {
    /// Returns what the token was refused in this repository.
    pub(super) fn of(&self, repo: &str) -> BTreeSet<Gap> {
        self.0.get(repo).cloned().unwrap_or_default()
    }

    pub(super) fn forget(&mut self, repo: &str) {
        self.0.remove(repo);
    }

    /// Runs `fetch`, unless the token is known to lack the permission. Returns None if the token lacks it.
    pub(super) fn unless_refused<T>(
        &mut self,
        api: &mut Api,
        (repo, gap): (&str, Gap),
        fetch: impl FnOnce(&mut Api) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.0.get(repo).is_some_and(|gaps| gaps.contains(&gap)) {
            return Ok(None);
        }
        match fetch(api) {
            Err(PullError::Forbidden(_)) => {
                self.0.entry(repo.to_owned()).or_default().insert(gap);
                api.warn(&warning(repo, gap));
                Ok(None)
            }
            fetched => fetched.map(Some),
        }
    }

    /// Works like [`Self::unless_refused`], but also returns None, with a warning, after any other error that is not
    /// fatal.
    pub(super) fn if_possible<T>(
        &mut self,
        api: &mut Api,
        wanted: (&str, Gap),
        fetch: impl FnOnce(&mut Api) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.unless_refused(api, wanted, fetch) {
            Err(error @ (PullError::Unavailable(_) | PullError::Unusable(_))) => {
                api.warn(&error);
                Ok(None)
            }
            fetched => fetched,
        }
    }
}

fn warning(repo: &str, gap: Gap) -> String {
    let (what, effect) = match gap {
        Gap::Annotations => {
            ("annotations", "timeouts and the reasons for cancellations will be missing; use an App or a classic token")
        }
        Gap::WorkflowFile => ("contents", "matrix axes will have no names"),
        Gap::WorkflowName => ("workflows", "some will go by the names of their files"),
        Gap::PullRequest => ("pull requests", "some jobs will lack their base branch, and cannot be inherited"),
    };
    format!("the token cannot read the {what} of {repo}, so {effect}")
}
