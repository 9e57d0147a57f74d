//! Reads a query so that pasted text stays text.
//!
//! Each line goes through three steps: `tokens` finds everything that could be syntax, `grouping`
//! turns back into text whatever does not hold up, and `tree` applies precedence to the rest.

mod grouping;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;
mod upgrade;

pub use self::upgrade::upgrade_query;
use crate::limits::RegexBudget;
use crate::{Expr, Pattern, Query, QueryError, QueryLimits, Scope, Stages, Term, paste};

const MAX_WARNINGS: usize = 5;

#[derive(Clone, Debug)]
pub struct Parsed {
    pub query: Query,
    /// What looked like syntax but was read as text.
    pub warnings: Vec<String>,
    /// For a text of several lines, a term for each line that finds it in a log. It is empty for a single line.
    pub pasted_lines: Vec<Term>,
}

/// Which syntax a text was written for.
#[derive(Clone, Copy, PartialEq)]
enum Grammar {
    Current,
    /// That of the saved queries in a store of format 1, where `phrase:"…"` is text.
    Format1,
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

/// Within the default limits.
pub fn parse(text: &str) -> Result<Parsed, QueryError> {
    parse_within(text, QueryLimits::default())
}

/// For a query that was once accepted, under whatever limits held then.
pub fn parse_accepted(text: &str) -> Result<Parsed, QueryError> {
    parse_within(text, QueryLimits::HIGHEST)
}

pub fn parse_within(text: &str, limits: QueryLimits) -> Result<Parsed, QueryError> {
    parse_by(Grammar::Current, text, limits)
}

fn parse_by(grammar: Grammar, text: &str, limits: QueryLimits) -> Result<Parsed, QueryError> {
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

/// A pasted line that was read as several terms, as one with quotes is, still stands in the log as a whole.
fn term_for_line(line: &str, reading: &Expr) -> Term {
    if let Expr::Text(term) = reading {
        return term.clone();
    }
    Term { scope: Scope::Anywhere, pattern: Pattern::phrase(line) }
}
