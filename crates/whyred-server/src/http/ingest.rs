//! Handles `/ingest` and `/workflows`, which take uploaded files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderMap, header};
use bytesize::ByteSize;
use serde::Serialize;
use utoipa::ToSchema;
use whyred_ingester::{FileIngester, IngestReport, Ingestion, OnFailure, StepJoiner, WorkflowFiles};
use whyred_service::{Result, Service, ServiceError};
use whyred_store::StoreError;

use super::daemon::{Daemon, State};
use super::problem::{ApiResult, CONTENT_TYPE, json_body};
use super::request::drain;
use super::spool::SizeLimit;
use crate::Problem;

const DEFAULT_NAME: &str = "upload";
const MAX_FILE_LIST_BYTES: u64 = 16 << 20;

/// Reads a body into an ingestion, under the name that the request gives.
type ReadBody = fn(&mut StepJoiner<'_, Ingestion<'_>>, &str, File) -> Result<()>;

/// Ingest one file of any supported format
///
/// Matrix values and labels go in further parameters, such as `matrix.os=linux` and `label.team=core`.
#[utoipa::path(post, path = "/ingest",
    params(
        ("repo" = Option<String>, Query), ("workflow" = Option<String>, Query), ("run" = Option<String>, Query),
        ("attempt" = Option<u32>, Query, minimum = 1), ("job" = Option<String>, Query), ("branch" = Option<String>, Query),
        ("base" = Option<String>, Query), ("sha" = Option<String>, Query), ("pr" = Option<u32>, Query, minimum = 1),
        ("event" = Option<String>, Query), ("runner" = Option<String>, Query), ("link" = Option<String>, Query),
        ("conclusion" = Option<String>, Query),
        ("time" = Option<String>, Query, description = "Stands in where the file has no time"),
        ("workflows" = Option<String>, Query, description = "An id from `/workflows`, to name matrix axes"),
        ("name" = Option<String>, Query, description = "What to call the file"),
        ("keep_going" = Option<bool>, Query, description = "Store what can be read, and list the rest under `failed`"),
    ),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = 200, description = "The jobs are durable and searchable", body = IngestReport),
        (status = 400, description = "A parameter is not valid", body = Problem, content_type = CONTENT_TYPE),
        (status = 413, description = "The body is too large", body = Problem, content_type = CONTENT_TYPE),
        (status = 422, description = "The file cannot be read, and nothing was stored", body = Problem, content_type = CONTENT_TYPE),
        (status = 429, description = "Too many uploads are waiting", body = Problem, content_type = CONTENT_TYPE),
        (status = 503, description = "The disk is full", body = Problem, content_type = CONTENT_TYPE),
    ),
)]
pub(super) async fn ingest(
    daemon: State,
    Query(fields): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<IngestReport>> {
    upload(&daemon, fields, headers, body, |ingestion, name, file| Ok(ingestion.add_file(name, file)?)).await
}

/// Ingests several files that may be the steps of one job, as `whyred ingest` sends them. The body is a line of JSON
/// with the name and the size of each file, followed by the files.
pub(super) async fn ingest_files(
    daemon: State,
    Query(fields): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<IngestReport>> {
    let read_files: ReadBody = |ingestion, _, body| {
        let mut body = BufReader::new(body);
        let mut list = Vec::new();
        body.by_ref().take(MAX_FILE_LIST_BYTES).read_until(b'\n', &mut list).map_err(StoreError::from)?;
        for (name, size) in json_body::<Vec<(String, u64)>>(&list)? {
            let mut file = body.by_ref().take(size);
            ingestion.add_file(&name, &mut file)?;
            io::copy(&mut file, &mut io::sink()).map_err(StoreError::from)?;
        }
        Ok(())
    };
    upload(&daemon, fields, headers, body, read_files).await
}

/// Spools a request's body, and then ingests it with `read_body` under an upload permit.
async fn upload(
    daemon: &Arc<Daemon>,
    mut fields: Vec<(String, String)>,
    headers: HeaderMap,
    body: Body,
    read_body: ReadBody,
) -> ApiResult<Json<IngestReport>> {
    let mut take = |wanted: &str| fields.extract_if(.., |(name, _)| name == wanted).last().map(|(_, value)| value);
    let name = take("name").unwrap_or_else(|| DEFAULT_NAME.to_owned());
    let workflows = take("workflows");
    let on_failure = match take("keep_going").as_deref() {
        None | Some("false") => OnFailure::StoreNothing,
        Some("true") => OnFailure::KeepGoing,
        Some(_) => return Err(ServiceError::Invalid("keep_going: use true or false".to_owned()).into()),
    };
    let Ok(_waiting) = daemon.waiting_uploads.try_acquire() else {
        drain(&headers, body).await;
        return Err(ServiceError::Busy("too many uploads are waiting; try again shortly".to_owned()).into());
    };
    let file = daemon.spool(&headers, body, &body_limit(daemon)).await?;
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Err(ServiceError::Invalid(
            "send the file itself as the body, as with `curl --data-binary @FILE`".to_owned(),
        )
        .into());
    }
    let work = daemon.run_blocking(&daemon.upload_permits, move |service| {
        let workflows = match workflows {
            Some(id) => uploaded_workflows(service, &id)?,
            None => WorkflowFiles::new(),
        };
        let mut ingestion = service.begin_ingest(&fields, &workflows, on_failure)?;
        let mut joiner = StepJoiner::new(&mut ingestion);
        read_body(&mut joiner, &name, file)?;
        joiner.finish()?;
        Ok(ingestion.finish()?)
    });
    let report = work.await?;
    if on_failure == OnFailure::StoreNothing && report.files.is_empty() {
        let failures: Vec<String> =
            report.failed.iter().map(|file| format!("{}: {}", file.name, file.reason)).collect();
        let refusal = match &failures[..] {
            [] => ServiceError::Unreadable("the archive holds no logs".to_owned()),
            _ if report.is_out_of_bounds => ServiceError::Forbidden(failures.join("\n")),
            _ => ServiceError::Unreadable(failures.join("\n")),
        };
        return Err(refusal.into());
    }
    tracing::info!(
        jobs = report.jobs,
        added = report.added,
        failed = report.failed.len(),
        bytes = report.log_bytes,
        "ingested"
    );
    Ok(Json(report))
}

/// Returns the workflow files that were uploaded under this id.
fn uploaded_workflows(service: &Service, id: &str) -> Result<WorkflowFiles> {
    let files = service.ingester().use_workflows(id, jiff::Timestamp::now())?;
    let advice = "send them with POST /api/v1/workflows, and give the id that it replies with";
    files.ok_or_else(|| ServiceError::Invalid(format!("workflows: no files have this id; {advice}")))
}

// The reply to an upload of workflow files. A doc comment would go into the OpenAPI document.
#[derive(Serialize, ToSchema)]
pub(super) struct StoredWorkflows {
    id: String,
}

/// Store workflow files, for `workflows` in later uploads
#[utoipa::path(post, path = "/workflows",
    request_body(content = BTreeMap<String, String>, description = "The text of each file under its path"),
    responses(
        (status = 200, description = "The same files always get the same id", body = StoredWorkflows),
        (status = 400, description = "The body is no such object", body = Problem, content_type = CONTENT_TYPE),
    ),
)]
pub(super) async fn put_workflows(daemon: State, body: Bytes) -> ApiResult<Json<StoredWorkflows>> {
    let files: BTreeMap<String, String> = json_body(&body)?;
    daemon
        .call(move |service| {
            Ok(StoredWorkflows { id: service.ingester().put_workflows(&files, jiff::Timestamp::now())? })
        })
        .await
}

/// Returns the size limit for the body of an upload.
pub(super) fn body_limit(daemon: &Daemon) -> SizeLimit {
    let bytes = daemon.service.limits().max_body_size;
    SizeLimit { bytes, refusal: format!("the body is over {} (ingest.max_body_size); compress it", ByteSize(bytes)) }
}
