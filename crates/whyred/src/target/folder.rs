//! Locks a data folder, or finds the daemon that has it open.
//!
//! Whoever works on the folder holds the lock on `lock`. A daemon also holds `daemon.lock`, which
//! vouches for the address in `daemon.url` and the token in `daemon.token`. The system frees both when a process dies.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use whyred_index::EmbeddedBackend;
use whyred_opensearch::ClusterBackend;
use whyred_service::Service;
use whyred_store::migration::{copy, unfinished_migration};
use whyred_store::{Backend, Store};

use crate::config::Settings;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SILENT_WAIT: Duration = Duration::from_secs(2);

/// The result of opening a data folder: this process has locked it, or a daemon has it and must be called.
pub(crate) enum FolderAccess {
    Own(DataFolder),
    Daemon { url: String, token: Option<String> },
}

/// A data folder that this process has locked. The lock is released on drop.
pub(crate) struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    /// Creates the folder if need be, and waits while another command has it.
    pub(crate) fn open(path: &Path) -> Result<FolderAccess> {
        Self::wait_for_lock(path).with_context(|| format!("cannot use the data folder {}", path.display()))
    }

    /// Locks the folder for a command that no daemon can do. Fails with `advice` if a daemon has the folder.
    pub(crate) fn own(path: &Path, advice: &str) -> Result<Self> {
        match Self::open(path)? {
            FolderAccess::Own(folder) => Ok(folder),
            FolderAccess::Daemon { url, .. } => bail!("the daemon at {url} has {} open; {advice}", path.display()),
        }
    }

    pub(crate) fn service(&self, settings: &Settings) -> Result<Service> {
        Ok(Service::new(self.complete_store(settings)?, settings.setup(self.path.clone())?))
    }

    /// Opens the cluster if the settings name one, and else the store in this folder. Fails if the store is only partly
    /// copied.
    pub(crate) fn complete_store(&self, settings: &Settings) -> Result<Arc<Store>> {
        let store = match self.cluster(settings)? {
            Some(cluster) => cluster,
            None => self.embedded(settings)?,
        };
        if let Some(source) = unfinished_migration(&store).ok().flatten() {
            bail!(
                "{} holds only part of {source}; run `whyred migrate` or `whyred restore` again to finish",
                settings.store_name()?
            );
        }
        Ok(store)
    }

    /// Opens the store in this folder. Fails if a restore into it was cut short.
    pub(crate) fn embedded(&self, settings: &Settings) -> Result<Arc<Store>> {
        let folder = self.path.display();
        ensure!(
            !whyred_index::is_being_restored(&self.path),
            "a restore to {folder} was cut short; run it again to finish"
        );
        self.embedded_even_if_unfinished(settings)
    }

    /// Opens the store in this folder even during a restore. Only the restore itself should call this.
    pub(crate) fn embedded_even_if_unfinished(&self, settings: &Settings) -> Result<Arc<Store>> {
        let store = EmbeddedBackend::open(
            &self.path,
            settings.search.cache_size.as_u64(),
            settings.storage.min_free_space.as_u64(),
        );
        let backend = store.with_context(|| format!("cannot use the data folder {}", self.path.display()))?;
        Ok(Arc::new(Store::new(backend)))
    }

    /// Opens the cluster that the settings name, if any. Its backups are staged in this folder.
    pub(crate) fn cluster(&self, settings: &Settings) -> Result<Option<Arc<Store>>> {
        let Some(cluster) = settings.cluster()? else { return Ok(None) };
        let scratch = self.path.clone();
        let cache_size = settings.search.cache_size.as_u64();
        let back_up = move |from: &dyn Backend, to: &mut dyn Write| {
            let folder = tempfile::tempdir_in(&scratch)?;
            let embedded = Store::new(EmbeddedBackend::open(folder.path(), cache_size, 0)?);
            copy(from, &embedded, &|_, _, _| {}).and_then(|()| embedded.back_up(to))
        };
        Ok(Some(Arc::new(Store::new(ClusterBackend::open(&cluster, cache_size, Box::new(back_up))?))))
    }

    /// Sends other commands to `url` for as long as the returned file is open.
    pub(crate) fn announce(&self, url: &str, token: &str) -> io::Result<File> {
        fs::write(self.path.join("daemon.url"), url)?;
        fs::write(self.path.join("daemon.token"), token)?;
        let lock = lock_file(&self.path.join("daemon.lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    fn wait_for_lock(path: &Path) -> io::Result<FolderAccess> {
        if path.is_file() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path)?;
        let lock = lock_file(&path.join("lock"))?;
        let mut notice_due_at = Some(Instant::now() + SILENT_WAIT);
        while is_held(lock.try_lock())? {
            if is_held(lock_file(&path.join("daemon.lock"))?.try_lock_shared())? {
                let [url, token] = ["daemon.url", "daemon.token"].map(|name| fs::read_to_string(path.join(name)));
                return Ok(FolderAccess::Daemon { url: url?, token: token.ok() });
            }
            if notice_due_at.take_if(|time| *time <= Instant::now()).is_some() {
                _ = writeln!(io::stderr(), "waiting for another whyred command to finish with {}", path.display());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(FolderAccess::Own(Self { path: path.to_owned(), _lock: lock }))
    }
}

fn lock_file(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).read(true).write(true).open(path)
}

/// Returns true if an attempt to lock failed because another process holds the lock.
fn is_held(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
