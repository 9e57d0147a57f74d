//! Reclassifies false positives as noise: lines that look like a failed test, where the test is pending or passed on a
//! retry.

use super::block::Block;
use super::line::Line;
use crate::results::TroubledTests;
use crate::rules::{Role, Rule, RuleTable};

/// The most tests of one step that can be recognised as not failed.
const MAX_NAMES: usize = 200;

/// Gives a noise rule to the lines of one step that only look like failures.
pub(super) fn suppress(lines: &mut [Line<'_>]) {
    mark_noise_sections(lines);
    let names: Vec<_> = lines.iter().filter_map(test_that_did_not_fail).take(MAX_NAMES).collect();
    if names.is_empty() {
        return;
    }
    for index in 0..lines.len() {
        let Some(rule) = lines[index].rule.filter(|rule| rule.spec.role == Role::Fault) else { continue };
        let body = lines[index].body();
        let Some(test) = rule.pattern.group(body, "test") else { continue };
        if let Some(&(_, noise)) = names.iter().find(|(name, _)| name.ends_with(test) && body.contains(name)) {
            let report = Block::new(lines, &(0..lines.len()), index, rule).lines;
            for line in &mut lines[report] {
                line.rule = Some(noise);
            }
        }
    }
}

/// Gives a noise rule to the report of each failed attempt of a test that the job's results show to have passed later.
pub(super) fn suppress_retried<'r>(lines: &mut [Line<'r>], tests: &TroubledTests<'_>, table: &'r RuleTable) {
    let Some(noise) = table.rule_of_retried_tests().filter(|_| tests.has_retries()) else { return };
    for index in 0..lines.len() {
        let Some(rule) = lines[index].rule.filter(|rule| rule.spec.role == Role::Fault && rule.names_tests()) else {
            continue;
        };
        let block = Block::new(lines, &(0..lines.len()), index, rule);
        if !block.test.is_some_and(|test| tests.passed_on_retry(&test)) {
            continue;
        }
        for line in &mut lines[block.lines] {
            // A block can reach into the report of another test, or into the CI system's own lines.
            let is_of_other_test =
                |own: &Rule| own.pattern.group(line.body(), "test").is_some_and(|test| !tests.passed_on_retry(test));
            let is_own = match line.rule {
                Some(own) if own.spec.role == Role::Fault => own.tool() != rule.tool() || !is_of_other_test(own),
                Some(own) => matches!(own.spec.role, Role::Aftermath | Role::Noise),
                None => true,
            };
            if is_own {
                line.rule = Some(noise);
            }
        }
    }
}

/// Extends each noise rule that has an `until` pattern over the following lines, up to that pattern or the step's end.
fn mark_noise_sections(lines: &mut [Line<'_>]) {
    let mut section_rule: Option<&Rule> = None;
    for line in lines {
        let ends_step = matches!(line.role(), Some(Role::StepStart | Role::StepFailure | Role::Cleanup));
        let until = section_rule.and_then(|rule| rule.until.as_ref());
        if ends_step || until.is_some_and(|until| until.is_match(line.body())) {
            section_rule = None;
        }
        if section_rule.is_some() {
            line.rule = section_rule;
        } else {
            section_rule = line.rule.filter(|rule| rule.spec.role == Role::Noise && rule.until.is_some());
        }
    }
}

/// Returns the test that this line reports as pending or as passed on a retry, with the noise rule that matched.
fn test_that_did_not_fail<'r>(line: &Line<'r>) -> Option<(String, &'r Rule)> {
    let rule =
        line.rule.filter(|rule| rule.spec.role == Role::Noise && rule.spec.outcome.is_none() && rule.names_tests())?;
    let name = rule.detail.as_ref().unwrap_or(&rule.pattern).group(line.body(), "test")?;
    Some((name.to_owned(), rule))
}
