//! A large segment takes a few hundred megabytes to build, so a process builds one at a time.

use parking_lot::{FairMutex, FairMutexGuard};

static TURNS: FairMutex<()> = FairMutex::new(());

pub struct HeavyTurn {
    _held: FairMutexGuard<'static, ()>,
}

impl HeavyTurn {
    /// A segment of up to this raw size needs none.
    pub const LIGHT_RAW_SIZE: u64 = 24 << 20;

    pub fn wait() -> Self {
        Self { _held: TURNS.lock() }
    }

    pub fn if_free() -> Option<Self> {
        Some(Self { _held: TURNS.try_lock()? })
    }
}
