//! Detects boilerplate errors, which a job prints after different faults and which therefore identify none of them.

use std::collections::BTreeSet;

use super::line::{Line, is_vague};
use super::log_analysis::LogAnalysis;
use super::mask::Mask;
use crate::rules::Role;
use crate::rules::priority::{DIAGNOSTIC, KNOWN_MESSAGE, STRONG_KEYWORD};

/// The most lines of output between a fault and the boilerplate that follows it.
const MAX_DISTANCE: usize = 50;

/// A job's primary error that may be boilerplate, because other errors come shortly before it.
pub(super) struct BoilerplateCandidate {
    index: usize,
    key: String,
    /// The keys of the errors shortly before the candidate.
    earlier: BTreeSet<String>,
    /// An earlier error must have this priority to take the line's place.
    min_priority: u8,
}

impl BoilerplateCandidate {
    /// Returns the log's primary error as a candidate, unless it is a tool's diagnostic or no other error could replace
    /// it.
    pub(super) fn find(analysis: &LogAnalysis<'_>, mask: &Mask) -> Option<Self> {
        let (_, finding) = analysis.findings.first().filter(|(_, finding)| finding.is_significant())?;
        let lines = &analysis.parsed.lines;
        let primary = &finding.primary;
        let index = primary.anchor;
        let key = mask.message_key(lines[index].body());
        // The heading of a block, such as `Traceback`, is the same for any fault.
        let is_whole_message = primary.key(lines, mask).len() == 1 && primary.rule.spec.title.is_none();
        let min_priority = primary.rule.spec.priority.clamp(STRONG_KEYWORD, KNOWN_MESSAGE);
        let earlier = errors_before(lines, index, min_priority, mask);
        let is_candidate = primary.rule.spec.priority < DIAGNOSTIC && is_whole_message && !earlier.is_empty();
        is_candidate.then_some(Self { index, key, earlier, min_priority })
    }

    /// Marks the candidate as boilerplate in `own` if `other`, another failure of the job, has it after different
    /// errors. The nearby errors that both jobs have are marked too. Returns true if the candidate was confirmed.
    pub(super) fn mark_if_confirmed(&self, own: &mut [Line<'_>], other: &[Line<'_>], mask: &Mask) -> bool {
        let is_candidate = |line: &Line<'_>| mask.message_key(line.body()) == self.key;
        let from_end = other.iter().enumerate().rev().filter(|(_, line)| line.fault_priority().is_some());
        let Some((position, _)) = from_end.take(MAX_DISTANCE).find(|(_, line)| is_candidate(line)) else {
            return false;
        };
        let theirs = errors_before(other, position, self.min_priority, mask);
        if theirs.is_subset(&self.earlier) || self.earlier.is_subset(&theirs) {
            return false;
        }
        let nearby = |index: usize, lines: usize| index.saturating_sub(MAX_DISTANCE)..lines.min(index + MAX_DISTANCE);
        let errors = other[nearby(position, other.len())].iter().filter(|line| line.fault_priority().is_some());
        let shared: BTreeSet<String> = errors.map(|line| mask.message_key(line.body())).collect();
        let around = nearby(self.index, own.len());
        let is_own_error =
            |line: &Line<'_>| is_error(line, self.min_priority) && !shared.contains(&mask.message_key(line.body()));
        let last_own = own[..self.index].iter().rposition(is_own_error).unwrap_or(self.index - 1);
        for line in &mut own[last_own + 1..around.end] {
            line.is_boilerplate = line.fault_priority().is_some() && shared.contains(&mask.message_key(line.body()));
        }
        true
    }
}

fn is_error(line: &Line<'_>, min_priority: u8) -> bool {
    line.is_output() && line.fault_priority() >= Some(min_priority) && !is_vague(line)
}

/// Returns the keys of the errors shortly before a line, back to the last sign that the step was still going well.
fn errors_before(lines: &[Line<'_>], index: usize, min_priority: u8, mask: &Mask) -> BTreeSet<String> {
    let went_on = |line: &Line<'_>| {
        line.starts_step() || line.is_passed_test() || matches!(line.role(), Some(Role::Retry | Role::StepFailure))
    };
    let before = lines[..index].iter().rev().take_while(|line| !went_on(line)).filter(|line| line.is_output());
    before
        .take(MAX_DISTANCE)
        .filter(|line| is_error(line, min_priority))
        .map(|line| mask.message_key(line.body()))
        .collect()
}
