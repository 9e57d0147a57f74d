//! Keeps what the stages of one query hold in memory within the limits.

use std::cell::Cell;

use bytesize::ByteSize;
use whyred_query::Stage;

use crate::{PipelineLimits, Result, StoreError};

/// A stage may make this many times the groups that a reply can have, if a later stage can make them fewer.
const SPARE_GROUPS: usize = 100;

/// Counts the bytes that sorts and groupings hold. The sizes are estimates.
pub(super) struct Budget {
    limits: PipelineLimits,
    used: Cell<u64>,
}

impl Budget {
    pub(super) fn new(limits: PipelineLimits) -> Self {
        Self { limits, used: Cell::new(0) }
    }

    /// Takes bytes from the budget, and fails if it does not have them.
    pub(super) fn spend(&self, bytes: usize) -> Result<()> {
        self.used.set(self.used.get() + bytes as u64);
        if self.used.get() <= self.limits.max_memory {
            return Ok(());
        }
        Err(StoreError::OverLimit(format!(
            "the stages would hold more than {} (search.max_memory); add a filter, or a `| limit` right after a sort",
            ByteSize(self.limits.max_memory)
        )))
    }

    /// Gives back bytes that were spent.
    pub(super) fn refund(&self, bytes: usize) {
        self.used.set(self.used.get().saturating_sub(bytes as u64));
    }

    /// Returns the most groups that a stage may make, given the stages that follow it.
    pub(super) fn most_groups(&self, later: &[Stage]) -> usize {
        let max_groups = self.limits.max_groups;
        let keeps_too_many = |stage: &Stage| {
            matches!(stage, Stage::Sort(_)) || matches!(stage, Stage::Limit(limit) if *limit > max_groups)
        };
        if later.iter().all(keeps_too_many) { max_groups } else { max_groups.saturating_mul(SPARE_GROUPS) }
    }

    /// Returns the error for a query that makes too many groups.
    pub(super) fn too_many_groups(&self) -> StoreError {
        StoreError::OverLimit(format!(
            "there are more than {} groups (search.max_groups); add a filter or `| limit`, or name fewer fields",
            self.limits.max_groups
        ))
    }
}
