//! The error for a query that cannot be parsed, with the position of the mistake.

use std::fmt;
use std::ops::Range;

/// How many characters of the query are shown on each side of the mistake.
const SURROUNDINGS: usize = 40;

/// A mistake in a query. It displays as its message, followed by the line with carets under the mistake.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct QueryError {
    /// What is wrong, and usually what would work instead.
    pub message: String,
    /// The line of the query that has the mistake.
    pub line: String,
    /// The position of the mistake, as byte offsets into `line`.
    pub span: Range<usize>,
}

impl QueryError {
    /// Builds an error that points at `spot`, which must be a slice of `line`.
    pub(crate) fn at(line: &str, spot: &str, message: impl Into<String>) -> Self {
        let start = nom::Offset::offset(line, spot);
        Self { message: message.into(), line: line.to_owned(), span: start..start + spot.len() }
    }
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let before = &self.line[..self.span.start];
        let before: String = before.chars().skip(before.chars().count().saturating_sub(SURROUNDINGS)).collect();
        let width = self.line[self.span.clone()].chars().count().clamp(1, SURROUNDINGS);
        let after: String = self.line[self.span.start..].chars().take(width + SURROUNDINGS).collect();
        let shown = format!("{before}{after}").replace('\t', " ");
        write!(f, "{}\n  {shown}\n  {}{}", self.message, " ".repeat(before.chars().count()), "^".repeat(width))
    }
}
