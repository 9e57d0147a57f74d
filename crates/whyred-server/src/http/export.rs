//! Handles `/export`, which gives all results of a search, all failures or all tests, as CSV or JSON Lines.

use axum::body::Body;
use axum::extract::Query;
use axum::http::{HeaderName, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use whyred_model::TestState;
use whyred_service::{
    Export, ExportFormat, FailureOrder, FailuresRequest, SearchRequest, Service, TestOrder, TestsRequest,
    export_failures, export_tests,
};

use super::daemon::State;
use super::problem::{ApiResult, CONTENT_TYPE};
use crate::Problem;

// The parameters of an export. Doc comments on this type go into the OpenAPI document.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ExportRequest {
    /// The query, as for a search.
    #[serde(alias = "query")]
    q: String,
    /// `csv` unless given.
    #[param(inline)]
    format: ExportFormat,
    /// All results unless given.
    limit: Option<usize>,
    strict: bool,
    literal: bool,
}

// The parameters of an export of failures.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct FailuresExportRequest {
    /// Only count jobs that match this query.
    #[serde(alias = "query")]
    q: String,
    /// `csv` unless given.
    #[param(inline)]
    format: ExportFormat,
    /// All failures unless given.
    limit: Option<usize>,
    /// What to rank by. The default is `runs`.
    #[param(inline)]
    sort: Option<FailureOrder>,
}

// The parameters of an export of tests.
#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct TestsExportRequest {
    /// Only count jobs that match this query.
    #[serde(alias = "query")]
    q: String,
    /// `csv` unless given.
    #[param(inline)]
    format: ExportFormat,
    /// All tests unless given.
    limit: Option<usize>,
    /// What to rank by. The default is `failed`.
    #[param(inline)]
    sort: Option<TestOrder>,
    /// Only list the tests in this state.
    #[param(inline)]
    state: Option<TestState>,
    /// Only list the tests whose names have this text, in any letter case.
    name: Option<String>,
}

/// Download all results of a search
#[utoipa::path(get, path = "/export", params(ExportRequest), responses(
    (status = 200, description = "A row for each job, line, step, test or group", content((String = "text/csv"), (String = "application/jsonl"))),
    (status = 400, description = "The query is not valid, or ran out of time", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn export(daemon: State, Query(request): Query<ExportRequest>) -> ApiResult<impl IntoResponse> {
    let ExportRequest { q, format, limit, strict, literal } = request;
    let export = Export::new(SearchRequest { q, limit, strict, literal, ..SearchRequest::default() }, format);
    let next_page = move |mut export: Export| {
        let daemon = daemon.0.clone();
        async move {
            let Some(request) = export.next_request() else { return Ok(None) };
            let write_page = move |service: &Service| {
                let reply = service.search(&request)?;
                let page = export.write(&reply)?;
                Ok(Some((page, export)))
            };
            daemon.run_blocking(&daemon.read_permits, write_page).await
        }
    };
    let mut pages = Box::pin(stream::try_unfold(export, next_page));
    // Only an error on the first page can still set the status. A later one aborts the download.
    let first = pages.next().await.transpose()?;
    Ok((headers(format), Body::from_stream(stream::iter(first.map(Ok)).chain(pages))))
}

/// Download the ranked failures
#[utoipa::path(get, path = "/export/failures", operation_id = "export_failures", params(FailuresExportRequest), responses(
    (status = 200, description = "A row for each failure", content((String = "text/csv"), (String = "application/jsonl"))),
    (status = 400, description = "The query is not valid, or ran out of time", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn failures(
    daemon: State,
    Query(request): Query<FailuresExportRequest>,
) -> ApiResult<impl IntoResponse> {
    let FailuresExportRequest { q, format, limit, sort } = request;
    let write = move |service: &Service| {
        export_failures(FailuresRequest { q, limit, sort }, format, |request| service.failures(&request))
    };
    let (text, _) = daemon.run_blocking(&daemon.read_permits, write).await?;
    Ok((headers(format), text))
}

/// Download the ranked tests
#[utoipa::path(get, path = "/export/tests", operation_id = "export_tests", params(TestsExportRequest), responses(
    (status = 200, description = "A row for each test", content((String = "text/csv"), (String = "application/jsonl"))),
    (status = 400, description = "The query is not valid, or ran out of time", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn tests(daemon: State, Query(request): Query<TestsExportRequest>) -> ApiResult<impl IntoResponse> {
    let TestsExportRequest { q, format, limit, sort, state, name } = request;
    let request = TestsRequest { q, limit, sort, state, name };
    let write = move |service: &Service| export_tests(request, format, |request| service.tests(&request));
    Ok((headers(format), daemon.run_blocking(&daemon.read_permits, write).await?.0))
}

fn headers(format: ExportFormat) -> [(HeaderName, &'static str); 2] {
    let (kind, disposition) = match format {
        ExportFormat::Csv => ("text/csv; charset=utf-8", "attachment; filename=\"whyred.csv\""),
        ExportFormat::Jsonl => ("application/jsonl", "attachment; filename=\"whyred.jsonl\""),
    };
    [(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, disposition)]
}
