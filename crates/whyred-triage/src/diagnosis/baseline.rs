//! Marks the lines that passing jobs print too. Those jobs are the baseline, and their lines show no fault.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use quick_cache::Weighter;
use whyred_model::{Class, Digest, Job};

use super::line::{self, Line};
use super::mask::Mask;
use super::parsed_log::{self, ParsedLog};
use crate::LogText;
use crate::prefix::{self, Prefix};
use crate::rules::Role;
use crate::rules::priority::{DIAGNOSTIC, KNOWN_MESSAGE};

/// The cache of line templates is cleared when it has this many entries.
const MAX_CACHED_TEMPLATES: usize = 900_000;
const BASELINE_CACHE_BYTES: u64 = 16 << 20;
const USUAL_CACHED_BASELINES: usize = 1024;

/// Keeps the templates of recent baselines, since one pass is the baseline of all the failures after it.
///
/// A key is the digest of all that the templates depend on, and a value has their distinct hashes.
pub(crate) struct BaselineCache(quick_cache::sync::Cache<Digest, Arc<[u64]>, BySize>);

#[derive(Clone)]
struct BySize;

/// Turns lines into the hashes of their templates.
struct Templates<'a> {
    mask: Mask,
    prefix: &'a Prefix,
    /// Most lines are in both logs verbatim, so this lets each distinct line be masked once.
    by_line: HashMap<u64, u64>,
    masked: String,
}

impl Weighter<Digest, Arc<[u64]>> for BySize {
    fn weight(&self, key: &Digest, templates: &Arc<[u64]>) -> u64 {
        (8 * size_of_val(key) + size_of_val(&**templates)) as u64
    }
}

impl Default for BaselineCache {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::with_weighter(USUAL_CACHED_BASELINES, BASELINE_CACHE_BYTES, BySize))
    }
}

/// Sets `is_in_baseline` on each line whose template, its masked form, also occurs in one of the `passing` jobs.
pub(super) fn mark<L: LogText>(
    parsed: &mut ParsedLog<'_>,
    job: &Job,
    passing: &[(&Job, &L)],
    cache: &BaselineCache,
) -> Result<(), L::Error> {
    if passing.is_empty() {
        return Ok(());
    }
    let mask = Mask::new(passing.iter().map(|(job, _)| *job).chain([job]));
    let mut templates = Templates { mask, prefix: &parsed.prefix, by_line: HashMap::default(), masked: String::new() };
    let own: Vec<u64> = parsed.lines.iter().map(|line| templates.of_line(&line.text)).collect();
    let mut not_in_baseline: HashSet<u64> = own.iter().copied().collect();
    for &(other, log) in passing {
        let ranges =
            comparable_lines(job, other).into_iter().flat_map(|[first, last]| parsed_log::head_and_tail(first, last));
        for lines in ranges.filter(|lines| !lines.is_empty()) {
            for template in templates.of_baseline(other, log, lines, cache)?.iter() {
                not_in_baseline.remove(template);
            }
        }
    }
    for (line, template) in parsed.lines.iter_mut().zip(own) {
        // A line of bare punctuation belongs to the message around it, so it is never discounted.
        line.is_in_baseline = line.body().contains(char::is_alphabetic) && !not_in_baseline.contains(&template);
    }
    Ok(())
}

impl Templates<'_> {
    fn of_line(&mut self, text: &str) -> u64 {
        if self.by_line.len() == MAX_CACHED_TEMPLATES {
            self.by_line.clear();
        }
        *self.by_line.entry(FixedState::default().hash_one(text)).or_insert_with(|| {
            self.masked.clear();
            self.mask.write_template(prefix::body(self.prefix.strip(text)).trim_ascii(), &mut self.masked);
            FixedState::default().hash_one(&self.masked)
        })
    }

    /// Returns the distinct templates of some lines of a passing job.
    fn of_baseline<L: LogText>(
        &mut self,
        job: &Job,
        log: &L,
        lines: RangeInclusive<u64>,
        cache: &BaselineCache,
    ) -> Result<Arc<[u64]>, L::Error> {
        // The digests of its chunks are all that identifies a log's text.
        let chunks = job.log.as_ref().map(|log| &log.chunks).filter(|chunks| !chunks.is_empty());
        let key = chunks.map(|chunks| Digest::of_value(&(chunks, &lines, self.mask.values(), self.prefix)));
        if let Some(known) = key.and_then(|key| cache.0.get(&key)) {
            return Ok(known);
        }
        let mut distinct = HashSet::default();
        log.visit(lines, &mut |_, text| _ = distinct.insert(self.of_line(line::normalize(text))))?;
        let templates: Arc<[u64]> = distinct.into_iter().collect();
        if let Some(key) = key {
            cache.0.insert(key, templates.clone());
        }
        Ok(templates)
    }
}

/// Clears `is_in_baseline` on a step whose only cause is a failed test that is in the baseline. A job that passed on a
/// retry has printed the very failure with which this step ends.
pub(super) fn restore_failed_tests(step: &mut [Line<'_>]) {
    let is_fault = |line: &Line<'_>, from: u8| {
        line.rule.is_some_and(|rule| rule.spec.role == Role::Fault && rule.spec.priority >= from)
    };
    let is_failed_test =
        |line: &Line<'_>| is_fault(line, DIAGNOSTIC) && line.rule.is_some_and(|rule| rule.spec.class == Class::Test);
    let Some(last) = step.iter().rposition(|line| line.is_in_baseline && is_failed_test(line)) else { return };
    let has_other_cause = step[last..].iter().any(Line::is_output)
        || step.iter().any(|line| line.is_output() && is_fault(line, KNOWN_MESSAGE));
    if !has_other_cause {
        for line in step {
            line.is_in_baseline = false;
        }
    }
}

/// Returns the line ranges of the passing job's steps that have the names of the failed steps, or else its whole log.
fn comparable_lines(job: &Job, passing: &Job) -> Vec<[u64; 2]> {
    let suspects = parsed_log::steps_to_examine(job);
    let has_same_step = |name: &str| passing.steps.iter().any(|step| step.name == name && step.lines.is_some());
    let has_nameless_part = parsed_log::ranges_to_examine(job).len() > suspects.len();
    if has_nameless_part || !suspects.iter().all(|step| has_same_step(&step.name)) {
        return passing.log.iter().map(|log| [1, log.lines]).collect();
    }
    let same_steps = passing.steps.iter().filter(|step| suspects.iter().any(|suspect| suspect.name == step.name));
    same_steps.filter_map(|step| step.lines).collect()
}
