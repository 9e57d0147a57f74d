//! Picks the lines to quote.

use std::collections::BTreeSet;

use whyred_model::Class;

use super::block::Block;
use super::finding::{DIAGNOSTIC, Finding, MAX_CONTEXT};
use super::region::Region;
use super::transcript::Line;
use crate::rules::{Role, Rule};

const MAX_LINES: usize = 30;
/// What a block other than the telling one is cut to.
const SHORT_BLOCK: usize = 10;
/// Lines from the end of a step that go with a mere guess at its fault.
const LAST_WORDS: usize = 3;

/// Gives the indexes of the lines. `findings` are those of all failed steps, and the first lies in `region`.
pub(super) fn pick(
    lines: &[Line<'_>],
    region: &Region,
    findings: &[&Finding<'_>],
    exit_has_meaning: bool,
) -> BTreeSet<usize> {
    let mut quoted = BTreeSet::new();
    let Some(finding) = findings.first() else {
        quoted.extend(tail(lines, region).into_iter().chain(region.ending).filter(|_| region.has_failed));
        return quoted;
    };
    quoted.extend(region.ending.filter(|&index| lines[index].is_marked || exit_has_meaning || !finding.is_sure()));
    quoted.extend(closing_line(lines, region, &finding.telling));
    if !finding.is_telling() && region.has_failed {
        quoted.extend(tail(lines, region));
    } else if !finding.is_sure() && region.has_failed {
        quoted.extend(tail(lines, region).into_iter().take(LAST_WORDS).filter(|&index| index > finding.telling.anchor));
    }
    if finding.telling.rule.spec.class == Class::Timeout {
        // What it was doing when time ran out.
        let before = Region { lines: region.lines.start..finding.telling.anchor, ..*region };
        quoted.extend(tail(lines, &before).into_iter().take(LAST_WORDS));
    }
    add_blocks(lines, findings, &mut quoted);
    quoted
}

/// Adds whole blocks while they fit.
fn add_blocks<'r>(lines: &[Line<'_>], findings: &[&Finding<'r>], quoted: &mut BTreeSet<usize>) {
    let (main, later) = (findings[0], findings[1..].iter().map(|finding| &finding.telling));
    let others: Vec<&Block<'r>> = later.chain(&main.rivals).collect();
    let room = MAX_LINES - quoted.len();
    // A block that has to be cut anyway leaves room for others, as does one that is not the first of its kind.
    let is_too_long = main.telling.quoted(lines, room + 1).len() > room && !(others.is_empty() && main.more.is_empty());
    let is_first = main.more.first().is_none_or(|block| block.anchor > main.telling.anchor);
    quoted.extend(main.telling.quoted(lines, if is_too_long || !is_first { room - SHORT_BLOCK } else { room }));
    let more = main.more.iter().chain(findings[1..].iter().flat_map(|finding| &finding.more));
    for (position, block) in others.iter().copied().chain(more).enumerate() {
        let mut own = block.quoted(lines, MAX_LINES);
        if quoted.len() + own.len() > MAX_LINES || position < others.len() {
            own = block.quoted(lines, SHORT_BLOCK);
        }
        let is_quoted = |&index: &usize| quoted.iter().any(|&other| lines[other].body() == lines[index].body());
        // That a later step fails in the same way is worth showing.
        let is_repeat = position + 1 >= findings.len() && own.iter().all(is_quoted);
        if quoted.len() + own.len() <= MAX_LINES && !is_repeat {
            quoted.extend(own);
        }
    }
}

/// How the tools summed it up: the count of failed tests, or the command that a wrapper ran.
fn closing_line(lines: &[Line<'_>], region: &Region, telling: &Block<'_>) -> Option<usize> {
    let sums_up = |&index: &usize| {
        let (line, is_test) = (&lines[index], |rule: &Rule| rule.spec.class == Class::Test);
        let rule = line.rule.filter(|rule| rule.spec.role == Role::Aftermath && !line.is_usual);
        rule.is_some_and(|rule| rule.tool() == "docker" || (is_test(rule) && line.body().contains(char::is_numeric)))
    };
    (telling.lines.end..region.lines.end).rfind(sums_up)
}

/// The last few lines of output, the last first, and then the first report of their failure.
pub(super) fn tail(lines: &[Line<'_>], region: &Region) -> Vec<usize> {
    // A warning is no evidence by itself, but some tools fail on one. A passed test shows how far the step got.
    let is_remark = |line: &Line<'_>| {
        line.rule.is_some_and(|rule| rule.spec.role == Role::Noise && rule.spec.priority < DIAGNOSTIC)
            || line.is_passed_test()
    };
    let is_shown = |&index: &usize| lines[index].is_output() || (is_remark(&lines[index]) && !lines[index].is_usual);
    // A wrapper that reports a failure does so right after the tool's own last words.
    let report = region.lines.clone().rfind(|&index| lines[index].role() == Some(Role::Aftermath));
    let before_report =
        report.map(|report| region.lines.start..report).filter(|before| before.clone().any(|index| is_shown(&index)));
    let mut tail: Vec<usize> =
        before_report.unwrap_or(region.lines.clone()).rev().filter(is_shown).take(MAX_CONTEXT).collect();
    // Whatever was printed before the last command began is another command's.
    let last = tail.first().copied().unwrap_or(region.lines.start);
    let is_break = |&index: &usize| !lines[index].is_blank() && !lines[index].is_usual && !is_shown(&index);
    let start = (region.lines.start..last).rfind(is_break).unwrap_or_default();
    tail.retain(|&index| index >= start);
    tail.extend((last..region.lines.end).find(|&index| lines[index].role() == Some(Role::Aftermath)));
    tail
}
