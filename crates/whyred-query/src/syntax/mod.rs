//! Parses queries in such a way that pasted log text stays text, even where it looks like syntax.
//!
//! `parser` takes each line through three steps: `tokens` finds everything that could be syntax, `grouping` turns
//! incomplete syntax back into text, and `tree` applies precedence to the rest.

mod grouping;
mod parser;
#[cfg(test)]
mod tests;
mod tokens;
mod tree;
mod upgrade;

pub use self::parser::{Parsed, misspelt_stage, parse, parse_stored, parse_within};
pub(crate) use self::tokens::quote;
pub use self::upgrade::upgrade_query;
