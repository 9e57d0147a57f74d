//! Handles `/explain`, `/runs/{id}/explain`, `/failures` and `/tests`, which say why jobs failed.

use axum::Json;
use axum::extract::{Path, Query};
use serde::Deserialize;
use utoipa::IntoParams;
use whyred_service::{
    ExplainReply, ExplainRequest, FailOn, FailureDetail, FailuresReply, FailuresRequest, TestsReply, TestsRequest,
};

use super::daemon::State;
use super::problem::{ApiResult, CONTENT_TYPE};
use crate::Problem;

/// The parameters of [`explain`].
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Check {
    /// Which failures make the reply's `fails` true.
    #[param(inline)]
    fail_on: Option<FailOn>,
}

/// Explain the runs of a pull request, a commit or an address
#[utoipa::path(get, path = "/explain", params(ExplainRequest), responses(
    (status = 200, description = "The explanations", body = ExplainReply),
    (status = 400, description = "The request names no runs, or is ambiguous", body = Problem, content_type = CONTENT_TYPE),
    (status = 404, description = "There are no such runs", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn explain_runs(
    daemon: State,
    Query(request): Query<ExplainRequest>,
) -> ApiResult<Json<ExplainReply>> {
    daemon.call(move |service| service.explain(&request)).await
}

/// Explain why a run is red
#[utoipa::path(get, path = "/runs/{id}/explain", params(("id" = String, Path, description = "A run's id or number; or a job's id, for that job's part of its run"), Check), responses(
    (status = 200, description = "The explanation", body = ExplainReply),
    (status = 400, description = "Several runs have this number", body = Problem, content_type = CONTENT_TYPE),
    (status = 404, description = "There is no such run or job", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn explain(
    daemon: State,
    Path(id): Path<String>,
    Query(Check { fail_on }): Query<Check>,
) -> ApiResult<Json<ExplainReply>> {
    daemon.call(move |service| service.explain(&ExplainRequest { fail_on, ..ExplainRequest::of_id(&id) })).await
}

/// Rank failures by the runs that they hit, or by their cost
#[utoipa::path(get, path = "/failures", params(FailuresRequest), responses(
    (status = 200, description = "The failures", body = FailuresReply),
    (status = 400, description = "The query is not valid", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn failures(daemon: State, Query(request): Query<FailuresRequest>) -> ApiResult<Json<FailuresReply>> {
    daemon.call(move |service| service.failures(&request)).await
}

/// Get a failure with its jobs
#[utoipa::path(get, path = "/failures/{signature}", params(("signature" = String, Path)), responses(
    (status = 200, description = "The failure", body = FailureDetail),
    (status = 404, description = "No job has this signature", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn failure(daemon: State, Path(signature): Path<String>) -> ApiResult<Json<FailureDetail>> {
    daemon.call(move |service| service.failure(&signature)).await
}

/// Rank tests by how often they fail
#[utoipa::path(get, path = "/tests", params(TestsRequest), responses(
    (status = 200, description = "The tests", body = TestsReply),
    (status = 400, description = "The query is not valid", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn tests(daemon: State, Query(request): Query<TestsRequest>) -> ApiResult<Json<TestsReply>> {
    daemon.call(move |service| service.tests(&request)).await
}
