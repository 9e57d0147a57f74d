//! Reads a query so that pasted text stays text.
//!
//! Each line goes through three steps: `tokens` finds everything that could be syntax, `grouping`
//! turns back into text whatever does not hold up, and `tree` applies precedence to the rest.

mod grouping;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;

use crate::limits::RegexBudget;
use crate::{Expr, Query, QueryError, QueryLimits, Stages, paste};

const MAX_WARNINGS: usize = 5;

#[derive(Clone, Debug)]
pub struct Parsed {
    pub query: Query,
    /// What looked like syntax but was read as text.
    pub warnings: Vec<String>,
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
    let mut regexes = RegexBudget::new(limits.regex_size);
    let mut parts = Vec::new();
    let mut stages = Stages::default();
    let mut warnings = Vec::new();
    for line in paste::clean_lines(text) {
        let (tokens, stage_text) = tokens::tokenize(&line, &mut regexes, &mut warnings);
        let tokens = grouping::group(&line, tokens, limits.depth, &mut warnings)?;
        parts.push(tree::build(&line, tokens));
        stages.read(&line, stage_text)?;
    }
    warnings.dedup();
    warnings.truncate(MAX_WARNINGS);
    Ok(Parsed { query: Query { filter: Expr::and(parts), stages }, warnings })
}
