//! Parses a workflow run.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use whyred_model::{Facts, Record};

use crate::run_failure;

/// This is the `status` of a run or a job that has ended.
pub(super) const COMPLETED: &str = "completed";

/// With these events, a run's title is by default that of its commit, pull request, issue or release.
/// With the others it is the workflow's name.
const EVENTS_WITH_TITLES: [&str; 6] =
    ["push", "pull_request", "pull_request_target", "issues", "issue_comment", "release"];

/// `Run` holds a workflow run as GitHub's API and webhooks describe it.
#[derive(Clone, Debug, Deserialize)]
pub struct Run {
    pub id: u64,
    pub run_attempt: Option<u32>,
    pub updated_at: Option<Timestamp>,
    pub created_at: Option<Timestamp>,
    pub referenced_workflows: Option<Vec<CalledWorkflow>>,
    pub workflow_id: Option<u64>,
    pub event: Option<String>,
    pub display_title: Option<String>,
    pub head_branch: Option<String>,
    pub head_sha: Option<String>,
    /// The workflow's name, which the caller sets if it knows the name from elsewhere.
    #[serde(skip)]
    pub workflow_name: Option<String>,
    status: Option<String>,
    pub conclusion: Option<String>,
    /// The workflow's name, unless `run-name` replaces it with the run's title.
    name: Option<String>,
    path: Option<String>,
    run_number: Option<u64>,
    pub run_started_at: Option<Timestamp>,
    html_url: Option<String>,
    actor: Option<Account>,
    repository: Option<Repository>,
    /// GitHub writes null for a fork that was deleted, which is not the same as a reply that leaves the field out.
    #[serde(default, deserialize_with = "deserialize_some")]
    head_repository: Option<Option<Repository>>,
    /// The open pull requests, in any repository, that have the run's branch. GitHub lists none that come from forks.
    pull_requests: Option<Vec<Option<ListedPullRequest>>>,
}

/// `CalledWorkflow` names a reusable workflow that a run called.
#[derive(Clone, Debug, Deserialize)]
pub struct CalledWorkflow {
    /// The path has the form `owner/repo/.github/workflows/x.yml@ref`.
    pub path: String,
    pub sha: String,
}

/// `Repository` holds a repository as GitHub's API describes it.
#[derive(Clone, Debug, Deserialize)]
pub struct Repository {
    pub full_name: String,
    id: Option<u64>,
}

/// `Account` holds a user or a bot.
#[derive(Clone, Debug, Deserialize)]
struct Account {
    login: String,
}

/// `ListedPullRequest` holds a pull request as a run lists it.
#[derive(Clone, Debug, Deserialize)]
struct ListedPullRequest {
    number: u64,
    base: Base,
}

/// `Base` holds the branch that a pull request targets.
#[derive(Clone, Debug, Deserialize)]
struct Base {
    #[serde(rename = "ref")]
    branch: String,
    repo: Option<BaseRepository>,
}

/// `BaseRepository` identifies the repository that a pull request targets.
#[derive(Clone, Debug, Deserialize)]
struct BaseRepository {
    id: u64,
}

impl Run {
    /// Returns true if the run has ended.
    pub fn is_over(&self) -> bool {
        self.status.as_deref() == Some(COMPLETED)
    }

    /// Returns true if the run has ended in success.
    pub fn has_passed(&self) -> bool {
        self.conclusion.as_deref() == Some("success")
    }

    /// Returns true if the run has failed, or could not start.
    pub fn has_failed(&self) -> bool {
        self.conclusion.as_deref() == Some("failure") || self.has_failed_to_start()
    }

    /// Returns true if GitHub reports a startup failure. Most runs that never start are instead reported as plain
    /// failures without jobs.
    pub(super) fn has_failed_to_start(&self) -> bool {
        self.conclusion.as_deref() == Some("startup_failure")
    }

    /// Returns true if a pull request event triggered the run.
    pub fn is_of_pull_request(&self) -> bool {
        self.event.as_deref().is_some_and(|event| event.starts_with("pull_request"))
    }

    /// Returns the facts that hold for the jobs of all attempts of the run.
    pub fn facts(&self) -> Facts {
        let name_from_run = if self.name_is_title() { None } else { self.name.clone() };
        let (pr, base) = pull_request_among(&self.listed_pull_requests());
        Facts {
            provider_run_id: Some(self.id.to_string()),
            repo: self.repository.as_ref().map(|repository| repository.full_name.clone()),
            workflow: self.workflow_name.clone().or(name_from_run).filter(|name| !name.is_empty()),
            workflow_file: self.workflow_path().and_then(|path| path.rsplit('/').next()).map(str::to_owned),
            run: self.run_number.map(|number| number.to_string()),
            title: self.display_title.clone(),
            branch: self.branch(),
            sha: self.head_sha.clone(),
            pr,
            base,
            event: self.event.clone(),
            actor: self.actor.as_ref().map(|actor| actor.login.clone()),
            ..Facts::default()
        }
    }

    /// Returns the run's [`facts`](Self::facts), with `passed_attempt` set if this attempt passed.
    pub fn facts_with_outcome(&self) -> Facts {
        let passed_attempt = self.has_passed().then(|| self.run_attempt.unwrap_or(1));
        Facts { passed_attempt, ..self.facts() }
    }

    /// Builds the synthetic job for a run that failed although none of its jobs did. `facts` are those of the run.
    pub fn failure_record(&self, mut facts: Facts, has_jobs: bool) -> Record {
        let message = if has_jobs {
            "The run failed although none of its jobs made it fail, as it does when a later job or its matrix is invalid"
        } else {
            "The run failed before it started any job, as it does when its workflow file is invalid"
        };
        facts.attempt = self.run_attempt;
        facts.created = self.run_started_at.or(self.created_at);
        facts.url = self.html_url.clone();
        run_failure::record(facts, message.to_owned())
    }

    /// Returns the path of the run's workflow file, or `None` for one of GitHub's built-in workflows.
    pub fn workflow_path(&self) -> Option<&str> {
        let path = self.path.as_deref()?.split('@').next()?;
        Some(&path[path.find(".github/workflows/")?..])
    }

    /// Returns the owner of the repository that has the run's branch, or `None` if that is unknown or a deleted fork.
    pub fn head_owner(&self) -> Option<&str> {
        self.head_repository.as_ref()?.as_ref()?.full_name.split('/').next()
    }

    /// Returns the number and the base branch of each pull request that the run lists and can belong to.
    pub fn listed_pull_requests(&self) -> Vec<(u64, String)> {
        if !self.is_of_pull_request() {
            return Vec::new();
        }
        let own_id = self.repository.as_ref().and_then(|repository| repository.id);
        let targets_own_repo = |pull: &&ListedPullRequest| {
            pull.base.repo.as_ref().zip(own_id).is_none_or(|(repo, own_id)| repo.id == own_id)
        };
        let listed = self.pull_requests.iter().flatten().flatten();
        listed.filter(targets_own_repo).map(|pull| (pull.number, pull.base.branch.clone())).collect()
    }

    /// Returns the run's branch. A fork's is written `OWNER:BRANCH`, as on GitHub's pages, to tell it from the
    /// repository's own.
    fn branch(&self) -> Option<String> {
        let branch = self.head_branch.as_ref()?;
        let is_of_fork = match (&self.head_repository, &self.repository) {
            (Some(Some(head)), Some(own)) => !head.full_name.eq_ignore_ascii_case(&own.full_name),
            (Some(None), _) => self.is_of_pull_request(),
            (None | Some(Some(_)), _) => false,
        };
        Some(if is_of_fork { format!("{}:{branch}", self.head_owner().unwrap_or("unknown")) } else { branch.clone() })
    }

    /// Returns true if `run-name` has evidently replaced the workflow's name with the run's title.
    fn name_is_title(&self) -> bool {
        let has_title = self.event.as_deref().is_some_and(|event| EVENTS_WITH_TITLES.contains(&event));
        has_title && self.name == self.display_title
    }
}

/// Returns what is certain about a run that belongs to one of `candidates`: the pull request's number if there is only
/// one, and the base branch if all have the same.
pub fn pull_request_among(candidates: &[(u64, String)]) -> (Option<u64>, Option<String>) {
    let Some(((number, base), others)) = candidates.split_first() else { return (None, None) };
    let is_only_one = others.is_empty();
    let have_same_base = others.iter().all(|(_, other_base)| other_base == base);
    (is_only_one.then_some(*number), have_same_base.then(|| base.clone()))
}

/// Wraps a field that is present in `Some`, even if it is null, so that null differs from a missing field.
fn deserialize_some<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
