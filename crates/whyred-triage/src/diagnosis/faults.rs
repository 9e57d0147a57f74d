//! Groups all errors of the failed steps into faults, each with its repeats and its consequences.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use whyred_model::{Class, Fault, Signature, Source};

use super::block::{Block, MAX_TITLE_BYTES};
use super::error_counts;
use super::failed_tests::{is_subtest, name_parts};
use super::finding::{Candidates, Hit, MAX_GAP, SIGNIFICANT_SCORE};
use super::layout::Layout;
use super::line::Line;
use super::mask::{self, Mask};
use super::parsed_log::ParsedLog;
use super::region::Region;
use super::secondary_errors::{self, Vocabulary};
use crate::rules::priority::{DIAGNOSTIC, STRONG_KEYWORD};
use crate::rules::{Role, Rule};
use crate::wording::clipped;

/// The most faults that are listed. One more, marked as unexamined, stands for the rest.
const MAX_FAULTS: usize = 2000;
/// The most error lines of one step that are examined, since each is masked and compared.
const MAX_ERRORS: usize = 20_000;
/// The most ranges in a fault's `message_lines`.
const MAX_MESSAGE_PARTS: usize = 20;

/// A step that prints this many ordinary lines after an error has gone on in spite of it.
const LINES_TO_SURVIVE_ERROR: usize = 20;
/// A line with only a weak error keyword, this close to a fault, is probably part of that fault's explanation.
const LINES_OF_EXPLANATION: usize = 12;

/// The most lines between two errors in the report of one failed test.
const LINES_OF_REPORT: usize = 400;

/// The faults of a log, or of a job's annotations.
#[derive(Default)]
pub(super) struct Faults {
    /// The faults that need no confirmation, with the main fault first.
    pub(super) certain: Vec<Fault>,
    pub(super) possible: Vec<PossibleFault>,
}

/// An error that may be harmless. It only becomes a fault if other runs of the job confirm it.
pub(super) struct PossibleFault {
    pub(super) fault: Fault,
    /// The index of the line that a rule matched.
    pub(super) anchor: usize,
    /// True if the error is outside any test run and other fault, so a passing job would print it too if it were
    /// harmless.
    pub(super) is_isolated: bool,
}

/// A fault whose lines are still being collected.
struct Group<'r> {
    fault: Fault,
    /// The name of the fault's test, as spelled by each rule that has reported it.
    test_names: Vec<(&'r Rule, String)>,
}

/// Assigns error blocks to faults. Faults are referred to by their index in `groups`.
struct FaultGrouper<'a, 'r> {
    source: Source,
    lines: &'a [Line<'r>],
    mask: &'a Mask,
    groups: Vec<Group<'r>>,
    /// Maps the index of each line that belongs to a fault to that fault.
    owners: BTreeMap<usize, usize>,
    /// Finds a fault by its signature and its source file.
    by_message: HashMap<(Signature, &'a str), usize>,
    /// Finds faults by the last word of their test's name.
    by_test: HashMap<String, Vec<usize>>,
    vocabulary: Vocabulary,
    possible: Vec<PossibleFault>,
    /// Prefix sums: for each line, the number of ordinary lines before it.
    ordinary_before: Vec<usize>,
    /// The signature that was last worked out, with the anchor and the lines of its block. It is needed several times.
    last_signature: RefCell<Option<(usize, Range<usize>, Signature)>>,
}

/// Groups the errors in `regions` into faults. If there is a `main` block, its fault comes first.
pub(super) fn list<'r>(
    parsed: &ParsedLog<'r>,
    regions: &[Region],
    main: Option<&Block<'r>>,
    step: Option<&str>,
    mask: &Mask,
) -> Faults {
    let lines = &parsed.lines;
    let mut grouper = FaultGrouper::new(parsed, step, mask);
    let mut unowned = Vec::new();
    let unexamined = |title, lines| Fault { unexamined: true, ..Fault::new(title, parsed.source, lines) };
    if let Some(main) = main {
        grouper.add(main, step);
        // The main block may have a cause that the plain block of its lines lacks.
        grouper.last_signature.take();
    }
    for region in regions {
        let candidates = Candidates::new(lines, region);
        let layout = Layout::new(lines, region);
        let mut assigned: HashSet<usize> = HashSet::default();
        for hit in errors(&candidates, lines, region) {
            if grouper.groups.len() == MAX_FAULTS || assigned.len() == MAX_ERRORS {
                unowned.push(unexamined(
                    "more errors than can be examined".to_owned(),
                    grouper.line_numbers(&region.lines),
                ));
                break;
            }
            if !grouper.is_part_of_a_fault(hit) {
                grouper.assign(&candidates.block(hit), &layout, step);
                assigned.insert(hit.index);
            }
        }
        // What is left lies inside the block of a fault, or has only a weak word far from the step's end.
        let is_left = |hit: &&Hit<'r>| {
            !assigned.contains(&hit.index) && !lines[hit.index].is_boilerplate && !hit.rule.names_tests()
        };
        for &hit in candidates.hits.iter().rev().filter(is_left).take(MAX_FAULTS) {
            let is_in_fault = grouper.owners.contains_key(&hit.index);
            if hit.rule.spec.priority >= STRONG_KEYWORD || (!is_in_fault && hit.rule.is_about_errors()) {
                grouper.add_possible(&candidates.block(hit), false, step);
            }
        }
        grouper.add_reports(region, step);
        unowned.extend(grouper.output_after_outage(region));
    }
    let unread = parsed.gaps().map(|[first, last]| {
        unexamined(format!("lines {first} to {last}, which are too many to examine"), [first, last])
    });
    let certain = grouper.groups.into_iter().map(|group| group.fault).chain(unowned).chain(unread).collect();
    Faults { certain, possible: grouper.possible }
}

/// Returns the hits that could have named the failure on their own, with the highest priority first.
fn errors<'r>(candidates: &Candidates<'_, 'r>, lines: &[Line<'r>], region: &Region) -> Vec<Hit<'r>> {
    let is_error = |hit: &&Hit<'r>| {
        (hit.score >= SIGNIFICANT_SCORE || hit.rule.spec.priority >= STRONG_KEYWORD) && !lines[hit.index].is_boilerplate
    };
    let mut errors: Vec<Hit<'r>> = candidates.hits.iter().filter(is_error).copied().collect();
    // Of several attempts, only the last one stopped the step.
    let last = errors.last().map_or(0, |hit| hit.index);
    if let Some(retry) = (region.lines.start..last).rfind(|&index| lines[index].role() == Some(Role::Retry)) {
        errors.retain(|hit| hit.index > retry);
    }
    // A subtest comes before its parent, which only fails because of it.
    let test = |hit: &Hit<'r>| {
        if hit.rule.names_tests() { hit.rule.pattern.group(lines[hit.index].body(), "test") } else { None }
    };
    let parents: HashSet<&str> = errors.iter().filter_map(|hit| Some(test(hit)?.rsplit_once('/')?.0)).collect();
    let is_parent = |hit: &Hit<'r>| test(hit).is_some_and(|name| parents.contains(name));
    errors.sort_by_cached_key(|hit| (hit.rule.spec.wraps || is_parent(hit), Reverse(hit.rule.spec.priority)));
    errors
}

impl<'a, 'r> FaultGrouper<'a, 'r> {
    fn new(parsed: &'a ParsedLog<'r>, step: Option<&str>, mask: &'a Mask) -> Self {
        let mut ordinary_before = vec![0];
        let mut ordinary_lines = 0;
        for line in &parsed.lines {
            if !line.is_blank() && matches!(line.role(), None | Some(Role::Noise)) {
                ordinary_lines += 1;
            }
            ordinary_before.push(ordinary_lines);
        }
        Self {
            source: parsed.source,
            lines: &parsed.lines,
            mask,
            groups: Vec::new(),
            owners: BTreeMap::new(),
            by_message: HashMap::default(),
            by_test: HashMap::default(),
            vocabulary: Vocabulary::new(step.unwrap_or_default()),
            possible: Vec::new(),
            ordinary_before,
            last_signature: RefCell::default(),
        }
    }

    /// Returns true if the hit already belongs to a fault. A compiler's or a test runner's report never does, since it
    /// is a fault of its own even inside the block of another.
    fn is_part_of_a_fault(&self, hit: Hit<'r>) -> bool {
        let is_report = matches!(hit.rule.spec.class, Class::Compile | Class::Link | Class::Lint | Class::Test);
        self.owners.contains_key(&hit.index) && !(is_report && hit.rule.spec.priority >= DIAGNOSTIC)
    }

    /// Adds a block to the fault that it belongs to, or else makes it a new fault or a possible fault.
    fn assign(&mut self, block: &Block<'r>, layout: &Layout, step: Option<&str>) {
        let priority = block.rule.spec.priority;
        let is_diagnostic = priority >= DIAGNOSTIC && block.rule.spec.class != Class::Crash;
        if let Some(group) = self.same_fault(block, is_diagnostic, layout, step) {
            self.add_test_name(group, block);
            self.attach(group, block);
            return;
        }
        if let Some(group) = self.cause_of_bare_test(block, layout) {
            self.groups[group].fault.test.clone_from(&block.test);
            self.add_test_name(group, block);
            self.attach(group, block);
            self.add_possible(block, false, step);
            return;
        }
        if is_diagnostic || block.test.is_some() {
            self.add(block, step);
            return;
        }
        // The nearest line of a fault on each side of the block, with that fault.
        let before = self.owners.range(layout.lines.start..block.anchor).next_back().map(|(&end, &group)| (end, group));
        let after = self.owners.range(block.anchor..layout.lines.end).next().map(|(&start, &group)| (start, group));
        if layout.test_run.contains(&block.anchor) {
            // What a test prints after its failure, and before the next result, is part of its report.
            let is_apart = |end: usize| {
                block.anchor - end > LINES_OF_REPORT || self.lines[end..block.anchor].iter().any(Line::is_passed_test)
            };
            if let Some((_, group)) = before.filter(|&(end, _)| end >= layout.test_run.start && !is_apart(end)) {
                self.assign_lines(group, block.lines.clone());
            }
            self.add_possible(block, false, step);
            return;
        }
        let title = block.title(self.lines);
        let says_nothing_new =
            secondary_errors::is_consequence(&title) || self.vocabulary.explains(&title, Some(block.rule));
        if says_nothing_new && let Some((_, group)) = before.or(after) {
            self.attach(group, block);
            self.add_possible(block, false, step);
            return;
        }
        let is_weak = priority < STRONG_KEYWORD && !secondary_errors::has_program_name(self.lines[block.anchor].body());
        let is_near = |&(index, _): &(usize, usize)| index.abs_diff(block.anchor) <= LINES_OF_EXPLANATION;
        if is_weak && let Some((_, group)) = before.filter(is_near).or(after.filter(is_near)) {
            self.attach(group, block);
            self.add_possible(block, false, step);
            return;
        }
        let next_error = after.map_or(layout.lines.end, |(start, _)| start).max(block.lines.end);
        let went_on =
            self.ordinary_before[next_error] - self.ordinary_before[block.lines.end] >= LINES_TO_SURVIVE_ERROR;
        if self.lines[block.anchor].is_post_failure {
            self.add_possible(block, false, step);
        } else if is_weak || (went_on && priority < DIAGNOSTIC) {
            self.add_possible(block, true, step);
        } else {
            self.add(block, step);
        }
    }

    /// Returns the fault that a block repeats, wraps or continues.
    fn same_fault(&self, block: &Block<'r>, is_diagnostic: bool, layout: &Layout, step: Option<&str>) -> Option<usize> {
        let first_error_in = |lines: &Range<usize>| {
            let mut errors =
                self.owners.range(lines.clone()).filter(|(index, _)| self.lines[**index].fault_priority().is_some());
            errors.next().map(|(_, &group)| group)
        };
        let repeated = match &block.test {
            Some(name) => self.same_test(block.rule, name),
            None => self.by_message.get(&self.identity(block, step)).copied(),
        };
        if repeated.is_some() {
            return repeated;
        }
        if (block.rule.spec.wraps || !is_diagnostic)
            && let Some(wrapped) = first_error_in(&block.lines)
        {
            return Some(wrapped);
        }
        if !is_diagnostic
            && let Some(chain) = layout.exception_chains.iter().find(|chain| chain.contains(&block.anchor))
            && let Some(chained) = first_error_in(chain)
        {
            return Some(chained);
        }
        self.continued(block)
    }

    /// Returns the nearby crash or missing dependency that ended a test, if the block reports that test by name alone.
    fn cause_of_bare_test(&self, block: &Block<'r>, layout: &Layout) -> Option<usize> {
        if block.test.is_none() || block.detail().is_some() {
            return None;
        }
        let around =
            block.anchor.saturating_sub(LINES_OF_EXPLANATION).max(layout.lines.start)..block.lines.end + MAX_GAP;
        let mut groups = self.owners.range(around).map(|(_, &group)| group);
        let is_cause = |&group: &usize| {
            let fault = &self.groups[group].fault;
            fault.test.is_none() && matches!(fault.class, Class::Crash | Class::Dependency)
        };
        groups.find(is_cause)
    }

    fn add_possible(&mut self, block: &Block<'r>, is_isolated: bool, step: Option<&str>) {
        if self.possible.len() < MAX_FAULTS {
            self.possible.push(PossibleFault { fault: self.fault(block, step), anchor: block.anchor, is_isolated });
        }
    }

    /// Returns a block's signature. `step` is the same for all blocks of one grouper.
    fn signature(&self, block: &Block<'r>, step: Option<&str>) -> Signature {
        let mut last = self.last_signature.borrow_mut();
        last.take_if(|(anchor, lines, _)| (*anchor, &*lines) != (block.anchor, &block.lines));
        last.get_or_insert_with(|| (block.anchor, block.lines.clone(), block.signature(self.lines, step, self.mask))).2
    }

    fn fault(&self, block: &Block<'r>, step: Option<&str>) -> Fault {
        Fault {
            signature: Some(self.signature(block, step)),
            class: block.rule.spec.class,
            test: block.test.clone(),
            ..Fault::new(block.title(self.lines), self.source, self.line_numbers(&block.lines))
        }
    }

    /// Makes the block a new fault.
    fn add(&mut self, block: &Block<'r>, step: Option<&str>) {
        let group = self.groups.len();
        let identity = self.identity(block, step);
        let fault = self.fault(block, step);
        self.vocabulary.learn(self.lines[block.lines.clone()].iter().map(Line::body), block.rule);
        self.groups.push(Group { fault, test_names: Vec::new() });
        self.by_message.insert(identity, group);
        self.add_test_name(group, block);
        self.attach(group, block);
        self.owners.insert(block.anchor, group);
    }

    /// Returns a fault for new output after a step's last error, if that is a network error. Tools retry or ignore
    /// network errors, so the later output may be why the step failed.
    fn output_after_outage(&self, region: &Region) -> Option<Fault> {
        let (&last, &group) = self
            .owners
            .range(region.lines.clone())
            .rfind(|(index, _)| self.lines[**index].fault_priority().is_some())?;
        let is_new = |&index: &usize| {
            let line = &self.lines[index];
            line.is_output()
                && line.indent() == 0
                && !self.owners.contains_key(&index)
                && line.rule.is_none_or(|rule| !rule.is_about_errors())
                && !self.vocabulary.explains(line.body(), None)
        };
        let is_outage =
            self.groups[group].fault.class == Class::Network && self.lines[last].fault_priority() < Some(DIAGNOSTIC);
        if !is_outage || !region.has_failed {
            return None;
        }
        let later = (last + 1..region.lines.end).rfind(is_new)?;
        let title = format!("the step went on, and ended with: {}", clipped(self.lines[later].body(), MAX_TITLE_BYTES));
        let first = (last + 1..=later).find(is_new)?;
        let was_reported = self.lines[last..first].iter().any(|line| line.role() == Some(Role::Aftermath));
        if was_reported {
            return None;
        }
        Some(Fault::new(title, self.source, self.line_numbers(&(first..later + 1))))
    }

    /// Adds each line that reports a failure, as make does after the compiler, to the fault before it.
    fn add_reports(&mut self, region: &Region, step: Option<&str>) {
        for index in region.lines.clone().filter(|&index| self.lines[index].role() == Some(Role::Aftermath)) {
            if let Some((_, &group)) = self.owners.range(region.lines.start..=index).next_back() {
                self.add_message_lines(group, index..index + 1);
                self.assign_lines(group, index..index + 1);
            }
            // A report that counts nothing may be all that is shown of another command's failure.
            let line = &self.lines[index];
            let is_full = self.possible.len() >= MAX_FAULTS;
            if let Some(rule) = line.rule
                && !is_full
                && !line.is_in_baseline
                && error_counts::counts(line).is_empty()
            {
                self.add_possible(&Block::new(self.lines, &(index..index + 1), index, rule), false, step);
            }
        }
    }

    /// Adds a block's message and its lines to an existing fault.
    fn attach(&mut self, group: usize, block: &Block<'r>) {
        for lines in block.message(self.lines) {
            self.add_message_lines(group, lines);
        }
        self.assign_lines(group, block.lines.clone());
    }

    fn add_message_lines(&mut self, group: usize, lines: Range<usize>) {
        let [first, last] = self.line_numbers(&lines);
        let fault = &mut self.groups[group].fault;
        let is_known = fault.message_lines.iter().any(|&[start, end]| start <= first && last <= end);
        if is_known {
            return;
        }
        if let Some([_, end]) = fault.message_lines.last_mut()
            && *end + 1 == first
        {
            *end = last;
        } else if fault.message_lines.len() < MAX_MESSAGE_PARTS {
            fault.message_lines.push([first, last]);
        }
    }

    /// Assigns to a fault those of the lines that no other fault has yet.
    fn assign_lines(&mut self, group: usize, lines: Range<usize>) {
        for index in lines {
            self.owners.entry(index).or_insert(group);
        }
    }

    /// Converts a range of indexes to its first and last line number.
    fn line_numbers(&self, lines: &Range<usize>) -> [u64; 2] {
        [lines.start, lines.end - 1].map(|index| self.lines[index].number)
    }

    /// Returns the block's key in `by_message`. The same message in another source file is another fault, although it
    /// has the same signature.
    fn identity(&self, block: &Block<'r>, step: Option<&str>) -> (Signature, &'a str) {
        let file = mask::source_location(self.lines[block.anchor].body()).map_or("", |(file, _)| file);
        (self.signature(block, step), file)
    }

    /// Returns the nearby fault that a block continues. One lost connection or full disk makes several tools fail in a
    /// row, and npm marks each line of one message as an error.
    fn continued(&self, block: &Block<'r>) -> Option<usize> {
        let class = block.rule.spec.class;
        let is_outage = matches!(class, Class::Network | Class::Auth | Class::Disk | Class::Memory);
        let mark = secondary_errors::repeated_marker(self.lines[block.anchor].body());
        let mut nearby = self.owners.range(block.lines.start.saturating_sub(MAX_GAP)..block.lines.end + MAX_GAP);
        let is_same = |&(&index, &group): &(&usize, &usize)| {
            (is_outage && self.groups[group].fault.class == class)
                || mark.is_some_and(|mark| self.lines[index].body().starts_with(mark))
        };
        nearby.find(is_same).map(|(_, &group)| group)
    }

    /// Returns the fault of the same test. A runner reports a test several times: with and without its file, and as the
    /// parent of a subtest.
    fn same_test(&self, rule: &'r Rule, name: &str) -> Option<usize> {
        let own = name_parts(name);
        let is_same = |&group: &usize| {
            let names = &self.groups[group].test_names;
            match names.iter().find(|(other, _)| std::ptr::eq(*other, rule)) {
                Some((_, other)) => other == name || is_subtest(other, name),
                None => names
                    .iter()
                    .map(|(_, other)| name_parts(other))
                    .any(|other| other.ends_with(&own) || own.ends_with(&other)),
            }
        };
        self.by_test.get(*own.last()?)?.iter().copied().find(is_same)
    }

    /// Records the block's spelling of its test's name for a fault, and indexes the fault under that name.
    fn add_test_name(&mut self, group: usize, block: &Block<'r>) {
        let Some(name) = &block.test else { return };
        self.groups[group].test_names.push((block.rule, name.clone()));
        let parents = name.match_indices('/').map(|(slash, _)| &name[..slash]);
        let last_words: HashSet<&str> =
            parents.chain([name.as_str()]).filter_map(|name| name_parts(name).pop()).collect();
        for word in last_words {
            self.by_test.entry(word.to_owned()).or_default().push(group);
        }
    }
}
