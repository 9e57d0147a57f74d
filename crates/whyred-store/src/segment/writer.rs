//! Builds a segment in memory.

use foldhash::HashSet;
use whyred_model::Digest;

use super::frames::Packed;
use super::lines::Lines;
use super::page::Page;
use super::{BlockEntry, Chunk, ChunkEntry, Directory, Frame, MAGIC, dictionary};
use crate::Result;

const RUNS_PER_PAGE: u32 = 4096;
/// These two bound the writer's memory on logs that repeat nothing.
const MAX_DISTINCT_BYTES: usize = 144 << 20;
const MAX_DISTINCT_LINES: u32 = 1_700_000;

pub struct SegmentWriter {
    output: Vec<u8>,
    directory: Directory,
    digests: HashSet<Digest>,
    raw_size: u64,
    lines: Lines,
    page: Page,
}

/// Fills one segment after another.
#[derive(Default)]
pub struct Packer(Option<SegmentWriter>);

impl Packer {
    /// Gives the segment if this chunk has filled it.
    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get_or_insert_default().add_chunk(digest, raw)?;
        self.0.take_if(|writer| writer.is_full()).map(SegmentWriter::finish).transpose()
    }

    /// Gives the segment that is under way, if any.
    pub fn flush(&mut self) -> Result<Option<Vec<u8>>> {
        self.0.take().map(SegmentWriter::finish).transpose()
    }
}

impl Default for SegmentWriter {
    fn default() -> Self {
        let (directory, digests, raw_size, lines, page) = Default::default();
        Self { output: MAGIC.to_vec(), directory, digests, raw_size, lines, page }
    }
}

impl SegmentWriter {
    /// The raw size at which a segment is full. A larger one repeats fewer lines of others, but is slower to rewrite.
    const TARGET_RAW_SIZE: u64 = 384 << 20;

    pub fn is_full(&self) -> bool {
        self.has_reached(100)
    }

    /// Whether it is at this percentage of any of its limits.
    fn has_reached(&self, percent: u32) -> bool {
        self.raw_size >= Self::TARGET_RAW_SIZE / 100 * u64::from(percent)
            || self.lines.size >= MAX_DISTINCT_BYTES / 100 * percent as usize
            || self.lines.len() >= MAX_DISTINCT_LINES / 100 * percent
    }

    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<()> {
        self.add(Chunk::new(digest, raw)?)
    }

    /// A chunk that the segment already has is ignored.
    pub fn add(&mut self, chunk: Chunk) -> Result<()> {
        if !self.digests.insert(chunk.digest) {
            return Ok(());
        }
        let (first_new_line, first_run) = (self.lines.len(), self.page.len());
        let (mut blocks, mut run, mut lines) = (Vec::new(), 0..0, 0);
        for body in chunk.bodies() {
            let number = self.lines.number_of(body, run.clone().next_back())?;
            if number != run.end {
                self.page.push(std::mem::replace(&mut run, number..number));
            }
            (run.end, lines) = (number + 1, lines + 1);
            let block = self.lines.use_in(number, self.directory.chunks.len() as u32);
            if !blocks.iter().rev().take(4).any(|&known| known == block) {
                blocks.push(block);
            }
        }
        self.page.push(run);
        blocks.sort_unstable();
        blocks.dedup();
        blocks.shrink_to_fit();
        self.raw_size += chunk.raw_size;
        self.directory.chunks.push(ChunkEntry {
            digest: chunk.digest.to_bytes(),
            raw_size: chunk.raw_size,
            lines,
            blocks,
            new_lines: first_new_line..self.lines.len(),
            page: self.directory.pages.len() as u32,
            runs: first_run..self.page.len(),
            prefixes: chunk.prefixes.map(|part| part.append_to(&mut self.output)),
        });
        if self.page.len() >= RUNS_PER_PAGE { self.close_page() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.close_page()?;
        self.directory.is_large = self.has_reached(85);
        let blocks = std::mem::take(&mut self.lines.blocks);
        let dictionary = dictionary::sample(&blocks);
        self.directory.dictionary = self.append(dictionary.as_bytes())?;
        let texts =
            Packed::all(&Vec::from_iter(blocks.iter().map(|block| block.text.as_bytes())), dictionary.as_bytes())?;
        for (block, text) in blocks.into_iter().zip(texts) {
            let (text, patches) = (text.append_to(&mut self.output), self.append(&block.patches)?);
            let last_chunks = self.append(&postcard::to_stdvec(&self.lines.last_chunks(&block.lines))?)?;
            self.directory.blocks.push(BlockEntry { lines: block.lines, text, patches, last_chunks });
        }
        let frame = self.append(&postcard::to_stdvec(&self.directory)?)?;
        self.output.extend([frame.offset, frame.stored_size, frame.size].into_iter().flat_map(u64::to_le_bytes));
        Ok(self.output)
    }

    fn close_page(&mut self) -> Result<()> {
        let frame = self.append(&postcard::to_stdvec(&self.page)?)?;
        self.directory.pages.push(frame);
        self.page = self.page.following();
        Ok(())
    }

    fn append(&mut self, content: &[u8]) -> Result<Frame> {
        Ok(Packed::new(content)?.append_to(&mut self.output))
    }
}
