//! Picks the lines of a block on which a regex without useful literals is worth trying.
//!
//! It runs a lazy DFA over the whole block. The DFA is built without the regex's anchors and word boundaries, so it
//! finds every line that matches and a few more, and it never has to give up on a letter beyond ASCII.

use memchr::{memchr, memchr_iter};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::hybrid::{CacheError, LazyStateID};
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_automata::util::pool::Pool;
use regex_automata::util::start;
use regex_syntax::hir::{Hir, HirKind, Repetition};

use super::bounds::Check;

/// Each step of the DFA waits for memory, so this many parts of a block are read side by side.
const LANES: usize = 4;

/// A relaxed form of one regex. It can be shared between threads.
pub(super) struct Skimmer {
    dfa: DFA,
    caches: Pool<Option<Cache>>,
    /// How many bytes the DFA may read between two checks.
    stride: usize,
}

/// A part of a block that is being read. It ends with a whole line.
struct Lane {
    position: usize,
    end: usize,
    state: LazyStateID,
}

/// One pass over a block.
struct Pass<'a> {
    dfa: &'a DFA,
    cache: &'a mut Cache,
    block: &'a [u8],
    start_state: LazyStateID,
    /// The offset of the LF of each line that may match.
    line_ends: Vec<usize>,
}

impl Skimmer {
    /// Returns None if the relaxed regex matches every line, or is too large for a DFA.
    pub(super) fn new(hir: &Hir, stride: usize) -> Option<Self> {
        let relaxed = without_assertions(hir);
        relaxed.properties().minimum_len().filter(|&length| length > 0)?;
        let config = Config::new().which_captures(WhichCaptures::None);
        let nfa = Compiler::new().configure(config).build_from_hir(&relaxed).ok()?;
        // Clearing a full cache would void the states of the other lanes, so the DFA reports an error instead.
        let config = DFA::config().minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).ok()?;
        Some(Self { dfa, caches: Pool::new(|| None), stride })
    }

    /// Returns the index of at least every line that matches, in ascending order. Each line of `block` must end in LF.
    ///
    /// Returns None if the DFA has run out of memory, as it then does on most later blocks.
    pub(super) fn lines_to_try<E>(&self, block: &str, check: Check<'_, E>) -> Result<Option<Vec<usize>>, E> {
        let mut cache = self.caches.get();
        let cache = cache.get_or_insert_with(|| self.dfa.create_cache());
        let Ok(start_state) = self.dfa.start_state(cache, &start::Config::new()) else { return Ok(None) };
        let block = block.as_bytes();
        let mut pass = Pass { dfa: &self.dfa, cache, block, start_state, line_ends: Vec::new() };
        let mut lanes = pass.lanes();
        let steps = self.stride.div_ceil(LANES);
        while lanes.iter().any(|lane| lane.position < lane.end) {
            let advanced = if lanes.iter().all(|lane| lane.position < lane.end) {
                pass.advance(&mut lanes, steps)
            } else {
                lanes.iter_mut().try_for_each(|lane| pass.advance(std::array::from_mut(lane), steps))
            };
            if advanced.is_err() {
                return Ok(None);
            }
            check()?;
        }
        pass.line_ends.sort_unstable();
        let (mut index, mut counted_to) = (0, 0);
        let index_of = |&line_end: &usize| {
            index += memchr_iter(b'\n', &block[counted_to..line_end]).count();
            counted_to = line_end;
            index
        };
        Ok(Some(pass.line_ends.iter().map(index_of).collect()))
    }
}

impl Pass<'_> {
    /// Cuts the block into parts of about the same size.
    fn lanes(&self) -> [Lane; LANES] {
        let cut = |lane: usize| match lane {
            0 => 0,
            _ => self.after_line_at(self.block.len() * lane / LANES),
        };
        std::array::from_fn(|lane| Lane { position: cut(lane), end: cut(lane + 1), state: self.start_state })
    }

    /// Returns the offset of the line after the one that has the byte at `offset`.
    fn after_line_at(&self, offset: usize) -> usize {
        memchr(b'\n', &self.block[offset..]).map_or(self.block.len(), |distance| offset + distance + 1)
    }

    /// Moves the lanes on by up to `steps` bytes each, or until one of them ends. A lane skips the rest of a line in
    /// which a match has ended.
    fn advance<const N: usize>(&mut self, lanes: &mut [Lane; N], mut steps: usize) -> Result<(), CacheError> {
        loop {
            let length = lanes.iter().fold(steps, |length, lane| length.min(lane.end - lane.position));
            if length == 0 {
                return Ok(());
            }
            let parts: [&[u8]; N] = std::array::from_fn(|lane| &self.block[lanes[lane].position..][..length]);
            let mut states: [LazyStateID; N] = std::array::from_fn(|lane| lanes[lane].state);
            let mut read = 0;
            // A state is tagged if it is a match, or if it has yet to be built.
            while read < length {
                let next: [LazyStateID; N] = std::array::from_fn(|lane| {
                    self.dfa.next_state_untagged(self.cache, states[lane], parts[lane][read])
                });
                if next.iter().fold(false, |any, state| any | state.is_tagged()) {
                    break;
                }
                (states, read) = (next, read + 1);
            }
            for (lane, state) in lanes.iter_mut().zip(states) {
                (lane.position, lane.state) = (lane.position + read, state);
                if read < length {
                    self.step(lane)?;
                }
            }
            steps -= length.min(read + 1);
        }
    }

    /// Moves a lane on by one byte, whatever state that leads to.
    fn step(&mut self, lane: &mut Lane) -> Result<(), CacheError> {
        lane.state = self.dfa.next_state(self.cache, lane.state, self.block[lane.position])?;
        if lane.state.is_tagged() {
            // The DFA reports a match one byte after its end, and so at the line's LF at the latest.
            (lane.position, lane.state) = (self.after_line_at(lane.position), self.start_state);
            self.line_ends.push(lane.position - 1);
        } else {
            lane.position += 1;
        }
        Ok(())
    }
}

/// Returns the regex without its anchors, word boundaries and groups.
fn without_assertions(hir: &Hir) -> Hir {
    match hir.kind() {
        HirKind::Look(_) => Hir::empty(),
        HirKind::Empty | HirKind::Literal(_) | HirKind::Class(_) => hir.clone(),
        HirKind::Capture(capture) => without_assertions(&capture.sub),
        HirKind::Repetition(Repetition { min, max, greedy, sub }) => {
            Hir::repetition(Repetition { min: *min, max: *max, greedy: *greedy, sub: without_assertions(sub).into() })
        }
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(without_assertions).collect()),
        HirKind::Alternation(branches) => Hir::alternation(branches.iter().map(without_assertions).collect()),
    }
}

#[cfg(test)]
mod tests {
    use regex_automata::meta::Regex;

    use super::*;

    fn skim(source: &str, stride: usize, lines: &[String]) -> Option<Vec<usize>> {
        let block = String::from_iter(lines.iter().flat_map(|line| [line, "\n"]));
        let skimmer = Skimmer::new(&regex_syntax::parse(source).unwrap(), stride)?;
        skimmer.lines_to_try(&block, &|| Ok::<_, ()>(())).unwrap()
    }

    #[test]
    fn every_matching_line_is_picked_and_a_plain_regex_picks_no_other() {
        let plain = ["a", "b", "é", r"\d", "(a|b )"];
        let others = [".", r"\w", r"\W", "^", "$", r"\b", r"\B", "(|é)", "[^a]", r"\s"];
        let mut rng = fastrand::Rng::with_seed(2);
        for round in 0..600 {
            let atoms = if round % 2 == 0 { plain.to_vec() } else { [&plain[..], &others].concat() };
            let mut piece = || [*rng.choice(&atoms).unwrap(), rng.choice(["", "", "*", "+?", "{2}", "?"]).unwrap()];
            let source = [piece(), piece(), piece()].concat().concat();
            let line = |_| (0..rng.usize(..12)).map(|_| rng.choice(['a', 'b', ' ', 'é', '7']).unwrap()).collect();
            let lines: Vec<String> = (0..round % 41).map(line).collect();
            let regex = Regex::new(&source).unwrap();
            let matching = Vec::from_iter((0..lines.len()).filter(|&index| regex.is_match(&lines[index])));
            let Some(picked) = skim(&source, rng.usize(1..50), &lines) else { continue };
            assert!(matching.iter().all(|index| picked.contains(index)), "/{source}/ on {lines:?}");
            assert!(round % 2 == 1 || picked == matching, "/{source}/ on {lines:?}");
        }
    }

    #[test]
    fn a_regex_with_too_many_states_gives_no_list() {
        let mut rng = fastrand::Rng::with_seed(3);
        let lines = Vec::from_iter((0..200).map(|_| (0..1000).map(|_| rng.choice(['a', 'b']).unwrap()).collect()));
        assert_eq!(skim("a[ab]{30}c", 1000, &lines), None);
    }
}
