//! Derives the literal text that a line must contain to match a term. An index uses this to propose blocks.

use std::collections::BTreeSet;

use regex_syntax::hir::{Class, Hir, HirKind};
use whyred_model::{fold, fold_char};

/// The most alternative literals into which one part of a regex is expanded.
const MAX_EXPANSIONS: usize = 16;

/// An AND/OR tree of substrings that every matching line satisfies. A line that satisfies it may still not match.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Prefilter {
    /// The line must contain this case-folded text. Every line contains the empty text.
    Text(Vec<u8>),
    /// The line must contain this case-folded text, with any run of white space for each of its spaces. An index that
    /// cannot tell may pass over this condition.
    Phrase(Vec<u8>),
    /// The line must satisfy all of these.
    All(Vec<Prefilter>),
    /// The line must satisfy at least one of these, so an empty list matches nothing.
    Any(Vec<Prefilter>),
}

/// All the case-folded texts that a part of a regex can match.
type LiteralSet = BTreeSet<Vec<u8>>;

impl Prefilter {
    const MATCH_ALL: Self = Self::Text(Vec::new());

    /// Returns a few literals of which a matching line must contain one.
    pub(crate) fn required_literals(&self) -> Vec<&[u8]> {
        self.required_literals_up_to(MAX_EXPANSIONS)
    }

    /// Returns literals of which a matching line must contain one. Of the sets with at most `max_count` literals, it
    /// picks the one whose shortest literal is longest.
    pub fn required_literals_up_to(&self, max_count: usize) -> Vec<&[u8]> {
        let of_part = |part| Self::required_literals_up_to(part, max_count);
        let shortest =
            |texts: &Vec<&[u8]>| texts.iter().map(|text| text.len()).min().filter(|_| texts.len() <= max_count);
        match self {
            Self::Text(text) => vec![text],
            Self::Phrase(_) => vec![&[]],
            Self::Any(options) => options.iter().flat_map(of_part).collect(),
            Self::All(parts) => parts.iter().map(of_part).max_by_key(shortest).unwrap_or_else(|| vec![&[]]),
        }
    }

    /// Extracts the prefilter of a parsed regex. A regex without required literals gives one that every line satisfies.
    pub fn of_hir(hir: &Hir) -> Self {
        if let Some(literals) = expand(hir) {
            return Self::one_of(literals);
        }
        match hir.kind() {
            HirKind::Capture(capture) => Self::of_hir(&capture.sub),
            HirKind::Repetition(repetition) if repetition.min > 0 => Self::of_hir(&repetition.sub),
            HirKind::Alternation(branches) => Self::Any(branches.iter().map(Self::of_hir).collect()),
            HirKind::Concat(parts) => Self::of_concat(parts),
            _ => Self::MATCH_ALL,
        }
    }

    /// Joins neighbouring parts into runs of literals that are as long as possible, and requires every run.
    fn of_concat(parts: &[Hir]) -> Self {
        let mut required = Vec::new();
        let mut run = empty_text();
        for part in parts {
            let Some(next) = expand(part) else {
                required.push(Self::one_of(run));
                required.push(Self::of_hir(part));
                run = empty_text();
                continue;
            };
            if let Some(longer) = cross_product(&run, &next) {
                run = longer;
            } else {
                required.push(Self::one_of(run));
                run = next;
            }
        }
        required.push(Self::one_of(run));
        Self::All(required)
    }

    fn one_of(literals: LiteralSet) -> Self {
        Self::Any(literals.into_iter().map(Self::Text).collect())
    }
}

fn empty_text() -> LiteralSet {
    BTreeSet::from([Vec::new()])
}

/// Returns every case-folded text that `hir` can match, or `None` if there are too many.
fn expand(hir: &Hir) -> Option<LiteralSet> {
    let all: LiteralSet = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => empty_text(),
        HirKind::Literal(literal) => BTreeSet::from([fold(str::from_utf8(&literal.0).ok()?)]),
        HirKind::Class(Class::Unicode(class)) => {
            let letters: Vec<char> =
                class.iter().flat_map(|range| range.start()..=range.end()).take(4 * MAX_EXPANSIONS).collect();
            if letters.len() == 4 * MAX_EXPANSIONS {
                return None;
            }
            letters.into_iter().map(|letter| fold_char(letter).to_string().into_bytes()).collect()
        }
        // An empty class is always one of bytes.
        HirKind::Class(Class::Bytes(class)) if class.ranges().is_empty() => LiteralSet::new(),
        HirKind::Class(Class::Bytes(class)) => expand(&Hir::class(Class::Unicode(class.to_unicode_class()?)))?,
        HirKind::Capture(capture) => expand(&capture.sub)?,
        HirKind::Repetition(repetition) if (repetition.min, repetition.max) == (0, Some(1)) => {
            &expand(&repetition.sub)? | &empty_text()
        }
        HirKind::Concat(parts) => {
            parts.iter().try_fold(empty_text(), |start, part| cross_product(&start, &expand(part)?))?
        }
        HirKind::Alternation(branches) => {
            branches.iter().try_fold(LiteralSet::new(), |all, branch| Some(&all | &expand(branch)?))?
        }
        HirKind::Repetition(_) => return None,
    };
    (all.len() <= MAX_EXPANSIONS).then_some(all)
}

/// Returns each start followed by each end, or `None` if that gives too many texts.
fn cross_product(starts: &LiteralSet, ends: &LiteralSet) -> Option<LiteralSet> {
    if starts.len() * ends.len() > MAX_EXPANSIONS {
        return None;
    }
    Some(starts.iter().flat_map(|start| ends.iter().map(move |end| [start.as_slice(), end].concat())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met_by(prefilter: &Prefilter, text: &str) -> bool {
        match prefilter {
            Prefilter::Text(needle) => memchr::memmem::find(&fold(text), needle).is_some(),
            Prefilter::Phrase(_) => unreachable!("no regex gives a phrase"),
            Prefilter::All(parts) => parts.iter().all(|part| met_by(part, text)),
            Prefilter::Any(parts) => parts.iter().any(|part| met_by(part, text)),
        }
    }

    #[test]
    fn a_regex_needs_its_literals() {
        for (regex, matching, ruled_out) in [
            (r"exit code 13[79]", "EXIT CODE 139", "exit code 138"),
            (r"timed? ?out after \d+", "Timeout after 5", "timed  out after 5"),
            (r"(?-i)Panic(ked)+ at", "Panicked at", "Panic at"),
            (r"^(foo\w+|bar)baz$", "barbaz", "foox"),
            (r"gear|shaft[a&&b]", "gear", "shaft"),
        ] {
            let prefilter = Prefilter::of_hir(
                &regex_syntax::ParserBuilder::new().case_insensitive(true).build().parse(regex).unwrap(),
            );
            assert!(met_by(&prefilter, matching) && !met_by(&prefilter, ruled_out), "{regex}");
        }
    }
}
