//! Bounds memory: a large segment takes a few hundred megabytes to build, so a process builds one at a time.

use parking_lot::{FairMutex, FairMutexGuard};

static PERMIT: FairMutex<()> = FairMutex::new(());

/// The right to build a large segment. Dropping it passes it to the thread that has waited longest.
pub struct LargeSegmentPermit {
    _held: FairMutexGuard<'static, ()>,
}

impl LargeSegmentPermit {
    /// A segment of up to this raw size can be built without the permit.
    pub const FREE_RAW_SIZE: u64 = 24 << 20;

    /// Waits for the permit.
    pub fn wait() -> Self {
        Self { _held: PERMIT.lock() }
    }

    /// Takes the permit, unless another thread has it.
    pub fn if_free() -> Option<Self> {
        Some(Self { _held: PERMIT.try_lock()? })
    }
}
