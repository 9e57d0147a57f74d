//! Builds a segment in memory.

use foldhash::HashSet;
use rayon::prelude::*;
use whyred_model::Digest;
use whyred_model::line::{self, RawLine};
use zstd::bulk::Compressor;
use zstd::dict::EncoderDictionary;
use zstd::zstd_safe::CParameter;

use super::lines::{Lines, OpenBlock};
use super::page::Page;
use super::prefixes::PrefixWriter;
use super::{BlockEntry, ChunkEntry, Directory, Frame, MAGIC, dictionary};
use crate::{Result, in_background};

const COMPRESSION_LEVEL: i32 = 3;
const RUNS_PER_PAGE: u32 = 4096;
/// These two bound the writer's memory on logs that repeat nothing.
const MAX_DISTINCT_BYTES: usize = 144 << 20;
const MAX_DISTINCT_LINES: u32 = 1_700_000;

#[derive(Default)]
pub struct SegmentWriter {
    output: Output,
    directory: Directory,
    digests: HashSet<Digest>,
    raw_size: u64,
    lines: Lines,
    page: Page,
}

struct Output {
    bytes: Vec<u8>,
    compressor: Compressor<'static>,
}

impl SegmentWriter {
    /// The raw size at which a segment is full.
    pub const TARGET_RAW_SIZE: u64 = 256 << 20;

    pub fn is_full(&self) -> bool {
        self.has_reached(100)
    }

    /// Whether it is at this percentage of any of its limits.
    fn has_reached(&self, percent: u32) -> bool {
        self.raw_size >= Self::TARGET_RAW_SIZE / 100 * u64::from(percent)
            || self.lines.size >= MAX_DISTINCT_BYTES / 100 * percent as usize
            || self.lines.len() >= MAX_DISTINCT_LINES / 100 * percent
    }

    /// A chunk that the segment already has is ignored.
    pub fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<()> {
        if !self.digests.insert(digest) {
            return Ok(());
        }
        let (first_new_line, first_run) = (self.lines.len(), self.page.len());
        let (mut prefixes, mut blocks) = (PrefixWriter::default(), Vec::new());
        let (mut run, mut lines) = (0..0, 0);
        for raw_line in line::split(raw) {
            let parts = RawLine::parse(raw_line);
            prefixes.push(&parts);
            let number = self.lines.number_of(parts.body, run.clone().next_back())?;
            if number != run.end {
                let ended = std::mem::replace(&mut run, number..number);
                Some(ended).filter(|ended| !ended.is_empty()).into_iter().for_each(|ended| self.page.push(ended));
            }
            (run.end, lines) = (number + 1, lines + 1);
            let block = self.lines.block_of(number);
            if !blocks.iter().rev().take(4).any(|&known| known == block) {
                blocks.push(block);
            }
        }
        if !run.is_empty() {
            self.page.push(run);
        }
        blocks.sort_unstable();
        blocks.dedup();
        blocks.shrink_to_fit();
        let [shapes, low_bytes, high_parts] = prefixes.finish()?;
        self.raw_size += raw.len() as u64;
        self.directory.chunks.push(ChunkEntry {
            digest: digest.to_bytes(),
            raw_size: raw.len() as u64,
            lines,
            blocks,
            new_lines: first_new_line..self.lines.len(),
            page: self.directory.pages.len() as u32,
            runs: first_run..self.page.len(),
            prefixes: [self.output.add(&shapes)?, self.output.add(&low_bytes)?, self.output.add(&high_parts)?],
        });
        if self.page.len() >= RUNS_PER_PAGE { self.close_page() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.close_page()?;
        self.directory.is_large = self.has_reached(85);
        let blocks = std::mem::take(&mut self.lines).blocks;
        let dictionary = dictionary::sample(&blocks);
        self.directory.dictionary = self.output.add(dictionary.as_bytes())?;
        let texts = match &dictionary[..] {
            "" => blocks.iter().map(|block| self.output.compressor.compress(block.text.as_bytes())).collect(),
            dictionary => compress_all(&blocks, dictionary),
        }?;
        for (block, stored) in blocks.into_iter().zip(texts) {
            let (text, patches) = (self.output.append(&stored, block.text.len()), self.output.add(&block.patches)?);
            self.directory.blocks.push(BlockEntry { lines: block.lines, text, patches });
        }
        let frame = self.output.add(&postcard::to_stdvec(&self.directory)?)?;
        self.output.bytes.extend([frame.offset, frame.stored_size, frame.size].into_iter().flat_map(u64::to_le_bytes));
        Ok(self.output.bytes)
    }

    fn close_page(&mut self) -> Result<()> {
        self.directory.pages.push(self.output.add(&postcard::to_stdvec(&self.page)?)?);
        self.page = self.page.following();
        Ok(())
    }
}

fn compress_all(blocks: &[OpenBlock], dictionary: &str) -> std::io::Result<Vec<Vec<u8>>> {
    let dictionary = EncoderDictionary::copy(dictionary.as_bytes(), COMPRESSION_LEVEL);
    let compressor = || with_checksums(Compressor::with_prepared_dictionary(&dictionary));
    let compress = |compressor: &mut Compressor<'_>, block: &OpenBlock| {
        // What it returns has room for the whole text.
        compressor.compress(block.text.as_bytes()).map(|stored| stored.as_slice().to_vec())
    };
    in_background(|| blocks.par_iter().with_min_len(4).map_init(compressor, compress).collect())
}

fn with_checksums(made: std::io::Result<Compressor<'_>>) -> Compressor<'_> {
    let with = made.and_then(|mut made| made.set_parameter(CParameter::ChecksumFlag(true)).map(|()| made));
    with.expect("zstd takes these settings")
}

impl Default for Output {
    fn default() -> Self {
        Self { bytes: MAGIC.to_vec(), compressor: with_checksums(Compressor::new(COMPRESSION_LEVEL)) }
    }
}

impl Output {
    fn add(&mut self, content: &[u8]) -> Result<Frame> {
        if content.is_empty() {
            return Ok(Frame::default());
        }
        let stored = self.compressor.compress(content)?;
        Ok(self.append(&stored, content.len()))
    }

    fn append(&mut self, stored: &[u8], size: usize) -> Frame {
        let frame = Frame { offset: self.bytes.len() as u64, stored_size: stored.len() as u64, size: size as u64 };
        self.bytes.extend(stored);
        frame
    }
}
