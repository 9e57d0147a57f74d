//! Sorts all errors of the failed steps into faults, each with its repeats and its consequences.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use whyred_model::{Class, Fault, Signature};

use super::block::{Block, MAX_TITLE_BYTES};
use super::failed_tests::{is_subtest, name_parts};
use super::finding::{Candidates, DIAGNOSTIC, Hit, LOUD, MAX_GAP, TELLING};
use super::layout::Layout;
use super::mask::{self, Mask};
use super::region::Region;
use super::restatement::{self, Vocabulary};
use super::study::Study;
use super::tally;
use super::transcript::Line;
use crate::rules::{Role, Rule};
use crate::wording::clipped;

/// One more fault then stands for all the others.
const MAX_FAULTS: usize = 2000;
/// The same holds for the lines that look like errors in one step, since each is masked and compared.
const MAX_ERRORS: usize = 20_000;
const MAX_MESSAGE_PARTS: usize = 20;

/// A step that prints this many ordinary lines after an error has gone on in spite of it.
const LINES_OF_SURVIVAL: usize = 20;
/// A line with a mere word of trouble, this close to a fault, is likely to be part of its explanation.
const LINES_OF_EXPLANATION: usize = 12;

/// The most lines between two errors in the report of one failed test.
const LINES_OF_REPORT: usize = 400;

/// The faults of one text.
#[derive(Default)]
pub(super) struct Faults {
    /// The main one first.
    pub(super) sure: Vec<Fault>,
    pub(super) doubtful: Vec<Doubt>,
}

/// A line that looks like an error, but may well be harmless. Only other runs of the job can tell.
pub(super) struct Doubt {
    pub(super) fault: Fault,
    /// The index of its line.
    pub(super) anchor: usize,
    /// It stands apart from the faults and from the tests, so a passing job would print it too if it were harmless.
    pub(super) stands_apart: bool,
}

/// One fault, while its lines are being collected.
struct Group<'r> {
    fault: Fault,
    /// The name of its test in the spelling of each rule that has reported it.
    test_names: Vec<(&'r Rule, String)>,
}

struct Sorter<'a, 'r> {
    study: &'a Study<'r>,
    lines: &'a [Line<'r>],
    mask: &'a Mask,
    groups: Vec<Group<'r>>,
    /// For the index of each line that belongs to a fault, the position of that fault.
    owners: BTreeMap<usize, usize>,
    /// By a fault's signature and its source file.
    by_message: HashMap<(Signature, &'a str), usize>,
    /// By the last word of a test's name.
    by_test: HashMap<String, Vec<usize>>,
    vocabulary: Vocabulary,
    doubtful: Vec<Doubt>,
    /// For each line, how many ordinary lines are before it.
    ordinary_before: Vec<usize>,
}

/// The faults of a text. The first is that of `main`, if there is a main fault.
pub(super) fn list<'r>(study: &Study<'r>, main: Option<&Block<'r>>, step: Option<&str>, mask: &Mask) -> Faults {
    let lines = &study.transcript.lines;
    let (groups, owners, by_message, by_test, doubtful) = Default::default();
    let vocabulary = Vocabulary::new(step.unwrap_or_default());
    let is_ordinary = |line: &Line<'_>| !line.is_blank() && matches!(line.role(), None | Some(Role::Noise));
    let mut ordinary_before = vec![0];
    lines.iter().for_each(|line| {
        ordinary_before.push(ordinary_before[ordinary_before.len() - 1] + usize::from(is_ordinary(line)))
    });
    let mut sorter =
        Sorter { study, lines, mask, groups, owners, by_message, by_test, vocabulary, doubtful, ordinary_before };
    let mut unowned = Vec::new();
    let unexamined = |title, lines| Fault { unexamined: true, ..Fault::new(title, study.transcript.source, lines) };
    if let Some(main) = main {
        sorter.add(main, step);
    }
    for region in &study.regions {
        let candidates = Candidates::new(lines, region);
        let layout = Layout::new(lines, region);
        let mut sorted: HashSet<usize> = HashSet::default();
        for hit in errors(&candidates, lines, region) {
            if sorter.groups.len() == MAX_FAULTS || sorted.len() == MAX_ERRORS {
                unowned.push(unexamined("more errors than can be examined".to_owned(), sorter.numbers(&region.lines)));
                break;
            }
            if !sorter.is_part_of_a_fault(hit) {
                sorter.sort(&candidates.block(hit), &layout, step);
                sorted.insert(hit.index);
            }
        }
        // What is left lies inside the block of a fault, or has only a weak word far from the step's end.
        let is_left =
            |hit: &&Hit<'r>| !sorted.contains(&hit.index) && !lines[hit.index].is_stock && !hit.rule.names_tests();
        for &hit in candidates.hits.iter().rev().filter(is_left).take(MAX_FAULTS) {
            let is_in_fault = sorter.owners.contains_key(&hit.index);
            if hit.rule.spec.priority >= LOUD || (!is_in_fault && hit.rule.is_about_errors()) {
                sorter.doubt(&candidates.block(hit), false, step);
            }
        }
        sorter.add_reports(region, step);
        unowned.extend(sorter.output_after_outage(region));
    }
    let unread = study.transcript.gaps().map(|[first, last]| {
        unexamined(format!("lines {first} to {last}, which are too many to examine"), [first, last])
    });
    let sure = sorter.groups.into_iter().map(|group| group.fault).chain(unowned).chain(unread).collect();
    Faults { sure, doubtful: sorter.doubtful }
}

/// The hits that could have named the failure had they been alone, the surest first.
fn errors<'r>(candidates: &Candidates<'_, 'r>, lines: &[Line<'r>], region: &Region) -> Vec<Hit<'r>> {
    let is_error =
        |hit: &&Hit<'r>| (hit.weight >= TELLING || hit.rule.spec.priority >= LOUD) && !lines[hit.index].is_stock;
    let mut errors: Vec<Hit<'r>> = candidates.hits.iter().filter(is_error).copied().collect();
    // Of several attempts, only the last one stopped the step.
    let last = errors.last().map_or(0, |hit| hit.index);
    let attempt = (region.lines.start..last).rfind(|&index| lines[index].role() == Some(Role::Retry));
    errors.retain(|hit| Some(hit.index) > attempt);
    // A subtest comes before its parent, which only fails because of it.
    let test =
        |hit: &Hit<'r>| hit.rule.names_tests().then(|| hit.rule.pattern.group(lines[hit.index].body(), "test"))?;
    let parents: HashSet<&str> = errors.iter().filter_map(|hit| Some(test(hit)?.rsplit_once('/')?.0)).collect();
    let is_parent = |hit: &Hit<'r>| test(hit).is_some_and(|name| parents.contains(name));
    errors.sort_by_cached_key(|hit| (hit.rule.spec.wraps || is_parent(hit), Reverse(hit.rule.spec.priority)));
    errors
}

impl<'a, 'r> Sorter<'a, 'r> {
    /// A compiler's or a test runner's report is a fault of its own, even inside the block of another.
    fn is_part_of_a_fault(&self, hit: Hit<'r>) -> bool {
        let is_report = matches!(hit.rule.spec.class, Class::Compile | Class::Link | Class::Lint | Class::Test);
        self.owners.contains_key(&hit.index) && !(is_report && hit.rule.spec.priority >= DIAGNOSTIC)
    }

    /// Adds a block to the fault that it belongs to, or else makes a fault of it, or else sets it aside as doubtful.
    fn sort(&mut self, block: &Block<'r>, layout: &Layout, step: Option<&str>) {
        let priority = block.rule.spec.priority;
        let is_tools_own = priority >= DIAGNOSTIC && block.rule.spec.class != Class::Crash;
        if let Some(group) = self.same_fault(block, is_tools_own, layout, step) {
            self.groups[group].test_names.extend(block.test.clone().map(|name| (block.rule, name)));
            self.index_test(group, block);
            return self.attach(group, block);
        } else if let Some(group) = self.cause_of_bare_test(block, layout) {
            self.groups[group].fault.test.clone_from(&block.test);
            self.groups[group].test_names.extend(block.test.clone().map(|name| (block.rule, name)));
            self.index_test(group, block);
            self.attach(group, block);
            return self.doubt(block, false, step);
        } else if is_tools_own || block.test.is_some() {
            return self.add(block, step);
        }
        let before = self.owners.range(layout.lines.start..block.anchor).next_back().map(|(&end, &group)| (end, group));
        let after = self.owners.range(block.anchor..layout.lines.end).next().map(|(&start, &group)| (start, group));
        if layout.test_run.contains(&block.anchor) {
            // What a test prints after its failure, and before the next result, is part of its report.
            let is_apart = |end: usize| {
                block.anchor - end > LINES_OF_REPORT || self.lines[end..block.anchor].iter().any(Line::is_passed_test)
            };
            if let Some((_, group)) = before.filter(|&(end, _)| end >= layout.test_run.start && !is_apart(end)) {
                self.claim(group, block.lines.clone());
            }
            return self.doubt(block, false, step);
        }
        let title = block.title(self.lines);
        let says_nothing_new =
            restatement::is_consequence(&title) || self.vocabulary.explains(&title, Some(block.rule));
        if let Some((_, group)) = before.or(after).filter(|_| says_nothing_new) {
            self.attach(group, block);
            return self.doubt(block, false, step);
        }
        let is_weak = priority < LOUD && !restatement::is_signed(self.lines[block.anchor].body());
        let is_near = |&(index, _): &(usize, usize)| index.abs_diff(block.anchor) <= LINES_OF_EXPLANATION;
        if let Some((_, group)) = before.filter(is_near).or(after.filter(is_near)).filter(|_| is_weak) {
            self.attach(group, block);
            return self.doubt(block, false, step);
        }
        let next_error = after.map_or(layout.lines.end, |(start, _)| start).max(block.lines.end);
        let went_on = self.ordinary_before[next_error] - self.ordinary_before[block.lines.end] >= LINES_OF_SURVIVAL;
        if self.lines[block.anchor].is_epilogue {
            self.doubt(block, false, step);
        } else if is_weak || (went_on && priority < DIAGNOSTIC) {
            self.doubt(block, true, step);
        } else {
            self.add(block, step);
        }
    }

    /// The fault that a block repeats, wraps or continues.
    fn same_fault(&self, block: &Block<'r>, is_tools_own: bool, layout: &Layout, step: Option<&str>) -> Option<usize> {
        let first_error_in = |lines: &Range<usize>| {
            let mut errors =
                self.owners.range(lines.clone()).filter(|(index, _)| self.lines[**index].fault_priority().is_some());
            errors.next().map(|(_, &group)| group)
        };
        let repeated = match &block.test {
            Some(name) => self.same_test(block.rule, name),
            None => self.by_message.get(&self.identity(block, step)).copied(),
        };
        let wrapped = || first_error_in(&block.lines).filter(|_| block.rule.spec.wraps || !is_tools_own);
        let chain =
            layout.exception_chains.iter().find(|chain| chain.contains(&block.anchor)).filter(|_| !is_tools_own);
        repeated.or_else(wrapped).or_else(|| first_error_in(chain?)).or_else(|| self.continued(block))
    }

    /// A runner may report a test by its name alone, close to the crash or the exception that ended it.
    fn cause_of_bare_test(&self, block: &Block<'r>, layout: &Layout) -> Option<usize> {
        let around =
            block.anchor.saturating_sub(LINES_OF_EXPLANATION).max(layout.lines.start)..block.lines.end + MAX_GAP;
        let mut groups = self.owners.range(around).map(|(_, &group)| group);
        let is_cause = |&group: &usize| {
            let fault = &self.groups[group].fault;
            fault.test.is_none() && matches!(fault.class, Class::Crash | Class::Dependency)
        };
        groups.find(is_cause).filter(|_| block.test.is_some() && block.detail().is_none())
    }

    fn doubt(&mut self, block: &Block<'r>, stands_apart: bool, step: Option<&str>) {
        if self.doubtful.len() < MAX_FAULTS {
            self.doubtful.push(Doubt { fault: self.fault(block, step), anchor: block.anchor, stands_apart });
        }
    }

    fn fault(&self, block: &Block<'r>, step: Option<&str>) -> Fault {
        Fault {
            signature: Some(block.signature(self.lines, step, self.mask)),
            class: block.rule.spec.class,
            test: block.test.clone(),
            ..Fault::new(block.title(self.lines), self.study.transcript.source, self.numbers(&block.lines))
        }
    }

    fn add(&mut self, block: &Block<'r>, step: Option<&str>) {
        let (group, identity, fault) = (self.groups.len(), self.identity(block, step), self.fault(block, step));
        self.vocabulary.learn(self.lines[block.lines.clone()].iter().map(Line::body), block.rule);
        self.groups
            .push(Group { fault, test_names: Vec::from_iter(block.test.clone().map(|name| (block.rule, name))) });
        self.by_message.insert(identity, group);
        self.index_test(group, block);
        self.attach(group, block);
        self.owners.insert(block.anchor, group);
    }

    /// Tools retry or ignore a network error. If the step's last error is one, and the step went on to print other
    /// things, then those may be why it failed.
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
        let later = (last + 1..region.lines.end).rfind(is_new).filter(|_| is_outage && region.has_failed)?;
        let title = format!("the step went on, and ended with: {}", clipped(self.lines[later].body(), MAX_TITLE_BYTES));
        let first = (last + 1..=later).find(is_new)?;
        let was_reported = self.lines[last..first].iter().any(|line| line.role() == Some(Role::Aftermath));
        (!was_reported).then(|| Fault::new(title, self.study.transcript.source, self.numbers(&(first..later + 1))))
    }

    /// Adds each line that reports a failure, as make does after the compiler, to the fault before it.
    fn add_reports(&mut self, region: &Region, step: Option<&str>) {
        for index in region.lines.clone().filter(|&index| self.lines[index].role() == Some(Role::Aftermath)) {
            if let Some((_, &group)) = self.owners.range(region.lines.start..=index).next_back() {
                self.add_message_lines(group, index..index + 1);
                self.claim(group, index..index + 1);
            }
            // A report that counts nothing may be all that is shown of another command's failure.
            let line = &self.lines[index];
            let has_room = self.doubtful.len() < MAX_FAULTS;
            if let Some(rule) = line.rule.filter(|_| has_room && !line.is_usual && tally::counts(line).is_empty()) {
                self.doubt(&Block::new(self.lines, &(index..index + 1), index, rule), false, step);
            }
        }
    }

    fn attach(&mut self, group: usize, block: &Block<'r>) {
        block.message(self.lines).into_iter().for_each(|lines| self.add_message_lines(group, lines));
        self.claim(group, block.lines.clone());
    }

    fn add_message_lines(&mut self, group: usize, lines: Range<usize>) {
        let [first, last] = self.numbers(&lines);
        let fault = &mut self.groups[group].fault;
        let is_known = fault.message_lines.iter().any(|&[start, end]| start <= first && last <= end);
        let has_room = fault.message_lines.len() < MAX_MESSAGE_PARTS;
        match fault.message_lines.last_mut() {
            _ if is_known => {}
            Some([_, end]) if *end + 1 == first => *end = last,
            _ if has_room => fault.message_lines.push([first, last]),
            _ => {}
        }
    }

    fn claim(&mut self, group: usize, lines: Range<usize>) {
        lines.for_each(|index| _ = self.owners.entry(index).or_insert(group));
    }

    fn numbers(&self, lines: &Range<usize>) -> [u64; 2] {
        [lines.start, lines.end - 1].map(|index| self.lines[index].number)
    }

    /// The same message in another source file is another fault, although it has the same signature.
    fn identity(&self, block: &Block<'r>, step: Option<&str>) -> (Signature, &'a str) {
        let file = mask::source_place(self.lines[block.anchor].body()).map_or("", |(file, _)| file);
        (block.signature(self.lines, step, self.mask), file)
    }

    /// One lost connection or full disk makes several tools complain in a row, and npm marks each line of one message
    /// as an error.
    fn continued(&self, block: &Block<'r>) -> Option<usize> {
        let class = block.rule.spec.class;
        let is_outage = matches!(class, Class::Network | Class::Auth | Class::Disk | Class::Memory);
        let mark = restatement::mark_of_each_line(self.lines[block.anchor].body());
        let mut nearby = self.owners.range(block.lines.start.saturating_sub(MAX_GAP)..block.lines.end + MAX_GAP);
        let is_same = |&(&index, &group): &(&usize, &usize)| {
            (is_outage && self.groups[group].fault.class == class)
                || mark.is_some_and(|mark| self.lines[index].body().starts_with(mark))
        };
        nearby.find(is_same).map(|(_, &group)| group)
    }

    /// A runner reports a test several times: with and without its file, and as its own parent.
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

    fn index_test(&mut self, group: usize, block: &Block<'r>) {
        let Some(name) = &block.test else { return };
        let parents = name.match_indices('/').map(|(slash, _)| &name[..slash]);
        let last_words: HashSet<&str> =
            parents.chain([name.as_str()]).filter_map(|name| name_parts(name).pop()).collect();
        last_words.into_iter().for_each(|word| self.by_test.entry(word.to_owned()).or_default().push(group));
    }
}
