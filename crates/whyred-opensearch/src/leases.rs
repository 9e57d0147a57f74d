//! Which daemon does a task. A lease is a document that its holder keeps rewriting, and that another takes once it has
//! seen it stand still for its whole term. No two clocks have to agree for that.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use serde_json::json;
use whyred_model::Digest;
use whyred_store::Result;

use crate::catalogue::{Catalogue, Revision};

const TRIES_PER_TERM: u32 = 5;

pub(crate) struct Leases {
    catalogue: Arc<Catalogue>,
    /// Random, so that each process is another.
    holder: String,
    term: Duration,
    tasks: Mutex<HashMap<String, Lease>>,
    renewing: Once,
    has_resigned: AtomicBool,
    /// Held for reading while a lease is taken, so that none is taken after all were given back.
    taking: RwLock<()>,
}

#[derive(Clone, Copy, Default)]
struct Lease {
    /// It is well before another may take it.
    held_until: Option<Instant>,
    tried_at: Option<Instant>,
    /// Another's, and since when it has been so.
    seen: Option<(Revision, Instant)>,
}

impl Leases {
    pub(crate) fn new(catalogue: Arc<Catalogue>, term: Duration) -> Arc<Self> {
        let (tasks, has_resigned, taking) = Default::default();
        let holder = format!("{:032x}", fastrand::u128(..));
        Arc::new(Self { catalogue, holder, term, tasks, renewing: Once::new(), has_resigned, taking })
    }

    pub(crate) fn holds(self: &Arc<Self>, task: &str) -> bool {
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
        self.try_for(task);
        self.tasks.lock().get(task).is_some_and(is_held)
    }

    /// Others can take the tasks at once.
    pub(crate) fn resign(&self) {
        self.has_resigned.store(true, Ordering::Relaxed);
        let _none_is_taken = self.taking.write();
        let give_back = |task: &str| match self.catalogue.get(&id_of(task), "_source=true")? {
            Some((source, revision)) if source["holder"] == self.holder => {
                self.catalogue.swap(&id_of(task), &json!({}), Some(revision)).map(drop)
            }
            _ => Ok(()),
        };
        let held = self.held();
        self.tasks.lock().clear();
        _ = held.iter().try_for_each(|task| give_back(task));
    }

    fn held(&self) -> Vec<String> {
        self.tasks.lock().iter().filter(|(_, lease)| lease.held_until.is_some()).map(|(task, _)| task.clone()).collect()
    }

    fn try_for(&self, task: &str) {
        let _taking = self.taking.read();
        if !self.has_resigned.load(Ordering::Relaxed)
            && let Err(error) = self.take(task)
        {
            tracing::debug!(task, %error, "cannot take a lease");
        }
    }

    fn take(&self, task: &str) -> Result<()> {
        let current = self.catalogue.get(&id_of(task), "_source=true")?;
        let is_others = current
            .as_ref()
            .filter(|(source, _)| source["holder"].as_str().is_some_and(|holder| holder != self.holder));
        if let Some((source, revision)) = is_others {
            let mut tasks = self.tasks.lock();
            let lease = tasks.entry(task.to_owned()).or_default();
            let (_, since) = lease.seen.filter(|(seen, _)| seen == revision).unwrap_or((*revision, Instant::now()));
            (lease.held_until, lease.seen) = (None, Some((*revision, since)));
            if since.elapsed() < source["term"].as_u64().map_or(self.term, Duration::from_millis) {
                return Ok(());
            }
        }
        // What the last holder had begun to commit is part of where the task stands.
        let is_new = current.as_ref().is_none_or(|(source, _)| source["holder"] != self.holder);
        if is_new {
            self.catalogue.settle()?;
        }
        let (start, source) =
            (Instant::now(), json!({"task": task, "holder": self.holder, "term": self.term.as_millis() as u64}));
        if self.catalogue.swap(&id_of(task), &source, current.map(|(_, revision)| revision))?.is_some() {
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
        leases.held().iter().for_each(|task| leases.try_for(task));
    }
}

fn id_of(task: &str) -> String {
    format!("lease-{}", Digest::of_bytes(task.as_bytes()))
}
