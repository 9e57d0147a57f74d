//! Keeps fetched logs on disk, so that explaining a run again downloads nothing. The log of a job that has ended never
//! changes.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use whyred_model::Digest;

/// A log that its owner has deleted from the CI system should not live on here for long.
const MAX_AGE: Duration = Duration::from_hours(7 * 24);

/// A folder of logs whose secrets are masked. It is only an aid, so a failure to read or write it is no error. Several
/// processes can use it at once.
pub struct LogCache {
    pub folder: PathBuf,
    pub max_bytes: u64,
}

impl LogCache {
    pub(super) fn get(&self, key: Digest) -> Option<File> {
        File::open(self.folder.join(key.to_string())).ok()
    }

    /// Adds a log, unless it alone exceeds the limit. A file appears under its name only once it is whole and durable.
    pub(super) fn put(&self, key: Digest, log: &mut (impl Read + Seek)) {
        let mut write = || {
            if log.seek(io::SeekFrom::End(0))? > self.max_bytes {
                return Ok(());
            }
            log.rewind()?;
            fs::create_dir_all(&self.folder)?;
            let mut file = NamedTempFile::new_in(&self.folder)?;
            io::copy(log, &mut file)?;
            file.as_file().sync_data()?;
            file.persist(self.folder.join(key.to_string())).map(drop).map_err(io::Error::from)
        };
        if let Err(error) = write() {
            tracing::debug!(%error, "cannot cache a log");
        }
    }

    /// Removes the logs that are too old, and then the oldest until the rest fit the limit.
    pub(super) fn trim(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let with_time = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files = Vec::from_iter(entries.filter_map(with_time));
        files.sort_unstable();
        let mut kept_bytes = 0;
        for (written, size, path) in files.into_iter().rev() {
            kept_bytes += size;
            let age = SystemTime::now().duration_since(written).unwrap_or_default();
            if kept_bytes > self.max_bytes || age > MAX_AGE {
                _ = fs::remove_file(path);
            }
        }
    }
}
