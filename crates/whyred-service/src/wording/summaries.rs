//! Describes jobs, runs and alerts in short phrases.

use whyred_model::{JobSummary, Matrix, VerdictKind};
use whyred_store::Alert;

use super::text::{duration, short_sha, start_time};
use super::{count, number};
use crate::{FailureOrder, RankedFailure, VerdictCount};

/// Names a job's run, as in `CI #104 attempt 2`.
pub fn run_name(job: &JobSummary) -> Option<String> {
    let attempt =
        job.attempt.filter(|&attempt| attempt > 1).map(|attempt| format!(" attempt {attempt}")).unwrap_or_default();
    match (&job.workflow, &job.run) {
        (workflow, Some(run)) => Some(format!("{} #{run}{attempt}", workflow.as_deref().unwrap_or("run"))),
        (workflow, None) => workflow.clone(),
    }
}

/// Returns short phrases that say how a job ended, and where and when it ran.
pub fn job_facts(job: &JobSummary) -> Vec<String> {
    let exit = job.exit_code.map(|code| format!(", exit {code}")).unwrap_or_default();
    let facts = [
        Some(format!("{}{exit}{}", job.conclusion, if job.failure_tolerated { ", tolerated" } else { "" })),
        job.repo.clone(),
        run_name(job),
        job.pr.map(|number| format!("PR {number}")).or_else(|| job.branch.clone()),
        job.sha.as_deref().map(short_sha),
        Some(start_time(job.created, job.undated)),
        job.duration.map(duration),
    ];
    facts.into_iter().flatten().collect()
}

/// Formats a job's matrix axes, as in `os=linux, cc=clang`.
pub fn axes(job: &JobSummary) -> String {
    axes_of(&job.matrix)
}

/// Does what [`axes`] does, for a matrix.
pub fn axes_of(matrix: &Matrix) -> String {
    matrix.axes.iter().map(|(axis, value)| format!("{axis}={value}")).collect::<Vec<_>>().join(", ")
}

/// Returns the figure by which a failure is ranked, and its unit.
pub fn rank(failure: &RankedFailure, order: FailureOrder) -> (String, &'static str) {
    match order {
        FailureOrder::Runs => (number(failure.runs), if failure.runs == 1 { "run" } else { "runs" }),
        FailureOrder::Jobs => (number(failure.count), if failure.count == 1 { "job" } else { "jobs" }),
        FailureOrder::Minutes => (number(failure.minutes.round() as u64), "min"),
    }
}

/// Returns the verdicts that describe all jobs of a failure, each with its label, as in `recurring` and `3 of 8 flaky`.
pub fn verdict_labels(failure: &RankedFailure) -> Vec<(VerdictKind, String)> {
    let plain = |kind: VerdictKind| (kind, kind.to_string());
    if let Some(shared) = failure.excuses.iter().find(|excuse| excuse.count == failure.count) {
        return vec![plain(shared.kind)];
    }
    let of_newest = failure.verdict.evidence.iter().map(|evidence| evidence.kind).find(|kind| !kind.is_excuse());
    let novelty = match failure.runs {
        _ if failure.generic => None,
        // The jobs of one run have the same earlier runs, so the newest of them speaks for all.
        1 => of_newest,
        // Lone logs of one commit count as a run each, although they may be siblings in one.
        _ if of_newest != Some(VerdictKind::Recurring) && failure.repos.len() < 2 => None,
        _ => Some(VerdictKind::Recurring),
    };
    let share = |&VerdictCount { kind, count }: &VerdictCount| {
        (kind, format!("{} of {} {kind}", number(count), number(failure.count)))
    };
    novelty.map(plain).into_iter().chain(failure.excuses.iter().map(share)).collect()
}

/// Says what a failure has cost, as in `41 min with 3 cancelled jobs`. Returns None if no duration is known.
pub fn cost(failure: &RankedFailure) -> Option<String> {
    if failure.untimed_jobs == failure.count + failure.cancelled_jobs {
        return None;
    }
    let at_least = if failure.untimed_jobs > 0 { "at least " } else { "" };
    let minutes =
        if failure.minutes < 10.0 { format!("{:.1}", failure.minutes) } else { number(failure.minutes.round() as u64) };
    let cancelled =
        (failure.cancelled_jobs > 0).then(|| format!(" with {}", count(failure.cancelled_jobs, "cancelled job")));
    Some(format!("{at_least}{minutes} min{}", cancelled.unwrap_or_default()))
}

/// Describes an alert's rule, as in `on 3 matches within 1h, at most every 10m, to team`.
pub fn alert(alert: &Alert) -> String {
    let when = match alert.threshold {
        1 => "on any new match".to_owned(),
        matches => format!("on {matches} matches within {}", alert.window),
    };
    let to = if alert.webhooks.is_empty() { "no webhook".to_owned() } else { alert.webhooks.join(", ") };
    format!("{when}, at most every {}, to {to}", alert.cooldown)
}
