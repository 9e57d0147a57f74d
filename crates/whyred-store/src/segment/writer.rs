//! Builds a segment in memory.

use foldhash::HashSet;
use whyred_model::Digest;
use whyred_model::line::Lines;

use super::common_words::WordFinder;
use super::frames::CompressedFrame;
use super::lines::DistinctLines;
use super::page::Page;
use super::renumbering::Renumbering;
use super::{BlockEntry, Chunk, ChunkEntry, Directory, Frame, MAGIC, Run, Segment, dictionary};
use crate::Result;

const RUNS_PER_PAGE: u32 = 4096;
/// The limits on distinct bytes and lines bound the writer's memory on logs that repeat nothing.
const MAX_DISTINCT_BYTES: usize = 144 << 20;
const MAX_DISTINCT_LINES: u32 = 1_700_000;
/// This bounds the writer's memory on logs that each have a different mix of the same lines.
const MAX_USER_SETS: usize = 2_000_000;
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
    /// The new numbers of the lines of the segment that chunks were last copied from.
    renumbering: Option<Renumbering>,
}

/// A segment that has been encoded and is not stored yet.
pub struct FinishedSegment {
    pub bytes: Vec<u8>,
    /// The text of each block, from which the block index is built without decompressing it again.
    pub(crate) texts: Vec<String>,
}

/// The lines of the chunk that is being added.
struct OpenChunk {
    slot: u32,
    lines: u32,
    /// The run that the next line may continue.
    run: Run,
    blocks: Vec<u32>,
    /// How many lines the segment had before this chunk, and how many runs its page had.
    first_new_line: u32,
    first_run: u32,
}

/// Writes chunks into a series of segments, and starts a new segment whenever one is full.
#[derive(Default)]
pub struct Packer(Option<SegmentWriter>);

impl Packer {
    /// Adds a chunk. Returns the finished segment if this chunk has filled it.
    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<Option<FinishedSegment>> {
        self.add_with(|writer| writer.add_chunk(digest, raw))
    }

    /// Does what [`Self::add_chunk`] does, for a chunk of another segment. Its lines are renumbered, and not parsed.
    pub fn copy_chunk(&mut self, source: &Segment, slot: u32) -> Result<Option<FinishedSegment>> {
        self.add_with(|writer| writer.copy(source, slot))
    }

    /// Finishes the current segment. Returns None if it has no chunks.
    pub fn flush(&mut self) -> Result<Option<FinishedSegment>> {
        self.0.take().map(SegmentWriter::finish).transpose()
    }

    fn add_with(&mut self, add: impl FnOnce(&mut SegmentWriter) -> Result<()>) -> Result<Option<FinishedSegment>> {
        let writer = self.0.get_or_insert_default();
        add(writer)?;
        if writer.is_full() { self.flush() } else { Ok(None) }
    }
}

impl Default for SegmentWriter {
    fn default() -> Self {
        let (directory, digests, raw_size, lines, page) = Default::default();
        Self { output: MAGIC.to_vec(), directory, digests, raw_size, lines, page, renumbering: None }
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
            || self.lines.user_sets.len() >= MAX_USER_SETS / 100 * percent as usize
            || self.digests.len() >= MAX_CHUNKS / 100 * percent as usize
    }

    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<()> {
        self.add(Chunk::new(digest, Lines::new(raw))?)
    }

    /// Adds a chunk, unless the segment already has one with the same digest.
    pub fn add(&mut self, chunk: Chunk) -> Result<()> {
        if !self.digests.insert(chunk.digest) {
            return Ok(());
        }
        let mut open = self.open_chunk();
        for body in chunk.bodies() {
            let number = self.lines.number_of(body, open.last_line())?;
            self.push_line(&mut open, number);
        }
        self.close_chunk(open, chunk.digest, chunk.raw_size, chunk.prefixes)
    }

    /// Adds a chunk of another segment. Only a line that has not been copied from there before is read and looked up.
    fn copy(&mut self, source: &Segment, slot: u32) -> Result<()> {
        let entry = source.chunk(slot)?;
        let digest = Digest::from_bytes(entry.digest);
        if !self.digests.insert(digest) {
            return Ok(());
        }
        let mut renumbering = Renumbering::reuse(self.renumbering.take(), source);
        let mut open = self.open_chunk();
        for old_number in source.runs(slot)?.iter().flatten() {
            let number = renumbering.of(source, old_number, |body| self.lines.number_of(body, open.last_line()))?;
            self.push_line(&mut open, number);
        }
        self.renumbering = Some(renumbering);
        let [shapes, classes, low_bits] = entry.prefixes.map(|frame| source.verified_frame(frame));
        self.close_chunk(open, digest, entry.raw_size, [shapes?, classes?, low_bits?])
    }

    fn open_chunk(&self) -> OpenChunk {
        OpenChunk {
            slot: self.directory.chunks.len() as u32,
            lines: 0,
            run: 0..0,
            blocks: Vec::new(),
            first_new_line: self.lines.len(),
            first_run: self.page.len(),
        }
    }

    #[inline]
    fn push_line(&mut self, chunk: &mut OpenChunk, number: u32) {
        if number != chunk.run.end {
            self.page.push(std::mem::replace(&mut chunk.run, number..number));
        }
        chunk.run.end = number + 1;
        chunk.lines += 1;
        let block = self.lines.record_use(number, chunk.slot);
        if !chunk.blocks.iter().rev().take(4).any(|&known| known == block) {
            chunk.blocks.push(block);
        }
    }

    fn close_chunk(
        &mut self,
        OpenChunk { lines, run, mut blocks, first_new_line, first_run, .. }: OpenChunk,
        digest: Digest,
        raw_size: u64,
        prefixes: [CompressedFrame; 3],
    ) -> Result<()> {
        self.page.push(run);
        blocks.sort_unstable();
        blocks.dedup();
        self.raw_size += raw_size;
        self.directory.chunks.push(ChunkEntry {
            digest: digest.to_bytes(),
            raw_size,
            lines,
            blocks: blocks.into(),
            new_lines: first_new_line..self.lines.len(),
            page: self.directory.pages.len() as u32,
            runs: first_run..self.page.len(),
            prefixes: prefixes.map(|part| part.append_to(&mut self.output)),
        });
        if self.page.len() >= RUNS_PER_PAGE { self.close_page() } else { Ok(()) }
    }

    /// Compresses the blocks, and writes the directory.
    pub fn finish(mut self) -> Result<FinishedSegment> {
        self.close_page()?;
        self.directory.is_large = self.has_reached(85);
        let blocks = std::mem::take(&mut self.lines.blocks);
        let dictionary = dictionary::sample(&blocks);
        self.directory.dictionary = self.append(dictionary.as_bytes())?;
        let frames = CompressedFrame::compress_all(
            &Vec::from_iter(blocks.iter().map(|block| block.text.as_bytes())),
            dictionary.as_bytes(),
        )?;
        let (mut texts, mut words) = (Vec::new(), WordFinder::new());
        for (block, frame) in blocks.into_iter().zip(frames) {
            let (text, patches) = (frame.append_to(&mut self.output), self.append(&block.patches)?);
            let users = self.lines.users(&block.lines);
            words.add_block(&block.text, &users);
            let users = self.append(&postcard::to_stdvec(&users)?)?;
            self.directory.blocks.push(BlockEntry { lines: block.lines, text, patches, users });
            texts.push(block.text);
        }
        let frame = self.append(&postcard::to_stdvec(&(&self.directory, words.finish()))?)?;
        self.output
            .extend([frame.offset, frame.stored_size.into(), frame.size.into()].into_iter().flat_map(u64::to_le_bytes));
        Ok(FinishedSegment { bytes: self.output, texts })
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

impl OpenChunk {
    /// Returns the number of the line that was added last.
    fn last_line(&self) -> Option<u32> {
        self.run.clone().next_back()
    }
}
