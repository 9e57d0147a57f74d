//! What text a line must hold to have any chance of matching. An index uses this to propose blocks.

use std::collections::BTreeSet;

use regex_syntax::hir::{Class, Hir, HirKind};
use whyred_model::{fold, fold_char};

/// The most spellings of one stretch of a regex that are worth telling apart.
const MAX_SPELLINGS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Needs {
    /// This folded text. If it is empty, nothing is needed.
    Text(Vec<u8>),
    All(Vec<Needs>),
    Any(Vec<Needs>),
}

type Spellings = BTreeSet<Vec<u8>>;

impl Needs {
    const NOTHING: Self = Self::Text(Vec::new());

    /// A few texts of which a matching line must hold one: those whose shortest is longest.
    pub(crate) fn telling_texts(&self) -> Vec<&[u8]> {
        let shortest =
            |texts: &Vec<&[u8]>| texts.iter().map(|text| text.len()).min().filter(|_| texts.len() <= MAX_SPELLINGS);
        match self {
            Self::Text(text) => vec![text],
            Self::Any(options) => options.iter().flat_map(Self::telling_texts).collect(),
            Self::All(parts) => parts.iter().map(Self::telling_texts).max_by_key(shortest).unwrap_or_else(|| vec![&[]]),
        }
    }

    pub fn of_hir(hir: &Hir) -> Self {
        if let Some(spellings) = spellings(hir) {
            return Self::one_of(spellings);
        }
        match hir.kind() {
            HirKind::Capture(capture) => Self::of_hir(&capture.sub),
            HirKind::Repetition(repetition) if repetition.min > 0 => Self::of_hir(&repetition.sub),
            HirKind::Alternation(branches) => Self::Any(branches.iter().map(Self::of_hir).collect()),
            HirKind::Concat(parts) => {
                let mut needs = Vec::new();
                let mut stretch = empty_text();
                for part in parts {
                    let next = spellings(part);
                    if let Some(longer) = next.as_ref().and_then(|next| joined(&stretch, next)) {
                        stretch = longer;
                        continue;
                    }
                    needs.push(Self::one_of(stretch));
                    stretch = next.unwrap_or_else(|| {
                        needs.push(Self::of_hir(part));
                        empty_text()
                    });
                }
                needs.push(Self::one_of(stretch));
                Self::All(needs)
            }
            _ => Self::NOTHING,
        }
    }

    fn one_of(spellings: Spellings) -> Self {
        Self::Any(spellings.into_iter().map(Self::Text).collect())
    }
}

fn empty_text() -> Spellings {
    BTreeSet::from([Vec::new()])
}

/// Every folded text that `hir` can match, if there are few.
fn spellings(hir: &Hir) -> Option<Spellings> {
    let all: Spellings = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => empty_text(),
        HirKind::Literal(literal) => BTreeSet::from([fold(str::from_utf8(&literal.0).ok()?)]),
        HirKind::Class(Class::Unicode(class)) => {
            let letters: Vec<char> =
                class.iter().flat_map(|range| range.start()..=range.end()).take(4 * MAX_SPELLINGS).collect();
            if letters.len() == 4 * MAX_SPELLINGS {
                return None;
            }
            letters.into_iter().map(|letter| fold_char(letter).to_string().into_bytes()).collect()
        }
        // An empty class is always one of bytes.
        HirKind::Class(Class::Bytes(class)) if class.ranges().is_empty() => Spellings::new(),
        HirKind::Class(Class::Bytes(class)) => spellings(&Hir::class(Class::Unicode(class.to_unicode_class()?)))?,
        HirKind::Capture(capture) => spellings(&capture.sub)?,
        HirKind::Repetition(repetition) if (repetition.min, repetition.max) == (0, Some(1)) => {
            &spellings(&repetition.sub)? | &empty_text()
        }
        HirKind::Concat(parts) => {
            parts.iter().try_fold(empty_text(), |start, part| joined(&start, &spellings(part)?))?
        }
        HirKind::Alternation(branches) => {
            branches.iter().try_fold(Spellings::new(), |all, branch| Some(&all | &spellings(branch)?))?
        }
        HirKind::Repetition(_) => return None,
    };
    (all.len() <= MAX_SPELLINGS).then_some(all)
}

fn joined(starts: &Spellings, ends: &Spellings) -> Option<Spellings> {
    let pairs =
        || starts.iter().flat_map(|start| ends.iter().map(move |end| [start.as_slice(), end].concat())).collect();
    (starts.len() * ends.len() <= MAX_SPELLINGS).then(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met_by(needs: &Needs, text: &str) -> bool {
        match needs {
            Needs::Text(needle) => memchr::memmem::find(&fold(text), needle).is_some(),
            Needs::All(parts) => parts.iter().all(|part| met_by(part, text)),
            Needs::Any(parts) => parts.iter().any(|part| met_by(part, text)),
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
            let needs =
                Needs::of_hir(&regex_syntax::ParserBuilder::new().case_insensitive(true).build().parse(regex).unwrap());
            assert!(met_by(&needs, matching) && !met_by(&needs, ruled_out), "{regex}");
        }
    }
}
