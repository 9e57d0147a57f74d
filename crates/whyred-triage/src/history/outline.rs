//! The few facts about a job that baselines and verdicts need.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use whyred_model::{Conclusion, Job, JobId, RunId, Signature};

/// Two spellings of one commit's hash agree in at least this many digits.
pub(super) const SHORTEST_SHA: usize = 7;

/// A job without its steps, annotations and excerpt. It is small enough to load for thousands of jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub id: JobId,
    pub run_id: RunId,
    /// When the job started, in microseconds since 1970.
    pub created: i64,
    /// True if `created` is only the time at which the job was stored.
    #[serde(default)]
    pub undated: bool,
    pub conclusion: Conclusion,
    pub has_log: bool,
    /// The repository's name in lower case.
    pub repo: Option<String>,
    /// The workflow's name and the name of its file, as far as they are known.
    pub workflows: Vec<String>,
    pub run: Option<String>,
    pub attempt: Option<u32>,
    pub name: Option<String>,
    /// The job's distinct matrix values, sorted.
    pub values: Vec<String>,
    pub sha: Option<String>,
    /// The merge commit that a pull request's job checked out.
    pub merge_sha: Option<String>,
    pub event: Option<String>,
    pub branch: Option<String>,
    pub base: Option<String>,
    pub pr: Option<u64>,
    /// The signature of the job's failure. A generic failure has none here.
    pub signature: Option<Signature>,
    /// The job on the base branch that had all of this job's faults when this job was diagnosed.
    pub inherited_from: Option<JobId>,
    /// The job has a fault that its signature does not stand for.
    pub has_second_fault: bool,
}

impl Outline {
    /// Takes the outline of a job and its diagnosis.
    pub fn of(job: &Job) -> Self {
        let summary = &job.summary;
        let diagnosis = job.diagnosis.as_ref();
        let mut values = summary.matrix.values.clone();
        values.sort_unstable();
        values.dedup();
        Self {
            id: summary.id,
            run_id: summary.run_id,
            created: summary.created.as_microsecond(),
            undated: summary.undated,
            conclusion: summary.conclusion,
            has_log: job.log.as_ref().is_some_and(|log| log.lines > 0),
            repo: summary.repo.as_deref().map(str::to_lowercase),
            workflows: summary.workflow.iter().chain(&job.workflow_file).cloned().collect(),
            run: summary.run.clone(),
            attempt: summary.attempt,
            name: summary.job.clone(),
            values,
            sha: summary.sha.clone(),
            merge_sha: job.merge_sha.clone(),
            event: summary.event.clone(),
            branch: summary.branch.clone(),
            base: summary.base.clone(),
            pr: summary.pr,
            signature: diagnosis.filter(|diagnosis| !diagnosis.generic).and_then(|diagnosis| diagnosis.signature),
            has_second_fault: diagnosis.is_some_and(|diagnosis| diagnosis.has_second_fault()),
            inherited_from: diagnosis.and_then(|diagnosis| diagnosis.inherited_from()),
        }
    }

    /// Returns a key that sorts jobs oldest first.
    ///
    /// An id can depend on which of a job's files was ingested first, so the id is the last to break a tie.
    pub fn sort_key(&self) -> impl Ord {
        (self.created, self.run_id, &self.name, &self.values, self.id)
    }

    pub(crate) fn created_at(&self) -> Timestamp {
        Timestamp::from_microsecond(self.created).unwrap_or_default()
    }

    /// Returns true if the job passed and has a log, so that a failed job can be compared with it.
    pub(crate) fn is_baseline(&self) -> bool {
        self.conclusion == Conclusion::Success && self.has_log
    }

    /// Returns true if the job passed or failed. A cancelled or skipped job says nothing about its commit.
    pub(crate) fn has_outcome(&self) -> bool {
        self.conclusion.has_outcome()
    }

    /// Returns true if the job tested a pull request. Its event can tell so where the number is unknown.
    pub(crate) fn is_of_pull_request(&self) -> bool {
        let is_such_event = |event: &str| event.starts_with("pull_request") || event == "merge_request_event";
        self.pr.is_some() || self.event.as_deref().is_some_and(is_such_event)
    }

    /// Returns true if the two outlines are runs of one job.
    pub(crate) fn is_same_job(&self, other: &Self) -> bool {
        let may_share_workflow = self.workflows.is_empty()
            || other.workflows.is_empty()
            || self.workflows.iter().any(|workflow| other.workflows.contains(workflow));
        self.name.is_some()
            && (&self.repo, &self.name, &self.values) == (&other.repo, &other.name, &other.values)
            && may_share_workflow
    }

    pub(crate) fn has_same_sha(&self, other: &Self) -> bool {
        self.sha.as_ref().zip(other.sha.as_ref()).is_some_and(|(ours, theirs)| is_same_commit(ours, theirs))
    }
}

/// Returns true if the two hashes name one commit. One of them may be abbreviated.
pub(crate) fn is_same_commit(one: &str, other: &str) -> bool {
    let length = one.len().min(other.len());
    (one.len() == other.len() || length >= SHORTEST_SHA)
        && one.as_bytes()[..length].eq_ignore_ascii_case(&other.as_bytes()[..length])
}
