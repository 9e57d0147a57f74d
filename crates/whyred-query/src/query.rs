//! The syntax tree of a query, and the operations that inspect and rewrite it.

use std::collections::HashSet;
use std::sync::Arc;

use regex_automata::meta::Regex;
use regex_syntax::hir::Hir;

use crate::stages::{self, Captures};
use crate::{Column, Field, Filter, Origin, QueryError, QueryLimits, Stage, Stages, paste};

/// A parsed query. Printing it gives text that parses back to an equal query.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// The condition that selects jobs.
    pub filter: Expr,
    /// The pipeline that the selected jobs go through.
    pub stages: Stages,
}

/// A boolean condition on a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// Holds if all of its parts do. With no parts, it holds for every job.
    And(Vec<Expr>),
    /// Holds if any of its parts does.
    Or(Vec<Expr>),
    Not(Box<Expr>),
    /// Holds if a line of the job matches the term.
    Text(Term),
    /// Holds if a field of the job has one of the filter's values.
    Filter(Filter),
    /// Refers to the saved query of this name. It must be expanded before the query runs.
    Saved(String),
    /// Holds for a job whose faults are all covered by known issues, which have these queries. It is the expanded form
    /// of `is:known`, and never comes from the parser.
    Known(Vec<Expr>),
}

/// A text search: a pattern that one line must match, and the texts of a job in which to look for that line.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub scope: Scope,
    pub pattern: Pattern,
}

/// The texts of a job that a term searches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The job's name, annotations and log.
    Anywhere,
    /// The log alone, as `log:` asks for.
    Log,
    /// Error annotations, the log's error lines, failed tests and the excerpt, as `error:` asks for.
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
    /// `similar:"…"`: a whole line that equals this text once the variable parts of both are masked.
    Similar(String),
    /// `/…/`: a regex, as its source without the slashes, and in parsed and in compiled form.
    Regex { source: String, parsed: Arc<Hir>, compiled: Regex },
}

impl Pattern {
    /// Builds a phrase from the words of `text`.
    pub fn phrase(text: &str) -> Self {
        Self::Phrase(text.split_whitespace().map(str::to_owned).collect())
    }

    /// Builds a pattern that matches the words of `text` in any order.
    pub(crate) fn words(text: &str) -> Self {
        Self::Words(text.split_whitespace().map(str::to_owned).collect())
    }

    /// Returns the names of a regex's named groups.
    pub fn capture_names(&self) -> Vec<&str> {
        match self {
            Self::Regex { compiled, .. } => compiled.group_info().all_names().filter_map(|(.., name)| name).collect(),
            Self::Phrase(_) | Self::Words(_) | Self::Exact(_) | Self::Similar(_) => Vec::new(),
        }
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        match self {
            Self::Phrase(ours) => matches!(other, Self::Phrase(theirs) if ours == theirs),
            Self::Words(ours) => matches!(other, Self::Words(theirs) if ours == theirs),
            Self::Exact(ours) => matches!(other, Self::Exact(theirs) if ours == theirs),
            Self::Similar(ours) => matches!(other, Self::Similar(theirs) if ours == theirs),
            Self::Regex { source: ours, .. } => matches!(other, Self::Regex { source, .. } if ours == source),
        }
    }
}

impl Query {
    /// Returns true if the query's answer depends on the jobs' diagnoses.
    pub fn needs_diagnoses(&self) -> bool {
        let filters_by_them = self.filter.leaves().into_iter().any(|leaf| match leaf {
            Expr::Text(term) => term.scope == Scope::Error,
            Expr::Filter(filter) => filter.field().is_diagnosed() || filter.verdicts().next().is_some(),
            Expr::Known(_) => true,
            Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Saved(_) => false,
        });
        filters_by_them
            || self.stages.iter().flat_map(Stage::columns).any(Column::is_diagnosed)
            || self.needs_passing_logs()
    }

    /// Returns true if the query reads test results or versions, which are read from the logs of jobs that passed too.
    pub fn needs_passing_logs(&self) -> bool {
        let reads_tests =
            |stage: &Stage| *stage == Stage::Tests || matches!(stage, Stage::Group(own) if own.rated_test().is_some());
        let is_derived_filter = |leaf: &&Expr| matches!(leaf, Expr::Filter(filter) if filter.field().is_derived());
        let is_derived_column = |column: &Column| matches!(&column.origin, Origin::Field(field) if field.is_derived());
        self.stages.iter().any(reads_tests)
            || self.filter.leaves().iter().any(is_derived_filter)
            || self.stages.iter().flat_map(Stage::columns).any(is_derived_column)
    }

    /// Returns the query with `expanded` for its filter, in which its saved queries are spelt out. The stages are
    /// checked again, since the regexes of those queries can give them columns.
    pub fn with_expanded_filter(&self, expanded: Expr) -> Result<Self, QueryError> {
        if !Captures::of(&self.filter).may_have_more {
            return Ok(Self { filter: expanded, stages: self.stages.clone() });
        }
        let line = paste::clean_lines(&self.stages.to_string()).concat();
        let mut raw = Vec::new();
        stages::syntax::read(&line, &line, QueryLimits::HIGHEST.depth, &mut raw)?;
        Ok(Self { stages: stages::check(raw, &Captures::of(&expanded), &mut Vec::new())?, filter: expanded })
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
    /// Builds a term that searches all texts of a job for the pattern.
    pub fn text(pattern: Pattern) -> Self {
        Self::Text(Term { scope: Scope::Anywhere, pattern })
    }

    /// Joins parts with AND. Nested ANDs are flattened, and a single part is returned as it is.
    pub fn and(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            if let Self::And(inner) = part {
                flat.extend(inner);
            } else {
                flat.push(part);
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::And(flat) }
    }

    /// Joins parts with OR. Nested ORs are flattened, and a single part is returned as it is.
    pub fn or(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for part in parts {
            if let Self::Or(inner) = part {
                flat.extend(inner);
            } else {
                flat.push(part);
            }
        }
        if flat.len() == 1 { flat.remove(0) } else { Self::Or(flat) }
    }

    /// Returns the parts of a top-level AND, or else the expression itself as the only part.
    pub fn conjuncts(&self) -> &[Self] {
        if let Self::And(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// Returns the AND of the conjuncts that only say where and when to look, such as `repo:` and `since:`. They also
    /// narrow the denominator of `| rate`.
    pub fn scope(&self) -> Self {
        let narrows = |leaf: &&Self| {
            use Field::{Axis, Branch, Created, Event, Job, Label, Matrix, Repo, Version, Workflow};
            let Self::Filter(filter) = leaf else { return false };
            matches!(
                filter.field(),
                Repo | Workflow | Job | Branch | Event | Matrix | Axis(_) | Label(_) | Version(_) | Created
            )
        };
        Self::and(self.conjuncts().iter().filter(|part| part.leaves().iter().all(narrows)).cloned())
    }

    /// Returns the leaves that are not under a NOT, left to right.
    pub fn positive_leaves(&self) -> Vec<&Self> {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::positive_leaves).collect(),
            Self::Not(_) => Vec::new(),
            Self::Text(_) | Self::Filter(_) | Self::Saved(_) | Self::Known(_) => vec![self],
        }
    }

    /// Returns a copy in which each phrase of several words matches in any order, as `words:"…"`. Negated phrases stay.
    pub fn with_words_in_any_order(&self) -> Self {
        match self {
            Self::And(parts) => Self::And(parts.iter().map(Self::with_words_in_any_order).collect()),
            Self::Or(parts) => Self::Or(parts.iter().map(Self::with_words_in_any_order).collect()),
            Self::Text(Term { scope, pattern: Pattern::Phrase(words) }) if words.len() > 1 => {
                Self::Text(Term { scope: *scope, pattern: Pattern::Words(words.clone()) })
            }
            Self::Not(_) | Self::Text(_) | Self::Filter(_) | Self::Saved(_) | Self::Known(_) => self.clone(),
        }
    }

    /// Returns all terms, filters and references to saved queries, left to right.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::leaves).collect(),
            Self::Not(inner) => inner.leaves(),
            Self::Text(_) | Self::Filter(_) | Self::Saved(_) | Self::Known(_) => vec![self],
        }
    }

    /// Returns a copy in which each leaf is replaced by the result of `replace`. The first error ends the rewrite.
    pub fn replace_leaves<E>(&self, replace: &mut impl FnMut(&Self) -> Result<Self, E>) -> Result<Self, E> {
        let mut replace_all =
            |parts: &[Self]| parts.iter().map(|part| part.replace_leaves(replace)).collect::<Result<Vec<_>, E>>();
        Ok(match self {
            Self::And(parts) => Self::and(replace_all(parts)?),
            Self::Or(parts) => Self::or(replace_all(parts)?),
            Self::Not(inner) => Self::Not(Box::new(inner.replace_leaves(replace)?)),
            Self::Text(_) | Self::Filter(_) | Self::Saved(_) | Self::Known(_) => replace(self)?,
        })
    }
}
