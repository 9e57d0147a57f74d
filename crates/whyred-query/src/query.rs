//! A query as it was read.

use std::collections::HashSet;

use regex::{Regex, RegexBuilder};

use crate::{Filter, Stages, paste};

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub filter: Expr,
    pub stages: Stages,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// With no parts it holds for every job.
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Text(Term),
    Filter(Filter),
    Saved(String),
}

/// Something that one line must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub scope: Scope,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The job's name, annotations and log.
    Anywhere,
    Log,
    /// Error annotations and the log's error lines.
    Error,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Words(Vec<String>),
    Phrase(String),
    Regex(Regex),
}

impl Pattern {
    pub(crate) fn regex(source: &str) -> Result<Self, regex::Error> {
        RegexBuilder::new(source).case_insensitive(true).build().map(Self::Regex)
    }

    pub(crate) fn words(text: &str) -> Self {
        Self::Words(text.split_whitespace().map(str::to_owned).collect())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Words(ours), Self::Words(theirs)) => ours == theirs,
            (Self::Phrase(ours), Self::Phrase(theirs)) => ours == theirs,
            (Self::Regex(ours), Self::Regex(theirs)) => ours.as_str() == theirs.as_str(),
            _ => false,
        }
    }
}

impl Query {
    /// Reads `text` with all syntax turned off: each of its lines is a phrase.
    pub fn literal(text: &str) -> Self {
        let lines = paste::clean_lines(text);
        let mut seen = HashSet::new();
        let phrases =
            lines.iter().filter(|line| seen.insert(*line)).map(|line| Expr::text(Pattern::Phrase(line.clone())));
        Self { filter: Expr::and(phrases), stages: Stages::default() }
    }
}

impl Expr {
    pub fn text(pattern: Pattern) -> Self {
        Self::Text(Term { scope: Scope::Anywhere, pattern })
    }

    pub fn and(parts: impl IntoIterator<Item = Self>) -> Self {
        let flatten = |part| if let Self::And(parts) = part { parts } else { vec![part] };
        <[Self; 1]>::try_from(parts.into_iter().flat_map(flatten).collect::<Vec<_>>())
            .map_or_else(Self::And, |[only]| only)
    }

    pub fn or(parts: impl IntoIterator<Item = Self>) -> Self {
        let flatten = |part| if let Self::Or(parts) = part { parts } else { vec![part] };
        <[Self; 1]>::try_from(parts.into_iter().flat_map(flatten).collect::<Vec<_>>())
            .map_or_else(Self::Or, |[only]| only)
    }

    /// The parts that must all hold.
    pub fn conjuncts(&self) -> &[Self] {
        match self {
            Self::And(parts) => parts,
            other => std::slice::from_ref(other),
        }
    }

    /// The terms, filters and saved names, left to right.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::leaves).collect(),
            Self::Not(inner) => inner.leaves(),
            leaf => vec![leaf],
        }
    }

    /// Replaces each `saved:NAME` with what `lookup` gives for it.
    pub fn replace_saved<E>(&self, lookup: &mut impl FnMut(&str) -> Result<Self, E>) -> Result<Self, E> {
        let mut replace_all =
            |parts: &[Self]| parts.iter().map(|part| part.replace_saved(lookup)).collect::<Result<Vec<_>, E>>();
        Ok(match self {
            Self::And(parts) => Self::and(replace_all(parts)?),
            Self::Or(parts) => Self::or(replace_all(parts)?),
            Self::Not(inner) => Self::Not(Box::new(inner.replace_saved(lookup)?)),
            Self::Saved(name) => lookup(name)?,
            leaf => leaf.clone(),
        })
    }
}
