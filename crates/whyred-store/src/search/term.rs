//! Finds the jobs that hold one text term. A block is read once at most, and only for a job still in doubt.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use whyred_query::{Matcher, Needs, Term};

use crate::error::unless_unreadable;
use crate::segment::Run;
use crate::{ChunkPlace, Deadline, JobRow, LogReader, Result, Roster, Segment, SegmentId, Snapshot, StoreError};

/// The first blocks with a match go into the cache, as the hits will quote them.
const BLOCKS_KEPT: u64 = 48;

/// The deadline is checked once for this many lines beside the log.
pub(super) const LINES_PER_CHECK: usize = 16;

/// The jobs that could not be searched, and why.
#[derive(Default)]
pub(super) struct Unreadable {
    pub(super) jobs: RoaringBitmap,
    pub(super) causes: BTreeSet<StoreError>,
}

impl Unreadable {
    fn sift<T>(&mut self, row: &JobRow, result: Result<T>) -> Result<Option<T>> {
        let value = unless_unreadable(result, &mut self.causes)?;
        self.jobs.extend(value.is_none().then_some(row.no));
        Ok(value)
    }

    pub(super) fn warning(&self) -> Option<String> {
        let (mut damage, mut others) = (Vec::new(), Vec::new());
        for cause in &self.causes {
            match cause {
                StoreError::Damaged(what) => damage.push(what.as_str()),
                other => others.push(other.to_string()),
            }
        }
        others.truncate(1);
        others.extend((!damage.is_empty()).then(|| StoreError::Damaged(damage.join("; ")).to_string()));
        let left_out = match self.jobs.len() {
            0 => String::new(),
            jobs => format!(", so {} could not be searched", whyred_triage::count(jobs, "job")),
        };
        let advice = if damage.is_empty() { "" } else { "; run `whyred check`" };
        (!others.is_empty()).then(|| format!("{}{left_out}{advice}", others.join("; ")))
    }
}

pub(super) struct TermSearch {
    pub(super) term: Term,
    pub(super) matcher: Matcher,
    pub(super) is_wanted: bool,
    needs: Needs,
    beside_log: BesideLog,
    /// None for a segment with no candidate block.
    segments: HashMap<SegmentId, Option<SegmentSearch>>,
}

/// What is known of the jobs' names, annotations and error details.
enum BesideLog {
    Unread,
    /// They were read for one batch of jobs. Most terms of a long paste are never asked about another.
    ReadOnce,
    /// All jobs that match there.
    Matched(RoaringBitmap),
}

struct SegmentSearch {
    segment: Arc<Segment>,
    /// A block that is no candidate is known to have no match.
    blocks: Vec<OnceLock<Result<Option<BlockMatches>>>>,
    /// A bit for each line, set once its block has been read and it matched.
    matching_lines: Vec<AtomicU64>,
    blocks_kept: AtomicU64,
}

#[derive(Clone)]
struct BlockMatches {
    /// From the first matching line to the last.
    span: Run,
    /// No later chunk has any of them.
    last_chunk: u32,
}

impl TermSearch {
    pub(super) fn new(term: &Term, is_wanted: bool) -> Self {
        let matcher = Matcher::new(term);
        Self {
            term: term.clone(),
            needs: matcher.needs(),
            matcher,
            is_wanted,
            beside_log: BesideLog::Unread,
            segments: HashMap::default(),
        }
    }

    /// Those of `jobs` that hold the term. Jobs that cannot be read go into `unreadable`.
    pub(super) fn matching(
        &mut self,
        snapshot: &dyn Snapshot,
        roster: &Roster,
        jobs: &RoaringBitmap,
        deadline: Deadline<'_>,
        unreadable: &mut Unreadable,
    ) -> Result<RoaringBitmap> {
        deadline.check()?;
        let mut matched = self.matching_beside_log(snapshot, jobs, deadline)?;
        let unmatched = jobs - &matched;
        let mut in_doubt: Vec<&JobRow> = Vec::new();
        for row in roster.rows(&unmatched) {
            if unreadable.sift(row, self.prepare(snapshot, row, deadline))?.is_some()
                && row
                    .chunks
                    .iter()
                    .any(|place| self.search_in(place).is_some_and(|search| search.may_match(place.slot)))
            {
                in_doubt.push(row);
            }
        }
        let answers: Vec<Result<bool>> = in_doubt.par_iter().map(|row| self.log_matches(row, deadline)).collect();
        for (row, answer) in in_doubt.into_iter().zip(answers) {
            matched.extend((unreadable.sift(row, answer)? == Some(true)).then_some(row.no));
        }
        Ok(matched)
    }

    fn matching_beside_log(
        &mut self,
        snapshot: &dyn Snapshot,
        jobs: &RoaringBitmap,
        deadline: Deadline<'_>,
    ) -> Result<RoaringBitmap> {
        let only_these = match &self.beside_log {
            BesideLog::Matched(matched) => return Ok(jobs & matched),
            BesideLog::Unread => true,
            BesideLog::ReadOnce => false,
        };
        let mut matched = RoaringBitmap::new();
        for text in self.matcher.text_columns() {
            let column = snapshot.column(&text.column())?;
            let lines = column.iter().filter(|(_, having)| !only_these || !having.is_disjoint(jobs));
            for (index, (line, having)) in lines.enumerate() {
                if index % LINES_PER_CHECK == 0 {
                    deadline.check()?;
                }
                if self.matcher.is_match(line, text, &|| deadline.check())? {
                    matched |= having;
                    if only_these && jobs.is_subset(&matched) {
                        break;
                    }
                }
            }
        }
        let among_jobs = jobs & &matched;
        self.beside_log = if only_these { BesideLog::ReadOnce } else { BesideLog::Matched(matched) };
        Ok(among_jobs)
    }

    /// The numbers of the first `limit` matching lines of a job's log. Call [`Self::prepare`] first.
    pub(super) fn matching_lines(
        &self,
        row: &JobRow,
        log: &LogReader,
        skipped: u64,
        limit: usize,
        deadline: Deadline<'_>,
    ) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for (place, lines) in row.chunks.iter().zip(log.chunk_lines()).filter(|(_, lines)| *lines.end() > skipped) {
            if let Some(search) =
                self.search_in(place).filter(|search| numbers.len() < limit && search.may_match(place.slot))
            {
                let spare = (skipped + 1).saturating_sub(*lines.start()) as usize;
                let indexes =
                    search.matching_indexes(&self.matcher, place.slot, limit - numbers.len() + spare, deadline)?;
                numbers.extend(indexes.into_iter().map(|index| lines.start() + index).filter(|&line| line > skipped));
                numbers.truncate(limit);
            }
        }
        Ok(numbers)
    }

    /// Asks the index of each of the job's segments, the first time that one comes up.
    pub(super) fn prepare(&mut self, snapshot: &dyn Snapshot, row: &JobRow, deadline: Deadline<'_>) -> Result<()> {
        for place in &row.chunks {
            if !self.segments.contains_key(&place.segment) {
                deadline.check()?;
                self.segments
                    .insert(place.segment, SegmentSearch::new(snapshot, place.segment, &self.needs, deadline)?);
            }
        }
        Ok(())
    }

    fn search_in(&self, place: &ChunkPlace) -> Option<&SegmentSearch> {
        self.segments.get(&place.segment)?.as_ref()
    }

    fn log_matches(&self, row: &JobRow, deadline: Deadline<'_>) -> Result<bool> {
        deadline.check()?;
        for place in &row.chunks {
            if let Some(search) = self.search_in(place)
                && search.chunk_matches(&self.matcher, place.slot, deadline)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl SegmentSearch {
    fn new(snapshot: &dyn Snapshot, id: SegmentId, needs: &Needs, deadline: Deadline<'_>) -> Result<Option<Self>> {
        let candidates = snapshot.candidates(id, needs, deadline)?;
        if candidates.as_ref().is_some_and(RoaringBitmap::is_empty) {
            return Ok(None);
        }
        let segment = snapshot.segment(id)?;
        let is_candidate = |block| candidates.as_ref().is_none_or(|blocks| blocks.contains(block));
        let state = |block| if is_candidate(block) { OnceLock::new() } else { OnceLock::from(Ok(None)) };
        let blocks = (0..segment.block_count()).map(state).collect();
        let matching_lines = (0..segment.line_count().div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Ok(Some(Self { segment, blocks, matching_lines, blocks_kept: AtomicU64::new(0) }))
    }

    /// None if the block is unread; else where its matches lie, unless this chunk cannot have any.
    fn known_span(&self, block: u32, slot: u32) -> Option<Option<Run>> {
        let matches = self.blocks[block as usize].get()?.as_ref().ok()?;
        Some(matches.as_ref().filter(|matches| slot <= matches.last_chunk).map(|matches| matches.span.clone()))
    }

    fn may_match(&self, slot: u32) -> bool {
        let is_ruled_out = |&block: &u32| self.known_span(block, slot) == Some(None);
        !self.segment.chunk(slot).is_ok_and(|chunk| chunk.blocks.iter().all(is_ruled_out))
    }

    fn chunk_matches(&self, matcher: &Matcher, slot: u32, deadline: Deadline<'_>) -> Result<bool> {
        let segment = &*self.segment;
        let chunk = segment.chunk(slot)?;
        let has_match_in = |span: Run| {
            let own = span.start.max(chunk.new_lines.start)..span.end.min(chunk.new_lines.end);
            let Run { start, end } = span;
            let overlaps = move |run: &&Run| (run.start < end) & (start < run.end);
            // Its runs are only needed for the lines that an earlier chunk brought.
            let by_runs = || {
                // Most stretches have no such run, which a count finds out without a branch.
                let is_near = |runs: &&[Run]| runs.iter().filter(overlaps).count() > 0;
                Ok(segment
                    .runs(slot)?
                    .chunks(32)
                    .filter(is_near)
                    .flatten()
                    .filter(overlaps)
                    .any(|run| self.any_matches(run)))
            };
            match !own.is_empty() && self.any_matches(&own) {
                false if span.start < chunk.new_lines.start => by_runs(),
                is_own => Ok::<_, StoreError>(is_own),
            }
        };
        // The blocks that were read for other jobs often settle it.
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

    /// Where in a chunk its first `limit` matching lines are.
    fn matching_indexes(&self, matcher: &Matcher, slot: u32, limit: usize, deadline: Deadline<'_>) -> Result<Vec<u64>> {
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
                let in_span = span.iter().flat_map(|span| start.max(span.start)..end.min(span.end));
                let matching = in_span.filter(|&number| self.any_matches(&(number..number + 1)));
                indexes.extend(
                    matching.map(|number| run_index + u64::from(number - run.start)).take(limit - indexes.len()),
                );
                start = end;
            }
            run_index += u64::from(run.end - run.start);
        }
        Ok(indexes)
    }

    fn read_block(&self, matcher: &Matcher, block: u32, deadline: Deadline<'_>) -> Result<Option<Run>> {
        if self.blocks[block as usize].get().is_none() {
            deadline.check()?;
        }
        let read = || {
            let segment = &*self.segment;
            let first_line = segment.block_lines(block).start;
            let (mut span, mut searched): (Option<Run>, _) = (None, Ok(()));
            segment.scan_block(block, |text| {
                // The outcome is kept, so a block that is begun gets the time that the hits would give it.
                searched = matcher.find_in_block(text, &|| deadline.for_hits().check(), |index| {
                    let number = first_line + index as u32;
                    // The `OnceLock` publishes these bits to whoever sees the block as read.
                    self.matching_lines[number as usize / 64].fetch_or(1 << (number % 64), Ordering::Relaxed);
                    let span = span.get_or_insert(number..number);
                    *span = span.start.min(number)..span.end.max(number + 1);
                });
                span.is_some() && self.blocks_kept.fetch_add(1, Ordering::Relaxed) < BLOCKS_KEPT
            })?;
            searched?;
            let last_chunk = || segment.last_chunk_with(block, |lines| self.any_matches(lines));
            span.map(|span| Ok(BlockMatches { span, last_chunk: last_chunk()? })).transpose()
        };
        Ok(self.blocks[block as usize].get_or_init(read).clone()?.map(|matches| matches.span))
    }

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
