//! Reads secret settings, which need not stand in the config file itself, and keeps them out of error messages.

use anyhow::{Context, Result, ensure};

use super::settings::{Secret, Settings};
use super::values::{read_text, variable};

impl Settings {
    /// Returns a secret's value from the config file, a variable or another file. Fails if the value is empty.
    pub(super) fn read_secret(&self, secret: &Secret) -> Result<String> {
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

/// Masks secrets in a TOML error. The parser's message quotes the faulty line, which may hold one.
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
