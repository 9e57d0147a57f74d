//! How much a query may ask of the parser.

use bytesize::ByteSize;
use regex::RegexBuilder;

use crate::Pattern;

/// The library does not tell a compiled regex's size, so each is tried in rooms that start at this and grow.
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
    Invalid(regex::Error),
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

    pub(crate) fn compile(&mut self, source: &str) -> Result<Pattern, RegexFault> {
        let mut room = SMALLEST_ROOM.min(self.left);
        while room > 0 {
            match RegexBuilder::new(source).case_insensitive(true).size_limit(room as usize).build() {
                Ok(regex) => {
                    self.left -= room;
                    return Ok(Pattern::Regex(regex));
                }
                Err(regex::Error::CompiledTooBig(_)) if room == self.left => (room, self.left) = (0, 0),
                Err(regex::Error::CompiledTooBig(_)) => room = (room * 4).min(self.left),
                Err(error) => return Err(RegexFault::Invalid(error)),
            }
        }
        Err(RegexFault::OverLimit(format!(
            "with this one, the query's regexes take more than {} (search.max_regex_size); repeat less",
            ByteSize(self.limit)
        )))
    }
}
