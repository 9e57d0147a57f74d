//! Leases decide which daemon does a task.
//!
//! A lease is a document that its holder keeps rewriting. Another daemon takes the lease once it has seen the document
//! unchanged for a whole term, so the daemons' clocks need not agree.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use whyred_model::Digest;
use whyred_store::Result;

use crate::documents::{Address, Condition, Document, Revision};
use crate::engine::Engine;
use crate::indices::Names;

const TRIES_PER_TERM: u32 = 5;

/// This process's leases. A thread renews them for as long as this value lives.
pub(crate) struct SharedLeases(Arc<Leases>);

/// The state that [`SharedLeases`] shares with the renewing thread.
struct Leases {
    engine: Arc<Engine>,
    /// A random id that identifies this process.
    holder: String,
    term: Duration,
    tasks: Mutex<HashMap<String, Lease>>,
    renewing: Once,
    has_resigned: AtomicBool,
    /// Acquiring a lease holds this lock for reading, and resigning holds it for writing. So no lease is acquired after
    /// resigning.
    taking: RwLock<()>,
}

/// The document of a lease.
#[derive(Serialize, Deserialize)]
struct StoredLease {
    /// The process that has the lease, or None if it has released it.
    holder: Option<String>,
    term: Duration,
}

impl Document for StoredLease {
    type Key = str;

    fn address(names: &Names, task: &str) -> Address {
        (names.entries.clone(), format!("lease-{}", Digest::of_bytes(task.as_bytes())))
    }
}

/// What this process knows about the lease of one task.
#[derive(Clone, Copy, Default)]
struct Lease {
    /// The time until which this process may act as the holder. It is well before another daemon may take the lease.
    held_until: Option<Instant>,
    tried_at: Option<Instant>,
    /// The revision of another daemon's lease, and the time at which this process first saw that revision.
    seen: Option<(Revision, Instant)>,
}

impl whyred_store::Leases for SharedLeases {
    fn holds(&self, task: &str) -> bool {
        self.0.holds(task)
    }

    fn resign(&self) {
        self.0.resign();
    }
}

impl SharedLeases {
    pub(crate) fn new(engine: Arc<Engine>, term: Duration) -> Self {
        let (tasks, has_resigned, taking) = Default::default();
        let holder = format!("{:032x}", fastrand::u128(..));
        Self(Arc::new(Leases { engine, holder, term, tasks, renewing: Once::new(), has_resigned, taking }))
    }
}

impl Leases {
    fn holds(self: &Arc<Self>, task: &str) -> bool {
        let is_held = |lease: &Lease| lease.held_until.is_some_and(|end| Instant::now() < end);
        let mut tasks = self.tasks.lock();
        let lease = tasks.entry(task.to_owned()).or_default();
        if is_held(lease) || lease.tried_at.is_some_and(|time| time.elapsed() < self.term / TRIES_PER_TERM) {
            return is_held(lease);
        }
        lease.tried_at = Some(Instant::now());
        drop(tasks);
        self.renewing.call_once(|| {
            let (leases, interval) = (Arc::downgrade(self), self.term / TRIES_PER_TERM);
            std::thread::spawn(move || keep_renewing(&leases, interval));
        });
        self.try_acquire(task);
        self.tasks.lock().get(task).is_some_and(is_held)
    }

    /// Releases all leases for good, so that other daemons can take the tasks at once.
    fn resign(&self) {
        self.has_resigned.store(true, Ordering::Relaxed);
        let _blocks_acquiring = self.taking.write();
        let release = |task: &str| match self.engine.get::<StoredLease>(task)? {
            Some(read) if read.value.holder.as_ref() == Some(&self.holder) => self
                .engine
                .store(task, &StoredLease { holder: None, ..read.value }, Condition::At(read.revision))
                .map(drop),
            _ => Ok(()),
        };
        let held = self.held();
        self.tasks.lock().clear();
        _ = held.iter().try_for_each(|task| release(task));
    }

    fn held(&self) -> Vec<String> {
        self.tasks.lock().iter().filter(|(_, lease)| lease.held_until.is_some()).map(|(task, _)| task.clone()).collect()
    }

    fn try_acquire(&self, task: &str) {
        let _taking = self.taking.read();
        if !self.has_resigned.load(Ordering::Relaxed)
            && let Err(error) = self.acquire(task)
        {
            tracing::debug!(task, %error, "cannot take a lease");
        }
    }

    /// Renews a lease, or takes it if it is free or has expired.
    fn acquire(&self, task: &str) -> Result<()> {
        let current = self.engine.get::<StoredLease>(task)?;
        let holder = current.as_ref().and_then(|read| read.value.holder.as_ref());
        let is_new = holder != Some(&self.holder);
        if let Some(other) = current.as_ref().filter(|_| holder.is_some() && is_new) {
            let mut tasks = self.tasks.lock();
            let lease = tasks.entry(task.to_owned()).or_default();
            let (_, since) =
                lease.seen.filter(|(seen, _)| *seen == other.revision).unwrap_or((other.revision, Instant::now()));
            lease.held_until = None;
            lease.seen = Some((other.revision, since));
            if since.elapsed() < other.value.term {
                return Ok(());
            }
        }
        // A new holder must see the checkpoints of the previous holder's last appends.
        if is_new && current.is_some() {
            self.engine.settle_appends()?;
        }
        let start = Instant::now();
        let lease = StoredLease { holder: Some(self.holder.clone()), term: self.term };
        if self.engine.store(task, &lease, Condition::unchanged(&current))? {
            self.tasks.lock().entry(task.to_owned()).or_default().held_until = Some(start + self.term * 4 / 5);
            if is_new {
                tracing::info!(task, "took charge");
            }
        }
        Ok(())
    }
}

fn keep_renewing(leases: &Weak<Leases>, interval: Duration) {
    loop {
        std::thread::sleep(interval);
        let Some(leases) = leases.upgrade() else { return };
        leases.held().iter().for_each(|task| leases.try_acquire(task));
    }
}
