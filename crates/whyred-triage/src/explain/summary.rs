//! Summarises a run in one sentence.

use whyred_model::{CauseKind, Conclusion};

use super::explanation::ExplainedJob;
use crate::wording::{count, was};

/// Returns a sentence such as `2 jobs failed; 3 were cancelled because of them`.
pub(super) fn summary(all_jobs: &[ExplainedJob]) -> String {
    let (tolerated, jobs): (Vec<&ExplainedJob>, Vec<&ExplainedJob>) =
        all_jobs.iter().partition(|job| job.summary.failure_tolerated);
    let nothing_failed = if tolerated.is_empty() { "Nothing failed" } else { "Nothing failed that counts" };
    let tolerated = (!tolerated.is_empty())
        .then(|| format!("{} {} tolerated", count(tolerated.len() as u64, "failure"), was(tolerated.len())));
    let number = |is_one: &dyn Fn(&ExplainedJob) -> bool| jobs.iter().filter(|job| is_one(job)).count();
    let with_conclusion = |conclusion| number(&|job| job.summary.conclusion == conclusion);
    let with_cause = |kind| number(&|job| job.cause.as_ref().is_some_and(|cause| cause.kind == kind));
    let failed = number(&|job| job.summary.conclusion.is_red() && job.cause.is_none());
    let timed_out = with_cause(CauseKind::Timeout);
    let lost = with_cause(CauseKind::RunnerLost);
    let broken = failed + timed_out + lost;
    let undecided = number(&|job| job.summary.conclusion == Conclusion::Unknown && job.signature.is_some());
    let because = match broken {
        0 => "because a job failed that is not among these",
        1 => "because of it",
        _ => "because of them",
    };
    let cancelled = |kind, why: &str| (with_cause(kind), format!("{} cancelled {why}", was(with_cause(kind))));
    // A trigger job has a notice that names its downstream pipeline. Any other gate is only inferred.
    let downstream = number(&|job| {
        job.cause.as_ref().is_some_and(|cause| cause.kind == CauseKind::Upstream && cause.notice.is_some())
    });
    let outcomes = [
        (failed, "failed".to_owned()),
        (downstream, "failed in a downstream pipeline".to_owned()),
        (timed_out, "ran out of time".to_owned()),
        (lost, format!("lost {} runner", if lost == 1 { "its" } else { "their" })),
        (undecided, format!("{} errors, but no known outcome", if undecided == 1 { "has" } else { "have" })),
        cancelled(CauseKind::FailFast, because),
        cancelled(CauseKind::Superseded, "because a newer run superseded this one"),
        cancelled(CauseKind::User, "by a person"),
        cancelled(CauseKind::Unknown, "for no stated reason"),
    ];
    let mut clauses: Vec<String> = Vec::new();
    for (jobs, what) in outcomes.into_iter().filter(|(jobs, _)| *jobs > 0) {
        let subject = if clauses.is_empty() { count(jobs as u64, "job") } else { jobs.to_string() };
        clauses.push(format!("{subject} {what}"));
    }
    let gates = with_cause(CauseKind::Upstream) - downstream;
    if gates > 0 {
        clauses.push(format!("{} failed because of other jobs", count(gates as u64, "gate job")));
    }
    let is_cancelled_only = broken + undecided + downstream + gates + with_cause(CauseKind::FailFast) == 0;
    if !clauses.is_empty() {
        clauses.extend(tolerated);
        let clauses = clauses.join("; ");
        return if is_cancelled_only { format!("{nothing_failed}: {clauses}") } else { clauses };
    }
    if let [job] = jobs[..]
        && job.has_empty_log
    {
        return "The log is empty".to_owned();
    }
    let running = with_conclusion(Conclusion::Running);
    let unknown = with_conclusion(Conclusion::Unknown);
    let skipped = with_conclusion(Conclusion::Skipped);
    let states = [
        (with_conclusion(Conclusion::Success), "passed".to_owned()),
        (skipped, format!("{} skipped", was(skipped))),
        (running, format!("{} still running", if running == 1 { "is" } else { "are" })),
        (unknown, format!("{} no error and no outcome", if unknown == 1 { "shows" } else { "show" })),
    ];
    let states = states
        .into_iter()
        .filter(|(jobs, _)| *jobs > 0)
        .map(|(jobs, what)| format!("{} {what}", count(jobs as u64, "job")))
        .chain(tolerated);
    let opening = if running + unknown == 0 { nothing_failed } else { "Nothing is known to have failed" };
    format!("{opening}: {}", states.collect::<Vec<_>>().join("; "))
}
