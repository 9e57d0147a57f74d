//! Reads blocks and chunks from a segment.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_model::Digest;
use whyred_model::line::RawLine;
use whyred_triage::LineMemo;
use zstd::zstd_safe::{DCtx, get_error_name};

use super::block::{Block, RawBlock};
use super::common_words::CommonWords;
use super::frames::CompressedFrame;
use super::page::Runs;
use super::users::{BlockUsers, UserSet, UserSets};
use super::{
    Cache, ChunkEntry, Directory, FOOTER_BYTES, Frame, MAGIC, MAGIC_OF_LAYOUT_1, MAX_FRAME_BYTES, Run, prefixes,
};
use crate::{Result, StoreError};

const MAX_SCRATCH_BYTES: usize = 1 << 20;
/// This many of a chunk's first lines show whether its timestamps are in the bodies.
const LINES_PROBED: usize = 3;

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
    static SCRATCH: RefCell<Vec<u8>> = RefCell::default();
}

/// The blocks that have been turned back into their raw form, by their numbers.
pub(super) type RawBlocks = HashMap<u32, RawBlock>;

/// Bytes that can be read at any offset.
pub trait Blob: Send + Sync {
    /// Returns the number of bytes in the blob.
    fn size(&self) -> u64;
    /// Fills `buffer` from `offset`. Fails with [`StoreError::Damaged`] if the bytes do not exist, and with another
    /// error if reading them failed.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()>;
}

impl Blob for Arc<Vec<u8>> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        io::Read::read_exact(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
            .map_err(StoreError::of_reading)
    }
}

/// An open segment. It keeps its directory in memory, and reads everything else on demand.
pub struct Segment {
    name: String,
    /// A number that is unique within the process, and identifies this segment's entries in the cache.
    pub(super) serial: u64,
    blob: Box<dyn Blob>,
    cache: Arc<Cache>,
    pub(super) directory: Directory,
    common_words: CommonWords,
    /// For layout 1, the encoded users of each block, once a search has needed them.
    derived_users: Option<OnceLock<Vec<Vec<u8>>>>,
    /// The text of each block, while a new segment is being indexed.
    texts: Vec<String>,
}

impl Segment {
    /// Opens a segment by reading its directory. `name` appears in error messages.
    pub fn open(name: String, blob: Box<dyn Blob>, cache: Arc<Cache>) -> Result<Self> {
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        let (directory, common_words, derived_users, texts) = Default::default();
        let mut segment = Self { name, serial, blob, cache, directory, common_words, derived_users, texts };
        let (mut magic, mut footer) = ([0; MAGIC.len()], [0; FOOTER_BYTES]);
        let footer_offset = segment.blob.size().saturating_sub(FOOTER_BYTES as u64);
        segment.read_at(0, &mut magic)?;
        segment.read_at(footer_offset, &mut footer)?;
        if magic != *MAGIC && magic != *MAGIC_OF_LAYOUT_1 {
            return Err(segment.damage("it does not start as a segment of this version does"));
        }
        let [offset, stored_size, size] = std::array::from_fn(|index| u64::from_le_bytes(footer.as_chunks().0[index]));
        let [stored_size, size] = [stored_size, size].map(|size| u32::try_from(size).unwrap_or(u32::MAX));
        let directory = segment.frame(Frame { offset, stored_size, size })?;
        if magic == *MAGIC_OF_LAYOUT_1 {
            (segment.directory, segment.derived_users) = (postcard::from_bytes(&directory)?, Some(OnceLock::new()));
        } else {
            (segment.directory, segment.common_words) = postcard::from_bytes(&directory)?;
        }
        Ok(segment)
    }

    /// Has [`Self::scan_block`] take the blocks from `texts`. An empty list makes it read them again.
    pub(crate) fn hold_texts(&mut self, texts: Vec<String>) {
        self.texts = texts;
    }

    /// Returns the number of bytes that the segment takes.
    pub fn size(&self) -> u64 {
        self.blob.size()
    }

    pub fn block_count(&self) -> u32 {
        self.directory.blocks.len() as u32
    }

    /// Returns the total size of the segment's chunks as raw log text.
    pub fn raw_size(&self) -> u64 {
        self.directory.chunks.iter().map(|chunk| chunk.raw_size).sum()
    }

    /// Returns true if the segment is nearly full, so that merging it would gain little.
    pub fn is_large(&self) -> bool {
        self.directory.is_large
    }

    /// Returns the digests of the segment's chunks, in the order of their slots.
    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.directory.chunks.iter().map(|chunk| Digest::from_bytes(chunk.digest))
    }

    /// Calls `inspect` with a block's searchable lines, each followed by LF.
    ///
    /// The block is cached only if `inspect` returns true. Most blocks are searched once without a match, and a reused
    /// buffer is much faster to fill than a new one.
    pub fn scan_block(&self, block: u32, inspect: impl FnOnce(&str) -> bool) -> Result<()> {
        if let Some(text) = self.texts.get(block as usize) {
            inspect(text);
            return Ok(());
        }
        if let Some(known) = self.cache.cached_block((self.serial, block)) {
            inspect(&known.text);
            return Ok(());
        }
        let mut bytes = SCRATCH.take();
        let text = self.block_text(block, &mut bytes)?;
        if inspect(text) && text.len() <= MAX_SCRATCH_BYTES {
            self.cache
                .block((self.serial, block), || Ok(Block::new(text.to_owned(), self.block_lines(block).len())))?;
        }
        if bytes.capacity() <= MAX_SCRATCH_BYTES {
            SCRATCH.set(bytes);
        }
        Ok(())
    }

    fn block_text<'a>(&self, block: u32, buffer: &'a mut Vec<u8>) -> Result<&'a str> {
        let dictionary = match self.directory.dictionary {
            Frame { size: 0, .. } => Arc::default(),
            frame => self.cache.dictionary(self.serial, || self.frame(frame))?,
        };
        self.decompress(self.directory.blocks[block as usize].text, &dictionary, buffer)?;
        simdutf8::basic::from_utf8(buffer).map_err(|error| self.damage(error))
    }

    /// Returns a chunk's bytes exactly as they were written.
    pub fn raw_chunk(&self, slot: u32) -> Result<Vec<u8>> {
        let chunk = self.chunk(slot)?;
        let [shapes, classes, low_bits] = chunk.prefixes.map(|frame| self.frame(frame));
        let runs = self.runs(slot)?;
        let mut numbers = runs.iter().flatten();
        let mut blocks = HashMap::default();
        let mut raw = Vec::with_capacity(chunk.raw_size as usize);
        prefixes::restore(&[shapes?, classes?, low_bits?], &mut raw, |out| {
            let number = numbers.next().ok_or_else(|| self.damage("a chunk lacks a line"))?;
            out.extend_from_slice(self.body(number, &mut blocks)?);
            Ok(())
        })?;
        Ok(raw)
    }

    /// Returns when each wanted line of a chunk was printed, if the line says so. `wanted` holds positions within the
    /// chunk, in ascending order and each once.
    pub(crate) fn times(&self, slot: u32, wanted: &[u32]) -> Result<Vec<Option<Timestamp>>> {
        let (Some(&first), Some(&last)) = (wanted.first(), wanted.last()) else { return Ok(Vec::new()) };
        let [shapes, classes, low_bits] = self.chunk(slot)?.prefixes.map(|frame| self.frame(frame));
        let parts = [shapes?, classes?, low_bits?];
        let mut times = prefixes::times(&parts, wanted)?;
        // Buildkite's timestamps are terminal escapes, and so part of the bodies. Its logs have one on nearly every line.
        let mut has_times_in_bodies = false;
        if parts[1].is_empty() {
            self.visit_bodies(slot, 0, LINES_PROBED, |body| {
                has_times_in_bodies |= RawLine::parse(body).time().is_some()
            })?;
        }
        if has_times_in_bodies {
            let mut position = first;
            self.visit_bodies(slot, first as usize, (last - first + 1) as usize, |body| {
                if let Ok(index) = wanted.binary_search(&position) {
                    times[index] = RawLine::parse(body).time();
                }
                position += 1;
            })?;
        }
        Ok(times)
    }

    /// Calls `each` with `take` of a chunk's lines in their searchable form, after skipping `skip` lines.
    pub(crate) fn visit_lines(&self, slot: u32, skip: usize, take: usize, mut each: impl FnMut(&str)) -> Result<()> {
        self.visit_in_blocks(slot, positions(skip, take), |block, index| each(block.line(index)))
    }

    /// Does what [`Self::visit_lines`] does, and gives each line with the memo that all its users share.
    pub(crate) fn visit_with_memos(
        &self,
        slot: u32,
        skip: usize,
        take: usize,
        mut each: impl FnMut(&str, &LineMemo),
    ) -> Result<()> {
        self.visit_in_blocks(slot, positions(skip, take), |block, index| each(block.line(index), block.memo(index)))
    }

    /// Calls `each` with the block of each line at these positions of a chunk, and the line's index in that block.
    fn visit_in_blocks(&self, slot: u32, positions: Range<u32>, mut each: impl FnMut(&Block, u32)) -> Result<()> {
        let mut blocks = HashMap::default();
        let (mut lines, mut current) = (0..0, None);
        for (_, run) in self.runs(slot)?.within(positions) {
            for number in run {
                if !lines.contains(&number) {
                    let block = self.block_of(number);
                    lines = self.block_lines(block);
                    current = Some(match blocks.entry(block) {
                        Entry::Occupied(known) => Arc::clone(known.get()),
                        Entry::Vacant(new) => Arc::clone(new.insert(self.block(block)?)),
                    });
                }
                if let Some(block) = &current {
                    each(block, number - lines.start);
                }
            }
        }
        Ok(())
    }

    /// Does what [`Self::visit_lines`] does, but with line bodies: raw lines with their escape sequences, and without
    /// prefix and line ending.
    pub(crate) fn visit_bodies(&self, slot: u32, skip: usize, take: usize, mut each: impl FnMut(&[u8])) -> Result<()> {
        let mut blocks = HashMap::default();
        for number in self.runs(slot)?.within(positions(skip, take)).flat_map(|(_, run)| run) {
            each(self.body(number, &mut blocks)?);
        }
        Ok(())
    }

    /// Returns a line's body, and adds its block to `blocks` if that is not there yet.
    pub(super) fn body<'a>(&self, number: u32, blocks: &'a mut RawBlocks) -> Result<&'a [u8]> {
        let (block, index) = self.locate(number);
        let lines = match blocks.entry(block) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let searchable = self.block(block)?;
                let patches = self.frame(self.directory.blocks[block as usize].patches)?;
                new.insert(searchable.patched(&patches)?)
            }
        };
        Ok(lines.line(index))
    }

    pub(crate) fn chunk(&self, slot: u32) -> Result<&ChunkEntry> {
        self.directory.chunks.get(slot as usize).ok_or_else(|| self.damage(format_args!("it has no chunk {slot}")))
    }

    pub(crate) fn block(&self, block: u32) -> Result<Arc<Block>> {
        self.cache.block((self.serial, block), || {
            let line_count = self.block_lines(block).len();
            if self.directory.blocks[block as usize].text.size as usize <= MAX_SCRATCH_BYTES {
                return SCRATCH
                    .with_borrow_mut(|buffer| Ok(Block::new(self.block_text(block, buffer)?.to_owned(), line_count)));
            }
            let mut bytes = Vec::new();
            self.block_text(block, &mut bytes)?;
            String::from_utf8(bytes).map(|text| Block::new(text, line_count)).map_err(|error| self.damage(error))
        })
    }

    /// Returns the slots of the chunks that use any of these lines of a block. `numbers` must be in ascending order.
    pub(crate) fn users_of(&self, block: u32, numbers: &[u32]) -> Result<RoaringBitmap> {
        let entry = &self.directory.blocks[block as usize];
        let users: BlockUsers = match &self.derived_users {
            None => postcard::from_bytes(&self.frame(entry.users)?)?,
            Some(derived) => {
                if derived.get().is_none() {
                    _ = derived.set(self.derive_users()?);
                }
                postcard::from_bytes(&derived.wait()[block as usize])?
            }
        };
        Ok(users.of_lines(numbers.iter().map(|number| number - entry.lines.start)))
    }

    /// Returns the slots of the chunks that hold a case-folded text, if the segment has noted them.
    pub(crate) fn users_of_common_word(&self, text: &[u8]) -> Option<RoaringBitmap> {
        self.common_words.users_of(text)
    }

    /// Works out the encoded users of every block from the runs of all chunks.
    fn derive_users(&self) -> Result<Vec<Vec<u8>>> {
        let mut sets = UserSets::default();
        let mut of_lines = vec![UserSet::default(); self.line_count() as usize];
        for (slot, chunk) in (0..).zip(&self.directory.chunks) {
            for number in self.read_runs(chunk)?.iter().flatten() {
                of_lines[number as usize] = sets.with(of_lines[number as usize], slot);
            }
        }
        let users = |lines: Run| sets.of_block(lines.map(|number| of_lines[number as usize]));
        self.directory.blocks.iter().map(|block| Ok(postcard::to_stdvec(&users(block.lines.clone()))?)).collect()
    }

    pub(crate) fn chunk_count(&self) -> u32 {
        self.directory.chunks.len() as u32
    }

    pub(crate) fn block_lines(&self, block: u32) -> Run {
        self.directory.blocks[block as usize].lines.clone()
    }

    pub(crate) fn block_of(&self, number: u32) -> u32 {
        self.directory.block_of(number)
    }

    pub(super) fn line_count(&self) -> u32 {
        self.directory.blocks.last().map_or(0, |block| block.lines.end)
    }

    /// Returns a chunk's lines in order, as runs of the segment's line numbers.
    pub(crate) fn runs(&self, slot: u32) -> Result<Arc<Runs>> {
        self.cache.runs((self.serial, slot), || self.read_runs(self.chunk(slot)?))
    }

    fn read_runs(&self, chunk: &ChunkEntry) -> Result<Runs> {
        let page = self.frame(self.directory.pages[chunk.page as usize])?;
        Ok(Runs::decode(&page, chunk.runs.clone(), chunk.new_lines.start)?)
    }

    /// Returns the block that holds a line, and the line's index within that block.
    fn locate(&self, number: u32) -> (u32, u32) {
        let block = self.block_of(number);
        (block, number - self.block_lines(block).start)
    }

    /// Reads and decompresses a frame that uses no dictionary.
    fn frame(&self, frame: Frame) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.decompress(frame, &[], &mut content)?;
        Ok(content)
    }

    /// Returns a frame as it is stored, after checking that it is not damaged. It must use no dictionary.
    pub(super) fn verified_frame(&self, frame: Frame) -> Result<CompressedFrame> {
        let stored = self.decompress(frame, &[], &mut Vec::new())?;
        Ok(CompressedFrame { stored, size: frame.size })
    }

    /// Replaces `content` with that of a frame, and returns the frame's stored bytes.
    fn decompress(&self, frame: Frame, dictionary: &[u8], content: &mut Vec<u8>) -> Result<Vec<u8>> {
        content.clear();
        if frame.size == 0 {
            return Ok(Vec::new());
        }
        if frame.size.max(frame.stored_size) > MAX_FRAME_BYTES {
            return Err(self.damage("a frame has an impossible size"));
        }
        let mut stored = vec![0; frame.stored_size as usize];
        self.read_at(frame.offset, &mut stored)?;
        content.reserve_exact(frame.size as usize);
        DECOMPRESSOR
            .with_borrow_mut(|context| context.decompress_using_dict(content, &stored, dictionary))
            .map_err(|code| self.damage(get_error_name(code)))?;
        Ok(stored)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.blob.read_at(offset, buffer).map_err(|error| match error {
            StoreError::Damaged(what) => self.damage(what),
            StoreError::Unavailable(why) => StoreError::Unavailable(format!("{}: {why}", self.name)),
            other => other,
        })
    }

    fn damage(&self, what: impl Display) -> StoreError {
        StoreError::Damaged(format!("{}: {what}", self.name))
    }
}

/// Returns the positions of `take` lines of a chunk, after its first `skip` lines.
fn positions(skip: usize, take: usize) -> Range<u32> {
    let clamped = |position: usize| u32::try_from(position).unwrap_or(u32::MAX);
    clamped(skip)..clamped(skip.saturating_add(take))
}
