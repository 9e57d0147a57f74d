//! Checks the settings of webhooks and pull-request comments, and builds the notifiers from them.

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use whyred_notify::{Notifiers, Webhook};

use super::settings::{Format, Settings, WebhookSettings};

impl Settings {
    pub(super) fn webhook_names(&self) -> Vec<String> {
        self.webhooks.iter().map(|webhook| webhook.name.clone()).collect()
    }

    /// Builds the notifiers. `own_url` is where the daemon listens, and is used for links if `public_url` is not set.
    pub(crate) fn notifiers(&self, own_url: &str) -> Result<Notifiers> {
        let public_url = self.public_url.as_deref().map(origin).transpose()?;
        let mut webhooks = Vec::new();
        for (index, entry) in self.webhooks.iter().enumerate() {
            let is_repeat = self.webhooks[..index].iter().any(|other| other.name.eq_ignore_ascii_case(&entry.name));
            ensure!(!is_repeat, "the webhook `{}` is named twice", entry.name);
            webhooks.push(self.webhook(entry).with_context(|| format!("the webhook `{}`", entry.name))?);
        }
        Ok(Notifiers {
            is_public: public_url.is_some(),
            url: public_url.unwrap_or_else(|| own_url.to_owned()),
            webhooks,
            commented: self.commented()?,
        })
    }

    fn webhook(&self, entry: &WebhookSettings) -> Result<Webhook> {
        let secret = match (entry.format, &entry.secret) {
            (Format::Json, Some(secret)) => Some(self.read_secret(secret).context("secret")?),
            (Format::Json, None) => bail!(r#"it needs a secret to sign with, or format = "slack""#),
            (Format::Slack, Some(_)) => bail!("Slack checks no signature, so leave out the secret"),
            (Format::Slack, None) => None,
        };
        Webhook::new(&entry.name, &self.read_secret(&entry.url).context("url")?, secret.as_deref())
            .map_err(anyhow::Error::msg)
    }
}

/// Parses `public_url`. It must have no path, since the pages link to each other from the root.
fn origin(text: &str) -> Result<String> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.path() == "/");
    let url =
        url.with_context(|| format!("public_url: write it as https://ci.example.com, with no path, not as `{text}`"))?;
    Ok(url.origin().ascii_serialization())
}
