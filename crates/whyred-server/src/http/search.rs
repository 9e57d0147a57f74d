//! Handles `/search`, by GET and by POST.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, RawQuery};
use whyred_service::{SearchReply, SearchRequest, ServiceError};

use super::daemon::State;
use super::problem::{ApiResult, CONTENT_TYPE, json_body};
use crate::Problem;

/// Search jobs
#[utoipa::path(get, path = "/search", params(SearchRequest), responses(
    (status = 200, description = "The matching jobs", body = SearchReply),
    (status = 400, description = "The query or a parameter is not valid", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn search(daemon: State, Query(request): Query<SearchRequest>) -> ApiResult<Json<SearchReply>> {
    daemon.call(move |service| service.search(&request)).await
}

/// Search jobs with a query too long for a URL
#[utoipa::path(post, path = "/search",
    request_body(content((SearchRequest = "application/json"), (SearchRequest = "application/x-www-form-urlencoded"))),
    responses(
        (status = 200, description = "The matching jobs", body = SearchReply),
        (status = 400, description = "The query or a parameter is not valid", body = Problem, content_type = CONTENT_TYPE),
    ),
)]
pub(super) async fn search_by_post(
    daemon: State,
    RawQuery(parameters): RawQuery,
    body: Bytes,
) -> ApiResult<Json<SearchReply>> {
    let request: SearchRequest = match parameters.filter(|parameters| !parameters.is_empty()) {
        Some(_) if body.trim_ascii_start().starts_with(b"{") => {
            return Err(ServiceError::Invalid(
                "with a JSON body, put every parameter in the body and none in the URL".to_owned(),
            )
            .into());
        }
        None if body.trim_ascii_start().starts_with(b"{") => json_body(&body)?,
        parameters => {
            let form = [parameters.unwrap_or_default().as_bytes(), b"&", &body].concat();
            serde_urlencoded::from_bytes(&form)
                .map_err(|error| ServiceError::Invalid(format!("the body must be a JSON object or a form: {error}")))?
        }
    };
    daemon.call(move |service| service.search(&request)).await
}
