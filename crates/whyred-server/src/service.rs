//! The service's state, its way in for files, and its upkeep. Its methods block.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_ingester::{Ingestion, OnFailure, given_facts};
use whyred_query::{Field, Query};
use whyred_store::{Backend, Snapshot, update_diagnoses};
use whyred_triage::Rules;

use crate::error::{Result, ServiceError};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub search_timeout: Duration,
    pub max_upload_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reindexed {
    pub jobs: u64,
    pub signatures: u64,
}

pub struct Service {
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) limits: Limits,
    pub(crate) scratch: PathBuf,
    pub(crate) rules: Rules,
    diagnosing: Mutex<()>,
    /// Held from checking saved queries to storing them, so that two changes cannot add up to a cycle.
    pub(crate) editing_saved: Mutex<()>,
}

impl Service {
    /// `scratch` is a folder for unnamed temporary files.
    pub fn new(backend: Box<dyn Backend>, scratch: PathBuf, limits: Limits, rules: Rules) -> Self {
        Self { backend, limits, scratch, rules, diagnosing: Mutex::default(), editing_saved: Mutex::default() }
    }

    /// `fields` are the user's, such as `repo` and `matrix.os`, and apply to every file.
    pub fn begin_ingest(&self, fields: &[(String, String)], on_failure: OnFailure) -> Result<Ingestion<'_>> {
        let given = given_facts(fields).map_err(ServiceError::Invalid)?;
        Ok(Ingestion::new(&*self.backend, &self.scratch, given, on_failure))
    }

    pub fn reindex(&self) -> Result<Reindexed> {
        self.backend.rederive()?;
        let snapshot = self.diagnosed_snapshot()?;
        let signatures = snapshot.column(&Field::Signature.column())?.len() as u64;
        Ok(Reindexed { jobs: snapshot.roster()?.all().len(), signatures })
    }

    /// A snapshot in which every job that was stored before this call has its diagnosis.
    pub(crate) fn diagnosed_snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        let snapshot = self.backend.snapshot()?;
        if snapshot.stale()?.is_empty() {
            return Ok(snapshot);
        }
        drop(snapshot);
        let _one_at_a_time = self.diagnosing.lock();
        update_diagnoses(&*self.backend, &self.rules)?;
        Ok(self.backend.snapshot()?)
    }

    /// The snapshot that suits a query.
    pub(crate) fn snapshot_for(&self, query: &Query) -> Result<Box<dyn Snapshot + '_>> {
        if query.needs_diagnoses() { self.diagnosed_snapshot() } else { Ok(self.backend.snapshot()?) }
    }

    /// Diagnoses and compacts what ingestion left behind. A failure loses nothing, so it is only logged.
    pub fn tidy(&self) {
        if let Err(error) = self.diagnosed_snapshot() {
            tracing::warn!(%error, "cannot diagnose the new jobs");
        }
        if let Err(error) = self.backend.tidy() {
            tracing::warn!(%error, "cannot compact the store");
        }
    }
}
