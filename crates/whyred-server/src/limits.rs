//! How much one request may ask. Each refusal names the setting, and sizes are in bytes.

use std::time::Duration;

use bytesize::ByteSize;
use whyred_query::{Parsed, QueryLimits, parse_within};

use crate::error::Result;
use crate::{Service, ServiceError};

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    pub search_timeout: Duration,
    pub max_query_size: u64,
    pub max_terms: usize,
    pub max_groups: usize,
    pub query: QueryLimits,
    pub max_body_size: u64,
    /// Of an append, a shipper's batch or a webhook, before and after unpacking.
    pub max_batch_size: u64,
    /// After this long without an append, a stream's job no longer counts as running.
    pub stream_idle_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            search_timeout: Duration::from_secs(10),
            max_query_size: 1 << 20,
            max_terms: 2000,
            max_groups: 10_000,
            query: QueryLimits::default(),
            max_body_size: 4 << 30,
            max_batch_size: 64 << 20,
            stream_idle_time: Duration::from_mins(15),
        }
    }
}

impl Service {
    /// For whatever a user typed.
    pub(crate) fn parse(&self, query: &str) -> Result<Parsed> {
        self.check_length(query)?;
        let parsed = parse_within(query, self.limits.query)?;
        self.check_terms(&parsed).map(|()| parsed)
    }

    pub(crate) fn check_length(&self, query: &str) -> Result<()> {
        let limit = self.limits.max_query_size;
        within(query.len() as u64 <= limit, || {
            format!("a query can be at most {} (search.max_query_size); paste less", ByteSize(limit))
        })
    }

    pub(crate) fn check_terms(&self, parsed: &Parsed) -> Result<()> {
        let limit = self.limits.max_terms;
        within(parsed.query.filter.leaves().len() <= limit, || {
            format!("a query can have at most {limit} terms (search.max_terms); paste fewer lines")
        })
    }

    pub(crate) fn check_groups(&self, found: &whyred_store::Found) -> Result<()> {
        let limit = self.limits.max_groups;
        within(!found.has_too_many_groups, || {
            format!(
                "there are more than {limit} groups (search.max_groups); add a filter or `| limit`, or name fewer fields"
            )
        })
    }
}

fn within(is_within: bool, why: impl FnOnce() -> String) -> Result<()> {
    if is_within { Ok(()) } else { Err(ServiceError::Invalid(why())) }
}
