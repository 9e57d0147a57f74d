//! Resolves the settings. Flags beat the environment, which beats the file, which beats the defaults.

mod access;
mod cluster;
mod fetching;
mod forge_tokens;
mod limits;
mod notifiers;
mod secret;
mod settings;
mod sources;
mod storage;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use whyred_service::Setup;
use whyred_triage::Rules;

pub(crate) use self::settings::Settings;
pub(crate) use self::values::read_text;
use self::values::{flag_or_variable, path_variable, variable};
use crate::args::{Cli, Command};

impl Settings {
    /// Reads the config file, and applies the environment and the flags to it.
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

    /// Returns the checked settings of the service. `scratch` is a folder for unnamed temporary files.
    pub(crate) fn setup(&self, scratch: PathBuf) -> Result<Setup> {
        Ok(Setup {
            safeguards: self.safeguards(scratch)?,
            limits: self.limits()?,
            retention: self.retention()?,
            rules: self.rules()?,
            webhooks: self.webhook_names(),
        })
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

    /// Resolves a path in the config file against the file's folder, or against the home folder if it starts with `~`.
    fn path(&self, written: &Path) -> PathBuf {
        match (written.strip_prefix("~"), dirs::home_dir()) {
            (Ok(below_home), Some(home)) => home.join(below_home),
            _ => self.file.with_file_name("").join(written),
        }
    }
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
