//! The service's state, and its way in for files. Its methods block.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use whyred_ingester::{Ingestion, OnFailure, given_facts};
use whyred_store::Backend;

use crate::error::{Result, ServiceError};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub search_timeout: Duration,
    pub max_upload_bytes: u64,
}

pub struct Service {
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) limits: Limits,
    pub(crate) scratch: PathBuf,
    /// Held from checking saved queries to storing them, so that two changes cannot add up to a cycle.
    pub(crate) editing_saved: Mutex<()>,
}

impl Service {
    /// `scratch` is a folder for unnamed temporary files.
    pub fn new(backend: Box<dyn Backend>, scratch: PathBuf, limits: Limits) -> Self {
        Self { backend, limits, scratch, editing_saved: Mutex::default() }
    }

    /// `fields` are the user's, such as `repo` and `matrix.os`, and apply to every file.
    pub fn begin_ingest(&self, fields: &[(String, String)], on_failure: OnFailure) -> Result<Ingestion<'_>> {
        let given = given_facts(fields).map_err(ServiceError::Invalid)?;
        Ok(Ingestion::new(&*self.backend, &self.scratch, given, on_failure))
    }

    /// Compacts what ingestion left behind. A failure loses nothing, so it is only logged.
    pub fn tidy(&self) {
        if let Err(error) = self.backend.tidy() {
            tracing::warn!(%error, "cannot compact the store");
        }
    }
}
