//! Classifies a failure, for example as `compile` or `network`, by the most reliable evidence available.

use whyred_model::{Class, Job};

use super::block::Block;
use super::exit;
use super::line::Line;
use super::region::Region;
use crate::rules::{Role, class_of_command, class_of_message};

/// Returns the class of a failure. `primary` is `None` for a generic failure.
///
/// The evidence is tried in this order: the rule, the lines around the primary error, the exit code, the words of the
/// message, the command, and the step's name.
pub(super) fn of_failure(
    job: &Job,
    lines: &[Line<'_>],
    region: &Region,
    primary: Option<&Block<'_>>,
    step: Option<&str>,
    exit_code: Option<i64>,
) -> Class {
    let end = primary.map_or(region.lines.end, |block| block.anchor);
    let output = &lines[region.lines.start..end];
    if let Some(class) = primary.and_then(|block| by_rules(lines, region, block)) {
        return class;
    }
    if let Some(class) = exit_code.and_then(exit::meaning).and_then(|(_, class)| known(class)) {
        return class;
    }
    if let Some(class) = primary.and_then(|block| class_of_message(&block.title(lines))) {
        return class;
    }
    if let Some(class) = last_command(output).or(travis_command(lines, region)).and_then(class_of_command) {
        return class;
    }
    // Without a log, the step's name would be the only evidence, which is too little.
    if job.log.is_some()
        && let Some(class) = step.and_then(class_of_command)
    {
        return class;
    }
    if let Some(class) = by_script(output) {
        return class;
    }
    let is_exception = primary.is_some_and(|block| ["exception", "python"].contains(&block.rule.tool()));
    if is_exception { Class::Crash } else { Class::Unknown }
}

fn known(class: Class) -> Option<Class> {
    Some(class).filter(|&class| class != Class::Unknown)
}

/// Returns the class of the primary error's rule, or else that of a line in its block or of a later `aftermath` line.
fn by_rules(lines: &[Line<'_>], region: &Region, primary: &Block<'_>) -> Option<Class> {
    let after = (primary.lines.end..region.lines.end).filter(|&index| lines[index].role() == Some(Role::Aftermath));
    let borrowed = primary.lines.clone().chain(after).filter_map(|index| Some(lines[index].rule?.spec.class));
    [primary.rule.spec.class, primary.cause_class].into_iter().chain(borrowed).find_map(known)
}

/// Returns the last command that a shell traced or the CI system showed, skipping those that only print or set
/// something.
fn last_command<'a>(output: &'a [Line<'_>]) -> Option<&'a str> {
    let shown = |line: &'a Line<'_>| ["+ ", "$ "].iter().find_map(|prompt| line.body().strip_prefix(prompt));
    let is_traced =
        |line: &&Line<'_>| !line.is_echo && line.rule.is_some_and(|rule| rule.spec.name == "general/command");
    output.iter().rev().filter(is_traced).filter_map(shown).find(|command| does_work(command))
}

/// Returns the command that Travis quotes when it reports the step's exit code.
fn travis_command<'a>(lines: &'a [Line<'_>], region: &Region) -> Option<&'a str> {
    lines[region.ending?].body().split('"').nth(1)
}

/// Returns the class of the script that the runner echoed, if all of its commands that have a class agree.
fn by_script(output: &[Line<'_>]) -> Option<Class> {
    let script =
        output.iter().take_while(|line| line.is_echo && !line.text.starts_with("shell: ") && line.text != "with:");
    let mut classes =
        script.map(|line| line.text.trim()).filter(|command| does_work(command)).filter_map(class_of_command);
    let first = classes.next()?;
    classes.all(|class| class == first).then_some(first)
}

/// Returns false for a comment, and for a command that only prints, tests or sets something.
fn does_work(command: &str) -> bool {
    let program = command.split(' ').next().unwrap_or_default();
    !program.starts_with('#')
        && !["echo", "printf", "exit", "set", "export", "cd", "cat", "[", "'['", "test"].contains(&program)
}
