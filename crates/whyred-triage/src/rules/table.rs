//! Finds a line's rule without trying every regex on it.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use foldhash::quality::FixedState;
use whyred_model::fold_into;
use whyred_query::Needs;

use super::Rule;

/// A shorter clue is in every line, and a longer one only makes the table slower to build.
const CLUE_BYTES: Range<usize> = 2..10;

const LANES: usize = 4;
const RECENT_LINES: usize = 1 << 17;
const INDEX_BITS: u64 = (1 << 14) - 1;

pub(crate) struct Table {
    /// The highest priority first.
    pub(crate) rules: Vec<Rule>,
    /// Folded texts, one of which a line must hold for a rule to be worth trying.
    clues: DFA,
    rule_of_clue: Vec<usize>,
    without_clue: Vec<usize>,
    /// Logs repeat each other's lines. A slot has the upper bits of a line's hash, and below them its rule's index.
    recent: Vec<AtomicU64>,
}

/// Buffers for [`Table::best`].
#[derive(Default)]
pub(crate) struct Scratch {
    folded: Vec<u8>,
    candidates: Vec<usize>,
}

impl Table {
    pub(super) fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_by_key(|rule| Reverse(rule.spec.priority));
        let (mut clues, mut rule_of_clue, mut without_clue) = (Vec::new(), Vec::new(), Vec::new());
        for (index, rule) in rules.iter().enumerate() {
            let needs = rule.pattern.needs();
            let texts = clues_of(&needs);
            if texts.iter().any(|text| text.len() < CLUE_BYTES.start) {
                without_clue.push(index);
            } else {
                rule_of_clue.extend(texts.iter().map(|_| index));
                clues.extend(texts.into_iter().map(|text| text[..text.len().min(CLUE_BYTES.end)].to_vec()));
            }
        }
        let clues = DFA::builder().prefilter(false).build(clues).expect("clues are short");
        Self {
            rules,
            clues,
            rule_of_clue,
            without_clue,
            recent: (0..RECENT_LINES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// Each step of the automaton waits for memory, so it goes through overlapping parts of the line side by side.
    fn add_clued_rules(&self, line: &[u8], rules: &mut Vec<usize>) {
        let overlap = CLUE_BYTES.end - 1;
        let stride = line.len().saturating_sub(overlap).div_ceil(LANES);
        let length = (stride + overlap).min(line.len());
        let parts: [&[u8]; LANES] =
            std::array::from_fn(|lane| &line[(lane * stride).min(line.len() - length)..][..length]);
        let mut states = [self.clues.start_state(Anchored::No).expect("it was built for that"); LANES];
        for place in 0..length {
            for (state, part) in states.iter_mut().zip(parts) {
                *state = self.clues.next_state(Anchored::No, *state, part[place]);
                if self.clues.is_match(*state) {
                    let clues = (0..self.clues.match_len(*state)).map(|index| self.clues.match_pattern(*state, index));
                    rules.extend(clues.map(|clue| self.rule_of_clue[clue]));
                }
            }
        }
    }

    /// The rule of the highest priority that matches a line.
    pub(crate) fn best(&self, line: &str, next_line: &str, scratch: &mut Scratch) -> Option<&Rule> {
        // With the bits that choose the slot, all 64 of the hash must agree.
        let hash = FixedState::default().hash_one(line);
        let slot = &self.recent[hash as usize % RECENT_LINES];
        let known = slot.load(Ordering::Relaxed);
        if known ^ hash <= INDEX_BITS {
            return self.rules.get((known & INDEX_BITS) as usize);
        }
        let Scratch { folded, candidates } = scratch;
        fold_into(line, folded);
        candidates.clone_from(&self.without_clue);
        self.add_clued_rules(folded, candidates);
        candidates.sort_unstable();
        candidates.dedup();
        let mut matching =
            candidates.iter().copied().filter(|&index| self.rules[index].pattern.is_match(line)).peekable();
        let first = matching.peek().copied().unwrap_or(self.rules.len());
        if self.rules.get(first).is_none_or(|rule| rule.followed_by.is_none()) && first as u64 <= INDEX_BITS {
            slot.store(hash & !INDEX_BITS | first as u64, Ordering::Relaxed);
        }
        let fits = |rule: &&Rule| rule.followed_by.as_ref().is_none_or(|pattern| pattern.is_match(next_line));
        matching.map(|index| &self.rules[index]).find(fits)
    }
}

/// Texts of which a matching line must hold one. Unlike a query's, they can be many.
fn clues_of(needs: &Needs) -> Vec<&[u8]> {
    let shortest = |texts: &Vec<&[u8]>| texts.iter().map(|text| text.len()).min();
    match needs {
        Needs::Text(text) => vec![text],
        Needs::Any(options) => options.iter().flat_map(clues_of).collect(),
        Needs::All(parts) => parts.iter().map(clues_of).max_by_key(shortest).unwrap_or_else(|| vec![&[]]),
    }
}
