//! Marks the lines that passing jobs print too.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use whyred_model::{Class, Job};

use super::finding::{DIAGNOSTIC, GUESS};
use super::mask::Mask;
use super::transcript::{self, Line, Transcript};
use crate::LogText;
use crate::rules::Role;

const MAX_REMEMBERED_SHAPES: usize = 900_000;

pub(super) fn mark<L: LogText>(
    transcript: &mut Transcript<'_>,
    job: &Job,
    passing: &[(&Job, &L)],
) -> Result<(), L::Error> {
    if passing.is_empty() {
        return Ok(());
    }
    let mask = Mask::new(passing.iter().map(|(job, _)| *job).chain([job]));
    let mut masked = String::new();
    // Most lines are in both logs letter for letter, so each distinct one is masked once.
    let mut shapes = HashMap::default();
    let mut shape = |text: &str| {
        if shapes.len() == MAX_REMEMBERED_SHAPES {
            shapes.clear();
        }
        *shapes.entry(FixedState::default().hash_one(text)).or_insert_with(|| {
            masked.clear();
            mask.write_shape(transcript::body(transcript.prefix.strip(text)).trim_ascii(), &mut masked);
            FixedState::default().hash_one(&masked)
        })
    };
    // Only the shapes of the job's own lines are kept, since a passing log can be of any size.
    let own: Vec<u64> = transcript.lines.iter().map(|line| shape(&line.text)).collect();
    let mut unusual: HashSet<u64> = own.iter().copied().collect();
    for (other, log) in passing {
        for [first, last] in comparable_lines(job, other) {
            for lines in transcript::bounded(first, last) {
                log.visit(lines, &mut |_, text| _ = unusual.remove(&shape(transcript::kept(text))))?;
            }
        }
    }
    for (line, shape) in transcript.lines.iter_mut().zip(own) {
        // A line of bare punctuation is part of whatever it stands in.
        line.is_usual = line.body().contains(char::is_alphabetic) && !unusual.contains(&shape);
    }
    Ok(())
}

/// A job that passed on a retry has printed the very failure with which this step ends.
pub(super) fn restore_failed_tests(step: &mut [Line<'_>]) {
    let is_fault = |line: &Line<'_>, from: u8| {
        line.rule.is_some_and(|rule| rule.spec.role == Role::Fault && rule.spec.priority >= from)
    };
    let is_failed_test =
        |line: &Line<'_>| is_fault(line, DIAGNOSTIC) && line.rule.is_some_and(|rule| rule.spec.class == Class::Test);
    let Some(last) = step.iter().rposition(|line| line.is_usual && is_failed_test(line)) else { return };
    let has_other_cause =
        step[last..].iter().any(Line::is_output) || step.iter().any(|line| line.is_output() && is_fault(line, GUESS));
    if !has_other_cause {
        step.iter_mut().for_each(|line| line.is_usual = false);
    }
}

/// The passing job's run of the same steps, or else its whole log.
fn comparable_lines(job: &Job, passing: &Job) -> Vec<[u64; 2]> {
    let suspects = transcript::suspect_steps(job);
    let has_twin = |name: &str| passing.steps.iter().any(|step| step.name == name && step.lines.is_some());
    let has_nameless_part = transcript::suspect_lines(job).len() > suspects.len();
    if has_nameless_part || !suspects.iter().all(|step| has_twin(&step.name)) {
        return passing.log.iter().map(|log| [1, log.lines]).collect();
    }
    let twins = passing.steps.iter().filter(|step| suspects.iter().any(|suspect| suspect.name == step.name));
    twins.filter_map(|step| step.lines).collect()
}
