//! What triage makes of both texts of a job: its log and its annotations.

use std::collections::BTreeSet;

use whyred_model::{Fault, Job};

use super::faults::Doubt;
use super::mask::Mask;
use super::stock::Suspect;
use super::study::Study;
use super::transcript::{Line, Transcript};
use super::{failed_tests, faults, name_parts, usual};
use crate::rules::Role;
use crate::{LogText, Related, Rules};

pub(super) struct Analysis<'r> {
    pub(super) of_log: Study<'r>,
    pub(super) of_annotations: Study<'r>,
}

impl<'r> Analysis<'r> {
    /// The lines that the `passing` jobs print too are discounted.
    pub(super) fn new<L: LogText>(
        rules: &'r Rules,
        job: &Job,
        log: &L,
        passing: &[(&Job, &L)],
        mask: &Mask,
    ) -> Result<Self, L::Error> {
        let mut transcript = Transcript::of_log(job, log, rules.table())?;
        usual::mark(&mut transcript, job, passing)?;
        let of_log = Study::new(transcript, mask);
        let mut transcript = Transcript::of_annotations(job, rules.table());
        // The runner copies errors from the log into annotations.
        let marked = of_log.transcript.lines.iter().filter(|line| line.is_marked);
        let usual: BTreeSet<&str> = marked.filter(|line| line.is_usual).map(|line| line.body()).collect();
        transcript.lines.iter_mut().for_each(|line| line.is_usual = usual.contains(&line.body()));
        Ok(Self { of_annotations: Study::new(transcript, mask), of_log })
    }

    /// The study of the text that says why the job failed. That is the log, unless only the annotations have an error.
    pub(super) fn main(&self) -> &Study<'r> {
        let has_log = !self.of_log.transcript.lines.is_empty();
        if has_log && (!self.of_log.findings.is_empty() || self.of_annotations.findings.is_empty()) {
            &self.of_log
        } else {
            &self.of_annotations
        }
    }

    pub(super) fn failed_tests(&self, job: &Job) -> Vec<String> {
        match &job.reported_tests[..] {
            [] => failed_tests::names(&self.main().transcript.lines, &self.main().regions),
            reported => reported.to_vec(),
        }
    }

    /// Weighs the log again if the job's other failures show that its telling line follows any fault.
    pub(super) fn discount_stock_lines<L: LogText>(
        &mut self,
        rules: &Rules,
        related: &Related<(&Job, &L)>,
        mask: &Mask,
    ) -> Result<(), L::Error> {
        let Some(suspect) = Suspect::find(&self.of_log, mask) else { return Ok(()) };
        for &(job, log) in &related.failed {
            let other = Transcript::of_log(job, log, rules.table())?;
            if suspect.mark_by(&mut self.of_log.transcript.lines, &other.lines, mask) {
                self.of_log.weigh(mask);
                break;
            }
        }
        Ok(())
    }

    /// The doubtful errors of the log that other runs of the job show to be faults: those that a passing job would
    /// have printed if they were harmless, and those that the job's last failure of the same kind did not have.
    pub(super) fn confirm<L: LogText>(
        &self,
        doubtful: Vec<Doubt>,
        sure: &[Fault],
        rules: &Rules,
        related: &Related<(&Job, &L)>,
        mask: &Mask,
    ) -> Result<Vec<Fault>, L::Error> {
        let lines = &self.of_log.transcript.lines;
        let is_unusual = |doubt: &Doubt| doubt.stands_apart && !related.passing.is_empty();
        let key = |line: &Line<'_>| mask.suited_to(line).line_key(line.body());
        let mut errors_of_other = None;
        let other = related.on_base.iter().chain(&related.failed).next().filter(|_| !doubtful.iter().all(is_unusual));
        if let Some((&(job, log), (_, finding))) = other.zip(self.of_log.findings.first()) {
            let other = Transcript::of_log(job, log, rules.table())?;
            let errors: BTreeSet<String> = other
                .lines
                .iter()
                .filter(|line| matches!(line.role(), Some(Role::Fault | Role::Aftermath)))
                .map(key)
                .collect();
            errors_of_other = Some(errors).filter(|errors| errors.contains(&key(&lines[finding.telling.anchor])));
        }
        let is_new =
            |doubt: &Doubt| errors_of_other.as_ref().is_some_and(|errors| !errors.contains(&key(&lines[doubt.anchor])));
        let mut signatures: BTreeSet<_> = sure.iter().map(|fault| fault.signature).collect();
        let confirmed =
            doubtful.into_iter().filter(|doubt| is_unusual(doubt) || is_new(doubt)).map(|doubt| doubt.fault);
        Ok(confirmed.filter(|fault| signatures.insert(fault.signature)).collect())
    }

    /// The faults that only the annotations or a test report tell of. `of_log` has the log's own.
    pub(super) fn faults_of_annotations(&self, of_log: &[Fault], mask: &Mask) -> Vec<Fault> {
        let study = &self.of_annotations;
        let mut reported = faults::list(study, None, None, mask).sure;
        if reported.is_empty() {
            return reported;
        }
        let logged: BTreeSet<&str> = self.of_log.transcript.lines.iter().map(|line| line.body().trim()).collect();
        let signatures: BTreeSet<_> = of_log.iter().map(|fault| fault.signature).collect();
        // A report and a log spell a test's file and class differently, but end with the same name.
        let last_word = |fault: &Fault| Some(name_parts(fault.test.as_ref()?).pop()?.to_owned());
        let tests: BTreeSet<String> = of_log.iter().filter_map(last_word).collect();
        reported.retain(|fault| {
            let lines = &study.transcript.lines;
            let first = &lines[lines.partition_point(|line| line.number < fault.lines[0])];
            !logged.contains(first.body().trim())
                && !signatures.contains(&fault.signature)
                && last_word(fault).is_none_or(|word| !tests.contains(&word))
        });
        reported
    }
}
