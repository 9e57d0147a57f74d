//! Diagnoses why one job failed, from its own text and that of related jobs.
//!
//! [`examine`] reads the results of the job's tests, and then runs these stages:
//!
//! 1. `parsed_log` reads the failed steps and matches each line to a rule.
//! 2. `false_positives`, `post_failure`, `baseline` and `boilerplate` discount the lines that are not the cause.
//! 3. `region` finds each failed step's output, and `finding` scores its errors and picks the primary one.
//! 4. `block` and `mask` turn that error into a title and a signature, and `class` and `excerpt` describe it.
//! 5. `faults` groups all errors into faults, and `comparison` checks them against the base branch.

mod baseline;
mod block;
mod boilerplate;
mod class;
mod comparison;
mod error_counts;
mod excerpt;
pub(crate) mod exit;
mod failed_tests;
mod false_positives;
mod faults;
mod finding;
mod gate;
mod job_analysis;
mod layout;
mod line;
mod log_analysis;
mod mask;
mod parsed_log;
mod post_failure;
mod random;
mod region;
mod secondary_errors;
mod symptom;
mod termination;
#[cfg(test)]
mod tests;

use whyred_model::{
    CauseKind, Class, Conclusion, Diagnosis, Job, PackedTests, Signature, Source, TestResults, Versions, messages,
};

pub(crate) use self::baseline::BaselineCache;
pub(crate) use self::failed_tests::name_parts;
use self::job_analysis::JobAnalysis;
pub(crate) use self::line::normalize as normalize_line;
pub(crate) use self::mask::Mask;
pub(crate) use self::parsed_log::ranges_to_examine;
pub(crate) use self::symptom::SYMPTOMS;
use self::termination::Termination;
use crate::results::JobTests;
use crate::versions::VersionReader;
use crate::{Doubts, LogText, Related, Rules, may_have_tests};

/// What a job's text says: why the job failed, how each of its tests fared, and what it ran with.
#[derive(Default)]
pub struct Examination {
    /// None unless the job failed, or its outcome is unknown and its text shows a fault.
    pub diagnosis: Option<Diagnosis>,
    pub tests: TestResults,
    pub versions: Versions,
    /// What the logs of further jobs could change about the diagnosis.
    pub doubts: Doubts,
}

impl Examination {
    /// Returns the results in their stored form, or None if nothing shows that the job ran tests.
    pub fn packed_tests(&self) -> Option<PackedTests> {
        (!self.tests.is_empty()).then(|| PackedTests::new(&self.tests))
    }
}

/// Returns false for a job that is sure to get no diagnosis, so that no other job need be read for it.
pub fn may_have_failed(job: &Job) -> bool {
    let was_stopped = || job.annotations.iter().any(|annotation| termination::class_of(&annotation.message).is_some());
    match job.summary.conclusion {
        Conclusion::Failure | Conclusion::TimedOut | Conclusion::Unknown => true,
        Conclusion::Cancelled => was_stopped(),
        Conclusion::Success | Conclusion::Skipped | Conclusion::Running => false,
    }
}

/// Reads a job's test results and versions, and works out why it failed. The only errors are those of reading a log.
pub fn examine<L: LogText>(
    rules: &Rules,
    job: &Job,
    log: &L,
    related: &Related<(&Job, &L)>,
) -> Result<Examination, L::Error> {
    let mut reader = VersionReader::new();
    let mut tests =
        if may_have_tests(job) { JobTests::read(rules, job, log, &mut reader)? } else { JobTests::default() };
    let versions = reader.finish(&job.summary);
    let diagnosed = if may_have_failed(job) { diagnose(rules, job, log, &tests, related)? } else { None };
    let (mut diagnosis, doubts) = diagnosed.unzip();
    let spellings = match &mut diagnosis {
        Some(diagnosis) => std::mem::take(&mut diagnosis.tests),
        None => job.reported_tests.clone(),
    };
    let other_spellings = tests.add_failures(job, spellings);
    let (tests, failed) = tests.finish();
    if let Some(diagnosis) = &mut diagnosis {
        (diagnosis.tests, diagnosis.test_spellings) = (failed_tests::without_parents(failed), other_spellings);
    }
    Ok(Examination { diagnosis, tests, versions, doubts: doubts.unwrap_or_default() })
}

/// Works out a job's excerpt, signature, class and faults, and its failed tests as its text spells them.
fn diagnose<L: LogText>(
    rules: &Rules,
    job: &Job,
    log: &L,
    tests: &JobTests,
    related: &Related<(&Job, &L)>,
) -> Result<Option<(Diagnosis, Doubts)>, L::Error> {
    let mask = Mask::new([job]);
    let mut analysis = JobAnalysis::new(rules, job, log, tests, &related.passing, &mask)?;
    let may_be_stock_line = analysis.discount_boilerplate(rules, related, &mask)?;
    let main = analysis.main();
    if job.summary.conclusion == Conclusion::Unknown && !main.shows_failure() {
        return Ok(None);
    }
    let mut diagnosis = Diagnosis::blank(rules.digest());
    diagnosis.tests = analysis.failed_tests(job);
    diagnosis.compared_with = related.passing.iter().map(|(job, _)| job.summary.id).collect();
    let possible = main.fill_diagnosis(job, &mask, &mut diagnosis);
    let has_rival_errors = !possible.is_empty() || diagnosis.faults.iter().skip(1).any(|fault| fault.test.is_none());
    let doubts = Doubts {
        needs_nearest_passes: has_rival_errors || may_be_stock_line || main.went_on_after_error(),
        needs_other_failures: may_be_stock_line,
        ..Doubts::default()
    };
    if main.parsed.source == Source::Log {
        let confirmed = analysis.confirm_faults(possible, &diagnosis.faults, rules, related, &mask)?;
        diagnosis.faults.extend(confirmed);
        let reported = analysis.faults_of_annotations(&diagnosis.faults, &mask);
        diagnosis.faults.extend(reported);
    }
    let termination = Termination::find(&analysis.of_log).or_else(|| Termination::find(&analysis.of_annotations));
    if let Some(termination) = termination
        && !main.failed_before_last_step()
    {
        termination.explain(job, &mask, &analysis.of_log, &mut diagnosis);
    } else if main.is_gate(job) || failed_downstream(job) {
        diagnosis.signature = None;
        diagnosis.class = Class::Unknown;
        diagnosis.generic = false;
    } else if diagnosis.signature.is_none() {
        name_generic(job, &mut diagnosis);
    }
    if job.summary.conclusion == Conclusion::TimedOut {
        diagnosis.class = Class::Timeout;
    }
    diagnosis.symptom = symptom::find(job, &diagnosis, log)?;
    // Two downstream pipelines can fail for quite different reasons, of which their trigger jobs show nothing.
    if let Some((base_job, base_log)) = related.on_base
        && !failed_downstream(job)
    {
        let base_tests = JobTests::read(rules, base_job, base_log, &mut VersionReader::new())?;
        let on_base = JobAnalysis::new(rules, base_job, base_log, &base_tests, &[], &mask)?;
        diagnosis.on_base = comparison::compare((job, &analysis), &diagnosis, (base_job, &on_base), &mask);
    }
    Ok(Some((diagnosis, doubts)))
}

/// Returns true for a GitLab trigger job, which only repeats the outcome of the pipeline that it started.
fn failed_downstream(job: &Job) -> bool {
    job.annotations.iter().any(|annotation| messages::cause(&annotation.message) == Some(CauseKind::Upstream))
}

/// Gives a title and a signature to a failure that no line explains. The signature is shared only within the run.
fn name_generic(job: &Job, diagnosis: &mut Diagnosis) {
    let has_timed_out = job.summary.conclusion == Conclusion::TimedOut;
    diagnosis.generic = true;
    diagnosis.signature = Some(Signature::of(&(job.summary.run_id, diagnosis.exit_code, has_timed_out)));
    diagnosis.title = match (diagnosis.exit_code, &job.log) {
        _ if has_timed_out => "it ran out of time".to_owned(),
        (Some(code), _) => exit::describe(code),
        (None, Some(log)) if log.lines == 0 => "the log is empty".to_owned(),
        (None, Some(_)) => "nothing in the log says why".to_owned(),
        (None, None) => "there is no log, and no message says why".to_owned(),
    };
}
