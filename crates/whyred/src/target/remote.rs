//! Calls a daemon over HTTP.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use whyred_server::Problem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An HTTP client for one daemon.
pub(crate) struct Remote {
    client: Client,
    base: Url,
    token: Option<String>,
}

impl Remote {
    pub(super) fn new(url: &str, token: Option<String>) -> Result<Self> {
        let with_scheme = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let base = Url::parse(&with_scheme).ok().filter(|base| ["http", "https"].contains(&base.scheme()));
        let base = base.with_context(|| format!("`{url}` is not a daemon's URL; write it as http://127.0.0.1:7733"))?;
        let mut builder = Client::builder().timeout(None).connect_timeout(CONNECT_TIMEOUT);
        if base.scheme() == "http" {
            // Loading the system's certificates takes longer than a search.
            builder = builder.tls_certs_only([]);
        }
        if matches!(base.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        Ok(Self { client: builder.build()?, base, token })
    }

    /// Starts a request to a path below `/api/v1`.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_from_root(method, &[&["api", "v1"], path].concat())
    }

    /// Starts a request to a path below the daemon's URL, with the token if there is one.
    pub(super) fn request_from_root(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = self.client.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Sends a request. An unsuccessful reply becomes an error that holds the daemon's [`Problem`].
    pub(super) fn send(&self, request: RequestBuilder) -> Result<Response> {
        let daemon = self.base.origin().ascii_serialization();
        let response = request
            .send()
            .map_err(|error| anyhow!("cannot reach the daemon at {daemon}: {}", anyhow!(error).root_cause()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(response
            .json::<Problem>()
            .map_or_else(|_| anyhow!("{daemon} answered {status}; is it a whyred daemon?"), Into::into))
    }

    pub(super) fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        decode_json(self.send(request)?)
    }
}

pub(super) fn decode_json<T: DeserializeOwned>(response: Response) -> Result<T> {
    response.json().context("the reply is not what a whyred daemon sends")
}
