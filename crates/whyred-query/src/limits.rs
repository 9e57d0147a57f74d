//! How much a query may ask of the parser.

use bytesize::ByteSize;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::Pattern;

/// Each regex takes at least this many bytes from the budget, which bounds the number of regexes in a query.
const SMALLEST_ROOM: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueryLimits {
    /// Of groups within groups.
    pub depth: usize,
    /// Of all compiled regexes together, in bytes.
    pub regex_size: u64,
}

pub(crate) struct RegexBudget {
    limit: u64,
    left: u64,
}

pub(crate) enum RegexFault {
    Invalid(String),
    OverLimit(String),
}

impl QueryLimits {
    /// No setting can go beyond these.
    pub const HIGHEST: Self = Self { depth: 128, regex_size: 1 << 30 };
}

impl Default for QueryLimits {
    fn default() -> Self {
        Self { depth: 32, regex_size: 32 << 20 }
    }
}

impl RegexBudget {
    pub(crate) fn new(limit: u64) -> Self {
        Self { limit, left: limit }
    }

    /// Compiling cannot be interrupted, so a large regex is compiled in full only once.
    pub(crate) fn compile(&mut self, source: &str) -> Result<Pattern, RegexFault> {
        let hir = syntax::parse_with(source, &syntax::Config::new().case_insensitive(true))
            .map_err(|error| RegexFault::Invalid(error.to_string()))?;
        for room in [SMALLEST_ROOM.min(self.left), self.left].into_iter().filter(|&room| room > 0) {
            let config = Regex::config().nfa_size_limit(Some(room as usize));
            match Regex::builder().configure(config).build_from_hir(&hir) {
                Ok(compiled) => {
                    self.left -= (compiled.memory_usage() as u64).max(SMALLEST_ROOM).min(room);
                    return Ok(Pattern::Regex { source: source.to_owned(), compiled });
                }
                Err(error) if error.size_limit().is_some() => {}
                Err(error) => return Err(RegexFault::Invalid(error.to_string())),
            }
        }
        self.left = 0;
        Err(RegexFault::OverLimit(format!(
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
            let mut budget = RegexBudget::new(16 * SMALLEST_ROOM);
            (0..100).take_while(|_| budget.compile(source).is_ok()).count()
        };
        assert_eq!(accepted(r"\b\w+"), 16);
        assert!((2..8).contains(&accepted(r"\pL{20}")));
        assert_eq!(accepted(r"\pL{600}"), 0);
    }
}
