//! Analyses one text of a job, its log or its annotations: finds the failed steps and the primary error of each.

use whyred_model::{Class, Diagnosis, Fault, Job, Source};

use super::faults::{self, Faults, PossibleFault};
use super::finding::{self, Finding};
use super::line::Line;
use super::mask::Mask;
use super::parsed_log::ParsedLog;
use super::region::{self, Region};
use super::{baseline, class, excerpt, exit, gate};
use crate::rules::priority::{DIAGNOSTIC, KNOWN_MESSAGE};

/// The first failed step's score is raised by this much, since a later step often fails only because an earlier one
/// did.
const FIRST_STEP_BONUS: f32 = 20.0;
/// The score that an error needs in order to be reported for a job that is not known to have failed.
const UNMISTAKABLE_SCORE: f32 = 52.0;
/// A step seldom prints more lines than this after the error that ends it.
const LINES_AFTER_CAUSE: usize = 20;

/// A parsed log, or a job's parsed annotations, with its failed steps and their errors.
pub(super) struct LogAnalysis<'r> {
    pub(super) parsed: ParsedLog<'r>,
    pub(super) regions: Vec<Region>,
    /// Each finding with the index of its region, the highest score first.
    pub(super) findings: Vec<(usize, Finding<'r>)>,
}

impl<'r> LogAnalysis<'r> {
    /// Finds the failed steps in `parsed`, and scores their errors.
    pub(super) fn new(mut parsed: ParsedLog<'r>, mask: &Mask) -> Self {
        let mut regions = region::find(&parsed);
        for region in &regions {
            baseline::restore_failed_tests(&mut parsed.lines[region.lines.clone()]);
        }
        if parsed.source == Source::Annotation {
            // Annotations come in no order, so an exit code ends nothing.
            let ending = regions.iter().find_map(|region| region.ending);
            regions = vec![Region { lines: 0..parsed.lines.len(), ending, has_failed: true }];
        }
        let mut analysis = Self { parsed, regions, findings: Vec::new() };
        analysis.score_errors(mask);
        analysis
    }

    /// Recomputes the finding of each region, as is needed after the flags of lines have changed.
    pub(super) fn score_errors(&mut self, mask: &Mask) {
        let find = |(index, region)| Some((index, finding::find(&self.parsed.lines, region, mask)?));
        self.findings = self.regions.iter().enumerate().filter_map(find).collect();
        let score = |(index, finding): &(usize, Finding<'_>)| {
            finding.score + if *index == 0 && finding.is_significant() { FIRST_STEP_BONUS } else { 0.0 }
        };
        self.findings.sort_by(|one, other| score(other).total_cmp(&score(one)));
    }

    /// Returns the finding of the region with this index, if it has one.
    pub(super) fn finding_in(&self, region: usize) -> Option<&Finding<'r>> {
        self.findings.iter().find(|(index, _)| *index == region).map(|(_, finding)| finding)
    }

    /// Returns true if the step printed much more after its primary error, which is no tool's diagnostic. Such an error
    /// may be harmless.
    pub(super) fn went_on_after_error(&self) -> bool {
        self.findings.first().is_some_and(|(region, finding)| {
            let after = &self.parsed.lines[finding.primary.anchor..self.regions[*region].lines.end];
            finding.primary.rule.spec.priority < DIAGNOSTIC
                && after.iter().filter(|line| line.is_output()).count() > LINES_AFTER_CAUSE
        })
    }

    /// Returns true if the text shows a failed step or an unmistakable error.
    pub(super) fn shows_failure(&self) -> bool {
        let has_failed_step = self.regions.iter().any(|region| region.ending.is_some());
        has_failed_step || self.findings.iter().any(|(_, finding)| finding.score >= UNMISTAKABLE_SCORE)
    }

    /// Returns true if a tool reported a clear error before the last region. That error then outranks a termination.
    pub(super) fn failed_before_last_step(&self) -> bool {
        let is_diagnostic = |finding: &Finding<'_>| finding.score >= f32::from(DIAGNOSTIC);
        self.findings.iter().any(|(region, finding)| region + 1 < self.regions.len() && is_diagnostic(finding))
    }

    /// Returns true if the text is that of a gate job, which only reports the results of other jobs.
    pub(super) fn is_gate(&self, job: &Job) -> bool {
        let lines = &self.parsed.lines;
        let is_known_fault = |(_, finding): &(usize, Finding<'_>)| finding.primary.rule.spec.priority >= KNOWN_MESSAGE;
        let primary = self.findings.iter().map(|(_, finding)| finding).find(|finding| finding.is_significant());
        let error = primary.map(|finding| lines[finding.primary.anchor].body());
        !self.findings.iter().any(is_known_fault)
            && self.regions.first().is_some_and(|first| gate::is_gate(job, lines, first, error))
    }

    /// Returns the lines of the failed steps, without the scripts that the runner echoed.
    pub(super) fn failed_lines(&self) -> impl Iterator<Item = &Line<'r>> {
        let lines = self.regions.iter().flat_map(|region| &self.parsed.lines[region.lines.clone()]);
        lines.filter(|line| !line.is_echo)
    }

    /// Fills in the exit code, step, title, signature, class, faults and excerpt of `diagnosis`. Returns the errors
    /// that need confirmation to count as faults.
    pub(super) fn fill_diagnosis(&self, job: &Job, mask: &Mask, diagnosis: &mut Diagnosis) -> Vec<PossibleFault> {
        let lines = &self.parsed.lines;
        let Some(region) = self.regions.get(self.findings.first().map_or(0, |(region, _)| *region)) else {
            return Vec::new();
        };
        let ending = region.ending.map(|index| &lines[index]);
        diagnosis.exit_code = match ending {
            Some(ending) => region::exit_code(ending),
            None => job.summary.exit_code,
        };
        diagnosis.step = self.step_name(job, region);
        let findings: Vec<&Finding<'r>> = self.findings.iter().map(|(_, finding)| finding).collect();
        let excerpt = excerpt::pick(lines, region, &findings, diagnosis.exit_code.and_then(exit::meaning).is_some());
        // A process that was killed had no chance to say why.
        let by_exit = diagnosis.exit_code.and_then(exit::meaning).map(|(_, class)| class);
        let was_killed = matches!(by_exit, Some(Class::Memory | Class::Timeout | Class::Crash));
        let names_cause = |finding: &&&Finding<'r>| {
            finding.is_significant() && (!was_killed || finding.is_certain() || finding.ends_step(lines, region))
        };
        let primary = findings.first().filter(names_cause).map(|finding| &finding.primary);
        let step = diagnosis.step.as_deref();
        if let Some(primary) = primary {
            diagnosis.title = primary.title(lines);
            diagnosis.signature = Some(primary.signature(lines, step, mask));
            diagnosis.rule = Some(primary.rule.spec.name.clone());
        }
        diagnosis.class = class::of_failure(job, lines, region, primary, step, diagnosis.exit_code);
        let Faults { certain, possible } = faults::list(&self.parsed, &self.regions, primary, step, mask);
        diagnosis.faults = certain;
        if primary.is_some()
            && let Some(main) = diagnosis.faults.first_mut()
        {
            main.class = diagnosis.class;
        }
        let unexplained = (0..self.regions.len()).filter_map(|region| self.unexplained_exit(job, region));
        diagnosis.faults.extend(unexplained);
        diagnosis.excerpt = excerpt.into_iter().map(|index| self.parsed.quote(index)).collect();
        possible
    }

    /// Returns a fault for the region with this index if its step failed without an error of its own, or if its process
    /// was killed after its errors. The fault's lines are the step's output after any such error.
    fn unexplained_exit(&self, job: &Job, region_index: usize) -> Option<Fault> {
        if self.parsed.source != Source::Log {
            return None;
        }
        let lines = &self.parsed.lines;
        let region = &self.regions[region_index];
        let ending = &lines[region.ending?];
        let code = region::exit_code(ending)?;
        let class = exit::meaning(code).map(|(_, class)| class).unwrap_or_default();
        let mut start = region.lines.start;
        if let Some(finding) = self.finding_in(region_index)
            && finding.is_significant()
        {
            let was_killed = matches!(class, Class::Memory | Class::Timeout | Class::Crash);
            if !was_killed || finding.primary.rule.spec.class == class || finding.ends_step(lines, region) {
                return None;
            }
            start = finding.primary.lines.end;
        }
        let first = lines[start..region.lines.end].iter().find(|line| !line.is_echo).unwrap_or(ending).number;
        let step = self.step_name(job, region).map(|name| format!(" in step {name}")).unwrap_or_default();
        Some(Fault { class, ..Fault::new(exit::describe(code) + &step, Source::Log, [first, ending.number]) })
    }

    /// Returns the name of the step in which a failed region ends, or else that of the job's first failed step.
    pub(super) fn step_name(&self, job: &Job, region: &Region) -> Option<String> {
        let last = region.ending.or(region.lines.clone().last());
        if self.parsed.source == Source::Log
            && region.has_failed
            && let Some(last) = last
        {
            let number = self.parsed.lines[last].number;
            let holds_line = |[first, last]: [u64; 2]| (first..=last).contains(&number);
            if let Some(step) = job.steps.iter().find(|step| step.lines.is_some_and(holds_line)) {
                return Some(step.name.clone());
            }
        }
        job.steps.iter().find(|step| step.conclusion.is_red()).map(|step| step.name.clone())
    }
}
