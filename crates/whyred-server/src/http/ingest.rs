//! `/ingest` and `/workflows`

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderMap, header};
use futures_util::StreamExt;
use serde::Serialize;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use utoipa::ToSchema;
use whyred_ingester::{IngestReport, Intake, OnFailure};
use whyred_store::StoreError;

use super::State;
use super::problem::{CONTENT_TYPE, json_body};
use crate::error::Result;
use crate::{Problem, ServiceError};

const DEFAULT_NAME: &str = "upload";
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// Ingest one file of any supported format
///
/// Matrix values and labels go in further parameters, such as `matrix.os=linux` and `label.team=core`.
#[utoipa::path(post, path = "/ingest",
    params(
        ("repo" = Option<String>, Query), ("workflow" = Option<String>, Query), ("run" = Option<String>, Query),
        ("attempt" = Option<u32>, Query), ("job" = Option<String>, Query), ("branch" = Option<String>, Query),
        ("base" = Option<String>, Query), ("sha" = Option<String>, Query), ("pr" = Option<u32>, Query),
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
    let _waiting = daemon.waiting_uploads.try_acquire().map_err(|_| ServiceError::Busy)?;
    let file = receive(body, daemon.service.inlet.scratch(), daemon.service.limits.max_upload_bytes).await?;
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
        return Err(ServiceError::Unreadable(if failures.is_empty() {
            "the archive holds no logs".to_owned()
        } else {
            failures.join("\n")
        }));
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

/// Takes the whole body first, so that a slow sender holds no turn and a broken one stores nothing.
pub(super) async fn receive(body: Body, scratch: &Path, max_bytes: u64) -> Result<File> {
    let scratch = scratch.to_owned();
    let created = tokio::task::spawn_blocking(|| tempfile::tempfile_in(scratch)).await.map_err(std::io::Error::from);
    let mut file = tokio::fs::File::from_std(created.flatten().map_err(StoreError::from)?);
    let mut pieces = body.into_data_stream();
    let mut size = 0;
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| ServiceError::Invalid(format!("the body broke off: {error}")))?;
        size += piece.len() as u64;
        if size > max_bytes {
            // A client that is cut off while it sends sees a broken connection instead of the answer.
            _ = tokio::time::timeout(DRAIN_TIME, pieces.count()).await;
            return Err(ServiceError::TooLarge(format!(
                "the body is over {max_bytes} bytes; compress it, or raise ingest.max_body_size"
            )));
        }
        file.write_all(&piece).await.map_err(StoreError::from)?;
    }
    file.flush().await.and(file.rewind().await).map_err(StoreError::from)?;
    Ok(file.into_std().await)
}
