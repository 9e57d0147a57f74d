//! A job that ran out of time or lost its runner, by GitHub's notice.

use whyred_model::{CauseKind, Class, Diagnosis, ExcerptLine, Fault, Job, Matrix, Signature, messages};

use super::excerpt;
use super::mask::Mask;
use super::study::Study;
use super::transcript::body;

pub(super) struct Stoppage {
    notice: ExcerptLine,
    class: Class,
}

pub(super) fn class_of(message: &str) -> Option<Class> {
    match messages::cause(message)? {
        CauseKind::Timeout => Some(Class::Timeout),
        CauseKind::RunnerLost => Some(Class::Runner),
        _ => None,
    }
}

impl Stoppage {
    pub(super) fn find(study: &Study<'_>) -> Option<Self> {
        let mut marked = study.transcript.lines.iter().enumerate().filter(|(_, line)| line.is_marked);
        marked.find_map(|(index, line)| {
            Some(Self { class: class_of(line.body())?, notice: study.transcript.quote(index) })
        })
    }

    /// The excerpt is what the job was doing when it was stopped.
    pub(super) fn explain(self, job: &Job, mask: &Mask, of_log: &Study<'_>, diagnosis: &mut Diagnosis) {
        let notice = self.notice;
        let message = body(&notice.text);
        diagnosis.title = message.split_inclusive(". ").next().unwrap_or(message).trim_end().to_owned();
        // Two jobs that hang are two faults, but a lost runner has nothing to do with its job or its own name.
        let family = Matrix::family(job.summary.job.as_deref().unwrap_or_default());
        let what_hung = message.split('\'').nth(1).unwrap_or(&family);
        let key = (self.class == Class::Timeout).then(|| mask.name_key(what_hung));
        diagnosis.signature = Some(Signature::of(&(self.class, key)));
        (diagnosis.class, diagnosis.rule) = (self.class, None);
        let region = of_log.regions.last().filter(|region| region.has_failed);
        let mut last_words = region.map(|region| excerpt::tail(&of_log.transcript.lines, region)).unwrap_or_default();
        last_words.sort_unstable();
        diagnosis.excerpt = last_words.into_iter().map(|index| of_log.transcript.quote(index)).collect();
        let mut fault = Fault::new(diagnosis.title.clone(), notice.source, [notice.line; 2]);
        (fault.signature, fault.class) = (diagnosis.signature, self.class);
        if let Some(first) = diagnosis.excerpt.first().filter(|first| first.source == notice.source) {
            fault.lines[0] = first.line.min(notice.line);
        }
        // The errors among its last words are what the job was waiting for.
        let is_last_words = |other: &Fault| other.source == fault.source && other.lines[1] >= fault.lines[0];
        diagnosis.faults.retain(|other| other.test.is_some() || other.class == Class::Compile || !is_last_words(other));
        // A runner that shuts down ends the step's process first.
        diagnosis.faults.retain(|other| self.class != Class::Runner || other.signature.is_some() || other.unexamined);
        diagnosis.faults.insert(0, fault);
        if !diagnosis.excerpt.contains(&notice) {
            diagnosis.excerpt.push(notice);
        }
        diagnosis.step = region.and_then(|region| of_log.step_name(job, region)).or(diagnosis.step.take());
    }
}
