//! What triage makes of one text of a job: its log, or its annotations.

use std::collections::BTreeSet;

use whyred_model::{Class, Diagnosis, Fault, Job, Signature, Source};

use super::block::Block;
use super::finding::{self, Finding};
use super::mask::Mask;
use super::region::{self, Region};
use super::transcript::Transcript;
use super::{excerpt, exit, gate, usual};
use crate::rules::Role;

/// A later step often fails only because an earlier one did.
const FIRST_STEP_BONUS: f32 = 20.0;
/// An error must weigh this much to be reported of a job that is not known to have failed.
const UNMISTAKABLE: f32 = 52.0;
pub(super) const MAX_FAULTS: usize = 10;
/// Beside a surer error, a block of a lower priority than this is context, and no fault of its own.
const OWN_FAULT: u8 = 56;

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
        let find = |(index, region)| Some((index, finding::find(&transcript.lines, region, mask)?));
        let mut findings: Vec<(usize, Finding<'r>)> = regions.iter().enumerate().filter_map(find).collect();
        let weight = |(index, finding): &(usize, Finding<'_>)| {
            finding.weight + if *index == 0 && finding.is_telling() { FIRST_STEP_BONUS } else { 0.0 }
        };
        findings.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
        Self { transcript, regions, findings }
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

    /// Fills in the excerpt, and whatever follows from the telling block.
    pub(super) fn quote(&self, job: &Job, mask: &Mask, diagnosis: &mut Diagnosis) {
        let lines = &self.transcript.lines;
        let Some(region) = self.regions.get(self.findings.first().map_or(0, |(region, _)| *region)) else { return };
        let ending = region.ending.map(|index| &lines[index]);
        diagnosis.exit_code = ending.and_then(region::exit_code).or(job.summary.exit_code.filter(|_| ending.is_none()));
        diagnosis.step = self.step_name(job, region);
        let findings: Vec<&Finding<'r>> = self.findings.iter().map(|(_, finding)| finding).collect();
        let excerpt = excerpt::pick(lines, region, &findings, diagnosis.exit_code.and_then(exit::meaning).is_some());
        // A process that was killed had no chance to say why.
        let by_exit = diagnosis.exit_code.and_then(exit::meaning).map(|(_, class)| class);
        let was_killed = matches!(by_exit, Some(Class::Memory | Class::Timeout | Class::Crash));
        if findings.first().is_some_and(|finding| {
            finding.is_telling() && (!was_killed || finding.is_sure() || finding.ends(lines, region))
        }) {
            self.name_fault(&excerpt.blocks, region, mask, diagnosis);
        }
        diagnosis.excerpt = excerpt.lines.into_iter().map(|index| self.transcript.quote(index)).collect();
    }

    fn name_fault(&self, blocks: &[&Block<'r>], region: &Region, mask: &Mask, diagnosis: &mut Diagnosis) {
        let (lines, telling) = (&self.transcript.lines, blocks[0]);
        diagnosis.title = telling.title(lines);
        // A line such as `FAIL` is the same fault only in the same step.
        let step = diagnosis.step.as_deref().filter(|_| finding::is_bland(&lines[telling.anchor]));
        diagnosis.signature = Some(Signature::of(&(telling.key(lines, mask), step.map(|step| mask.name_key(step)))));
        diagnosis.rule = Some(telling.rule.spec.name.clone());
        // A rule that knows no class borrows one: from its block, from what the step said after it, or from the exit code.
        let after = (telling.lines.end..region.lines.end).filter(|&index| lines[index].role() == Some(Role::Aftermath));
        let hints = telling.lines.clone().chain(after).filter_map(|index| Some(lines[index].rule?.spec.class));
        let by_exit = diagnosis.exit_code.and_then(exit::meaning).map(|(_, class)| class);
        let mut classes = [telling.rule.spec.class].into_iter().chain(hints).chain(by_exit);
        diagnosis.class = classes.find(|&class| class != Class::Unknown).unwrap_or_default();
        let mut keys = BTreeSet::new();
        let has_own_fault = |block: &&&Block<'_>| block.rule.spec.priority >= telling.rule.spec.priority.min(OWN_FAULT);
        for block in
            blocks.iter().filter(has_own_fault).filter(|block| keys.insert(block.key(lines, mask))).take(MAX_FAULTS)
        {
            let numbers = [block.lines.start, block.lines.end - 1].map(|index| lines[index].number);
            diagnosis.faults.push(Fault::new(block.title(lines), numbers));
        }
    }

    pub(super) fn step_name(&self, job: &Job, region: &Region) -> Option<String> {
        let last = region.ending.or(region.lines.clone().last()).filter(|_| self.transcript.source == Source::Log);
        let number = last.map(|index| self.transcript.lines[index].number);
        let holds_it = |lines: [u64; 2]| number.is_some_and(|number| (lines[0]..=lines[1]).contains(&number));
        let located = job.steps.iter().find(|step| region.has_failed && step.lines.is_some_and(holds_it));
        located.or_else(|| job.steps.iter().find(|step| step.conclusion.is_red())).map(|step| step.name.clone())
    }
}
