//! The settings of who may call the daemon, and how.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use reqwest::Url;
use serde::Deserialize;
use whyred_server::{Access, Scope, Tls};

use super::{Settings, duration, positive, read_text, size};
use crate::args::ServeArgs;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AccessSettings {
    anonymous: Option<Vec<String>>,
    hosts: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HttpSettings {
    #[serde(deserialize_with = "size")]
    max_request_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    max_connections: usize,
    #[serde(deserialize_with = "positive")]
    max_followers: usize,
    #[serde(deserialize_with = "positive")]
    max_requests_per_second: usize,
    #[serde(deserialize_with = "duration")]
    idle_timeout: Duration,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsSettings {
    certificate: PathBuf,
    key: PathBuf,
}

impl Default for HttpSettings {
    fn default() -> Self {
        let access = Access::new(String::new());
        Self {
            max_request_size: ByteSize(access.max_request_size),
            max_connections: access.max_connections,
            max_followers: access.max_followers,
            max_requests_per_second: access.max_requests_per_second.get() as usize,
            idle_timeout: access.idle_timeout,
        }
    }
}

impl Settings {
    pub(crate) fn access(&self, flags: &ServeArgs) -> Result<Access> {
        let scopes = self
            .access
            .anonymous
            .as_ref()
            .map(|names| names.iter().map(|name| name.parse()).collect::<Result<Vec<Scope>, _>>());
        let scopes = scopes.transpose().map_err(|why| anyhow!("access.anonymous: {why}"))?;
        let host = |text: &String| {
            let url = Url::parse(&format!("http://{}", text.trim().rsplit("://").next().unwrap_or_default())).ok();
            url.and_then(|url| url.host_str().map(str::to_owned))
                .with_context(|| format!("access.hosts: `{text}` is no host's name"))
        };
        ensure!(!self.http.idle_timeout.is_zero(), "http.idle_timeout must be more than 0");
        let mut access = Access::new(Access::new_owner_token());
        access.anonymous = if flags.allow_anonymous { Some(Scope::ALL.into()) } else { scopes };
        access.hosts = self.access.hosts.iter().map(host).collect::<Result<_>>()?;
        access.max_request_size = self.http.max_request_size.as_u64();
        access.max_connections = self.http.max_connections;
        access.max_followers = self.http.max_followers;
        access.max_requests_per_second = NonZeroU32::try_from(self.http.max_requests_per_second as u32)?;
        access.idle_timeout = self.http.idle_timeout;
        Ok(access)
    }

    pub(crate) fn tls(&self) -> Result<Option<Tls>> {
        let Some(TlsSettings { certificate, key }) = &self.tls else { return Ok(None) };
        let chain = read_text(&self.path(certificate))
            .with_context(|| format!("tls.certificate: cannot read {}", certificate.display()))?;
        let key = read_text(&self.path(key)).with_context(|| format!("tls.key: cannot read {}", key.display()))?;
        Tls::new(&chain, &key).map(Some).map_err(anyhow::Error::msg)
    }
}
