//! The service's state, its way in for files, and its upkeep. Its methods block.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_formats::Safeguards;
use whyred_ingester::{
    Append, Appended, Gauge, Given, Ingestion, Inlet, OnFailure, Sequel, WorkflowFiles, given_facts,
};
use whyred_model::Repos;
use whyred_query::Field;
use whyred_store::{Backend, Checked, Deadline, Snapshot, StoreError, confined};
use whyred_triage::Rules;

use crate::diagnoser::Diagnoser;
use crate::error::{Result, ServiceError};
use crate::tokens::Keyring;
use crate::turn::Turn;
use crate::{Limits, Retention};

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

/// Each request works on a clone, which shares all but the last four fields.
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
    pub(crate) diagnoser: Arc<Diagnoser>,
    /// Held from checking saved queries or tokens to storing them, so that two changes cannot add up to a wrong one.
    pub(crate) editing: Arc<Mutex<()>>,
    pub(crate) keyring: Arc<RwLock<Keyring>>,
    /// Those that the caller may know of.
    pub(crate) repos: Repos,
    /// The caller has hung up.
    pub(crate) is_abandoned: Arc<AtomicBool>,
    /// When the request arrived, which its deadline counts from. Without it, each deadline counts from when it is set.
    pub(crate) started_at: Option<Instant>,
    pub(crate) turn: Option<Arc<Turn>>,
}

impl Service {
    pub fn new(backend: Arc<dyn Backend>, Setup { safeguards, limits, retention, rules, webhooks }: Setup) -> Self {
        let rules = Arc::new(rules);
        Self {
            inlet: Arc::new(Inlet::new(backend.clone(), safeguards)),
            diagnoser: Arc::new(Diagnoser::new(backend.clone(), rules.clone())),
            backend,
            limits,
            retention,
            next_expiry: Arc::new(Mutex::new(Instant::now())),
            rules,
            webhooks: webhooks.into(),
            alert_gauge: Gauge::new("alerts".to_owned()),
            upkeep_gauge: Gauge::new("upkeep".to_owned()),

            editing: Arc::default(),
            keyring: Arc::default(),
            repos: Repos::default(),
            is_abandoned: Arc::default(),
            started_at: None,
            turn: None,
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
        match whyred_store::remember_signatures(&*self.backend, self.rules.digest()) {
            // Damage to what is derived is what a reindex mends.
            Ok(()) | Err(StoreError::Damaged(_)) => {}
            Err(error) => return Err(error.into()),
        }
        self.backend.rederive()?;
        match self.diagnoser.catch_up(None) {
            // `check` names the damage, and all that is sound has been derived.
            Ok(()) | Err(StoreError::Damaged(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let snapshot = self.snapshot()?;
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

    pub(crate) fn started_at(&self) -> Instant {
        self.started_at.unwrap_or_else(Instant::now)
    }

    /// A service for one request whose steps all share a deadline.
    pub(crate) fn with_clock_running(&self) -> Self {
        Self { started_at: Some(self.started_at()), ..self.clone() }
    }

    /// A service for a further step of a request, which gets the whole timeout again.
    pub(crate) fn with_new_deadline(&self) -> Self {
        Self { started_at: Some(Instant::now()), ..self.clone() }
    }

    pub(crate) fn deadline(&self) -> Deadline<'_> {
        Deadline::new(self.started_at() + self.limits.search_timeout, &self.is_abandoned)
    }

    /// Closes idle streams, expires, diagnoses and compacts. A failure loses nothing, so it is only reported.
    pub fn tidy(&self) {
        self.inlet.forget_idle_streams(self.limits.stream_idle_time);
        self.diagnoser.release_unused_rules();
        if !self.inlet.is_in_charge(&self.upkeep_gauge) {
            return self.upkeep_gauge.catch_up();
        }
        let outcomes = [
            ("close the idle streams", self.inlet.close_idle_streams(self.limits.stream_idle_time).map_err(Into::into)),
            ("remove the expired jobs", self.expire()),
            ("diagnose the new jobs", self.diagnoser.catch_up(None).map_err(Into::into)),
            ("compact the store", self.backend.tidy().map_err(Into::into)),
        ];
        match outcomes.into_iter().find_map(|(task, outcome)| Some((task, outcome.err()?))) {
            Some((task, error)) => self.upkeep_gauge.fail(&format_args!("cannot {task}: {error}")),
            None => self.upkeep_gauge.catch_up(),
        }
    }
}
