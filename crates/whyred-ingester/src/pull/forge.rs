//! Defines what the puller needs from a CI system, or forge. GitHub and GitLab each implement it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use whyred_model::{Facts, Record};

use super::api::Api;
use super::artifacts::{Artifact, ArtifactFilter};
use super::error::Result;
use super::reply::Body;

/// The runs on a page, and the pages that it leads to.
pub(super) type Listing<F> = (Vec<<F as Forge>::Run>, Vec<<F as Forge>::RunPage>);

/// A CI system's API for listing runs and fetching jobs. The puller decides what to fetch and when.
pub(super) trait Forge {
    /// A run as the CI system lists it.
    type Run: ForgeRun;
    /// The request for one page of a list of runs.
    type RunPage;

    /// True if only a job's log says which artifacts it has.
    const LOG_NAMES_ARTIFACTS: bool;

    /// Returns the HTTP client, which also tracks the quota.
    fn api(&mut self) -> &mut Api;

    /// Returns the repositories that a source's scope names.
    fn repos(&mut self, scope: &str) -> Result<Vec<String>>;

    /// Returns the first pages of the runs that have changed since `since`. They may miss a short re-run of an older
    /// run.
    fn recent_runs(&self, repo: &str, since: Timestamp) -> Vec<Self::RunPage>;

    /// Returns the first pages of all runs that were created and active since these times. They may list other runs
    /// too.
    fn all_runs(&self, repo: &str, created_since: Timestamp, active_since: Timestamp) -> Vec<Self::RunPage>;

    /// Fetches one page, and returns its runs and the pages to fetch next.
    fn runs(&mut self, repo: &str, page: Self::RunPage) -> Result<Listing<Self>>;

    /// Fetches one run. Returns None if the run was deleted.
    fn run(&mut self, repo: &str, id: u64) -> Result<Option<Self::Run>>;

    /// Lists the jobs of all the run's attempts. `stored` has the ids of the jobs that are stored already.
    fn jobs(&mut self, repo: &str, run: &Self::Run, stored: &BTreeSet<u64>) -> Result<Vec<ListedJob>>;

    /// Adds to the jobs the facts that take further requests about their run. If the run failed although none of its
    /// jobs did, it adds a job that stands for the run.
    fn describe(&mut self, repo: &str, run: &Self::Run, jobs: &mut Vec<ListedJob>) -> Result<Description>;

    /// Fetches the job's annotations. Returns false if the token may not read them.
    fn annotate(&mut self, repo: &str, job: &mut ListedJob) -> Result<bool>;

    /// Fetches the job's log. It may also add facts to the job's record.
    fn log(&mut self, repo: &str, job: &mut ListedJob) -> Result<FetchedLog>;

    /// Downloads those of the job's artifacts that the filter wants. The log can still be read afterwards.
    fn artifacts(
        &mut self,
        repo: &str,
        job: &ListedJob,
        log: Option<&mut Body>,
        filter: &ArtifactFilter,
    ) -> Result<Vec<Artifact>>;

    /// Returns what the token may not read in this repository. None of it is requested again until [`Forge::forget`].
    fn refusals(&self, repo: &str) -> BTreeSet<Gap>;

    /// Drops what is cached about a repository, since permissions and names change.
    fn forget(&mut self, repo: &str);
}

/// The properties of a run that the puller schedules by.
pub(super) trait ForgeRun: Clone {
    /// Returns the CI system's id for the run.
    fn id(&self) -> u64;

    /// Returns an opaque value that changes whenever the run changes.
    fn version(&self) -> String;

    /// Returns the time of the run's last change, if it is known.
    fn updated_at(&self) -> Option<Timestamp>;

    /// Returns true if the run has ended. A re-run can start it again.
    fn is_over(&self) -> bool;
}

/// A job as a run's list of jobs shows it, before its log is fetched.
#[derive(Clone)]
pub(super) struct ListedJob {
    /// The job's key in its run's checkpoint. For a job that may have a log, this is the provider's id.
    pub(super) id: u64,
    pub(super) is_over: bool,
    /// False where there is no log to ask for: for a skipped job, a trigger job, or a later attempt's copy of a job.
    pub(super) may_have_log: bool,
    /// True if a runner took the job, so that a missing log may still turn up.
    pub(super) has_started: bool,
    pub(super) record: Record,
    /// The id of the check run that holds the job's annotations.
    pub(super) check_id: Option<u64>,
    /// The job's artifacts, if the list of jobs has them.
    pub(super) artifacts: Vec<ListedArtifact>,
    /// For a trigger job that failed with a pipeline of its own project, that pipeline's id.
    pub(super) failed_child: Option<u64>,
}

/// An artifact as GitLab lists it with its job.
#[derive(Clone, Deserialize)]
pub(super) struct ListedArtifact {
    /// `archive` for the files that the job kept, or the kind of a report, such as `junit`.
    pub(super) file_type: Option<String>,
    pub(super) filename: Option<String>,
    pub(super) size: Option<u64>,
}

/// The result of [`Forge::describe`].
#[derive(Default)]
pub(super) struct Description {
    /// The kinds of data that could not be fetched.
    pub(super) gaps: BTreeSet<Gap>,
    /// Facts that also change the run's jobs that are stored already.
    pub(super) run_facts: Option<Facts>,
}

/// A kind of optional data that could not be fetched, mostly for lack of a permission. Jobs are stored without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Gap {
    Annotations,
    WorkflowFile,
    WorkflowName,
    PullRequest,
}

/// The result of asking for a job's log.
pub(super) enum FetchedLog {
    Found(Body),
    /// The log has expired, or was not asked for.
    Gone,
    /// The log was not found, and may not have been uploaded yet.
    Missing,
}

impl ListedJob {
    /// Returns true if the job has ended and may have a log.
    pub(super) fn may_be_read(&self) -> bool {
        self.is_over && self.may_have_log
    }

    /// Returns true if the job ended less than `period` ago.
    pub(super) fn has_ended_within(&self, period: SignedDuration, now: Timestamp) -> bool {
        let api = &self.record.api;
        let ran_for = SignedDuration::from_secs(api.duration.unwrap_or_default().into());
        api.created.is_some_and(|start| now.duration_since(start) < ran_for + period)
    }

    /// Wraps the record that stands for a failed run, under an id that no real job has.
    pub(super) fn of_run_failure(record: Record) -> Self {
        let id = u64::MAX - u64::from(record.api.attempt.unwrap_or(1));
        Self {
            id,
            is_over: true,
            may_have_log: false,
            has_started: false,
            record,
            check_id: None,
            artifacts: Vec::new(),
            failed_child: None,
        }
    }
}
