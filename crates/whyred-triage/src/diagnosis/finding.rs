//! Weighs the lines of a failed step, and finds the one that tells.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::block::Block;
use super::failed_tests::MAX_TESTS;
use super::mask::Mask;
use super::region::Region;
use super::restatement::{is_stock_sentence, reports_exit};
use super::transcript::Line;
use crate::rules::{Role, Rule};

/// From this priority on, a rule knows a tool that lists all its findings before it stops.
pub(super) const DIAGNOSTIC: u8 = 70;
/// Below this priority, a rule knows a word and not a tool, so it cannot tell where the message ends.
pub(super) const GUESS: u8 = 52;
/// A guess this far from the step's end is likelier to be chatter.
pub(super) const MIN_WEIGHT: f32 = 12.0;
/// What a known kind of message weighs close to the end of its step.
const SURE: f32 = 54.0;
/// Below this weight a line is worth showing, but too doubtful to name the failure.
pub(super) const TELLING: f32 = 21.0;
/// For a guess such as `build failed`, which says that something is wrong but not what.
const BLAND_PENALTY: f32 = 8.0;
/// For a message after which tests went on passing, or the step was tried again.
const SURVIVED_PENALTY: f32 = 18.0;
/// For a line that is printed after any failure, whatever its cause.
const EPILOGUE_PENALTY: f32 = 26.0;
/// Lines of output between two blocks that tell of one fault.
pub(super) const MAX_GAP: usize = 4;
/// The most lines after and before a guess that are still taken for its paragraph.
pub(super) const MAX_CONTEXT: usize = 8;
const MAX_LEAD: usize = 3;
const MAX_CHAIN: usize = 2000;
const MAX_BLOCKS_TRIED: usize = 200;
/// A rule that applies no more often than this in a step is not describing its usual chatter.
const RARE: usize = 5;
/// From this priority on, a rule knows words that chatter avoids.
pub(super) const LOUD: u8 = 42;
const MAX_RIVALS: usize = 2;
/// How much less than the telling line a rival may weigh.
const SURE_MARGIN: f32 = 12.0;
const DOUBTFUL_MARGIN: f32 = 28.0;

pub(super) struct Finding<'r> {
    pub(super) weight: f32,
    pub(super) telling: Block<'r>,
    /// The best of what other rules found, which may be the real fault or a second one.
    pub(super) rivals: Vec<Block<'r>>,
    /// More of the telling block's kind, in the order of the log.
    pub(super) more: Vec<Block<'r>>,
}

/// A line that a rule takes for a fault.
#[derive(Clone, Copy)]
pub(super) struct Hit<'r> {
    pub(super) index: usize,
    pub(super) rule: &'r Rule,
    pub(super) weight: f32,
}

/// The lines of one failed step, and those of them that a rule takes for a fault.
pub(super) struct Candidates<'a, 'r> {
    lines: &'a [Line<'r>],
    region: &'a Region,
    /// In the order of the log.
    pub(super) hits: Vec<Hit<'r>>,
}

impl Finding<'_> {
    pub(super) fn is_telling(&self) -> bool {
        self.weight >= TELLING
    }

    /// Whether a tool has named its fault, so that nothing needs to be shown for safety's sake.
    pub(super) fn is_sure(&self) -> bool {
        self.telling.rule.spec.priority >= DIAGNOSTIC || self.weight >= SURE
    }

    /// Whether next to nothing was printed after it.
    pub(super) fn ends(&self, lines: &[Line<'_>], region: &Region) -> bool {
        let after = lines[self.telling.lines.end..region.lines.end].iter();
        after.filter(|line| line.is_output() || line.is_passed_test()).count() <= MAX_LEAD
    }
}

pub(super) fn find<'r>(lines: &[Line<'r>], region: &Region, mask: &Mask) -> Option<Finding<'r>> {
    let mut candidates = Candidates::new(lines, region);
    candidates.drop_empty_headings();
    let best = candidates.weightiest(|_| true);
    let is_weak = best.is_none_or(|best| best.weight < TELLING);
    if let Some(named) = last_resort(lines, region).filter(|_| is_weak) {
        return Some(named);
    }
    let best = best?;
    let kin = candidates.kin(best);
    // A tool's full report beats its summary, although that comes later.
    let fullest = kin.iter().map(|hit| hit.rule.spec.priority).max().filter(|_| is_diagnostic(&best));
    let priority = fullest.unwrap_or(best.rule.spec.priority);
    // Of several attempts, the last one's fault is what stopped the step.
    let attempt = (region.lines.start..best.index).rfind(|&index| lines[index].role() == Some(Role::Retry));
    let peers = kin.iter().copied().filter(|hit| hit.rule.spec.priority == priority);
    let attempt = attempt.filter(|&retry| peers.clone().any(|hit| hit.index > retry));
    let mut peers = peers.filter(|hit| Some(hit.index) > attempt);
    // Tests that run side by side fail in any order, so the name decides.
    let name = |hit: &Hit<'_>| hit.rule.pattern.group(lines[hit.index].body(), "test").map(|name| mask.name_key(name));
    let by_name =
        peers.clone().take(MAX_TESTS).filter(|hit| hit.rule.names_tests()).filter_map(|hit| Some((name(&hit)?, hit)));
    let by_name: Vec<(String, Hit<'r>)> = by_name.collect();
    // Go reports a test as failed if one of its subtests did.
    let parents: BTreeSet<&str> = by_name.iter().filter_map(|(name, _)| Some(name.rsplit_once('/')?.0)).collect();
    let leaves = by_name.iter().filter(|(name, _)| !parents.contains(name.as_str()));
    let telling = leaves.min_by_key(|(name, _)| name).map(|&(_, hit)| hit).or_else(|| peers.next())?;
    let mut finding =
        Finding { weight: best.weight, telling: candidates.block(telling), rivals: Vec::new(), more: Vec::new() };
    if !finding.is_telling() {
        return Some(finding);
    }
    let mut sorted = kin.clone();
    sorted.sort_by_key(|hit| Reverse(hit.rule.spec.priority.max(DIAGNOSTIC)));
    for hit in sorted.into_iter().take(MAX_BLOCKS_TRIED) {
        if !finding.more.iter().chain([&finding.telling]).any(|block| block.lines.contains(&hit.index)) {
            finding.more.push(candidates.block(hit));
        }
    }
    finding.rivals = candidates.rivals(&finding, &kin);
    Some(finding)
}

impl<'a, 'r> Candidates<'a, 'r> {
    pub(super) fn new(lines: &'a [Line<'r>], region: &'a Region) -> Self {
        Self { lines, region, hits: hits(lines, region) }
    }

    /// Drops the weightiest hits while they are headings that have lost their message, as a `Traceback` line has
    /// when other output lands below it. The message then stands for itself.
    fn drop_empty_headings(&mut self) {
        for _ in 0..MAX_BLOCKS_TRIED {
            let Some(best) = self.weightiest(|_| true).filter(|best| !is_diagnostic(best)) else { return };
            let has_message_below = |hit: &Hit<'r>| hit.index > best.index && hit.rule.spec.priority >= LOUD;
            if !self.block(best).is_silent(self.lines) || !self.hits.iter().any(has_message_below) {
                return;
            }
            self.hits.retain(|hit| hit.index != best.index);
        }
    }

    /// The last of equals.
    fn weightiest(&self, is_wanted: impl Fn(&Hit<'r>) -> bool) -> Option<Hit<'r>> {
        let wanted = self.hits.iter().copied().filter(|hit| hit.weight >= MIN_WEIGHT && is_wanted(hit));
        wanted.max_by(|one, other| one.weight.total_cmp(&other.weight))
    }

    /// All that the same tool reports; or, where no tool is known, the unbroken chain of hits around this one,
    /// and then the few others of its rule.
    fn kin(&self, best: Hit<'r>) -> Vec<Hit<'r>> {
        let hits = &self.hits;
        if is_diagnostic(&best) {
            let is_same_kind = |hit: &Hit<'r>| {
                std::ptr::eq(hit.rule, best.rule)
                    || (hit.rule.tool() == best.rule.tool() && hit.rule.spec.class == best.rule.spec.class)
            };
            return hits.iter().copied().filter(is_same_kind).collect();
        }
        let own = self.chain(hits.partition_point(|hit| hit.index < best.index));
        let twins: Vec<usize> = (0..hits.len()).filter(|&other| std::ptr::eq(hits[other].rule, best.rule)).collect();
        let stands_out = best.rule.spec.priority >= LOUD && twins.len() <= RARE;
        // A script that marks a part as failed, and goes on, does so right after that part's own complaint.
        let with_lead = |twin: usize| match self.lines[hits[twin].index].is_marked {
            true => *self.chain(twin).start()..=twin,
            false => twin..=twin,
        };
        let others: BTreeSet<usize> =
            twins.into_iter().filter(|twin| stands_out && !own.contains(twin)).flat_map(with_lead).collect();
        let others = others.into_iter().filter(|other| !own.contains(other));
        own.clone().chain(others).map(|position| hits[position]).collect()
    }

    /// The positions of the hits that follow each other closely around this one.
    fn chain(&self, position: usize) -> RangeInclusive<usize> {
        let hits = &self.hits;
        let are_close = |earlier: usize| hits[earlier + 1].index < self.block(hits[earlier]).lines.end + MAX_GAP;
        let first = (0..position).rev().take(MAX_CHAIN).take_while(|&earlier| are_close(earlier)).last();
        let last = (position + 1..hits.len()).take(MAX_CHAIN).take_while(|&later| are_close(later - 1)).last();
        first.unwrap_or(position)..=last.unwrap_or(position)
    }

    fn rivals(&self, finding: &Finding<'r>, kin: &[Hit<'r>]) -> Vec<Block<'r>> {
        let mut taken: BTreeSet<usize> = kin.iter().map(|hit| hit.index).collect();
        taken.extend(finding.more.iter().chain([&finding.telling]).flat_map(|block| block.lines.clone()));
        let margin = if finding.weight >= f32::from(DIAGNOSTIC) { SURE_MARGIN } else { DOUBTFUL_MARGIN };
        let mut rivals: Vec<Block<'r>> = Vec::new();
        while rivals.len() < MAX_RIVALS {
            let is_rival = |hit: &Hit<'r>| {
                hit.weight + margin >= finding.weight
                    && !taken.contains(&hit.index)
                    && !rivals.iter().any(|rival| std::ptr::eq(rival.rule, hit.rule))
            };
            let Some(best) = self.weightiest(is_rival) else { break };
            let kin = self.kin(best);
            let first = kin.iter().find(|hit| std::ptr::eq(hit.rule, best.rule) && !taken.contains(&hit.index));
            let first = first.unwrap_or(&best);
            let block =
                Block::new(self.lines, &self.region.lines, first.index, first.rule).complete_message(self.lines);
            taken.extend(kin.iter().map(|hit| hit.index).chain(block.lines.clone()));
            rivals.push(block);
        }
        rivals
    }

    pub(super) fn block(&self, hit: Hit<'r>) -> Block<'r> {
        let mut block = Block::new(self.lines, &self.region.lines, hit.index, hit.rule);
        if hit.rule.spec.priority < GUESS {
            // With no rule to say where the message starts and ends, it takes in the rest of its paragraph.
            let is_plain = |&index: &usize| self.lines[index].is_output() && self.lines[index].rule.is_none();
            // A heading also takes in lines that have a mere word of trouble.
            let is_heading = self.lines[hit.index].body().ends_with(':');
            let is_below_heading = |index: usize| {
                is_heading && self.lines[index].is_output() && self.lines[index].fault_priority() < Some(LOUD)
            };
            let following = (block.lines.end..self.region.lines.end)
                .take_while(|index| is_plain(index) || is_below_heading(*index))
                .take(MAX_CONTEXT + 1)
                .count();
            let preceding =
                (self.region.lines.start..block.lines.start).rev().take_while(is_plain).take(MAX_LEAD + 1).count();
            // A longer run is output that went on regardless.
            block.lines.end += if following <= MAX_CONTEXT { following } else { 0 };
            block.lines.start -= if preceding <= MAX_LEAD || is_bland(&self.lines[hit.index]) { preceding } else { 0 };
        }
        let mut block = block.complete_message(self.lines);
        let guess = Some(self.lines[hit.index].body()).filter(|_| hit.rule.spec.priority < GUESS);
        if guess.is_some_and(reports_exit) {
            block.add_cause_from_above(self.lines, &self.region.lines);
        } else if guess.is_some_and(is_stock_sentence) {
            block.add_neighbour(self.lines);
        }
        block
    }
}

pub(super) fn is_bland(line: &Line<'_>) -> bool {
    let words: Vec<&str> =
        line.body().split_whitespace().filter(|word| word.contains(char::is_alphabetic)).take(6).collect();
    let only_says_so = words.last().is_some_and(|word| word.to_lowercase().starts_with("fail"));
    line.rule.is_some_and(|rule| rule.spec.priority < GUESS) && words.len() <= if only_says_so { 5 } else { 1 }
}

fn is_diagnostic(hit: &Hit<'_>) -> bool {
    hit.rule.spec.priority >= DIAGNOSTIC
}

/// An aftermath that names the command that failed is more than an exit code.
fn last_resort<'r>(lines: &[Line<'r>], region: &Region) -> Option<Finding<'r>> {
    let is_named = |rule: &&Rule| rule.spec.role == Role::Aftermath && rule.spec.title.is_some();
    let named = |index: usize| Some((index, lines[index].rule.filter(is_named).filter(|_| !lines[index].is_usual)?));
    let (index, rule) = region.lines.clone().find_map(named)?;
    let mut block = Block::new(lines, &region.lines, index, rule);
    let before = (region.lines.start..index).rev().take_while(|&index| lines[index].is_output()).take(MAX_CONTEXT);
    block.lines.start = before.last().unwrap_or(index);
    if rule.spec.wraps {
        block.add_cause(lines, block.lines.start..index);
    }
    Some(Finding { weight: TELLING, telling: block, rivals: Vec::new(), more: Vec::new() })
}

fn hits<'r>(lines: &[Line<'r>], region: &Region) -> Vec<Hit<'r>> {
    let output = region.lines.clone().rev().filter(|&index| lines[index].is_output());
    let found: Vec<_> =
        output.enumerate().filter_map(|(distance, index)| Some((distance, index, lines[index].rule?))).collect();
    let mut counts: HashMap<&str, usize> = HashMap::default();
    found.iter().for_each(|(.., rule)| *counts.entry(&rule.spec.name).or_default() += 1);
    let went_on =
        region.lines.clone().rfind(|&index| lines[index].is_passed_test() || lines[index].role() == Some(Role::Retry));
    // What stops a step is mostly near its end. That counts for less if the rule knows the tool, or rarely applies.
    let hit = |(distance, index, rule): (usize, usize, &'r Rule)| {
        let priority = rule.spec.priority;
        let stands_out = priority >= DIAGNOSTIC || (priority >= LOUD && counts[rule.spec.name.as_str()] <= RARE);
        let decay = if stands_out { 6.0 } else { 10.0 } * (1.0 + distance as f32 / 5.0).log10();
        let penalty = if is_bland(&lines[index]) { BLAND_PENALTY } else { 0.0 }
            + if (GUESS..DIAGNOSTIC).contains(&priority) && Some(index) < went_on { SURVIVED_PENALTY } else { 0.0 }
            + if lines[index].is_epilogue || lines[index].is_stock { EPILOGUE_PENALTY } else { 0.0 };
        Hit { index, rule, weight: f32::from(priority) - decay - penalty }
    };
    found.into_iter().rev().map(hit).collect()
}
