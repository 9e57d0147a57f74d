//! The service's state, its way in for files, and its upkeep. Its methods block.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_ingester::{
    Append, Appended, Gauge, Given, Ingestion, Inlet, OnFailure, Sequel, WorkflowFiles, given_facts,
};
use whyred_query::{Field, Query};
use whyred_store::{Backend, Snapshot, update_diagnoses};
use whyred_triage::Rules;

use crate::error::{Result, ServiceError};

const RULES_KEPT_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub search_timeout: Duration,
    pub max_upload_bytes: u64,
    /// After this long without an append, a stream's job no longer counts as running.
    pub stream_idle_time: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reindexed {
    pub jobs: u64,
    pub signatures: u64,
}

pub struct AppendRequest {
    pub stream: String,
    pub offset: Option<u64>,
    /// Nothing follows.
    pub end: bool,
    pub fields: Vec<(String, String)>,
}

pub struct Service {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) inlet: Inlet,
    pub(crate) limits: Limits,
    pub(crate) rules: Rules,
    /// The names that alerts may use.
    pub(crate) webhooks: Vec<String>,
    /// It is listed among the sources only while it fails.
    pub(crate) alert_gauge: Gauge,
    /// Held while diagnosing: the rules with their regexes, which take up much memory, and when they were last used.
    diagnosing: Mutex<Option<(Rules, Instant)>>,
    /// Held from checking saved queries to storing them, so that two changes cannot add up to a cycle.
    pub(crate) editing_saved: Mutex<()>,
}

impl Service {
    /// `scratch` is a folder for unnamed temporary files.
    pub fn new(
        backend: Arc<dyn Backend>,
        scratch: PathBuf,
        limits: Limits,
        rules: Rules,
        webhooks: Vec<String>,
    ) -> Self {
        let (inlet, alert_gauge) = (Inlet::new(backend.clone(), scratch), Gauge::new("alerts".to_owned()));
        let (diagnosing, editing_saved) = Default::default();
        Self { backend, inlet, limits, rules, webhooks, alert_gauge, diagnosing, editing_saved }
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
        Ok(self.inlet.begin(Given::new(fields, workflows).map_err(ServiceError::Invalid)?, on_failure))
    }

    pub fn append(&self, request: &AppendRequest, bytes: Vec<u8>) -> Result<Appended> {
        let given = given_facts(&request.fields).map_err(ServiceError::Invalid)?;
        if request.offset.is_none_or(|offset| offset == 0) && bytes.starts_with(b"\x1f\x8b") {
            return Err(ServiceError::Invalid("the body is gzipped; say so with `Content-Encoding: gzip`".to_owned()));
        }
        let mut append = Append::new(format!("named/{}", request.stream), bytes, given);
        (append.offset, append.sequel) = (request.offset, if request.end { Sequel::Nothing } else { Sequel::More });
        Ok(self.inlet.append(vec![append]).remove(0)?)
    }

    pub fn reindex(&self) -> Result<Reindexed> {
        self.backend.rederive()?;
        let snapshot = self.diagnosed_snapshot()?;
        let signatures = snapshot.column(&Field::Signature.column())?.len() as u64;
        Ok(Reindexed { jobs: snapshot.roster()?.all().len(), signatures })
    }

    /// A snapshot in which every job that was stored before this call has its diagnosis.
    pub(crate) fn diagnosed_snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        if let Some(snapshot) = self.snapshot_if_diagnosed()? {
            return Ok(snapshot);
        }
        let mut diagnosing = self.diagnosing.lock();
        let (rules, used_at) = diagnosing.get_or_insert_with(|| (self.rules.unprepared(), Instant::now()));
        update_diagnoses(&*self.backend, rules)?;
        *used_at = Instant::now();
        Ok(self.backend.snapshot()?)
    }

    pub(crate) fn snapshot_if_diagnosed(&self) -> Result<Option<Box<dyn Snapshot + '_>>> {
        let snapshot = self.backend.snapshot()?;
        Ok(snapshot.stale(1)?.is_empty().then_some(snapshot))
    }

    /// The snapshot that suits a query.
    pub(crate) fn snapshot_for(&self, query: &Query) -> Result<Box<dyn Snapshot + '_>> {
        if query.needs_diagnoses() { self.diagnosed_snapshot() } else { Ok(self.backend.snapshot()?) }
    }

    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.limits.search_timeout
    }

    /// Closes idle streams, diagnoses and compacts. A failure loses nothing, so it is only logged.
    pub fn tidy(&self) {
        if let Err(error) = self.inlet.close_idle_streams(self.limits.stream_idle_time) {
            tracing::warn!(%error, "cannot close the idle streams");
        }
        if let Err(error) = self.diagnosed_snapshot() {
            tracing::warn!(%error, "cannot diagnose the new jobs");
        }
        self.diagnosing.lock().take_if(|(_, used_at)| used_at.elapsed() >= RULES_KEPT_FOR);
        if let Err(error) = self.backend.tidy() {
            tracing::warn!(%error, "cannot compact the store");
        }
    }
}
