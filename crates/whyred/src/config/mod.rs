//! Settings: flags beat the environment, which beats the file, which beats the defaults.

mod access;
mod cluster;
mod limits;
mod outlets;
mod secret;
mod sources;
mod storage;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de};
use tracing::level_filters::LevelFilter;
use whyred_server::Setup;
use whyred_triage::{RuleSpec, Rules};

use self::access::{AccessSettings, HttpSettings, TlsSettings};
use self::cluster::ClusterSettings;
use self::limits::{IngestSettings, SearchSettings, SecretSettings};
use self::outlets::WebhookSettings;
use self::sources::{ForgeSettings, ShipperSettings, WatchSettings};
use self::storage::{RetentionSettings, StorageSettings};
use crate::args::{Cli, Command};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// None for the user's data directory.
    pub(crate) data: Option<PathBuf>,
    pub(crate) listen: String,
    public_url: Option<String>,
    pub(crate) log: LogSettings,
    pub(crate) search: SearchSettings,
    ingest: IngestSettings,
    secrets: SecretSettings,
    pub(crate) storage: StorageSettings,
    cluster: Option<ClusterSettings>,
    retention: RetentionSettings,
    access: AccessSettings,
    http: HttpSettings,
    tls: Option<TlsSettings>,
    rules: Vec<RuleSpec>,
    github: Vec<ForgeSettings>,
    gitlab: Vec<ForgeSettings>,
    watch: Vec<WatchSettings>,
    shippers: ShipperSettings,
    webhooks: Vec<WebhookSettings>,
    /// The config file, from which relative paths start.
    #[serde(skip)]
    file: PathBuf,
    #[serde(skip)]
    pub(crate) url: Option<String>,
    #[serde(skip)]
    pub(crate) token: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LogSettings {
    #[serde(deserialize_with = "choice")]
    pub(crate) level: LogLevel,
    #[serde(deserialize_with = "choice")]
    pub(crate) format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data: None,
            listen: "127.0.0.1:7733".to_owned(),
            public_url: None,
            log: LogSettings::default(),
            search: SearchSettings::default(),
            ingest: IngestSettings::default(),
            secrets: SecretSettings::default(),
            storage: StorageSettings::default(),
            cluster: None,
            retention: RetentionSettings::default(),
            access: AccessSettings::default(),
            http: HttpSettings::default(),
            tls: None,
            rules: Vec::new(),
            github: Vec::new(),
            gitlab: Vec::new(),
            watch: Vec::new(),
            shippers: ShipperSettings::default(),
            webhooks: Vec::new(),
            file: PathBuf::new(),
            url: None,
            token: None,
        }
    }
}

impl From<LogLevel> for LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::ERROR,
            LogLevel::Warn => Self::WARN,
            LogLevel::Info => Self::INFO,
            LogLevel::Debug => Self::DEBUG,
        }
    }
}

impl Settings {
    pub(crate) fn resolve(cli: &Cli) -> Result<Self> {
        let flags = &cli.global;
        let file = flags.config.clone().or_else(|| path_variable("WHYRED_CONFIG"));
        let mut settings = file.map_or_else(|| Ok(Self::default()), |path| Self::read(&path))?;
        settings.data = flags.data.clone().or_else(|| path_variable("WHYRED_DATA")).or(settings.data);
        settings.token = variable("WHYRED_TOKEN").map(|token| token.trim().to_owned());
        match (&cli.command, &flags.url) {
            (Command::Serve(_), Some(_)) => {
                bail!("serve works on a data folder, not on --url; to choose its address, use --listen")
            }
            (Command::Serve(flags), None) => {
                settings.listen = flags.listen.clone().or_else(|| variable("WHYRED_LISTEN")).unwrap_or(settings.listen);
                settings.log.level =
                    flag_or_variable(flags.log_level, "WHYRED_LOG_LEVEL")?.unwrap_or(settings.log.level);
                settings.log.format =
                    flag_or_variable(flags.log_format, "WHYRED_LOG_FORMAT")?.unwrap_or(settings.log.format);
            }
            (_, Some(_)) if flags.data.is_some() => {
                bail!("--data and --url name two different stores; give one of them")
            }
            (_, url) => settings.url = url.clone().or_else(|| variable("WHYRED_URL").filter(|_| flags.data.is_none())),
        }
        Ok(settings)
    }

    pub(crate) fn data_folder(&self) -> Result<PathBuf> {
        let default = || dirs::data_dir().map(|folder| folder.join("whyred"));
        self.data.clone().or_else(default).context("there is no home folder to keep data in; name one with --data")
    }

    /// `scratch` is a folder for unnamed temporary files.
    pub(crate) fn setup(&self, scratch: PathBuf) -> Result<Setup> {
        let mut setup = Setup::default();
        setup.safeguards = self.safeguards(scratch)?;
        setup.limits = self.limits()?;
        setup.retention = self.retention()?;
        setup.rules = self.rules()?;
        setup.webhooks = self.webhook_names();
        Ok(setup)
    }

    pub(crate) fn rules(&self) -> Result<Rules> {
        Rules::new(self.rules.clone()).map_err(anyhow::Error::msg)
    }

    fn read(path: &Path) -> Result<Self> {
        let parse = || {
            let settings: Self =
                toml::from_str(&read_text(path)?.replace("\r\n", "\n")).map_err(secret::without_secrets)?;
            settings.setup(PathBuf::new()).map(|_| settings)
        };
        let settings = Self { file: path.to_owned(), ..parse().with_context(|| format!("config {}", path.display()))? };
        Ok(Self { data: settings.data.as_ref().map(|data| settings.path(data)), ..settings })
    }

    /// Resolves a path that the config file has.
    fn path(&self, written: &Path) -> PathBuf {
        match (written.strip_prefix("~"), dirs::home_dir()) {
            (Ok(below_home), Some(home)) => home.join(below_home),
            _ => self.file.with_file_name("").join(written),
        }
    }
}

/// Reads a file, or standard input for `-`, in UTF-8 or in the encoding that its BOM names.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// An empty variable counts as unset.
fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn variable(name: &str) -> Option<String> {
    path_variable(name).map(|value| value.to_string_lossy().into_owned())
}

fn flag_or_variable<T: ValueEnum>(flag: Option<T>, name: &str) -> Result<Option<T>> {
    let from_variable = || variable(name).map(|text| parse_choice(&text).map_err(|why| anyhow!("{name}: {why}")));
    flag.map(Ok).or_else(from_variable).transpose()
}

fn parse_choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let names: Vec<String> = T::value_variants()
            .iter()
            .filter_map(|choice| Some(choice.to_possible_value()?.get_name().to_owned()))
            .collect();
        format!("`{text}` is none of {}", names.join(", "))
    })
}

fn choice<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<T, D::Error> {
    parse_choice(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    whyred_model::time::parse_duration(&quantity(deserializer)?)
        .map(|span| span.unsigned_abs())
        .map_err(de::Error::custom)
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    let text = quantity(deserializer)?;
    text.parse().map_err(|_| de::Error::custom(format!("`{text}` is not a size; write it as 500 kB, 64 MiB or 4 GiB")))
}

/// A whole number from 1 up.
fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let text = quantity(deserializer)?;
    let number = text.parse::<std::num::NonZeroU32>().map(|number| number.get() as usize);
    number.map_err(|_| de::Error::custom(format!("`{text}` is not a whole number from 1 to {}", u32::MAX)))
}

/// A number with its unit in a string, or a bare number.
fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    Ok(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_file_holds_the_defaults() {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/whyred.toml");
        assert_eq!(Settings::read(&example).unwrap(), Settings { file: example.clone(), ..Settings::default() });
    }
}
