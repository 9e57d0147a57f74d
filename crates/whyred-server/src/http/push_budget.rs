//! Bounds the memory that the bodies of appends, shippers and webhooks take together.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Small bodies have a budget of their own, so that a live log does not queue behind large batches.
const MAX_SMALL_WEIGHT: usize = 1 << 20;
const SMALL_BUDGET: usize = 16 << 20;
const LARGE_BUDGET: usize = 64 << 20;

/// A memory budget, as semaphores with one permit for each byte.
pub(super) struct PushBudget {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for PushBudget {
    fn default() -> Self {
        Self { small: Arc::new(Semaphore::new(SMALL_BUDGET)), large: Arc::new(Semaphore::new(LARGE_BUDGET)) }
    }
}

impl PushBudget {
    /// Waits until `weight` bytes of the budget are free. A body that outweighs the whole budget is worked on alone.
    pub(super) async fn reserve(&self, weight: usize) -> Option<OwnedSemaphorePermit> {
        let budget = if weight <= MAX_SMALL_WEIGHT { &self.small } else { &self.large };
        budget.clone().acquire_many_owned(weight.min(LARGE_BUDGET) as u32).await.ok()
    }
}
