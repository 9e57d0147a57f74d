//! Writes and restores backups. A backup holds the catalogue, the segment files and a manifest of their checksums, but
//! no indexes.
//!
//! It is sent as a tar archive whose last member is the manifest, so a truncated archive is never taken for a complete
//! one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use whyred_model::Digest;
use whyred_store::{Result, SegmentId, StoreError};

use crate::catalogue::sqlite::{self, FILE_NAME, FORMAT_VERSION, KNOWN_FORMATS, Sql};
use crate::files::{remove_folder, sync_folder};
use crate::segments::{COPY, FOLDER_NAME, TEXT, file_name, ids_on_disk};
use crate::store::EmbeddedBackend;

pub(crate) const MANIFEST: &str = "backup.json";
/// A data folder has this empty file from the start of a restore until its end.
const UNFINISHED_RESTORE: &str = "restore.unfinished";

/// The manifest of a backup.
#[derive(Debug, Serialize, Deserialize)]
pub struct Backup {
    format_version: u32,
    pub jobs: u64,
    /// The files that were missing or failed their checksums in the store itself.
    pub damaged: Vec<String>,
    files: BTreeMap<String, FileChecksum>,
}

/// The size and CRC-32 of one file of a backup.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct FileChecksum {
    size: u64,
    crc32: u32,
}

/// Computes the size and checksum of the bytes that are read through it.
struct ChecksumReader<R> {
    input: R,
    size: u64,
    hasher: crc32fast::Hasher,
}

impl Backup {
    /// Returns the total size of the backup's files in bytes.
    pub fn size(&self) -> u64 {
        self.files.values().map(|sum| sum.size).sum()
    }

    /// Reads the manifest of the backup in `folder`, and checks every file against it.
    fn read_and_verify(folder: &Path) -> Result<Self> {
        let text = fs::read(folder.join(MANIFEST));
        let text =
            text.map_err(|error| StoreError::Failed(format!("it is no finished backup: {MANIFEST}: {error}")))?;
        let unreadable = |error| StoreError::Damaged(format!("{MANIFEST}: {error}"));
        let version =
            serde_json::from_slice::<serde_json::Value>(&text).map_err(unreadable)?["format_version"].as_u64();
        if let Some(version) = version
            && !u32::try_from(version).is_ok_and(|version| KNOWN_FORMATS.contains(&version))
        {
            return Err(sqlite::other_format(version as u32));
        }
        let backup: Self = serde_json::from_slice(&text).map_err(unreadable)?;
        if !backup.files.contains_key(FILE_NAME) || !backup.files.keys().all(|name| is_backup_file(Path::new(name))) {
            return Err(StoreError::Damaged(format!("{MANIFEST} lists other files than a backup has")));
        }
        backup.files.keys().try_for_each(|name| backup.copy(folder, name, &mut io::sink()))?;
        Ok(backup)
    }

    /// Copies one file of the backup. Fails afterwards if the file did not match its checksum.
    fn copy(&self, folder: &Path, name: &str, to: &mut impl Write) -> Result<()> {
        let file = File::open(folder.join(name)).map_err(|error| StoreError::Damaged(format!("{name}: {error}")))?;
        let mut file = ChecksumReader::new(file);
        io::copy(&mut file, to)?;
        if file.sum() == self.files[name] {
            Ok(())
        } else {
            Err(StoreError::Damaged(format!("{name} fails its checksum")))
        }
    }
}

/// Writes a backup of the store as it is at one commit.
pub(crate) fn write_backup(store: &EmbeddedBackend, to: &mut dyn Write) -> Result<()> {
    let _keeps_the_segments = store.epoch.join();
    let id = store.segments.new_id();
    let copied = copy_catalogue(store, &store.segments.path(id, COPY));
    store.segments.remove(id);
    let (copy, jobs, segments) = copied?;
    let mut backup = Backup { format_version: FORMAT_VERSION, jobs, damaged: Vec::new(), files: BTreeMap::new() };
    let mut archive = tar::Builder::new(to);
    backup.files.insert(FILE_NAME.to_owned(), append(&mut archive, FILE_NAME, copy.metadata()?.len(), copy)?);
    for (id, checksum) in segments {
        let name = format!("{FOLDER_NAME}/{}", file_name(id, TEXT));
        let sum = match File::open(store.folder.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(file.and_then(|file| append(&mut archive, &name, file.metadata()?.len(), file))?),
        };
        if sum.is_none_or(|sum| sum.crc32 != checksum) {
            backup.damaged.push(name.clone());
        }
        if let Some(sum) = sum {
            backup.files.insert(name, sum);
        }
    }
    let manifest = serde_json::to_vec_pretty(&backup).map_err(io::Error::from)?;
    append(&mut archive, MANIFEST, manifest.len() as u64, &manifest[..])?;
    Ok(archive.finish()?)
}

/// Copies the catalogue to `path`. Returns the open copy, the number of its jobs, and its segment files with their checksums.
fn copy_catalogue(store: &EmbeddedBackend, path: &Path) -> sqlite::Result<(File, u64, BTreeMap<SegmentId, u32>)> {
    sqlite::connect(&store.folder)?.execute("VACUUM INTO CAST(? AS TEXT)", [path.as_os_str().as_encoded_bytes()])?;
    let copy = Connection::open(path)?;
    let jobs = copy.value::<i64>("SELECT count(*) FROM jobs", [])?.unwrap_or_default();
    let segments = copy.all("SELECT id, checksum FROM segments WHERE content IS NULL", [], |row| {
        Ok((row.get::<_, i64>(0)? as SegmentId, row.get(1)?))
    })?;
    Ok((File::open(path)?, jobs as u64, segments.into_iter().collect()))
}

/// Unpacks what [`whyred_store::Backend::back_up`] wrote into a new or empty folder, and verifies it.
pub fn receive_backup(archive: impl Read, folder: &Path) -> Result<Backup> {
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(StoreError::Failed("it is not empty; name a new folder".to_owned()));
    }
    fs::create_dir_all(folder.join(FOLDER_NAME))?;
    for member in tar::Archive::new(archive).entries()? {
        let mut member = member?;
        let name = member.path()?.into_owned();
        if !is_backup_file(&name) {
            return Err(StoreError::Failed(format!("a backup has no file {}", name.display())));
        }
        write_durably(&folder.join(name), |file| Ok(io::copy(&mut member, file).map(drop)?))?;
    }
    sync_folders(folder)?;
    Backup::read_and_verify(folder)
}

/// Makes `folder` the store that the backup in `from` holds. Nothing else may have `folder` open.
/// Until [`finish_restore`] is called, the restore can be run again.
pub fn restore(from: &Path, folder: &Path) -> Result<Backup> {
    let backup = Backup::read_and_verify(from)?;
    if !is_being_restored(folder) && (!ids_on_disk(folder)?.is_empty() || has_content(folder)?) {
        return Err(StoreError::Failed(format!(
            "{} already holds a store; move it away, or name another with --data",
            folder.display()
        )));
    }
    write_durably(&folder.join(UNFINISHED_RESTORE), |_| Ok(()))?;
    sync_folder(folder)?;
    for suffix in ["", "-wal", "-shm"] {
        _ = fs::remove_file(folder.join(format!("{FILE_NAME}{suffix}")));
    }
    // What an earlier try has left may come from another backup.
    remove_folder(&folder.join(crate::jobs::FOLDER_NAME))?;
    if folder.join(FOLDER_NAME).exists() {
        fs::read_dir(folder.join(FOLDER_NAME))?.try_for_each(|entry| {
            let path = entry?.path();
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
        })?;
    }
    fs::create_dir_all(folder.join(FOLDER_NAME))?;
    for name in backup.files.keys() {
        write_durably(&folder.join(name), |file| backup.copy(from, name, file))?;
    }
    sync_folders(folder)?;
    Ok(backup)
}

/// Returns a digest that identifies the backup in `folder`.
pub fn backup_checksum(folder: &Path) -> Result<Digest> {
    Ok(Digest::of_bytes(&fs::read(folder.join(MANIFEST))?))
}

/// Returns true if a restore into the folder has begun and not finished. Such a folder must not be used as a store.
pub fn is_being_restored(folder: &Path) -> bool {
    folder.join(UNFINISHED_RESTORE).exists()
}

/// Declares the restored store whole, so that it can be used and no later restore replaces it.
pub fn finish_restore(folder: &Path) -> Result<()> {
    if is_being_restored(folder) {
        fs::remove_file(folder.join(UNFINISHED_RESTORE))?;
    }
    Ok(sync_folder(folder)?)
}

/// Returns true if the folder's catalogue holds any data. Every command creates an empty store where there is none, and
/// a restore may replace that.
fn has_content(folder: &Path) -> sqlite::Result<bool> {
    let sql = "SELECT 1 FROM records UNION ALL SELECT 1 FROM saved_queries UNION ALL SELECT 1 FROM marks LIMIT 1";
    Ok(folder.join(FILE_NAME).exists() && sqlite::open_for_writing(folder, true)?.value::<i64>(sql, [])?.is_some())
}

/// Returns true if a backup may contain this path. No such path leads out of the backup's folder.
fn is_backup_file(name: &Path) -> bool {
    match name.components().collect::<Vec<_>>()[..] {
        [Component::Normal(file)] => file == FILE_NAME || file == MANIFEST,
        [Component::Normal(folder), Component::Normal(_)] => folder == FOLDER_NAME,
        _ => false,
    }
}

fn append(
    archive: &mut tar::Builder<&mut dyn Write>,
    name: &str,
    size: u64,
    content: impl Read,
) -> io::Result<FileChecksum> {
    let (mut header, mut content) = (tar::Header::new_gnu(), ChecksumReader::new(content.take(size)));
    header.set_size(size);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, &mut content)?;
    Ok(content.sum())
}

fn write_durably(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut file = File::create(path)?;
    fill(&mut file)?;
    Ok(file.sync_all()?)
}

fn sync_folders(folder: &Path) -> io::Result<()> {
    sync_folder(&folder.join(FOLDER_NAME)).and(sync_folder(folder))
}

impl<R> ChecksumReader<R> {
    fn new(input: R) -> Self {
        Self { input, size: 0, hasher: crc32fast::Hasher::new() }
    }

    fn sum(self) -> FileChecksum {
        FileChecksum { size: self.size, crc32: self.hasher.finalize() }
    }
}

impl<R: Read> Read for ChecksumReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.size += length as u64;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}
