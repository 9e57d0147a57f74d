//! Removes the layers of compression around a file, and tells a zip from a text.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use crate::error::ReadError;
use crate::format::Format;
use crate::safeguards::{Metered, Safeguards, UnpackBudget};
use crate::text::{Input, Text, read_head};

/// `Content` holds a file after all gzip and zstd layers around it have been removed.
pub(crate) enum Content<'a> {
    /// A zip, with the budget for unpacking its files.
    Zip(Input<'a>, UnpackBudget<'a>),
    /// A text, with its detected format.
    Text(Format, Text<'a>),
}

impl<'a> Content<'a> {
    /// Decompresses `bytes` as their magic bytes require, charging `budget`, and detects what is inside.
    pub(crate) fn open(mut bytes: Input<'a>, budget: &UnpackBudget<'a>) -> Result<Self, ReadError> {
        let magic = read_head(&mut bytes, 4)?;
        let whole = Cursor::new(magic.clone()).chain(bytes);
        let unpacked: Input<'a> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(Decompressor::new("gzip", MultiGzDecoder::new(whole))),
            // A zstd file starts with a data frame or a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                Box::new(Decompressor::new("zstd", zstd::Decoder::new(whole)?))
            }
            [b'P', b'K', 3, 4] | [b'P', b'K', 5, 6] => return Ok(Self::Zip(Box::new(whole), budget.nested()?)),
            _ => {
                let text = Text::open(Box::new(whole), budget.safeguards)?;
                return Ok(Self::Text(Format::detect(&text.head), text));
            }
        };
        let metered = Metered { inner: unpacked, budget: budget.clone() };
        Self::open(Box::new(metered), &budget.nested()?)
    }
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
