//! The OpenSearch client. It retries transient failures: a lost node, a timeout, or too much load.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, BlockingRetryable, ExponentialBuilder};
use bytes::Bytes;
use reqwest::{Certificate, Client, Method, StatusCode, Url, header, redirect};
use serde_json::Value;
use whyred_store::{Result, StoreError};

use crate::cluster::Cluster;
use crate::errors::{EngineError, EngineResult, is_unknown_issuer, root_cause};
use crate::runtime::run_blocking;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pauses between retries. Jitter adds up to as much again, so they grow from 10-20 ms to 1-2 s.
const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
const BULK_BYTES: usize = 2 << 20;
/// A search that misses a shard is repeated twice, in which time a replica can take over.
const SEARCH_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(2);
const MAX_REASON_LENGTH: usize = 300;

/// A blocking OpenSearch client that fails over from one node to the next.
pub(crate) struct Engine {
    client: Client,
    endpoints: Vec<Url>,
    /// The position in `endpoints` of the node that gets the next request.
    current: AtomicUsize,
    login: Option<(String, String)>,
    pub(crate) timeout: Duration,
}

/// A response from OpenSearch. `json` is null if the body was not JSON.
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) json: Value,
}

impl Reply {
    /// Returns the body of a successful response, and turns any other response into an error.
    pub(crate) fn ok(self) -> EngineResult<Value> {
        match self.status {
            status if status.is_success() => Ok(self.json),
            StatusCode::FORBIDDEN => Err(EngineError::Forbidden(self.error_message())),
            _ => Err(StoreError::Unavailable(self.error_message()).into()),
        }
    }

    fn error_message(&self) -> String {
        format!("OpenSearch answers {}{}", self.status, reason(&self.json["error"]))
    }
}

impl Engine {
    /// Builds the client. Fails with the name of the setting at fault unless some endpoint answers as OpenSearch does.
    pub(crate) fn connect(cluster: &Cluster) -> Result<Self> {
        let failed = |setting: &str, why: String| StoreError::Failed(format!("cluster.{setting}: {why}"));
        let authorities = Certificate::from_pem_bundle(cluster.authorities.as_deref().unwrap_or_default());
        let authorities = authorities.ok().filter(|found| found.is_empty() == cluster.authorities.is_none());
        let authorities = authorities.ok_or_else(|| failed("ca_file", "it has no certificate in PEM".to_owned()))?;
        let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIMEOUT);
        let client = match cluster.opensearch.iter().any(|url| url.scheme() == "https") {
            true => client.tls_certs_merge(authorities),
            false => client.tls_certs_only([]),
        };
        let engine = Self {
            client: client.build().map_err(|error| failed("ca_file", root_cause(&error)))?,
            endpoints: cluster.opensearch.clone(),
            current: AtomicUsize::new(0),
            login: cluster.login.clone(),
            timeout: cluster.timeout,
        };
        let first = fastrand::usize(..engine.endpoints.len().max(1));
        let mut refusal = None;
        let mut connection_failure = "it is empty".to_owned();
        for (position, url) in engine.endpoints.iter().enumerate().cycle().skip(first).take(engine.endpoints.len()) {
            refusal = Some(match engine.send_once(url, &Method::GET, "", &Bytes::new()) {
                Ok(reply) if reply.json["version"]["number"].is_string() => {
                    return Ok(Self { current: AtomicUsize::new(position), ..engine });
                }
                Ok(Reply { status: status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), .. }) => {
                    let why = if engine.login.is_some() { "does not take them" } else { "asks for them" };
                    failed("username and cluster.password", format!("{url} {why} ({status})"))
                }
                Ok(reply) => {
                    failed("opensearch", format!("{url} answers {}, but not as OpenSearch does", reply.status))
                }
                Err(error) if is_unknown_issuer(&error) => failed("ca_file", cannot_reach(url, &error)),
                // A node that is down tells less than one that refuses.
                Err(error) => {
                    connection_failure = cannot_reach(url, &error);
                    continue;
                }
            });
        }
        Err(refusal.unwrap_or_else(|| failed("opensearch", connection_failure)))
    }

    /// Repeats `operation` with exponential backoff while it fails with a transient error, until the timeout.
    pub(crate) fn retry<T>(&self, operation: impl FnMut() -> EngineResult<T>) -> Result<T> {
        let deadline = Instant::now() + self.timeout;
        // Without its `std` feature, backon would give every daemon the same jitter.
        let pauses = RETRY_BACKOFF.with_jitter_seed(fastrand::u64(..)).build();
        retry_with(pauses.take_while(move |&pause| Instant::now() + pause < deadline), operation)
    }

    /// Sends a request, and retries transient failures on the next node. The request may reach OpenSearch more than
    /// once.
    pub(crate) fn call(&self, method: Method, path: &str, body: impl Into<Bytes>) -> Result<Reply> {
        let body = body.into();
        self.retry(|| {
            let position = self.current.load(Ordering::Relaxed);
            let endpoint = &self.endpoints[position];
            let why = match self.send_once(endpoint, &method, path, &body) {
                Ok(reply) if !is_transient(reply.status.as_u16().into()) => return Ok(reply),
                Ok(reply) => reply.error_message(),
                Err(error) => cannot_reach(endpoint, &error),
            };
            self.current.store((position + 1) % self.endpoints.len(), Ordering::Relaxed);
            Err(EngineError::Transient(why))
        })
    }

    /// Runs a search. It fails if a shard does not answer, unless `allow_partial` is set.
    pub(crate) fn search(&self, index: &str, request: &Value, allow_partial: bool) -> Result<Value> {
        let path = format!("{index}/_search?allow_partial_search_results=true&request_cache=false");
        retry_with(SEARCH_BACKOFF, || {
            let reply = self.call(Method::POST, &path, request.to_string())?.ok()?;
            let [total, successful] = ["total", "successful"].map(|name| reply["_shards"][name].as_u64().unwrap_or(0));
            if allow_partial || (successful == total && total > 0 && reply["timed_out"] == false) {
                return Ok(reply);
            }
            let missing = total - successful;
            Err(EngineError::Transient(format!("{missing} of the {total} shards of {index} did not answer")))
        })
    }

    /// Makes all earlier writes to an index visible to searches on every replica.
    pub(crate) fn refresh(&self, index: &str) -> Result<()> {
        self.retry(|| {
            let reply = self.call(Method::POST, &format!("{index}/_refresh"), "")?.ok()?;
            if reply["_shards"]["failed"] == 0 {
                return Ok(());
            }
            Err(EngineError::Transient(format!("a shard of {index} cannot be refreshed")))
        })
    }

    /// Sends actions in batches. Each action is its lines of the bulk protocol, and must be idempotent.
    pub(crate) fn bulk(&self, mut actions: &[String]) -> Result<()> {
        while !actions.is_empty() {
            let mut waiting = Vec::new();
            let mut size = 0;
            while size < BULK_BYTES
                && let Some(action) = actions.split_off_first()
            {
                size += action.len();
                waiting.push(action.as_str());
            }
            self.retry(|| self.send_bulk(&mut waiting))?;
        }
        Ok(())
    }

    /// Sends one bulk request. If it fails with a transient error, `waiting` holds the actions to retry.
    fn send_bulk(&self, waiting: &mut Vec<&str>) -> EngineResult<()> {
        let path = "_bulk?require_alias=true&filter_path=items.*.status,items.*.error";
        let reply = self.call(Method::POST, path, waiting.concat())?.ok()?;
        let items = reply["items"].as_array().filter(|items| items.len() == waiting.len());
        let items = items.ok_or_else(|| unexpected_reply("a bulk reply that lacks items"))?;
        let mut retry_reason = None;
        for (action, item) in std::mem::take(waiting).into_iter().zip(items) {
            let (kind, outcome) = item
                .as_object()
                .and_then(|item| item.iter().next())
                .ok_or_else(|| unexpected_reply("an empty item"))?;
            let (status, error) = (outcome["status"].as_u64().unwrap_or(0), &outcome["error"]);
            let why = || format!("OpenSearch answers a write with {status}{}", reason(error));
            match (kind.as_str(), status) {
                (_, 200..300) => {}
                // The document is already at this version or a later one.
                ("index" | "delete", 409) => {}
                ("delete" | "update", 404) if error["type"] != "index_not_found_exception" => {}
                _ if status == 409 || is_transient(status) => {
                    waiting.push(action);
                    retry_reason = Some(why());
                }
                _ => return Err(StoreError::Unavailable(why()).into()),
            }
        }
        match retry_reason {
            Some(why) => Err(EngineError::Transient(why)),
            None => Ok(()),
        }
    }

    fn send_once(&self, endpoint: &Url, method: &Method, path: &str, body: &Bytes) -> reqwest::Result<Reply> {
        let url = format!("{}/{path}", endpoint.as_str().trim_end_matches('/'));
        let mut request = self.client.request(method.clone(), url).timeout(self.timeout / 2);
        if !body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json").body(body.clone());
        }
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let (status, body) = run_blocking(async move {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        })?;
        Ok(Reply { status, json: serde_json::from_slice(&body).unwrap_or_default() })
    }
}

/// Repeats `operation` after each pause of `backoff`, while it fails with a transient error.
fn retry_with<T>(backoff: impl BackoffBuilder, operation: impl FnMut() -> EngineResult<T>) -> Result<T> {
    let outcome = operation
        .retry(backoff)
        .sleep(std::thread::sleep)
        .when(|error| matches!(error, EngineError::Transient(_)))
        .notify(|error, _| {
            if let EngineError::Transient(why) = error {
                tracing::debug!(why, "trying again");
            }
        })
        .call();
    Ok(outcome?)
}

/// Describes a request that got no response.
fn cannot_reach(endpoint: &Url, error: &reqwest::Error) -> String {
    format!("cannot reach OpenSearch at {endpoint}: {}", root_cause(error))
}

/// Returns the error for a response that does not have the expected shape.
pub(crate) fn unexpected_reply(what: &str) -> StoreError {
    StoreError::Unavailable(format!("OpenSearch sent {what}"))
}

/// Returns true if a request that got this HTTP status is worth retrying.
fn is_transient(status: u64) -> bool {
    matches!(status, 408 | 429 | 500..600)
}

/// Returns the first line of an OpenSearch error's reason after a colon, or an empty string if it has no reason.
pub(crate) fn reason(error: &Value) -> String {
    let text = error["reason"].as_str().or(error.as_str()).unwrap_or_default().lines().next();
    text.map(|text| format!(": {}", &text[..text.floor_char_boundary(MAX_REASON_LENGTH)])).unwrap_or_default()
}
