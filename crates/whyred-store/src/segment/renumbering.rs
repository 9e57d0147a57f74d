//! Maps the line numbers of one segment to those of a segment that its chunks are copied into.

use super::Segment;
use super::reader::RawBlocks;
use crate::Result;

const NOT_COPIED: u32 = u32::MAX;
/// Lines are first needed in about the order of their blocks, so only this many blocks are kept in their raw form.
const MAX_RAW_BLOCKS: usize = 16;

/// The new number of each line that has been copied from one segment so far.
pub(super) struct Renumbering {
    /// The serial number of the segment that the lines come from.
    source: u64,
    new_numbers: Vec<u32>,
    blocks: RawBlocks,
}

impl Renumbering {
    /// Returns `earlier` if it is for the lines of `source`, and otherwise starts anew.
    pub(super) fn reuse(earlier: Option<Self>, source: &Segment) -> Self {
        earlier.filter(|earlier| earlier.source == source.serial).unwrap_or_else(|| Self {
            source: source.serial,
            new_numbers: vec![NOT_COPIED; source.line_count() as usize],
            blocks: RawBlocks::default(),
        })
    }

    /// Returns a line's new number. For a line that has none yet, it calls `add` with the line's body to get one.
    #[inline]
    pub(super) fn of(&mut self, source: &Segment, old: u32, add: impl FnOnce(&[u8]) -> Result<u32>) -> Result<u32> {
        let new = &mut self.new_numbers[old as usize];
        if *new == NOT_COPIED {
            if self.blocks.len() > MAX_RAW_BLOCKS {
                self.blocks.clear();
            }
            *new = add(source.body(old, &mut self.blocks)?)?;
        }
        Ok(*new)
    }
}
