//! Defines the settings of a source: where it pulls from, and with which credentials.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;

use super::address::{Address, is_name};
use super::app::App;
use super::artifacts::ArtifactFilter;
use super::clock::{Clock, SystemClock};
use super::error::{PullError, Result};

/// The kind of CI system that a source pulls from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Github,
    Gitlab,
}

/// The means by which a source authenticates.
#[derive(Clone)]
pub enum Credentials {
    Token(String),
    App(App),
}

/// A repository, or all repositories of an owner, whose jobs are fetched from a CI system's API.
#[derive(Clone)]
pub struct Source {
    pub(super) provider: Provider,
    pub(super) base: Url,
    /// A repository or project, or the organisation or group that holds them.
    pub(super) scope: String,
    pub(super) credentials: Credentials,
    /// How far back the first pull goes.
    pub since: Duration,
    /// If false, passing jobs are stored without their logs.
    pub passing_logs: bool,
    /// The artifacts whose test reports are fetched, if any.
    pub artifacts: Option<ArtifactFilter>,
    pub max_yaml_aliases: usize,
    pub clock: Arc<dyn Clock>,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Github => "github",
            Self::Gitlab => "gitlab",
        }
    }

    /// Returns the address of the API of github.com or gitlab.com.
    pub fn public_api(self) -> &'static str {
        match self {
            Self::Github => "https://api.github.com",
            Self::Gitlab => "https://gitlab.com/api/v4",
        }
    }
}

impl Source {
    /// Validates the settings. `scope` may be a pasted web address. Without `api_url`, the server is github.com or
    /// gitlab.com.
    pub fn new(provider: Provider, api_url: Option<&str>, scope: &str, credentials: Credentials) -> Result<Self> {
        let default = provider.public_api();
        let max_parts = if provider == Provider::Github { 2 } else { usize::MAX };
        let api_url = api_url.unwrap_or(default).trim();
        let base = Url::parse(api_url).ok().filter(|base| ["http", "https"].contains(&base.scheme()));
        let base =
            base.ok_or_else(|| PullError::Fatal(format!("`{api_url}` is no API's URL; write it as {default}")))?;
        let path = match scope.trim().split_once("://") {
            Some((_, host_and_path)) => host_and_path.split_once('/').map_or("", |(_, path)| path),
            None => scope.trim(),
        };
        let path = path.trim_end_matches("/*").trim_matches('/').trim_end_matches(".git");
        if !path.split('/').all(is_name) || path.split('/').count() > max_parts {
            return Err(PullError::Fatal(format!(
                "`{scope}` is no repository; write OWNER/REPO, or OWNER for all of them"
            )));
        }
        if matches!(&credentials, Credentials::Token(token) if !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(PullError::Fatal("the token holds spaces or other characters that no token has".to_owned()));
        }
        let since = Duration::from_hours(30 * 24);
        Ok(Self {
            provider,
            base,
            scope: path.to_owned(),
            credentials,
            since,
            passing_logs: true,
            artifacts: None,
            max_yaml_aliases: whyred_formats::ReadLimits::default().max_yaml_aliases,
            clock: Arc::new(SystemClock),
        })
    }

    /// Returns the name of the source's status and lease, such as `github:acme/app`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.provider.name(), self.scope)
    }

    /// Returns true if this source pulls the repository of an address, from the server that the address names.
    pub fn covers_address(&self, address: &Address) -> bool {
        let repo = format!("{}/", self.repo_of(address).to_lowercase());
        self.provider == address.provider
            && repo.starts_with(&format!("{}/", self.scope.to_lowercase()))
            && address.may_have_api(&self.base)
    }

    /// Returns the name that an address's repository has on this source's server.
    pub fn repo_of<'a>(&self, address: &'a Address) -> &'a str {
        address.repo_below(&self.base)
    }

    /// Returns true if this source pulls the given repository on GitHub.
    pub fn covers(&self, repo: &str) -> bool {
        let owner = repo.split('/').next().unwrap_or_default();
        self.provider == Provider::Github && [repo, owner].iter().any(|name| name.eq_ignore_ascii_case(&self.scope))
    }
}
