//! The parser's entry points, which clean a text and run each of its lines through the steps.

use super::tokens::{self, Grammar};
use super::{grouping, tree};
use crate::limits::RegexBudget;
use crate::{Expr, Pattern, Query, QueryError, QueryLimits, Scope, Stages, Term, paste};

const MAX_WARNINGS: usize = 5;

/// A parsed query, with what the parser noticed about its text.
#[derive(Clone, Debug)]
pub struct Parsed {
    pub query: Query,
    /// A message for each piece that looked like syntax but was read as text.
    pub warnings: Vec<String>,
    /// For a text of several lines, a term for each line that finds it in a log. It is empty for a single line.
    pub pasted_lines: Vec<Term>,
}

impl Parsed {
    /// Reads `text` with all syntax turned off, as [`Query::literal`] does.
    pub fn literal(text: &str) -> Self {
        let term = |line| Term { scope: Scope::Anywhere, pattern: Pattern::Exact(line) };
        let lines = paste::clean_lines(text);
        let pasted_lines = if lines.len() > 1 { lines.into_iter().map(term).collect() } else { Vec::new() };
        Self { query: Query::literal(text), warnings: Vec::new(), pasted_lines }
    }
}

/// Parses a query within the default limits.
pub fn parse(text: &str) -> Result<Parsed, QueryError> {
    parse_within(text, QueryLimits::default())
}

/// Parses a query that was accepted before, such as a saved one. The highest limits apply, since the limits at that
/// time are unknown.
pub fn parse_stored(text: &str) -> Result<Parsed, QueryError> {
    parse_within(text, QueryLimits::HIGHEST)
}

/// Parses a query within `limits`. The lines of a text of several are joined with AND.
pub fn parse_within(text: &str, limits: QueryLimits) -> Result<Parsed, QueryError> {
    parse_by(Grammar::Current, text, limits)
}

/// Parses a query by the rules of `grammar`.
pub(super) fn parse_by(grammar: Grammar, text: &str, limits: QueryLimits) -> Result<Parsed, QueryError> {
    let mut regexes = RegexBudget::new(limits.regex_size);
    let mut parts = Vec::new();
    let mut stages = Stages::default();
    let mut warnings = Vec::new();
    let mut pasted_lines = Vec::new();
    let lines = paste::clean_lines(text);
    for line in &lines {
        let (tokens, stage_text) = tokens::tokenize(line, grammar, &mut regexes, &mut warnings);
        let tokens = grouping::group(line, tokens, limits.depth, &mut warnings)?;
        let part = tree::build(line, tokens);
        if lines.len() > 1 {
            pasted_lines.push(term_for_line(line, &part));
        }
        parts.push(part);
        stages.read(line, stage_text)?;
    }
    warnings.dedup();
    warnings.truncate(MAX_WARNINGS);
    Ok(Parsed { query: Query { filter: Expr::and(parts), stages }, warnings, pasted_lines })
}

/// Returns one term that finds a pasted line in a log. A line that was parsed as several terms, as one with quotes is,
/// becomes a phrase.
fn term_for_line(line: &str, reading: &Expr) -> Term {
    if let Expr::Text(term) = reading {
        return term.clone();
    }
    Term { scope: Scope::Anywhere, pattern: Pattern::phrase(line) }
}
