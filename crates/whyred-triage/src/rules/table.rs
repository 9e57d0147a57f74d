//! Finds a line's rule without trying every regex on it. An Aho-Corasick pass over the rules' required literals selects
//! the candidates, and a cache remembers the result for recent lines.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use foldhash::quality::FixedState;
use whyred_model::fold_into;

use super::rule::Rule;

/// The lengths of the literals to search for. A shorter one is in every line, and a longer one is cut, since it only
/// makes the automaton slower to build.
const LITERAL_BYTES: Range<usize> = 2..10;

/// The number of parts of a line that the automaton scans in an interleaved loop.
const LANES: usize = 4;
const CACHE_SLOTS: usize = 1 << 17;
/// Masks the bits of a cache slot that hold the rule's index.
const INDEX_BITS: u64 = (1 << 14) - 1;

/// All rules in force, indexed so that a line's rule is quick to find. It can be shared between threads.
pub(crate) struct RuleTable {
    /// The rules, with the highest priority first.
    pub(crate) rules: Vec<Rule>,
    /// Finds case-folded literals. A rule is only tried on a line that contains one of its literals.
    literals: DFA,
    /// Maps each pattern of `literals` to the index of its rule.
    rule_of_literal: Vec<usize>,
    /// The indexes of the rules that have no usable literal, and so are tried on every line.
    without_literal: Vec<usize>,
    /// A direct-mapped cache, since logs repeat each other's lines. A slot has the upper bits of a line's hash, and
    /// below them its rule's index.
    cache: Vec<AtomicU64>,
}

/// Reusable buffers for [`RuleTable::best_match`].
#[derive(Default)]
pub(crate) struct Scratch {
    folded: Vec<u8>,
    candidates: Vec<usize>,
}

impl RuleTable {
    /// Returns the rule for the lines of a failed attempt that a retry has made good.
    pub(crate) fn rule_of_retried_tests(&self) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.spec.name == "tests/retried")
    }

    /// Indexes the rules. Of two rules with the same priority, the earlier one wins.
    pub(super) fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_by_key(|rule| Reverse(rule.spec.priority));
        let mut literals = Vec::new();
        let mut rule_of_literal = Vec::new();
        let mut without_literal = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            let prefilter = rule.pattern.prefilter();
            let texts = prefilter.required_literals_up_to(usize::MAX);
            if texts.iter().any(|text| text.len() < LITERAL_BYTES.start) {
                without_literal.push(index);
            } else {
                rule_of_literal.extend(texts.iter().map(|_| index));
                literals.extend(texts.into_iter().map(|text| text[..text.len().min(LITERAL_BYTES.end)].to_vec()));
            }
        }
        let literals = DFA::builder().prefilter(false).build(literals).expect("literals are short");
        Self {
            rules,
            literals,
            rule_of_literal,
            without_literal,
            cache: (0..CACHE_SLOTS).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// Appends the index of each rule that has a literal in the case-folded `line`.
    ///
    /// Each step of the automaton waits for memory, so overlapping parts of the line are scanned side by side.
    fn add_candidate_rules(&self, line: &[u8], rules: &mut Vec<usize>) {
        let overlap = LITERAL_BYTES.end - 1;
        let stride = line.len().saturating_sub(overlap).div_ceil(LANES);
        let length = (stride + overlap).min(line.len());
        let parts: [&[u8]; LANES] =
            std::array::from_fn(|lane| &line[(lane * stride).min(line.len() - length)..][..length]);
        let mut states = [self.literals.start_state(Anchored::No).expect("it was built for that"); LANES];
        for place in 0..length {
            for (state, part) in states.iter_mut().zip(parts) {
                *state = self.literals.next_state(Anchored::No, *state, part[place]);
                if self.literals.is_match(*state) {
                    let literals =
                        (0..self.literals.match_len(*state)).map(|index| self.literals.match_pattern(*state, index));
                    rules.extend(literals.map(|literal| self.rule_of_literal[literal]));
                }
            }
        }
    }

    /// Returns the rule of the highest priority that matches `line`, and whose `followed_by` matches `next_line`.
    pub(crate) fn best_match(&self, line: &str, next_line: &str, scratch: &mut Scratch) -> Option<&Rule> {
        // With the bits that choose the slot, all 64 of the hash must agree.
        let hash = FixedState::default().hash_one(line);
        let slot = &self.cache[hash as usize % CACHE_SLOTS];
        let known = slot.load(Ordering::Relaxed);
        if known ^ hash <= INDEX_BITS {
            return self.rules.get((known & INDEX_BITS) as usize);
        }
        let Scratch { folded, candidates } = scratch;
        fold_into(line, folded);
        candidates.clone_from(&self.without_literal);
        self.add_candidate_rules(folded, candidates);
        candidates.sort_unstable();
        candidates.dedup();
        let mut matching =
            candidates.iter().copied().filter(|&index| self.rules[index].pattern.is_match(line)).peekable();
        let first = matching.peek().copied().unwrap_or(self.rules.len());
        // A result that depends on the next line cannot be cached.
        if self.rules.get(first).is_none_or(|rule| rule.followed_by.is_none()) && first as u64 <= INDEX_BITS {
            slot.store(hash & !INDEX_BITS | first as u64, Ordering::Relaxed);
        }
        let fits = |rule: &&Rule| rule.followed_by.as_ref().is_none_or(|pattern| pattern.is_match(next_line));
        matching.map(|index| &self.rules[index]).find(fits)
    }
}
