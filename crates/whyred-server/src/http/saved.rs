//! Handles `/saved` and `/alerts`, which manage saved queries and show their alerts.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use whyred_notify::{AlertList, list_alerts};
use whyred_service::{SavedList, SavedReply, SearchReply, SearchRequest, Service, ServiceError};
use whyred_store::{Alert, SavedQuery};

use super::daemon::State;
use super::problem::{ApiResult, CONTENT_TYPE, json_body};
use crate::Problem;

// The body of a request that saves one query. Doc comments on this type go into the OpenAPI document.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SavedBody {
    /// If present, the name in the path.
    name: Option<String>,
    query: String,
    description: Option<String>,
    /// A link to where the fault is tracked.
    issue: Option<String>,
    /// What to do about it.
    remedy: Option<String>,
    alert: Option<Alert>,
}

/// The paging parameters, which mean the same as for `/search`.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Page {
    limit: Option<usize>,
    #[param(maximum = 1000)]
    context: Option<u64>,
    #[param(maximum = 1000)]
    before: Option<u64>,
    #[param(maximum = 1000)]
    after: Option<u64>,
    total: Option<bool>,
    max_matches: Option<usize>,
    cursor: Option<String>,
}

/// List the saved queries
#[utoipa::path(get, path = "/saved", responses((status = 200, description = "All of them, by name", body = SavedList<SavedQuery>)))]
pub(super) async fn list_saved(daemon: State) -> ApiResult<Json<SavedList>> {
    daemon.call(Service::saved_queries).await
}

/// Save several queries, all or none
#[utoipa::path(post, path = "/saved", request_body = SavedList<SavedQuery>, responses(
    (status = 200, description = "They are saved", body = SavedList<SavedReply>),
    (status = 400, description = "One of them is not valid", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn import_saved(daemon: State, body: Bytes) -> ApiResult<Json<SavedList<SavedReply>>> {
    let list: SavedList = json_body(&body)?;
    daemon.call(|service| service.import_saved(list)).await
}

/// Get a saved query
#[utoipa::path(get, path = "/saved/{name}", params(("name" = String, Path)), responses(
    (status = 200, description = "The saved query", body = SavedQuery),
    (status = 404, description = "There is none of this name", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn get_saved(daemon: State, Path(name): Path<String>) -> ApiResult<Json<SavedQuery>> {
    daemon.call(move |service| service.saved_query(&name)).await
}

/// Save a query, or replace the one of this name
#[utoipa::path(put, path = "/saved/{name}", params(("name" = String, Path)), request_body = SavedBody, responses(
    (status = 200, description = "It was replaced", body = SavedReply),
    (status = 201, description = "It was added", body = SavedReply),
    (status = 400, description = "The name or the query is not valid", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn put_saved(
    daemon: State,
    Path(name): Path<String>,
    body: Bytes,
) -> ApiResult<(StatusCode, Json<SavedReply>)> {
    let SavedBody { name: name_in_body, query, description, issue, remedy, alert } = json_body(&body)?;
    if name_in_body.is_some_and(|other| other != name) {
        return Err(ServiceError::Invalid(
            "the name in the body differs from the one in the path; leave it out".to_owned(),
        )
        .into());
    }
    let saved = SavedQuery { name, query, description, issue, remedy, alert };
    let reply = daemon.call(|service| service.put_saved(saved)).await?;
    Ok((if reply.replaced { StatusCode::OK } else { StatusCode::CREATED }, reply))
}

/// Remove a saved query
#[utoipa::path(delete, path = "/saved/{name}", params(("name" = String, Path)), responses(
    (status = 204, description = "It was removed"),
    (status = 404, description = "There is none of this name", body = Problem, content_type = CONTENT_TYPE),
    (status = 409, description = "Another saved query uses it", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn remove_saved(daemon: State, Path(name): Path<String>) -> ApiResult<StatusCode> {
    daemon.call(move |service| service.remove_saved(&name)).await.map(|_| StatusCode::NO_CONTENT)
}

/// Run a saved query
#[utoipa::path(get, path = "/saved/{name}/results", params(("name" = String, Path), Page), responses(
    (status = 200, description = "The matching jobs", body = SearchReply),
    (status = 404, description = "There is none of this name", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn saved_results(
    daemon: State,
    Path(name): Path<String>,
    Query(page): Query<Page>,
) -> ApiResult<Json<SearchReply>> {
    let Page { limit, context, before, after, total, max_matches, cursor } = page;
    let request = SearchRequest {
        limit,
        context: context.unwrap_or_default(),
        before,
        after,
        total,
        max_matches,
        cursor,
        ..SearchRequest::default()
    };
    daemon.call(move |service| service.saved_results(&name, &request)).await
}

/// List the alerts with their states and latest notices
#[utoipa::path(get, path = "/alerts", responses((status = 200, description = "The alerts", body = AlertList)))]
pub(super) async fn alerts(daemon: State) -> ApiResult<Json<AlertList>> {
    daemon.call(list_alerts).await
}
