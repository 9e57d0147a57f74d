//! Handles `/tokens`, which lists, makes and revokes tokens.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use whyred_service::{NewToken, Service, Token, TokenList, TokenRequest};

use super::daemon::State;
use super::problem::{ApiResult, CONTENT_TYPE, json_body};
use crate::Problem;

/// List the tokens
#[utoipa::path(get, path = "/tokens", responses((status = 200, description = "Those that are not revoked", body = TokenList)))]
pub(super) async fn list_tokens(daemon: State) -> ApiResult<Json<TokenList>> {
    daemon.call(Service::tokens).await
}

/// Make a token
///
/// From the first one on, every request needs one.
#[utoipa::path(post, path = "/tokens", request_body = TokenRequest, responses(
    (status = 201, description = "The token", body = NewToken),
    (status = 409, description = "Another has this name", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn create_token(daemon: State, body: Bytes) -> ApiResult<(StatusCode, Json<NewToken>)> {
    let request = json_body(&body)?;
    Ok((StatusCode::CREATED, daemon.call(|service| service.create_token(request)).await?))
}

/// Revoke a token
#[utoipa::path(delete, path = "/tokens/{id}", params(("id" = String, Path, description = "Its id or its name")), responses(
    (status = 200, description = "It no longer works", body = Token),
))]
pub(super) async fn revoke_token(daemon: State, Path(id): Path<String>) -> ApiResult<Json<Token>> {
    daemon.call(move |service| service.revoke_token(&id)).await
}
