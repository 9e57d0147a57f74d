//! Ingests groups of files that each have their own fields, with the shared commits of one ingestion.

use serde::{Deserialize, Serialize};
use whyred_ingester::{FileProblem, IngestReport, Ingestion, OnFailure, StepJoiner, WorkflowFiles, facts_from_fields};

use crate::Service;
use crate::error::{Result, ServiceError};

/// Describes files that share their fields. If those name a run and a job, the files' logs are the steps of that job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileGroup {
    /// The fields that add to those of the whole ingestion, or override them.
    pub fields: Vec<(String, String)>,
    /// The id of uploaded workflow files, which replace those of the whole ingestion.
    pub workflows: Option<String>,
    pub files: Vec<FileName>,
}

/// Says what to call a file, a folder or an archive in a report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileName {
    pub name: String,
    /// Where the user listed the file, such as `builds.jsonl, line 3`. A failure is reported under this.
    pub origin: Option<String>,
}

/// An ingestion that takes one [`FileGroup`] after another. What fails is listed, and the rest is stored.
pub struct GroupedIngestion<'a> {
    service: &'a Service,
    ingestion: Ingestion<'a>,
    default_fields: &'a [(String, String)],
    default_workflows: &'a WorkflowFiles,
    /// The id of the workflow files that the ingestion has now, or None for the default ones.
    workflows_id: Option<String>,
}

impl Service {
    /// Starts ingesting groups of files. `fields` and `workflows` apply wherever a group does not override them.
    pub fn begin_grouped_ingest<'a>(
        &'a self,
        fields: &'a [(String, String)],
        workflows: &'a WorkflowFiles,
    ) -> Result<GroupedIngestion<'a>> {
        Ok(GroupedIngestion {
            service: self,
            ingestion: self.begin_ingest(fields, workflows, OnFailure::KeepGoing)?,
            default_fields: fields,
            default_workflows: workflows,
            workflows_id: None,
        })
    }
}

impl<'a> GroupedIngestion<'a> {
    /// Lists a file with an I/O error as failed. By default such an error ends the ingestion, so that a sender retries.
    pub fn list_read_errors(&mut self) {
        self.ingestion.lists_read_errors = true;
    }

    /// Ingests one group. `read_files` must add the group's files, and return those that it could not open.
    ///
    /// If a field of the group is not valid, `read_files` is not called, and all the files are listed as failed.
    pub fn add_group(
        &mut self,
        group: &FileGroup,
        read_files: impl FnOnce(&mut StepJoiner<'_, Ingestion<'a>>) -> Result<Vec<FileProblem>>,
    ) -> Result<()> {
        let earlier_failures = self.ingestion.failures().len();
        let unread = match self.switch_to(group) {
            Ok(()) => {
                let mut joiner = StepJoiner::new(&mut self.ingestion);
                let unopened = read_files(&mut joiner)?;
                joiner.finish()?;
                unopened
            }
            Err(ServiceError::Invalid(reason)) => {
                group.files.iter().map(|file| FileProblem { name: file.name.clone(), reason: reason.clone() }).collect()
            }
            Err(error) => return Err(error),
        };
        let failures = self.ingestion.failures();
        failures.extend(unread);
        for failure in &mut failures[earlier_failures..] {
            *failure = group.trace_to_origin(failure.clone());
        }
        Ok(())
    }

    /// Commits what is left. When this returns, every job in the report is durable and searchable.
    pub fn finish(self) -> Result<IngestReport> {
        Ok(self.ingestion.finish()?)
    }

    fn switch_to(&mut self, group: &FileGroup) -> Result<()> {
        let facts = facts_from_fields(&[self.default_fields, &group.fields].concat()).map_err(ServiceError::Invalid)?;
        self.ingestion.set_facts(facts);
        if group.workflows != self.workflows_id {
            match &group.workflows {
                Some(id) => self.ingestion.set_workflows(&self.service.uploaded_workflows(id)?),
                None => self.ingestion.set_workflows(self.default_workflows),
            }
            self.workflows_id.clone_from(&group.workflows);
        }
        Ok(())
    }
}

impl FileGroup {
    /// Names a failure after the origin of the group's file that failed, or that holds what failed.
    pub fn trace_to_origin(&self, failure: FileProblem) -> FileProblem {
        let holders = self.files.iter().filter(|file| failure.name.starts_with(&file.name));
        // No name fits if a secret in it was masked.
        let file = holders.max_by_key(|file| file.name.len()).or(self.files.first());
        match file.and_then(|file| file.origin.clone()) {
            Some(origin) => FileProblem { name: origin, reason: format!("{}: {}", failure.name, failure.reason) },
            None => failure,
        }
    }
}
