//! `/webhooks/github`

use std::collections::HashMap;

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use serde_json::{Value, json};
use whyred_ingester::pull::{Nudge, is_signed};
use whyred_ingester::{Given, Intake, OnFailure};

use super::State;
use super::problem::json_body;
use crate::error::Result;
use crate::{Service, ServiceError};

const SOURCE: &str = "webhook:github";
/// A payload is parsed as a whole, into about this many times its size.
const JSON_GROWTH: usize = 16;

/// What a payload says is stored before the answer. The job's log follows when its source has fetched it.
pub(super) async fn receive(daemon: State, headers: HeaderMap, body: Body) -> Result<Json<Value>> {
    let secrets = daemon.sources.webhook_secrets.clone();
    if secrets.is_empty() {
        return Err(ServiceError::Forbidden(
            "webhooks are off; set webhook_secret under [[github]] in the config".to_owned(),
        ));
    }
    let signature =
        headers.get("x-hub-signature-256").and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
    let shared = daemon.shared.clone();
    let check_and_store = move |service: &Service, body: Vec<u8>| {
        if !secrets.iter().any(|secret| is_signed(&body, &signature, secret)) {
            return Err(ServiceError::Forbidden(
                "X-Hub-Signature-256 does not fit; give the webhook the config's webhook_secret".to_owned(),
            ));
        }
        let nudge = store(service, &body)?;
        nudge.iter().try_for_each(|nudge| shared.sources.nudge(service, nudge))?;
        Ok(nudge)
    };
    let stored = daemon.take_push(&headers, body, JSON_GROWTH, check_and_store).await;
    let gauge = daemon.service.inlet.gauge(SOURCE);
    let nudge = stored.inspect(|_| gauge.catch_up()).inspect_err(|error| gauge.fail(error))?;
    Ok(Json(json!({ "stored": nudge.is_some() })))
}

fn store(service: &Service, body: &[u8]) -> Result<Option<Nudge>> {
    let form =
        body.starts_with(b"payload=").then(|| serde_urlencoded::from_bytes::<HashMap<String, String>>(body).ok());
    let form = form.flatten().unwrap_or_default();
    let text = form.get("payload").map_or(body, String::as_bytes);
    let payload: Value = json_body(text)?;
    let Some(nudge) = Nudge::of_payload(&payload) else { return Ok(None) };
    let subject = payload.get("workflow_job").unwrap_or(&payload["workflow_run"]);
    let mut ingestion = service.inlet.begin(Given::default(), OnFailure::StoreNothing);
    ingestion.add_github_reply(&subject.to_string())?;
    match ingestion.finish()?.failed.pop() {
        Some(problem) => Err(ServiceError::Invalid(problem.reason)),
        None => Ok(Some(nudge)),
    }
}
