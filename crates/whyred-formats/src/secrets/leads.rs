//! Finds the places in a text where a secret may start. This is the only part of masking that reads every byte.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use indexmap::IndexMap;

use super::key;
use super::shapes::{SHAPES, Shape};

/// The library searches with vector instructions for up to 64 texts at once, and raises many false alarms near that.
const LEADS_PER_FINDER: usize = 48;

static FINDERS: LazyLock<Vec<Finder>> = LazyLock::new(|| {
    let mut shapes_by_lead: IndexMap<&str, Vec<&Shape>> = IndexMap::from([(key::LEAD, Vec::new())]);
    for shape in SHAPES.iter() {
        shape.leads.iter().for_each(|lead| shapes_by_lead.entry(lead).or_default().push(shape));
    }
    // A finder looks at only as many bytes of its texts as the shortest has, so short ones are kept together.
    shapes_by_lead.sort_by(|one, _, other, _| (one.len().min(4), one).cmp(&(other.len().min(4), other)));
    let entries = Vec::from_iter(shapes_by_lead);
    let (short, long) = entries.split_at(entries.partition_point(|(lead, _)| lead.len() < 4));
    let share = long.len().div_ceil(long.len().div_ceil(LEADS_PER_FINDER));
    [short].into_iter().chain(long.chunks(share)).map(Finder::new).collect()
});

struct Finder {
    automaton: AhoCorasick,
    /// For each of its leads, the shapes that start with it.
    shapes: Vec<Vec<&'static Shape>>,
}

/// An occurrence of a lead.
pub(super) struct Lead {
    pub(super) place: Range<usize>,
    /// Empty for the lead of a private key.
    pub(super) shapes: &'static [&'static Shape],
}

impl Finder {
    fn new(entries: &[(&str, Vec<&'static Shape>)]) -> Self {
        let (leads, shapes): (Vec<&str>, _) = entries.iter().cloned().unzip();
        let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(leads);
        Self { automaton: automaton.expect("they are few"), shapes }
    }
}

/// The leads in `text`, in the order of their starts.
pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Lead> {
    let leads_of = |finder: &'static Finder| {
        let lead = |found: aho_corasick::Match| Lead { place: found.range(), shapes: &finder.shapes[found.pattern()] };
        finder.automaton.find_iter(text).map(lead).peekable()
    };
    let mut each: Vec<_> = FINDERS.iter().map(leads_of).collect();
    std::iter::from_fn(move || {
        let starts = each.iter_mut().filter_map(|leads| Some((leads.peek()?.place.start, leads)));
        starts.min_by_key(|(start, _)| *start)?.1.next()
    })
}
