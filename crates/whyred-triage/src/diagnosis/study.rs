//! What triage makes of one text of a job: its log, or its annotations.

use whyred_model::{Class, Diagnosis, Fault, Job, Source};

use super::faults::{Doubt, Faults};
use super::finding::{self, Finding};
use super::mask::Mask;
use super::region::{self, Region};
use super::transcript::{Line, Transcript};
use super::{class, excerpt, exit, faults, gate, usual};

/// A later step often fails only because an earlier one did.
const FIRST_STEP_BONUS: f32 = 20.0;
/// An error must weigh this much to be reported of a job that is not known to have failed.
const UNMISTAKABLE: f32 = 52.0;

pub(super) struct Study<'r> {
    pub(super) transcript: Transcript<'r>,
    pub(super) regions: Vec<Region>,
    /// With the index of each one's region, the weightiest first.
    pub(super) findings: Vec<(usize, Finding<'r>)>,
}

impl<'r> Study<'r> {
    pub(super) fn new(mut transcript: Transcript<'r>, mask: &Mask) -> Self {
        let mut regions = region::find(&transcript);
        regions.iter().for_each(|region| usual::restore_failed_tests(&mut transcript.lines[region.lines.clone()]));
        if transcript.source == Source::Annotation {
            // Annotations come in no order, so an exit code ends nothing.
            let ending = regions.iter().find_map(|region| region.ending);
            regions = vec![Region { lines: 0..transcript.lines.len(), ending, has_failed: true }];
        }
        let mut study = Self { transcript, regions, findings: Vec::new() };
        study.weigh(mask);
        study
    }

    /// Finds the telling line of each region anew.
    pub(super) fn weigh(&mut self, mask: &Mask) {
        let find = |(index, region)| Some((index, finding::find(&self.transcript.lines, region, mask)?));
        self.findings = self.regions.iter().enumerate().filter_map(find).collect();
        let weight = |(index, finding): &(usize, Finding<'_>)| {
            finding.weight + if *index == 0 && finding.is_telling() { FIRST_STEP_BONUS } else { 0.0 }
        };
        self.findings.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
    }

    pub(super) fn shows_failure(&self) -> bool {
        let has_failed_step = self.regions.iter().any(|region| region.ending.is_some());
        has_failed_step || self.findings.iter().any(|(_, finding)| finding.weight >= UNMISTAKABLE)
    }

    pub(super) fn broke_before_it_stopped(&self) -> bool {
        let is_diagnostic = |finding: &Finding<'_>| finding.weight >= f32::from(finding::DIAGNOSTIC);
        self.findings.iter().any(|(region, finding)| region + 1 < self.regions.len() && is_diagnostic(finding))
    }

    pub(super) fn is_gate(&self, job: &Job) -> bool {
        let lines = &self.transcript.lines;
        let is_known_fault = |(_, finding): &(usize, Finding<'_>)| finding.telling.rule.spec.priority >= finding::GUESS;
        let telling = self.findings.iter().map(|(_, finding)| finding).find(|finding| finding.is_telling());
        let complaint = telling.map(|finding| lines[finding.telling.anchor].body());
        !self.findings.iter().any(is_known_fault)
            && self.regions.first().is_some_and(|first| gate::is_gate(job, lines, first, complaint))
    }

    /// The lines of the failed steps, without the scripts that the runner echoed.
    pub(super) fn failed_lines(&self) -> impl Iterator<Item = &Line<'r>> {
        let lines = self.regions.iter().flat_map(|region| &self.transcript.lines[region.lines.clone()]);
        lines.filter(|line| !line.is_echo)
    }

    /// Fills in the excerpt, the faults, and whatever follows from the telling block. Gives the lines that may be
    /// further faults.
    pub(super) fn quote(&self, job: &Job, mask: &Mask, diagnosis: &mut Diagnosis) -> Vec<Doubt> {
        let lines = &self.transcript.lines;
        let Some(region) = self.regions.get(self.findings.first().map_or(0, |(region, _)| *region)) else {
            return Vec::new();
        };
        let ending = region.ending.map(|index| &lines[index]);
        diagnosis.exit_code = ending.and_then(region::exit_code).or(job.summary.exit_code.filter(|_| ending.is_none()));
        diagnosis.step = self.step_name(job, region);
        let findings: Vec<&Finding<'r>> = self.findings.iter().map(|(_, finding)| finding).collect();
        let excerpt = excerpt::pick(lines, region, &findings, diagnosis.exit_code.and_then(exit::meaning).is_some());
        // A process that was killed had no chance to say why.
        let by_exit = diagnosis.exit_code.and_then(exit::meaning).map(|(_, class)| class);
        let was_killed = matches!(by_exit, Some(Class::Memory | Class::Timeout | Class::Crash));
        let names_cause = |finding: &&&Finding<'r>| {
            finding.is_telling() && (!was_killed || finding.is_sure() || finding.ends(lines, region))
        };
        let telling = findings.first().filter(names_cause).map(|finding| &finding.telling);
        let step = diagnosis.step.as_deref();
        if let Some(telling) = telling {
            diagnosis.title = telling.title(lines);
            diagnosis.signature = Some(telling.signature(lines, step, mask));
            diagnosis.rule = Some(telling.rule.spec.name.clone());
        }
        diagnosis.class = class::of_failure(job, lines, region, telling, step, diagnosis.exit_code);
        let Faults { sure, doubtful } = faults::list(self, telling, step, mask);
        diagnosis.faults = sure;
        if let Some(main) = diagnosis.faults.first_mut().filter(|_| telling.is_some()) {
            main.class = diagnosis.class;
        }
        diagnosis.faults.extend(self.unexplained_endings(job));
        diagnosis.excerpt = excerpt.into_iter().map(|index| self.transcript.quote(index)).collect();
        doubtful
    }

    /// A fault for each step that failed without an error of its own, or whose process was killed after its errors.
    /// Its lines are the step's output, from after any such error.
    fn unexplained_endings(&self, job: &Job) -> Vec<Fault> {
        let lines = &self.transcript.lines;
        let unexplained = |(position, region): (usize, &Region)| {
            let ending = &lines[region.ending.filter(|_| self.transcript.source == Source::Log)?];
            let code = region::exit_code(ending)?;
            let class = exit::meaning(code).map(|(_, class)| class).unwrap_or_default();
            let was_killed = matches!(class, Class::Memory | Class::Timeout | Class::Crash);
            let tells_of_it =
                |finding: &Finding<'_>| finding.telling.rule.spec.class == class || finding.ends(lines, region);
            let finding = self.findings.iter().find(|(index, _)| *index == position).map(|(_, finding)| finding);
            if finding.is_some_and(|finding| finding.is_telling() && (!was_killed || tells_of_it(finding))) {
                return None;
            }
            let start = finding
                .filter(|finding| finding.is_telling())
                .map_or(region.lines.start, |finding| finding.telling.lines.end);
            let first = lines[start..region.lines.end].iter().find(|line| !line.is_echo).unwrap_or(ending).number;
            let step = self.step_name(job, region).map(|name| format!(" in step {name}")).unwrap_or_default();
            Some(Fault { class, ..Fault::new(exit::describe(code) + &step, Source::Log, [first, ending.number]) })
        };
        self.regions.iter().enumerate().filter_map(unexplained).collect()
    }

    pub(super) fn step_name(&self, job: &Job, region: &Region) -> Option<String> {
        let last = region.ending.or(region.lines.clone().last()).filter(|_| self.transcript.source == Source::Log);
        let number = last.map(|index| self.transcript.lines[index].number);
        let holds_it = |lines: [u64; 2]| number.is_some_and(|number| (lines[0]..=lines[1]).contains(&number));
        let located = job.steps.iter().find(|step| region.has_failed && step.lines.is_some_and(holds_it));
        located.or_else(|| job.steps.iter().find(|step| step.conclusion.is_red())).map(|step| step.name.clone())
    }
}
