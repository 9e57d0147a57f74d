//! Weighs the lines of a failed step, and picks the blocks to quote.

use std::collections::BTreeSet;

use super::block::Block;
use super::mask::Mask;
use super::region::Region;
use super::transcript::Line;
use crate::rules::{Role, Rule};

pub(super) const MAX_LINES: usize = 30;
/// From this priority on, a rule knows a tool that lists all its findings before it stops.
pub(super) const DIAGNOSTIC: u8 = 70;
/// Below this priority, a rule knows a word and not a tool, so it cannot tell where the message ends.
const GUESS: u8 = 52;
/// A guess this far from the step's end is likelier to be chatter.
const MIN_WEIGHT: f32 = 12.0;
/// Lines of output between two blocks that tell of one fault.
const MAX_GAP: usize = 4;
const MAX_CONTEXT: usize = 8;
const MAX_BLOCKS_TRIED: usize = 200;

pub(super) struct Finding<'r> {
    pub(super) weight: f32,
    /// The telling block, then the others in the order of the log.
    pub(super) blocks: Vec<Block<'r>>,
}

#[derive(Clone, Copy)]
struct Hit<'r> {
    index: usize,
    rule: &'r Rule,
    /// Lines of output between it and the end of the step.
    distance: usize,
}

impl Hit<'_> {
    /// What stops a step is mostly near its end, and the less a rule knows, the more that counts.
    fn weight(&self) -> f32 {
        let priority = self.rule.spec.priority;
        let slope = if priority >= DIAGNOSTIC { 5.0 } else { 10.0 };
        f32::from(priority) - slope * (1.0 + self.distance as f32 / 5.0).log10()
    }
}

pub(super) fn find<'r>(lines: &[Line<'r>], region: &Region, mask: &Mask) -> Option<Finding<'r>> {
    let hits = hits(lines, region);
    let best = (0..hits.len()).max_by(|&one, &other| hits[one].weight().total_cmp(&hits[other].weight()));
    let Some(best) = best.filter(|&best| hits[best].weight() >= MIN_WEIGHT) else { return last_resort(lines, region) };
    let (weight, rule) = (hits[best].weight(), hits[best].rule);
    let block = |hit: &Hit<'r>| Block::new(lines, &region.lines, hit.index, hit.rule);
    let chosen: Vec<&Hit<'r>> = if rule.spec.priority >= DIAGNOSTIC {
        hits.iter()
            .filter(|hit| hit.rule.tool() == rule.tool() && hit.rule.spec.priority == rule.spec.priority)
            .collect()
    } else {
        neighbours(&hits, best, |hit| block(hit).lines.len())
    };
    let mut telling = *chosen.iter().find(|hit| hit.rule.spec.priority == rule.spec.priority)?;
    if rule.names_tests() {
        // Tests that run side by side fail in any order, so the name decides.
        let name =
            |hit: &&Hit<'_>| hit.rule.pattern.group(lines[hit.index].body(), "test").map(|name| mask.name_key(name));
        let named = chosen.iter().filter_map(|hit| Some((name(hit)?, *hit)));
        telling = named.min_by(|one, other| one.0.cmp(&other.0)).map_or(telling, |(_, hit)| hit);
    }
    let mut blocks = vec![block(telling)];
    for hit in chosen.into_iter().take(MAX_BLOCKS_TRIED) {
        if !blocks.iter().any(|block| block.lines.contains(&hit.index)) {
            blocks.push(block(hit));
        }
    }
    if rule.spec.priority < GUESS {
        add_context(lines, region, &mut blocks);
    }
    Some(Finding { weight, blocks })
}

/// An aftermath that names the command that failed is more than an exit code.
fn last_resort<'r>(lines: &[Line<'r>], region: &Region) -> Option<Finding<'r>> {
    let is_named = |rule: &&Rule| rule.spec.role == Role::Aftermath && rule.spec.title.is_some();
    let named = |index: usize| Some((index, lines[index].rule.filter(is_named).filter(|_| !lines[index].is_usual)?));
    let (index, rule) = region.lines.clone().find_map(named)?;
    let mut block = Block::new(lines, &region.lines, index, rule);
    let before = (region.lines.start..index).rev().take_while(|&index| lines[index].is_output()).take(MAX_CONTEXT);
    block.lines.start = before.last().unwrap_or(index);
    Some(Finding { weight: MIN_WEIGHT, blocks: vec![block] })
}

fn hits<'r>(lines: &[Line<'r>], region: &Region) -> Vec<Hit<'r>> {
    let output = region.lines.clone().rev().filter(|&index| lines[index].is_output());
    let mut hits: Vec<Hit<'r>> = output
        .enumerate()
        .filter_map(|(distance, index)| Some(Hit { index, rule: lines[index].rule?, distance }))
        .collect();
    hits.reverse();
    hits
}

/// The unbroken chain of hits around `best`. `length` gives the lines of a hit's block.
fn neighbours<'h, 'r>(hits: &'h [Hit<'r>], best: usize, length: impl Fn(&Hit<'r>) -> usize) -> Vec<&'h Hit<'r>> {
    let are_close = |earlier: usize| {
        let gap = hits[earlier + 1].index - hits[earlier].index;
        gap <= MAX_GAP || gap < length(&hits[earlier]) + MAX_GAP
    };
    let first = (0..best).rev().take_while(|&earlier| are_close(earlier)).last().unwrap_or(best);
    let last = (best + 1..hits.len()).take_while(|&later| are_close(later - 1)).last().unwrap_or(best);
    hits[first..=last].iter().collect()
}

/// With no rule to say where a message ends, it takes in the rest of its paragraph.
fn add_context(lines: &[Line<'_>], region: &Region, blocks: &mut [Block<'_>]) {
    let starts: Vec<usize> = blocks.iter().map(|block| block.lines.start).collect();
    for block in blocks {
        let is_free = |index: &usize| lines[*index].is_output() && !starts.contains(index);
        let following = (block.lines.end..region.lines.end).take_while(is_free).take(MAX_CONTEXT + 1).count();
        // A longer run is output that went on regardless.
        if following <= MAX_CONTEXT {
            block.lines.end += following;
        }
    }
}

/// Adds whole blocks while they fit, and gives those that it took.
pub(super) fn quote<'b, 'r>(
    lines: &[Line<'_>],
    blocks: impl IntoIterator<Item = &'b Block<'r>>,
    limit: usize,
    quoted: &mut BTreeSet<usize>,
) -> Vec<&'b Block<'r>> {
    let mut taken = Vec::new();
    for block in blocks {
        let own = block.quoted(lines, if taken.is_empty() { limit } else { MAX_LINES / 2 });
        let is_quoted = |&index: &usize| quoted.iter().any(|&other| lines[other].body() == lines[index].body());
        if quoted.len() + own.len() <= limit && !own.iter().all(is_quoted) {
            quoted.extend(own);
            taken.push(block);
        }
    }
    taken
}

/// The last few lines of output, for a step in which no rule finds anything.
pub(super) fn tail(lines: &[Line<'_>], region: &Region) -> Vec<usize> {
    let is_shown = |&index: &usize| lines[index].is_output();
    let mut tail: Vec<usize> = region.lines.clone().rev().filter(is_shown).take(MAX_CONTEXT).collect();
    // Whatever was printed before the last command began is another command's.
    let last = tail.first().copied().unwrap_or(region.lines.start);
    let is_break = |&index: &usize| !lines[index].is_blank() && !lines[index].is_output();
    let start = (region.lines.start..last).rfind(is_break).unwrap_or_default();
    tail.retain(|&index| index >= start);
    tail.extend((last..region.lines.end).find(|&index| lines[index].role() == Some(Role::Aftermath)));
    tail
}
