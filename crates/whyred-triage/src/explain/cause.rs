//! Finds the outside cause that ended a job: fail-fast, a newer run, a person, a timeout, a lost runner or another job.

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{CauseKind, Class, Conclusion, Job, JobId, Level, Matrix, messages};

use super::fail_fast;
use crate::names;

/// A cancelled job can end this long after the job that caused it, because of its clean-up.
const MAX_DELAY: SignedDuration = SignedDuration::from_mins(6);
/// The tolerance when comparing end times, since runners' clocks differ and durations are whole seconds.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(15);
/// A job that is recognised as a gate by its name alone must have ended within this time.
const MAX_GATE_SECONDS: u32 = 30;

/// Matches the names that gate jobs commonly have.
static GATE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)\b(status|gate|results?|conclusion|required|all[ _-]?(checks|jobs|green|tests|done)|(ci|checks?)[ _-]?(ok|passed|success|complete))\b";
    Regex::new(source).expect("valid")
});

/// Why a job ended, if the reason lies outside the job's own steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    pub kind: CauseKind,
    /// The job that caused it, if exactly one can have.
    pub job: Option<JobId>,
    /// The jobs that can have caused it, if there are several.
    pub candidates: Vec<JobId>,
    /// True if the cause was inferred, because no notice of the CI system states it.
    pub inferred: bool,
    /// The CI system's notice that states the cause.
    pub notice: Option<String>,
}

/// Returns the outside cause, if any, of each job of a run, in the order of `run`.
pub fn causes(run: &[&Job]) -> Vec<Option<Cause>> {
    // A newer run or a person cancels the whole run, so one job's notice also explains the jobs that only have a log.
    let mut stated = run.iter().filter_map(|job| notice(job)).map(|(kind, _)| kind);
    let of_run = stated.find(|kind| matches!(kind, CauseKind::Superseded | CauseKind::User));
    let broken: Vec<&Job> = run.iter().copied().filter(|job| has_broken(job) && !is_gate(job, run)).collect();
    run.iter().map(|job| cause(job, run, &broken, of_run)).collect()
}

/// Returns one job's cause. `broken` holds the jobs that failed by themselves, and `of_run` what cancelled the run.
fn cause(job: &Job, run: &[&Job], broken: &[&Job], of_run: Option<CauseKind>) -> Option<Cause> {
    let conclusion = job.summary.conclusion;
    if conclusion != Conclusion::Cancelled && !conclusion.is_red() {
        return None;
    }
    if let Some((kind, message)) = notice(job) {
        let culprits = if kind == CauseKind::FailFast { named_by(message, job, broken) } else { Vec::new() };
        return Some(Cause { notice: Some(message.to_owned()), ..Cause::by(kind, culprits, false) });
    }
    let from_excerpt = job.diagnosis.iter().flat_map(|diagnosis| &diagnosis.excerpt).find_map(|line| {
        let message = line.text.strip_prefix(Level::Error.marker())?;
        Some(Cause { notice: Some(message.to_owned()), ..Cause::by(messages::cause(message)?, Vec::new(), false) })
    });
    if from_excerpt.is_some() {
        return from_excerpt;
    }
    if conclusion == Conclusion::TimedOut {
        return Some(Cause::by(CauseKind::Timeout, Vec::new(), false));
    }
    if conclusion == Conclusion::Cancelled {
        return Some(inferred_cancellation(job, broken, of_run));
    }
    if is_gate(job, run) {
        let cancelled = run.iter().copied().filter(|other| other.summary.conclusion == Conclusion::Cancelled);
        let culprits = if broken.is_empty() { cancelled.collect() } else { broken.to_vec() };
        return Some(Cause::by(CauseKind::Upstream, culprits, true));
    }
    let diagnosis = job.diagnosis.as_ref()?;
    match diagnosis.rule.as_deref()? {
        "ci/runner-lost" if diagnosis.class == Class::Runner => {
            Some(Cause::by(CauseKind::RunnerLost, Vec::new(), false))
        }
        "ci/timeout" => Some(Cause::by(CauseKind::Timeout, Vec::new(), false)),
        _ => None,
    }
}

/// Infers why a job without a notice was cancelled: with its whole run, or by a sibling that failed just before.
fn inferred_cancellation(job: &Job, broken: &[&Job], of_run: Option<CauseKind>) -> Cause {
    if let Some(kind) = of_run {
        return Cause::by(kind, Vec::new(), true);
    }
    let culprits = ended_just_before(job, broken);
    if culprits.is_empty() { Cause::default() } else { Cause::by(CauseKind::FailFast, culprits, true) }
}

impl Cause {
    fn by(kind: CauseKind, culprits: Vec<&Job>, inferred: bool) -> Self {
        let candidates: Vec<JobId> = culprits.iter().map(|job| job.summary.id).collect();
        match candidates[..] {
            [only] => Self { kind, job: Some(only), inferred, ..Self::default() },
            _ => Self { kind, candidates, inferred, ..Self::default() },
        }
    }
}

/// Returns the annotation that states why the job ended. A timeout or a lost runner wins, since a job that hangs can
/// also be cancelled by a sibling.
fn notice(job: &Job) -> Option<(CauseKind, &str)> {
    let errors = job.annotations.iter().filter(|annotation| annotation.level == Level::Error);
    let notices = errors.filter_map(|error| Some((messages::cause(&error.message)?, error.message.as_str())));
    notices.min_by_key(|(kind, _)| !matches!(kind, CauseKind::Timeout | CauseKind::RunnerLost))
}

fn has_broken(job: &Job) -> bool {
    job.diagnosis.is_some() && job.summary.conclusion != Conclusion::Unknown && !job.summary.failure_tolerated
}

/// Returns true for a gate job. Its diagnosis has no signature, or else it is a short, generic failure with a gate's
/// name in a run where another job failed or was cancelled.
fn is_gate(job: &Job, run: &[&Job]) -> bool {
    let Some(diagnosis) = &job.diagnosis else { return false };
    let summary = &job.summary;
    let is_in_trouble = |other: &&Job| {
        other.summary.id != summary.id
            && (other.summary.fails_its_run() || other.summary.conclusion == Conclusion::Cancelled)
    };
    diagnosis.signature.is_none()
        || (diagnosis.generic
            && summary.matrix.values.is_empty()
            && summary.duration.is_none_or(|seconds| seconds <= MAX_GATE_SECONDS)
            && summary.job.as_ref().is_some_and(|name| GATE_NAME.is_match(name))
            && run.iter().any(is_in_trouble))
}

/// Returns the job's name without its matrix values, which all jobs of one matrix share.
fn family(job: &Job) -> Option<String> {
    job.summary.job.as_deref().map(Matrix::family)
}

/// Returns the jobs that a fail-fast notice can refer to. Its key is unique only within one matrix.
fn named_by<'a>(notice: &str, job: &Job, broken: &[&'a Job]) -> Vec<&'a Job> {
    let key = fail_fast::key_in(notice).unwrap_or_default();
    let is_sibling = |other: &Job| family(other) == family(job);
    let others = || broken.iter().copied().filter(|other| other.summary.id != job.summary.id);
    let fit = |other: &Job| fail_fast::fit(key, &other.summary);
    if let Some(best) = others().filter(|other| is_sibling(other)).filter_map(fit).min() {
        return others().filter(|other| is_sibling(other) && fit(other) == Some(best)).collect();
    }
    // Under a `name:` template, the names of one matrix's jobs differ anywhere, and need not show every value.
    let key = key.to_lowercase();
    let own_words: Vec<&str> = names::words(job.summary.display_name()).collect();
    let shown_in_key = |other: &Job| {
        let words: Vec<&str> = names::words(other.summary.display_name()).collect();
        let differing: Vec<String> = words
            .iter()
            .filter(|word| !own_words.contains(word))
            .map(|word| word.to_lowercase().replace(['.', '+'], "_"))
            .collect();
        let is_alike = !differing.is_empty() && differing.len() < words.len();
        is_alike && differing.iter().all(|word| key.contains(word))
    };
    others().filter(|other| shown_in_key(other)).collect()
}

/// Returns the first jobs of the same matrix that failed shortly before this job ended.
fn ended_just_before<'a>(job: &Job, broken: &[&'a Job]) -> Vec<&'a Job> {
    // Only a log has the job's own start.
    let end = |job: &Job| -> Option<Timestamp> {
        job.log.as_ref()?;
        job.summary.created.checked_add(SignedDuration::from_secs(job.summary.duration?.into())).ok()
    };
    let is_sibling = |other: &&Job| !job.summary.matrix.values.is_empty() && family(other) == family(job);
    let is_in_time = |other: &&Job| {
        end(job)
            .zip(end(other))
            .is_none_or(|(ours, theirs)| (-CLOCK_SLACK..=MAX_DELAY).contains(&ours.duration_since(theirs)))
    };
    let siblings: Vec<&Job> = broken.iter().copied().filter(is_sibling).filter(is_in_time).collect();
    let first_end = siblings.iter().map(|other| end(other)).min().flatten();
    let is_among_first =
        |other: &&Job| first_end.zip(end(other)).is_none_or(|(first, own)| own.duration_since(first) <= CLOCK_SLACK);
    siblings.into_iter().filter(is_among_first).collect()
}
