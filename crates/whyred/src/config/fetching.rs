//! Resolves the settings for fetching runs by their address.

use anyhow::Result;
use reqwest::Url;
use whyred_ingester::pull::{Address, Credentials, LogCache, OwnJob, Provider, Source};

use super::forge_tokens;
use super::settings::{ForgeSettings, Settings};
use super::values::variable;

impl Settings {
    /// Returns the source that fetches an address. Its API is `api_url`, or that of the config's entry for the repository,
    /// or else the one of the address's server. In the last case, only a token that is meant for that server will do.
    pub(crate) fn source_for(&self, address: &Address, api_url: Option<&str>) -> Result<Source> {
        let Address { provider, repo, .. } = address;
        let is_named = |entry: &&ForgeSettings| api_url.is_none() || api_url == entry.api_url.as_deref();
        for entry in self.entries(*provider).iter().filter(is_named) {
            // A secret is read only for the entry that is used.
            let covers = |scope: &&String| {
                let probe = Source::new(*provider, entry.api_url.as_deref(), scope, Credentials::Token(String::new()));
                probe.is_ok_and(|source| source.covers_address(address))
            };
            if let Some(scope) = entry.repos.iter().find(covers) {
                return self.source(*provider, entry, entry.api_url.as_deref(), scope);
            }
        }
        if api_url.is_some() {
            return self.source(*provider, &ForgeSettings::default(), api_url, repo);
        }
        let (api, token) = forge_tokens::for_site(*provider, &address.site)?;
        let mut source = Source::new(*provider, Some(&api), repo, Credentials::Token(token))?;
        source.max_yaml_aliases = self.ingest.max_yaml_aliases;
        Ok(source)
    }

    /// Says which CI system a Git server has. Where nothing tells, its name decides.
    pub(crate) fn provider_of(&self, site: &Url, api_url: Option<&str>) -> Provider {
        let by_sign = |is_gitlab: bool| if is_gitlab { Provider::Gitlab } else { Provider::Github };
        let is_own_server = |entry: &ForgeSettings| {
            entry.api_url.as_ref().and_then(|api| Url::parse(api).ok()).is_some_and(|api| api.host() == site.host())
        };
        let of_flag = api_url.map(|api| by_sign(api.trim_end_matches('/').ends_with("/api/v4")));
        let by_config_or_name = || self.gitlab.iter().any(is_own_server) || site.authority().contains("gitlab");
        of_flag.or_else(|| forge_tokens::provider_of(site)).unwrap_or_else(|| by_sign(by_config_or_name()))
    }

    /// Returns the cache of fetched logs, unless the user has no cache directory.
    pub(crate) fn log_cache(&self) -> Option<LogCache> {
        Some(LogCache {
            folder: dirs::cache_dir()?.join("whyred").join("logs"),
            max_bytes: self.cache.max_size.as_u64(),
        })
    }

    /// Returns the CI job in which this process runs, as the runner's variables tell it.
    pub(crate) fn own_job(&self, provider: Provider) -> Option<OwnJob> {
        let number = |name| variable(name)?.parse().ok();
        Some(match provider {
            Provider::Github => OwnJob::OnRunner {
                run: number("GITHUB_RUN_ID")?,
                runner: variable("RUNNER_NAME")?,
                key: variable("GITHUB_JOB").unwrap_or_default(),
            },
            Provider::Gitlab => OwnJob::Id(number("CI_JOB_ID")?),
        })
    }

    /// Returns the config's `[[github]]` or `[[gitlab]]` entries.
    pub(super) fn entries(&self, provider: Provider) -> &[ForgeSettings] {
        match provider {
            Provider::Github => &self.github,
            Provider::Gitlab => &self.gitlab,
        }
    }
}
