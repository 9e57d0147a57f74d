//! Why one job failed, from its own text and that of passing jobs like it.

mod acquittal;
mod block;
mod excerpt;
pub(crate) mod exit;
mod failed_tests;
mod finding;
mod gate;
mod mask;
mod region;
mod stoppage;
mod study;
#[cfg(test)]
mod tests;
mod transcript;
mod usual;

use std::collections::BTreeSet;

use whyred_model::{Class, Conclusion, Diagnosis, Job, Signature};

use self::mask::Mask;
use self::stoppage::Stoppage;
use self::study::Study;
use self::transcript::Transcript;
pub(crate) use self::transcript::body;
use crate::{LogText, Rules};

/// Whether [`diagnose`] can have anything to say.
pub fn may_have_failed(job: &Job) -> bool {
    let was_stopped = || job.annotations.iter().any(|annotation| stoppage::class_of(&annotation.message).is_some());
    match job.summary.conclusion {
        Conclusion::Failure | Conclusion::TimedOut | Conclusion::Unknown => true,
        Conclusion::Cancelled => was_stopped(),
        Conclusion::Success | Conclusion::Skipped | Conclusion::Running => false,
    }
}

/// None unless the job failed, or its outcome is unknown and its text shows a fault.
pub fn diagnose<L: LogText>(
    rules: &Rules,
    job: &Job,
    log: &L,
    passing: &[(&Job, &L)],
) -> Result<Option<Diagnosis>, L::Error> {
    if !may_have_failed(job) {
        return Ok(None);
    }
    let mask = Mask::new([job]);
    let mut transcript = Transcript::of_log(job, log, rules.table())?;
    usual::mark(&mut transcript, job, passing)?;
    let of_log = Study::new(transcript, &mask);
    let mut transcript = Transcript::of_annotations(job, rules.table());
    // The runner copies errors from the log into annotations.
    let marked = of_log.transcript.lines.iter().filter(|line| line.is_marked);
    let usual: BTreeSet<&str> = marked.filter(|line| line.is_usual).map(|line| line.body()).collect();
    transcript.lines.iter_mut().for_each(|line| line.is_usual = usual.contains(&line.body()));
    let of_annotations = Study::new(transcript, &mask);
    let has_log = !of_log.transcript.lines.is_empty();
    let study = if has_log && (!of_log.findings.is_empty() || of_annotations.findings.is_empty()) {
        &of_log
    } else {
        &of_annotations
    };
    if job.summary.conclusion == Conclusion::Unknown && !study.shows_failure() {
        return Ok(None);
    }
    let mut diagnosis = Diagnosis::blank(rules.digest());
    diagnosis.tests = match &job.reported_tests[..] {
        [] => failed_tests::names(&study.transcript.lines, &study.regions),
        reported => reported.to_vec(),
    };
    diagnosis.compared_with = passing.iter().map(|(job, _)| job.summary.id).collect();
    study.quote(job, &mask, &mut diagnosis);
    let notice = Stoppage::find(&of_log).or_else(|| Stoppage::find(&of_annotations));
    if let Some(notice) = notice.filter(|_| !study.broke_before_it_stopped()) {
        notice.explain(job, &mask, &of_log, &mut diagnosis);
    } else if study.is_gate(job) {
        (diagnosis.signature, diagnosis.class, diagnosis.generic) = (None, Class::Unknown, false);
    } else if diagnosis.signature.is_none() {
        name_generic(job, &mut diagnosis);
    }
    Ok(Some(diagnosis))
}

/// The job's first few failed tests, or else its faults, that another diagnosis lacks.
pub(crate) fn beyond(job: &Job, other: &Diagnosis) -> Vec<String> {
    let Some(own) = &job.diagnosis else { return Vec::new() };
    let mask = Mask::new([job]);
    let keyed = |diagnosis: &Diagnosis| -> Vec<(String, String)> {
        if own.tests.is_empty() {
            diagnosis.faults.iter().map(|fault| (mask.message_key(&fault.title), fault.title.clone())).collect()
        } else {
            diagnosis.tests.iter().map(|test| (mask.name_key(test), test.clone())).collect()
        }
    };
    let theirs: BTreeSet<String> = keyed(other).into_iter().map(|(key, _)| key).collect();
    let new = keyed(own).into_iter().filter(|(key, _)| !theirs.contains(key));
    new.map(|(_, name)| name).take(study::MAX_FAULTS).collect()
}

fn name_generic(job: &Job, diagnosis: &mut Diagnosis) {
    let has_timed_out = job.summary.conclusion == Conclusion::TimedOut;
    diagnosis.generic = true;
    diagnosis.signature = Some(Signature::of(&(job.summary.run_id, diagnosis.exit_code, has_timed_out)));
    let by_exit = diagnosis.exit_code.and_then(exit::meaning).map(|(_, class)| class);
    diagnosis.class = if has_timed_out { Class::Timeout } else { by_exit.unwrap_or_default() };
    diagnosis.title = match (diagnosis.exit_code, &job.log) {
        _ if has_timed_out => "it ran out of time".to_owned(),
        (Some(code), _) => exit::describe(code),
        (None, Some(log)) if log.lines == 0 => "the log is empty".to_owned(),
        (None, Some(_)) => "nothing in the log says why".to_owned(),
        (None, None) => "there is no log, and no message says why".to_owned(),
    };
}
