//! Reads an API's reply: its status, its body, its pagination links and its rate limit.

use std::io::{Cursor, Read, Seek};
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use reqwest::{StatusCode, Url};
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

use super::error::{PullError, Result};
use super::quota::Quota;

/// The wait that GitHub asks for when a rate limit's reply names no time.
const FIRST_LIMIT_WAIT: Duration = Duration::from_secs(60);
const MAX_LIMIT_WAIT: Duration = Duration::from_secs(3700);
const MAX_JSON_BYTES: u64 = 64 << 20;

/// The body of a reply, as a stream of bytes.
pub(super) type Body = Box<dyn Read>;

/// A reply whose body may be large.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: SpooledTempFile,
}

/// A reply whose body is in memory.
pub(super) struct Page {
    pub(super) status: StatusCode,
    pub(super) next: Option<Url>,
    pub(super) etag: Option<String>,
    pub(super) body: Vec<u8>,
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the body of a successful reply, or None if the body is empty.
    pub(super) fn into_body(mut self, url: &Url) -> Result<Option<Body>> {
        if !self.status.is_success() {
            return Err(self.into_page(url)?.error(url));
        }
        let mut first = Vec::new();
        self.body.by_ref().take(1).read_to_end(&mut first)?;
        Ok((!first.is_empty()).then(|| Box::new(Cursor::new(first).chain(self.body)) as Body))
    }

    /// Reads the body into memory, and extracts the ETag and the link to the next page.
    pub(super) fn into_page(self, url: &Url) -> Result<Page> {
        let links = self.header("link").unwrap_or_default().split('<').filter_map(|link| link.split_once('>'));
        let next =
            links.filter(|(_, rest)| rest.contains("rel=\"next\"")).find_map(|(target, _)| url.join(target).ok());
        let etag = self.header("etag").map(str::to_owned);
        let mut body = Vec::new();
        self.body.take(MAX_JSON_BYTES).read_to_end(&mut body)?;
        Ok(Page { status: self.status, next: next.filter(|next| next != url), etag, body })
    }

    /// Returns the value of the header `x-ratelimit-NAME`. GitLab's headers lack the `x-`.
    pub(super) fn limit(&self, name: &str) -> Option<u64> {
        ["x-", ""].iter().find_map(|prefix| self.header(&format!("{prefix}ratelimit-{name}"))?.parse().ok())
    }

    /// Returns the quota that the headers state, or None if the server has no rate limit.
    pub(super) fn quota(&self, earlier: Option<Quota>, now: Timestamp) -> Option<Quota> {
        let reset = Timestamp::from_second(self.limit("reset")?.try_into().ok()?).ok()?;
        Some(Quota::new(self.limit("limit")?, self.limit("remaining")?, reset, earlier, now))
    }

    /// Returns how long to wait if the request was refused by a rate limit, and None otherwise.
    pub(super) fn limit_wait(&mut self, earlier_waits: u32, now: Timestamp) -> Option<Duration> {
        if ![StatusCode::FORBIDDEN, StatusCode::TOO_MANY_REQUESTS].contains(&self.status) {
            return None;
        }
        let mut message = Vec::new();
        self.body.by_ref().take(4096).read_to_end(&mut message).and_then(|_| self.body.rewind()).ok()?;
        let says_so =
            self.status == StatusCode::TOO_MANY_REQUESTS || String::from_utf8_lossy(&message).contains("rate limit");
        let reset = self.limit("reset").filter(|_| self.limit("remaining") == Some(0));
        let until_reset = reset.map(|time| time.saturating_sub(now.as_second() as u64) + (1 << earlier_waits));
        let seconds = self.header("retry-after").and_then(|text| text.parse().ok()).or(until_reset);
        let wait = seconds.map(Duration::from_secs).or(says_so.then(|| FIRST_LIMIT_WAIT * (1 << earlier_waits)))?;
        Some(wait.min(MAX_LIMIT_WAIT))
    }
}

impl Page {
    /// Decodes the body. Returns None if the resource does not exist, or is hidden from the token.
    pub(super) fn json<T: DeserializeOwned>(&self, url: &Url) -> Result<Option<T>> {
        match self.status {
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            status if !status.is_success() => Err(self.error(url)),
            _ => serde_json::from_slice(&self.body).map(Some).map_err(|error| {
                let why = format!("the reply to {} is not the API's ({error}); check the API's URL", url.path());
                PullError::Unusable(why)
            }),
        }
    }

    /// Builds the error for an unsuccessful reply, with the server's own message if it sent one.
    pub(super) fn error(&self, url: &Url) -> PullError {
        let reply: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        // GitLab describes a missing scope under the second name.
        let message = reply["message"].as_str().or(reply["error_description"].as_str());
        let message = message.map(|message| format!(" ({})", message.lines().next().unwrap_or_default()));
        let what = format!("{} answers {}{}", url.path(), self.status, message.unwrap_or_default());
        match self.status {
            StatusCode::FORBIDDEN => PullError::Forbidden(format!("{what}; give the token read access to it")),
            _ => PullError::Unusable(what),
        }
    }
}
