//! Calls the service in this process.

use anyhow::Result;
use indicatif::ProgressBar;
use whyred_ingester::{IngestReport, WorkflowFiles};
use whyred_server::Problem;
use whyred_service::{Service, ServiceError};

use super::folder::DataFolder;
use crate::config::Settings;
use crate::input::{InputGroup, add_inputs};

/// A service that runs in this process, on a data folder that it has locked.
pub(crate) struct Local {
    service: Service,
    /// The lock is dropped after the service, so that the store is closed before the next command opens it.
    _folder: DataFolder,
}

impl Local {
    pub(super) fn open(folder: DataFolder, settings: &Settings) -> Result<Self> {
        Ok(Self { service: folder.service(settings)?, _folder: folder })
    }

    pub(super) fn service(&self) -> &Service {
        &self.service
    }
}

/// Converts a service's error into the [`Problem`] that a daemon would have sent for it.
pub(super) fn reply<T>(result: Result<T, ServiceError>) -> Result<T> {
    Ok(result.map_err(Problem::from)?)
}

/// Ingests the inputs through a service in this process, and then runs its upkeep.
pub(crate) fn ingest_into(
    service: &Service,
    groups: Vec<InputGroup>,
    fields: &[(String, String)],
    workflows: &WorkflowFiles,
    progress: &ProgressBar,
) -> Result<IngestReport> {
    let mut ingestion = reply(service.begin_grouped_ingest(fields, workflows))?;
    ingestion.list_read_errors();
    for group in groups {
        reply(ingestion.add_group(&group.description(), |joiner| Ok(add_inputs(joiner, group.inputs, progress)?)))?;
    }
    progress.set_message("indexing");
    let report = reply(ingestion.finish())?;
    service.run_upkeep();
    Ok(report)
}
