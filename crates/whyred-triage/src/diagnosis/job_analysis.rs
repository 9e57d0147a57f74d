//! Analyses a job's log and its annotations together, and refines the result with other runs of the job.

use std::collections::BTreeSet;

use whyred_model::{Fault, Job};

use super::baseline;
use super::boilerplate::BoilerplateCandidate;
use super::failed_tests::{self, name_parts};
use super::false_positives::suppress_retried;
use super::faults::{self, PossibleFault};
use super::line::Line;
use super::log_analysis::LogAnalysis;
use super::mask::Mask;
use super::parsed_log::ParsedLog;
use crate::results::JobTests;
use crate::rules::Role;
use crate::{LogText, Related, Rules};

/// The analyses of a job's two texts: its log and its error annotations.
pub(super) struct JobAnalysis<'r> {
    pub(super) of_log: LogAnalysis<'r>,
    pub(super) of_annotations: LogAnalysis<'r>,
}

impl<'r> JobAnalysis<'r> {
    /// Analyses both texts of `job`. Lines that the `passing` jobs also print do not count as errors, nor do
    /// the failed attempts of those of its `tests` that passed on a retry.
    pub(super) fn new<L: LogText>(
        rules: &'r Rules,
        job: &Job,
        log: &L,
        tests: &JobTests,
        passing: &[(&Job, &L)],
        mask: &Mask,
    ) -> Result<Self, L::Error> {
        let mut parsed_log = ParsedLog::of_log(job, log, rules.table())?;
        let troubled = tests.troubled();
        suppress_retried(&mut parsed_log.lines, &troubled, rules.table());
        baseline::mark(&mut parsed_log, job, passing, &rules.baselines)?;
        let of_log = LogAnalysis::new(parsed_log, mask);

        // The runner copies errors from the log into annotations, so an error of the baseline can be in both.
        let marked = of_log.parsed.lines.iter().filter(|line| line.is_marked);
        let baseline_errors: BTreeSet<&str> =
            marked.filter(|line| line.is_in_baseline).map(|line| line.body()).collect();
        let mut annotations = ParsedLog::of_annotations(job, rules.table());
        suppress_retried(&mut annotations.lines, &troubled, rules.table());
        for line in &mut annotations.lines {
            line.is_in_baseline = baseline_errors.contains(&line.body());
        }
        Ok(Self { of_annotations: LogAnalysis::new(annotations, mask), of_log })
    }

    /// Returns the analysis of the text that says why the job failed: the log, unless only the annotations have an
    /// error.
    pub(super) fn main(&self) -> &LogAnalysis<'r> {
        let has_log = !self.of_log.parsed.lines.is_empty();
        if has_log && (!self.of_log.findings.is_empty() || self.of_annotations.findings.is_empty()) {
            &self.of_log
        } else {
            &self.of_annotations
        }
    }

    /// Returns the failed tests as the job's reports spell them, or if those list none, as its text does.
    pub(super) fn failed_tests(&self, job: &Job) -> Vec<String> {
        match &job.reported_tests[..] {
            [] => failed_tests::names(&self.main().parsed.lines, &self.main().regions),
            reported => reported.to_vec(),
        }
    }

    /// Scores the log again if the job's other failures show that its primary error is boilerplate. Returns true if the
    /// error may be boilerplate, and none of these failures has shown it.
    pub(super) fn discount_boilerplate<L: LogText>(
        &mut self,
        rules: &Rules,
        related: &Related<(&Job, &L)>,
        mask: &Mask,
    ) -> Result<bool, L::Error> {
        let Some(candidate) = BoilerplateCandidate::find(&self.of_log, mask) else { return Ok(false) };
        for &(job, log) in &related.failed {
            let other = ParsedLog::of_log(job, log, rules.table())?;
            if candidate.mark_if_confirmed(&mut self.of_log.parsed.lines, &other.lines, mask) {
                self.of_log.score_errors(mask);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the `possible` faults of the log that other runs of the job confirm, without repeating a signature.
    ///
    /// A passing job confirms an error that it would have printed too if the error were harmless. Another failure with
    /// the same primary error confirms the errors that it lacks.
    pub(super) fn confirm_faults<L: LogText>(
        &self,
        possible: Vec<PossibleFault>,
        certain: &[Fault],
        rules: &Rules,
        related: &Related<(&Job, &L)>,
        mask: &Mask,
    ) -> Result<Vec<Fault>, L::Error> {
        let is_confirmed_by_pass = |candidate: &PossibleFault| candidate.is_isolated && !related.passing.is_empty();
        let other_errors = if possible.iter().all(is_confirmed_by_pass) {
            None
        } else {
            self.errors_of_similar_failure(rules, related, mask)?
        };
        let mut signatures: BTreeSet<_> = certain.iter().map(|fault| fault.signature).collect();
        let mut confirmed = Vec::new();
        for candidate in possible {
            let line = &self.of_log.parsed.lines[candidate.anchor];
            let is_confirmed = is_confirmed_by_pass(&candidate)
                || other_errors.as_ref().is_some_and(|errors| !errors.contains(&error_key(line, mask)));
            if is_confirmed && signatures.insert(candidate.fault.signature) {
                confirmed.push(candidate.fault);
            }
        }
        Ok(confirmed)
    }

    /// Returns the keys of the errors in the job's failure on the base branch, or else in its nearest other failure.
    /// Returns `None` unless that failure has this log's primary error too.
    fn errors_of_similar_failure<L: LogText>(
        &self,
        rules: &Rules,
        related: &Related<(&Job, &L)>,
        mask: &Mask,
    ) -> Result<Option<BTreeSet<String>>, L::Error> {
        let Some(&(job, log)) = related.on_base.as_ref().or(related.failed.first()) else { return Ok(None) };
        let Some((_, finding)) = self.of_log.findings.first() else { return Ok(None) };
        let other = ParsedLog::of_log(job, log, rules.table())?;
        let errors = other.lines.iter().filter(|line| matches!(line.role(), Some(Role::Fault | Role::Aftermath)));
        let keys: BTreeSet<String> = errors.map(|line| error_key(line, mask)).collect();
        let primary_key = error_key(&self.of_log.parsed.lines[finding.primary.anchor], mask);
        Ok(keys.contains(&primary_key).then_some(keys))
    }

    /// Returns the faults that only the annotations or a test report show. `of_log` holds the faults of the log.
    pub(super) fn faults_of_annotations(&self, of_log: &[Fault], mask: &Mask) -> Vec<Fault> {
        let analysis = &self.of_annotations;
        let mut reported = faults::list(&analysis.parsed, &analysis.regions, None, None, mask).certain;
        if reported.is_empty() {
            return reported;
        }
        let logged: BTreeSet<&str> = self.of_log.parsed.lines.iter().map(|line| line.body().trim()).collect();
        let signatures: BTreeSet<_> = of_log.iter().map(|fault| fault.signature).collect();
        // A report and a log spell a test's file and class differently, but end with the same name.
        let last_word = |fault: &Fault| Some(name_parts(fault.test.as_ref()?).pop()?.to_owned());
        let tests: BTreeSet<String> = of_log.iter().filter_map(last_word).collect();
        reported.retain(|fault| {
            let lines = &analysis.parsed.lines;
            let first = &lines[lines.partition_point(|line| line.number < fault.lines[0])];
            !logged.contains(first.body().trim())
                && !signatures.contains(&fault.signature)
                && last_word(fault).is_none_or(|word| !tests.contains(&word))
        });
        reported
    }
}

fn error_key(line: &Line<'_>, mask: &Mask) -> String {
    mask.for_line(line).line_key(line.body())
}
