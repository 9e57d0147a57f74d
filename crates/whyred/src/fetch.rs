//! Sets up a fetch by address for a command: its source, its cache and its progress.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish};
use whyred_ingester::pull::{Address, FetchOptions, Purpose, Source};
use whyred_triage::Rules;

use crate::config::Settings;
use crate::render::sanitized;

/// Returns the addresses among a command's paths. It fails if one is no run, or if files stand beside them.
pub(crate) fn addresses_among(paths: &[PathBuf]) -> Result<Vec<Address>> {
    let is_address = |path: &&PathBuf| path.to_str().is_some_and(Address::is_meant) && !path.exists();
    let addresses = Vec::from_iter(paths.iter().filter(is_address).filter_map(|path| path.to_str()));
    if !addresses.is_empty() && addresses.len() < paths.len() {
        bail!("addresses and files do not go together; give each kind to a command of its own");
    }
    addresses.into_iter().map(|text| Address::parse(text).map_err(|why| anyhow!(why))).collect()
}

/// Runs `fetch` with the source for an address, under a spinner.
pub(crate) fn with_source<T>(
    settings: &Settings,
    (address, api_url): (&Address, Option<&str>),
    purpose: Purpose,
    fetch: impl FnOnce(&Source, &Address, &FetchOptions<'_>, &Rules) -> whyred_service::Result<T>,
) -> Result<T> {
    let source = settings.source_for(address, api_url)?;
    let progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(100));
    let options = FetchOptions {
        purpose,
        safeguards: &settings.safeguards(std::env::temp_dir())?,
        cache: settings.log_cache(),
        own_job: settings.own_job(address.provider),
        on_progress: &|message| progress.set_message(sanitized(message).into_owned()),
    };
    Ok(fetch(&source, address, &options, &settings.rules()?).map_err(whyred_server::Problem::from)?)
}
