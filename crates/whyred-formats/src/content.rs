//! Removes the layers of compression around a file, and tells an archive from a text.

use std::io::{self, BufReader, Cursor, Read};

use bytesize::ByteSize;
use bzip2::read::MultiBzDecoder;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;

use crate::error::ReadError;
use crate::format::Format;
use crate::safeguards::{Metered, Safeguards, UnpackBudget, over_limit};
use crate::text::{Input, Text, read_head};

/// This many bytes decide how a file is packed. It is the size of a tar's header.
const MAGIC_BYTES: u64 = 512;
/// The most memory that an xz decoder may take. `xz -9` needs half of it, and zstd has the same limit by default.
const MAX_XZ_MEMORY_KIB: u32 = 128 << 10;

/// `Content` holds a file after all layers of compression around it have been removed.
pub(crate) enum Content<'a> {
    /// An archive, with the budget for unpacking its files.
    Archive(ArchiveKind, Input<'a>, UnpackBudget<'a>),
    /// A text, with its detected format.
    Text(Format, Text<'a>),
}

/// `ArchiveKind` names the formats that pack several files into one.
#[derive(Clone, Copy)]
pub(crate) enum ArchiveKind {
    Tar,
    Zip,
}

impl<'a> Content<'a> {
    /// Decompresses `bytes` as their magic bytes require, charging `budget`, and detects what is inside.
    pub(crate) fn open(mut bytes: Input<'a>, budget: &UnpackBudget<'a>) -> Result<Self, ReadError> {
        let magic = read_head(&mut bytes, MAGIC_BYTES)?;
        let whole = Cursor::new(magic.clone()).chain(bytes);
        let unpacked: Input<'a> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(Decompressor::new("gzip", MultiGzDecoder::new(whole))),
            // A zstd file starts with a data frame or a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(Decompressor::new("zstd", zstd::Decoder::new(whole)?))
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
                let allow_multiple_streams = true;
                let decoder = XzReader::new_mem_limit(BufReader::new(whole), allow_multiple_streams, MAX_XZ_MEMORY_KIB);
                Box::new(Decompressor::new("xz", XzDecoder(decoder)))
            }
            _ if is_bzip2(&magic) => Box::new(Decompressor::new("bzip2", MultiBzDecoder::new(whole))),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
                return Ok(Self::Archive(ArchiveKind::Zip, Box::new(whole), budget.nested()?));
            }
            _ if is_tar(&magic) => return Ok(Self::Archive(ArchiveKind::Tar, Box::new(whole), budget.nested()?)),
            _ => {
                let text = Text::open(Box::new(whole), budget.safeguards)?;
                return Ok(Self::Text(Format::detect(&text.head), text));
            }
        };
        let metered = Metered { inner: unpacked, budget: budget.clone() };
        Self::open(Box::new(metered), &budget.nested()?)
    }
}

/// Returns true for bzip2's header and the marker of a block or of the stream's end. The header alone could be text.
fn is_bzip2(head: &[u8]) -> bool {
    let [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..] = head else { return false };
    rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17\x72\x45\x38\x50\x90")
}

/// Returns true for the first header of a tar. The oldest format has no magic bytes, and is known by its checksum.
fn is_tar(head: &[u8]) -> bool {
    if head.get(257..).is_some_and(|magic| magic.starts_with(b"ustar\0") || magic.starts_with(b"ustar  \0")) {
        return true;
    }
    if head.len() as u64 != MAGIC_BYTES || !head.contains(&0) {
        return false;
    }
    let stored = tar::Header::from_byte_slice(head);
    let mut recomputed = stored.clone();
    recomputed.set_cksum();
    stored.cksum().is_ok_and(|checksum| recomputed.cksum().ok() == Some(checksum))
}

/// Returns true if a file that has this name and starts with `head` is one job's log in uncompressed UTF-8. Only such a
/// file can be read piece by piece as it grows.
pub fn is_tailable_log(name: &str, head: &[u8], safeguards: &Safeguards) -> bool {
    let Ok(Content::Text(format, text)) = Content::open(Box::new(head), &UnpackBudget::new(safeguards)) else {
        return false;
    };
    // Whether more than a runner's lines will come cannot be seen yet, so the name decides.
    let is_named_as_report = [".tap", ".json", ".jsonl", ".ndjson"].iter().any(|extension| name.ends_with(extension));
    if !matches!(format, Format::ActionsLog | Format::PlainLog) && (!format.may_be_log() || is_named_as_report) {
        return false;
    }
    // The bytes differ if they had to be decompressed or decoded.
    head.ends_with(&text.head)
}

/// `Decompressor` wraps a decoder, and adds the name of its format to errors about damaged data.
pub(crate) struct Decompressor<R> {
    format: &'static str,
    decoder: R,
}

impl<R> Decompressor<R> {
    pub(crate) fn new(format: &'static str, decoder: R) -> Self {
        Self { format, decoder }
    }
}

impl<R: Read> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            let is_system_error = error.raw_os_error().is_some();
            let is_over_limit = error.kind() == io::ErrorKind::FileTooLarge;
            if is_system_error || is_over_limit {
                return error;
            }
            io::Error::new(error.kind(), format!("the {} data is truncated or damaged ({error})", self.format))
        })
    }
}

/// `XzDecoder` wraps the library's decoder, and reports its memory limit as a limit rather than as damage.
struct XzDecoder<R: Read>(XzReader<R>);

impl<R: Read> Read for XzDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The library would take a read of no bytes for the end of a block.
        if buffer.is_empty() {
            return Ok(0);
        }
        self.0.read(buffer).map_err(|error| {
            if error.kind() != io::ErrorKind::OutOfMemory {
                return error;
            }
            let limit = ByteSize::kib(MAX_XZ_MEMORY_KIB.into());
            over_limit(format!("the xz data takes more than {limit} of memory to unpack; unpack it first"))
        })
    }
}
