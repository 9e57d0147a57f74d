//! Passes uploaded files and appends to the ingester.

use whyred_ingester::{
    Append, Appended, IngestOptions, Ingestion, OnFailure, StreamState, WorkflowFiles, facts_from_fields,
};

use crate::Service;
use crate::error::{Result, ServiceError};

/// A request to add bytes to a named log stream.
pub struct AppendRequest {
    pub stream: String,
    pub offset: Option<u64>,
    /// True if this is the stream's last append.
    pub end: bool,
    pub fields: Vec<(String, String)>,
}

impl Service {
    /// Starts ingesting files. The user's `fields`, such as `repo` and `matrix.os`, apply to every file.
    pub fn begin_ingest(
        &self,
        fields: &[(String, String)],
        workflows: &WorkflowFiles,
        on_failure: OnFailure,
    ) -> Result<Ingestion<'_>> {
        let options =
            IngestOptions::new(fields, workflows, &self.ingester.safeguards().limits).map_err(ServiceError::Invalid)?;
        Ok(self.ingester.begin(options.within(&self.repos).map_err(ServiceError::Forbidden)?, on_failure))
    }

    /// Returns the workflow files that were uploaded under this id.
    pub fn uploaded_workflows(&self, id: &str) -> Result<WorkflowFiles> {
        let files = self.ingester.use_workflows(id, jiff::Timestamp::now())?;
        let advice = "send them with POST /api/v1/workflows, and give the id that it replies with";
        files.ok_or_else(|| ServiceError::Invalid(format!("workflows: no files have this id; {advice}")))
    }

    /// Appends uncompressed bytes to a named stream.
    pub fn append(&self, request: &AppendRequest, bytes: Vec<u8>) -> Result<Appended> {
        let facts = facts_from_fields(&request.fields).map_err(ServiceError::Invalid)?;
        if request.offset.is_none_or(|offset| offset == 0) && bytes.starts_with(b"\x1f\x8b") {
            return Err(ServiceError::Invalid("the body is gzipped; say so with `Content-Encoding: gzip`".to_owned()));
        }
        let mut append = Append::sent(&format!("named/{}", request.stream), bytes, facts, &self.repos);
        append.offset = request.offset;
        append.stream_state = if request.end { StreamState::Ended } else { StreamState::Open };
        Ok(self.ingester.append(vec![append]).remove(0)?)
    }
}
