//! A backup: the catalogue and the segment files, without indexes, and a list of their checksums.
//!
//! It travels as a tar whose last member is that list, so one that breaks off is never taken for whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use whyred_model::Digest;
use whyred_store::{Result, SegmentId, StoreError};

use crate::EmbeddedStore;
use crate::catalogue::{self, FILE_NAME, FORMAT_VERSION, Fault, KNOWN_FORMATS, Sql};
use crate::segments::{COPY, FOLDER_NAME, TEXT, file_name, ids_on_disk, sync_folder};

pub(crate) const MANIFEST: &str = "backup.json";
/// A data folder has this empty file from the start of a restore until its end.
const UNFINISHED_RESTORE: &str = "restore.unfinished";

#[derive(Debug, Serialize, Deserialize)]
pub struct Backup {
    format_version: u32,
    pub jobs: u64,
    /// The files that were missing or failed their checksums in the store itself.
    pub damaged: Vec<String>,
    files: BTreeMap<String, Sum>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Sum {
    size: u64,
    crc32: u32,
}

struct Summing<R>(R, u64, crc32fast::Hasher);

impl Backup {
    pub fn size(&self) -> u64 {
        self.files.values().map(|sum| sum.size).sum()
    }

    /// Checks every file of the backup in `folder`.
    fn verified(folder: &Path) -> Result<Self> {
        let text = fs::read(folder.join(MANIFEST));
        let text =
            text.map_err(|error| StoreError::Failed(format!("it is no finished backup: {MANIFEST}: {error}")))?;
        let unreadable = |error| StoreError::Damaged(format!("{MANIFEST}: {error}"));
        let version =
            serde_json::from_slice::<serde_json::Value>(&text).map_err(unreadable)?["format_version"].as_u64();
        if let Some(version) =
            version.filter(|&version| !u32::try_from(version).is_ok_and(|version| KNOWN_FORMATS.contains(&version)))
        {
            return Err(catalogue::other_format(version as u32));
        }
        let backup: Self = serde_json::from_slice(&text).map_err(unreadable)?;
        if !backup.files.contains_key(FILE_NAME) || !backup.files.keys().all(|name| is_own_name(Path::new(name))) {
            return Err(StoreError::Damaged(format!("{MANIFEST} lists other files than a backup has")));
        }
        backup.files.keys().try_for_each(|name| backup.copy(folder, name, &mut io::sink()))?;
        Ok(backup)
    }

    fn copy(&self, folder: &Path, name: &str, to: &mut impl Write) -> Result<()> {
        let file = File::open(folder.join(name)).map_err(|error| StoreError::Damaged(format!("{name}: {error}")))?;
        let mut file = Summing::new(file);
        io::copy(&mut file, to)?;
        if file.sum() == self.files[name] {
            Ok(())
        } else {
            Err(StoreError::Damaged(format!("{name} fails its checksum")))
        }
    }
}

impl EmbeddedStore {
    pub(crate) fn write_backup(&self, to: &mut dyn Write) -> Result<()> {
        // It keeps the files of the segments that the copy names.
        let _epoch = self.epoch.lock().clone();
        let id = self.segments.new_id();
        let copied = self.copy_catalogue(&self.segments.path(id, COPY));
        self.segments.remove(id);
        let (copy, jobs, segments) = copied?;
        let mut backup = Backup { format_version: FORMAT_VERSION, jobs, damaged: Vec::new(), files: BTreeMap::new() };
        let mut archive = tar::Builder::new(to);
        backup.files.insert(FILE_NAME.to_owned(), append(&mut archive, FILE_NAME, copy.metadata()?.len(), copy)?);
        for (id, checksum) in segments {
            let name = format!("{FOLDER_NAME}/{}", file_name(id, TEXT));
            let sum = match File::open(self.folder.join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                file => Some(file.and_then(|file| append(&mut archive, &name, file.metadata()?.len(), file))?),
            };
            backup.damaged.extend(sum.is_none_or(|sum| sum.crc32 != checksum).then(|| name.clone()));
            backup.files.extend(sum.map(|sum| (name, sum)));
        }
        let manifest = serde_json::to_vec_pretty(&backup).map_err(io::Error::from)?;
        append(&mut archive, MANIFEST, manifest.len() as u64, &manifest[..])?;
        Ok(archive.finish()?)
    }

    /// The open copy, the number of its jobs, and its segment files with their checksums.
    fn copy_catalogue(&self, path: &Path) -> catalogue::Result<(File, u64, BTreeMap<SegmentId, u32>)> {
        catalogue::connect(&self.folder)?
            .execute("VACUUM INTO CAST(? AS TEXT)", [path.as_os_str().as_encoded_bytes()])?;
        let copy = Connection::open(path)?;
        let jobs = copy.value::<i64>("SELECT count(*) FROM jobs", [])?.unwrap_or_default();
        let segments = copy.all("SELECT id, checksum FROM segments WHERE content IS NULL", [], |row| {
            Ok((row.get::<_, i64>(0)? as SegmentId, row.get(1)?))
        })?;
        Ok((File::open(path)?, jobs as u64, segments.into_iter().collect()))
    }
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
        if !is_own_name(&name) {
            return Err(StoreError::Failed(format!("a backup has no file {}", name.display())));
        }
        write_durably(&folder.join(name), |file| Ok(io::copy(&mut member, file).map(drop)?))?;
    }
    sync_folders(folder)?;
    Backup::verified(folder)
}

/// Makes `folder` the store that the backup in `from` holds. Nothing else may have `folder` open.
/// Until [`finish_restore`] is called, the restore can be run again.
pub fn restore(from: &Path, folder: &Path) -> Result<Backup> {
    let backup = Backup::verified(from)?;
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

/// A checksum that tells the backup in `folder` from others.
pub fn backup_checksum(folder: &Path) -> Result<Digest> {
    Ok(Digest::of_bytes(&fs::read(folder.join(MANIFEST))?))
}

/// Whether a restore into the folder has begun and not finished. Such a folder must not be used as a store.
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

/// Any command starts a store where there is none, and such an empty one may be replaced.
fn has_content(folder: &Path) -> std::result::Result<bool, Fault> {
    let sql = "SELECT 1 FROM records UNION ALL SELECT 1 FROM saved_queries UNION ALL SELECT 1 FROM marks LIMIT 1";
    Ok(folder.join(FILE_NAME).exists() && catalogue::open_for_writing(folder, true)?.value::<i64>(sql, [])?.is_some())
}

fn is_own_name(name: &Path) -> bool {
    match name.components().collect::<Vec<_>>()[..] {
        [Component::Normal(file)] => file == FILE_NAME || file == MANIFEST,
        [Component::Normal(folder), Component::Normal(_)] => folder == FOLDER_NAME,
        _ => false,
    }
}

fn append(archive: &mut tar::Builder<&mut dyn Write>, name: &str, size: u64, content: impl Read) -> io::Result<Sum> {
    let (mut header, mut content) = (tar::Header::new_gnu(), Summing::new(content.take(size)));
    header.set_size(size);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, &mut content).map(|()| content.sum())
}

fn write_durably(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut file = File::create(path)?;
    fill(&mut file)?;
    Ok(file.sync_all()?)
}

fn sync_folders(folder: &Path) -> io::Result<()> {
    sync_folder(&folder.join(FOLDER_NAME)).and(sync_folder(folder))
}

impl<R> Summing<R> {
    fn new(input: R) -> Self {
        Self(input, 0, crc32fast::Hasher::new())
    }

    fn sum(self) -> Sum {
        Sum { size: self.1, crc32: self.2.finalize() }
    }
}

impl<R: Read> Read for Summing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1 += length as u64;
        self.2.update(&buffer[..length]);
        Ok(length)
    }
}
