//! Checks the settings of access and TLS, and builds the server's types from them.

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use whyred_server::{Access, Tls};
use whyred_service::Scope;

use super::settings::{Settings, TlsSettings};
use super::values::read_text;
use crate::args::ServeArgs;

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
        Ok(Access {
            anonymous: if flags.allow_anonymous { Some(Scope::ALL.into()) } else { scopes },
            hosts: self.access.hosts.iter().map(host).collect::<Result<_>>()?,
            owner_token: Access::new_owner_token(),
            max_request_size: self.http.max_request_size.as_u64(),
            max_connections: self.http.max_connections,
            max_followers: self.http.max_followers,
            max_requests_per_second: NonZeroU32::try_from(self.http.max_requests_per_second as u32)?,
            idle_timeout: self.http.idle_timeout,
        })
    }

    pub(crate) fn tls(&self) -> Result<Option<Tls>> {
        let Some(TlsSettings { certificate, key }) = &self.tls else { return Ok(None) };
        let chain = read_text(&self.path(certificate))
            .with_context(|| format!("tls.certificate: cannot read {}", certificate.display()))?;
        let key = read_text(&self.path(key)).with_context(|| format!("tls.key: cannot read {}", key.display()))?;
        Tls::new(&chain, &key).map(Some).map_err(anyhow::Error::msg)
    }
}
