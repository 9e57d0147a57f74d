//! Finds a test by another spelling of its name, as a runner's summary or a report has it.

use foldhash::{HashMap, HashSet};

use crate::diagnosis::name_parts;

/// The most names that one spelling is compared with.
const MAX_CANDIDATES: usize = 200;

/// How closely a spelling fits a name. The closest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// They have the same words in the same order.
    Whole,
    /// The name ends with the spelling's words, and has a file, a package or a class before them.
    End,
    /// The name has all of the spelling's words.
    Words,
    /// The spelling ends with the name's words.
    Longer,
}

/// An index of names by their words.
pub(super) struct NameIndex<'n> {
    names: Vec<Vec<&'n str>>,
    with_word: HashMap<&'n str, Vec<usize>>,
}

impl<'n> NameIndex<'n> {
    pub(super) fn new(names: impl Iterator<Item = &'n str>) -> Self {
        let names = Vec::from_iter(names.map(name_parts));
        let mut with_word: HashMap<&str, Vec<usize>> = HashMap::default();
        for (position, words) in names.iter().enumerate() {
            for &word in words {
                let positions = with_word.entry(word).or_default();
                if positions.last() != Some(&position) {
                    positions.push(position);
                }
            }
        }
        Self { names, with_word }
    }

    /// Returns the positions of the names that a spelling may stand for, the closest first.
    pub(super) fn find(&self, spelling: &str) -> Vec<(Fit, usize)> {
        let words = name_parts(spelling);
        let having = |word: &&str| self.with_word.get(*word).map_or(&[][..], Vec::as_slice);
        let with_rarest = words.iter().map(having).min_by_key(|positions| positions.len()).unwrap_or_default();
        let with_last = words.last().map(having).unwrap_or_default();
        let candidates = with_rarest.iter().take(MAX_CANDIDATES).chain(with_last.iter().take(MAX_CANDIDATES));
        let fit = |&position: &usize| {
            let name = &self.names[position];
            let fit = if *name == words {
                Fit::Whole
            } else if name.ends_with(&words) {
                Fit::End
            } else if words.iter().all(|word| name.contains(word)) {
                Fit::Words
            } else {
                words.ends_with(name).then_some(Fit::Longer)?
            };
            Some((fit, position))
        };
        let mut found = Vec::from_iter(HashSet::from_iter(candidates).into_iter().filter_map(fit));
        found.sort_unstable();
        found
    }
}

/// Returns true if a name is a shorter one with something before it, such as its crate or its package.
pub(super) fn is_longer_form(name: &str, shorter: &str) -> bool {
    name.len() > shorter.len() && name.ends_with(shorter)
}
