//! Defines what a fetch on demand needs from a CI system, beyond what a source that polls does.

use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use whyred_model::{Conclusion, Facts};

use crate::pull::address::Address;
use crate::pull::error::{PullError, Result};
use crate::pull::forge::Forge;

/// A run of GitHub takes 12 kB in a list, and the wanted ones are mostly among the first few.
pub(in crate::pull) const RUNS_PER_PAGE: usize = 30;
/// No CI system keeps logs for longer than this.
pub(in crate::pull) const LOG_LIFETIME: SignedDuration = SignedDuration::from_hours(400 * 24);

/// Finds runs by their address, and lists the runs around them.
pub(in crate::pull) trait RunFinder: Forge<Run: Send + Sync> + Sized + Sync {
    /// Returns a client for another thread. Without `reads_definitions`, it describes jobs without their workflow file.
    fn fork(&self, reads_definitions: bool) -> Self;

    /// Returns the runs that an address names. It fails if there are none.
    fn find(&mut self, address: &Address) -> Result<Found<Self::Run>>;

    /// Returns one page of the runs of the same workflow as `like`, newest first, and the address of the next page. A
    /// server may ignore a part of the filter.
    fn list(
        &mut self,
        repo: &str,
        like: &Self::Run,
        filter: RunFilter<'_>,
        page: Option<Url>,
    ) -> Result<(Vec<Self::Run>, Option<Url>)>;

    /// Returns what a list tells of a run.
    fn outline(run: &Self::Run) -> RunOutline;
}

/// The runs that an address names.
pub(in crate::pull) struct Found<R> {
    pub(in crate::pull) repo: String,
    pub(in crate::pull) runs: Vec<R>,
}

/// Says which runs to list. Each time is the latest at which a run was created.
#[derive(Clone, Copy)]
pub(in crate::pull) enum RunFilter<'a> {
    /// The runs of the same branch or pull request.
    SameBranch(Option<Timestamp>),
    /// The runs of the branch with this name.
    Branch(&'a str, Timestamp),
    SameCommit,
    /// The runs of any branch. Without a time, the list has no filter at all, and GitHub's does not lag.
    All(Option<Timestamp>),
}

impl<'a> RunFilter<'a> {
    /// Returns the branch, the commit and the latest creation time to ask for, around a run of `branch` and `sha`.
    pub(in crate::pull) fn conditions(
        self,
        branch: Option<&'a str>,
        sha: Option<&'a str>,
    ) -> (Option<&'a str>, Option<&'a str>, Option<Timestamp>) {
        match self {
            Self::SameBranch(until) => (branch, None, until),
            Self::Branch(name, until) => (Some(name), None, Some(until)),
            Self::SameCommit => (None, sha, None),
            Self::All(until) => (None, None, until),
        }
    }
}

/// What is known of a run before its jobs are listed.
pub(in crate::pull) struct RunOutline {
    pub(in crate::pull) facts: Facts,
    pub(in crate::pull) is_of_pull_request: bool,
    pub(in crate::pull) created: Timestamp,
    /// When its last attempt started.
    pub(in crate::pull) started: Timestamp,
    /// The conclusion of its last attempt.
    pub(in crate::pull) conclusion: Conclusion,
    /// True if it is known to have been run again.
    pub(in crate::pull) was_run_again: bool,
}

/// Builds the error for a 404. Both CI systems give that for a private repository too.
pub(in crate::pull) fn not_found(address: &Address, permission: &str) -> PullError {
    PullError::Unusable(format!(
        "{address} was not found (404); if the repository is private, use a token {permission}, \
         and otherwise check the address, since old runs are deleted"
    ))
}

pub(in crate::pull) fn no_runs(address: &Address) -> PullError {
    PullError::Unusable(format!("{address} has no runs; if it was pushed a moment ago, try again shortly"))
}
