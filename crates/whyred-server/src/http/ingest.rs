//! `/ingest` and `/workflows`

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, Write};

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderMap, header};
use bytesize::ByteSize;
use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use utoipa::ToSchema;
use whyred_ingester::{IngestReport, Intake, OnFailure};
use whyred_store::StoreError;

use super::guard::drain;
use super::problem::{CONTENT_TYPE, broke_off, json_body};
use super::{Daemon, State};
use crate::error::Result;
use crate::{Problem, ServiceError};

const DEFAULT_NAME: &str = "upload";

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
    Query(mut fields): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<IngestReport>> {
    let mut take = |wanted: &str| fields.extract_if(.., |(name, _)| name == wanted).last().map(|(_, value)| value);
    let name = take("name").unwrap_or_else(|| DEFAULT_NAME.to_owned());
    let workflows = take("workflows");
    let on_failure = match take("keep_going").as_deref() {
        None | Some("false") => OnFailure::StoreNothing,
        Some("true") => OnFailure::KeepGoing,
        Some(_) => return Err(ServiceError::Invalid("keep_going: use true or false".to_owned())),
    };
    let Ok(_waiting) = daemon.waiting_uploads.try_acquire() else {
        drain(&headers, body).await;
        return Err(ServiceError::Busy("too many uploads are waiting; try again shortly".to_owned()));
    };
    let file = receive(&daemon, &headers, body).await?;
    if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Err(ServiceError::Invalid(
            "send the file itself as the body, as with `curl --data-binary @FILE`".to_owned(),
        ));
    }
    let work = daemon.in_turn(&daemon.upload_turns, move |service| {
        let unknown =
            || ServiceError::Invalid("workflows: give the id that POST /api/v1/workflows replied with".to_owned());
        let workflows = workflows.map(|id| service.inlet.workflows(&id)?.ok_or_else(unknown)).transpose()?;
        let mut ingestion = service.begin_ingest(&fields, &workflows.unwrap_or_default(), on_failure)?;
        ingestion.add_file(&name, file)?;
        Ok(ingestion.finish()?)
    });
    let report = work.await?;
    if on_failure == OnFailure::StoreNothing && report.files.is_empty() {
        let failures: Vec<String> =
            report.failed.iter().map(|file| format!("{}: {}", file.name, file.reason)).collect();
        return Err(match &failures[..] {
            [] => ServiceError::Unreadable("the archive holds no logs".to_owned()),
            _ if report.is_out_of_bounds => ServiceError::Forbidden(failures.join("\n")),
            _ => ServiceError::Unreadable(failures.join("\n")),
        });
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
pub(super) async fn put_workflows(daemon: State, body: Bytes) -> Result<Json<StoredWorkflows>> {
    let files: BTreeMap<String, String> = json_body(&body)?;
    daemon.call(move |service| Ok(StoredWorkflows { id: service.inlet.put_workflows(&files)? })).await
}

pub(super) fn stated_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Takes the whole body first, so that a slow sender holds no turn and a broken one stores nothing.
pub(super) async fn receive(daemon: &Daemon, headers: &HeaderMap, body: Body) -> Result<File> {
    let (service, limit) = (daemon.service.clone(), daemon.service.limits.max_body_size);
    let too_large =
        || ServiceError::TooLarge(format!("the body is over {} (ingest.max_body_size); compress it", ByteSize(limit)));
    let create = move || {
        service.backend.ensure_room().and_then(|()| Ok(tempfile::tempfile_in(&service.inlet.safeguards().scratch)?))
    };
    let created = if stated_length(headers) > Some(limit) { Err(too_large()) } else { spool(daemon, create).await };
    let mut file = match created {
        Ok(file) => file,
        Err(refusal) => return drain(headers, body).map(|()| Err(refusal)).await,
    };
    let (mut pieces, mut size) = (body.into_data_stream(), 0);
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(broke_off)?;
        size += piece.len() as u64;
        let write = move || Ok(file.write_all(&piece).map(|()| file)?);
        file = match if size > limit { Err(too_large()) } else { spool(daemon, write).await } {
            Ok(file) => file,
            Err(refusal) => return drain(&HeaderMap::new(), Body::from_stream(pieces)).map(|()| Err(refusal)).await,
        };
    }
    file.rewind().map_err(StoreError::from)?;
    Ok(file)
}

async fn spool(daemon: &Daemon, work: impl FnOnce() -> whyred_store::Result<File> + Send + 'static) -> Result<File> {
    let _turn = daemon.spool_turns.acquire().await;
    Ok(tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Failed(error.to_string()))??)
}
