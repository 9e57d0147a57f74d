//! Handles the `/internal` routes by which `whyred sync` stores through a daemon of its own version. The CI system's
//! token stays with the command.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::http::HeaderMap;
use serde::Deserialize;
use whyred_ingester::IngestReport;
use whyred_service::ServiceError;

use super::daemon::State;
use super::ingest::body_limit;
use super::problem::ApiResult;

/// The parameters of [`checkpoints`].
#[derive(Deserialize)]
pub(super) struct CheckpointsRequest {
    prefix: String,
}

/// Returns the checkpoints of pulled sources whose keys start with the given prefix.
pub(super) async fn checkpoints(
    daemon: State,
    Query(request): Query<CheckpointsRequest>,
) -> ApiResult<Json<BTreeMap<String, String>>> {
    daemon.call(move |service| Ok(service.ingester().pull_checkpoints(&request.prefix)?)).await
}

/// Stores a batch of fetched jobs with their checkpoints.
pub(super) async fn deliver(daemon: State, headers: HeaderMap, body: Body) -> ApiResult<Json<IngestReport>> {
    let file = daemon.spool(&headers, body, &body_limit(&daemon)).await?;
    let report =
        daemon.run_blocking(&daemon.upload_permits, |service| Ok(service.ingester().take_delivery(file)?)).await?;
    report.map(Json).ok_or_else(|| ServiceError::Invalid("run `whyred sync` in the daemon's version".to_owned()).into())
}
