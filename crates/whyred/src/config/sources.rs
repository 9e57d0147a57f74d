//! Checks the settings of sources, and builds the sources from them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use whyred_ingester::pull::{App, ArtifactFilter, Credentials, Provider, Source};
use whyred_ingester::{Shipping, Watch};
use whyred_server::Sources;

use super::forge_tokens;
use super::settings::{AppSettings, ForgeSettings, Settings};
use crate::args::{ServeArgs, SyncArgs};

impl Settings {
    /// Returns the sources of the config file, and those that the flags add.
    pub(crate) fn sources(&self, flags: &ServeArgs) -> Result<Sources> {
        let by_flag = ForgeSettings { repos: flags.github.clone(), ..ForgeSettings::default() };
        let github = self
            .github
            .iter()
            .chain(Some(&by_flag).filter(|_| !flags.github.is_empty()))
            .map(|entry| (Provider::Github, entry));
        let mut pulls: Vec<(Source, Duration)> = Vec::new();
        let mut webhook_secrets = Vec::new();
        for (provider, entry) in github.chain(self.gitlab.iter().map(|entry| (Provider::Gitlab, entry))) {
            let table = provider.name();
            ensure!(
                provider == Provider::Github
                    || (entry.app.is_none() && entry.webhook_secret.is_none() && !entry.comment),
                "[[gitlab]] takes no app, no webhook_secret and no comment"
            );
            ensure!(
                !entry.repos.is_empty() || entry.webhook_secret.is_some(),
                r#"[[{table}]] needs repos = ["OWNER/REPO"]"#
            );
            ensure!(entry.interval >= Duration::from_secs(1), "[[{table}]]: the interval must be at least 1s");
            for repo in &entry.repos {
                let source = self.source(provider, entry, entry.api_url.as_deref(), repo)?;
                ensure!(
                    pulls.iter().all(|(other, _)| other.name() != source.name()),
                    "{} is named twice",
                    source.name()
                );
                pulls.push((source, entry.interval));
            }
            if let Some(secret) = &entry.webhook_secret {
                webhook_secrets.push(self.read_secret(secret).context("webhook_secret")?);
            }
        }
        let mut watches: Vec<Watch> = Vec::new();
        let configured = self.watch.iter().map(|watch| (self.path(&watch.path), watch.pattern.as_deref()));
        for (path, pattern) in configured.chain(flags.watch.iter().map(|path| (path.clone(), None))) {
            let watch = Watch::new(&path, pattern).map_err(|why| anyhow!("cannot watch {}: {why}", path.display()))?;
            if watches.iter().all(|other| other.name() != watch.name()) {
                watches.push(watch);
            }
        }
        let mut attributes = BTreeMap::new();
        flatten("", &self.shippers.fields, &mut attributes)?;
        let shipping =
            Shipping::new(self.shippers.message.clone(), attributes).map_err(|why| anyhow!("shippers.fields.{why}"))?;
        Ok(Sources { pulls, watches, shipping, webhook_secrets })
    }

    /// Returns the sources on whose pull requests the daemon comments.
    pub(super) fn commented(&self) -> Result<Vec<Source>> {
        let entries = self.github.iter().filter(|entry| entry.comment);
        let repos = entries.flat_map(|entry| entry.repos.iter().map(move |repo| (entry, repo)));
        repos.map(|(entry, repo)| self.source(Provider::Github, entry, entry.api_url.as_deref(), repo)).collect()
    }

    /// Returns the source for `whyred sync`, with the config's settings for the repository or its owner, if there are
    /// any.
    pub(crate) fn source_to_sync(&self, provider: Provider, args: &SyncArgs) -> Result<Source> {
        let names_repo = |name: &String| {
            [Some(args.repo.as_str()), args.repo.split('/').next()]
                .into_iter()
                .flatten()
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        // An entry's token is for its own server only.
        let applies = |entry: &&ForgeSettings| {
            entry.repos.iter().any(names_repo) && (args.api_url.is_none() || args.api_url == entry.api_url)
        };
        let default = ForgeSettings::default();
        let entry = self.entries(provider).iter().find(applies).unwrap_or(&default);
        let mut source =
            self.source(provider, entry, args.api_url.as_deref().or(entry.api_url.as_deref()), &args.repo)?;
        source.since = args.since.unwrap_or(entry.since);
        Ok(source)
    }

    pub(super) fn source(
        &self,
        provider: Provider,
        entry: &ForgeSettings,
        api_url: Option<&str>,
        repo: &str,
    ) -> Result<Source> {
        let credentials = match (&entry.token, &entry.app) {
            (Some(_), Some(_)) => bail!("[[github]] has a token and an app; keep one of them"),
            (Some(token), None) => Credentials::Token(self.read_secret(token).context("token")?),
            (None, Some(AppSettings { id, key })) => {
                let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
                Credentials::App(App::new(id, &self.read_secret(key).context("app.key")?)?)
            }
            (None, None) => Credentials::Token(forge_tokens::for_api(provider, api_url, repo)?),
        };
        let mut source = Source::new(provider, api_url, repo, credentials)?;
        source.since = entry.since;
        source.passing_logs = entry.passing_logs;
        source.artifacts =
            ArtifactFilter::new(&entry.artifacts, self.ingest.max_report_size.as_u64()).context("artifacts")?;
        source.max_yaml_aliases = self.ingest.max_yaml_aliases;
        Ok(source)
    }
}

/// Collects a table's strings under dotted keys. In TOML, `matrix.os = "…"` is a table in a table.
fn flatten(prefix: &str, table: &toml::Table, out: &mut BTreeMap<String, String>) -> Result<()> {
    for (key, value) in table {
        match value {
            toml::Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner, out)?,
            toml::Value::String(attribute) => _ = out.insert(format!("{prefix}{key}"), attribute.clone()),
            _ => bail!("shippers.fields.{prefix}{key}: give an attribute's name in quotes"),
        }
    }
    Ok(())
}
