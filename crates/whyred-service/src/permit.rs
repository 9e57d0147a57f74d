//! The permit that a request holds while it works. A daemon has few, which limits how many requests run at once.

use std::time::Instant;

use whyred_store::Result;

/// A request holds its permit while it works. One that only waits lets another request have it.
pub trait Permit: Send + Sync {
    /// Returns true if no permit was free when the request arrived.
    fn has_queued(&self) -> bool;

    /// Gives up the permit while `wait` blocks, and then queues for a permit again until `deadline`.
    /// If too many requests are waiting already, it fails as if time had run out.
    fn release_during(&self, wait: &dyn Fn() -> Result<()>, deadline: Instant) -> Result<()>;
}
