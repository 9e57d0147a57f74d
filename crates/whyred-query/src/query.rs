//! A query as it was read.

use std::collections::HashSet;

use regex_automata::meta::Regex;

use crate::{Aggregate, Field, Filter, Sort, SortKey, Stages, paste};

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub filter: Expr,
    pub stages: Stages,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Expr {
    /// With no parts it holds for every job.
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    Text(Term),
    Filter(Filter),
    Saved(String),
    /// Holds for a job whose faults are all covered by known issues, which have these queries. It stands for `is:known`.
    Known(Vec<Expr>),
}

/// Something that one line must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub scope: Scope,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The job's name, annotations and log.
    Anywhere,
    Log,
    /// Error annotations, the log's error lines, failed tests and the excerpt.
    Error,
}

/// What a term looks for in a line, in any letter case.
#[derive(Clone, Debug)]
pub enum Pattern {
    /// Bare words or `phrase:"…"`: these words in this order, with any run of white space between them.
    Phrase(Vec<String>),
    /// `words:"…"`: all these words in any order, within one piece of a line between carriage returns.
    Words(Vec<String>),
    /// Quoted text, with its white space as it was typed.
    Exact(String),
    Regex {
        source: String,
        compiled: Regex,
    },
}

impl Pattern {
    /// The phrase that the words of `text` make.
    pub fn phrase(text: &str) -> Self {
        Self::Phrase(text.split_whitespace().map(str::to_owned).collect())
    }

    pub(crate) fn words(text: &str) -> Self {
        Self::Words(text.split_whitespace().map(str::to_owned).collect())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        match self {
            Self::Phrase(ours) => matches!(other, Self::Phrase(theirs) if ours == theirs),
            Self::Words(ours) => matches!(other, Self::Words(theirs) if ours == theirs),
            Self::Exact(ours) => matches!(other, Self::Exact(theirs) if ours == theirs),
            Self::Regex { source: ours, .. } => matches!(other, Self::Regex { source, .. } if ours == source),
        }
    }
}

impl Query {
    /// Whether its answer depends on the jobs' diagnoses.
    pub fn needs_diagnoses(&self) -> bool {
        let filters_by_them = self.filter.leaves().into_iter().any(|leaf| match leaf {
            Expr::Text(term) => term.scope == Scope::Error,
            Expr::Filter(filter) => filter.field().is_diagnosed() || filter.verdicts().next().is_some(),
            Expr::Known(_) => true,
            _ => false,
        });
        let groups_by_them = matches!(&self.stages.aggregate,
            Some(Aggregate::Count(fields) | Aggregate::Rate(fields)) if fields.iter().any(Field::is_diagnosed));
        let sorts_by_them =
            matches!(&self.stages.sort, Some(Sort { key: SortKey::Field(field), .. }) if field.is_diagnosed());
        filters_by_them || groups_by_them || sorts_by_them
    }

    /// Reads `text` with all syntax turned off: each of its lines is exact text.
    pub fn literal(text: &str) -> Self {
        let lines = paste::clean_lines(text);
        let mut seen = HashSet::new();
        let terms = lines.iter().filter(|line| seen.insert(*line)).map(|line| Expr::text(Pattern::Exact(line.clone())));
        Self { filter: Expr::and(terms), stages: Stages::default() }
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

    /// Those of its parts that only say where and when to look. A rate is out of the jobs that they let through.
    pub fn scope(&self) -> Self {
        let narrows = |leaf: &&Self| {
            use Field::{Axis, Branch, Created, Event, Job, Label, Matrix, Repo, Workflow};
            matches!(leaf, Self::Filter(filter) if matches!(filter.field(), Repo | Workflow | Job | Branch | Event | Matrix | Axis(_) | Label(_) | Created))
        };
        Self::and(self.conjuncts().iter().filter(|part| part.leaves().iter().all(narrows)).cloned())
    }

    /// The terms and filters that a match has, rather than lacks.
    pub fn wanted(&self) -> Vec<&Self> {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::wanted).collect(),
            Self::Not(_) => Vec::new(),
            leaf => vec![leaf],
        }
    }

    /// The same with `words:"…"` in place of each phrase of several words that a match must have.
    pub fn loosened(&self) -> Self {
        match self {
            Self::And(parts) => Self::And(parts.iter().map(Self::loosened).collect()),
            Self::Or(parts) => Self::Or(parts.iter().map(Self::loosened).collect()),
            Self::Text(Term { scope, pattern: Pattern::Phrase(words) }) if words.len() > 1 => {
                Self::Text(Term { scope: *scope, pattern: Pattern::Words(words.clone()) })
            }
            Self::Not(_) | Self::Text(_) | Self::Filter(_) | Self::Saved(_) | Self::Known(_) => self.clone(),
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

    /// Replaces each leaf with what `replace` gives for it.
    pub fn replace_leaves<E>(&self, replace: &mut impl FnMut(&Self) -> Result<Self, E>) -> Result<Self, E> {
        let mut replace_all =
            |parts: &[Self]| parts.iter().map(|part| part.replace_leaves(replace)).collect::<Result<Vec<_>, E>>();
        Ok(match self {
            Self::And(parts) => Self::and(replace_all(parts)?),
            Self::Or(parts) => Self::or(replace_all(parts)?),
            Self::Not(inner) => Self::Not(Box::new(inner.replace_leaves(replace)?)),
            leaf => replace(leaf)?,
        })
    }
}
