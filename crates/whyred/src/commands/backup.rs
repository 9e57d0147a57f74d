//! `whyred backup` and `whyred restore`

use std::fs;
use std::io::{self, PipeWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use whyred_server::Service;
use whyred_store::{Backend, migration};

use crate::Ending;
use crate::config::Settings;
use crate::render::{Output, count, harmless, size};
use crate::target::{self, DataFolder};

/// A restore keeps this file in the data folder from just before it declares the store whole until it has reported that.
/// The file has the backup's checksum and the store's generation, which tell a second run that nothing has changed since.
const LAST_STEP_NOTE: &str = "restore.ending";

/// Notes whether its reader gave up first.
struct Watched {
    pipe: Option<PipeWriter>,
    is_broken: bool,
}

impl Write for Watched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pipe.as_ref().map_or(Ok(0), |mut pipe| pipe.write(bytes)).inspect_err(|_| self.is_broken = true)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn backup(folder: &Path, settings: &Settings, output: &Output) -> Result<Ending> {
    let (target, (reader, pipe)) = (target::connect_to_existing(settings)?, io::pipe()?);
    let mut writer = Watched { pipe: Some(pipe), is_broken: false };
    let (sent, received) = std::thread::scope(|scope| {
        let receiving = scope.spawn(|| whyred_index::receive_backup(reader, folder));
        let sent = target.back_up(&mut writer);
        writer.pipe = None;
        (sent, receiving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    // When either side fails, so does the other, but only the first knows why.
    let backup = match sent {
        Err(error) if !writer.is_broken => Err(error),
        _ => received.map_err(|error| anyhow!(error)),
    };
    let backup = backup.with_context(|| format!("cannot back up to {}", folder.display()))?;
    let text = || {
        format!(
            "Backed up {} to {} ({})\n",
            count(backup.jobs, "job"),
            harmless(&folder.to_string_lossy()),
            size(backup.size())
        )
    };
    output.reply(&json!({"jobs": backup.jobs, "bytes": backup.size(), "damaged": backup.damaged}), text)?;
    backup.damaged.iter().for_each(|file| {
        output.error(&format!("{file} is damaged in the store, and so in the backup; run `whyred check`"))
    });
    Ok(if backup.damaged.is_empty() { Ending::Done } else { Ending::Faulty })
}

pub(crate) fn restore(from: &Path, settings: &Settings, output: &Output) -> Result<Ending> {
    ensure!(settings.url.is_none(), "restore works on a data folder, not on a daemon; name one with --data");
    let path = settings.data_folder()?;
    let folder = DataFolder::own(&path, "name a new folder with --data")?;
    let (note, store) = (path.join(LAST_STEP_NOTE), settings.store_name()?);
    let note_for = |backend: &dyn Backend| -> Result<String> {
        Ok(format!("{} {}\n", whyred_index::backup_checksum(from)?, backend.snapshot()?.generation()))
    };
    // If the earlier try got as far as its last step, the store is whole and may be in use, so nothing replaces it.
    let whole = fs::read_to_string(&note).ok().and_then(|noted| {
        let backend = folder.whole_store(settings).ok()?;
        (note_for(&*backend).ok()? == noted).then_some(backend)
    });
    let is_whole = whole.is_some();
    let backend = whole.map_or_else(|| copy_in(from, &path, &folder, settings), Ok)?;
    let service = Service::new(backend.clone(), settings.setup(path.clone())?);
    let mut checked = service.check()?;
    if !is_whole {
        if checked.damage.iter().all(|found| found.remedy == whyred_store::Remedy::Reindex) {
            // A backup has no indexes.
            service.reindex()?;
            checked.damage.clear();
        }
        fs::write(&note, note_for(&*backend)?)?;
        if settings.has_cluster() {
            migration::finish(&*backend)?;
        }
    }
    drop((service, backend));
    whyred_index::finish_restore(&path)?;
    output.reply(&checked, || format!("Restored to {}\n{}", harmless(&store), super::check::text(&checked)))?;
    fs::remove_file(note)?;
    Ok(if checked.damage.is_empty() { Ending::Done } else { Ending::Faulty })
}

/// Copies the backup into the store, which stays marked as unfinished. `path` is that of `folder`.
fn copy_in(from: &Path, path: &Path, folder: &DataFolder, settings: &Settings) -> Result<Arc<dyn Backend>> {
    let complaint = || format!("cannot restore {}", from.display());
    Ok(match folder.cluster(settings)? {
        None => {
            whyred_index::restore(from, path).with_context(complaint)?;
            folder.embedded_even_if_unfinished(settings)?
        }
        Some(cluster) => {
            let scratch = tempfile::tempdir_in(path)?;
            whyred_index::restore(from, scratch.path()).with_context(complaint)?;
            let embedded = whyred_index::EmbeddedStore::open(scratch.path(), 0, 0)?;
            let source = format!("the backup {}", from.canonicalize()?.display());
            super::migrate::with_progress(&embedded, &*cluster, &source)
                .with_context(|| format!("cannot restore {} to the cluster", from.display()))?;
            cluster
        }
    })
}
