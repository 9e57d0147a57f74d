//! Selects the lines that a diagnosis quotes as its excerpt.

use std::collections::BTreeSet;

use whyred_model::Class;

use super::block::{Block, MAX_CONTEXT};
use super::finding::Finding;
use super::line::Line;
use super::region::Region;
use crate::rules::Role;
use crate::rules::priority::DIAGNOSTIC;

const MAX_LINES: usize = 30;
/// The number of lines to which each block other than the primary one is cut.
const SHORT_BLOCK: usize = 10;
/// This many of a step's last lines are added when its primary error is uncertain.
const TAIL_LINES: usize = 3;

/// Returns the indexes of the lines to quote. `findings` has those of all failed steps, and the first is in `region`.
pub(super) fn pick(
    lines: &[Line<'_>],
    region: &Region,
    findings: &[&Finding<'_>],
    exit_has_meaning: bool,
) -> BTreeSet<usize> {
    let mut quoted = BTreeSet::new();
    let Some(finding) = findings.first() else {
        if region.has_failed {
            quoted.extend(tail(lines, region));
            quoted.extend(region.ending);
        }
        return quoted;
    };
    if let Some(ending) = region.ending
        && (lines[ending].is_marked || exit_has_meaning || !finding.is_certain())
    {
        quoted.insert(ending);
    }
    quoted.extend(summary_line(lines, region, &finding.primary));
    if !finding.is_significant() && region.has_failed {
        quoted.extend(tail(lines, region));
    } else if !finding.is_certain() && region.has_failed {
        quoted.extend(tail(lines, region).into_iter().take(TAIL_LINES).filter(|&index| index > finding.primary.anchor));
    }
    if finding.primary.rule.spec.class == Class::Timeout {
        // Show what the job was doing when time ran out.
        let before = Region { lines: region.lines.start..finding.primary.anchor, ..*region };
        quoted.extend(tail(lines, &before).into_iter().take(TAIL_LINES));
    }
    add_blocks(lines, findings, &mut quoted);
    quoted
}

/// Adds the primary block to `quoted`, and then other whole blocks while they fit.
fn add_blocks<'r>(lines: &[Line<'_>], findings: &[&Finding<'r>], quoted: &mut BTreeSet<usize>) {
    let main = findings[0];
    let of_later_steps = findings[1..].iter().map(|finding| &finding.primary);
    let others: Vec<&Block<'r>> = of_later_steps.chain(&main.alternatives).collect();
    let lines_left = MAX_LINES - quoted.len();
    // A block that has to be cut anyway leaves room for others, as does one that is not the first of its kind.
    let is_too_long = main.primary.lines_to_quote(lines, lines_left + 1).len() > lines_left
        && !(others.is_empty() && main.similar.is_empty());
    let is_first = main.similar.first().is_none_or(|block| block.anchor > main.primary.anchor);
    let limit = if is_too_long || !is_first { lines_left - SHORT_BLOCK } else { lines_left };
    quoted.extend(main.primary.lines_to_quote(lines, limit));
    let similar = main.similar.iter().chain(findings[1..].iter().flat_map(|finding| &finding.similar));
    for (position, block) in others.iter().copied().chain(similar).enumerate() {
        let mut own = block.lines_to_quote(lines, MAX_LINES);
        if quoted.len() + own.len() > MAX_LINES || position < others.len() {
            own = block.lines_to_quote(lines, SHORT_BLOCK);
        }
        let is_quoted = |&index: &usize| quoted.iter().any(|&other| lines[other].body() == lines[index].body());
        // Repeated text is skipped, except to show that a later step fails in the same way.
        let is_repeat = position + 1 >= findings.len() && own.iter().all(is_quoted);
        if quoted.len() + own.len() <= MAX_LINES && !is_repeat {
            quoted.extend(own);
        }
    }
}

/// Returns the last summary line after the primary error: the count of failed tests, or the command that Docker ran.
fn summary_line(lines: &[Line<'_>], region: &Region, primary: &Block<'_>) -> Option<usize> {
    let is_summary = |line: &Line<'_>| {
        let Some(rule) = line.rule else { return false };
        let counts_tests = rule.spec.class == Class::Test && line.body().contains(char::is_numeric);
        rule.spec.role == Role::Aftermath && !line.is_in_baseline && (rule.tool() == "docker" || counts_tests)
    };
    (primary.lines.end..region.lines.end).rfind(|&index| is_summary(&lines[index]))
}

/// Returns the step's last few lines of output in reverse order, followed by the first `aftermath` line after them.
pub(super) fn tail(lines: &[Line<'_>], region: &Region) -> Vec<usize> {
    // A warning is no evidence by itself, but some tools fail on one. A passed test shows how far the step got.
    let is_remark = |line: &Line<'_>| {
        line.rule.is_some_and(|rule| rule.spec.role == Role::Noise && rule.spec.priority < DIAGNOSTIC)
            || line.is_passed_test()
    };
    let is_shown =
        |&index: &usize| lines[index].is_output() || (is_remark(&lines[index]) && !lines[index].is_in_baseline);
    // A wrapper reports a failure right after the last lines of the tool that it ran.
    let report = region.lines.clone().rfind(|&index| lines[index].role() == Some(Role::Aftermath));
    let before_report =
        report.map(|report| region.lines.start..report).filter(|before| before.clone().any(|index| is_shown(&index)));
    let mut tail: Vec<usize> =
        before_report.unwrap_or(region.lines.clone()).rev().filter(is_shown).take(MAX_CONTEXT).collect();
    // Whatever was printed before the last command began is another command's.
    let last = tail.first().copied().unwrap_or(region.lines.start);
    let is_break = |&index: &usize| !lines[index].is_blank() && !lines[index].is_in_baseline && !is_shown(&index);
    let start = (region.lines.start..last).rfind(is_break).unwrap_or_default();
    tail.retain(|&index| index >= start);
    tail.extend((last..region.lines.end).find(|&index| lines[index].role() == Some(Role::Aftermath)));
    tail
}
