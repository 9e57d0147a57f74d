//! Diagnoses a job that the CI system terminated, because it ran out of time or lost its runner.

use whyred_model::{CauseKind, Class, Diagnosis, ExcerptLine, Fault, Job, Matrix, Signature, messages};

use super::excerpt;
use super::log_analysis::LogAnalysis;
use super::mask::Mask;
use crate::prefix;

/// The CI system's notice that it terminated a job, with the class of failure that the notice implies.
pub(super) struct Termination {
    notice: ExcerptLine,
    class: Class,
}

/// Returns the class of failure if the message is a termination notice.
pub(super) fn class_of(message: &str) -> Option<Class> {
    match messages::cause(message)? {
        CauseKind::Timeout => Some(Class::Timeout),
        CauseKind::RunnerLost => Some(Class::Runner),
        CauseKind::FailFast | CauseKind::Superseded | CauseKind::User | CauseKind::Upstream | CauseKind::Unknown => {
            None
        }
    }
}

impl Termination {
    /// Finds the first termination notice among the lines that are marked as errors.
    pub(super) fn find(analysis: &LogAnalysis<'_>) -> Option<Self> {
        let mut marked = analysis.parsed.lines.iter().enumerate().filter(|(_, line)| line.is_marked);
        marked.find_map(|(index, line)| {
            Some(Self { class: class_of(line.body())?, notice: analysis.parsed.quote(index) })
        })
    }

    /// Makes the termination the main fault of `diagnosis`. The excerpt shows what the job was doing when it was
    /// stopped.
    pub(super) fn explain(self, job: &Job, mask: &Mask, of_log: &LogAnalysis<'_>, diagnosis: &mut Diagnosis) {
        let notice = self.notice;
        let message = prefix::body(&notice.text);
        diagnosis.title = message.split_inclusive(". ").next().unwrap_or(message).trim_end().to_owned();
        // Two jobs that hang are two faults, but a lost runner has nothing to do with its job or its own name.
        let family = Matrix::family(job.summary.job.as_deref().unwrap_or_default());
        let what_hung = message.split('\'').nth(1).unwrap_or(&family);
        let key = (self.class == Class::Timeout).then(|| mask.name_key(what_hung));
        diagnosis.signature = Some(Signature::of(&(self.class, key)));
        diagnosis.class = self.class;
        diagnosis.rule = None;
        let region = of_log.regions.last().filter(|region| region.has_failed);
        let mut last_lines = region.map(|region| excerpt::tail(&of_log.parsed.lines, region)).unwrap_or_default();
        last_lines.sort_unstable();
        diagnosis.excerpt = last_lines.into_iter().map(|index| of_log.parsed.quote(index)).collect();
        let mut fault = Fault::new(diagnosis.title.clone(), notice.source, [notice.line; 2]);
        fault.signature = diagnosis.signature;
        fault.class = self.class;
        if let Some(first) = diagnosis.excerpt.first().filter(|first| first.source == notice.source) {
            fault.lines[0] = first.line.min(notice.line);
        }
        // The errors among the job's last lines are what it was waiting for, so they belong to this fault.
        let is_in_last_lines = |other: &Fault| other.source == fault.source && other.lines[1] >= fault.lines[0];
        diagnosis
            .faults
            .retain(|other| other.test.is_some() || other.class == Class::Compile || !is_in_last_lines(other));
        // A runner that shuts down ends the step's process first.
        if self.class == Class::Runner {
            diagnosis.faults.retain(|other| other.signature.is_some() || other.unexamined);
        }
        diagnosis.faults.insert(0, fault);
        if !diagnosis.excerpt.contains(&notice) {
            diagnosis.excerpt.push(notice);
        }
        if let Some(step) = region.and_then(|region| of_log.step_name(job, region)) {
            diagnosis.step = Some(step);
        }
    }
}
