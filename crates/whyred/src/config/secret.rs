//! A setting that need not stand in the config file itself.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Settings, read_text, variable};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = r#"write it as "TEXT", { env = "VARIABLE" } or { file = "PATH" }"#)]
pub(super) enum Secret {
    Text(String),
    Variable { env: String },
    File { file: PathBuf },
}

impl Settings {
    pub(super) fn reveal(&self, secret: &Secret) -> Result<String> {
        let text = match secret {
            Secret::Text(text) => text.clone(),
            Secret::Variable { env } => variable(env).with_context(|| format!("the variable {env} is not set"))?,
            Secret::File { file } => {
                read_text(&self.path(file)).with_context(|| format!("cannot read {}", file.display()))?
            }
        };
        ensure!(!text.trim().is_empty(), "it is empty");
        Ok(text.trim().to_owned())
    }
}

/// The parser's message quotes the faulty line, which may hold a secret.
pub(super) fn without_secrets(error: toml::de::Error) -> anyhow::Error {
    let hide = |line: &str| {
        let is_quoted = line.split_once('|').is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok());
        let is_secret_key = |&(place, _): &(usize, &str)| {
            ["token", "secret", "url", "key", "password", "opensearch", "endpoint"]
                .iter()
                .any(|key| line[..place].to_lowercase().contains(key))
        };
        match line.match_indices(['=', ':']).find(is_secret_key).filter(|_| is_quoted) {
            Some((place, _)) => format!("{}{}", &line[..=place], line[place + 1..].replace(char::is_alphanumeric, "*")),
            None => line.to_owned(),
        }
    };
    anyhow::Error::msg(error.to_string().lines().map(hide).collect::<Vec<_>>().join("\n"))
}
