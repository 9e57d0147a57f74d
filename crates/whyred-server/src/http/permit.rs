//! Limits how many requests are worked on at once. A request gives up its permit while it only waits.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use whyred_store::{Result, StoreError};

use whyred_service::{Permit, Service};

/// Implements the service's [`Permit`] with a permit of a semaphore.
struct HeldPermit {
    permits: Arc<Semaphore>,
    /// A permit for each request that may wait without a permit. Each of those takes up a thread.
    waiting_permits: Arc<Semaphore>,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    runtime: Handle,
    /// True if no permit was free when the request arrived.
    has_queued: bool,
}

/// Waits for one of `permits`, and returns a service that holds it until it is dropped. The time in the queue counts
/// towards the request's deadline.
pub(super) async fn wait_for_permit(
    service: &Service,
    permits: &Arc<Semaphore>,
    waiting_permits: &Arc<Semaphore>,
) -> Service {
    let arrived_at = Instant::now();
    let has_queued = permits.available_permits() == 0;
    let permit = Mutex::new(permits.clone().acquire_owned().await.ok());
    let permit = HeldPermit {
        permits: permits.clone(),
        waiting_permits: waiting_permits.clone(),
        permit,
        runtime: Handle::current(),
        has_queued,
    };
    service.with_permit(Arc::new(permit), arrived_at)
}

impl Permit for HeldPermit {
    fn has_queued(&self) -> bool {
        self.has_queued
    }

    fn release_during(&self, wait: &dyn Fn() -> Result<()>, deadline: Instant) -> Result<()> {
        let _waiting_permit = self.waiting_permits.try_acquire().map_err(|_| StoreError::OutOfTime)?;
        *self.permit.lock() = None;
        let outcome = wait();
        // Past its deadline, a request has too little left to do to be worth a permit.
        let next_permit =
            async { tokio::time::timeout_at(deadline.into(), self.permits.clone().acquire_owned()).await };
        *self.permit.lock() = self.runtime.block_on(next_permit).ok().and_then(std::result::Result::ok);
        outcome
    }
}
