//! Runs a regex on one line in such a way that a deadline can interrupt it.
//!
//! A search by `Regex` cannot be stopped, and can take the regex's size times the line's length. It gets the lines
//! for which that product is small. On a longer line, the regex's automaton is moved on byte by byte instead.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use regex_automata::Input;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::{Compiler, Config, NFA, State, WhichCaptures};
use regex_automata::util::captures::Captures;
use regex_syntax::hir::{Hir, HirKind};

use super::LineTooLong;
use super::bounds::{BYTES_PER_CHECK, Check, MAX_RANGES_PER_WORD};

/// The most work between two checks, as the regex's size times the bytes read. It takes some tens of milliseconds.
const WORK_PER_CHECK: usize = 1 << 20;

/// The most work that listing a line's matches may take in the worst case, which is about two seconds.
const MAX_LISTING_WORK: usize = 64 * WORK_PER_CHECK;

/// A regex that matches single lines, and calls a [`Check`] regularly on long ones.
pub(super) struct LineRegex {
    regex: Regex,
    hir: Arc<Hir>,
    /// How many bytes the regex may read between two checks.
    stride: usize,
    /// The automata for long lines, which are built when the first such line is met.
    automata: OnceLock<Automata>,
}

/// The forms of a regex that can be stepped byte by byte.
struct Automata {
    nfa: NFA,
    lazy_dfa: Option<DFA>,
}

/// The result of running the lazy DFA on a line.
enum DfaOutcome {
    /// The first match ends at this offset.
    MatchEnd(usize),
    NoMatch,
    /// The lazy DFA cannot decide, as for a word boundary in a line that is not ASCII.
    GaveUp,
}

impl LineRegex {
    /// Wraps a compiled regex. `hir` must be the parsed form of `regex`.
    pub(super) fn new(regex: Regex, hir: Arc<Hir>) -> Self {
        Self { regex, stride: (WORK_PER_CHECK / size(&hir)).max(1), hir, automata: OnceLock::new() }
    }

    /// Returns the parsed form of the regex.
    pub(super) fn hir(&self) -> &Hir {
        &self.hir
    }

    /// Returns how many bytes the regex may read between two checks.
    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    /// Returns true if the regex matches anywhere in the line.
    pub(super) fn is_match<E>(&self, line: &str, check: Check<'_, E>) -> Result<bool, E> {
        if self.is_quick_on(line) { Ok(self.regex.is_match(line)) } else { Ok(self.first_end(line, check)?.is_some()) }
    }

    /// Returns the byte ranges of the matches. In a long line, only those around the first match are found.
    pub(super) fn ranges<E>(&self, line: &str, check: Check<'_, E>) -> Result<Vec<Range<usize>>, E> {
        if self.is_quick_on(line) {
            return first_few(self.regex.find_iter(line).map(|found| found.range()), check);
        }
        let Some(end) = self.first_end(line, check)? else { return Ok(Vec::new()) };
        let start = line.floor_char_boundary(end.saturating_sub(self.stride));
        let window = Input::new(line).span(start..line.floor_char_boundary(end + self.stride));
        let mut ranges = first_few(self.regex.find_iter(window).map(|found| found.range()), check)?;
        if ranges.first().is_none_or(|first| first.start > end) {
            // The first match starts before the window, so this is its last part.
            ranges.insert(0, start..end);
        }
        Ok(ranges)
    }

    /// Calls `on_match` with the groups of each match in the line, from left to right.
    pub(super) fn each_match<E>(
        &self,
        line: &str,
        check: Check<'_, E>,
        mut on_match: impl FnMut(&Captures),
    ) -> Result<Result<(), LineTooLong>, E> {
        if line.len() > self.stride * (MAX_LISTING_WORK / WORK_PER_CHECK) {
            return Ok(Err(LineTooLong));
        }
        for found in self.regex.captures_iter(line) {
            if line.len() > BYTES_PER_CHECK.min(self.stride) {
                check()?;
            }
            on_match(&found);
        }
        Ok(Ok(()))
    }

    /// Returns true if an uninterruptible search is safe: the line is short, or shorter than any match.
    fn is_quick_on(&self, line: &str) -> bool {
        line.len() <= self.stride || self.hir.properties().minimum_len().is_some_and(|least| line.len() < least)
    }

    fn automata(&self) -> &Automata {
        self.automata.get_or_init(|| {
            let config = Config::new().which_captures(WhichCaptures::Implicit);
            let nfa = Compiler::new().configure(config).build_from_hir(&self.hir).expect("it has compiled before");
            let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
            Automata { lazy_dfa: DFA::builder().configure(config).build_from_nfa(nfa.clone()).ok(), nfa }
        })
    }

    /// Returns the first offset at which a match ends. The lazy DFA is tried first, and the NFA decides if it cannot.
    fn first_end<E>(&self, line: &str, check: Check<'_, E>) -> Result<Option<usize>, E> {
        check()?;
        let Automata { nfa, lazy_dfa } = self.automata();
        if let Some(dfa) = lazy_dfa {
            match self.step_dfa(dfa, line, check)? {
                DfaOutcome::NoMatch => return Ok(None),
                DfaOutcome::MatchEnd(end) if line.is_char_boundary(end) => return Ok(Some(end)),
                // An empty match inside a character does not count, and the DFA cannot skip it.
                DfaOutcome::MatchEnd(_) | DfaOutcome::GaveUp => {}
            }
        }
        self.step_nfa(nfa, line, check)
    }

    fn step_dfa<E>(&self, dfa: &DFA, line: &str, check: Check<'_, E>) -> Result<DfaOutcome, E> {
        let cache = &mut dfa.create_cache();
        let Ok(mut state) = dfa.start_state_forward(cache, &Input::new(line)) else { return Ok(DfaOutcome::GaveUp) };
        for (start, stride) in (0..).step_by(self.stride).zip(line.as_bytes().chunks(self.stride)) {
            check()?;
            for (offset, &byte) in (start..).zip(stride) {
                state = match dfa.next_state(cache, state, byte) {
                    Ok(next) if !next.is_tagged() => next,
                    // The DFA reports a match one byte after its end.
                    Ok(next) if next.is_match() => return Ok(DfaOutcome::MatchEnd(offset)),
                    Ok(next) if next.is_dead() => return Ok(DfaOutcome::NoMatch),
                    _ => return Ok(DfaOutcome::GaveUp),
                };
            }
        }
        Ok(match dfa.next_eoi_state(cache, state) {
            Ok(last) if last.is_match() => DfaOutcome::MatchEnd(line.len()),
            Ok(_) => DfaOutcome::NoMatch,
            Err(_) => DfaOutcome::GaveUp,
        })
    }

    /// Follows all paths through the NFA at once, as in Thompson's algorithm.
    fn step_nfa<E>(&self, nfa: &NFA, line: &str, check: Check<'_, E>) -> Result<Option<usize>, E> {
        let bytes = line.as_bytes();
        let mut visited_at = vec![usize::MAX; nfa.states().len()];
        // The states that are active at the current offset, and those that will be at the next.
        let mut here = Vec::new();
        let mut after_byte = Vec::new();
        for offset in 0..=line.len() {
            if offset % self.stride == 0 {
                check()?;
            }
            if line.is_char_boundary(offset) {
                here.push(nfa.start_anchored());
            }
            while let Some(id) = here.pop() {
                if std::mem::replace(&mut visited_at[id.as_usize()], offset) == offset {
                    continue;
                }
                match nfa.state(id) {
                    State::ByteRange { trans } => {
                        if trans.matches(bytes, offset) {
                            after_byte.push(trans.next);
                        }
                    }
                    State::Sparse(transitions) => after_byte.extend(transitions.matches(bytes, offset)),
                    State::Dense(transitions) => after_byte.extend(transitions.matches(bytes, offset)),
                    State::Look { look, next } => {
                        if nfa.look_matcher().matches(*look, bytes, offset) {
                            here.push(*next);
                        }
                    }
                    State::Union { alternates } => here.extend_from_slice(alternates),
                    State::BinaryUnion { alt1, alt2 } => here.extend([alt1, alt2]),
                    State::Capture { next, .. } => here.push(*next),
                    State::Fail => {}
                    State::Match { .. } => return Ok(Some(offset)),
                }
            }
            std::mem::swap(&mut here, &mut after_byte);
        }
        Ok(None)
    }
}

/// Estimates how many states of the regex's NFA can be active at once.
fn size(hir: &Hir) -> usize {
    let own = match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        _ => 1,
    };
    let copies = match hir.kind() {
        HirKind::Repetition(repetition) => repetition.max.unwrap_or(repetition.min).max(1) as usize,
        _ => 1,
    };
    hir.kind().subs().iter().map(size).fold(own, usize::saturating_add).saturating_mul(copies)
}

/// Collects as many ranges as are highlighted, with a check after each.
fn first_few<E>(ranges: impl Iterator<Item = Range<usize>>, check: Check<'_, E>) -> Result<Vec<Range<usize>>, E> {
    ranges.take(MAX_RANGES_PER_WORD).map(|range| check().map(|()| range)).collect()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn compiled(source: &str) -> LineRegex {
        LineRegex::new(Regex::new(source).unwrap(), regex_syntax::parse(source).unwrap().into())
    }

    #[test]
    fn stepping_agrees_with_the_library() {
        let atoms = ["a", "b", "é", ".", r"\w", r"\W", "^", "$", r"\b", r"\B", r"(?-u:\B)", "(a|b )", "(|é)", "[^a]"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut piece = || [rng.choice(atoms).unwrap(), rng.choice(["", "", "*", "+?", "{2}", "?"]).unwrap()];
            let source = [piece(), piece(), piece()].concat().concat();
            let regex = LineRegex { stride: 3, ..compiled(&source) };
            for _ in 0..20 {
                let letters = rng.choice(["ab ", "ab é"]).unwrap().chars().collect::<Vec<_>>();
                let line: String = (0..rng.usize(..14)).map(|_| *rng.choice(&letters).unwrap()).collect();
                let (expected, go_on) = (regex.regex.is_match(&line), &|| Ok::<_, ()>(()));
                assert_eq!(regex.is_match(&line, go_on), Ok(expected), "/{source}/ on {line:?}");
                let ranges = regex.ranges(&line, go_on).unwrap();
                assert_eq!(!ranges.is_empty(), expected, "/{source}/ on {line:?}");
                assert!(ranges.into_iter().all(|range| line.get(range).is_some()), "/{source}/ on {line:?}");
            }
        }
    }

    #[test]
    fn a_long_line_is_interrupted_and_its_first_match_is_shown() {
        for (source, filler) in [(r"gear \d+", "x "), (r"\bgear \d+", "é ")] {
            let (regex, line) = (compiled(source), filler.repeat(400_000) + "gear 12 jams");
            let checks = Cell::new(0);
            let stop_at_fifth = || if checks.replace(checks.get() + 1) < 4 { Ok(()) } else { Err("late") };
            assert_eq!(regex.is_match(&line, &stop_at_fifth), Err("late"));
            assert_eq!(&line[regex.ranges(&line, &|| Ok::<_, ()>(())).unwrap().remove(0)], "gear 12");
        }
    }
}
