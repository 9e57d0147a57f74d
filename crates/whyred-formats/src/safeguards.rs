//! What stands between a file and the store: limits on what it may ask, and the masking of its secrets.

use std::cell::Cell;
use std::io::{self, Read};
use std::path::PathBuf;
use std::rc::Rc;

use bytesize::ByteSize;

use crate::Secrets;

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Safeguards {
    /// A folder for unnamed temporary files.
    pub scratch: PathBuf,
    pub limits: ReadLimits,
    pub secrets: Secrets,
}

/// Each is named after its setting. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReadLimits {
    pub max_unpacked_size: u64,
    pub max_archive_depth: usize,
    pub max_line_size: u64,
    pub max_live_line_size: u64,
    pub max_live_logs: usize,
    pub max_report_size: u64,
    pub max_xml_depth: usize,
    pub max_yaml_aliases: usize,
}

/// The safeguards for one file and all that is packed in it.
#[derive(Clone)]
pub(crate) struct Allowance<'a> {
    pub(crate) safeguards: &'a Safeguards,
    /// The archives and compressions that lie around what is being read.
    depth: usize,
    unpacked: Rc<Cell<u64>>,
}

/// Counts what a decompressor gives.
pub(crate) struct Metered<'a, R>(pub(crate) R, pub(crate) Allowance<'a>);

impl Default for ReadLimits {
    fn default() -> Self {
        Self {
            max_unpacked_size: 16 << 30,
            max_archive_depth: 8,
            max_line_size: 128 << 20,
            max_live_line_size: 16 << 20,
            max_live_logs: 10_000,
            max_report_size: 64 << 20,
            max_xml_depth: 256,
            max_yaml_aliases: 10_000,
        }
    }
}

impl<'a> Allowance<'a> {
    pub(crate) fn new(safeguards: &'a Safeguards) -> Self {
        Self { safeguards, depth: 0, unpacked: Rc::default() }
    }

    /// That of a member. The files of a folder each have their own.
    pub(crate) fn for_member(&self) -> Self {
        if self.depth == 0 { Self::new(self.safeguards) } else { self.clone() }
    }

    pub(crate) fn deeper(&self) -> io::Result<Self> {
        let limit = self.safeguards.limits.max_archive_depth;
        if self.depth == limit {
            return Err(over_limit(format!("it is packed more than {limit} times over (ingest.max_archive_depth)")));
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    pub(crate) fn spend(&self, bytes: u64) -> io::Result<()> {
        self.unpacked.update(|before| before.saturating_add(bytes));
        let limit = self.safeguards.limits.max_unpacked_size;
        if self.unpacked.get() > limit {
            return Err(over_limit(format!("it unpacks to more than {} (ingest.max_unpacked_size)", ByteSize(limit))));
        }
        Ok(())
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.spend(length as u64).map(|()| length)
    }
}

fn over_limit(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, why)
}
