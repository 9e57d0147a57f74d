//! The parser's entry points, which clean a text and run each of its lines through the steps.

use super::tokens::{self, Grammar, Kind};
use super::{grouping, tree};
use crate::limits::RegexBudget;
use crate::stages::{self, Captures};
use crate::{Expr, Pattern, Query, QueryError, QueryLimits, Scope, Term, paste, suggest_stage};

const MAX_WARNINGS: usize = 5;
const NOT_A_REGEX: &str =
    r"a regex stands between slashes, has `\/` for a slash, takes no flags after it, and is not negated";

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
    let mut raw_stages = Vec::new();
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
        stages::syntax::read(line, stage_text, limits.depth, &mut raw_stages)?;
    }
    let filter = Expr::and(parts);
    let captures = if grammar == Grammar::Format1 { Captures::default() } else { Captures::of(&filter) };
    let stages = stages::check(raw_stages, &captures, &mut warnings).map_err(|error| {
        let name = &error.line[error.span.clone()];
        if captures.has(name) || !tokens::has_named_group(text, &format!("{name}>")) {
            return error;
        }
        let why = warnings
            .iter()
            .find(|warning| warning.contains("is not a valid regex"))
            .map_or(NOT_A_REGEX, String::as_str);
        QueryError { message: format!("the group `{name}` is not in a regex that the query asks for: {why}"), ..error }
    })?;
    warnings.dedup();
    warnings.truncate(MAX_WARNINGS);
    Ok(Parsed { query: Query { filter, stages }, warnings, pasted_lines })
}

/// Returns the error for a text such as `timeout | cout by job`, which the parser takes for text although it would be a
/// query with stages but for one typing error. It is for a caller who has found that no log holds the text.
pub fn misspelt_stage(text: &str, limits: QueryLimits) -> Option<QueryError> {
    let [line] = &paste::clean_lines(text)[..] else { return None };
    let (tokens, _) =
        tokens::tokenize(line, Grammar::Current, &mut RegexBudget::new(limits.regex_size), &mut Vec::new());
    let words = tokens.iter().filter(|token| matches!(token.kind, Kind::Word));
    let pipe = words.filter_map(|word| Some(word.span.start + line[word.span.clone()].find('|')?)).next()?;
    let after_pipe = line[pipe + 1..].trim_start();
    let (typed, rest) =
        after_pipe.split_at(after_pipe.find(|letter: char| !letter.is_alphabetic()).unwrap_or(after_pipe.len()));
    let corrected = format!("{}| {}{rest}", &line[..pipe], suggest_stage(typed)?);
    parse_within(&corrected, limits).ok().filter(|parsed| !parsed.query.stages.is_empty())?;
    stages::syntax::read(line, &line[pipe..], limits.depth, &mut Vec::new()).err()
}

/// Returns one term that finds a pasted line in a log. A line that was parsed as several terms, as one with quotes is,
/// becomes a phrase.
fn term_for_line(line: &str, reading: &Expr) -> Term {
    if let Expr::Text(term) = reading {
        return term.clone();
    }
    Term { scope: Scope::Anywhere, pattern: Pattern::phrase(line) }
}
