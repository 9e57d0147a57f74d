//! Parses a query, and refuses one that is past a limit.

use bytesize::ByteSize;
use whyred_query::{Parsed, parse_within};

use crate::error::Result;
use crate::{Service, ServiceError};

impl Service {
    /// Parses a query that a user typed, within the limits on its length and its number of terms.
    pub fn parse(&self, query: &str) -> Result<Parsed> {
        self.check_length(query)?;
        let parsed = parse_within(query, self.limits.query)?;
        self.check_terms(&parsed)?;
        Ok(parsed)
    }

    pub(crate) fn check_length(&self, query: &str) -> Result<()> {
        let limit = self.limits.max_query_size;
        require(query.len() as u64 <= limit, || {
            format!("a query can be at most {} (search.max_query_size); paste less", ByteSize(limit))
        })
    }

    pub(crate) fn check_terms(&self, parsed: &Parsed) -> Result<()> {
        let limit = self.limits.max_terms;
        require(parsed.query.filter.leaves().len() <= limit, || {
            format!("a query can have at most {limit} terms (search.max_terms); paste fewer lines")
        })
    }
}

fn require(is_within: bool, why: impl FnOnce() -> String) -> Result<()> {
    if is_within { Ok(()) } else { Err(ServiceError::Invalid(why())) }
}
