//! Reads the parts of a job's text that may hold a failure, and matches each line to a rule.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;
use whyred_model::{Annotation, Conclusion, ExcerptLine, Job, Level, Source, Step};

use super::line::{self, Line, STEP_HEADING};
use super::{false_positives, post_failure};
use crate::LogText;
use crate::prefix::{self, Prefix};
use crate::rules::priority::{KNOWN_MESSAGE, STRONG_KEYWORD};
use crate::rules::{Role, Rule, RuleTable, Scratch};

/// A very long step is read as this many lines from its start and `LINES_FROM_END` from its end.
const LINES_FROM_START: u64 = 50_000;
const LINES_FROM_END: u64 = 250_000;
/// The most memory that the lines of one job take. Only very long lines, or many very long steps, come near it.
const MAX_PARSED_BYTES: usize = 96 << 20;
/// When a step is over its share of that memory, its first lines get the share divided by this, and its last the rest.
const SHARE_OF_START: usize = 6;
/// The fewest lines that one parallel task matches against the rules.
const LINES_PER_TASK: usize = 2048;
const TRAVIS_REPORT: &str = "The command \"";
const GROUP_END: &str = "##[endgroup]";

/// The lines of a job's failed steps, or of its error annotations, each with the rule that matches it.
///
/// The rest of the diagnosis refers to lines by their index in `lines`, which differs from their line number.
pub(super) struct ParsedLog<'r> {
    pub(super) source: Source,
    pub(super) lines: Vec<Line<'r>>,
    /// The range of `lines` for each step that was read, or one range for the whole text.
    pub(super) sections: Vec<Section>,
    /// What most lines of this log have in front of the tool's own output.
    pub(super) prefix: Prefix,
}

/// The lines of a [`ParsedLog`] that come from one step, or from a log without known steps.
pub(super) struct Section {
    pub(super) lines: Range<usize>,
    /// True if the CI system says that a step failed here.
    pub(super) has_failed: bool,
}

impl<'r> ParsedLog<'r> {
    /// Reads and classifies the lines of `log` that may hold a failure. The middle of a very long step is skipped.
    pub(super) fn of_log<L: LogText>(job: &Job, log: &L, table: &'r RuleTable) -> Result<Self, L::Error> {
        let mut parsed =
            Self { source: Source::Log, lines: Vec::new(), sections: Vec::new(), prefix: Prefix::default() };
        let sections = ranges_to_examine(job);
        let line_count = |&[first, last]: &[u64; 2]| (last + 1 - first).min(LINES_FROM_START + LINES_FROM_END) as usize;
        let mut lines_left: usize = sections.iter().map(|(lines, _)| line_count(lines)).sum();
        let surely_fits =
            job.log.iter().all(|log| log.bytes as usize + lines_left * size_of::<Line<'_>>() <= MAX_PARSED_BYTES);
        let mut bytes_left = MAX_PARSED_BYTES;
        for (lines @ [first, last], has_failed) in sections {
            let start = parsed.lines.len();
            // Each step gets a share of what is left, by its number of lines.
            let share = if surely_fits { usize::MAX } else { bytes_left / lines_left.max(1) * line_count(&lines) };
            let bytes = read_within(log, head_and_tail(first, last), share, &mut parsed.lines)?;
            bytes_left = bytes_left.saturating_sub(bytes);
            lines_left -= line_count(&lines);
            mark_github_echoes(&mut parsed.lines[start..]);
            mark_travis_echoes(&mut parsed.lines[start..]);
            parsed.sections.push(Section { lines: start..parsed.lines.len(), has_failed });
        }
        let output = parsed.lines.iter().filter(|line| !line.is_echo && !line.is_marked && !line.text.is_empty());
        parsed.prefix = Prefix::learn(&Vec::from_iter(output.map(|line| line.text.as_str())));
        for section in &parsed.sections {
            let lines = &mut parsed.lines[section.lines.clone()];
            strip_prefixes(lines, &parsed.prefix);
            apply_rules(lines, table);
            apply_rules_to_labels(lines, &parsed.prefix, table);
            false_positives::suppress(lines);
            post_failure::mark(lines);
        }
        Ok(parsed)
    }

    /// Classifies the lines of the job's error annotations, skipping repeated annotations.
    pub(super) fn of_annotations(job: &Job, table: &'r RuleTable) -> Self {
        let mut lines = Vec::new();
        let mut seen = foldhash::HashSet::default();
        let mut is_repeat = false;
        let mut previous: Option<&Annotation> = None;
        for (number, annotation, text) in job.annotation_lines().filter(|(_, from, _)| from.level == Level::Error) {
            let is_first = previous.is_none_or(|previous| !std::ptr::eq(previous, annotation));
            previous = Some(annotation);
            if is_first {
                // A run's page lists some errors twice.
                is_repeat = !seen.insert(&annotation.message);
            }
            if !is_repeat {
                lines.push(Line::new(number, text, is_first));
            }
        }
        apply_rules(&mut lines, table);
        let sections = vec![Section { lines: 0..lines.len(), has_failed: true }];
        Self { source: Source::Annotation, sections, lines, prefix: Prefix::default() }
    }

    /// Returns the first and last line number of each part of a very long step that was not read.
    pub(super) fn gaps(&self) -> impl Iterator<Item = [u64; 2]> {
        let sections = self.sections.iter().filter(|_| self.source == Source::Log);
        let neighbours = sections.flat_map(|section| self.lines[section.lines.clone()].windows(2));
        neighbours.map(|pair| [pair[0].number + 1, pair[1].number - 1]).filter(|[first, last]| first <= last)
    }

    /// Returns the line at `index` as an excerpt shows it.
    pub(super) fn quote(&self, index: usize) -> ExcerptLine {
        let line = &self.lines[index];
        ExcerptLine::new(self.source, line.number, line::visible(&line.text))
    }
}

/// Appends the lines in `ranges` to `lines`, dropping as many from the middle as it takes to stay within `budget`
/// bytes. Returns the bytes that the appended lines take.
fn read_within<L: LogText>(
    log: &L,
    ranges: [RangeInclusive<u64>; 2],
    budget: usize,
    lines: &mut Vec<Line<'_>>,
) -> Result<usize, L::Error> {
    let size = |line: &Line<'_>| line.text.len() + size_of::<Line<'_>>();
    let mut end = VecDeque::new();
    let mut bytes = 0;
    for range in ranges {
        log.visit(range, &mut |number, text| {
            let line = Line::new(number, text, false);
            bytes += size(&line);
            if end.is_empty() && bytes <= budget / SHARE_OF_START {
                lines.push(line);
                return;
            }
            end.push_back(line);
            while bytes > budget && end.len() > 1 {
                bytes -= end.pop_front().as_ref().map_or(0, size);
            }
        })?;
    }
    lines.extend(end);
    Ok(bytes)
}

/// Returns the first and last line number of each part of the log that may hold a failure, and whether a step is known
/// to have failed there.
pub(crate) fn ranges_to_examine(job: &Job) -> Vec<([u64; 2], bool)> {
    let Some(log) = &job.log else { return Vec::new() };
    let suspects = steps_to_examine(job);
    if suspects.is_empty() {
        return vec![([1, log.lines], false)];
    }
    let steps = suspects.iter().filter_map(|step| Some((step.lines?, step.conclusion != Conclusion::Unknown)));
    // A piece that was cut from a log starts in the middle of a step, whose name and outcome are lost.
    let first_start = job.steps.iter().filter_map(|step| Some(step.lines?[0])).min().unwrap_or(1);
    let has_early_error = log.first_errors.first().is_some_and(|&error| error < first_start);
    let none_failed = suspects.iter().all(|step| !step.conclusion.is_final());
    let mut ranges = Vec::new();
    if first_start > 1 && (has_early_error || none_failed) {
        ranges.push(([1, first_start - 1], has_early_error));
    }
    ranges.extend(steps);
    ranges
}

/// Returns the steps that failed or were cancelled. If there are none, returns the steps without a known outcome.
pub(super) fn steps_to_examine(job: &Job) -> Vec<&Step> {
    let located = |wanted: fn(Conclusion) -> bool| -> Vec<&Step> {
        job.steps.iter().filter(|step| step.lines.is_some() && wanted(step.conclusion)).collect()
    };
    let failed = located(|ending| ending.is_red() || ending == Conclusion::Cancelled);
    if failed.is_empty() { located(|ending| !ending.is_final()) } else { failed }
}

/// Splits the lines from `first` to `last` into the head and the tail that are read. The tail may be empty.
pub(super) fn head_and_tail(first: u64, last: u64) -> [RangeInclusive<u64>; 2] {
    let end_of_start = last.min(first + LINES_FROM_START - 1);
    [first..=end_of_start, last.saturating_sub(LINES_FROM_END).max(end_of_start) + 1..=last]
}

/// Gives each line its matching rule of the highest priority. A line marked as an error also matches the marker's rule.
fn apply_rules<'r>(lines: &mut [Line<'r>], table: &'r RuleTable) {
    let by_marker = table.best_match(Level::Error.marker(), "", &mut Scratch::default());
    let rule = |scratch: &mut Scratch, index: usize| {
        let line = &lines[index];
        if line.is_echo || line.is_blank() {
            return None;
        }
        let by_text = table.best_match(line.body(), lines.get(index + 1).map_or("", Line::body), scratch);
        if !line.is_marked {
            return by_text;
        }
        by_marker.into_iter().chain(by_text).max_by_key(|rule| rule.spec.priority)
    };
    let indexes = (0..lines.len()).into_par_iter().with_min_len(LINES_PER_TASK);
    let rules: Vec<Option<&Rule>> = indexes.map_init(Scratch::default, rule).collect();
    for (line, rule) in lines.iter_mut().zip(rules) {
        line.rule = rule;
    }
}

/// Takes off the prefix that the log's lines share, and the marks with which a wrapper quotes another tool.
fn strip_prefixes(lines: &mut [Line<'_>], prefix: &Prefix) {
    let mut quotation = prefix::Quotation::default();
    for line in lines.iter_mut().filter(|line| !line.is_echo) {
        let unprefixed = prefix.strip(&line.text);
        let own =
            if unprefixed.len() < line.text.len() { prefix::body(unprefixed) } else { &line.text[line.body_start..] };
        line.is_marked |= unprefixed.starts_with(Level::Error.marker());
        line.body_start = line.text.len() - quotation.strip(own).len();
    }
}

/// Matches each line again with the labels of its prefix, and keeps a better `fault` rule. What looks like a label can
/// be part of the message, as in `go: updates to go.mod needed` or `ERROR - no gears`.
fn apply_rules_to_labels<'r>(lines: &mut [Line<'r>], prefix: &Prefix, table: &'r RuleTable) {
    let mut scratch = Scratch::default();
    for line in lines.iter_mut().filter(|line| !line.is_echo && !line.is_blank()) {
        for labelled in prefix.with_labels(&line.text) {
            let to_beat = line.rule.map_or(0, |rule| rule.spec.priority).max(STRONG_KEYWORD - 1);
            let is_better = |rule: &&Rule| rule.spec.role == Role::Fault && rule.spec.priority > to_beat;
            let Some(rule) = table.best_match(labelled, "", &mut scratch).filter(is_better) else { continue };
            line.rule = Some(rule);
            if rule.spec.priority >= KNOWN_MESSAGE {
                line.body_start = line.text.len() - labelled.len();
            }
        }
    }
}

/// Sets `is_echo` on the group in which GitHub's runner shows a step's script or inputs. A group that the script itself
/// opens holds real output.
fn mark_github_echoes(lines: &mut [Line<'_>]) {
    for start in 0..lines.len() {
        if !lines[start].text.starts_with(STEP_HEADING) {
            continue;
        }
        let is_over = |line: &Line<'_>| line.text == GROUP_END || line.text.starts_with(STEP_HEADING);
        let Some(length) = lines[start + 1..].iter().position(is_over) else { continue };
        let inside = &lines[start + 1..][..length];
        let command = lines[start].text[STEP_HEADING.len()..].trim();
        let is_runners = inside.first().is_none_or(|first| ["with:", "env:", command].contains(&first.text.trim()))
            || inside.iter().any(|line| line.text.starts_with("shell: "));
        if is_runners {
            mark_as_echo(&mut lines[start..=start + length]);
        }
    }
}

/// Sets `is_echo` on a command of several lines that Travis repeats when it reports the exit code.
fn mark_travis_echoes(lines: &mut [Line<'_>]) {
    let mut opening = None;
    for index in 0..lines.len() {
        let text = line::visible(&lines[index].text);
        let may_close = opening.is_some() || text.starts_with(TRAVIS_REPORT);
        if may_close && (text.contains("\" exited with ") || text.contains("\" failed")) {
            let earlier = opening.take();
            let start = if text.starts_with(TRAVIS_REPORT) { index } else { earlier.unwrap_or(index) };
            mark_as_echo(&mut lines[start..index]);
        } else if text.starts_with(TRAVIS_REPORT) {
            opening = Some(index);
        }
    }
}

fn mark_as_echo(lines: &mut [Line<'_>]) {
    for line in lines {
        line.is_echo = true;
    }
}
