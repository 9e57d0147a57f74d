//! Records how far a file has been read, and recognises whether a file is still the same one.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use whyred_model::Digest;

const SAMPLE_BYTES: u64 = 1024;

/// The metadata that changes when a file does.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FileState {
    pub(super) inode: Option<u64>,
    pub(super) size: u64,
    pub(super) modified: SystemTime,
}

/// The checkpoint of one watched file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    /// The stream that the file goes to. It is None for a file that is read whole, such as an archive.
    pub(super) stream: Option<String>,
    pub(super) state: FileState,
    pub(super) offset: u64,
    /// The digests of the first and of the last bytes that were read.
    samples: [Digest; 2],
}

impl FileState {
    pub(super) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = Some(std::os::unix::fs::MetadataExt::ino(metadata));
        #[cfg(not(unix))]
        let inode = None;
        let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH);
        Self { inode, size: metadata.len(), modified }
    }
}

impl Position {
    pub(super) fn new(stream: Option<String>, file: &mut File, state: FileState, offset: u64) -> io::Result<Self> {
        Ok(Self { stream, state, offset, samples: samples(file, offset)? })
    }

    /// Returns true if the file still holds the bytes that were read, judged by the samples.
    pub(super) fn matches(&self, file: &mut File) -> io::Result<bool> {
        Ok(samples(file, self.offset)? == self.samples)
    }

    /// Returns true if the file starts with the bytes that were read. A copy may lack the original's last lines.
    pub(super) fn starts_like(&self, path: &Path) -> bool {
        File::open(path)
            .and_then(|mut file| samples(&mut file, self.offset))
            .is_ok_and(|[first, _]| first == self.samples[0])
    }
}

pub(super) fn read_at(file: &mut File, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn samples(file: &mut File, offset: u64) -> io::Result<[Digest; 2]> {
    let length = offset.min(SAMPLE_BYTES);
    Ok([read_at(file, 0, length)?, read_at(file, offset - length, length)?].map(|bytes| Digest::of_bytes(&bytes)))
}

/// Returns the offset after a file's leading zeros. A program that goes on writing to a truncated file leaves those.
pub(super) fn end_of_hole(file: &mut File) -> io::Result<u64> {
    file.rewind()?;
    Ok(io::BufReader::new(file).bytes().take_while(|byte| matches!(byte, Ok(0))).count() as u64)
}

/// The files of a watched folder, by their path below it.
pub(super) type Files = BTreeMap<String, (PathBuf, FileState)>;

/// The position in each file, by its path below the watched folder.
pub(super) type Positions = BTreeMap<String, Position>;
