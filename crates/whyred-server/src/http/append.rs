//! Handles `/streams/{name}`, which appends to the log of a running job.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use whyred_ingester::Appended;
use whyred_service::{AppendRequest, ServiceError};

use super::daemon::State;
use super::problem::{ApiResult, CONTENT_TYPE};
use crate::Problem;

/// Append to the log of a running job
///
/// The first append starts the job. Any append can give fields, in the parameters of `/ingest`.
#[utoipa::path(post, path = "/streams/{name}",
    params(
        ("name" = String, Path, description = "Any name that no other log has"),
        ("offset" = Option<u64>, Query, description = "Where the body starts in the log, in bytes. With it, a retry doubles nothing"),
        ("end" = Option<bool>, Query, description = "Nothing follows"),
    ),
    request_body(content = String, content_type = "application/octet-stream"),
    responses(
        (status = 200, description = "The bytes are durable and searchable", body = Appended),
        (status = 400, description = "A parameter is not valid", body = Problem, content_type = CONTENT_TYPE),
        (status = 409, description = "The body does not continue the stream", body = Problem, content_type = CONTENT_TYPE),
        (status = 413, description = "The body or a line is too large", body = Problem, content_type = CONTENT_TYPE),
    ),
)]
pub(super) async fn append(
    daemon: State,
    Path(stream): Path<String>,
    Query(mut fields): Query<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<Appended>> {
    let mut take = |wanted: &str| fields.extract_if(.., |(name, _)| name == wanted).last().map(|(_, value)| value);
    let invalid = |advice: &str| ServiceError::Invalid(advice.to_owned());
    let offset =
        take("offset").map(|text| text.parse()).transpose().map_err(|_| invalid("offset: give a number of bytes"))?;
    let end = take("end").map_or(Ok(false), |text| text.parse()).map_err(|_| invalid("end: use true or false"))?;
    let request = AppendRequest { stream, offset, end, fields };
    Ok(Json(daemon.with_pushed_body(&headers, body, 1, move |service, bytes| service.append(&request, bytes)).await?))
}
