//! Implements `whyred restore`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use whyred_service::Service;
use whyred_store::{Store, migration};

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, sanitized};
use crate::target::DataFolder;

/// A restore keeps this file in the data folder from just before it declares the store whole until it has reported that.
/// The file has the backup's checksum and the store's totals, which tell a second run that nothing has changed since.
const LAST_STEP_NOTE: &str = "restore.ending";

/// Copies a backup into the store, checks it and builds its indexes. It can be run again after an interruption.
pub(crate) fn restore(from: &Path, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    ensure!(settings.url.is_none(), "restore works on a data folder, not on a daemon; name one with --data");
    let path = settings.data_folder()?;
    let folder = DataFolder::own(&path, "name a new folder with --data")?;
    let note = path.join(LAST_STEP_NOTE);
    let store_name = settings.store_name()?;
    let note_for = |store: &Store| -> Result<String> {
        let snapshot = store.snapshot()?;
        Ok(format!("{} {} {:?}\n", whyred_index::backup_checksum(from)?, snapshot.last_arrival()?, snapshot.totals()?))
    };
    // If the earlier try got as far as its last step, the store is whole and may be in use, so nothing replaces it.
    let complete = fs::read_to_string(&note).ok().and_then(|noted| {
        let store = folder.complete_store(settings).ok()?;
        (note_for(&store).ok()? == noted).then_some(store)
    });
    let is_complete = complete.is_some();
    let store = complete.map_or_else(|| copy_in(from, &path, &folder, settings), Ok)?;
    let service = Service::new(store.clone(), settings.setup(path.clone())?);
    let mut checked = service.check()?;
    if !is_complete {
        if checked.damage.iter().all(|found| found.remedy == whyred_store::Remedy::Reindex) {
            // A backup has no indexes.
            service.reindex()?;
            checked.damage.clear();
        }
        fs::write(&note, note_for(&store)?)?;
        if settings.has_cluster() {
            migration::finish(&store)?;
        }
    }
    drop((service, store));
    whyred_index::finish_restore(&path)?;
    output.reply(&checked, || format!("Restored to {}\n{}", sanitized(&store_name), super::check::text(&checked)))?;
    fs::remove_file(note)?;
    Ok(if checked.damage.is_empty() { ExitStatus::Done } else { ExitStatus::Failed })
}

/// Copies the backup into the store, which still counts as unfinished afterwards. `path` is the path of `folder`.
fn copy_in(from: &Path, path: &Path, folder: &DataFolder, settings: &Settings) -> Result<Arc<Store>> {
    let error_context = || format!("cannot restore {}", from.display());
    Ok(match folder.cluster(settings)? {
        None => {
            whyred_index::restore(from, path).with_context(error_context)?;
            folder.embedded_even_if_unfinished(settings)?
        }
        Some(cluster) => {
            let scratch = tempfile::tempdir_in(path)?;
            whyred_index::restore(from, scratch.path()).with_context(error_context)?;
            let embedded = Store::new(whyred_index::EmbeddedBackend::open(scratch.path(), 0, 0)?);
            let source = format!("the backup {}", from.canonicalize()?.display());
            super::migrate::with_progress(&embedded, &cluster, &source)
                .with_context(|| format!("cannot restore {} to the cluster", from.display()))?;
            cluster
        }
    })
}
