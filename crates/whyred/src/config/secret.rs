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
