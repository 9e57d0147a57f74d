//! Calls OpenSearch, and tries again what may pass: a lost node, a timeout, or too much load.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::{Certificate, Client, Method, StatusCode, Url, header, redirect};
use serde_json::Value;
use whyred_store::{Result, StoreError};

use crate::Cluster;
use crate::runtime::{root_cause, wait};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const BULK_BYTES: usize = 2 << 20;
/// A search that misses a shard is repeated this often, in which time a replica can take over.
const SEARCH_ATTEMPTS: u32 = 3;
const MAX_REASON_LENGTH: usize = 300;

pub(crate) struct Engine {
    client: Client,
    endpoints: Vec<Url>,
    /// The endpoint that answered last.
    current: AtomicUsize,
    login: Option<(String, String)>,
    pub(crate) timeout: Duration,
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) json: Value,
}

/// Pauses that grow, for as long as a call may take.
pub(crate) struct Patience {
    until: Instant,
    pause: Duration,
}

impl Patience {
    /// Fails with `why` once the time is up.
    pub(crate) fn pause(&mut self, why: String) -> Result<()> {
        if Instant::now() + self.pause >= self.until {
            return Err(StoreError::Unavailable(why));
        }
        tracing::debug!(why, "trying again");
        std::thread::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

impl Reply {
    pub(crate) fn ok(self) -> Result<Value> {
        match self.status.is_success() {
            true => Ok(self.json),
            false => Err(StoreError::Unavailable(self.complaint())),
        }
    }

    fn complaint(&self) -> String {
        format!("OpenSearch answers {}{}", self.status, reason(&self.json["error"]))
    }
}

impl Engine {
    /// Fails unless one of the endpoints answers as OpenSearch does.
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
        let (first, mut refusal, mut silence) =
            (fastrand::usize(..engine.endpoints.len().max(1)), None, "it is empty".to_owned());
        for (position, url) in engine.endpoints.iter().enumerate().cycle().skip(first).take(engine.endpoints.len()) {
            refusal = Some(match engine.attempt(url, &Method::GET, "", &Bytes::new()) {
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
                Err(why) if why.contains("UnknownIssuer") => failed("ca_file", why),
                // A node that is down tells less than one that refuses.
                Err(why) => {
                    silence = why;
                    continue;
                }
            });
        }
        Err(refusal.unwrap_or_else(|| failed("opensearch", silence)))
    }

    pub(crate) fn patience(&self) -> Patience {
        Patience { until: Instant::now() + self.timeout, pause: FIRST_PAUSE }
    }

    /// The request may reach OpenSearch more than once.
    pub(crate) fn call(&self, method: Method, path: &str, body: impl Into<Bytes>) -> Result<Reply> {
        let (body, mut patience) = (body.into(), self.patience());
        loop {
            let position = self.current.load(Ordering::Relaxed);
            let why = match self.attempt(&self.endpoints[position], &method, path, &body) {
                Ok(reply) if !may_pass(reply.status.as_u16().into()) => return Ok(reply),
                Ok(reply) => reply.complaint(),
                Err(why) => why,
            };
            self.current.store((position + 1) % self.endpoints.len(), Ordering::Relaxed);
            patience.pause(why)?;
        }
    }

    /// With `may_be_short`, it takes the answer of those shards that give one.
    pub(crate) fn search(&self, index: &str, request: &Value, may_be_short: bool) -> Result<Value> {
        let path = format!("{index}/_search?allow_partial_search_results=true&request_cache=false");
        let mut missing = String::new();
        for attempt in 0..SEARCH_ATTEMPTS {
            std::thread::sleep(FIRST_PAUSE * 5 * attempt);
            let reply = self.call(Method::POST, &path, request.to_string())?.ok()?;
            let [total, successful] = ["total", "successful"].map(|name| reply["_shards"][name].as_u64().unwrap_or(0));
            if may_be_short || (successful == total && total > 0 && reply["timed_out"] == false) {
                return Ok(reply);
            }
            missing = format!("{} of the {total} shards of {index} did not answer", total - successful);
        }
        Err(StoreError::Unavailable(missing))
    }

    /// Lets searches on every copy see all that has been written.
    pub(crate) fn refresh(&self, index: &str) -> Result<()> {
        let mut patience = self.patience();
        loop {
            let reply = self.call(Method::POST, &format!("{index}/_refresh"), "")?.ok()?;
            if reply["_shards"]["failed"] == 0 {
                return Ok(());
            }
            patience.pause(format!("a shard of {index} cannot be refreshed"))?;
        }
    }

    /// Each action is its lines in the bulk protocol. All must do no harm when they are repeated.
    pub(crate) fn bulk(&self, mut actions: &[String]) -> Result<()> {
        while !actions.is_empty() {
            let sizes = actions.iter().scan(0, |size, action| Some(std::mem::replace(size, *size + action.len())));
            let count = sizes.take_while(|&size_before| size_before < BULK_BYTES).count();
            let mut waiting: Vec<&str> = actions.split_off(..count).into_iter().flatten().map(String::as_str).collect();
            let mut patience = self.patience();
            while let Some(why) = self.send_bulk(&mut waiting)? {
                patience.pause(why)?;
            }
        }
        Ok(())
    }

    /// Leaves in `waiting` the actions to try again, and gives the reason for one.
    fn send_bulk(&self, waiting: &mut Vec<&str>) -> Result<Option<String>> {
        let path = "_bulk?require_alias=true&filter_path=items.*.status,items.*.error";
        let reply = self.call(Method::POST, path, waiting.concat())?.ok()?;
        let items = reply["items"].as_array().filter(|items| items.len() == waiting.len());
        let items = items.ok_or_else(|| odd("a bulk reply that lacks items"))?;
        let mut setback = None;
        for (action, item) in std::mem::take(waiting).into_iter().zip(items) {
            let (kind, outcome) =
                item.as_object().and_then(|item| item.iter().next()).ok_or_else(|| odd("an empty item"))?;
            let (status, error) = (outcome["status"].as_u64().unwrap_or(0), &outcome["error"]);
            let why = || format!("OpenSearch answers a write with {status}{}", reason(error));
            match (kind.as_str(), status) {
                (_, 200..300) => {}
                // It has this version already, or a later one.
                ("index" | "delete", 409) => {}
                ("delete" | "update", 404) if error["type"] != "index_not_found_exception" => {}
                _ if status == 409 || may_pass(status) => {
                    waiting.push(action);
                    setback = Some(why());
                }
                _ => return Err(StoreError::Unavailable(why())),
            }
        }
        Ok(setback)
    }

    fn attempt(&self, endpoint: &Url, method: &Method, path: &str, body: &Bytes) -> std::result::Result<Reply, String> {
        let url = format!("{}/{path}", endpoint.as_str().trim_end_matches('/'));
        let mut request = self.client.request(method.clone(), url).timeout(self.timeout / 2);
        if !body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json").body(body.clone());
        }
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        let (status, body) = wait(async move {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        })
        .map_err(|error| format!("cannot reach OpenSearch at {endpoint}: {}", root_cause(&error)))?;
        Ok(Reply { status, json: serde_json::from_slice(&body).unwrap_or_default() })
    }
}

pub(crate) fn odd(what: &str) -> StoreError {
    StoreError::Unavailable(format!("OpenSearch sent {what}"))
}

fn may_pass(status: u64) -> bool {
    matches!(status, 408 | 429 | 500..600)
}

/// With a colon before it, unless there is none.
pub(crate) fn reason(error: &Value) -> String {
    let text = error["reason"].as_str().or(error.as_str()).unwrap_or_default().lines().next();
    text.map(|text| format!(": {}", &text[..text.floor_char_boundary(MAX_REASON_LENGTH)])).unwrap_or_default()
}
