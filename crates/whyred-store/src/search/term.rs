//! Finds the jobs that hold one text term: in their names, annotations and failed tests, or in their logs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use whyred_query::{Matcher, Prefilter, Term, TextColumn};

use super::segment_search::{Budgets, SegmentSearch};
use super::unreadable::Unreadable;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::job_query::JobQuery;
use crate::job_row::JobRows;
use crate::log::LogReader;
use crate::segment_info::{ChunkPlace, SegmentId};
use crate::snapshot::Snapshot;

/// The deadline is checked once for this many lines of the text columns.
pub(super) const LINES_PER_CHECK: usize = 16;

/// The search for one term. It remembers what it has found in each segment, so that no block is read twice.
pub(super) struct TermSearch {
    pub(super) term: Term,
    pub(super) matcher: Matcher,
    /// The query asks for the term, and not for its absence.
    pub(super) is_wanted: bool,
    /// Every matching line of the jobs that hold the term will be read, so sparing blocks gains nothing.
    pub(super) is_read_in_full: bool,
    pub(super) prefilter: Arc<Prefilter>,
    /// All jobs of the store whose logs hold the term, once a sweep has found them.
    pub(super) in_logs: Option<RoaringBitmap>,
    /// The segments that have come up so far. A segment with no candidate block has None.
    pub(super) segments: HashMap<SegmentId, Option<SegmentSearch>>,
    budgets: Arc<Budgets>,
}

impl TermSearch {
    pub(super) fn new(term: &Term, is_wanted: bool) -> Self {
        let matcher = Matcher::new(term);
        let prefilter = Arc::new(matcher.prefilter());
        Self {
            term: term.clone(),
            matcher,
            is_wanted,
            is_read_in_full: false,
            prefilter,
            in_logs: None,
            segments: HashMap::default(),
            budgets: Arc::default(),
        }
    }

    /// Keeps up to `bytes` of matching lines from now on, so that reading all of them unpacks no block a second time.
    pub(super) fn keep_texts(&self, bytes: usize) {
        self.budgets.text_bytes.store(bytes as isize, Ordering::Relaxed);
    }

    /// Returns those of `jobs` that hold the term. Jobs that cannot be read go into `unreadable`.
    pub(super) fn matching(
        &mut self,
        snapshot: &Snapshot<'_>,
        rows: &JobRows,
        jobs: &RoaringBitmap,
        deadline: Deadline<'_>,
        unreadable: &mut Unreadable,
    ) -> Result<RoaringBitmap> {
        deadline.check()?;
        let mut matched = self.matching_in_columns(snapshot, &self.matcher.text_columns(), jobs, deadline)?;
        if let Some(in_logs) = &self.in_logs {
            return Ok(matched | (jobs & in_logs));
        }
        let mut in_doubt = Vec::new();
        let undecided = jobs - &matched;
        self.announce(snapshot, &undecided)?;
        for row in rows.of(&undecided) {
            let places = snapshot.logs().chunk_places(row);
            match places.and_then(|places| self.prepare(snapshot, &places, deadline).map(|()| places)) {
                Ok(places) if self.may_match(&places) => in_doubt.push((row.no, places)),
                Ok(_) => {}
                Err(error) => unreadable.note_job(row.no, error)?,
            }
        }
        if self.is_read_in_full {
            self.read_all_blocks(in_doubt.iter().flat_map(|(_, places)| places.iter()), deadline);
        }
        let answers: Vec<_> =
            in_doubt.par_iter().map(|(job, places)| (*job, self.log_matches(places, deadline))).collect();
        for (job, answer) in answers {
            match answer {
                Ok(true) => _ = matched.insert(job),
                Ok(false) => {}
                Err(error) => unreadable.note_job(job, error)?,
            }
        }
        Ok(matched)
    }

    /// Announces that the logs of these jobs are about to be searched, so that a remote index is asked only once.
    pub(super) fn announce(&self, snapshot: &Snapshot<'_>, jobs: &RoaringBitmap) -> Result<()> {
        snapshot.logs().preload_candidates(jobs, &self.prefilter)
    }

    /// Returns those of `jobs` that hold the term in these columns. A line that many jobs share is tested once.
    pub(super) fn matching_in_columns(
        &self,
        snapshot: &Snapshot<'_>,
        columns: &[TextColumn],
        jobs: &RoaringBitmap,
        deadline: Deadline<'_>,
    ) -> Result<RoaringBitmap> {
        let mut matched = RoaringBitmap::new();
        if columns.is_empty() {
            return Ok(matched);
        }
        let proposed = snapshot.find(&JobQuery::among(jobs).and(JobQuery::MayHold(self.prefilter.clone())))?;
        for &column in columns {
            let undecided = &proposed - &matched;
            if undecided.is_empty() {
                break;
            }
            for (index, (line, having)) in
                snapshot.values(&column.column(), &JobQuery::among(&undecided))?.iter().enumerate()
            {
                if index % LINES_PER_CHECK == 0 {
                    deadline.check()?;
                }
                if !having.is_subset(&matched) && self.matcher.is_match(line, column, &|| deadline.check())? {
                    matched |= having;
                }
            }
        }
        Ok(matched)
    }

    /// Returns the numbers of a log's first `limit` matching lines after its `skipped` first lines.
    ///
    /// [`Self::prepare`] must have been called with the log's chunks.
    pub(super) fn matching_lines(
        &self,
        log: &LogReader,
        skipped: u64,
        limit: usize,
        deadline: Deadline<'_>,
    ) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for (place, lines) in log.chunks().filter(|(_, lines)| *lines.end() > skipped) {
            if numbers.len() == limit {
                break;
            }
            let Some(search) = self.search_that_may_match(place) else { continue };
            let positions = (skipped + 1).saturating_sub(*lines.start()) as u32..u32::MAX;
            let found = search.matching_lines(&self.matcher, place.slot, positions, limit - numbers.len(), deadline)?;
            numbers.extend(found.into_iter().map(|(position, _)| lines.start() + u64::from(position)));
        }
        Ok(numbers)
    }

    /// Asks the block index of each segment that these chunks lie in, the first time that the segment comes up.
    pub(super) fn prepare(
        &mut self,
        snapshot: &Snapshot<'_>,
        places: &[ChunkPlace],
        deadline: Deadline<'_>,
    ) -> Result<()> {
        places.iter().try_for_each(|place| self.prepare_segment(snapshot, place.segment, deadline))
    }

    /// Asks the block index of a segment, unless it has been asked.
    pub(super) fn prepare_segment(
        &mut self,
        snapshot: &Snapshot<'_>,
        id: SegmentId,
        deadline: Deadline<'_>,
    ) -> Result<()> {
        if !self.segments.contains_key(&id) {
            deadline.check()?;
            self.segments
                .insert(id, SegmentSearch::new(snapshot, id, &self.matcher, &self.prefilter, self.budgets.clone())?);
        }
        Ok(())
    }

    /// Searches all blocks of these chunks.
    fn read_all_blocks<'p>(&self, places: impl Iterator<Item = &'p ChunkPlace>, deadline: Deadline<'_>) {
        let mut slots: HashMap<SegmentId, Vec<u32>> = HashMap::default();
        places.for_each(|place| slots.entry(place.segment).or_default().push(place.slot));
        let searches =
            Vec::from_iter(slots.iter().filter_map(|(id, slots)| Some((self.segments.get(id)?.as_ref()?, slots))));
        searches.into_par_iter().for_each(|(search, slots)| search.read_chunks(&self.matcher, slots, deadline));
    }

    fn search_in(&self, place: &ChunkPlace) -> Option<&SegmentSearch> {
        self.segments.get(&place.segment)?.as_ref()
    }

    /// Returns the search in a chunk's segment, unless it is known that the chunk has no match.
    pub(super) fn search_that_may_match(&self, place: &ChunkPlace) -> Option<&SegmentSearch> {
        self.search_in(place).filter(|search| search.may_match(place.slot))
    }

    fn may_match(&self, places: &[ChunkPlace]) -> bool {
        places.iter().any(|place| self.search_that_may_match(place).is_some())
    }

    /// Returns true if a line of these chunks matches. [`Self::prepare`] must have been called with them.
    pub(super) fn log_matches(&self, places: &[ChunkPlace], deadline: Deadline<'_>) -> Result<bool> {
        deadline.check()?;
        for place in places {
            if let Some(search) = self.search_in(place)
                && search.chunk_matches(&self.matcher, place.slot, deadline)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
