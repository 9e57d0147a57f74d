//! Marks stock lines: errors that a job prints after different faults, and that therefore name none of them.

use std::collections::BTreeSet;

use super::finding::{DIAGNOSTIC, GUESS, LOUD, is_bland};
use super::mask::Mask;
use super::study::Study;
use super::transcript::Line;
use crate::rules::Role;

/// How many lines of output can stand between a fault and the stock line that follows it.
const MAX_DISTANCE: usize = 50;

/// The line that names a job's failure so far, where other errors come shortly before it.
pub(super) struct Suspect {
    index: usize,
    key: String,
    /// The keys of the errors before it.
    earlier: BTreeSet<String>,
    /// An earlier error must have this priority to take the line's place.
    min_priority: u8,
}

impl Suspect {
    /// None if a tool has named its own fault, or no other error could name it.
    pub(super) fn find(study: &Study<'_>, mask: &Mask) -> Option<Self> {
        let (_, finding) = study.findings.first().filter(|(_, finding)| finding.is_telling())?;
        let (lines, telling) = (&study.transcript.lines, &finding.telling);
        let (index, key) = (telling.anchor, mask.message_key(lines[telling.anchor].body()));
        // The heading of a block, such as `Traceback`, is the same for any fault.
        let is_whole_message = telling.key(lines, mask).len() == 1 && telling.rule.spec.title.is_none();
        let min_priority = telling.rule.spec.priority.clamp(LOUD, GUESS);
        let earlier = errors_before(lines, index, min_priority, mask);
        let is_doubtful = telling.rule.spec.priority < DIAGNOSTIC && is_whole_message && !earlier.is_empty();
        is_doubtful.then_some(Self { index, key, earlier, min_priority })
    }

    /// Marks the line as stock if `other`, another failure of the job, has it after different errors. The errors
    /// around it that both jobs have are marked too. Returns whether it marked anything.
    pub(super) fn mark_by(&self, own: &mut [Line<'_>], other: &[Line<'_>], mask: &Mask) -> bool {
        let is_suspect = |line: &Line<'_>| mask.message_key(line.body()) == self.key;
        let from_end = other.iter().enumerate().rev().filter(|(_, line)| line.fault_priority().is_some());
        let Some((position, _)) = from_end.take(MAX_DISTANCE).find(|(_, line)| is_suspect(line)) else { return false };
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
            line.is_stock = line.fault_priority().is_some() && shared.contains(&mask.message_key(line.body()));
        }
        true
    }
}

fn is_error(line: &Line<'_>, min_priority: u8) -> bool {
    line.is_output() && line.fault_priority() >= Some(min_priority) && !is_bland(line)
}

/// The keys of the errors shortly before a line, as long as nothing shows that the step went on after them.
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
