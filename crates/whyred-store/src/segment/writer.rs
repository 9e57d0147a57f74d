//! Builds a segment in memory.

use foldhash::HashSet;
use whyred_model::Digest;

use super::frames::CompressedFrame;
use super::lines::DistinctLines;
use super::page::Page;
use super::{BlockEntry, Chunk, ChunkEntry, Directory, Frame, MAGIC, dictionary};
use crate::Result;

const RUNS_PER_PAGE: u32 = 4096;
/// The limits on distinct bytes and lines bound the writer's memory on logs that repeat nothing.
const MAX_DISTINCT_BYTES: usize = 144 << 20;
const MAX_DISTINCT_LINES: u32 = 1_700_000;
/// Opening a segment reads the entries of all its chunks, and deleting a job rewrites them. So many short logs are
/// spread over several segments.
const MAX_CHUNKS: usize = 4000;

/// Collects chunks, and encodes them as one segment.
pub struct SegmentWriter {
    output: Vec<u8>,
    directory: Directory,
    digests: HashSet<Digest>,
    raw_size: u64,
    lines: DistinctLines,
    page: Page,
}

/// Writes chunks into a series of segments, and starts a new segment whenever one is full.
#[derive(Default)]
pub struct Packer(Option<SegmentWriter>);

impl Packer {
    /// Adds a chunk. Returns the bytes of the finished segment if this chunk has filled it.
    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<Option<Vec<u8>>> {
        let writer = self.0.get_or_insert_default();
        writer.add_chunk(digest, raw)?;
        if writer.is_full() { self.flush() } else { Ok(None) }
    }

    /// Finishes the current segment and returns its bytes. Returns None if it has no chunks.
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

    /// Returns true if the segment has reached this percentage of any of its limits.
    fn has_reached(&self, percent: u32) -> bool {
        self.raw_size >= Self::TARGET_RAW_SIZE / 100 * u64::from(percent)
            || self.lines.size >= MAX_DISTINCT_BYTES / 100 * percent as usize
            || self.lines.len() >= MAX_DISTINCT_LINES / 100 * percent
            || self.digests.len() >= MAX_CHUNKS / 100 * percent as usize
    }

    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<()> {
        self.add(Chunk::new(digest, raw)?)
    }

    /// Adds a chunk, unless the segment already has one with the same digest.
    pub fn add(&mut self, chunk: Chunk) -> Result<()> {
        if !self.digests.insert(chunk.digest) {
            return Ok(());
        }
        let (first_new_line, first_run) = (self.lines.len(), self.page.len());
        let (mut blocks, mut run, mut lines) = (Vec::new(), 0..0, 0);
        for body in chunk.bodies() {
            let previous = run.clone().next_back();
            let number = self.lines.number_of(body, previous)?;
            if number != run.end {
                self.page.push(std::mem::replace(&mut run, number..number));
            }
            run.end = number + 1;
            lines += 1;
            let block = self.lines.record_use(number, self.directory.chunks.len() as u32);
            if !blocks.iter().rev().take(4).any(|&known| known == block) {
                blocks.push(block);
            }
        }
        self.page.push(run);
        blocks.sort_unstable();
        blocks.dedup();
        self.raw_size += chunk.raw_size;
        self.directory.chunks.push(ChunkEntry {
            digest: chunk.digest.to_bytes(),
            raw_size: chunk.raw_size,
            lines,
            blocks: blocks.into(),
            new_lines: first_new_line..self.lines.len(),
            page: self.directory.pages.len() as u32,
            runs: first_run..self.page.len(),
            prefixes: chunk.prefixes.map(|part| part.append_to(&mut self.output)),
        });
        if self.page.len() >= RUNS_PER_PAGE { self.close_page() } else { Ok(()) }
    }

    /// Compresses the blocks, writes the directory, and returns the segment's bytes.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.close_page()?;
        self.directory.is_large = self.has_reached(85);
        let blocks = std::mem::take(&mut self.lines.blocks);
        let dictionary = dictionary::sample(&blocks);
        self.directory.dictionary = self.append(dictionary.as_bytes())?;
        let texts = CompressedFrame::compress_all(
            &Vec::from_iter(blocks.iter().map(|block| block.text.as_bytes())),
            dictionary.as_bytes(),
        )?;
        for (block, text) in blocks.into_iter().zip(texts) {
            let (text, patches) = (text.append_to(&mut self.output), self.append(&block.patches)?);
            let last_chunks = self.append(&postcard::to_stdvec(&self.lines.last_chunks(&block.lines))?)?;
            self.directory.blocks.push(BlockEntry { lines: block.lines, text, patches, last_chunks });
        }
        let frame = self.append(&postcard::to_stdvec(&self.directory)?)?;
        self.output
            .extend([frame.offset, frame.stored_size.into(), frame.size.into()].into_iter().flat_map(u64::to_le_bytes));
        Ok(self.output)
    }

    fn close_page(&mut self) -> Result<()> {
        let frame = self.append(&postcard::to_stdvec(&self.page)?)?;
        self.directory.pages.push(frame);
        self.page = self.page.following();
        Ok(())
    }

    fn append(&mut self, content: &[u8]) -> Result<Frame> {
        Ok(CompressedFrame::new(content)?.append_to(&mut self.output))
    }
}
