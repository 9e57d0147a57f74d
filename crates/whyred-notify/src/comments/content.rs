//! Chooses and explains the runs that a pull request's comment covers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use whyred_model::{Conclusion, Job, JobSummary, RUN_FAILURE_LABEL, RunId};
use whyred_query::Field;
use whyred_service::{ExplainReply, Result, Service, belongs_to_pull_request};

use super::text;

/// A failed job that has neither a log nor annotations this long after its end will not get them.
const FETCHED_WITHIN: SignedDuration = SignedDuration::from_mins(2);

/// The Markdown comment for one pull request at one commit.
pub struct Comment {
    pub text: String,
    /// False if the comment is only worth posting in place of an earlier one.
    pub has_failures: bool,
    /// True if only webhooks have reported the failures so far. The source has yet to find out whether their runs
    /// tolerate them.
    pub(super) is_premature: bool,
}

/// Builds the comment for a pull request at this commit. Returns `None` if no job of that commit is stored.
pub fn pull_request_comment(
    service: &Service,
    repo: &str,
    number: u64,
    sha: &str,
    site: Option<&str>,
) -> Result<Option<Comment>> {
    let snapshot = &service.diagnosed_snapshot()?;
    let mut jobs = service.jobs_with(snapshot, Some(repo), &Field::Sha, sha)?;
    jobs.retain(|job| belongs_to_pull_request(&job.summary, number));
    let explain = |run_id| service.explain_run(snapshot, run_id, &mut Vec::new());
    let runs = latest_runs(&jobs).into_iter().map(explain).collect::<Result<Vec<_>>>()?;
    let has_failures = runs.iter().any(|run| !run.failures.is_empty());
    let mut failed = runs.iter().flat_map(|run| &run.failures).flat_map(|failure| &failure.jobs);
    let is_premature =
        has_failures && failed.all(|id| jobs.iter().any(|job| job.summary.id == *id && awaits_its_source(job)));
    Ok((!runs.is_empty()).then(|| Comment { text: text::render(&runs, sha, site, &[]), has_failures, is_premature }))
}

/// Builds the comment from the explanation of a pull request's fetched runs.
pub fn comment_on_fetched(reply: &ExplainReply) -> Comment {
    let sha = reply.runs.iter().flat_map(|run| &run.jobs).find_map(|job| job.summary.sha.as_deref());
    Comment {
        text: text::render(&reply.runs, sha.unwrap_or_default(), None, &reply.warnings),
        has_failures: reply.runs.iter().any(|run| !run.failures.is_empty()),
        is_premature: false,
    }
}

/// Returns true if the job has just ended and its source has not fetched its log or annotations yet.
fn awaits_its_source(job: &Job) -> bool {
    let ran_for = SignedDuration::from_secs(job.summary.duration.unwrap_or_default().into());
    let has_just_ended = Timestamp::now().duration_since(job.summary.created) < ran_for + FETCHED_WITHIN;
    job.provider_job_id.is_some() && job.log.is_none() && job.annotations.is_empty() && has_just_ended
}

/// Returns, for each workflow, the last attempt of the last run that was not skipped. Jobs without a run are grouped by
/// name. An earlier run is returned too if a job failed in it that no later run has taken to a pass or a failure, as one
/// that a label has started may not.
fn latest_runs(jobs: &[Arc<Job>]) -> Vec<RunId> {
    let mut all_series: BTreeMap<_, Vec<&JobSummary>> = BTreeMap::new();
    for job in jobs.iter().filter(|job| job.summary.conclusion != Conclusion::Skipped) {
        let JobSummary { workflow, event, job: name, run, .. } = &job.summary;
        let series = (job.workflow_file.as_ref().or(workflow.as_ref()), event, name.as_ref().filter(|_| run.is_none()));
        all_series.entry(series).or_default().push(&job.summary);
    }
    let mut runs: Vec<RunId> = Vec::new();
    for mut series in all_series.into_values() {
        let number = |job: &JobSummary| job.run.as_ref().and_then(|run| run.parse::<u64>().ok());
        series.sort_by_key(|job| Reverse((number(job), job.attempt.unwrap_or(1), job.created, job.run_id)));
        let mut settled_names = BTreeSet::new();
        let with_outcome = series.iter().filter(|job| job.conclusion.has_outcome());
        let standing = with_outcome.filter(|job| settled_names.insert(&job.job) && job.fails_its_run());
        for job in standing.filter(|job| !job.labels.contains_key(RUN_FAILURE_LABEL)).chain(series.first()) {
            let last_attempt = series.iter().find(|other| other.run == job.run).map_or(job.run_id, |last| last.run_id);
            if !runs.contains(&last_attempt) {
                runs.push(last_attempt);
            }
        }
    }
    runs
}
