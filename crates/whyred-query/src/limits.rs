//! Limits on a query's nesting depth and on the size of its compiled regexes.

use bytesize::ByteSize;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::Pattern;

/// Each regex takes at least this many bytes from the budget, which bounds the number of regexes in a query.
const MIN_REGEX_BYTES: u64 = 256 << 10;

/// The limits within which a query is parsed. A query beyond them is an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueryLimits {
    /// The deepest nesting of bracketed groups.
    pub depth: usize,
    /// The most bytes that all compiled regexes of a query take together.
    pub regex_size: u64,
}

/// Tracks the bytes that are left for the regexes of one query.
pub(crate) struct RegexBudget {
    limit: u64,
    left: u64,
}

/// Why a regex was not compiled. Each variant holds a message for the user.
pub(crate) enum RegexError {
    /// The text is not a valid regex.
    Invalid(String),
    /// The regex does not fit into what is left of the budget.
    OverLimit(String),
}

impl QueryLimits {
    /// The highest limits that a setting can ask for.
    pub const HIGHEST: Self = Self { depth: 128, regex_size: 1 << 30 };
}

impl Default for QueryLimits {
    fn default() -> Self {
        Self { depth: 32, regex_size: 32 << 20 }
    }
}

impl RegexBudget {
    /// Starts a budget of `limit` bytes.
    pub(crate) fn new(limit: u64) -> Self {
        Self { limit, left: limit }
    }

    /// Compiles a case-insensitive regex, and charges its size to the budget.
    ///
    /// Compiling cannot be interrupted, so a large regex is compiled in full only once.
    pub(crate) fn compile(&mut self, source: &str) -> Result<Pattern, RegexError> {
        let hir = syntax::parse_with(source, &syntax::Config::new().case_insensitive(true))
            .map_err(|error| RegexError::Invalid(error.to_string()))?;
        for size_limit in [MIN_REGEX_BYTES.min(self.left), self.left].into_iter().filter(|&size_limit| size_limit > 0) {
            let config = Regex::config().nfa_size_limit(Some(size_limit as usize));
            match Regex::builder().configure(config).build_from_hir(&hir) {
                Ok(compiled) => {
                    self.left -= (compiled.memory_usage() as u64).max(MIN_REGEX_BYTES).min(size_limit);
                    return Ok(Pattern::Regex { source: source.to_owned(), parsed: hir.into(), compiled });
                }
                Err(error) if error.size_limit().is_some() => {}
                Err(error) => return Err(RegexError::Invalid(error.to_string())),
            }
        }
        self.left = 0;
        Err(RegexError::OverLimit(format!(
            "with this one, the query's regexes take more than {} (search.max_regex_size); repeat less",
            ByteSize(self.limit)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_regex_takes_more_of_the_budget_than_a_small_one() {
        let accepted = |source| {
            let mut budget = RegexBudget::new(16 * MIN_REGEX_BYTES);
            (0..100).take_while(|_| budget.compile(source).is_ok()).count()
        };
        assert_eq!(accepted(r"\b\w+"), 16);
        assert!((2..8).contains(&accepted(r"\pL{20}")));
        assert_eq!(accepted(r"\pL{600}"), 0);
    }
}
