//! Defines the job, which is merged from all records about it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Annotation, Conclusion, Diagnosis, JobId, Log, Matrix, PackedTests, RunId, Step};

/// This label marks a synthetic job, which represents a run that failed although none of its own jobs did.
pub const RUN_FAILURE_LABEL: &str = "run_failure";

/// A job summary holds the fields that lists of jobs show. A field that no source has reported is null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobSummary {
    pub id: JobId,
    pub run_id: RunId,
    pub repo: Option<String>,
    /// The workflow's name, or else its file's.
    pub workflow: Option<String>,
    /// The run's number, or else the provider's id for it.
    pub run: Option<String>,
    pub attempt: Option<u32>,
    /// The job's name.
    pub job: Option<String>,
    pub conclusion: Conclusion,
    /// True if no source stated the conclusion, so that it was inferred from the log or the annotations.
    pub conclusion_inferred: bool,
    /// True if the job failed and its run was allowed to pass anyway (`continue-on-error`, `allow_failure`).
    #[serde(default)]
    pub failure_tolerated: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    /// True if no source says when the job started. `created` is then the time at which whyred first got the job.
    #[serde(default)]
    pub undated: bool,
    /// The job's duration in seconds.
    pub duration: Option<u32>,
    pub url: Option<String>,
    pub matrix: Matrix,
    /// The run's title.
    pub title: Option<String>,
    pub branch: Option<String>,
    /// The branch that a pull request targets.
    pub base: Option<String>,
    /// The commit. For a pull request, this is its head commit where that is known.
    pub sha: Option<String>,
    pub pr: Option<u64>,
    pub event: Option<String>,
    pub actor: Option<String>,
    pub runner: Option<String>,
    /// The first exit code that the runner reported.
    pub exit_code: Option<i64>,
    pub labels: BTreeMap<String, String>,
    /// The file that the job was read from.
    pub file: Option<String>,
}

/// A job is one execution of a CI job, merged from everything that was received about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    #[serde(flatten)]
    pub summary: JobSummary,
    /// Earlier ids of this job, which still resolve.
    pub aliases: Vec<JobId>,
    /// The ids of the runs that the job's files placed it in before they were merged. These ids still resolve.
    pub run_aliases: Vec<RunId>,
    pub provider_job_id: Option<String>,
    pub provider_run_id: Option<String>,
    pub workflow_file: Option<String>,
    /// The merge commit that a pull request's job checked out.
    pub merge_sha: Option<String>,
    /// Every image, label and name that the runner went by.
    pub runner_names: Vec<String>,
    pub exit_codes: Vec<i64>,
    pub steps: Vec<Step>,
    pub annotations: Vec<Annotation>,
    /// The tests that test reports list as failed.
    pub reported_tests: Vec<String>,
    /// The results of each test report, in the order in which their tests started.
    #[serde(skip)]
    pub reports: Vec<PackedTests>,
    pub log: Option<Log>,
    /// Why the job failed, if it did.
    pub diagnosis: Option<Diagnosis>,
}

impl Job {
    /// Returns the job with its diagnosis replaced.
    pub fn with_diagnosis(self, diagnosis: Option<Diagnosis>) -> Self {
        Self { diagnosis, ..self }
    }

    /// Cuts the log at the start of each step. Lines before the first step come with no step.
    pub fn log_parts(&self) -> Vec<(RangeInclusive<u64>, Option<&Step>)> {
        let last_line = self.log.as_ref().map_or(0, |log| log.lines);
        let mut starts = Vec::from_iter(self.steps.iter().filter_map(|step| Some((step.lines?[0], Some(step)))));
        starts.sort_by_key(|&(first, _)| first);
        starts.insert(0, (1, None));
        let ends = starts[1..].iter().map(|(next, _)| next.saturating_sub(1)).chain([last_line]);
        let parts = starts.iter().zip(ends).map(|(&(first, step), last)| (first..=last, step));
        parts.filter(|(lines, _)| !lines.is_empty()).collect()
    }

    /// Iterates over the lines of all annotations as `(number, annotation, text)`. The numbers start at 1 and run on
    /// from one annotation to the next.
    pub fn annotation_lines(&self) -> impl Iterator<Item = (u64, &Annotation, &str)> {
        let lines = self.annotations.iter().flat_map(|from| from.message.lines().map(move |line| (from, line)));
        (1..).zip(lines).map(|(number, (annotation, line))| (number, annotation, line))
    }
}

impl JobSummary {
    /// Returns true if the job failed or timed out, and its run did not tolerate that.
    pub fn fails_its_run(&self) -> bool {
        self.conclusion.is_red() && !self.failure_tolerated
    }

    /// Returns true if the job counts in the explanation of this `attempt` of its run: it ran in that attempt, or it failed
    /// in an earlier one and was not run again. `run` has the jobs of all attempts.
    pub fn counts_in_attempt<'a>(&self, attempt: Option<u32>, run: impl IntoIterator<Item = &'a Self>) -> bool {
        // The failure of a run as a whole ends with its attempt.
        let may_stand =
            self.attempt < attempt && self.conclusion.is_red() && !self.labels.contains_key(RUN_FAILURE_LABEL);
        let is_rerun = |other: &Self| other.job == self.job && other.attempt > self.attempt && other.attempt <= attempt;
        self.attempt == attempt || (may_stand && !run.into_iter().any(is_rerun))
    }

    /// Returns the job's name for use in messages, falling back to the name of its file.
    pub fn display_name(&self) -> &str {
        self.job.as_deref().or(self.file.as_deref()).unwrap_or("unnamed job")
    }
}

/// Returns true for an HTTP or HTTPS link. Other links from users are not safe to show to others.
pub fn is_web_link(link: &str) -> bool {
    link.starts_with("https://") || link.starts_with("http://")
}
