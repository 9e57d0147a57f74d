//! Scores the error lines of a failed step, and picks the primary error, which names the failure.
//!
//! A line's score is its rule's priority, less a decay with its distance from the step's end, less any penalties.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::block::{Block, MAX_CONTEXT};
use super::failed_tests::MAX_TESTS;
use super::line::{Line, is_vague};
use super::mask::Mask;
use super::region::Region;
use super::secondary_errors::{is_generic_message, reports_exit};
use crate::rules::priority::{DIAGNOSTIC, KNOWN_MESSAGE, STRONG_KEYWORD};
use crate::rules::{Role, Rule};

/// A hit with a lower score is probably ordinary output, and is never a finding.
pub(super) const MIN_SCORE: f32 = 12.0;
/// A hit with a lower score is worth quoting, but too uncertain to name the failure.
pub(super) const SIGNIFICANT_SCORE: f32 = 21.0;
/// From this score on, a finding is certain. A known kind of message reaches it close to the end of its step.
const CERTAIN_SCORE: f32 = 54.0;
/// The penalty for a line such as `build failed`, which says that something is wrong but not what.
const VAGUE_PENALTY: f32 = 8.0;
/// The penalty for a message after which tests went on passing, or the step was retried.
const SURVIVED_PENALTY: f32 = 18.0;
/// The penalty for a line that is printed after any failure, whatever its cause.
const POST_FAILURE_PENALTY: f32 = 26.0;
/// Two blocks can report the same fault only if they are fewer than this many lines apart.
pub(super) const MAX_GAP: usize = 4;
/// The most lines before a keyword match that count as its paragraph.
const MAX_LEAD: usize = 3;
/// The most hits by which a chain of neighbouring hits extends in each direction.
const MAX_CHAIN: usize = 2000;
/// Bounds the blocks that are built for a step that is full of errors.
const MAX_BLOCKS_TRIED: usize = 200;
/// A rule that matches at most this many lines of a step is not just matching the step's routine output.
const MAX_RARE_HITS: usize = 5;
const MAX_ALTERNATIVES: usize = 2;
/// How far an alternative may score below a primary error that scores as high as a tool's diagnostic.
const NARROW_MARGIN: f32 = 12.0;
/// How far an alternative may score below any other primary error.
const WIDE_MARGIN: f32 = 28.0;

/// The errors that best explain one failed step.
pub(super) struct Finding<'r> {
    /// The score of the step's best hit.
    pub(super) score: f32,
    /// The error that names the failure, if the score is significant.
    pub(super) primary: Block<'r>,
    /// The best errors that other rules found, each of which may be the real fault or a second one.
    pub(super) alternatives: Vec<Block<'r>>,
    /// Further errors of the same kind as the primary one.
    pub(super) similar: Vec<Block<'r>>,
}

/// A line that a `fault` rule matched, with its score.
#[derive(Clone, Copy)]
pub(super) struct Hit<'r> {
    pub(super) index: usize,
    pub(super) rule: &'r Rule,
    pub(super) score: f32,
}

/// The lines of one failed step, with the hits among them.
pub(super) struct Candidates<'a, 'r> {
    lines: &'a [Line<'r>],
    region: &'a Region,
    /// The hits in the order of the log.
    pub(super) hits: Vec<Hit<'r>>,
}

impl Finding<'_> {
    /// Returns true if the primary error scores high enough to name the failure.
    pub(super) fn is_significant(&self) -> bool {
        self.score >= SIGNIFICANT_SCORE
    }

    /// Returns true if a tool has clearly named its fault, so that the excerpt needs no further context.
    pub(super) fn is_certain(&self) -> bool {
        self.primary.rule.spec.priority >= DIAGNOSTIC || self.score >= CERTAIN_SCORE
    }

    /// Returns true if the step printed almost nothing after the primary error.
    pub(super) fn ends_step(&self, lines: &[Line<'_>], region: &Region) -> bool {
        let after = lines[self.primary.lines.end..region.lines.end].iter();
        after.filter(|line| line.is_output() || line.is_passed_test()).count() <= MAX_LEAD
    }
}

/// Finds the primary error of a failed step, with its alternatives. Returns `None` if no line looks like an error.
pub(super) fn find<'r>(lines: &[Line<'r>], region: &Region, mask: &Mask) -> Option<Finding<'r>> {
    let mut candidates = Candidates::new(lines, region);
    candidates.drop_empty_headings();
    let best = candidates.best_hit(|_| true);
    let is_weak = best.is_none_or(|best| best.score < SIGNIFICANT_SCORE);
    if is_weak && let Some(named) = last_resort(lines, region) {
        return Some(named);
    }
    let best = best?;
    let related = candidates.related_hits(best);
    let primary = candidates.block(choose_primary(lines, region, best, &related, mask)?);
    let mut finding = Finding { score: best.score, primary, alternatives: Vec::new(), similar: Vec::new() };
    if !finding.is_significant() {
        return Some(finding);
    }
    // Diagnostics come first, by priority. All other hits tie, and keep their order.
    let mut sorted = related.clone();
    sorted.sort_by_key(|hit| Reverse(hit.rule.spec.priority.max(DIAGNOSTIC)));
    for hit in sorted.into_iter().take(MAX_BLOCKS_TRIED) {
        if !finding.similar.iter().chain([&finding.primary]).any(|block| block.lines.contains(&hit.index)) {
            finding.similar.push(candidates.block(hit));
        }
    }
    finding.alternatives = candidates.alternatives(&finding, &related);
    Some(finding)
}

/// Chooses which of the hits `related` to the `best` one names the failure, so that every run chooses the same one.
fn choose_primary<'r>(
    lines: &[Line<'r>],
    region: &Region,
    best: Hit<'r>,
    related: &[Hit<'r>],
    mask: &Mask,
) -> Option<Hit<'r>> {
    // A tool's full report beats its summary, although the summary comes later.
    let priority = if is_diagnostic(&best) {
        related.iter().map(|hit| hit.rule.spec.priority).max()?
    } else {
        best.rule.spec.priority
    };
    let mut peers: Vec<Hit<'r>> = related.iter().copied().filter(|hit| hit.rule.spec.priority == priority).collect();

    // Of several attempts, the last one's fault is what stopped the step.
    let last_retry = (region.lines.start..best.index).rfind(|&index| lines[index].role() == Some(Role::Retry));
    if let Some(retry) = last_retry
        && peers.iter().any(|hit| hit.index > retry)
    {
        peers.retain(|hit| hit.index > retry);
    }

    // Parallel tests fail in any order, so the first by name is chosen.
    let mut tests: Vec<(String, Hit<'r>)> = Vec::new();
    for &hit in peers.iter().take(MAX_TESTS).filter(|hit| hit.rule.names_tests()) {
        if let Some(name) = hit.rule.pattern.group(lines[hit.index].body(), "test") {
            tests.push((mask.name_key(name), hit));
        }
    }
    // Go reports a test as failed if one of its subtests did.
    let parents: BTreeSet<&str> = tests.iter().filter_map(|(name, _)| Some(name.rsplit_once('/')?.0)).collect();
    let leaves = tests.iter().filter(|(name, _)| !parents.contains(name.as_str()));
    match leaves.min_by_key(|(name, _)| name) {
        Some(&(_, hit)) => Some(hit),
        None => peers.first().copied(),
    }
}

impl<'a, 'r> Candidates<'a, 'r> {
    /// Collects and scores the hits in `region`.
    pub(super) fn new(lines: &'a [Line<'r>], region: &'a Region) -> Self {
        Self { lines, region, hits: hits(lines, region) }
    }

    /// Drops the best hit while it is a heading that has lost its message, as a `Traceback` line has when other output
    /// is interleaved below it. The message then counts on its own.
    fn drop_empty_headings(&mut self) {
        for _ in 0..MAX_BLOCKS_TRIED {
            let Some(best) = self.best_hit(|_| true).filter(|best| !is_diagnostic(best)) else { return };
            let has_message_below = |hit: &Hit<'r>| hit.index > best.index && hit.rule.spec.priority >= STRONG_KEYWORD;
            if !self.block(best).lacks_message(self.lines) || !self.hits.iter().any(has_message_below) {
                return;
            }
            self.hits.retain(|hit| hit.index != best.index);
        }
    }

    /// Returns the wanted hit with the highest score. The last one wins a tie.
    fn best_hit(&self, is_wanted: impl Fn(&Hit<'r>) -> bool) -> Option<Hit<'r>> {
        let wanted = self.hits.iter().copied().filter(|hit| hit.score >= MIN_SCORE && is_wanted(hit));
        wanted.max_by(|one, other| one.score.total_cmp(&other.score))
    }

    /// Returns the hits that belong with `best`. For a tool's diagnostic, these are all of that tool's hits of the same
    /// class. For other rules, they are the chain of hits around `best`, and then the rule's other hits if those are
    /// few.
    fn related_hits(&self, best: Hit<'r>) -> Vec<Hit<'r>> {
        let hits = &self.hits;
        if is_diagnostic(&best) {
            let is_same_kind = |hit: &Hit<'r>| {
                std::ptr::eq(hit.rule, best.rule)
                    || (hit.rule.tool() == best.rule.tool() && hit.rule.spec.class == best.rule.spec.class)
            };
            return hits.iter().copied().filter(is_same_kind).collect();
        }
        let own = self.chain(hits.partition_point(|hit| hit.index < best.index));
        let same_rule: Vec<usize> =
            (0..hits.len()).filter(|&other| std::ptr::eq(hits[other].rule, best.rule)).collect();
        let stands_out = best.rule.spec.priority >= STRONG_KEYWORD && same_rule.len() <= MAX_RARE_HITS;
        let mut others = BTreeSet::new();
        if stands_out {
            for position in same_rule.into_iter().filter(|position| !own.contains(position)) {
                // A script that marks a part as failed, and goes on, does so right after that part's own error.
                let is_marked = self.lines[hits[position].index].is_marked;
                let first = if is_marked { *self.chain(position).start() } else { position };
                others.extend((first..=position).filter(|other| !own.contains(other)));
            }
        }
        own.chain(others).map(|position| hits[position]).collect()
    }

    /// Returns the positions in `hits` of the run of closely spaced hits around the one at `position`.
    fn chain(&self, position: usize) -> RangeInclusive<usize> {
        let hits = &self.hits;
        let are_close = |earlier: usize| hits[earlier + 1].index < self.block(hits[earlier]).lines.end + MAX_GAP;
        let first = (0..position).rev().take(MAX_CHAIN).take_while(|&earlier| are_close(earlier)).last();
        let last = (position + 1..hits.len()).take(MAX_CHAIN).take_while(|&later| are_close(later - 1)).last();
        first.unwrap_or(position)..=last.unwrap_or(position)
    }

    /// Returns the blocks of other errors that score almost as high as the finding, at most one for each rule.
    fn alternatives(&self, finding: &Finding<'r>, related: &[Hit<'r>]) -> Vec<Block<'r>> {
        let mut taken: BTreeSet<usize> = related.iter().map(|hit| hit.index).collect();
        taken.extend(finding.similar.iter().chain([&finding.primary]).flat_map(|block| block.lines.clone()));
        let margin = if finding.score >= f32::from(DIAGNOSTIC) { NARROW_MARGIN } else { WIDE_MARGIN };
        let mut alternatives: Vec<Block<'r>> = Vec::new();
        while alternatives.len() < MAX_ALTERNATIVES {
            let is_alternative = |hit: &Hit<'r>| {
                hit.score + margin >= finding.score
                    && !taken.contains(&hit.index)
                    && !alternatives.iter().any(|alternative| std::ptr::eq(alternative.rule, hit.rule))
            };
            let Some(best) = self.best_hit(is_alternative) else { break };
            let related = self.related_hits(best);
            let first = related.iter().find(|hit| std::ptr::eq(hit.rule, best.rule) && !taken.contains(&hit.index));
            let first = first.unwrap_or(&best);
            let block =
                Block::new(self.lines, &self.region.lines, first.index, first.rule).complete_message(self.lines);
            taken.extend(related.iter().map(|hit| hit.index).chain(block.lines.clone()));
            alternatives.push(block);
        }
        alternatives
    }

    /// Expands a hit into its block. A keyword match also takes in its paragraph, and its detail from nearby lines.
    pub(super) fn block(&self, hit: Hit<'r>) -> Block<'r> {
        let mut block = Block::new(self.lines, &self.region.lines, hit.index, hit.rule);
        if hit.rule.spec.priority < KNOWN_MESSAGE {
            // The rule does not say where the message starts and ends, so the block takes in the rest of its paragraph.
            let is_plain = |&index: &usize| self.lines[index].is_output() && self.lines[index].rule.is_none();
            // A heading also takes in lines that have only a weak error keyword.
            let is_heading = self.lines[hit.index].body().ends_with(':');
            let is_below_heading = |index: usize| {
                is_heading && self.lines[index].is_output() && self.lines[index].fault_priority() < Some(STRONG_KEYWORD)
            };
            let following = (block.lines.end..self.region.lines.end)
                .take_while(|index| is_plain(index) || is_below_heading(*index))
                .take(MAX_CONTEXT + 1)
                .count();
            let preceding =
                (self.region.lines.start..block.lines.start).rev().take_while(is_plain).take(MAX_LEAD + 1).count();
            // A longer run is output that went on regardless.
            if following <= MAX_CONTEXT {
                block.lines.end += following;
            }
            if preceding <= MAX_LEAD || is_vague(&self.lines[hit.index]) {
                block.lines.start -= preceding;
            }
        }
        let mut block = block.complete_message(self.lines);
        if hit.rule.spec.priority < KNOWN_MESSAGE {
            let message = self.lines[hit.index].body();
            if reports_exit(message) {
                block.add_cause_from_above(self.lines, &self.region.lines);
            } else if is_generic_message(message) {
                block.add_detail_from_neighbour(self.lines);
            }
        }
        block
    }
}

fn is_diagnostic(hit: &Hit<'_>) -> bool {
    hit.rule.spec.priority >= DIAGNOSTIC
}

/// Builds a finding from the first `aftermath` line that names the failed command, which says more than an exit code.
fn last_resort<'r>(lines: &[Line<'r>], region: &Region) -> Option<Finding<'r>> {
    let names_command = |line: &Line<'_>| {
        !line.is_in_baseline
            && line.rule.is_some_and(|rule| rule.spec.role == Role::Aftermath && rule.spec.title.is_some())
    };
    let index = region.lines.clone().find(|&index| names_command(&lines[index]))?;
    let rule = lines[index].rule?;
    let mut block = Block::new(lines, &region.lines, index, rule);
    let before = (region.lines.start..index).rev().take_while(|&index| lines[index].is_output()).take(MAX_CONTEXT);
    block.lines.start = before.last().unwrap_or(index);
    if rule.spec.wraps {
        block.add_cause(lines, block.lines.start..index);
    }
    Some(Finding { score: SIGNIFICANT_SCORE, primary: block, alternatives: Vec::new(), similar: Vec::new() })
}

/// Scores each line of output in `region` that a `fault` rule matched.
fn hits<'r>(lines: &[Line<'r>], region: &Region) -> Vec<Hit<'r>> {
    let output = region.lines.clone().rev().filter(|&index| lines[index].is_output());
    let found: Vec<_> =
        output.enumerate().filter_map(|(distance, index)| Some((distance, index, lines[index].rule?))).collect();
    let mut counts: HashMap<&str, usize> = HashMap::default();
    for (_, _, rule) in &found {
        *counts.entry(&rule.spec.name).or_default() += 1;
    }
    let went_on =
        region.lines.clone().rfind(|&index| lines[index].is_passed_test() || lines[index].role() == Some(Role::Retry));
    // What stops a step is mostly near its end. That counts for less if the rule knows the tool, or rarely applies.
    let hit = |(distance, index, rule): (usize, usize, &'r Rule)| {
        let priority = rule.spec.priority;
        let stands_out =
            priority >= DIAGNOSTIC || (priority >= STRONG_KEYWORD && counts[rule.spec.name.as_str()] <= MAX_RARE_HITS);
        let decay = if stands_out { 6.0 } else { 10.0 } * (1.0 + distance as f32 / 5.0).log10();
        let line = &lines[index];
        let mut penalty = 0.0;
        if is_vague(line) {
            penalty += VAGUE_PENALTY;
        }
        if (KNOWN_MESSAGE..DIAGNOSTIC).contains(&priority) && went_on.is_some_and(|later| index < later) {
            penalty += SURVIVED_PENALTY;
        }
        if line.is_post_failure || line.is_boilerplate {
            penalty += POST_FAILURE_PENALTY;
        }
        Hit { index, rule, score: f32::from(priority) - decay - penalty }
    };
    found.into_iter().rev().map(hit).collect()
}
