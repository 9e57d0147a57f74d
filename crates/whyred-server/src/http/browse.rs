//! Handles `/jobs`, `/runs`, `/fields` and `/status`, which look up what is stored.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use whyred_service::{
    DiffReply, DiffRequest, FieldList, JobDetail, LogPage, LogRange, Run, Service, Status, ValueList, ValuesRequest,
};

use super::daemon::State;
use super::problem::{ApiResult, CONTENT_TYPE};
use crate::Problem;

/// Get a job with its steps, annotations and versions
#[utoipa::path(get, path = "/jobs/{id}", params(("id" = String, Path, description = "whyred's id, or the provider's")), responses(
    (status = 200, description = "The job", body = JobDetail),
    (status = 404, description = "There is no such job", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn job(daemon: State, Path(id): Path<String>) -> ApiResult<Json<JobDetail>> {
    daemon.call(move |service| service.job(&id)).await
}

/// Compare a job with its last pass, or with another job
#[utoipa::path(get, path = "/jobs/{id}/diff", params(("id" = String, Path), DiffRequest), responses(
    (status = 200, description = "What differs", body = DiffReply),
    (status = 400, description = "Both ids name one job", body = Problem, content_type = CONTENT_TYPE),
    (status = 404, description = "There is no such job, or it has no earlier pass", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn diff(
    daemon: State,
    Path(id): Path<String>,
    Query(request): Query<DiffRequest>,
) -> ApiResult<Json<DiffReply>> {
    daemon.call(move |service| service.diff(&id, &request)).await
}

/// Read a job's log
#[utoipa::path(get, path = "/jobs/{id}/log", params(("id" = String, Path), LogRange), responses(
    (status = 200, description = "The lines, or the raw log", content((LogPage = "application/json"), (String = "text/plain"))),
    (status = 400, description = "The range is not valid", body = Problem, content_type = CONTENT_TYPE),
    (status = 404, description = "There is no such job, or it has no log", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn log(daemon: State, Path(id): Path<String>, Query(range): Query<LogRange>) -> ApiResult<Response> {
    if !range.raw {
        return Ok(daemon.call(move |service| service.log_page(&id, range)).await?.into_response());
    }
    let Json(pieces) = daemon.call(move |service| service.raw_log(&id, range)).await?;
    let stream = futures_util::stream::try_unfold(pieces, |mut pieces| async {
        let (piece, pieces) = tokio::task::spawn_blocking(|| (pieces.next(), pieces)).await?;
        Ok::<_, axum::BoxError>(piece.transpose()?.map(|piece| (piece, pieces)))
    });
    // A log can hold anything, and a browser must not take it for a page.
    let headers = [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(stream)).into_response())
}

/// Get a run with its jobs
#[utoipa::path(get, path = "/runs/{id}", params(("id" = String, Path, description = "The `run_id` of one of its jobs, or a number that only one run has")), responses(
    (status = 200, description = "The run", body = Run),
    (status = 404, description = "There is no such run", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn run(daemon: State, Path(id): Path<String>) -> ApiResult<Json<Run>> {
    daemon.call(move |service| service.run(&id)).await
}

/// List the fields, with the matrix axes and labels that jobs have
#[utoipa::path(get, path = "/fields", responses((status = 200, description = "The fields", body = FieldList)))]
pub(super) async fn fields(daemon: State) -> ApiResult<Json<FieldList>> {
    daemon.call(Service::fields).await
}

/// List a field's values
#[utoipa::path(get, path = "/fields/{name}/values", params(("name" = String, Path), ValuesRequest), responses(
    (status = 200, description = "The values, with how many jobs have each", body = ValueList),
    (status = 400, description = "The query is not valid", body = Problem, content_type = CONTENT_TYPE),
    (status = 404, description = "There is no such field", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn field_values(
    daemon: State,
    Path(name): Path<String>,
    Query(request): Query<ValuesRequest>,
) -> ApiResult<Json<ValueList>> {
    daemon.call(move |service| service.field_values(&name, &request)).await
}

/// Get what the store holds
#[utoipa::path(get, path = "/status", responses((status = 200, description = "The status", body = Status)))]
pub(super) async fn status(daemon: State) -> ApiResult<Json<Status>> {
    daemon.call(Service::status).await
}
