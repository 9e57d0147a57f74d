//! Finds the places in a text where a secret may start, by searching for the literals that shapes start with (their
//! leads).
//!
//! This is the only part of masking that reads every byte.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use indexmap::IndexMap;

use super::private_key;
use super::shapes::{SHAPES, Shape};

/// `aho-corasick` uses SIMD (Teddy) for up to 64 literals at once, but has many false positives near that limit.
const LEADS_PER_FINDER: usize = 48;

static FINDERS: LazyLock<Vec<Finder>> = LazyLock::new(|| {
    let mut shapes_by_lead: IndexMap<&str, Vec<&Shape>> = IndexMap::from([(private_key::LEAD, Vec::new())]);
    for shape in SHAPES.iter() {
        for lead in &shape.leads {
            shapes_by_lead.entry(lead).or_default().push(shape);
        }
    }
    // A finder compares only as many bytes of its leads as the shortest has, so the short leads get a finder of their
    // own.
    shapes_by_lead.sort_by(|one, _, other, _| (one.len().min(4), one).cmp(&(other.len().min(4), other)));
    let entries = Vec::from_iter(shapes_by_lead);
    let (short, long) = entries.split_at(entries.partition_point(|(lead, _)| lead.len() < 4));
    let leads_per_finder = long.len().div_ceil(long.len().div_ceil(LEADS_PER_FINDER));
    [short].into_iter().chain(long.chunks(leads_per_finder)).map(Finder::new).collect()
});

/// `Finder` searches for one group of leads.
struct Finder {
    automaton: AhoCorasick,
    /// For each literal that the prefilter looks for, the shapes that start with it.
    shapes: Vec<Vec<&'static Shape>>,
}

/// A candidate is an occurrence of a lead, which a secret may follow.
pub(super) struct Candidate {
    pub(super) range: Range<usize>,
    /// The shapes that start with this lead. The list is empty for the lead of a private key.
    pub(super) shapes: &'static [&'static Shape],
}

impl Finder {
    fn new(entries: &[(&str, Vec<&'static Shape>)]) -> Self {
        let (leads, shapes): (Vec<&str>, _) = entries.iter().cloned().unzip();
        let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(leads);
        Self { automaton: automaton.expect("they are few"), shapes }
    }
}

/// Iterates over the occurrences of all leads in `text`, ordered by their start.
pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Candidate> {
    let leads_of = |finder: &'static Finder| {
        let lead =
            |found: aho_corasick::Match| Candidate { range: found.range(), shapes: &finder.shapes[found.pattern()] };
        finder.automaton.find_iter(text).map(lead).peekable()
    };
    let mut searches: Vec<_> = FINDERS.iter().map(leads_of).collect();
    std::iter::from_fn(move || {
        let starts = searches.iter_mut().filter_map(|leads| Some((leads.peek()?.range.start, leads)));
        let (_, earliest) = starts.min_by_key(|(start, _)| *start)?;
        earliest.next()
    })
}
