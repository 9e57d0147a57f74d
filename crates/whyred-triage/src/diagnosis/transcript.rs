//! A job's lines, each with the rule that it falls under.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;
use whyred_model::{Annotation, Class, Conclusion, ExcerptLine, Job, Level, Source, Step};

use super::finding::{GUESS, LOUD};
use super::prefix::{self, Prefix};
use super::{acquittal, epilogue};
use crate::LogText;
use crate::rules::{Role, Rule, Scratch, Table};

/// No rule looks further into a line, and no excerpt shows more.
const MAX_LINE_BYTES: usize = 2000;
/// Of a longer step, the middle is left out.
const LINES_FROM_START: u64 = 50_000;
const LINES_FROM_END: u64 = 250_000;
/// The most memory that the lines of one job take. Only very long lines, or many very long steps, come near it.
const MAX_TRANSCRIPT_BYTES: usize = 96 << 20;
/// Of a step that is over its share of that memory, its start keeps one of this many parts.
const SHARE_OF_START: usize = 6;
const LINES_PER_TASK: usize = 2048;
const STEP_HEADING: &str = "##[group]Run ";
const TRAVIS_REPORT: &str = "The command \"";
const GROUP_END: &str = "##[endgroup]";

pub(super) struct Transcript<'r> {
    pub(super) source: Source,
    pub(super) lines: Vec<Line<'r>>,
    /// The lines of each step that was read, or of the whole text.
    pub(super) stretches: Vec<Stretch>,
    /// What most lines of this log have in front of the tool's own output.
    pub(super) prefix: Prefix,
}

pub(super) struct Stretch {
    pub(super) lines: Range<usize>,
    /// The CI system vouches that a step failed here.
    pub(super) has_failed: bool,
}

pub(super) struct Line<'r> {
    pub(super) number: u64,
    pub(super) text: String,
    /// Where the tool's own output starts, after what a wrapper put in front.
    body_start: usize,
    /// The runner or an annotation calls it an error.
    pub(super) is_marked: bool,
    pub(super) rule: Option<&'r Rule>,
    /// The runner printed it to show the script that it is about to run.
    pub(super) is_echo: bool,
    /// A passing job prints it too.
    pub(super) is_usual: bool,
    /// A command printed it that cleans up or reports after the step's failure.
    pub(super) is_epilogue: bool,
    /// The job also prints it after other faults.
    pub(super) is_stock: bool,
}

impl<'r> Transcript<'r> {
    pub(super) fn of_log<L: LogText>(job: &Job, log: &L, table: &'r Table) -> Result<Self, L::Error> {
        let mut transcript =
            Self { source: Source::Log, lines: Vec::new(), stretches: Vec::new(), prefix: Prefix::default() };
        let stretches = suspect_lines(job);
        let line_count = |&[first, last]: &[u64; 2]| (last + 1 - first).min(LINES_FROM_START + LINES_FROM_END) as usize;
        let mut lines_left: usize = stretches.iter().map(|(lines, _)| line_count(lines)).sum();
        let surely_fits =
            job.log.iter().all(|log| log.bytes as usize + lines_left * size_of::<Line<'_>>() <= MAX_TRANSCRIPT_BYTES);
        let mut bytes_left = MAX_TRANSCRIPT_BYTES;
        for (lines @ [first, last], has_failed) in stretches {
            let start = transcript.lines.len();
            // Each step gets a share of what is left, by its number of lines.
            let share = if surely_fits { usize::MAX } else { bytes_left / lines_left.max(1) * line_count(&lines) };
            let bytes = read_within(log, bounded(first, last), share, &mut transcript.lines)?;
            (bytes_left, lines_left) = (bytes_left.saturating_sub(bytes), lines_left - line_count(&lines));
            mark_github_echoes(&mut transcript.lines[start..]);
            mark_travis_echoes(&mut transcript.lines[start..]);
            transcript.stretches.push(Stretch { lines: start..transcript.lines.len(), has_failed });
        }
        let output = transcript.lines.iter().filter(|line| !line.is_echo && !line.is_marked && !line.text.is_empty());
        transcript.prefix = Prefix::learn(&Vec::from_iter(output.map(|line| line.text.as_str())));
        for stretch in &transcript.stretches {
            let lines = &mut transcript.lines[stretch.lines.clone()];
            strip_prefixes(lines, &transcript.prefix);
            apply_rules(lines, table);
            apply_rules_to_labels(lines, &transcript.prefix, table);
            acquittal::apply(lines);
            epilogue::mark(lines);
        }
        Ok(transcript)
    }

    pub(super) fn of_annotations(job: &Job, table: &'r Table) -> Self {
        let mut lines = Vec::new();
        let (mut seen, mut is_repeat) = (foldhash::HashSet::default(), false);
        let mut previous: Option<&Annotation> = None;
        for (number, annotation, text) in job.annotation_lines().filter(|(_, from, _)| from.level == Level::Error) {
            let is_first = !previous.replace(annotation).is_some_and(|previous| std::ptr::eq(previous, annotation));
            // A page lists some errors twice.
            is_repeat = if is_first { !seen.insert(&annotation.message) } else { is_repeat };
            if !is_repeat {
                lines.push(Line::new(number, text, is_first));
            }
        }
        apply_rules(&mut lines, table);
        let stretches = vec![Stretch { lines: 0..lines.len(), has_failed: true }];
        Self { source: Source::Annotation, stretches, lines, prefix: Prefix::default() }
    }

    /// The first and last line of each part of a very long step that was not read.
    pub(super) fn gaps(&self) -> impl Iterator<Item = [u64; 2]> {
        let stretches = self.stretches.iter().filter(|_| self.source == Source::Log);
        let neighbours = stretches.flat_map(|stretch| self.lines[stretch.lines.clone()].windows(2));
        neighbours.map(|pair| [pair[0].number + 1, pair[1].number - 1]).filter(|[first, last]| first <= last)
    }

    pub(super) fn quote(&self, index: usize) -> ExcerptLine {
        let line = &self.lines[index];
        ExcerptLine::new(self.source, line.number, visible(&line.text))
    }
}

impl Line<'_> {
    fn new(number: u64, text: &str, is_annotation: bool) -> Self {
        let text = kept(text);
        let is_marked = is_annotation || text.starts_with(Level::Error.marker());
        let body_start = text.len() - body(text).len();
        let [is_echo, is_usual, is_epilogue, is_stock] = [false; 4];
        let text = text.to_owned();
        Self { number, text, body_start, is_marked, rule: None, is_echo, is_usual, is_epilogue, is_stock }
    }

    pub(super) fn body(&self) -> &str {
        &self.text[self.body_start..]
    }

    pub(super) fn indent(&self) -> usize {
        self.body().bytes().take_while(u8::is_ascii_whitespace).map(|byte| if byte == b'\t' { 4 } else { 1 }).sum()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.body().trim_ascii().is_empty()
    }

    pub(super) fn role(&self) -> Option<Role> {
        if self.is_echo { Some(Role::Noise) } else { self.rule.map(|rule| rule.spec.role) }
    }

    /// Whether the line may be quoted for itself.
    pub(super) fn is_output(&self) -> bool {
        !self.is_blank() && !self.is_usual && matches!(self.role(), None | Some(Role::Fault))
    }

    /// The priority of the line's rule, if that rule takes the line for a fault.
    pub(super) fn fault_priority(&self) -> Option<u8> {
        self.rule.filter(|_| self.role() == Some(Role::Fault)).map(|rule| rule.spec.priority)
    }

    /// Whether it is a warning that no passing job prints.
    pub(super) fn is_warning(&self) -> bool {
        !self.is_usual && !self.is_echo && self.rule.is_some_and(|rule| rule.spec.name == "general/warning")
    }

    pub(super) fn is_passed_test(&self) -> bool {
        self.rule.is_some_and(|rule| (rule.spec.role, rule.spec.class) == (Role::Noise, Class::Test))
    }

    pub(super) fn starts_step(&self) -> bool {
        self.role() == Some(Role::StepStart) || (self.is_echo && self.text.starts_with(STEP_HEADING))
    }
}

/// Adds these lines to `lines`, without as many from their middle as it takes to stay within `budget` bytes.
/// Gives the bytes that they take.
fn read_within<L: LogText>(
    log: &L,
    ranges: [RangeInclusive<u64>; 2],
    budget: usize,
    lines: &mut Vec<Line<'_>>,
) -> Result<usize, L::Error> {
    let weight = |line: &Line<'_>| line.text.len() + size_of::<Line<'_>>();
    let (mut end, mut bytes) = (VecDeque::new(), 0);
    for range in ranges {
        log.visit(range, &mut |number, text| {
            let line = Line::new(number, text, false);
            bytes += weight(&line);
            if end.is_empty() && bytes <= budget / SHARE_OF_START {
                return lines.push(line);
            }
            end.push_back(line);
            while bytes > budget && end.len() > 1 {
                bytes -= end.pop_front().as_ref().map_or(0, weight);
            }
        })?;
    }
    lines.extend(end);
    Ok(bytes)
}

/// The first and last line of each part of the log that may hold a failure, and whether a step surely failed there.
pub(crate) fn suspect_lines(job: &Job) -> Vec<([u64; 2], bool)> {
    let (Some(log), suspects) = (&job.log, suspect_steps(job)) else { return Vec::new() };
    if suspects.is_empty() {
        return vec![([1, log.lines], false)];
    }
    let steps = suspects.iter().filter_map(|step| Some((step.lines?, step.conclusion != Conclusion::Unknown)));
    // A piece that was cut from a log starts in the middle of a step, whose name and outcome are lost.
    let first_start = job.steps.iter().filter_map(|step| Some(step.lines?[0])).min().unwrap_or(1);
    let has_early_error = log.first_errors.first().is_some_and(|&error| error < first_start);
    let none_failed = suspects.iter().all(|step| !step.conclusion.is_final());
    let lead = (first_start > 1 && (has_early_error || none_failed)).then_some(([1, first_start - 1], has_early_error));
    lead.into_iter().chain(steps).collect()
}

/// The steps that failed; without any, those that are not known to have passed.
pub(super) fn suspect_steps(job: &Job) -> Vec<&Step> {
    let located = |wanted: fn(Conclusion) -> bool| -> Vec<&Step> {
        job.steps.iter().filter(|step| step.lines.is_some() && wanted(step.conclusion)).collect()
    };
    let failed = located(|ending| ending.is_red() || ending == Conclusion::Cancelled);
    if failed.is_empty() { located(|ending| !ending.is_final()) } else { failed }
}

pub(super) fn bounded(first: u64, last: u64) -> [RangeInclusive<u64>; 2] {
    let end_of_start = last.min(first + LINES_FROM_START - 1);
    [first..=end_of_start, last.saturating_sub(LINES_FROM_END).max(end_of_start) + 1..=last]
}

/// What triage keeps of a line.
pub(super) fn kept(text: &str) -> &str {
    // Travis and GitLab hide their markers behind a CR.
    let is_marker = text.starts_with("travis_") || text.starts_with("section_");
    // GitLab's closing message can share its line with the end of a section.
    let has_message = text.starts_with("section_end:") && !text.contains("section_start:");
    let text = if is_marker && !has_message { text } else { visible(text) };
    text[..text.floor_char_boundary(MAX_LINE_BYTES)].trim_ascii_end()
}

/// A line less the error marker and what wrappers put in front.
pub(crate) fn body(text: &str) -> &str {
    prefix::strip_known(text.strip_prefix(Level::Error.marker()).unwrap_or(text))
}

/// What a terminal shows of a line that was overwritten after a CR.
fn visible(text: &str) -> &str {
    if memchr::memchr(b'\r', text.as_bytes()).is_none() {
        return if text.trim_ascii().is_empty() { "" } else { text };
    }
    text.rsplit('\r').find(|part| !part.trim_ascii().is_empty()).unwrap_or_default()
}

fn apply_rules<'r>(lines: &mut [Line<'r>], table: &'r Table) {
    let by_marker = table.best(Level::Error.marker(), "", &mut Scratch::default());
    let rule = |scratch: &mut Scratch, index: usize| {
        let line = Some(&lines[index]).filter(|line| !line.is_echo && !line.is_blank())?;
        let by_text = table.best(line.body(), lines.get(index + 1).map_or("", Line::body), scratch);
        by_marker.filter(|_| line.is_marked).into_iter().chain(by_text).max_by_key(|rule| rule.spec.priority)
    };
    let indexes = (0..lines.len()).into_par_iter().with_min_len(LINES_PER_TASK);
    let rules: Vec<Option<&Rule>> = indexes.map_init(Scratch::default, rule).collect();
    lines.iter_mut().zip(rules).for_each(|(line, rule)| line.rule = rule);
}

/// Takes off the prefix that the log's lines share, and the marks with which a wrapper quotes another tool.
fn strip_prefixes(lines: &mut [Line<'_>], prefix: &Prefix) {
    let mut quotation = prefix::Quotation::default();
    for line in lines.iter_mut().filter(|line| !line.is_echo) {
        let unprefixed = prefix.strip(&line.text);
        let own = if unprefixed.len() < line.text.len() { body(unprefixed) } else { &line.text[line.body_start..] };
        line.is_marked |= unprefixed.starts_with(Level::Error.marker());
        line.body_start = line.text.len() - quotation.strip(own).len();
    }
}

/// What looks like a label can be part of the message, as in `go: updates to go.mod needed` or `ERROR - no gears`.
fn apply_rules_to_labels<'r>(lines: &mut [Line<'r>], prefix: &Prefix, table: &'r Table) {
    let mut scratch = Scratch::default();
    for line in lines.iter_mut().filter(|line| !line.is_echo && !line.is_blank()) {
        for labelled in prefix.with_labels(&line.text) {
            let to_beat = line.rule.map_or(0, |rule| rule.spec.priority).max(LOUD - 1);
            let is_better = |rule: &&Rule| rule.spec.role == Role::Fault && rule.spec.priority > to_beat;
            let Some(rule) = table.best(labelled, "", &mut scratch).filter(is_better) else { continue };
            line.rule = Some(rule);
            if rule.spec.priority >= GUESS {
                line.body_start = line.text.len() - labelled.len();
            }
        }
    }
}

/// GitHub's runner shows each step's script or inputs in a group. A script's own groups hold output.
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
            lines[start..=start + length].iter_mut().for_each(|line| line.is_echo = true);
        }
    }
}

/// Travis repeats a command when it reports its exit code, on as many lines as the command has.
fn mark_travis_echoes(lines: &mut [Line<'_>]) {
    let mut opening = None;
    for index in 0..lines.len() {
        let text = visible(&lines[index].text);
        let may_close = opening.is_some() || text.starts_with(TRAVIS_REPORT);
        if may_close && (text.contains("\" exited with ") || text.contains("\" failed")) {
            let start = opening.take().filter(|_| !text.starts_with(TRAVIS_REPORT)).unwrap_or(index);
            lines[start..index].iter_mut().for_each(|line| line.is_echo = true);
        } else if text.starts_with(TRAVIS_REPORT) {
            opening = Some(index);
        }
    }
}
