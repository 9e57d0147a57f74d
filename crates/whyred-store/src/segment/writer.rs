//! Builds a segment in memory.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use whyred_model::Digest;
use whyred_model::line::{self, RawLine};
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::prefixes::PrefixWriter;
use super::{BlockEntry, ChunkEntry, Directory, Frame, MAGIC, Patch, Run};
use crate::Result;

const BLOCK_BYTES: usize = 120 << 10;
const COMPRESSION_LEVEL: i32 = 3;
/// These two bound the writer's memory on logs that repeat nothing.
pub(super) const MAX_DISTINCT_BYTES: usize = 112 << 20;
pub(super) const MAX_DISTINCT_LINES: usize = 1_700_000;

pub struct SegmentWriter {
    output: Output,
    directory: Directory,
    digests: HashSet<Digest>,
    raw_size: u64,
    /// The body of every distinct line, one after another.
    bodies: Vec<u8>,
    lines: HashTable<KnownLine>,
    hasher: RandomState,
    block: OpenBlock,
}

struct KnownLine {
    hash: u32,
    number: u32,
    body: std::ops::Range<u32>,
}

#[derive(Default)]
struct OpenBlock {
    first_line: u32,
    text: Vec<u8>,
    patches: Vec<u8>,
    last_patched_line: u32,
}

struct Output {
    bytes: Vec<u8>,
    compressor: Compressor<'static>,
}

impl SegmentWriter {
    /// The raw size at which a segment is full.
    pub const TARGET_RAW_SIZE: u64 = 256 << 20;

    pub fn new() -> Result<Self> {
        let mut compressor = Compressor::new(COMPRESSION_LEVEL)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        Ok(Self {
            output: Output { bytes: MAGIC.to_vec(), compressor },
            directory: Directory::default(),
            digests: HashSet::default(),
            raw_size: 0,
            bodies: Vec::new(),
            lines: HashTable::new(),
            hasher: RandomState::default(),
            block: OpenBlock::default(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.raw_size >= Self::TARGET_RAW_SIZE
            || self.bodies.len() >= MAX_DISTINCT_BYTES
            || self.lines.len() >= MAX_DISTINCT_LINES
    }

    /// A chunk that the segment already has is ignored.
    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<()> {
        if !self.digests.insert(digest) {
            return Ok(());
        }
        let mut prefixes = PrefixWriter::default();
        let mut runs: Vec<Run> = Vec::new();
        for raw_line in line::split(raw) {
            let parts = RawLine::parse(raw_line);
            prefixes.push(&parts);
            let number = self.number_of(parts.body)?;
            match runs.last_mut() {
                Some(run) if run.end == number => run.end += 1,
                _ => runs.push(number..number + 1),
            }
        }
        let block_of = |number| self.directory.block_of(number);
        let mut blocks: Vec<u32> = runs.iter().flat_map(|run| block_of(run.start)..=block_of(run.end - 1)).collect();
        blocks.sort_unstable();
        blocks.dedup();
        blocks.shrink_to_fit();
        let ends_before = [0].into_iter().chain(runs.iter().map(|run| run.end));
        let steps: Vec<(i64, u32)> = runs
            .iter()
            .zip(ends_before)
            .map(|(run, end)| (i64::from(run.start) - i64::from(end), run.end - run.start))
            .collect();
        let [shapes, low_bytes, high_parts] = prefixes.finish()?;
        self.raw_size += raw.len() as u64;
        self.directory.chunks.push(ChunkEntry {
            digest: digest.to_bytes(),
            raw_size: raw.len() as u64,
            lines: steps.iter().map(|(_, length)| length).sum(),
            blocks,
            runs: self.output.add(&postcard::to_stdvec(&steps)?)?,
            prefixes: [self.output.add(&shapes)?, self.output.add(&low_bytes)?, self.output.add(&high_parts)?],
        });
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        if !self.block.text.is_empty() {
            self.close_block()?;
        }
        let frame = self.output.add(&postcard::to_stdvec(&self.directory)?)?;
        self.output.bytes.extend([frame.offset, frame.stored_size, frame.size].into_iter().flat_map(u64::to_le_bytes));
        Ok(self.output.bytes)
    }

    /// Adds the line if it is new.
    fn number_of(&mut self, body: &[u8]) -> Result<u32> {
        // The table wants 64 bits, and 32 are all that is worth keeping per line.
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hash = self.hasher.hash_one(body) as u32;
        let is_same = |known: &KnownLine| {
            known.hash == hash && self.bodies[known.body.start as usize..known.body.end as usize] == *body
        };
        if let Some(known) = self.lines.find(spread(hash), is_same) {
            return Ok(known.number);
        }
        let (number, start) = (self.lines.len() as u32, self.bodies.len() as u32);
        self.bodies.extend_from_slice(body);
        self.lines.insert_unique(
            spread(hash),
            KnownLine { hash, number, body: start..self.bodies.len() as u32 },
            |known| spread(known.hash),
        );

        let mut edits = Vec::new();
        let text = line::clean_body(body, |edit| edits.push(edit));
        self.block.text.extend_from_slice(text.as_bytes());
        self.block.text.push(b'\n');
        for edit in edits {
            let lines_on = number - std::mem::replace(&mut self.block.last_patched_line, number);
            let patch = Patch { lines_on, at: edit.clean.start, replaced: edit.clean.len(), raw: &body[edit.raw] };
            postcard::to_io(&patch, &mut self.block.patches)?;
        }
        if self.block.text.len() >= BLOCK_BYTES {
            self.close_block()?;
        }
        Ok(number)
    }

    fn close_block(&mut self) -> Result<()> {
        let block = &mut self.block;
        let next_line = self.lines.len() as u32;
        let (text, patches) = (self.output.add(&block.text)?, self.output.add(&block.patches)?);
        self.directory.blocks.push(BlockEntry { lines: block.first_line..next_line, text, patches });
        (block.first_line, block.last_patched_line) = (next_line, next_line);
        block.text.clear();
        block.patches.clear();
        Ok(())
    }
}

impl Output {
    fn add(&mut self, content: &[u8]) -> Result<Frame> {
        if content.is_empty() {
            return Ok(Frame::default());
        }
        let stored = self.compressor.compress(content)?;
        let frame =
            Frame { offset: self.bytes.len() as u64, stored_size: stored.len() as u64, size: content.len() as u64 };
        self.bytes.extend(stored);
        Ok(frame)
    }
}
