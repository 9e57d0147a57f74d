//! Takes turns on a data folder, and finds the daemon that has it open.
//!
//! Whoever works on the folder holds the lock on `lock`. A daemon also holds `daemon.lock`, which
//! vouches for the address in `daemon.url` and the token in `daemon.token`. The system frees both when a process dies.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use whyred_index::EmbeddedStore;
use whyred_opensearch::ClusterStore;
use whyred_server::Service;
use whyred_store::Backend;
use whyred_store::migration::{copy, unfinished_migration};

use crate::config::Settings;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SILENT_WAIT: Duration = Duration::from_secs(2);

pub(crate) enum Access {
    Own(DataFolder),
    Daemon { url: String, token: Option<String> },
}

pub(crate) struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    /// Creates the folder if need be, and waits while another command has it.
    pub(crate) fn open(path: &Path) -> Result<Access> {
        Self::wait_for_turn(path).with_context(|| format!("cannot use the data folder {}", path.display()))
    }

    /// For a command that no daemon can do.
    pub(crate) fn own(path: &Path, advice: &str) -> Result<Self> {
        match Self::open(path)? {
            Access::Own(folder) => Ok(folder),
            Access::Daemon { url, .. } => bail!("the daemon at {url} has {} open; {advice}", path.display()),
        }
    }

    pub(crate) fn service(&self, settings: &Settings) -> Result<Service> {
        Ok(Service::new(self.whole_store(settings)?, settings.setup(self.path.clone())?))
    }

    /// The cluster if the settings name one, and else the store in this folder. It refuses a store that is only partly copied.
    pub(crate) fn whole_store(&self, settings: &Settings) -> Result<Arc<dyn Backend>> {
        let backend = match self.cluster(settings)? {
            Some(cluster) => cluster,
            None => self.embedded(settings)?,
        };
        if let Some(source) = unfinished_migration(&*backend).ok().flatten() {
            bail!(
                "{} holds only part of {source}; run `whyred migrate` or `whyred restore` again to finish",
                settings.store_name()?
            );
        }
        Ok(backend)
    }

    pub(crate) fn embedded(&self, settings: &Settings) -> Result<Arc<dyn Backend>> {
        let folder = self.path.display();
        ensure!(
            !whyred_index::is_being_restored(&self.path),
            "a restore to {folder} was cut short; run it again to finish"
        );
        self.embedded_even_if_unfinished(settings)
    }

    /// For the restore itself.
    pub(crate) fn embedded_even_if_unfinished(&self, settings: &Settings) -> Result<Arc<dyn Backend>> {
        let store = EmbeddedStore::open(
            &self.path,
            settings.search.cache_size.as_u64(),
            settings.storage.min_free_space.as_u64(),
        );
        Ok(Arc::new(store.with_context(|| format!("cannot use the data folder {}", self.path.display()))?))
    }

    pub(crate) fn cluster(&self, settings: &Settings) -> Result<Option<Arc<dyn Backend>>> {
        let Some(cluster) = settings.cluster()? else { return Ok(None) };
        let (scratch, cache_size) = (self.path.clone(), settings.search.cache_size.as_u64());
        let back_up = move |from: &dyn Backend, to: &mut dyn Write| {
            let folder = tempfile::tempdir_in(&scratch)?;
            let embedded = EmbeddedStore::open(folder.path(), cache_size, 0)?;
            copy(from, &embedded, &|_, _, _| {}).and_then(|()| embedded.back_up(to))
        };
        Ok(Some(Arc::new(ClusterStore::open(&cluster, cache_size, Box::new(back_up))?)))
    }

    /// Sends other commands to `url` for as long as the returned file is open.
    pub(crate) fn announce(&self, url: &str, token: &str) -> io::Result<File> {
        fs::write(self.path.join("daemon.url"), url)?;
        fs::write(self.path.join("daemon.token"), token)?;
        let lock = lock_file(&self.path.join("daemon.lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    fn wait_for_turn(path: &Path) -> io::Result<Access> {
        if path.is_file() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path)?;
        let lock = lock_file(&path.join("lock"))?;
        let mut time_to_tell = Some(Instant::now() + SILENT_WAIT);
        while is_held(lock.try_lock())? {
            if is_held(lock_file(&path.join("daemon.lock"))?.try_lock_shared())? {
                let [url, token] = ["daemon.url", "daemon.token"].map(|name| fs::read_to_string(path.join(name)));
                return Ok(Access::Daemon { url: url?, token: token.ok() });
            }
            if time_to_tell.take_if(|time| *time <= Instant::now()).is_some() {
                _ = writeln!(io::stderr(), "waiting for another whyred command to finish with {}", path.display());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(Access::Own(Self { path: path.to_owned(), _lock: lock }))
    }
}

fn lock_file(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).read(true).write(true).open(path)
}

fn is_held(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
