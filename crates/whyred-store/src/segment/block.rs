//! Decoded blocks hold lines in their searchable form. Patches turn those lines back into their raw form.

use std::ops::Range;
use std::sync::OnceLock;

use whyred_triage::LineMemo;

use super::Patch;
use crate::Result;

/// The decompressed text of one block.
pub(crate) struct Block {
    /// The searchable lines, each followed by LF.
    pub(crate) text: String,
    /// The offset of each line's end. It is computed on demand, because most blocks are only searched.
    ends: OnceLock<Vec<u32>>,
    /// What diagnoses have worked out about each line.
    memos: OnceLock<Box<[LineMemo]>>,
    line_count: usize,
}

/// The bodies of a block's lines as they were in the log.
pub(super) struct RawBlock {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Block {
    pub(super) fn new(text: String, line_count: usize) -> Self {
        Self { text, ends: OnceLock::new(), memos: OnceLock::new(), line_count }
    }

    /// Estimates the memory that the block takes, with the offsets and memos that may be computed later.
    pub(super) fn size(&self) -> usize {
        self.text.len() + self.line_count * (size_of::<u32>() + size_of::<LineMemo>())
    }

    pub(crate) fn line(&self, index: u32) -> &str {
        &self.text[self.bounds(index)]
    }

    pub(super) fn memo(&self, index: u32) -> &LineMemo {
        &self.memos.get_or_init(|| (0..self.line_count).map(|_| LineMemo::default()).collect())[index as usize]
    }

    /// Applies the block's encoded patches, and returns the lines in their raw form.
    pub(super) fn patched(&self, mut patches: &[u8]) -> Result<RawBlock> {
        let text = self.text.as_bytes();
        let mut bytes = Vec::with_capacity(text.len() + patches.len());
        let (mut line, mut copied) = (0, 0);
        while !patches.is_empty() {
            let patch: Patch<'_>;
            (patch, patches) = postcard::take_from_bytes(patches)?;
            line += patch.line_delta;
            let at = self.bounds(line).start + patch.at;
            bytes.extend_from_slice(&text[copied..at]);
            bytes.extend_from_slice(patch.raw);
            copied = at + patch.replaced;
        }
        bytes.extend_from_slice(&text[copied..]);
        Ok(RawBlock { ends: line_ends(&bytes), bytes })
    }

    fn bounds(&self, index: u32) -> Range<usize> {
        bounds(self.ends.get_or_init(|| line_ends(self.text.as_bytes())), index)
    }
}

impl RawBlock {
    pub(super) fn line(&self, index: u32) -> &[u8] {
        &self.bytes[bounds(&self.ends, index)]
    }
}

fn line_ends(bytes: &[u8]) -> Vec<u32> {
    memchr::memchr_iter(b'\n', bytes).map(|end| end as u32).collect()
}

/// Returns the byte range of a line, without its LF.
fn bounds(ends: &[u32], index: u32) -> Range<usize> {
    let start = index.checked_sub(1).map_or(0, |previous| ends[previous as usize] + 1);
    start as usize..ends[index as usize] as usize
}
