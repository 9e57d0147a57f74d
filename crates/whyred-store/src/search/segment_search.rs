//! Searches one segment for one text term. A block is read once at most, and only when a chunk needs it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use roaring::{MultiOps, RoaringBitmap};
use whyred_model::line::LineSeeker;
use whyred_query::{Matcher, Prefilter};

use super::kept_line::KeptLine;
use crate::deadline::Deadline;
use crate::error::{Result, StoreError};
use crate::segment::{Run, Segment};
use crate::segment_info::SegmentId;
use crate::snapshot::Snapshot;

/// With no more candidates than this, sparing some of them is not worth a look at each chunk.
const FEW_BLOCKS: usize = 64;
/// The search for one term adds at most this many blocks to the cache.
const MAX_BLOCKS_CACHED: isize = 96;

/// The matches of a term that have been found in one segment so far. Several threads can search with it at once.
pub(super) struct SegmentSearch {
    segment: Arc<Segment>,
    /// The blocks that the index has proposed, in ascending order.
    candidates: Vec<u32>,
    /// The matches of each block, set once the block is read. A block that is not a candidate starts out set to no
    /// matches.
    blocks: Vec<OnceLock<Result<Option<Box<BlockMatches>>>>>,
    /// The slots of all matching chunks, if the term is one of the segment's common words.
    known_slots: Option<RoaringBitmap>,
    budgets: Arc<Budgets>,
}

/// What the search for one term may still keep in memory, in all of its segments together.
pub(super) struct Budgets {
    /// The bytes for the text of matching lines. At first there are none.
    pub(super) text_bytes: AtomicIsize,
    /// The number of blocks that go into the cache, for the hits to quote and for the next search of the same text.
    /// A search that reads more must not push out what others have cached.
    blocks: AtomicIsize,
}

/// The matching lines of one block.
struct BlockMatches {
    /// Their numbers in the segment, in ascending order.
    numbers: Vec<u32>,
    /// The slots of the chunks that use any of them.
    users: RoaringBitmap,
    /// Their text, if the budget allowed for keeping it.
    kept: Vec<KeptLine>,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { text_bytes: AtomicIsize::new(0), blocks: AtomicIsize::new(MAX_BLOCKS_CACHED) }
    }
}

impl SegmentSearch {
    /// Asks the block index for candidate blocks. Returns None, without opening the segment, if it has none.
    pub(super) fn new(
        snapshot: &Snapshot<'_>,
        id: SegmentId,
        matcher: &Matcher,
        prefilter: &Prefilter,
        budgets: Arc<Budgets>,
    ) -> Result<Option<Self>> {
        let proposed = snapshot.logs().candidates(id, prefilter)?;
        if proposed.as_ref().is_some_and(RoaringBitmap::is_empty) {
            return Ok(None);
        }
        let segment = snapshot.logs().segment(id)?;
        let mut candidates = proposed.map_or_else(|| Vec::from_iter(0..segment.block_count()), Vec::from_iter);
        candidates.retain(|&block| block < segment.block_count());
        let mut blocks = Vec::from_iter((0..segment.block_count()).map(|_| OnceLock::from(Ok(None))));
        for &block in &candidates {
            blocks[block as usize] = OnceLock::new();
        }
        let known_slots = matcher.sole_text().and_then(|text| segment.users_of_common_word(text));
        Ok(Some(Self { segment, candidates, blocks, known_slots, budgets }))
    }

    /// Returns how many blocks [`Self::matching_slots`] reads at most.
    pub(super) fn blocks_to_read(&self, reads_all: bool) -> u64 {
        if reads_all || self.known_slots.is_none() { self.candidates.len() as u64 } else { 0 }
    }

    /// Returns whether a block has a match that the chunk in `slot` uses, or None if the block has not been read
    /// successfully.
    fn has_match_for(&self, block: u32, slot: u32) -> Option<bool> {
        let matches = self.blocks[block as usize].get()?.as_ref().ok()?;
        Some(matches.as_ref().is_some_and(|matches| matches.users.contains(slot)))
    }

    /// Returns false if what is known rules out a match in a chunk.
    pub(super) fn may_match(&self, slot: u32) -> bool {
        if let Some(slots) = &self.known_slots {
            return slots.contains(slot);
        }
        let is_ruled_out = |&block: &u32| self.has_match_for(block, slot) == Some(false);
        !self.segment.chunk(slot).is_ok_and(|chunk| chunk.blocks.iter().all(is_ruled_out))
    }

    /// Returns true if a chunk has a matching line.
    pub(super) fn chunk_matches(&self, matcher: &Matcher, slot: u32, deadline: Deadline<'_>) -> Result<bool> {
        let blocks = &self.segment.chunk(slot)?.blocks;
        if let Some(slots) = &self.known_slots {
            return Ok(slots.contains(slot));
        }
        // The blocks that were read for other jobs often decide the answer.
        if blocks.iter().any(|&block| self.has_match_for(block, slot) == Some(true)) {
            return Ok(true);
        }
        for &block in blocks {
            if self.read_block(matcher, block, deadline)?.is_some_and(|matches| matches.users.contains(slot)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the slots of all chunks that have a matching line.
    ///
    /// Unless it `reads_all`, it spares the blocks that only matching chunks use, which for a common word is many.
    pub(super) fn matching_slots(
        &self,
        matcher: &Matcher,
        reads_all: bool,
        deadline: Deadline<'_>,
    ) -> Result<RoaringBitmap> {
        if let Some(slots) = self.known_slots.as_ref().filter(|_| !reads_all) {
            return Ok(slots.clone());
        } else if reads_all || self.candidates.len() <= FEW_BLOCKS {
            self.candidates.par_iter().try_for_each(|&block| self.read_block(matcher, block, deadline).map(drop))?;
        } else {
            let slots = (0..self.segment.chunk_count()).into_par_iter();
            slots.try_for_each(|slot| self.chunk_matches(matcher, slot, deadline).map(drop))?;
        }
        Ok(self.candidates.iter().filter_map(|&block| Some(&self.known_matches(block)?.users)).union())
    }

    /// Returns a chunk's first `limit` matching lines among those at these positions within it. Each comes as its
    /// position in the chunk and its number in the segment. Blocks are read as their lines come up.
    pub(super) fn matching_lines(
        &self,
        matcher: &Matcher,
        slot: u32,
        positions: Range<u32>,
        limit: usize,
        deadline: Deadline<'_>,
    ) -> Result<Vec<(u32, u32)>> {
        let possible_lines = |&block: &u32| match (self.has_match_for(block, slot), self.known_matches(block)) {
            (Some(false), _) => None,
            (_, Some(BlockMatches { numbers, .. })) => Some((*numbers.first()?..numbers.last()? + 1, block)),
            (_, None) => Some((self.segment.block_lines(block), block)),
        };
        let possible: Vec<(Run, u32)> = self.segment.chunk(slot)?.blocks.iter().filter_map(possible_lines).collect();
        let mut found = Vec::new();
        for (position, run) in self.segment.runs(slot)?.within(positions) {
            let first = possible.partition_point(|(lines, _)| lines.end <= run.start);
            for &(_, block) in possible[first..].iter().take_while(|(lines, _)| lines.start < run.end) {
                let Some(BlockMatches { numbers, .. }) = self.read_block(matcher, block, deadline)? else { continue };
                let from_start = &numbers[numbers.partition_point(|&number| number < run.start)..];
                let in_run = from_start.iter().take_while(|&&number| number < run.end).take(limit - found.len());
                found.extend(in_run.map(|&number| (position + (number - run.start), number)));
                if found.len() == limit {
                    return Ok(found);
                }
            }
        }
        Ok(found)
    }

    /// Searches all blocks of these chunks, spread evenly over the threads. Similar jobs would otherwise wait for the
    /// same blocks. An error comes up again when a job needs its block.
    pub(super) fn read_chunks(&self, matcher: &Matcher, slots: &[u32], deadline: Deadline<'_>) {
        let mut is_used = vec![false; self.blocks.len()];
        for chunk in slots.iter().filter_map(|&slot| self.segment.chunk(slot).ok()) {
            chunk.blocks.iter().for_each(|&block| is_used[block as usize] = true);
        }
        let is_due = |&&block: &&u32| is_used[block as usize] && self.blocks[block as usize].get().is_none();
        let unread = Vec::from_iter(self.candidates.iter().filter(is_due));
        unread.into_par_iter().for_each(|&block| _ = self.read_block(matcher, block, deadline));
    }

    /// Returns a line that has been found to match, by its number in the segment. It is read again if it was not kept.
    pub(super) fn line(&self, number: u32) -> Result<Cow<'_, KeptLine>> {
        let block = self.segment.block_of(number);
        if let Some(BlockMatches { numbers, kept, .. }) = self.known_matches(block)
            && let Some(line) = numbers.binary_search(&number).ok().and_then(|index| kept.get(index))
        {
            return Ok(Cow::Borrowed(line));
        }
        let index = number - self.segment.block_lines(block).start;
        Ok(Cow::Owned(KeptLine::new(self.segment.block(block)?.line(index))))
    }

    /// Returns the matches of a block, if it has been read and has any.
    fn known_matches(&self, block: u32) -> Option<&BlockMatches> {
        self.blocks[block as usize].get()?.as_ref().ok()?.as_deref()
    }

    /// Searches a block unless it has been searched already, and returns its matches if it has any.
    #[inline]
    fn read_block(&self, matcher: &Matcher, block: u32, deadline: Deadline<'_>) -> Result<Option<&BlockMatches>> {
        let state = &self.blocks[block as usize];
        if state.get().is_none() {
            deadline.check()?;
        }
        // The outcome is kept, so a block that is begun gets the time that the hits would give it.
        let matches = state.get_or_init(|| self.search_block(matcher, block, deadline.for_hits()));
        Ok(matches.as_ref().map_err(StoreError::clone)?.as_deref())
    }

    fn search_block(&self, matcher: &Matcher, block: u32, deadline: Deadline<'_>) -> Result<Option<Box<BlockMatches>>> {
        let first_line = self.segment.block_lines(block).start;
        let (mut numbers, mut kept, mut searched) = (Vec::new(), Vec::new(), Ok(()));
        self.segment.scan_block(block, |text| {
            searched =
                matcher.find_in_block(text, &|| deadline.check(), |index| numbers.push(first_line + index as u32));
            numbers.sort_unstable();
            numbers.dedup();
            kept = self.keep_lines(text, first_line, &numbers);
            let is_worth_caching = !numbers.is_empty() || self.candidates.len() <= FEW_BLOCKS;
            is_worth_caching && self.budgets.blocks.fetch_sub(1, Ordering::Relaxed) > 0
        })?;
        searched?;
        if numbers.is_empty() {
            return Ok(None);
        }
        Ok(Some(Box::new(BlockMatches { users: self.segment.users_of(block, &numbers)?, numbers, kept })))
    }

    /// Copies the matching lines out of a block's text, unless the budget is spent.
    fn keep_lines(&self, block_text: &str, first_line: u32, numbers: &[u32]) -> Vec<KeptLine> {
        if self.budgets.text_bytes.load(Ordering::Relaxed) <= 0 {
            return Vec::new();
        }
        let mut seeker = LineSeeker::new(block_text);
        let lines =
            Vec::from_iter(numbers.iter().map(|number| KeptLine::new(seeker.line((number - first_line) as usize))));
        self.budgets.text_bytes.fetch_sub(lines.iter().map(KeptLine::size).sum::<usize>() as isize, Ordering::Relaxed);
        lines
    }
}
