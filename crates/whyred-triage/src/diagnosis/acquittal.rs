//! Turns into noise what only looks like a failed test: one that is pending, or passed when it was tried again.

use super::block::Block;
use super::transcript::Line;
use crate::rules::{Role, Rule};

const MAX_NAMES: usize = 200;

/// `lines` are those of one step.
pub(super) fn apply(lines: &mut [Line<'_>]) {
    mark_sections(lines);
    let names: Vec<_> = lines.iter().filter_map(acquitted).take(MAX_NAMES).collect();
    if names.is_empty() {
        return;
    }
    for index in 0..lines.len() {
        let Some(rule) = lines[index].rule.filter(|rule| rule.spec.role == Role::Fault) else { continue };
        let body = lines[index].body();
        let Some(test) = rule.pattern.group(body, "test") else { continue };
        if let Some(&(_, noise)) = names.iter().find(|(name, _)| name.ends_with(test) && body.contains(name)) {
            let report = Block::new(lines, &(0..lines.len()), index, rule).lines;
            lines[report].iter_mut().for_each(|line| line.rule = Some(noise));
        }
    }
}

/// A noise rule with `until` has all lines up to there.
fn mark_sections(lines: &mut [Line<'_>]) {
    let mut open: Option<&Rule> = None;
    for line in lines {
        let ends_step = matches!(line.role(), Some(Role::StepStart | Role::StepFailure | Role::Cleanup));
        open = open.filter(|rule| !ends_step && rule.until.as_ref().is_some_and(|until| !until.is_match(line.body())));
        open = open.or(line.rule.filter(|rule| rule.spec.role == Role::Noise && rule.until.is_some()));
        line.rule = open.or(line.rule);
    }
}

fn acquitted<'r>(line: &Line<'r>) -> Option<(String, &'r Rule)> {
    let rule = line.rule.filter(|rule| rule.spec.role == Role::Noise && rule.names_tests())?;
    let name = rule.detail.as_ref().unwrap_or(&rule.pattern).group(line.body(), "test")?;
    Some((name.to_owned(), rule))
}
