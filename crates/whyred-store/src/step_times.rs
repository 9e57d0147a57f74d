//! Works out when a job's steps started and how long they took, from the timestamps of its log.
//!
//! This happens when a job is read, so that it needs nothing but the line ranges of the steps.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use jiff::Timestamp;
use memchr::memmem;
use whyred_model::messages::{RUNNER_VERSION, SET_UP_STEP};
use whyred_model::{Conclusion, Job, Step};
use whyred_triage::LogText;

use crate::{LogReader, Result};

/// A line can lack a timestamp, so this many lines at each end of a step are tried.
const LINES_TRIED: u64 = 20;
/// The messages about the wait for a runner take fewer lines than this.
const LINES_TO_RUNNER: u64 = 100;
/// GitLab's runner closes its last section within this many lines of the log's end.
const LINES_TO_SECTION_END: u64 = 50;

/// Returns true if [`timed_steps`] has a use for the job's log.
pub fn has_steps_to_time(job: &Job) -> bool {
    job.steps.iter().any(|step| untimed_lines(step, u64::MAX).is_some())
}

/// Returns a job's steps. Those that the CI system's API gave no times get them from the log, if it has any.
pub fn timed_steps(job: &Job, log: &LogReader) -> Result<Vec<Step>> {
    let mut steps = job.steps.clone();
    let line_count = log.line_count();
    let ends = steps
        .iter()
        .filter_map(|step| untimed_lines(step, line_count))
        .flat_map(|lines| [head(&lines), tail(&lines), head(&(lines.end() + 1..=line_count))]);
    let numbers = Vec::from_iter(BTreeSet::from_iter(ends.flatten()));
    let times = numbers.iter().zip(log.times(&numbers)?).filter_map(|(&number, time)| Some((number, time?)));
    let times = BTreeMap::from_iter(times);
    let times_in = |lines: RangeInclusive<u64>| lines.filter_map(|number| times.get(&number).copied());
    // A log that was put together from some of a job's steps can have gaps between them.
    let has_no_gaps = job.log.as_ref().is_some_and(|log| log.verbatim || log.complete);
    let is_whole = job.log.as_ref().is_some_and(|log| log.complete);
    for step in &mut steps {
        let Some(lines) = untimed_lines(step, line_count) else { continue };
        if let Some(start) = section_marker(log, "start", &step.name, *lines.start()..=*lines.start())? {
            let near_end = lines.end().saturating_sub(LINES_TO_SECTION_END).max(*lines.start())..=lines.end() + 1;
            step.set_times(start, section_marker(log, "end", &step.name, near_end)?);
        } else if let Some(start) = times_in(head(&lines)).next() {
            let start = if step.name == SET_UP_STEP { runner_start(log, &lines)?.unwrap_or(start) } else { start };
            // A step can be silent until it ends, so its end is the start of what follows.
            let next_start = times_in(head(&(lines.end() + 1..=line_count))).next().filter(|_| has_no_gaps);
            let has_ended = is_whole || *lines.end() < line_count || step.conclusion != Conclusion::Unknown;
            step.set_times(start, next_start.or(times_in(tail(&lines)).next_back()).filter(|_| has_ended));
        }
    }
    Ok(steps)
}

/// Returns when a runner took the job. An older log of GitHub Actions begins earlier, with the wait for a runner.
fn runner_start(log: &LogReader, set_up_lines: &RangeInclusive<u64>) -> Result<Option<Timestamp>> {
    let mut found = None;
    log.visit(
        *set_up_lines.start()..=(*set_up_lines.end()).min(set_up_lines.start() + LINES_TO_RUNNER),
        &mut |number, text| {
            found = found.or(text.starts_with(RUNNER_VERSION).then_some(number));
        },
    )?;
    Ok(log.times(found.as_slice())?.pop().flatten())
}

/// Returns the lines of a step that has no times yet.
fn untimed_lines(step: &Step, line_count: u64) -> Option<RangeInclusive<u64>> {
    let [first, last] = step.lines.filter(|_| step.started.is_none())?;
    Some(first.max(1)..=last.min(line_count)).filter(|lines| !lines.is_empty())
}

fn head(lines: &RangeInclusive<u64>) -> RangeInclusive<u64> {
    *lines.start()..=(*lines.end()).min(lines.start() + LINES_TRIED - 1)
}

fn tail(lines: &RangeInclusive<u64>) -> RangeInclusive<u64> {
    (*lines.start()).max(lines.end().saturating_sub(LINES_TRIED - 1))..=*lines.end()
}

/// Returns the time of GitLab's marker `section_KIND:SECONDS:NAME`, if these lines have it.
fn section_marker(log: &LogReader, kind: &str, name: &str, lines: RangeInclusive<u64>) -> Result<Option<Timestamp>> {
    // The name of a section has no spaces, which spares nearly all steps of other CI systems from being read.
    if name.contains(' ') {
        return Ok(None);
    }
    let marker = format!("section_{kind}:");
    let mut time = None;
    log.visit_bodies(lines, |_, body| {
        for start in memmem::find_iter(body, &marker) {
            let rest = &body[start + marker.len()..];
            let (digits, after) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            if after.strip_prefix(b":").is_some_and(|section| section.starts_with(name.as_bytes())) {
                time = String::from_utf8_lossy(digits)
                    .parse()
                    .ok()
                    .and_then(|seconds| Timestamp::from_second(seconds).ok());
            }
        }
    })?;
    Ok(time)
}
