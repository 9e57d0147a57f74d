//! Holds the service's state. The other modules add its operations, all of which block.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use whyred_ingester::pull::Source;
use whyred_ingester::{Ingester, StatusReporter};
use whyred_model::Repos;
use whyred_store::{Deadline, Snapshot, Store};
use whyred_triage::Rules;

use crate::diagnoser::Diagnoser;
use crate::error::{Result, ServiceError};
use crate::keyring::Keyring;
use crate::permit::Permit;
use crate::setup::Setup;
use crate::{Limits, Retention};

/// The entry point to all operations. Each request works on a clone, which shares all but the last four fields.
#[derive(Clone)]
pub struct Service {
    /// The whole store, which ignores the caller's limit to repositories. Read jobs through [`Self::snapshot`].
    pub(crate) store: Arc<Store>,
    pub(crate) ingester: Arc<Ingester>,
    pub(crate) limits: Limits,
    pub(crate) retention: Retention,
    pub(crate) next_expiry: Arc<Mutex<Instant>>,
    pub(crate) rules: Arc<Rules>,
    pub(crate) webhooks: Arc<[String]>,
    /// The status of the alert worker. It is listed among the sources only while it fails.
    pub(crate) alert_reporter: StatusReporter,
    /// The status of the periodic upkeep. It is listed among the sources only while it fails.
    pub(crate) upkeep_reporter: StatusReporter,
    pub(crate) diagnoser: Arc<Diagnoser>,
    /// The lock that is held from validating saved queries or tokens to storing them, so that two changes cannot
    /// conflict.
    pub(crate) editing: Arc<Mutex<()>>,
    pub(crate) keyring: Arc<RwLock<Keyring>>,
    /// The daemon's sources, through which it fetches the runs of a pasted address.
    pub(crate) sources: Arc<[Source]>,
    /// The lock that is held during such a fetch.
    pub(crate) fetching: Arc<Mutex<()>>,
    /// The repositories that the caller may see.
    pub(crate) repos: Repos,
    /// True once the caller has hung up.
    pub(crate) is_abandoned: Arc<AtomicBool>,
    /// The time at which the request arrived, which deadlines count from. Without it, each deadline counts from when it
    /// is set.
    pub(crate) started_at: Option<Instant>,
    /// The request's permit to run, in a daemon that limits concurrent requests.
    pub(crate) permit: Option<Arc<dyn Permit>>,
}

impl Service {
    /// Builds a service whose caller may see all repositories. It starts no threads.
    pub fn new(store: Arc<Store>, Setup { safeguards, limits, retention, rules, webhooks }: Setup) -> Self {
        let rules = Arc::new(rules);
        Self {
            ingester: Arc::new(Ingester::new(store.clone(), safeguards)),
            diagnoser: Arc::new(Diagnoser::new(store.clone(), rules.clone())),
            store,
            limits,
            retention,
            next_expiry: Arc::new(Mutex::new(Instant::now())),
            rules,
            webhooks: webhooks.into(),
            alert_reporter: StatusReporter::new("alerts".to_owned()),
            upkeep_reporter: StatusReporter::new("upkeep".to_owned()),

            editing: Arc::default(),
            keyring: Arc::default(),
            sources: Arc::default(),
            fetching: Arc::default(),
            repos: Repos::default(),
            is_abandoned: Arc::default(),
            started_at: None,
            permit: None,
        }
    }

    /// Returns a service that can fetch the runs of these sources by their addresses.
    pub fn with_sources(self, sources: Vec<Source>) -> Self {
        Self { sources: sources.into(), ..self }
    }

    /// Returns a service for one caller, who may know of these repositories only.
    pub fn for_caller(&self, repos: Repos) -> Self {
        Self { repos, is_abandoned: Arc::default(), ..self.clone() }
    }

    /// Returns a service that holds `permit` until it is dropped. Its deadlines count from `arrived_at`.
    pub fn with_permit(&self, permit: Arc<dyn Permit>, arrived_at: Instant) -> Self {
        Self { started_at: Some(arrived_at), permit: Some(permit), ..self.clone() }
    }

    /// Returns the store itself, which ignores the caller's limit. Read jobs through [`Self::snapshot`].
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn ingester(&self) -> &Ingester {
        &self.ingester
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Returns the repositories that the caller may know of.
    pub fn repos(&self) -> &Repos {
        &self.repos
    }

    /// Returns the names of the configured webhooks, which are those that alerts may use.
    pub fn webhook_names(&self) -> &[String] {
        &self.webhooks
    }

    pub fn alert_reporter(&self) -> &StatusReporter {
        &self.alert_reporter
    }

    pub fn upkeep_reporter(&self) -> &StatusReporter {
        &self.upkeep_reporter
    }

    /// Returns the tokens as they were last read from the store.
    pub fn keyring(&self) -> RwLockReadGuard<'_, Keyring> {
        self.keyring.read()
    }

    /// Starts the thread that diagnoses jobs in a daemon. Without it, each request diagnoses by itself.
    pub fn start_diagnosis_worker(&self) {
        self.diagnoser.start_worker();
    }

    /// Stops the work that is being done for the caller, who has hung up.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    /// Returns a snapshot of the jobs that the caller may see. It does not wait for diagnoses.
    pub fn snapshot(&self) -> whyred_store::Result<Snapshot<'_>> {
        Ok(self.store.snapshot()?.confined_to(&self.repos))
    }

    pub(crate) fn started_at(&self) -> Instant {
        self.started_at.unwrap_or_else(Instant::now)
    }

    /// Returns a service for one request whose steps all share a deadline.
    pub(crate) fn with_clock_running(&self) -> Self {
        Self { started_at: Some(self.started_at()), ..self.clone() }
    }

    /// Returns a service for a further step of a request, which gets the whole timeout again.
    pub(crate) fn with_new_deadline(&self) -> Self {
        Self { started_at: Some(Instant::now()), ..self.clone() }
    }

    /// Returns the request's deadline, which also passes when the caller hangs up.
    pub fn deadline(&self) -> Deadline<'_> {
        self.deadline_at(1.0)
    }

    /// Returns the deadline for work that may take this share of the request's time.
    pub(crate) fn deadline_at(&self, share: f64) -> Deadline<'_> {
        Deadline::new(self.started_at() + self.limits.search_timeout.mul_f64(share), &self.is_abandoned)
    }

    /// Refuses a search whose time was used up in the queue. Even parsing its query would delay the requests behind it.
    pub(crate) fn check_time_left(&self) -> Result<()> {
        if self.permit.as_ref().is_some_and(|permit| permit.has_queued()) && self.deadline().has_passed() {
            let why =
                "the daemon is busy, and the search waited for its whole timeout (search.timeout); try again shortly";
            return Err(ServiceError::Unavailable(why.to_owned()));
        }
        Ok(())
    }

    /// Gives up the request's permit, if it holds one, while `wait` blocks.
    pub(crate) fn without_permit(&self, wait: impl Fn() -> whyred_store::Result<()>) -> whyred_store::Result<()> {
        match &self.permit {
            Some(permit) => permit.release_during(&wait, self.started_at() + self.limits.search_timeout),
            None => wait(),
        }
    }
}
