//! The settings of webhooks and comments, and the outlets that they make.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use reqwest::Url;
use serde::Deserialize;
use whyred_server::{Outlets, Webhook};

use super::secret::Secret;
use super::{Settings, choice};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WebhookSettings {
    name: String,
    url: Secret,
    #[serde(default, deserialize_with = "choice")]
    format: Format,
    secret: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Json,
    Slack,
}

impl Settings {
    pub(super) fn webhook_names(&self) -> Vec<String> {
        self.webhooks.iter().map(|webhook| webhook.name.clone()).collect()
    }

    /// `own_url` is where the daemon listens.
    pub(crate) fn outlets(&self, own_url: &str, is_demo: bool) -> Result<Outlets> {
        let public_url = self.public_url.as_deref().map(origin).transpose()?;
        let mut webhooks = Vec::new();
        for (index, entry) in self.webhooks.iter().enumerate() {
            let is_repeat = self.webhooks[..index].iter().any(|other| other.name.eq_ignore_ascii_case(&entry.name));
            ensure!(!is_repeat, "the webhook `{}` is named twice", entry.name);
            webhooks.push(self.webhook(entry).with_context(|| format!("the webhook `{}`", entry.name))?);
        }
        let mut outlets = Outlets::new(public_url.clone().unwrap_or_else(|| own_url.to_owned()));
        (outlets.is_public, outlets.is_demo) = (public_url.is_some(), is_demo);
        (outlets.webhooks, outlets.commented) = (webhooks, self.commented()?);
        Ok(outlets)
    }

    fn webhook(&self, entry: &WebhookSettings) -> Result<Webhook> {
        let secret = match (entry.format, &entry.secret) {
            (Format::Json, Some(secret)) => Some(self.reveal(secret).context("secret")?),
            (Format::Json, None) => bail!(r#"it needs a secret to sign with, or format = "slack""#),
            (Format::Slack, Some(_)) => bail!("Slack checks no signature, so leave out the secret"),
            (Format::Slack, None) => None,
        };
        Webhook::new(&entry.name, &self.reveal(&entry.url).context("url")?, secret.as_deref())
            .map_err(anyhow::Error::msg)
    }
}

/// The pages link to each other from the root.
fn origin(text: &str) -> Result<String> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.path() == "/");
    let url =
        url.with_context(|| format!("public_url: write it as https://ci.example.com, with no path, not as `{text}`"))?;
    Ok(url.origin().ascii_serialization())
}
