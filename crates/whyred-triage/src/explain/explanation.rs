//! The types that make up the explanation of a run, as the API returns it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Blame, Class, ExcerptLine, JobId, JobSummary, RunId, Signature};

use super::cause::Cause;
use super::only_in::Separator;
use crate::{Attribution, BaseRecord, Verdict};

/// A run's distinct failures, and what happened to each of its jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunExplanation {
    pub run_id: RunId,
    /// The run's outcome in one sentence.
    pub summary: String,
    /// The distinct failures, those with more jobs first and generic ones last. Tolerated failures are left out.
    pub failures: Vec<Failure>,
    /// The run's jobs: those of each failure, then those that have a cause, then the rest.
    pub jobs: Vec<ExplainedJob>,
}

/// The jobs of one run that failed with the same signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub signature: Signature,
    pub title: String,
    pub class: Class,
    /// True if nothing says more about the failure than an exit code.
    pub generic: bool,
    /// The jobs that failed this way, oldest first.
    pub jobs: Vec<JobId>,
    /// The values that set these jobs apart from their siblings.
    pub only_in: Vec<Separator>,
    /// The matrix axes that make no difference, since the failure occurs on all of their values.
    pub regardless_of: Vec<Separator>,
    pub verdict: Verdict,
    /// The job whose blame and changes stand for the failure's: the first that has a blame.
    pub blamed_job: JobId,
    #[serde(flatten)]
    pub attribution: Attribution,
}

/// One job of a run, with why it ended as it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ExplainedJob {
    #[serde(flatten)]
    pub summary: JobSummary,
    /// The outside cause that ended the job. Null for a job that passed, or failed by itself.
    pub cause: Option<Cause>,
    /// The signature of the job's failure.
    pub signature: Option<Signature>,
    /// What went wrong in the job, in one line.
    #[serde(default)]
    pub failure_title: Option<String>,
    /// The step that the excerpt is from.
    pub step: Option<String>,
    /// What `exit_code` stands for, if it is a signal or a status with a name.
    pub exit_meaning: Option<String>,
    pub excerpt: Vec<ExcerptLine>,
    pub failed_test_count: usize,
    /// The names of the first ten failed tests. Those that have failed least on the base branch come first.
    pub failed_tests: Vec<String>,
    /// How each of those has fared on the base branch. It is empty if the job has no earlier results there.
    #[serde(default)]
    pub test_records: Vec<BaseRecord>,
    /// The first errors of a job that passed in spite of them.
    pub tolerated: Vec<ExcerptLine>,
    pub verdict: Option<Verdict>,
    /// Whose fault the job's failure is. Null if it has none of its own.
    #[serde(default)]
    pub blame: Option<Blame>,
    #[serde(skip)]
    pub(super) has_empty_log: bool,
}

impl RunExplanation {
    /// Narrows the explanation to one job, which comes first. The jobs that share its failure, the jobs that caused its
    /// end and the jobs that it cancelled are kept too. An unknown id changes nothing.
    pub fn narrow_to(&mut self, id: JobId) {
        let Some(job) = self.jobs.iter().find(|job| job.summary.id == id) else { return };
        let culprits = |job: &ExplainedJob| -> Vec<JobId> {
            job.cause.iter().flat_map(|cause| cause.job.iter().chain(&cause.candidates)).copied().collect()
        };
        let mut kept = [vec![id], culprits(job)].concat();
        self.failures.retain(|failure| failure.jobs.iter().any(|member| kept.contains(member)));
        kept.extend(self.failures.iter().flat_map(|failure| &failure.jobs));
        self.jobs.retain(|job| kept.contains(&job.summary.id) || culprits(job).contains(&id));
        self.jobs.sort_by_key(|job| job.summary.id != id);
    }
}
