//! Lists and opens the files in a tar, as they would be after unpacking it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};

use bytesize::ByteSize;
use tar::{Archive, Entry, EntryType};
use tempfile::SpooledTempFile;

use super::layout::split_path;
use super::members::Members;
use crate::error::ReadError;

/// A tar is made of blocks of this size, and ends with blocks of zeros.
const BLOCK_BYTES: u64 = 512;
/// The library holds the long name and the attributes of an entry in memory, so they need a limit.
const MAX_HEADER_BYTES: u64 = 16 << 20;
/// The most memory that the list of a tar's files may take.
const MAX_LISTING_BYTES: usize = 128 << 20;
/// A longer chain of symbolic links is taken for a loop.
const MAX_LINK_HOPS: usize = 8;

/// `Tar` gives access to the files of a tar that has been copied to seekable storage.
pub(crate) struct Tar {
    bytes: SpooledTempFile,
    files: Vec<(String, Member)>,
}

/// `Member` says where the content of one path is.
#[derive(Clone)]
enum Member {
    File(Extent),
    /// A link to another file of the tar, which is stored in this extent.
    Link(Extent),
    /// A link to this path, at which no file has been found.
    UnresolvedLink(String),
    /// A file that is stored without its holes, and so not in one extent.
    Sparse,
}

/// An extent is a range of the tar's bytes.
#[derive(Clone, Copy)]
struct Extent {
    offset: u64,
    size: u64,
}

impl Tar {
    /// Reads all headers. Fails if the tar is damaged or lacks its end.
    pub(crate) fn open(mut bytes: SpooledTempFile) -> Result<Self, ReadError> {
        let members = list(&mut bytes).map_err(|error| match ReadError::from(error) {
            ReadError::Unreadable(why) => ReadError::Unreadable(format!("the tar is truncated or damaged ({why})")),
            system_error => system_error,
        })?;
        let files = members.iter().filter(|(path, _)| !is_bookkeeping(path));
        let files = files.map(|(path, member)| (path.clone(), follow_links(member, &members))).collect();
        Ok(Self { bytes, files })
    }

    /// Returns the total size of the files that links repeat. Only by these does a tar unpack to more than its size.
    pub(crate) fn linked_size(&self) -> u64 {
        let size = |(_, member): &(String, Member)| match member {
            Member::Link(extent) => extent.size,
            Member::File(_) | Member::UnresolvedLink(_) | Member::Sparse => 0,
        };
        self.files.iter().map(size).fold(0, u64::saturating_add)
    }
}

impl Members for Tar {
    fn paths(&self) -> Vec<String> {
        self.files.iter().map(|(path, _)| path.clone()).collect()
    }

    fn open(&mut self, index: usize) -> Result<Box<dyn Read + '_>, ReadError> {
        match self.files[index].1 {
            Member::File(extent) | Member::Link(extent) => {
                self.bytes.seek(SeekFrom::Start(extent.offset))?;
                Ok(Box::new((&mut self.bytes).take(extent.size)))
            }
            Member::UnresolvedLink(_) => Err(ReadError::NoLog("it is a link to no file of the tar".to_owned())),
            Member::Sparse => Err(ReadError::Unreadable("it is a sparse file; unpack the tar first".to_owned())),
        }
    }
}

/// Lists the files and links by their paths. A later entry replaces an earlier one of the same path.
fn list(bytes: &mut SpooledTempFile) -> io::Result<BTreeMap<String, Member>> {
    let tar_size = bytes.seek(SeekFrom::End(0))?;
    bytes.rewind()?;
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(HeaderReader { bytes, allowance: &allowance });
    // Tars that were joined by `cat` have zeros between them.
    archive.set_ignore_zeros(true);
    let mut members = BTreeMap::new();
    let mut listing_bytes = 0;
    for entry in archive.entries_with_seek()? {
        let mut entry = entry?;
        allowance.set(MAX_HEADER_BYTES);
        let path = normalized(&String::from_utf8_lossy(&entry.path_bytes()));
        let stored_size = if is_sparse(&mut entry)? { entry.header().entry_size()? } else { entry.size() };
        if entry.raw_file_position().saturating_add(stored_size).saturating_add(BLOCK_BYTES) > tar_size {
            return Err(io::Error::other(format!("it breaks off at `{path}`")));
        }
        listing_bytes += size_of::<(String, Member)>() + path.len() + entry.link_name_bytes().map_or(0, |to| to.len());
        if listing_bytes > MAX_LISTING_BYTES {
            let limit = ByteSize(MAX_LISTING_BYTES as u64);
            return Err(io::Error::other(format!("the list of its files is larger than {limit}")));
        }
        if let Some(member) = member_of(&mut entry, &path, &members)? {
            members.insert(path, member);
        }
    }
    Ok(members)
}

/// Describes the entry at `path`. Returns `None` for what has no content, such as a folder or a device.
fn member_of(
    entry: &mut Entry<'_, impl Read>,
    path: &str,
    earlier: &BTreeMap<String, Member>,
) -> io::Result<Option<Member>> {
    if is_sparse(entry)? {
        return Ok(Some(Member::Sparse));
    }
    let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
    Ok(match entry.header().entry_type() {
        EntryType::Regular | EntryType::Continuous => {
            Some(Member::File(Extent { offset: entry.raw_file_position(), size: entry.size() }))
        }
        // A hard link names an earlier entry, which a later one may yet replace.
        EntryType::Link => Some(follow_links(&Member::UnresolvedLink(normalized(&target)), earlier)),
        EntryType::Symlink if target.starts_with('/') => Some(Member::UnresolvedLink(target)),
        EntryType::Symlink => Some(Member::UnresolvedLink(normalized(&format!("{}/{target}", split_path(path).0)))),
        _ => None,
    })
}

/// Returns true for a sparse file in GNU's own form, or in the one that uses pax attributes.
fn is_sparse(entry: &mut Entry<'_, impl Read>) -> io::Result<bool> {
    let kind = entry.header().entry_type();
    if !kind.is_file() {
        return Ok(kind.is_gnu_sparse());
    }
    let mut attributes = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(attributes.any(|attribute| attribute.key_bytes().starts_with(b"GNU.sparse.")))
}

/// Resolves a link to the file that it leads to. Any other member, and a link that leads nowhere, stays as it is.
fn follow_links(member: &Member, members: &BTreeMap<String, Member>) -> Member {
    let Member::UnresolvedLink(first_target) = member else { return member.clone() };
    let mut target = first_target;
    for _ in 0..MAX_LINK_HOPS {
        match members.get(target) {
            Some(Member::File(extent) | Member::Link(extent)) => return Member::Link(*extent),
            Some(Member::Sparse) => return Member::Sparse,
            Some(Member::UnresolvedLink(next)) => target = next,
            None => break,
        }
    }
    member.clone()
}

/// Removes the empty parts, `.` and `..` from a path, so that `./logs//a.log` is `logs/a.log`.
fn normalized(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|&last| last != "..") => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

/// Returns true for git's files, and for the `._NAME` in which the tar of macOS keeps the attributes of `NAME`.
fn is_bookkeeping(path: &str) -> bool {
    split_path(path).1.starts_with("._") || path.split('/').any(|part| part == ".git")
}

/// `HeaderReader` wraps a tar while it is listed, and fails once more than its allowance has been read.
struct HeaderReader<'a> {
    bytes: &'a mut SpooledTempFile,
    allowance: &'a Cell<u64>,
}

impl Read for HeaderReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        let too_large = || io::Error::other(format!("a header is larger than {}", ByteSize(MAX_HEADER_BYTES)));
        self.allowance.set(self.allowance.get().checked_sub(length as u64).ok_or_else(too_large)?);
        Ok(length)
    }
}

impl Seek for HeaderReader<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(position)
    }
}
