//! The types that make up the explanation of a run, as the API returns it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Blame, CauseKind, Class, ExcerptLine, JobId, JobSummary, RunId, Signature};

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
    /// Returns true if the run has a failure, or a job that fails it for a reason outside the run.
    pub fn has_failure(&self) -> bool {
        !self.failures.is_empty() || self.jobs.iter().any(|job| job.summary.fails_its_run())
    }

    /// Returns true if something fails the run that has no excuse. A gate job shares the excuses of the failures that it
    /// reports. A trigger job has none, since its cause lies in another run.
    pub fn has_unexcused_failure(&self) -> bool {
        let reports_failures = |job: &ExplainedJob| {
            let is_gate = |cause: &Cause| cause.kind == CauseKind::Upstream && cause.notice.is_none();
            !self.failures.is_empty() && job.cause.as_ref().is_some_and(is_gate)
        };
        let mut others = self.jobs.iter().filter(|job| job.summary.fails_its_run() && job.signature.is_none());
        self.failures.iter().any(|failure| !failure.verdict.kind.is_excuse()) || !others.all(reports_failures)
    }

    /// Removes all verdicts, and each blame that the log alone does not give. It is for a history that could not be read.
    pub fn forget_history(&mut self) {
        for failure in &mut self.failures {
            failure.verdict = Verdict::default();
            if failure.attribution.blame != Blame::Infrastructure {
                let blame_reason = "its history could not be fetched.".to_owned();
                failure.attribution = Attribution { blame_reason, ..Attribution::default() };
            }
        }
        for job in &mut self.jobs {
            job.verdict = job.verdict.take().map(|_| Verdict::default());
            job.blame = job.blame.map(|blame| if blame == Blame::Infrastructure { blame } else { Blame::Unknown });
        }
    }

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
