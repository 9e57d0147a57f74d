//! Handles `/webhooks/github`, which stores what a payload says and has its run fetched.

use std::collections::HashMap;

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use bytesize::ByteSize;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use whyred_ingester::pull::{RunUpdate, is_signed};
use whyred_ingester::{FileIngester, IngestOptions, OnFailure};
use whyred_service::{Result, Service, ServiceError};

use super::daemon::State;
use super::problem::{ApiResult, json_body};

const SOURCE: &str = "webhook:github";
/// Parsed JSON takes about this many times the size of its text.
const JSON_GROWTH: usize = 16;
/// The limit for one part of a payload. Even a job with 1,000 steps takes far less.
const MAX_PART_SIZE: ByteSize = ByteSize::mib(4);

/// The parts of a payload that are parsed. The others, such as the commits of a push, take no memory.
#[derive(Deserialize)]
struct Parts {
    workflow_job: Option<Box<RawValue>>,
    workflow_run: Option<Box<RawValue>>,
    workflow: Option<Box<RawValue>>,
    repository: Option<Box<RawValue>>,
}

impl Parts {
    fn parse(self) -> Result<Value> {
        let named = [
            ("workflow_job", self.workflow_job),
            ("workflow_run", self.workflow_run),
            ("workflow", self.workflow),
            ("repository", self.repository),
        ];
        let parse = |name: &str, text: &str| {
            if text.len() as u64 > MAX_PART_SIZE.as_u64() {
                return Err(ServiceError::TooLarge(format!("the payload's `{name}` is over {MAX_PART_SIZE}")));
            }
            Ok((name.to_owned(), json_body::<Value>(text.as_bytes())?))
        };
        named.into_iter().filter_map(|(name, part)| Some(parse(name, part?.get()))).collect()
    }
}

/// Verifies a payload, and stores its facts before it answers. The job's log follows when its source has fetched it.
pub(super) async fn receive(daemon: State, headers: HeaderMap, body: Body) -> ApiResult<Json<Value>> {
    let secrets = daemon.sources.webhook_secrets.clone();
    if secrets.is_empty() {
        return Err(ServiceError::Forbidden(
            "webhooks are off; set webhook_secret under [[github]] in the config".to_owned(),
        )
        .into());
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
        let payload = parse(&body)?;
        let Some(run_update) = RunUpdate::of_payload(&payload) else { return Ok(false) };
        store(service, &payload)?;
        if RunUpdate::is_urgent(&payload) {
            shared.sources.forward_run_update(service, &run_update)?;
        }
        Ok(true)
    };
    let stored = daemon.with_pushed_body(&headers, body, JSON_GROWTH, check_and_store).await;
    let reporter = daemon.service.ingester().reporter(SOURCE);
    match &stored {
        Ok(_) => reporter.catch_up(),
        Err(error) => reporter.fail(error),
    }
    let is_stored = stored?;
    Ok(Json(json!({ "stored": is_stored })))
}

/// Parses a body that is JSON, or a form with the JSON in its field `payload`.
fn parse(body: &[u8]) -> Result<Value> {
    let form =
        body.starts_with(b"payload=").then(|| serde_urlencoded::from_bytes::<HashMap<String, String>>(body).ok());
    let form = form.flatten().unwrap_or_default();
    let text = form.get("payload").map_or(body, String::as_bytes);
    json_body::<Parts>(text)?.parse()
}

fn store(service: &Service, payload: &Value) -> Result<()> {
    // A run needs the workflow that stands beside it, since `run-name` replaces the name in the run itself.
    let subject = payload.get("workflow_job").unwrap_or(payload);
    let mut ingestion = service.ingester().begin(IngestOptions::default(), OnFailure::StoreNothing);
    ingestion.add_github_reply(&subject.to_string())?;
    match ingestion.finish()?.failed.pop() {
        Some(problem) => Err(ServiceError::Invalid(problem.reason)),
        None => Ok(()),
    }
}
