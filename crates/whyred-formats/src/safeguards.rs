//! Defines the limits on what reading a file may cost, and bundles them with the masking of secrets.

use std::cell::Cell;
use std::io::{self, Read};
use std::path::PathBuf;
use std::rc::Rc;

use bytesize::ByteSize;

use crate::Secrets;

/// `Safeguards` bundles the settings that every reader needs: where to spool, the limits, and the secrets to mask.
#[derive(Clone, Default)]
pub struct Safeguards {
    /// A folder for unnamed temporary files.
    pub scratch: PathBuf,
    pub limits: ReadLimits,
    pub secrets: Secrets,
}

/// `ReadLimits` holds the limits on input. Each is named after its setting in the config's `ingest` table. Sizes are in
/// bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReadLimits {
    pub max_unpacked_size: u64,
    pub max_archive_depth: usize,
    pub max_line_size: u64,
    pub max_live_line_size: u64,
    pub max_live_logs: usize,
    pub max_report_size: u64,
    pub max_test_cases: usize,
    pub max_xml_depth: usize,
    pub max_yaml_aliases: usize,
}

/// `UnpackBudget` guards against decompression bombs, by tracking the nesting depth and the unpacked bytes of one
/// top-level file.
#[derive(Clone)]
pub(crate) struct UnpackBudget<'a> {
    pub(crate) safeguards: &'a Safeguards,
    /// The number of archives and compression layers around what is being read.
    depth: usize,
    /// The bytes unpacked so far, which all nested budgets share.
    unpacked: Rc<Cell<u64>>,
}

/// `Metered` wraps a decompressor, and charges the bytes that it produces to a budget.
pub(crate) struct Metered<'a, R> {
    pub(crate) inner: R,
    pub(crate) budget: UnpackBudget<'a>,
}

impl Default for ReadLimits {
    fn default() -> Self {
        Self {
            max_unpacked_size: 16 << 30,
            max_archive_depth: 8,
            max_line_size: 128 << 20,
            max_live_line_size: 16 << 20,
            max_live_logs: 10_000,
            max_report_size: 64 << 20,
            max_test_cases: 1_000_000,
            max_xml_depth: 256,
            max_yaml_aliases: 10_000,
        }
    }
}

impl<'a> UnpackBudget<'a> {
    pub(crate) fn new(safeguards: &'a Safeguards) -> Self {
        Self { safeguards, depth: 0, unpacked: Rc::default() }
    }

    /// Returns the budget for one file of a collection. An archive's files share a budget, and a folder's files each
    /// get a new one.
    pub(crate) fn for_member(&self) -> Self {
        if self.depth == 0 { Self::new(self.safeguards) } else { self.clone() }
    }

    /// Returns the budget for the content of one more layer. Fails if that exceeds `max_archive_depth`.
    pub(crate) fn nested(&self) -> io::Result<Self> {
        let limit = self.safeguards.limits.max_archive_depth;
        if self.depth == limit {
            return Err(over_limit(format!("it is packed more than {limit} times over (ingest.max_archive_depth)")));
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    /// Charges `bytes` to the budget. Fails if the total exceeds `max_unpacked_size`.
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
        let length = self.inner.read(buffer)?;
        self.budget.spend(length as u64)?;
        Ok(length)
    }
}

/// Builds the error for input that exceeds a limit. Decompressors pass it on unchanged.
pub(crate) fn over_limit(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, why)
}
