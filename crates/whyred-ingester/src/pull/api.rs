//! Sends requests to a CI system's API. They are conditional, retried, and kept within rate limits.

use std::fmt::Display;
use std::io::Seek;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use quick_cache::unsync::Cache;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Method, StatusCode, Url, header, redirect};
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use super::app::App;
use super::clock::time_until;
use super::error::{PullError, Result};
use super::quota::Quota;
use super::reply::{Page, Reply};
use super::session::Session;
use super::source::{Credentials, Provider, Source};
use crate::StatusReporter;

pub(super) const PAGE_SIZE: usize = 100;
const MAX_RETRIES: usize = 5;
const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
const MAX_LIMIT_WAITS: u32 = 8;
/// This is added to a wait for the quota's reset, because a server rounds that time to whole seconds.
const RESET_MARGIN: Duration = Duration::from_secs(1);
/// A person is waiting for a session, so it retries less, and sits out only a short rate limit.
const SESSION_RETRIES: usize = 2;
const LONGEST_SESSION_WAIT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;
const CACHE_BYTES: u64 = 32 << 20;

/// An HTTP client for one source. It holds the credentials, an ETag cache and the state of the quota. It sends one request
/// at a time, so each thread of a session has its own.
pub(super) struct Api {
    client: Client,
    pub(super) source: Source,
    pub(super) reporter: StatusReporter,
    /// How often a request is repeated after a 5xx or a lost connection.
    pub(super) retries: usize,
    /// If true, the client waits for the quota's reset instead of spending the last few requests.
    pub(super) reserves_last_requests: bool,
    /// An App's token, and when to replace it.
    installation: Option<(String, Timestamp)>,
    cache: Cache<Url, Arc<Page>, PageWeight>,
    quota: Option<Quota>,
    spent: u64,
    /// True if the last request ran out of retries. The next gets only one, so that an outage is noticed quickly.
    has_given_up: bool,
    /// What the threads of one fetch on demand share. It is None for a source that polls.
    pub(super) session: Option<Arc<Session>>,
}

/// The credentials that a request is sent with.
#[derive(Clone, Copy)]
enum Auth<'a> {
    Token,
    App(&'a App),
    Anonymous,
}

/// Weighs a cached page by its size in bytes.
#[derive(Clone)]
struct PageWeight;

impl quick_cache::Weighter<Url, Arc<Page>> for PageWeight {
    fn weight(&self, url: &Url, page: &Arc<Page>) -> u64 {
        (url.as_str().len() + page.body.len()) as u64
    }
}

impl Api {
    pub(super) fn new(source: &Source, reporter: &StatusReporter) -> Result<Self> {
        let builder = Client::builder().user_agent(concat!("whyred/", env!("CARGO_PKG_VERSION")));
        let mut builder = builder.redirect(redirect::Policy::none()).timeout(Duration::from_secs(60));
        if matches!(source.base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        Ok(Self::with_client(builder.build().map_err(|error| PullError::Fatal(root_cause(&error)))?, source, reporter))
    }

    /// Builds the client of a fetch on demand, from which [`Self::fork`] makes one for each thread.
    pub(super) fn for_session(source: &Source) -> Result<Self> {
        let mut api = Self::new(source, &StatusReporter::new(source.name()))?;
        (api.session, api.retries) = (Some(Arc::default()), SESSION_RETRIES);
        // An App's token is fetched once, for all threads.
        api.token()?;
        Ok(api)
    }

    /// Returns a client for another thread, with the same connections, token and session.
    pub(super) fn fork(&self) -> Self {
        Self {
            retries: self.retries,
            installation: self.installation.clone(),
            session: self.session.clone(),
            ..Self::with_client(self.client.clone(), &self.source, &self.reporter)
        }
    }

    fn with_client(client: Client, source: &Source, reporter: &StatusReporter) -> Self {
        Self {
            client,
            source: source.clone(),
            reporter: reporter.clone(),
            retries: MAX_RETRIES,
            reserves_last_requests: false,
            installation: None,
            cache: Cache::with_weighter(CACHE_BYTES, PageWeight),
            quota: None,
            spent: 0,
            has_given_up: false,
            session: None,
        }
    }

    /// Tells of a problem after which the work goes on: in the session's notes, or else in the source's status.
    pub(super) fn warn(&self, problem: &dyn Display) {
        match &self.session {
            Some(session) => session.note(problem.to_string()),
            None => self.reporter.warn(problem),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.source.clock.now()
    }

    /// Returns the current quota, or None if no reply has had rate limit headers yet.
    pub(super) fn quota(&self) -> Option<Quota> {
        self.quota.map(|quota| quota.at(self.now()))
    }

    /// Returns the number of requests so far that counted against the quota.
    pub(super) fn spent(&self) -> u64 {
        self.spent
    }

    /// Probes the server with a request that concerns no repository, and returns true if even that fails.
    pub(super) fn is_down(&mut self) -> bool {
        let path = match self.source.provider {
            Provider::Github => "rate_limit",
            Provider::Gitlab => "version",
        };
        let is_down = self.get(&self.url([path], &[]), None).is_err();
        self.has_given_up = true;
        is_down
    }

    /// Builds an address below the API's base. Each item of `path` is escaped as one segment.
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

    /// Fetches one page with a conditional request, and returns the cached page if it has not changed. A session asks for
    /// each page only once.
    pub(super) fn page(&mut self, url: &Url) -> Result<Arc<Page>> {
        if let Some(session) = self.session.clone() {
            return session.page(url, || self.get(url, None)?.into_page(url));
        }
        let known = self.cache.get(url).cloned();
        let reply = self.get(url, known.as_ref().and_then(|page| page.etag.as_deref()))?;
        if let Some(known) = known.filter(|_| reply.status == StatusCode::NOT_MODIFIED) {
            return Ok(known);
        }
        let page = Arc::new(reply.into_page(url)?);
        if page.status.is_success() && page.etag.is_some() {
            self.cache.insert(url.clone(), page.clone());
        }
        Ok(page)
    }

    /// Fetches and decodes one resource. Returns None if it does not exist.
    pub(super) fn json<T: DeserializeOwned>(&mut self, url: &Url) -> Result<Option<T>> {
        self.page(url)?.json(url)
    }

    /// Fetches and decodes every page of a list. Returns None if the list does not exist.
    pub(super) fn pages<T: DeserializeOwned>(&mut self, url: Url) -> Result<Option<Vec<T>>> {
        self.pages_of_size(url, PAGE_SIZE)
    }

    pub(super) fn pages_of_size<T: DeserializeOwned>(&mut self, mut url: Url, size: usize) -> Result<Option<Vec<T>>> {
        url.query_pairs_mut().append_pair("per_page", &size.to_string());
        let mut pages = Vec::new();
        let mut next = Some(url);
        while let Some(url) = next {
            let page = self.page(&url)?;
            let Some(content) = page.json(&url)? else { return Ok(None) };
            pages.push(content);
            next = page.next.clone();
        }
        Ok(Some(pages))
    }

    /// Sends a GET with the source's token, and follows redirects without the token.
    pub(super) fn get(&mut self, url: &Url, etag: Option<&str>) -> Result<Reply> {
        if url.origin() != self.source.base.origin() {
            let why = format!("the server links to {}, which gets no token; check the API's URL", url.authority());
            return Err(PullError::Unusable(why));
        }
        let mut reply = self.send(Method::GET, url, etag, Auth::Token)?;
        if reply.status == StatusCode::UNAUTHORIZED && self.installation.take().is_some() {
            reply = self.send(Method::GET, url, etag, Auth::Token)?;
        }
        if reply.status == StatusCode::UNAUTHORIZED {
            let why = format!("{} refuses the token (401); it is wrong, has expired or was revoked", url.authority());
            return Err(PullError::Fatal(why));
        }
        let mut current_url = url.clone();
        for _ in 0..MAX_REDIRECTS {
            let target = reply.header("location").filter(|_| reply.status.is_redirection());
            let Some(target) = target.and_then(|target| current_url.join(target).ok()) else { break };
            let is_download = ["/logs", "/zip", "/artifacts"].iter().any(|end| url.path().ends_with(end));
            let has_moved = reply.status == StatusCode::MOVED_PERMANENTLY || !is_download;
            // The target is signed and needs no token, and it may be anybody's server.
            reply = self.send(Method::GET, &target, None, Auth::Anonymous)?;
            if has_moved && reply.status.is_client_error() {
                return Err(PullError::Unusable(format!("{} has moved; give the repository's new name", url.path())));
            }
            current_url = target;
        }
        Ok(reply)
    }

    /// Sends a request that changes something. It is not retried, since one that seemed to fail may have taken effect.
    pub(super) fn write(&mut self, method: Method, url: &Url, body: &serde_json::Value) -> Result<Page> {
        let token = self.token()?;
        let request = self.authorised(self.client.request(method, url.clone()).json(body), url, &token);
        let unreachable = |why| PullError::Unavailable(format!("cannot reach {}: {why}", url.authority()));
        let mut reply = download(request).map_err(unreachable)?;
        self.record_cost(&reply);
        if let Some(wait) = reply.limit_wait(0, self.now()) {
            self.source.clock.sleep(wait);
            return Err(PullError::Unavailable("over the rate limit".to_owned()));
        }
        reply.into_page(url)
    }

    pub(super) fn send_as_app(&mut self, app: &App, method: Method, url: &Url) -> Result<Page> {
        self.send(method, url, None, Auth::App(app))?.into_page(url)
    }

    /// Returns the source's token. For an App, it fetches a new installation token when one is due.
    fn token(&mut self) -> Result<String> {
        let app = match &self.source.credentials {
            Credentials::Token(token) => return Ok(token.clone()),
            Credentials::App(app) => app.clone(),
        };
        if let Some((token, _)) = self.installation.as_ref().filter(|(_, renewal)| self.now() < *renewal) {
            return Ok(token.clone());
        }
        let scope = self.source.scope.clone();
        let installation = self.installation_token(&app, &scope).map_err(PullError::into_fatal)?;
        let (token, _) = self.installation.insert(installation);
        Ok(token.clone())
    }

    /// Sends a request with retries. It looks the token up for each try, since the token can expire during a wait.
    fn send(&mut self, method: Method, url: &Url, etag: Option<&str>, auth: Auth<'_>) -> Result<Reply> {
        let retries = if self.has_given_up { self.retries.min(1) } else { self.retries };
        let mut backoff = RETRY_BACKOFF.with_max_times(retries).build();
        let mut limit_waits = 0;
        loop {
            let mut request = self.client.request(method.clone(), url.clone());
            request = match auth {
                Auth::Token => {
                    self.wait_for_quota();
                    let token = self.token()?;
                    self.authorised(request, url, &token)
                }
                Auth::App(app) => self.authorised(request, url, &app.jwt(self.now())?),
                Auth::Anonymous => request,
            };
            if let Some(etag) = etag {
                request = request.header(header::IF_NONE_MATCH, etag);
            }
            let reply = download(request);
            if let (Ok(reply), Auth::Token) = (&reply, auth) {
                self.record_cost(reply);
            }
            let why = match reply {
                Err(why) => format!("cannot reach {}: {why}", url.authority()),
                Ok(reply) if reply.status.is_server_error() => {
                    // A redirect's address is a secret, so errors name only its host.
                    let path = if matches!(auth, Auth::Anonymous) { "" } else { url.path() };
                    format!("{}{path} keeps answering {}", url.authority(), reply.status)
                }
                Ok(mut reply) => {
                    let Some(wait) = reply.limit_wait(limit_waits, self.now()) else {
                        self.has_given_up = false;
                        return Ok(reply);
                    };
                    limit_waits += 1;
                    if self.session.is_some() && (wait > LONGEST_SESSION_WAIT || limit_waits > 1) {
                        let end = (self.now() + wait + Duration::from_secs(59)).strftime("%H:%M UTC");
                        return Err(PullError::Fatal(format!(
                            "the token has spent its quota of requests at {}; try again at {end}, or use another token",
                            url.authority()
                        )));
                    }
                    if limit_waits > MAX_LIMIT_WAITS {
                        return Err(PullError::Fatal(format!("{} does not lift its rate limit", url.authority())));
                    }
                    self.warn(&format!("over the rate limit; waiting for {} s", wait.as_secs()));
                    self.source.clock.sleep(wait);
                    continue;
                }
            };
            let Some(pause) = backoff.next() else {
                self.has_given_up = true;
                return Err(PullError::Unavailable(why));
            };
            self.source.clock.sleep(pause);
        }
    }

    fn wait_for_quota(&self) {
        let Some(quota) = self.quota().filter(|quota| self.reserves_last_requests && quota.usable() == 0) else {
            return;
        };
        let wait = time_until(quota.reset, self.now()).min(Duration::from_hours(1)) + RESET_MARGIN;
        self.reporter.warn(&format!("the quota of requests is nearly used up; waiting for {} s", wait.as_secs()));
        self.source.clock.sleep(wait);
    }

    /// Updates the count of spent requests and the quota from a reply.
    fn record_cost(&mut self, reply: &Reply) {
        let is_free = reply.status == StatusCode::NOT_MODIFIED && self.source.provider == Provider::Github;
        if !is_free {
            self.spent += 1;
        }
        self.quota = reply.quota(self.quota, self.now()).or(self.quota);
        if let Some(remaining) = reply.limit("remaining") {
            self.reporter.update(|status| status.rate_limit_remaining = Some(remaining));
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
}

/// Sends a request once, and spools the whole body of the reply.
fn download(request: RequestBuilder) -> std::result::Result<Reply, String> {
    let mut response = request.send().map_err(|error| root_cause(&error.without_url()))?;
    let mut body = SpooledTempFile::new(4 << 20);
    std::io::copy(&mut response, &mut body).and_then(|_| body.rewind()).map_err(|error| root_cause(&error))?;
    Ok(Reply { status: response.status(), headers: response.headers().clone(), body })
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
