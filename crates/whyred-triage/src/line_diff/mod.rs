//! Finds the lines that one log has and another lacks.
//!
//! A line counts as present if the other log has its `shape` anywhere, so the order of parallel output does not matter,
//! and the work grows with the logs' size alone. `noise` sets progress aside, and `blocks` keeps messages whole.

mod blocks;
mod noise;
mod shape;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Conclusion, Job, Step};

use self::blocks::{Blocks, Novelty};
use self::noise::NOISE;
use self::shape::{ShapeSet, Shaper};
use crate::diagnosis::normalize_line;
use crate::results::learn_prefix;
use crate::versions::VersionReader;
use crate::{LogText, Rules, prefix};

/// Two logs count as unrelated if each has less than this percentage of its lines in common with the other.
const MIN_COMMON_PERCENT: u64 = 25;
/// The log is read in parts of this many lines, between which the caller can stop the work.
const LINES_PER_PART: u64 = 1 << 18;

/// A line that only one of two logs has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ChangedLine {
    /// The line's number in its own log, counting from 1.
    pub line: u64,
    /// What a terminal shows of the line, up to 2,000 bytes.
    pub text: String,
    /// The step that printed the line.
    pub step: Option<String>,
}

/// The lines in which two logs differ.
#[derive(Debug, Default)]
pub struct LineDiff {
    /// The lines that only the job's log has, those of its failed steps first.
    pub new_lines: Vec<ChangedLine>,
    /// The lines that only the other log has, apart from the steps that the job never reached.
    pub missing_lines: Vec<ChangedLine>,
    /// How many new and how many missing lines are left out, because there are too many.
    pub left_out: [u64; 2],
    /// The steps of the other job that the job never reached.
    pub unreached_steps: Vec<String>,
    pub are_unrelated: bool,
}

/// The lines of one step, or those between steps.
struct Part<'j> {
    lines: RangeInclusive<u64>,
    step: Option<&'j Step>,
    /// True if the job failed here, or may have.
    is_suspect: bool,
}

/// What one log has that the other lacks.
#[derive(Default)]
struct Surplus {
    of_suspect_steps: Blocks,
    of_other_steps: Blocks,
    /// The lines that only say how something ended.
    verdicts: Blocks,
    /// How many lines were compared, and how many of those the other log has.
    compared: u64,
    common: u64,
}

/// Compares a job's log with that of another job. `check` is called now and then, and its error ends the work.
pub fn compare_logs<L: LogText>(
    rules: &Rules,
    (job, log): (&Job, &L),
    (other, other_log): (&Job, &L),
    check: &dyn Fn() -> Result<(), L::Error>,
) -> Result<LineDiff, L::Error> {
    let own_parts = parts(job);
    let mut other_parts = parts(other);
    let mut comparer = Comparer { rules, shaper: Shaper::new([job, other]), check };
    let shapes = comparer.shapes(other_log, &other_parts)?;
    let new = comparer.surplus(log, &own_parts, &shapes)?;
    drop(shapes);

    // Each step of the other job takes the standing of the job's own step of that name.
    let own_step = |step: &Step| own_parts.iter().find(|own| own.step.is_some_and(|own| own.name == step.name));
    let has_stopped = job.steps.iter().any(|step| step.lines.is_some() && has_failed(step));
    let mut unreached_steps = Vec::new();
    let last_reached =
        other_parts.iter().rposition(|part| part.step.and_then(own_step).is_some_and(|own| own.is_suspect));
    let mut position = 0;
    other_parts.retain_mut(|part| {
        position += 1;
        let Some(step) = part.step else { return true };
        part.is_suspect = own_step(step).is_none_or(|own| own.is_suspect);
        let is_unreached = has_stopped && own_step(step).is_none() && last_reached.is_some_and(|last| position > last);
        unreached_steps
            .extend((is_unreached && !NOISE.housekeeping_steps.is_match(&step.name)).then(|| step.name.clone()));
        !is_unreached
    });
    let shapes = comparer.shapes(log, &own_parts)?;
    let missing = comparer.surplus(other_log, &other_parts, &shapes)?;

    let are_unrelated = [&new, &missing].iter().all(|side| side.common * 100 < side.compared * MIN_COMMON_PERCENT);
    let [(new_lines, more_new), (missing_lines, more_missing)] = [new, missing].map(Surplus::into_lines);
    Ok(LineDiff { new_lines, missing_lines, left_out: [more_new, more_missing], unreached_steps, are_unrelated })
}

/// Compares the lines of one log with the shapes of another.
struct Comparer<'a, E> {
    rules: &'a Rules,
    shaper: Shaper,
    check: &'a dyn Fn() -> Result<(), E>,
}

impl<E> Comparer<'_, E> {
    fn shapes<L: LogText<Error = E>>(&mut self, log: &L, parts: &[Part<'_>]) -> Result<ShapeSet, E> {
        let mut shapes = ShapeSet::for_lines(parts.last().map_or(0, |part| *part.lines.end()));
        for part in parts {
            visit(log, &part.lines, self.check, |_, text, _| shapes.insert(self.shaper.shape(text)))?;
        }
        Ok(shapes)
    }

    fn surplus<L: LogText<Error = E>>(&mut self, log: &L, parts: &[Part<'_>], other: &ShapeSet) -> Result<Surplus, E> {
        let mut surplus = Surplus::default();
        let (mut tests, mut versions) = (self.rules.runners().classifier(), VersionReader::new());
        for part in parts {
            let name = part.step.map(|step| &step.name);
            let is_housekeeping =
                !part.step.is_some_and(has_failed) && name.is_some_and(|name| NOISE.housekeeping_steps.is_match(name));
            let blocks = if part.is_suspect { &mut surplus.of_suspect_steps } else { &mut surplus.of_other_steps };
            visit(log, &part.lines, self.check, |line, text, body| {
                let changed = || ChangedLine { line, text: text.to_owned(), step: name.cloned() };
                // A version that has changed is reported as such.
                let is_about_versions = versions.read(body);
                if body.trim_ascii().is_empty() || (is_housekeeping && !NOISE.warning.is_match(text)) {
                    return blocks.push(if is_housekeeping { Novelty::Noise } else { Novelty::Blank }, body, changed);
                }
                let shape = self.shaper.shape(text);
                let is_old = other.contains(shape.exact) || (!part.is_suspect && other.contains(shape.loose));
                surplus.compared += 1;
                surplus.common += u64::from(is_old);
                let novelty = match (!is_old).then(|| NOISE.find(text).or_else(|| NOISE.find(body))) {
                    None => Novelty::Old,
                    Some(Some(noise)) => {
                        surplus.verdicts.push(
                            if noise.is_verdict { Novelty::New } else { Novelty::Noise },
                            body,
                            changed,
                        );
                        if noise.is_verdict { Novelty::Verdict } else { Novelty::Noise }
                    }
                    Some(None) if NOISE.is_trouble(text) => Novelty::New,
                    Some(None) if is_about_versions || tests.is_untroubled_test(body) => Novelty::Old,
                    Some(None) => Novelty::New,
                };
                blocks.push(novelty, body, changed);
            })?;
            blocks.end_block();
        }
        Ok(surplus)
    }
}

impl Surplus {
    /// Returns the lines to show, and the number of those that are left out.
    fn into_lines(self) -> (Vec<ChangedLine>, u64) {
        let first = if self.of_suspect_steps.is_empty() { self.verdicts } else { self.of_suspect_steps };
        let mut lines = Vec::new();
        let left_out = first.append_to(&mut lines) + self.of_other_steps.append_to(&mut lines);
        (lines, left_out)
    }
}

/// Calls `each` with the number of each line, its visible text, and that text without its prefix.
fn visit<L: LogText>(
    log: &L,
    lines: &RangeInclusive<u64>,
    check: &dyn Fn() -> Result<(), L::Error>,
    mut each: impl FnMut(u64, &str, &str),
) -> Result<(), L::Error> {
    let prefix = learn_prefix(log, lines)?;
    for first in lines.clone().step_by(LINES_PER_PART as usize) {
        check()?;
        log.visit(first..=*lines.end().min(&(first + LINES_PER_PART - 1)), &mut |number, text| {
            let text = normalize_line(text);
            each(number, text, prefix::body(prefix.strip(text)));
        })?;
    }
    Ok(())
}

/// Cuts a job's log at the start of each step. If no step is known to have failed, any part may have.
fn parts(job: &Job) -> Vec<Part<'_>> {
    let knows_where = job.steps.iter().any(|step| step.lines.is_some() && has_failed(step));
    let part =
        |(lines, step): (_, Option<_>)| Part { lines, step, is_suspect: !knows_where || step.is_some_and(has_failed) };
    job.log_parts().into_iter().map(part).collect()
}

fn has_failed(step: &Step) -> bool {
    step.conclusion.is_red() || step.conclusion == Conclusion::Cancelled
}
