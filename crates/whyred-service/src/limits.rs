//! Defines how much one request may ask for.

use std::time::Duration;

use whyred_query::QueryLimits;
use whyred_store::PipelineLimits;

/// The limits on one request. Sizes are in bytes, and each refusal names its setting.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub search_timeout: Duration,
    pub max_query_size: u64,
    pub max_terms: usize,
    pub pipeline: PipelineLimits,
    pub query: QueryLimits,
    pub max_body_size: u64,
    /// The largest append, shipper's batch or webhook body, both before and after decompression.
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
            pipeline: PipelineLimits::default(),
            query: QueryLimits::default(),
            max_body_size: 4 << 30,
            max_batch_size: 64 << 20,
            stream_idle_time: Duration::from_mins(15),
        }
    }
}
