//! Marks the lines that passing jobs print too. Those jobs are the baseline, and their lines show no fault.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use whyred_model::{Class, Job};

use super::line::{self, Line};
use super::mask::Mask;
use super::parsed_log::{self, ParsedLog};
use crate::LogText;
use crate::prefix;
use crate::rules::Role;
use crate::rules::priority::{DIAGNOSTIC, KNOWN_MESSAGE};

/// The cache of line templates is cleared when it has this many entries.
const MAX_CACHED_TEMPLATES: usize = 900_000;

/// Sets `is_in_baseline` on each line whose template, its masked form, also occurs in one of the `passing` jobs.
pub(super) fn mark<L: LogText>(parsed: &mut ParsedLog<'_>, job: &Job, passing: &[(&Job, &L)]) -> Result<(), L::Error> {
    if passing.is_empty() {
        return Ok(());
    }
    let mask = Mask::new(passing.iter().map(|(job, _)| *job).chain([job]));
    let mut masked = String::new();
    // Most lines are in both logs verbatim, so the cache lets each distinct line be masked once.
    let mut templates = HashMap::default();
    let mut template = |text: &str| {
        if templates.len() == MAX_CACHED_TEMPLATES {
            templates.clear();
        }
        *templates.entry(FixedState::default().hash_one(text)).or_insert_with(|| {
            masked.clear();
            mask.write_template(prefix::body(parsed.prefix.strip(text)).trim_ascii(), &mut masked);
            FixedState::default().hash_one(&masked)
        })
    };
    // Only the templates of the job's own lines are kept, since a passing log can be of any size.
    let own: Vec<u64> = parsed.lines.iter().map(|line| template(&line.text)).collect();
    let mut not_in_baseline: HashSet<u64> = own.iter().copied().collect();
    for (other, log) in passing {
        for [first, last] in comparable_lines(job, other) {
            for lines in parsed_log::head_and_tail(first, last) {
                log.visit(lines, &mut |_, text| {
                    not_in_baseline.remove(&template(line::normalize(text)));
                })?;
            }
        }
    }
    for (line, template) in parsed.lines.iter_mut().zip(own) {
        // A line of bare punctuation belongs to the message around it, so it is never discounted.
        line.is_in_baseline = line.body().contains(char::is_alphabetic) && !not_in_baseline.contains(&template);
    }
    Ok(())
}

/// Clears `is_in_baseline` on a step whose only cause is a failed test that is in the baseline. A job that passed on a
/// retry has printed the very failure with which this step ends.
pub(super) fn restore_failed_tests(step: &mut [Line<'_>]) {
    let is_fault = |line: &Line<'_>, from: u8| {
        line.rule.is_some_and(|rule| rule.spec.role == Role::Fault && rule.spec.priority >= from)
    };
    let is_failed_test =
        |line: &Line<'_>| is_fault(line, DIAGNOSTIC) && line.rule.is_some_and(|rule| rule.spec.class == Class::Test);
    let Some(last) = step.iter().rposition(|line| line.is_in_baseline && is_failed_test(line)) else { return };
    let has_other_cause = step[last..].iter().any(Line::is_output)
        || step.iter().any(|line| line.is_output() && is_fault(line, KNOWN_MESSAGE));
    if !has_other_cause {
        for line in step {
            line.is_in_baseline = false;
        }
    }
}

/// Returns the line ranges of the passing job's steps that have the names of the failed steps, or else its whole log.
fn comparable_lines(job: &Job, passing: &Job) -> Vec<[u64; 2]> {
    let suspects = parsed_log::steps_to_examine(job);
    let has_same_step = |name: &str| passing.steps.iter().any(|step| step.name == name && step.lines.is_some());
    let has_nameless_part = parsed_log::ranges_to_examine(job).len() > suspects.len();
    if has_nameless_part || !suspects.iter().all(|step| has_same_step(&step.name)) {
        return passing.log.iter().map(|log| [1, log.lines]).collect();
    }
    let same_steps = passing.steps.iter().filter(|step| suspects.iter().any(|suspect| suspect.name == step.name));
    same_steps.filter_map(|step| step.lines).collect()
}
