//! `/internal`: how `whyred sync` stores through a daemon of its own version. The token stays with the command.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::http::HeaderMap;
use serde::Deserialize;
use whyred_ingester::IngestReport;

use super::State;
use super::ingest::body_limit;
use crate::ServiceError;
use crate::error::Result;

#[derive(Deserialize)]
pub(super) struct MarksRequest {
    prefix: String,
}

pub(super) async fn marks(
    daemon: State,
    Query(request): Query<MarksRequest>,
) -> Result<Json<BTreeMap<String, String>>> {
    daemon.call(move |service| Ok(service.inlet.pull_marks(&request.prefix)?)).await
}

pub(super) async fn deliver(daemon: State, headers: HeaderMap, body: Body) -> Result<Json<IngestReport>> {
    let file = daemon.spool(&headers, body, &body_limit(&daemon)).await?;
    let report = daemon.in_turn(&daemon.upload_turns, |service| Ok(service.inlet.take_delivery(file)?)).await?;
    report.map(Json).ok_or_else(|| ServiceError::Invalid("run `whyred sync` in the daemon's version".to_owned()))
}
