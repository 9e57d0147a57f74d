//! Requests to a CI system's API, one at a time: conditional, retried, and within its rate limits.

use std::io::{Cursor, Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quick_cache::unsync::Cache;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::{self, HeaderMap};
use reqwest::{Method, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use super::{App, Credentials, Provider, PullError, Result, Source};
use crate::Gauge;

pub(super) const PAGE_SIZE: usize = 100;
const MAX_FAILURES: u32 = 5;
const MAX_SETBACKS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_LIMIT_WAITS: u32 = 8;
/// What GitHub asks for when a limit's reply names no time.
const FIRST_LIMIT_WAIT: Duration = Duration::from_secs(60);
const MAX_LIMIT_WAIT: Duration = Duration::from_secs(3700);
const MAX_REDIRECTS: usize = 5;
const MAX_JSON_BYTES: u64 = 64 << 20;
const CACHE_BYTES: u64 = 32 << 20;

pub(super) type Body = Box<dyn Read>;

pub(super) struct Api {
    client: Client,
    pub(super) source: Source,
    pub(super) gauge: Gauge,
    /// An App's token, and when to replace it.
    installation: Option<(String, Timestamp)>,
    cache: Cache<Url, Arc<Page>, PageWeight>,
    /// Requests that were given up on or refused for the token, since the last one that worked.
    setbacks: u32,
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    headers: HeaderMap,
    body: SpooledTempFile,
}

pub(super) struct Page {
    pub(super) status: StatusCode,
    pub(super) next: Option<Url>,
    tag: Option<String>,
    pub(super) body: Vec<u8>,
}

#[derive(Clone)]
struct PageWeight;

impl quick_cache::Weighter<Url, Arc<Page>> for PageWeight {
    fn weight(&self, url: &Url, page: &Arc<Page>) -> u64 {
        (url.as_str().len() + page.body.len()) as u64
    }
}

impl Api {
    pub(super) fn new(source: &Source, gauge: &Gauge) -> Result<Self> {
        let builder = Client::builder().user_agent(concat!("whyred/", env!("CARGO_PKG_VERSION")));
        let mut builder = builder.redirect(redirect::Policy::none()).timeout(Duration::from_secs(60));
        if matches!(source.base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(|error| PullError(root_cause(&error)))?;
        let cache = Cache::with_weighter(CACHE_BYTES, PageWeight);
        Ok(Self { client, source: source.clone(), gauge: gauge.clone(), installation: None, cache, setbacks: 0 })
    }

    pub(super) fn is_down(&self) -> bool {
        self.setbacks >= MAX_SETBACKS
    }

    /// Each of `path` is one segment, whatever it holds.
    pub(super) fn url<'a>(&self, path: impl IntoIterator<Item = &'a str>, query: &[(&str, &str)]) -> Url {
        let mut url = self.source.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    pub(super) fn page(&mut self, url: &Url) -> Result<Arc<Page>> {
        let known = self.cache.get(url).cloned();
        let reply = self.get(url, known.as_ref().and_then(|page| page.tag.as_deref()))?;
        if let Some(known) = known.filter(|_| reply.status == StatusCode::NOT_MODIFIED) {
            return Ok(known);
        }
        let page = Arc::new(reply.into_page(url)?);
        if page.status.is_success() && page.tag.is_some() {
            self.cache.insert(url.clone(), page.clone());
        }
        Ok(page)
    }

    /// Every page of a list, or None if there is no such list.
    pub(super) fn pages<T: DeserializeOwned>(&mut self, mut url: Url) -> Result<Option<Vec<T>>> {
        url.query_pairs_mut().append_pair("per_page", &PAGE_SIZE.to_string());
        let (mut pages, mut next) = (Vec::new(), Some(url));
        while let Some(url) = next {
            let page = self.page(&url)?;
            let Some(content) = page.json(&url)? else { return Ok(None) };
            pages.push(content);
            next = page.next.clone().filter(|next| *next != url);
        }
        Ok(Some(pages))
    }

    pub(super) fn get(&mut self, url: &Url, tag: Option<&str>) -> Result<Reply> {
        let reply = self.get_and_follow(url, tag);
        self.setbacks = if reply.is_ok() { 0 } else { self.setbacks + 1 };
        reply
    }

    fn get_and_follow(&mut self, url: &Url, tag: Option<&str>) -> Result<Reply> {
        if url.origin() != self.source.base.origin() {
            return Err(PullError(format!(
                "the server links to {}, which gets no token; check the API's URL",
                url.authority()
            )));
        }
        let mut reply = self.send(Method::GET, url, tag, &Self::token)?;
        if reply.status == StatusCode::UNAUTHORIZED && self.installation.take().is_some() {
            reply = self.send(Method::GET, url, tag, &Self::token)?;
        }
        if reply.status == StatusCode::UNAUTHORIZED {
            return Err(PullError(format!(
                "{} refuses the token (401); it is wrong, has expired or was revoked",
                url.authority()
            )));
        }
        let mut place = url.clone();
        for _ in 0..MAX_REDIRECTS {
            let target = text(&reply.headers, "location").filter(|_| reply.status.is_redirection());
            let Some(target) = target.and_then(|target| place.join(target).ok()) else { break };
            let has_moved = reply.status == StatusCode::MOVED_PERMANENTLY || !url.path().ends_with("/logs");
            // The target is signed and needs no token, and it may be anybody's server.
            reply = self.send(Method::GET, &target, None, &|_| Ok(None))?;
            if has_moved && reply.status.is_client_error() {
                return Err(PullError(format!("{} has moved; give the repository's new name", url.path())));
            }
            place = target;
        }
        Ok(reply)
    }

    /// It is tried once, since a request that seemed to fail may have taken effect.
    pub(super) fn write(&mut self, method: Method, url: &Url, body: &serde_json::Value) -> Result<Page> {
        let token = self.token()?.unwrap_or_default();
        let request = self.authorised(self.client.request(method, url.clone()).json(body), url, &token);
        let mut reply =
            self.download(request).map_err(|why| PullError(format!("cannot reach {}: {why}", url.authority())))?;
        if let Some(wait) = reply.limit_wait(0) {
            std::thread::sleep(wait);
            return Err(PullError("over the rate limit".to_owned()));
        }
        reply.into_page(url)
    }

    fn token(&mut self) -> Result<Option<String>> {
        let app = match &self.source.credentials {
            Credentials::Token(token) => return Ok(Some(token.clone())),
            Credentials::App(app) => app.clone(),
        };
        if self.installation.as_ref().is_none_or(|(_, renewal)| *renewal <= Timestamp::now()) {
            let scope = self.source.scope.clone();
            self.installation = Some(app.installation_token(self, &scope)?);
        }
        Ok(self.installation.as_ref().map(|(token, _)| token.clone()))
    }

    pub(super) fn send_as_app(&mut self, app: &App, method: Method, url: &Url) -> Result<Page> {
        self.send(method, url, None, &|_| app.jwt().map(Some))?.into_page(url)
    }

    /// The token is asked for at each try, since a wait can outlast it.
    fn send(
        &mut self,
        method: Method,
        url: &Url,
        tag: Option<&str>,
        token: &dyn Fn(&mut Self) -> Result<Option<String>>,
    ) -> Result<Reply> {
        let (mut failures, mut limit_waits) = (0, 0);
        loop {
            let mut request = self.client.request(method.clone(), url.clone());
            let token = token(self)?;
            let is_own = token.is_some();
            if let Some(token) = token {
                request = self.authorised(request, url, &token);
            }
            let request = tag.into_iter().fold(request, |request, tag| request.header(header::IF_NONE_MATCH, tag));
            // A redirect's address is a secret, so errors name only its host.
            let place = format!("{}{}", url.authority(), if is_own { url.path() } else { "" });
            let why = match self.download(request) {
                Err(why) => format!("cannot reach {}: {why}", url.authority()),
                Ok(reply) if reply.status.is_server_error() => {
                    format!("{place} keeps answering {}", reply.status)
                }
                Ok(mut reply) => {
                    let Some(wait) = reply.limit_wait(limit_waits) else { return Ok(reply) };
                    limit_waits += 1;
                    if limit_waits > MAX_LIMIT_WAITS {
                        return Err(PullError(format!("{} does not lift its rate limit", url.authority())));
                    }
                    self.gauge.warn(&format!("over the rate limit; waiting for {} s", wait.as_secs()));
                    std::thread::sleep(wait);
                    continue;
                }
            };
            failures += 1;
            if failures > MAX_FAILURES {
                return Err(PullError(why));
            }
            std::thread::sleep(FIRST_PAUSE * (1 << (failures - 1)));
        }
    }

    fn authorised(&self, request: RequestBuilder, url: &Url, token: &str) -> RequestBuilder {
        if self.source.provider == Provider::Gitlab {
            return request.header("private-token", token);
        }
        let kind = if url.path().contains("/contents/") {
            "application/vnd.github.raw+json"
        } else {
            "application/vnd.github+json"
        };
        request.bearer_auth(token).header(header::ACCEPT, kind).header("x-github-api-version", "2022-11-28")
    }

    fn download(&self, request: RequestBuilder) -> std::result::Result<Reply, String> {
        let mut response = request.send().map_err(|error| root_cause(&error.without_url()))?;
        let mut body = SpooledTempFile::new(4 << 20);
        std::io::copy(&mut response, &mut body).and_then(|_| body.rewind()).map_err(|error| root_cause(&error))?;
        let reply = Reply { status: response.status(), headers: response.headers().clone(), body };
        if let Some(remaining) = reply.limit("remaining") {
            self.gauge.update(|status| status.rate_limit_remaining = Some(remaining));
        }
        Ok(reply)
    }
}

impl Reply {
    /// None if the body is empty.
    pub(super) fn into_body(mut self, url: &Url) -> Result<Option<Body>> {
        if !self.status.is_success() {
            return Err(self.into_page(url)?.error(url));
        }
        let mut first = Vec::new();
        self.body.by_ref().take(1).read_to_end(&mut first)?;
        Ok((!first.is_empty()).then(|| Box::new(Cursor::new(first).chain(self.body)) as Body))
    }

    fn into_page(self, url: &Url) -> Result<Page> {
        let links = text(&self.headers, "link").unwrap_or_default().split('<').filter_map(|link| link.split_once('>'));
        let next =
            links.filter(|(_, rest)| rest.contains("rel=\"next\"")).find_map(|(target, _)| url.join(target).ok());
        let mut body = Vec::new();
        self.body.take(MAX_JSON_BYTES).read_to_end(&mut body)?;
        Ok(Page { status: self.status, next, tag: text(&self.headers, "etag").map(str::to_owned), body })
    }

    /// GitLab's headers lack the `x-`.
    fn limit(&self, name: &str) -> Option<u64> {
        ["x-", ""].iter().find_map(|prefix| text(&self.headers, &format!("{prefix}ratelimit-{name}"))?.parse().ok())
    }

    /// How long to wait, if the reply is a rate limit's.
    fn limit_wait(&mut self, earlier_waits: u32) -> Option<Duration> {
        if ![StatusCode::FORBIDDEN, StatusCode::TOO_MANY_REQUESTS].contains(&self.status) {
            return None;
        }
        let mut message = Vec::new();
        self.body.by_ref().take(4096).read_to_end(&mut message).and_then(|_| self.body.rewind()).ok()?;
        let says_so =
            self.status == StatusCode::TOO_MANY_REQUESTS || String::from_utf8_lossy(&message).contains("rate limit");
        let reset = self.limit("reset").filter(|_| self.limit("remaining") == Some(0));
        let until_reset =
            reset.map(|time| time.saturating_sub(Timestamp::now().as_second() as u64) + (1 << earlier_waits));
        let seconds = text(&self.headers, "retry-after").and_then(|text| text.parse().ok()).or(until_reset);
        let wait = seconds.map(Duration::from_secs).or(says_so.then(|| FIRST_LIMIT_WAIT * (1 << earlier_waits)))?;
        Some(wait.min(MAX_LIMIT_WAIT))
    }
}

impl Page {
    /// None if there is no such thing, or the token may not know of it.
    pub(super) fn json<T: DeserializeOwned>(&self, url: &Url) -> Result<Option<T>> {
        match self.status {
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            status if !status.is_success() => Err(self.error(url)),
            _ => serde_json::from_slice(&self.body).map(Some).map_err(|error| {
                PullError(format!("the reply to {} is not the API's ({error}); check the API's URL", url.path()))
            }),
        }
    }

    pub(super) fn error(&self, url: &Url) -> PullError {
        let reply: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message =
            reply["message"].as_str().map(|message| format!(" ({})", message.lines().next().unwrap_or_default()));
        let advice = if self.status == StatusCode::FORBIDDEN { "; give the token read access to it" } else { "" };
        PullError(format!("{} answers {}{}{advice}", url.path(), self.status, message.unwrap_or_default()))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
