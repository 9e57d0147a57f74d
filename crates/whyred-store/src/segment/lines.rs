//! The distinct lines of a segment that is being built.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use whyred_model::line;

use super::{Patch, Run};
use crate::Result;

const BLOCK_BYTES: usize = 120 << 10;
/// For the line that takes a block over its size.
const SPARE_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Lines {
    pub(super) blocks: Vec<OpenBlock>,
    /// What the blocks hold, in bytes.
    pub(super) size: usize,
    known: Vec<Known>,
    numbers: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Default)]
pub(super) struct OpenBlock {
    pub(super) lines: Run,
    pub(super) text: String,
    pub(super) patches: Vec<u8>,
    last_patched_line: u32,
    /// The bodies that differ from their searchable form.
    bodies: Vec<u8>,
}

struct Known {
    hash: u32,
    /// The line that came after it last time.
    follower: u32,
    last_chunk: u32,
    block: u16,
    /// It lies in its block's `bodies`, and not in its `text`.
    is_patched: bool,
    start: u32,
    length: u32,
}

impl Lines {
    pub(super) fn len(&self) -> u32 {
        self.known.len() as u32
    }

    /// Notes that the newest chunk has this line, and gives its block.
    pub(super) fn use_in(&mut self, number: u32, slot: u32) -> u32 {
        self.known[number as usize].last_chunk = slot;
        self.known[number as usize].block.into()
    }

    pub(super) fn last_chunks(&self, lines: &Run) -> Vec<(u32, u32)> {
        let known = &self.known[lines.start as usize..lines.end as usize];
        known
            .chunk_by(|one, other| one.last_chunk == other.last_chunk)
            .map(|alike| (alike.len() as u32, alike[0].last_chunk))
            .collect()
    }

    /// Adds the line if it is new. Logs repeat whole passages, so the line before often tells without a search.
    pub(super) fn number_of(&mut self, body: &[u8], previous: Option<u32>) -> Result<u32> {
        let Some(previous) = previous.map(|number| number as usize) else { return self.look_up(body) };
        let guess = self.known[previous].follower;
        if !self.is(&self.known[guess as usize], body) {
            self.known[previous].follower = self.look_up(body)?;
        }
        Ok(self.known[previous].follower)
    }

    fn look_up(&mut self, body: &[u8]) -> Result<u32> {
        // The table wants 64 bits, and 32 are all that is worth keeping per line.
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hash = self.hasher.hash_one(body) as u32;
        if let Some(&number) = self.numbers.find(spread(hash), |&number| self.is(&self.known[number as usize], body)) {
            return Ok(number);
        }
        let number = self.len();
        self.add(body, hash)?;
        self.numbers.insert_unique(spread(hash), number, |&number| spread(self.known[number as usize].hash));
        Ok(number)
    }

    fn is(&self, known: &Known, body: &[u8]) -> bool {
        known.length as usize == body.len() && {
            let block = &self.blocks[usize::from(known.block)];
            let bytes = if known.is_patched { &block.bodies } else { block.text.as_bytes() };
            bytes[known.start as usize..][..body.len()] == *body
        }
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
        self.known.push(Known {
            hash,
            follower: 0,
            last_chunk: 0,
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
            let lines_on = number - std::mem::replace(&mut block.last_patched_line, number);
            let patch = Patch { lines_on, at: edit.clean.start, replaced: edit.clean.len(), raw: &body[edit.raw] };
            postcard::to_io(&patch, &mut block.patches)?;
        }
        Ok(())
    }
}
