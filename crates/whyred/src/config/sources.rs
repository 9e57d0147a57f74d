//! The settings of sources, and the sources that they make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use whyred_ingester::pull::{App, Credentials, Provider, Source};
use whyred_ingester::{Shipping, Watch};
use whyred_server::Sources;

use super::secret::Secret;
use super::{Settings, duration, variable};
use crate::args::{ServeArgs, SyncArgs};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ForgeSettings {
    repos: Vec<String>,
    api_url: Option<String>,
    token: Option<Secret>,
    app: Option<AppSettings>,
    webhook_secret: Option<Secret>,
    #[serde(deserialize_with = "duration")]
    since: Duration,
    #[serde(deserialize_with = "duration")]
    interval: Duration,
    passing_logs: bool,
    comment: bool,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct AppSettings {
    /// A number, or a client id.
    id: toml::Value,
    key: Secret,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WatchSettings {
    path: PathBuf,
    pattern: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ShipperSettings {
    message: Vec<String>,
    fields: toml::Table,
}

impl Default for ForgeSettings {
    fn default() -> Self {
        Self {
            repos: Vec::new(),
            api_url: None,
            token: None,
            app: None,
            webhook_secret: None,
            since: Duration::from_hours(30 * 24),
            interval: Duration::from_secs(15),
            passing_logs: true,
            comment: false,
        }
    }
}

impl Default for ShipperSettings {
    fn default() -> Self {
        let message = ["message", "log", "msg", "Body", "body.text", "body"].map(str::to_owned).into();
        Self { message, fields: toml::Table::new() }
    }
}

impl Settings {
    /// Those of the config, and those that the flags add.
    pub(crate) fn sources(&self, flags: &ServeArgs) -> Result<Sources> {
        let by_flag = ForgeSettings { repos: flags.github.clone(), ..ForgeSettings::default() };
        let github = self
            .github
            .iter()
            .chain(Some(&by_flag).filter(|_| !flags.github.is_empty()))
            .map(|entry| (Provider::Github, entry));
        let (mut pulls, mut webhook_secrets): (Vec<(Source, Duration)>, _) = (Vec::new(), Vec::new());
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
            webhook_secrets.extend(
                entry
                    .webhook_secret
                    .as_ref()
                    .map(|secret| self.reveal(secret))
                    .transpose()
                    .context("webhook_secret")?,
            );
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
        let mut sources = Sources::new(shipping);
        (sources.pulls, sources.watches, sources.webhook_secrets) = (pulls, watches, webhook_secrets);
        Ok(sources)
    }

    /// Those on whose pull requests the daemon comments.
    pub(super) fn commented(&self) -> Result<Vec<Source>> {
        let entries = self.github.iter().filter(|entry| entry.comment);
        let repos = entries.flat_map(|entry| entry.repos.iter().map(move |repo| (entry, repo)));
        repos.map(|(entry, repo)| self.source(Provider::Github, entry, entry.api_url.as_deref(), repo)).collect()
    }

    /// It has the settings of the config's entry for the repository or its owner, if there is one.
    pub(crate) fn source_to_sync(&self, provider: Provider, args: &SyncArgs) -> Result<Source> {
        let names_it = |name: &String| {
            [Some(args.repo.as_str()), args.repo.split('/').next()]
                .into_iter()
                .flatten()
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        // An entry's token is for its own server only.
        let is_its = |entry: &&ForgeSettings| {
            entry.repos.iter().any(names_it) && (args.api_url.is_none() || args.api_url == entry.api_url)
        };
        let (entries, default) =
            (if provider == Provider::Github { &self.github } else { &self.gitlab }, ForgeSettings::default());
        let entry = entries.iter().find(is_its).unwrap_or(&default);
        let mut source =
            self.source(provider, entry, args.api_url.as_deref().or(entry.api_url.as_deref()), &args.repo)?;
        source.since = args.since.unwrap_or(entry.since);
        Ok(source)
    }

    fn source(&self, provider: Provider, entry: &ForgeSettings, api_url: Option<&str>, repo: &str) -> Result<Source> {
        let usual: &[&str] =
            if provider == Provider::Github { &["GITHUB_TOKEN", "GH_TOKEN"] } else { &["GITLAB_TOKEN"] };
        let credentials = match (&entry.token, &entry.app) {
            (Some(_), Some(_)) => bail!("[[github]] has a token and an app; keep one of them"),
            (Some(token), None) => Credentials::Token(self.reveal(token).context("token")?),
            (None, Some(AppSettings { id, key })) => {
                let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
                Credentials::App(App::new(id, &self.reveal(key).context("app.key")?)?)
            }
            (None, None) => {
                let token = usual.iter().find_map(|name| variable(name)).map(|token| token.trim().to_owned());
                Credentials::Token(token.with_context(|| format!("set {} to a token that may read {repo}", usual[0]))?)
            }
        };
        let mut source = Source::new(provider, api_url, repo, credentials)?;
        (source.since, source.passing_logs) = (entry.since, entry.passing_logs);
        source.max_yaml_aliases = self.ingest.max_yaml_aliases;
        Ok(source)
    }
}

/// In TOML, `matrix.os = "…"` is a table in a table.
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
