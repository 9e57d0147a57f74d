//! Handles `/export`, which streams all results of a search as CSV or JSON Lines.

use axum::body::Body;
use axum::extract::Query;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use whyred_service::{Export, ExportFormat, SearchRequest, Service};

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
    /// All jobs unless given.
    limit: Option<usize>,
    strict: bool,
    literal: bool,
}

/// Download all results of a search
#[utoipa::path(get, path = "/export", params(ExportRequest), responses(
    (status = 200, description = "A row for each job, or for each group", content((String = "text/csv"), (String = "application/jsonl"))),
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
    let (kind, disposition) = match format {
        ExportFormat::Csv => ("text/csv; charset=utf-8", "attachment; filename=\"whyred.csv\""),
        ExportFormat::Jsonl => ("application/jsonl", "attachment; filename=\"whyred.jsonl\""),
    };
    let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, Body::from_stream(stream::iter(first.map(Ok)).chain(pages))))
}
