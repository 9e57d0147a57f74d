//! The OpenSearch client. It retries transient failures: a lost node, a timeout, or too much load.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use backon::{BackoffBuilder, BlockingRetryable, ExponentialBuilder};
use bytes::Bytes;
use jiff::Timestamp;
use reqwest::{Certificate, Client, Method, StatusCode, Url, header, redirect};
use serde_json::{Value, json};
use whyred_store::{Result, StoreError};

use crate::cluster::Cluster;
use crate::errors::{EngineError, EngineResult, is_unknown_issuer, root_cause};
use crate::indices::Names;
use crate::runtime::run_blocking;
use crate::signing::Signer;

/// The path of a search that goes ahead although some shards do not answer.
pub(crate) const PARTIAL_SEARCH: &str = "_search?allow_partial_search_results=true";
/// The URL parameter that keeps a search out of the shards' caches.
pub(crate) const UNCACHED: &str = "request_cache=false";
pub(crate) const TOO_MANY_BUCKETS: &str = "too_many_buckets_exception";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The pauses between retries. Jitter adds up to as much again, so they grow from 10-20 ms to 1-2 s.
const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
/// A search that misses a shard is repeated twice, in which time a replica can take over.
const SEARCH_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(2);
/// A daemon whose clock is within this many microseconds of OpenSearch's goes by its own.
const CLOCK_TOLERANCE: i64 = 2_000_000;
const NO_CREDENTIALS: &str = "found no AWS credentials to sign a request to";
const MAX_REASON_LENGTH: usize = 300;

/// A blocking OpenSearch client that fails over from one node to the next.
pub(crate) struct Engine {
    client: Client,
    endpoints: Vec<Url>,
    /// The position in `endpoints` of the node that gets the next request.
    current: AtomicUsize,
    login: Option<(String, String)>,
    signer: Option<Signer>,
    pub(crate) timeout: Duration,
    pub(crate) names: Names,
    /// The microseconds by which OpenSearch's clock is ahead of this machine's.
    clock_offset: AtomicI64,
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

    /// Returns true if the response is an error of this type, or one that was caused by it.
    pub(crate) fn is_error(&self, kind: &str) -> bool {
        let error = &self.json["error"];
        error["type"] == kind || error["caused_by"]["type"] == kind || error["root_cause"][0]["type"] == kind
    }

    /// Returns true if a search has failed because none of its shards answered.
    pub(crate) fn lacks_all_shards(&self) -> bool {
        let has_failed = self.status.is_server_error() && self.is_error("search_phase_execution_exception");
        has_failed && !self.is_error(TOO_MANY_BUCKETS)
    }

    pub(crate) fn error_message(&self) -> String {
        format!("OpenSearch answers {}{}", self.status, reason(self.json.get("error").unwrap_or(&self.json["message"])))
    }
}

impl Engine {
    /// Builds the client. Fails with the name of the setting at fault unless some endpoint answers as OpenSearch does.
    pub(crate) fn connect(cluster: &Cluster, signer: Option<Signer>) -> Result<Self> {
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
            signer,
            timeout: cluster.timeout,
            names: Names::new(&cluster.name),
            clock_offset: AtomicI64::new(0),
        };
        let first = fastrand::usize(..engine.endpoints.len().max(1));
        let mut refusal = None;
        let mut connection_failure = "it is empty".to_owned();
        for (position, url) in engine.endpoints.iter().enumerate().cycle().skip(first).take(engine.endpoints.len()) {
            refusal = Some(match engine.send_once(url, &Method::GET, "", &Bytes::new()) {
                Ok(reply) if reply.json["version"]["number"].is_string() => {
                    return Ok(Self { current: AtomicUsize::new(position), ..engine });
                }
                Ok(reply @ Reply { status: StatusCode::FORBIDDEN, .. }) if engine.signer.is_some() => failed(
                    "opensearch_region",
                    format!("{url} does not take the signed request: {}", reply.error_message()),
                ),
                Ok(Reply { status: status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), .. }) => {
                    let why = if engine.login.is_some() { "does not take them" } else { "asks for them" };
                    failed("username and cluster.password", format!("{url} {why} ({status})"))
                }
                Ok(reply) => {
                    failed("opensearch", format!("{url} answers {}, but not as OpenSearch does", reply.status))
                }
                Err(error) if is_unknown_issuer(&*error) => failed("ca_file", cannot_reach(url, &error)),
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
        self.call_until(&method, path, &body.into(), |_| false)
    }

    /// Sends a search whose caller can do without it if it lacks all its shards, or makes too many buckets.
    ///
    /// OpenSearch gives both refusals the status of an overload, but they are not retried.
    pub(crate) fn try_search(&self, path: &str, request: &Value) -> Result<Reply> {
        let is_final = |reply: &Reply| reply.lacks_all_shards() || reply.is_error(TOO_MANY_BUCKETS);
        self.call_until(&Method::POST, path, &request.to_string().into(), is_final)
    }

    /// Does what [`Self::call`] does, but also returns a transient failure for which `is_final` is true.
    fn call_until(&self, method: &Method, path: &str, body: &Bytes, is_final: fn(&Reply) -> bool) -> Result<Reply> {
        self.retry(|| {
            let position = self.current.load(Ordering::Relaxed);
            let endpoint = &self.endpoints[position];
            let why = match self.send_once(endpoint, method, path, body) {
                Ok(reply) if !is_transient(reply.status.as_u16().into()) || is_final(&reply) => return Ok(reply),
                Ok(reply) => reply.error_message(),
                Err(error) => cannot_reach(endpoint, &error),
            };
            self.current.store((position + 1) % self.endpoints.len(), Ordering::Relaxed);
            Err(EngineError::Transient(why))
        })
    }

    /// Sends a request once, for something that OpenSearch does by itself in the end if the request fails.
    pub(crate) fn try_once(&self, method: Method, path: &str, body: String) {
        _ = self.send_once(&self.endpoints[self.current.load(Ordering::Relaxed)], &method, path, &body.into());
    }

    /// Searches the latest state of an index. It fails if a shard does not answer.
    pub(crate) fn search(&self, index: &str, request: &Value) -> Result<Value> {
        retry_with(SEARCH_BACKOFF, || {
            let reply = self.search_reachable(index, UNCACHED, request)?;
            missing_shards(&reply).map_or(Ok(reply), |why| Err(EngineError::Transient(format!("{why} in {index}"))))
        })
    }

    /// Searches the latest state of those shards of an index that answer. `options` are URL parameters.
    pub(crate) fn search_reachable(&self, index: &str, options: &str, request: &Value) -> EngineResult<Value> {
        let path = format!("{index}/{PARTIAL_SEARCH}&{options}");
        self.call(Method::POST, &path, request.to_string())?.ok()
    }

    /// Counts the documents that match a query.
    pub(crate) fn count(&self, index: &str, query: Value) -> Result<u64> {
        total_of(&self.search(index, &json!({"query": query, "size": 0, "track_total_hits": true}))?)
    }

    /// Returns the time in microseconds since 1970, by a clock that all daemons share to within a few seconds.
    pub(crate) fn now(&self) -> u64 {
        (Timestamp::now().as_microsecond() + self.clock_offset.load(Ordering::Relaxed)) as u64
    }

    /// Compares this machine's clock with OpenSearch's, and makes [`Self::now`] follow OpenSearch's if they differ.
    pub(crate) fn read_clock(&self) -> Result<()> {
        let now = json!({"date_range": {"field": "none", "ranges": [{"from": "now"}]}});
        let before = Timestamp::now().as_microsecond();
        let reply = self.search(&self.names.entries, &json!({"size": 0, "aggs": {"now": now}}))?;
        let theirs = reply["aggregations"]["now"]["buckets"][0]["from"].as_f64();
        let theirs = theirs.ok_or_else(|| unexpected_reply("no time"))? as i64 * 1000;
        let offset = theirs - theirs.clamp(before, Timestamp::now().as_microsecond().max(before));
        self.clock_offset.store(if offset.abs() > CLOCK_TOLERANCE { offset } else { 0 }, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the microseconds after its stamp by which a write has either taken effect or been given up.
    ///
    /// A writer sends nothing in the second half of this time, which leaves room for retries and for clocks that differ.
    pub(crate) fn write_window(&self) -> u64 {
        4 * self.timeout.as_micros() as u64 + 2 * CLOCK_TOLERANCE as u64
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

    fn send_once(&self, endpoint: &Url, method: &Method, path: &str, body: &Bytes) -> anyhow::Result<Reply> {
        let url = format!("{}/{path}", endpoint.as_str().trim_end_matches('/'));
        let mut request = self.client.request(method.clone(), url).timeout(self.timeout / 2);
        if !body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json").body(body.clone());
        }
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let (client, signer, mut request) = (self.client.clone(), self.signer.clone(), request.build()?);
        let (status, body) = run_blocking(async move {
            if let Some(signer) = signer {
                signer.sign(&mut request).await.context(NO_CREDENTIALS)?;
            }
            let response = client.execute(request).await?;
            anyhow::Ok((response.status(), response.bytes().await?))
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
fn cannot_reach(endpoint: &Url, error: &anyhow::Error) -> String {
    let what = error.downcast_ref::<&str>().copied().unwrap_or("cannot reach OpenSearch at");
    format!("{what} {endpoint}: {}", root_cause(&**error))
}

/// Says how many shards are missing from the reply to a search, if any are.
pub(crate) fn missing_shards(reply: &Value) -> Option<String> {
    let [total, successful] = ["total", "successful"].map(|name| reply["_shards"][name].as_u64().unwrap_or(0));
    let is_whole = successful == total && total > 0 && reply["timed_out"] != true;
    (!is_whole).then(|| format!("{} of the {total} shards did not answer", total - successful))
}

/// Returns the number of documents that a search has matched.
pub(crate) fn total_of(reply: &Value) -> Result<u64> {
    reply["hits"]["total"]["value"].as_u64().ok_or_else(|| unexpected_reply("no total"))
}

/// Returns the error for a response that does not have the expected shape.
pub(crate) fn unexpected_reply(what: &str) -> StoreError {
    StoreError::Unavailable(format!("OpenSearch sent {what}"))
}

/// Returns true if a request that got this HTTP status is worth retrying.
pub(crate) fn is_transient(status: u64) -> bool {
    matches!(status, 408 | 429 | 500..600)
}

/// Returns the first line of an OpenSearch error's reason after a colon, or an empty string if it has no reason.
pub(crate) fn reason(error: &Value) -> String {
    let text = error["reason"].as_str().or(error.as_str()).unwrap_or_default().lines().next();
    text.map(|text| format!(": {}", &text[..text.floor_char_boundary(MAX_REASON_LENGTH)])).unwrap_or_default()
}
