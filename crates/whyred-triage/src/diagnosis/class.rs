//! Gives a failure its class, from the surest evidence that there is.

use whyred_model::{Class, Job};

use super::block::Block;
use super::exit;
use super::region::Region;
use super::transcript::Line;
use crate::rules::{Role, class_of_command, class_of_message};

/// Asks, in this order: the rule, the lines around the telling one, the exit code, the words of the message, the
/// command, and the step's name. `telling` is None for a generic failure.
pub(super) fn of_failure(
    job: &Job,
    lines: &[Line<'_>],
    region: &Region,
    telling: Option<&Block<'_>>,
    step: Option<&str>,
    exit_code: Option<i64>,
) -> Class {
    let end = telling.map_or(region.lines.end, |block| block.anchor);
    let output = &lines[region.lines.start..end];
    let by_rules = || telling.and_then(|block| by_rules(lines, region, block));
    let by_exit = || known(exit_code.and_then(exit::meaning)?.1);
    let by_message = || class_of_message(&telling?.title(lines));
    let by_command = || class_of_command(last_command(output).or(travis_command(lines, region))?);
    // A step of a job without a log is only known by its name, which is too little.
    let by_step = || step.filter(|_| job.log.is_some()).and_then(class_of_command).or_else(|| by_script(output));
    let is_exception =
        || telling.filter(|block| ["exception", "python"].contains(&block.rule.tool())).map(|_| Class::Crash);
    by_rules()
        .or_else(by_exit)
        .or_else(by_message)
        .or_else(by_command)
        .or_else(by_step)
        .or_else(is_exception)
        .unwrap_or_default()
}

fn known(class: Class) -> Option<Class> {
    Some(class).filter(|&class| class != Class::Unknown)
}

/// A rule that knows no class borrows one from its block, or from what the step reported after it.
fn by_rules(lines: &[Line<'_>], region: &Region, telling: &Block<'_>) -> Option<Class> {
    let after = (telling.lines.end..region.lines.end).filter(|&index| lines[index].role() == Some(Role::Aftermath));
    let borrowed = telling.lines.clone().chain(after).filter_map(|index| Some(lines[index].rule?.spec.class));
    [telling.rule.spec.class, telling.cause_class].into_iter().chain(borrowed).find_map(known)
}

/// The last command that a shell traced or the CI system showed, other than those that only print or set something.
fn last_command<'a>(output: &'a [Line<'_>]) -> Option<&'a str> {
    let shown = |line: &'a Line<'_>| ["+ ", "$ "].iter().find_map(|prompt| line.body().strip_prefix(prompt));
    let is_traced =
        |line: &&Line<'_>| !line.is_echo && line.rule.is_some_and(|rule| rule.spec.name == "general/command");
    output.iter().rev().filter(is_traced).filter_map(shown).find(|command| does_work(command))
}

fn travis_command<'a>(lines: &'a [Line<'_>], region: &Region) -> Option<&'a str> {
    lines[region.ending?].body().split('"').nth(1)
}

/// The class of the script that the runner echoed, if all its commands that have a class agree.
fn by_script(output: &[Line<'_>]) -> Option<Class> {
    let script =
        output.iter().take_while(|line| line.is_echo && !line.text.starts_with("shell: ") && line.text != "with:");
    let mut classes =
        script.map(|line| line.text.trim()).filter(|command| does_work(command)).filter_map(class_of_command);
    let first = classes.next()?;
    classes.all(|class| class == first).then_some(first)
}

fn does_work(command: &str) -> bool {
    let program = command.split(' ').next().unwrap_or_default();
    !program.starts_with('#')
        && !["echo", "printf", "exit", "set", "export", "cd", "cat", "[", "'['", "test"].contains(&program)
}
