//! Takes the text of named groups from matching lines.
//!
//! The groups of one match belong together: in `/(?<host>\S+):(?<port>\d+)/ | count by host, port`, a host is only
//! counted with its own port. Regexes that share a name form a **family**, and a row has a list of matches for each
//! family. The matches of different families combine freely, as the values of two fields do.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;
use whyred_query::{Column, Expr, LineTooLong, Matcher, Origin, Term};

use super::row::Value;
use crate::{Deadline, Result, StoreError};

/// The estimated bytes of a match that is held, besides its texts.
const MATCH_BYTES: usize = 96;

/// The names of the groups that a query reads, sorted into families.
#[derive(Clone, Default)]
pub(super) struct Families(Vec<Vec<String>>);

/// The texts of one match of a regex.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Capture {
    pub(super) family: usize,
    /// The text of each group, in the order of the family's names. A group that took no part in the match has none.
    texts: SmallVec<[Option<Arc<str>>; 2]>,
}

/// A match, with the number of times that a row has it.
#[derive(Clone)]
pub(super) struct Captured {
    pub(super) capture: Capture,
    pub(super) times: u64,
}

/// Where the values of a named group are: its family, and its position among that family's names.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) family: usize,
    position: usize,
}

impl Families {
    /// Sorts those groups of a filter's regexes that `is_read` accepts into families.
    pub(super) fn new(filter: &Expr, is_read: impl Fn(&str) -> bool) -> Self {
        let mut families: Vec<BTreeSet<&str>> = Vec::new();
        for leaf in filter.positive_leaves() {
            let Expr::Text(term) = leaf else { continue };
            let mut names = BTreeSet::from_iter(term.pattern.capture_names().into_iter().filter(|name| is_read(name)));
            let related = Vec::from_iter(families.extract_if(.., |family| !family.is_disjoint(&names)));
            names.extend(related.into_iter().flatten());
            families.extend((!names.is_empty()).then_some(names));
        }
        Self(families.into_iter().map(|names| names.into_iter().map(str::to_owned).collect()).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns each name with its slot.
    pub(super) fn names(&self) -> impl Iterator<Item = (&str, Slot)> {
        self.0.iter().enumerate().flat_map(|(family, names)| {
            names.iter().enumerate().map(move |(position, name)| (name.as_str(), Slot { family, position }))
        })
    }

    /// Returns the slot of a column that is a capture.
    pub(super) fn slot(&self, column: &Column) -> Option<Slot> {
        if column.origin != Origin::Capture {
            return None;
        }
        self.names().find(|(name, _)| *name == column.name).map(|(_, slot)| slot)
    }

    /// Returns the family of a term, if it is a regex with a group that is read.
    pub(super) fn of_term(&self, term: &Term) -> Option<usize> {
        let own = term.pattern.capture_names();
        self.names().find(|(name, _)| own.contains(name)).map(|(_, slot)| slot.family)
    }

    /// Returns every match in a line in which a group of the family took part.
    pub(super) fn capture(
        &self,
        family: usize,
        matcher: &Matcher,
        line: &str,
        deadline: Deadline<'_>,
    ) -> Result<SmallVec<[Capture; 1]>> {
        let mut captures = SmallVec::new();
        let listed = matcher.each_match(line, &|| deadline.check(), |group| {
            let texts = SmallVec::from_iter(self.0[family].iter().map(|name| group(name).map(Arc::from)));
            if texts.iter().any(Option::is_some) {
                captures.push(Capture { family, texts });
            }
        })?;
        listed.map(|()| captures).map_err(|LineTooLong| {
            StoreError::Unavailable("a matching line is too long to take a group of this regex from it".to_owned())
        })
    }
}

impl Captured {
    /// Returns the text of a group, if this match is of its family and the group took part.
    pub(super) fn value(&self, slot: Slot) -> Option<Value> {
        (self.capture.family == slot.family).then(|| self.capture.texts[slot.position].clone().map(Value::Text))?
    }

    /// Estimates the bytes that holding the match takes.
    pub(super) fn size(&self) -> usize {
        MATCH_BYTES + self.capture.texts.iter().flatten().map(|text| text.len()).sum::<usize>()
    }
}

/// Joins equal matches into one that has the sum of their times. They stay in the order in which they first came.
pub(super) fn join_equal(matches: &mut Vec<Captured>) {
    let mut times: IndexMap<Capture, u64, RandomState> = IndexMap::default();
    for captured in matches.drain(..) {
        *times.entry(captured.capture).or_default() += captured.times;
    }
    matches.extend(times.into_iter().map(|(capture, times)| Captured { capture, times }));
}

/// Calls `each` with every way to pick one of `sizes[i]` things for each `i`, until it fails or breaks.
pub(super) fn each_combination(
    sizes: &[usize],
    deadline: Deadline<'_>,
    mut each: impl FnMut(&[usize]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut picks = SmallVec::<[usize; 4]>::from_elem(0, sizes.len());
    for round in 1u64.. {
        if each(&picks)?.is_break() {
            break;
        } else if round % 1024 == 0 {
            deadline.check()?;
        }
        let Some(turning) = (0..sizes.len()).rfind(|&index| picks[index] + 1 < sizes[index]) else { break };
        picks[turning] += 1;
        picks[turning + 1..].fill(0);
    }
    Ok(())
}
