//! Explains a run: groups its jobs by failure, and finds the jobs that were only cancelled or failed as a consequence.

mod cause;
mod explanation;
mod fail_fast;
mod only_in;
mod summary;

use std::cmp::Reverse;

use foldhash::HashMap;
use indexmap::IndexMap;
use whyred_model::{
    Blame, CauseKind, Conclusion, Diagnosis, ExcerptLine, Job, JobId, JobSummary, Level, Signature, Source, VerdictKind,
};

pub use self::cause::{Cause, causes};
pub use self::explanation::{ExplainedJob, Failure, RunExplanation};
pub use self::only_in::Separator;
pub(crate) use self::only_in::separate;
use crate::diagnosis::exit;
use crate::{Attribution, Evidence, History, KnownIssue, LogText, Verdict, count};

const TESTS_SHOWN: usize = 10;
/// The jobs of a run share this many earlier jobs for the records of their tests, and each gets a number in this range.
const JOBS_FOR_RECORDS: usize = 10_000;
const JOBS_PER_RECORD: (usize, usize) = (50, 1000);
const TOLERATED_SHOWN: usize = 5;
const MAX_TOLERATED_BYTES: usize = 1000;

/// Explains a run. `run` holds each of its jobs, already diagnosed, with the job's log.
///
/// # Panics
///
/// Panics if `run` is empty.
pub fn explain<L: LogText>(
    run: &[(&Job, &L)],
    history: &History,
    issues: &[KnownIssue],
) -> Result<RunExplanation, L::Error> {
    let mut run = run.to_vec();
    run.sort_by_key(|(job, _)| (job.summary.created, &job.summary.job, &job.summary.matrix.values, job.summary.id));
    let causes = causes(&run.iter().map(|(job, _)| *job).collect::<Vec<_>>());
    let mut jobs = Vec::new();
    let mut attributions = HashMap::default();
    let has_failed_tests = |job: &Job| job.diagnosis.as_ref().is_some_and(|diagnosis| !diagnosis.tests.is_empty());
    let share = JOBS_FOR_RECORDS / run.iter().filter(|(job, _)| has_failed_tests(job)).count().max(1);
    for (&(job, log), cause) in run.iter().zip(causes) {
        let mut explained =
            ExplainedJob { tolerated: tolerated(job, log)?, ..explain_job(job, cause, history, issues) };
        if let Some(mut records) = history.base_records(job, share.clamp(JOBS_PER_RECORD.0, JOBS_PER_RECORD.1)) {
            records.truncate(TESTS_SHOWN);
            explained.failed_tests = records.iter().map(|record| record.name.clone()).collect();
            explained.test_records = records;
        }
        if let Some(attribution) = explained.signature.and_then(|_| history.attribute(job)) {
            explained.blame = Some(attribution.blame);
            attributions.insert(job.summary.id, attribution);
        }
        jobs.push(explained);
    }
    let mut groups: IndexMap<Signature, (&Diagnosis, Vec<&ExplainedJob>)> = IndexMap::new();
    for (explained, (job, _)) in jobs.iter().zip(&run) {
        if !job.summary.failure_tolerated
            && let Some(signature) = explained.signature
            && let Some(diagnosis) = &job.diagnosis
        {
            let (_, members) = groups.entry(signature).or_insert((diagnosis, Vec::new()));
            members.push(explained);
        }
    }
    let mut failures: Vec<Failure> = groups
        .into_iter()
        .map(|(signature, (diagnosis, members))| failure(signature, diagnosis, &members, &jobs, &attributions))
        .collect();
    failures.sort_by_key(|failure| (failure.generic, Reverse(failure.jobs.len())));
    jobs.sort_by_key(|job| {
        let rank = failures.iter().position(|failure| Some(failure.signature) == job.signature);
        (rank.unwrap_or(usize::MAX), job.cause.is_none())
    });
    Ok(RunExplanation { run_id: run[0].0.summary.run_id, summary: summary::summary(&jobs), failures, jobs })
}

fn explain_job(job: &Job, cause: Option<Cause>, history: &History, issues: &[KnownIssue]) -> ExplainedJob {
    let diagnosis = job.diagnosis.as_ref();
    let is_gate = cause.as_ref().is_some_and(|cause| cause.kind == CauseKind::Upstream);
    let exit_code = diagnosis.and_then(|diagnosis| diagnosis.exit_code).or(job.summary.exit_code);
    let tests = diagnosis.map_or(&[][..], |diagnosis| &diagnosis.tests);
    let mut summary = job.summary.clone();
    summary.exit_code = exit_code;
    ExplainedJob {
        summary,
        cause,
        signature: diagnosis.filter(|_| !is_gate).and_then(|diagnosis| diagnosis.signature),
        failure_title: diagnosis.map(|diagnosis| diagnosis.title.clone()).filter(|title| !title.is_empty()),
        step: diagnosis.and_then(|diagnosis| diagnosis.step.clone()),
        exit_meaning: exit_code.and_then(exit::meaning).map(|(meaning, _)| meaning),
        excerpt: diagnosis.map(|diagnosis| diagnosis.excerpt.clone()).unwrap_or_default(),
        failed_test_count: tests.len(),
        failed_tests: tests.iter().take(TESTS_SHOWN).cloned().collect(),
        test_records: Vec::new(),
        tolerated: Vec::new(),
        has_empty_log: job.log.as_ref().is_some_and(|log| log.lines == 0),
        verdict: history.verdict(job, issues),
        blame: None,
    }
}

/// Returns the first errors of a job that passed in spite of them, from its log or else from its annotations.
fn tolerated<L: LogText>(job: &Job, log: &L) -> Result<Vec<ExcerptLine>, L::Error> {
    let mut errors = Vec::new();
    if job.summary.conclusion != Conclusion::Success {
        return Ok(errors);
    }
    let quote = |source, line, text: &str| {
        ExcerptLine::new(source, line, &text[..text.floor_char_boundary(MAX_TOLERATED_BYTES)])
    };
    for &number in job.log.iter().flat_map(|log| &log.first_errors) {
        log.visit(number..=number, &mut |line, text| errors.push(quote(Source::Log, line, text)))?;
    }
    if errors.is_empty() {
        let lines = job.annotation_lines().filter(|(_, annotation, _)| annotation.level == Level::Error);
        errors.extend(lines.take(TOLERATED_SHOWN).map(|(line, _, text)| quote(Source::Annotation, line, text)));
    }
    Ok(errors)
}

/// Describes the failure that `members` share, in contrast to the other jobs of the `run`.
fn failure(
    signature: Signature,
    diagnosis: &Diagnosis,
    members: &[&ExplainedJob],
    run: &[ExplainedJob],
    attributions: &HashMap<JobId, Attribution>,
) -> Failure {
    let (blamed_job, attribution) = shared_attribution(members, diagnosis, attributions);
    // A job that was stopped from outside may have been about to fail this way too.
    let is_contrast = |job: &&ExplainedJob| {
        let has_ended =
            job.summary.conclusion == Conclusion::Success || (job.signature.is_some() && job.cause.is_none());
        has_ended && job.signature != Some(signature)
    };
    let others: Vec<&JobSummary> = run.iter().filter(is_contrast).map(|job| &job.summary).collect();
    let separation = separate(&members.iter().map(|job| &job.summary).collect::<Vec<_>>(), &others);
    Failure {
        signature,
        title: diagnosis.title.clone(),
        class: diagnosis.class,
        generic: diagnosis.generic,
        jobs: members.iter().map(|job| job.summary.id).collect(),
        only_in: separation.only_in,
        regardless_of: separation.regardless_of,
        verdict: shared_verdict(members),
        blamed_job,
        attribution,
    }
}

/// Returns the first of a failure's jobs that has a blame, with its attribution. The blame is unknown if the jobs disagree.
///
/// Jobs with one signature have one cause, so a job with too little history takes the blame of the others. That does not
/// hold for a generic failure, or for a job that may have a fault of its own beside the shared one.
fn shared_attribution(
    members: &[&ExplainedJob],
    diagnosis: &Diagnosis,
    all: &HashMap<JobId, Attribution>,
) -> (JobId, Attribution) {
    let own = |job: &&ExplainedJob| &all[&job.summary.id];
    let first_job = members.iter().min_by_key(|job| (own(job).blame == Blame::Unknown, own(job).last_pass.is_none()));
    let (id, first) = first_job.map(|job| (job.summary.id, own(job))).expect("a failure has a job");
    let has_own_faults = |job: &&ExplainedJob| {
        job.verdict
            .iter()
            .flat_map(|verdict| &verdict.partial_matches)
            .any(|partial| partial.kind == VerdictKind::Inherited)
    };
    let needs_all = diagnosis.generic || members.iter().any(has_own_faults);
    if members.iter().map(own).all(|other| other.blame == first.blame || (other.blame == Blame::Unknown && !needs_all))
    {
        return (id, first.clone());
    }
    let blame_reason = "the evidence differs between its jobs. Compare each with its last pass.".to_owned();
    (id, Attribution { blame: Blame::Unknown, blame_reason, ..first.clone() })
}

/// Merges the verdicts of a failure's jobs. An excuse counts only if it holds for every job, so that it cannot hide a
/// real break.
fn shared_verdict(members: &[&ExplainedJob]) -> Verdict {
    let verdicts: Vec<&Verdict> = members.iter().filter_map(|job| job.verdict.as_ref()).collect();
    let Some(&first) = verdicts.first() else { return Verdict::default() };
    let mut shared =
        Verdict { kind: VerdictKind::Unknown, evidence: Vec::new(), partial_matches: Vec::new(), ..first.clone() };
    for &kind in VerdictKind::ALL {
        let is_of_kind = |evidence: &&Evidence| evidence.kind == kind;
        let judged = if kind.is_excuse() { &verdicts[..] } else { &verdicts[..1] };
        let holders =
            judged.iter().filter(|verdict| verdict.evidence.iter().any(|evidence| is_of_kind(&evidence))).count();
        let proofs = judged.iter().flat_map(|verdict| &verdict.evidence).filter(is_of_kind);
        if holders == judged.len() {
            shared.kind = shared.kind.min(kind);
            for evidence in proofs {
                add_evidence(&mut shared.evidence, evidence.clone());
            }
            continue;
        }
        for evidence in proofs {
            let text = format!("only for {holders} of {}: {}", count(judged.len() as u64, "job"), evidence.text);
            add_evidence(&mut shared.partial_matches, Evidence { text, ..evidence.clone() });
        }
        let partial_matches = judged.iter().flat_map(|verdict| &verdict.partial_matches).filter(is_of_kind);
        for evidence in partial_matches {
            add_evidence(&mut shared.partial_matches, evidence.clone());
        }
    }
    shared
}

/// Adds evidence to a list that has one entry for each verdict and known issue. An entry keeps the first list of
/// uncovered faults that it is given.
fn add_evidence(list: &mut Vec<Evidence>, evidence: Evidence) {
    match list.iter_mut().find(|known| (known.kind, &known.saved) == (evidence.kind, &evidence.saved)) {
        Some(known) if known.not_covered.is_empty() => known.not_covered = evidence.not_covered,
        Some(_) => {}
        None => list.push(evidence),
    }
}
