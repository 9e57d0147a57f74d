//! Deduplicates the lines of a segment that is being built, and collects them in blocks.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use whyred_model::line;

use super::users::{BlockUsers, UserSet, UserSets};
use super::{Patch, Run};
use crate::Result;

const BLOCK_BYTES: usize = 120 << 10;
/// Extra capacity for the line that takes a block over its size.
const SPARE_BYTES: usize = 4 << 10;

/// Interns line bodies: each distinct body gets the next line number, and is appended to the last block.
#[derive(Default)]
pub(super) struct DistinctLines {
    pub(super) blocks: Vec<OpenBlock>,
    /// The number of bytes that the blocks hold.
    pub(super) size: usize,
    entries: Vec<LineEntry>,
    numbers: HashTable<u32>,
    hasher: RandomState,
    pub(super) user_sets: UserSets,
}

/// A block that has not been compressed yet.
#[derive(Default)]
pub(super) struct OpenBlock {
    pub(super) lines: Run,
    pub(super) text: String,
    pub(super) patches: Vec<u8>,
    last_patched_line: u32,
    /// The bodies that differ from their searchable form.
    bodies: Vec<u8>,
}

/// Says where a distinct line is stored, and how it has been used.
struct LineEntry {
    hash: u32,
    /// The line that followed this one the last time it occurred.
    next_line: u32,
    users: UserSet,
    block: u16,
    /// True if the body is stored in its block's `bodies`, and false if it is in the block's `text`.
    is_patched: bool,
    start: u32,
    length: u32,
}

impl DistinctLines {
    pub(super) fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Records that the chunk in `slot`, which is the newest, uses a line. Returns the line's block.
    pub(super) fn record_use(&mut self, number: u32, slot: u32) -> u32 {
        let entry = &mut self.entries[number as usize];
        entry.users = self.user_sets.with(entry.users, slot);
        entry.block.into()
    }

    /// Returns the chunks that use each of a block's lines.
    pub(super) fn users(&self, lines: &Run) -> BlockUsers {
        self.user_sets.of_block(self.entries[lines.start as usize..lines.end as usize].iter().map(|entry| entry.users))
    }

    /// Returns a line's number, and adds the line if it is new.
    ///
    /// Logs repeat whole passages, so the line that last followed `previous` is tried before the hash table.
    pub(super) fn number_of(&mut self, body: &[u8], previous: Option<u32>) -> Result<u32> {
        let Some(previous) = previous.map(|number| number as usize) else { return self.look_up(body) };
        let guess = self.entries[previous].next_line;
        if !self.has_body(&self.entries[guess as usize], body) {
            self.entries[previous].next_line = self.look_up(body)?;
        }
        Ok(self.entries[previous].next_line)
    }

    fn look_up(&mut self, body: &[u8]) -> Result<u32> {
        // The table wants 64 bits, and 32 are all that is worth keeping per line.
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hash = self.hasher.hash_one(body) as u32;
        if let Some(&number) =
            self.numbers.find(spread(hash), |&number| self.has_body(&self.entries[number as usize], body))
        {
            return Ok(number);
        }
        let number = self.len();
        self.add(body, hash)?;
        self.numbers.insert_unique(spread(hash), number, |&number| spread(self.entries[number as usize].hash));
        Ok(number)
    }

    fn has_body(&self, entry: &LineEntry, body: &[u8]) -> bool {
        if entry.length as usize != body.len() {
            return false;
        }
        let block = &self.blocks[usize::from(entry.block)];
        let bytes = if entry.is_patched { &block.bodies } else { block.text.as_bytes() };
        bytes[entry.start as usize..][..body.len()] == *body
    }

    fn add(&mut self, body: &[u8], hash: u32) -> Result<()> {
        let number = self.len();
        if self.blocks.last().is_none_or(|block| block.text.len() >= BLOCK_BYTES) {
            let text = String::with_capacity(BLOCK_BYTES + SPARE_BYTES);
            self.blocks.push(OpenBlock {
                lines: number..number,
                last_patched_line: number,
                text,
                ..OpenBlock::default()
            });
        }
        let index = self.blocks.len() - 1;
        let (block, mut edits) = (&mut self.blocks[index], Vec::new());
        let text = line::clean_body(body, |edit| edits.push(edit));
        let is_patched = !edits.is_empty();
        let start = if is_patched { block.bodies.len() } else { block.text.len() };
        self.entries.push(LineEntry {
            hash,
            next_line: 0,
            users: UserSet::default(),
            block: index as u16,
            is_patched,
            start: start as u32,
            length: body.len() as u32,
        });
        self.size += text.len() + 1 + if is_patched { body.len() } else { 0 };
        block.lines.end += 1;
        block.text.reserve_exact(text.len() + 1);
        block.text.push_str(&text);
        block.text.push('\n');
        if is_patched {
            block.bodies.extend_from_slice(body);
        }
        for edit in edits {
            let line_delta = number - block.last_patched_line;
            block.last_patched_line = number;
            let patch = Patch { line_delta, at: edit.clean.start, replaced: edit.clean.len(), raw: &body[edit.raw] };
            postcard::to_io(&patch, &mut block.patches)?;
        }
        Ok(())
    }
}
