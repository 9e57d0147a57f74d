//! Reads a query so that pasted text stays text.
//!
//! Each line goes through three steps: `tokens` finds everything that could be syntax, `grouping`
//! turns back into text whatever does not hold up, and `tree` applies precedence to the rest.

mod grouping;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;

use crate::{Expr, Query, QueryError, Stages, paste};

const MAX_WARNINGS: usize = 5;

#[derive(Clone, Debug)]
pub struct Parsed {
    pub query: Query,
    /// What looked like syntax but was read as text.
    pub warnings: Vec<String>,
}

pub fn parse(text: &str) -> Result<Parsed, QueryError> {
    let mut parts = Vec::new();
    let mut stages = Stages::default();
    let mut warnings = Vec::new();
    for line in paste::clean_lines(text) {
        let (tokens, stage_text) = tokens::tokenize(&line, &mut warnings);
        let tokens = grouping::group(&line, tokens, &mut warnings)?;
        parts.push(tree::build(&line, tokens));
        stages.read(&line, stage_text)?;
    }
    warnings.dedup();
    warnings.truncate(MAX_WARNINGS);
    Ok(Parsed { query: Query { filter: Expr::and(parts), stages }, warnings })
}
