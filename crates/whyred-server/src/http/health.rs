//! Handles `/metrics` and `/readyz`, which monitoring systems call.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use whyred_service::ServiceError;

use super::daemon::State;
use super::problem::ApiResult;

/// Returns the metrics in Prometheus's text format.
pub(super) async fn metrics(daemon: State) -> ApiResult<impl IntoResponse> {
    let Json(status) = daemon.call(|service| service.status()).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], daemon.metrics.text(&status)))
}

/// Answers a readiness probe. A daemon with a full disk is ready, since it still answers searches.
pub(super) async fn ready(daemon: State) -> ApiResult<&'static str> {
    let read = daemon
        .run_blocking(&daemon.push_permits, |service| Ok(service.snapshot()?.any(&whyred_store::JobQuery::ALL)?))
        .await;
    // Anyone may ask, so the cause only goes to the log.
    if let Err(error) = read {
        tracing::error!(%error, "not ready");
        return Err(ServiceError::Unavailable("the store cannot be read".to_owned()).into());
    }
    if *daemon.is_stopping.borrow() {
        Err(ServiceError::Unavailable("the daemon is stopping".to_owned()).into())
    } else {
        Ok("ready\n")
    }
}
