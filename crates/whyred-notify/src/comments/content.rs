//! Chooses and explains the runs that a pull request's comment covers.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use whyred_model::{Conclusion, Job, JobSummary, RunId};
use whyred_query::{Expr, Field, Filter};
use whyred_service::{Result, Service, ServiceError, undiagnosed_warning};
use whyred_store::{JobQuery, Snapshot, matching};

use super::text;

/// A failed job that has neither a log nor annotations this long after its end will not get them.
const FETCHED_WITHIN: SignedDuration = SignedDuration::from_mins(2);

/// The Markdown comment for one pull request at one commit.
pub struct Comment {
    pub text: String,
    pub(super) has_failures: bool,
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
    let Some((repo, commit)) = Filter::equal_to(&Field::Repo, repo).zip(Filter::equal_to(&Field::Sha, sha)) else {
        return Ok(None);
    };
    let filter = Expr::and([repo, commit].map(Expr::Filter));
    // Filters on fields read no log, so they are not cut short.
    let of_commit = |snapshot: &Snapshot<'_>| {
        matching(snapshot, &filter, JobQuery::ALL, Timestamp::now(), service.deadline()).map(|found| found.jobs)
    };
    if let Some((warning, undiagnosed)) = undiagnosed_warning(snapshot).zip(snapshot.undiagnosed())
        && !of_commit(&service.snapshot()?)?.is_disjoint(&undiagnosed.overdue)
    {
        return Err(ServiceError::Unavailable(warning));
    }
    let jobs = of_commit(snapshot)?;
    snapshot.preload(&jobs)?;
    let mut jobs = jobs.iter().map(|job| snapshot.job(job)).collect::<whyred_store::Result<Vec<_>>>()?;
    jobs.retain(|job| job.summary.pr.map_or_else(|| is_push_or_pull_request(&job.summary), |own| own == number));
    let explain = |run_id| service.explain_run(snapshot, run_id, &mut Vec::new());
    let runs = latest_runs(&jobs).into_iter().map(explain).collect::<Result<Vec<_>>>()?;
    let has_failures = runs.iter().any(|run| !run.failures.is_empty());
    let mut failed = runs.iter().flat_map(|run| &run.failures).flat_map(|failure| &failure.jobs);
    let is_premature =
        has_failures && failed.all(|id| jobs.iter().any(|job| job.summary.id == *id && awaits_its_source(job)));
    Ok((!runs.is_empty()).then(|| Comment { text: text::render(&runs, sha, site), has_failures, is_premature }))
}

/// Returns true if the job has just ended and its source has not fetched its log or annotations yet.
fn awaits_its_source(job: &Job) -> bool {
    let ran_for = SignedDuration::from_secs(job.summary.duration.unwrap_or_default().into());
    let has_just_ended = Timestamp::now().duration_since(job.summary.created) < ran_for + FETCHED_WITHIN;
    job.provider_job_id.is_some() && job.log.is_none() && job.annotations.is_empty() && has_just_ended
}

/// Returns true if a push or a pull request triggered the job. A scheduled or manual run does not belong in a comment.
pub(super) fn is_push_or_pull_request(job: &JobSummary) -> bool {
    job.event.as_deref().is_some_and(|event| event == "push" || event.starts_with("pull_request"))
}

/// Returns, for each workflow, the last attempt of the last run that was not skipped. Jobs without a run are grouped by
/// name.
fn latest_runs(jobs: &[Arc<Job>]) -> Vec<RunId> {
    let mut latest = BTreeMap::new();
    for job in jobs.iter().filter(|job| job.summary.conclusion != Conclusion::Skipped) {
        let JobSummary { workflow, event, job: name, run, attempt, created, run_id, .. } = &job.summary;
        let series = (job.workflow_file.as_ref().or(workflow.as_ref()), event, name.as_ref().filter(|_| run.is_none()));
        let order = (run.as_ref().and_then(|run| run.parse::<u64>().ok()), attempt.unwrap_or(1), *created, *run_id);
        latest.entry(series).and_modify(|known| *known = order.max(*known)).or_insert(order);
    }
    let mut runs: Vec<RunId> = Vec::new();
    for (.., run_id) in latest.into_values() {
        if !runs.contains(&run_id) {
            runs.push(run_id);
        }
    }
    runs
}
