//! Searches one segment for one text term. A block is read once at most, and only when a chunk needs it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use roaring::RoaringBitmap;
use whyred_model::line::LineSeeker;
use whyred_query::{Matcher, Prefilter};

use super::kept_line::KeptLine;
use crate::deadline::Deadline;
use crate::error::{Result, StoreError};
use crate::segment::{Run, Segment};
use crate::segment_info::SegmentId;
use crate::snapshot::Snapshot;

/// This many of the first blocks with a match go into the cache, since the hits will quote them.
const BLOCKS_KEPT: u64 = 48;

/// A span is narrow if the lines that a chunk can use are at least this many times as many.
const NARROW_SPAN_SHARE: u64 = 8;

/// The matches of a term that have been found in one segment so far. Several threads can search with it at once.
pub(super) struct SegmentSearch {
    segment: Arc<Segment>,
    /// The matches of each block, set once the block is read. A block that is not a candidate starts out set to no
    /// matches.
    blocks: Vec<OnceLock<Result<Option<BlockMatches>>>>,
    /// A bit for each line, set once its block has been read and it matched.
    matching_lines: Vec<AtomicU64>,
    blocks_kept: AtomicU64,
    /// The bytes that the search may still spend on keeping the text of matching lines, in all of its segments.
    text_budget: Arc<AtomicIsize>,
}

/// Summarises the matching lines of one block.
struct BlockMatches {
    /// The range from the first matching line to the last.
    span: Run,
    /// The slot of the last chunk that uses any of the matching lines.
    last_chunk: u32,
    kept: KeptLines,
}

/// The matching lines of one block in ascending order, if the budget allowed for keeping them.
#[derive(Default)]
struct KeptLines {
    /// The numbers are apart from the lines, so that a binary search reads little memory.
    numbers: Vec<u32>,
    lines: Vec<KeptLine>,
}

impl SegmentSearch {
    /// Asks the block index for candidate blocks. Returns None if the segment has none.
    pub(super) fn new(
        snapshot: &Snapshot<'_>,
        id: SegmentId,
        prefilter: &Prefilter,
        text_budget: Arc<AtomicIsize>,
    ) -> Result<Option<Self>> {
        let candidates = snapshot.logs().candidates(id, prefilter)?;
        if candidates.as_ref().is_some_and(RoaringBitmap::is_empty) {
            return Ok(None);
        }
        let segment = snapshot.logs().segment(id)?;
        let is_candidate = |block| candidates.as_ref().is_none_or(|blocks| blocks.contains(block));
        let state = |block| if is_candidate(block) { OnceLock::new() } else { OnceLock::from(Ok(None)) };
        let blocks = (0..segment.block_count()).map(state).collect();
        let matching_lines = (0..segment.line_count().div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Ok(Some(Self { segment, blocks, matching_lines, blocks_kept: AtomicU64::new(0), text_budget }))
    }

    /// Returns the span of a block's matches. Returns `Some(None)` if the chunk in `slot` cannot have any of them, and
    /// None if the block has not been read successfully.
    fn known_span(&self, block: u32, slot: u32) -> Option<Option<Run>> {
        let matches = self.blocks[block as usize].get()?.as_ref().ok()?;
        Some(matches.as_ref().filter(|matches| slot <= matches.last_chunk).map(|matches| matches.span.clone()))
    }

    /// Returns false if what is known rules out a match in a chunk.
    pub(super) fn may_match(&self, slot: u32) -> bool {
        let is_ruled_out = |&block: &u32| self.known_span(block, slot) == Some(None);
        !self.segment.chunk(slot).is_ok_and(|chunk| chunk.blocks.iter().all(is_ruled_out))
    }

    /// Returns true if a chunk has a matching line.
    pub(super) fn chunk_matches(&self, matcher: &Matcher, slot: u32, deadline: Deadline<'_>) -> Result<bool> {
        let segment = &*self.segment;
        let chunk = segment.chunk(slot)?;
        let has_match_in = |span: Run| {
            let own = span.start.max(chunk.new_lines.start)..span.end.min(chunk.new_lines.end);
            let Run { start, end } = span;
            let overlaps = move |run: &&Run| (run.start < end) & (start < run.end);
            // The chunk's runs are only needed for lines that an earlier chunk added to the segment.
            let by_runs = || {
                if u64::from(end - start) * NARROW_SPAN_SHARE > chunk.new_lines.end.into() {
                    return Ok(segment.runs(slot)?.iter().any(|run| self.any_matches(run)));
                }
                // Most groups of runs have no overlap with a narrow span. Counting finds that out without branching.
                let is_near = |runs: &&[Run]| runs.iter().filter(overlaps).count() > 0;
                Ok(segment
                    .runs(slot)?
                    .chunks(32)
                    .filter(is_near)
                    .flatten()
                    .filter(overlaps)
                    .any(|run| self.any_matches(run)))
            };
            if !own.is_empty() && self.any_matches(&own) {
                return Ok::<_, StoreError>(true);
            }
            if span.start < chunk.new_lines.start { by_runs() } else { Ok(false) }
        };
        // The blocks that were read for other jobs often decide the answer.
        let mut unread = Vec::new();
        let mut known: Option<Run> = None;
        for &block in &chunk.blocks {
            match self.known_span(block, slot) {
                Some(Some(span)) => known = Some(known.map_or(span.start, |known| known.start)..span.end),
                Some(None) => {}
                None => unread.push(block),
            }
        }
        if known.map_or(Ok(false), has_match_in)? {
            return Ok(true);
        }
        for block in unread {
            self.read_block(matcher, block, deadline)?;
            if self.known_span(block, slot).flatten().map_or(Ok(false), has_match_in)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the positions of a chunk's first `limit` matching lines within the chunk. It reads as few blocks as it can.
    pub(super) fn matching_indexes(
        &self,
        matcher: &Matcher,
        slot: u32,
        limit: usize,
        deadline: Deadline<'_>,
    ) -> Result<Vec<u64>> {
        let segment = &*self.segment;
        let mut indexes = Vec::new();
        let mut run_index = 0;
        let (mut block_lines, mut span) = (0..0, None);
        let possible = |&block: &u32| self.known_span(block, slot).unwrap_or_else(|| Some(segment.block_lines(block)));
        let possible: Vec<Run> = segment.chunk(slot)?.blocks.iter().filter_map(possible).collect();
        let is_possible = |run: &Run| {
            let next = possible.get(possible.partition_point(|span| span.end <= run.start));
            next.is_some_and(|span| span.start < run.end)
        };
        for run in segment.runs(slot)?.iter() {
            let mut start = if is_possible(run) { run.start } else { run.end };
            while start < run.end {
                if indexes.len() == limit {
                    return Ok(indexes);
                }
                if !block_lines.contains(&start) {
                    let block = segment.block_of(start);
                    (block_lines, span) = (segment.block_lines(block), self.read_block(matcher, block, deadline)?);
                }
                let end = block_lines.end.min(run.end);
                let matching =
                    span.iter().flat_map(|span| self.matches_within(start.max(span.start)..end.min(span.end)));
                indexes.extend(
                    matching.map(|number| run_index + u64::from(number - run.start)).take(limit - indexes.len()),
                );
                start = end;
            }
            run_index += u64::from(run.end - run.start);
        }
        Ok(indexes)
    }

    /// Returns all matching lines among those of a chunk that have these positions within it. Each comes as its
    /// position and its number in the segment.
    pub(super) fn all_matching(
        &self,
        matcher: &Matcher,
        slot: u32,
        positions: Range<u32>,
        deadline: Deadline<'_>,
    ) -> Result<Vec<(u32, u32)>> {
        for &block in self.segment.chunk(slot)?.blocks.iter().filter(|&&block| !self.has_read(block)) {
            self.read_block(matcher, block, deadline)?;
        }
        let mut found = Vec::new();
        let mut position = 0;
        for run in self.segment.runs(slot)?.iter() {
            let end = position + (run.end - run.start);
            if end > positions.start && self.any_matches(run) {
                let lines = self.matches_within(run.clone()).map(|number| (position + number - run.start, number));
                found.extend(
                    lines.skip_while(|(own, _)| *own < positions.start).take_while(|(own, _)| *own < positions.end),
                );
            }
            position = end;
            if position >= positions.end {
                break;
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
        let unread = Vec::from_iter(
            (0..self.blocks.len() as u32).filter(|&block| is_used[block as usize] && !self.has_read(block)),
        );
        unread.into_par_iter().for_each(|block| _ = self.read_block(matcher, block, deadline));
    }

    /// Returns true if a block's matches are known.
    fn has_read(&self, block: u32) -> bool {
        matches!(self.blocks[block as usize].get(), Some(Ok(_)))
    }

    /// Returns a line that has been found to match, by its number in the segment. It is read again if it was not kept.
    pub(super) fn line(&self, number: u32) -> Result<Cow<'_, KeptLine>> {
        let block = self.segment.block_of(number);
        if let Some(Ok(Some(BlockMatches { kept, .. }))) = self.blocks[block as usize].get()
            && let Ok(index) = kept.numbers.binary_search(&number)
        {
            return Ok(Cow::Borrowed(&kept.lines[index]));
        }
        let index = number - self.segment.block_lines(block).start;
        Ok(Cow::Owned(KeptLine::new(self.segment.block(block)?.line(index))))
    }

    /// Searches a block unless it has been searched already, and returns the span of its matches.
    fn read_block(&self, matcher: &Matcher, block: u32, deadline: Deadline<'_>) -> Result<Option<Run>> {
        if self.blocks[block as usize].get().is_none() {
            deadline.check()?;
        }
        let read = || {
            let segment = &*self.segment;
            let first_line = segment.block_lines(block).start;
            let (mut span, mut searched, mut kept): (Option<Run>, _, _) = (None, Ok(()), KeptLines::default());
            segment.scan_block(block, |text| {
                // The outcome is kept, so a block that is begun gets the time that the hits would give it.
                searched = matcher.find_in_block(text, &|| deadline.for_hits().check(), |index| {
                    let number = first_line + index as u32;
                    // The `OnceLock` publishes these bits to whoever sees the block as read.
                    self.matching_lines[number as usize / 64].fetch_or(1 << (number % 64), Ordering::Relaxed);
                    let span = span.get_or_insert(number..number);
                    *span = span.start.min(number)..span.end.max(number + 1);
                });
                kept = span.clone().map(|span| self.keep_lines(text, first_line, span)).unwrap_or_default();
                span.is_some() && self.blocks_kept.fetch_add(1, Ordering::Relaxed) < BLOCKS_KEPT
            })?;
            searched?;
            let last_chunk = || segment.last_chunk_with(block, |lines| self.any_matches(lines));
            span.map(|span| Ok(BlockMatches { span, last_chunk: last_chunk()?, kept })).transpose()
        };
        let matches = self.blocks[block as usize].get_or_init(read).as_ref().map_err(StoreError::clone)?;
        Ok(matches.as_ref().map(|matches| matches.span.clone()))
    }

    /// Copies the matching lines out of a block's text, unless the budget is spent.
    fn keep_lines(&self, block_text: &str, first_line: u32, span: Run) -> KeptLines {
        if self.text_budget.load(Ordering::Relaxed) <= 0 {
            return KeptLines::default();
        }
        let mut seeker = LineSeeker::new(block_text);
        let numbers = Vec::from_iter(self.matches_within(span));
        let lines =
            Vec::from_iter(numbers.iter().map(|number| KeptLine::new(seeker.line((number - first_line) as usize))));
        self.text_budget.fetch_sub(lines.iter().map(KeptLine::size).sum::<usize>() as isize, Ordering::Relaxed);
        KeptLines { numbers, lines }
    }

    /// Returns the numbers of those lines of a run that have been found to match.
    fn matches_within(&self, run: Run) -> impl Iterator<Item = u32> {
        let mut next = run.start;
        std::iter::from_fn(move || {
            while next < run.end {
                let bits = self.matching_lines[next as usize / 64].load(Ordering::Relaxed) >> (next % 64);
                if bits == 0 {
                    next = (next / 64 + 1) * 64;
                } else {
                    next += bits.trailing_zeros() + 1;
                    return (next <= run.end).then_some(next - 1);
                }
            }
            None
        })
    }

    /// Returns true if any line of a non-empty run has been found to match.
    #[inline]
    fn any_matches(&self, run: &Run) -> bool {
        let (first, last) = (run.start as usize, run.end as usize - 1);
        let word = |index: usize| self.matching_lines[index].load(Ordering::Relaxed);
        let (from_first, up_to_last) = (u64::MAX << (first % 64), u64::MAX >> (63 - last % 64));
        if first / 64 == last / 64 {
            return word(first / 64) & from_first & up_to_last != 0;
        }
        word(first / 64) & from_first != 0
            || word(last / 64) & up_to_last != 0
            || (first / 64 + 1..last / 64).any(|index| word(index) != 0)
    }
}
