//! Handles `/ingest` and `/workflows`, which take uploaded files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderMap, header};
use bytesize::ByteSize;
use serde::Serialize;
use utoipa::ToSchema;
use whyred_ingester::{FileIngester, IngestReport, OnFailure, StepJoiner, WorkflowFiles};
use whyred_service::{FileGroup, Result, Service, ServiceError};
use whyred_store::StoreError;

use super::daemon::{Daemon, State};
use super::problem::{ApiResult, CONTENT_TYPE, json_body};
use super::request::drain;
use super::spool::SizeLimit;
use crate::Problem;

const DEFAULT_NAME: &str = "upload";
const MAX_FILE_LIST_BYTES: u64 = 16 << 20;

/// The groups of files in a body, each with the sizes of its files.
type GroupList = Vec<(FileGroup, Vec<u64>)>;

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
        ("duration" = Option<String>, Query, description = "How long the job took, such as `90` (seconds) or `5m`"),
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
    Query(mut fields): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<IngestReport>> {
    let name = take_parameter(&mut fields, "name").unwrap_or_else(|| DEFAULT_NAME.to_owned());
    let on_failure = match take_parameter(&mut fields, "keep_going").as_deref() {
        None | Some("false") => OnFailure::StoreNothing,
        Some("true") => OnFailure::KeepGoing,
        Some(_) => return Err(ServiceError::Invalid("keep_going: use true or false".to_owned()).into()),
    };
    upload(&daemon, fields, headers, body, move |service, fields, workflows, file| {
        let mut ingestion = service.begin_ingest(fields, workflows, on_failure)?;
        let mut joiner = StepJoiner::new(&mut ingestion);
        joiner.add_file(&name, file)?;
        joiner.finish()?;
        let report = ingestion.finish()?;
        if on_failure == OnFailure::StoreNothing && report.files.is_empty() {
            return Err(refusal(&report));
        }
        Ok(report)
    })
    .await
}

/// Ingests groups of files that each have their own fields, as `whyred ingest` sends them. The body is a line of JSON
/// that lists each group with the sizes of its files, followed by the files.
pub(super) async fn ingest_files(
    daemon: State,
    Query(fields): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<IngestReport>> {
    upload(&daemon, fields, headers, body, |service, fields, workflows, file| {
        let (groups, mut offset) = read_group_list(&file)?;
        let mut ingestion = service.begin_grouped_ingest(fields, workflows)?;
        for (group, sizes) in groups {
            let mut start = offset;
            offset += sizes.iter().sum::<u64>();
            ingestion.add_group(&group, |joiner| {
                for (listed, size) in group.files.iter().zip(sizes) {
                    (&file).seek(SeekFrom::Start(start)).map_err(StoreError::from)?;
                    joiner.add_file(&listed.name, (&file).take(size))?;
                    start += size;
                }
                Ok(Vec::new())
            })?;
        }
        ingestion.finish()
    })
    .await
}

/// Reads the first line of a body of groups, and checks it against the body's size. Also returns the line's length.
fn read_group_list(body: &File) -> Result<(GroupList, u64)> {
    let mut line = Vec::new();
    BufReader::new(body.take(MAX_FILE_LIST_BYTES)).read_until(b'\n', &mut line).map_err(StoreError::from)?;
    let length = line.len() as u64;
    if length == MAX_FILE_LIST_BYTES {
        return Err(ServiceError::TooLarge(format!("the list of files is over {}", ByteSize(MAX_FILE_LIST_BYTES))));
    }
    let groups: GroupList = json_body(&line)?;
    let listed_size = groups.iter().flat_map(|(_, sizes)| sizes).fold(length, |sum, &size| sum.saturating_add(size));
    let has_all_sizes = groups.iter().all(|(group, sizes)| group.files.len() == sizes.len());
    if !has_all_sizes || listed_size != body.metadata().map_err(StoreError::from)?.len() {
        return Err(ServiceError::Invalid("the body does not hold the files that it lists".to_owned()));
    }
    Ok((groups, length))
}

/// Removes a parameter that is not a field of the job, and returns its last value.
fn take_parameter(parameters: &mut Vec<(String, String)>, wanted: &str) -> Option<String> {
    parameters.extract_if(.., |(name, _)| name == wanted).last().map(|(_, value)| value)
}

/// Returns the error for an upload of which nothing was stored.
fn refusal(report: &IngestReport) -> ServiceError {
    let failures: Vec<String> = report.failed.iter().map(|file| format!("{}: {}", file.name, file.reason)).collect();
    match &failures[..] {
        [] => ServiceError::Unreadable("the archive holds no logs".to_owned()),
        _ if report.is_out_of_bounds => ServiceError::Forbidden(failures.join("\n")),
        _ => ServiceError::Unreadable(failures.join("\n")),
    }
}

/// Spools a request's body, and then calls `ingest_body` under an upload permit, with the request's fields and workflow
/// files.
async fn upload(
    daemon: &Arc<Daemon>,
    mut fields: Vec<(String, String)>,
    headers: HeaderMap,
    body: Body,
    ingest_body: impl FnOnce(&Service, &[(String, String)], &WorkflowFiles, File) -> Result<IngestReport> + Send + 'static,
) -> ApiResult<Json<IngestReport>> {
    let workflows = take_parameter(&mut fields, "workflows");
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
            Some(id) => service.uploaded_workflows(&id)?,
            None => WorkflowFiles::new(),
        };
        ingest_body(service, &fields, &workflows, file)
    });
    let report = work.await?;
    tracing::info!(
        jobs = report.jobs,
        added = report.added,
        failed = report.failed.len(),
        bytes = report.log_bytes,
        "ingested"
    );
    Ok(Json(report))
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
