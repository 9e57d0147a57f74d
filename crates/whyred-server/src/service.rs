//! The service's state, its way in for files, and its upkeep. Its methods block.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_formats::Safeguards;
use whyred_ingester::{
    Append, Appended, Gauge, Given, Ingestion, Inlet, OnFailure, Sequel, WorkflowFiles, given_facts,
};
use whyred_model::Repos;
use whyred_query::{Field, Query};
use whyred_store::{Backend, Checked, Deadline, Snapshot, StoreError, confined, update_diagnoses};
use whyred_triage::Rules;

use crate::error::{Result, ServiceError};
use crate::tokens::Keyring;
use crate::{Limits, Retention};

const RULES_KEPT_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
#[non_exhaustive]
pub struct Setup {
    pub safeguards: Safeguards,
    pub limits: Limits,
    pub retention: Retention,
    pub rules: Rules,
    /// The names that alerts may use.
    pub webhooks: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Reindexed {
    pub jobs: u64,
    pub signatures: u64,
}

#[non_exhaustive]
pub struct AppendRequest {
    pub stream: String,
    pub offset: Option<u64>,
    /// Nothing follows.
    pub end: bool,
    pub fields: Vec<(String, String)>,
}

impl AppendRequest {
    pub fn new(stream: String, fields: Vec<(String, String)>) -> Self {
        Self { stream, offset: None, end: false, fields }
    }
}

/// Each request works on a clone, which shares all but the last two fields.
#[derive(Clone)]
pub struct Service {
    /// It knows of no limit to repositories, so jobs are read through [`Self::snapshot`].
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) inlet: Arc<Inlet>,
    pub(crate) limits: Limits,
    pub(crate) retention: Retention,
    pub(crate) next_expiry: Arc<Mutex<Instant>>,
    pub(crate) rules: Arc<Rules>,
    pub(crate) webhooks: Arc<[String]>,
    /// These two are listed among the sources only while they fail.
    pub(crate) alert_gauge: Gauge,
    pub(crate) upkeep_gauge: Gauge,
    /// Held while diagnosing: the rules with their regexes, which take up much memory, and when they were last used.
    diagnosing: Arc<Mutex<Option<(Rules, Instant)>>>,
    /// Held from checking saved queries or tokens to storing them, so that two changes cannot add up to a wrong one.
    pub(crate) editing: Arc<Mutex<()>>,
    pub(crate) keyring: Arc<RwLock<Keyring>>,
    /// Those that the caller may know of.
    pub(crate) repos: Repos,
    /// The caller has hung up.
    pub(crate) is_abandoned: Arc<AtomicBool>,
}

impl Service {
    pub fn new(backend: Arc<dyn Backend>, Setup { safeguards, limits, retention, rules, webhooks }: Setup) -> Self {
        Self {
            inlet: Arc::new(Inlet::new(backend.clone(), safeguards)),
            backend,
            limits,
            retention,
            next_expiry: Arc::new(Mutex::new(Instant::now())),
            rules: Arc::new(rules),
            webhooks: webhooks.into(),
            alert_gauge: Gauge::new("alerts".to_owned()),
            upkeep_gauge: Gauge::new("upkeep".to_owned()),
            diagnosing: Arc::default(),
            editing: Arc::default(),
            keyring: Arc::default(),
            repos: Repos::default(),
            is_abandoned: Arc::default(),
        }
    }

    pub(crate) fn for_caller(&self, repos: Repos) -> Self {
        Self { repos, is_abandoned: Arc::default(), ..self.clone() }
    }

    pub fn inlet(&self) -> &Inlet {
        &self.inlet
    }

    /// `fields` are the user's, such as `repo` and `matrix.os`, and apply to every file.
    pub fn begin_ingest(
        &self,
        fields: &[(String, String)],
        workflows: &WorkflowFiles,
        on_failure: OnFailure,
    ) -> Result<Ingestion<'_>> {
        let given = Given::new(fields, workflows, &self.inlet.safeguards().limits).map_err(ServiceError::Invalid)?;
        Ok(self.inlet.begin(given.within(&self.repos).map_err(ServiceError::Forbidden)?, on_failure))
    }

    pub fn append(&self, request: &AppendRequest, bytes: Vec<u8>) -> Result<Appended> {
        let given = given_facts(&request.fields).map_err(ServiceError::Invalid)?;
        if request.offset.is_none_or(|offset| offset == 0) && bytes.starts_with(b"\x1f\x8b") {
            return Err(ServiceError::Invalid("the body is gzipped; say so with `Content-Encoding: gzip`".to_owned()));
        }
        let mut append = Append::sent(&format!("named/{}", request.stream), bytes, given, &self.repos);
        (append.offset, append.sequel) = (request.offset, if request.end { Sequel::Nothing } else { Sequel::More });
        Ok(self.inlet.append(vec![append]).remove(0)?)
    }

    pub fn reindex(&self) -> Result<Reindexed> {
        self.backend.rederive()?;
        let snapshot = self.diagnosed_snapshot()?;
        let signatures = snapshot.column(&Field::Signature.column())?.len() as u64;
        Ok(Reindexed { jobs: snapshot.roster()?.all().len(), signatures })
    }

    pub fn check(&self) -> Result<Checked> {
        Ok(self.backend.check()?)
    }

    pub fn back_up(&self, to: &mut dyn std::io::Write) -> Result<()> {
        Ok(self.backend.back_up(to)?)
    }

    /// It has only the jobs that the caller may know of.
    pub(crate) fn snapshot(&self) -> whyred_store::Result<Box<dyn Snapshot + '_>> {
        confined(self.backend.snapshot()?, &self.repos)
    }

    /// A snapshot in which every job that was stored before this call has its diagnosis, if there is room for those.
    pub(crate) fn diagnosed_snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        if let Some(snapshot) = self.snapshot_if_diagnosed()? {
            return Ok(snapshot);
        }
        let mut diagnosing = self.diagnosing.lock();
        let (rules, used_at) = diagnosing.get_or_insert_with(|| (self.rules.unprepared(), Instant::now()));
        match update_diagnoses(&*self.backend, rules) {
            Ok(()) | Err(StoreError::Full) => {}
            Err(error) => return Err(error.into()),
        }
        *used_at = Instant::now();
        Ok(self.snapshot()?)
    }

    pub(crate) fn snapshot_if_diagnosed(&self) -> Result<Option<Box<dyn Snapshot + '_>>> {
        let snapshot = self.snapshot()?;
        Ok(snapshot.stale(1)?.is_empty().then_some(snapshot))
    }

    /// The snapshot that suits a query.
    pub(crate) fn snapshot_for(&self, query: &Query) -> Result<Box<dyn Snapshot + '_>> {
        if query.needs_diagnoses() { self.diagnosed_snapshot() } else { Ok(self.snapshot()?) }
    }

    pub(crate) fn deadline(&self) -> Deadline<'_> {
        Deadline { at: Instant::now() + self.limits.search_timeout, is_abandoned: &self.is_abandoned }
    }

    /// Closes idle streams, expires, diagnoses and compacts. A failure loses nothing, so it is only reported.
    pub fn tidy(&self) {
        self.inlet.forget_idle_streams(self.limits.stream_idle_time);
        self.diagnosing
            .try_lock()
            .iter_mut()
            .for_each(|held| _ = held.take_if(|(_, used_at)| used_at.elapsed() >= RULES_KEPT_FOR));
        if !self.inlet.is_in_charge(&self.upkeep_gauge) {
            return self.upkeep_gauge.catch_up();
        }
        let outcomes = [
            ("close the idle streams", self.inlet.close_idle_streams(self.limits.stream_idle_time).map_err(Into::into)),
            ("remove the expired jobs", self.expire()),
            ("diagnose the new jobs", self.diagnosed_snapshot().map(drop)),
            ("compact the store", self.backend.tidy().map_err(Into::into)),
        ];
        match outcomes.into_iter().find_map(|(task, outcome)| Some((task, outcome.err()?))) {
            Some((task, error)) => self.upkeep_gauge.fail(&format_args!("cannot {task}: {error}")),
            None => self.upkeep_gauge.catch_up(),
        }
    }
}
