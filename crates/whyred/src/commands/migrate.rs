//! Implements `whyred migrate`.

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use whyred_store::migration::{self, Migrated};
use whyred_store::{JobQuery, Store};

use crate::args::Destination;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, count, sanitized, size};
use crate::target::DataFolder;

pub(crate) fn migrate(to: Destination, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    ensure!(settings.url.is_none(), "migrate works on a data folder, not on a daemon; name one with --data");
    ensure!(
        settings.has_cluster(),
        "there is no cluster to migrate with; name a config that has [cluster] with --config"
    );
    let path = settings.data_folder()?;
    ensure!(to == Destination::Folder || path.join("catalogue.db").exists(), "there is no store in {}", path.display());
    let folder = DataFolder::own(&path, "stop it first")?;
    let mut stores = [
        (folder.cluster(settings)?.context("there is no cluster")?, settings.store_name()?),
        (folder.embedded(settings)?, format!("the data folder {}", path.canonicalize()?.display())),
    ];
    if to == Destination::Cluster {
        stores.reverse();
    }
    let [(from, source), (to, target)] = stores;
    ensure!(migration::unfinished_migration(&from)?.is_none(), "{source} is itself only part of a store");
    let migrated = with_progress(&from, &to, &source).with_context(|| format!("cannot migrate to {target}"))?;
    migration::finish(&to)?;
    let text = || {
        format!(
            "Copied {} ({}) and {} to {}, and verified them\n",
            count(migrated.jobs, "job"),
            size(migrated.log_bytes),
            count(migrated.saved_queries, "saved query"),
            sanitized(&target)
        )
    };
    output.reply(&migrated, text).map(|()| ExitStatus::Done)
}

/// The store after `migrate --upgrade`.
#[derive(Serialize)]
struct Upgraded {
    format_version: u32,
    jobs: u64,
}

/// Brings the store to the current format, which opening it does.
pub(crate) fn upgrade(settings: &Settings, output: &Output) -> Result<ExitStatus> {
    ensure!(settings.url.is_none(), "migrate works on a data folder, not on a daemon; name one with --data");
    let folder = DataFolder::own(&settings.data_folder()?, "the store already has the current format")?;
    let store = folder.complete_store(settings)?;
    let upgraded =
        Upgraded { format_version: store.usage()?.format_version, jobs: store.snapshot()?.count(&JobQuery::ALL)? };
    let name = sanitized(&settings.store_name()?).to_string();
    let text = || format!("Found {} of format {} in {name}\n", count(upgraded.jobs, "job"), upgraded.format_version);
    output.reply(&upgraded, text).map(|()| ExitStatus::Done)
}

/// Copies one store into another under a progress bar. `source` describes `from` in messages.
pub(super) fn with_progress(from: &Store, to: &Store, source: &str) -> Result<Migrated> {
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos} of {human_len} jobs")?;
    let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let show = |doing: &'static str, done, all| {
        bar.set_message(doing);
        bar.set_length(all);
        bar.set_position(done);
    };
    Ok(migration::migrate(from, to, source, &show)?)
}
