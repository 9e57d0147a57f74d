//! A sweep searches the whole store for a term segment by segment, and then asks which jobs have the matching chunks.
//!
//! Its cost follows the segments and their candidate blocks, and not the number of jobs. So it is the fast way to find
//! a rare text among many jobs, while a search job by job is the fast way to fill a page or to search a few jobs.

use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::term::TermSearch;
use crate::backend::ChunkOwners;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::segment_info::SegmentId;
use crate::snapshot::Snapshot;

/// Asking one segment's index takes about as long as looking up the chunks of this many jobs.
const JOBS_PER_SEGMENT: u64 = 8;
/// Reading one block takes about as long as looking up the chunks of this many jobs.
const JOBS_PER_BLOCK: u64 = 24;
/// A sweep gives no answer until it ends, so a search that has to read more blocks than this goes job by job.
const MAX_BLOCKS: u64 = 20_000;

/// What a sweep would spare.
#[derive(Clone, Copy)]
pub(super) struct Alternative {
    /// The number of jobs that would be searched one by one.
    pub(super) jobs: u64,
    /// The share of the store's candidate blocks that those jobs would read too, from 0 to 1.
    pub(super) share_of_blocks: f64,
}

/// Sweeps the store for a term if that is cheaper than the alternative, and sets [`TermSearch::in_logs`].
///
/// A sweep that meets an error or takes half of the time left is given up. The search job by job then names the jobs
/// that cannot be read, and answers for the newest, with the blocks that the sweep has read.
pub(super) fn sweep_if_cheaper(
    term: &mut TermSearch,
    snapshot: &Snapshot<'_>,
    owners: &dyn ChunkOwners,
    alternative: Alternative,
    deadline: Deadline<'_>,
) {
    if term.in_logs.is_none() {
        term.in_logs = sweep(term, snapshot, owners, alternative, deadline.halfway()).ok().flatten();
    }
}

/// Returns the jobs whose logs hold the term, or None if the alternative is cheaper.
fn sweep(
    term: &mut TermSearch,
    snapshot: &Snapshot<'_>,
    owners: &dyn ChunkOwners,
    alternative: Alternative,
    deadline: Deadline<'_>,
) -> Result<Option<RoaringBitmap>> {
    let ids = owners.segments()?;
    // The estimate improves with each segment that is asked, so it is made again after twice as many.
    let mut rest = ids;
    let mut batch_size = 1;
    while is_cheaper(term, ids.len() as u64, alternative) {
        if rest.is_empty() {
            return jobs_with_matches(term, owners, ids, deadline).map(Some);
        }
        for &id in rest.split_off(rest.len().saturating_sub(batch_size)..).unwrap_or_default() {
            term.prepare_segment(snapshot, id, deadline)?;
        }
        batch_size *= 2;
    }
    Ok(None)
}

/// Compares the costs. It takes each segment that has not been asked to have as many candidates as those that have.
fn is_cheaper(term: &TermSearch, segments: u64, Alternative { jobs, share_of_blocks }: Alternative) -> bool {
    let asked = term.segments.len() as u64;
    let known_blocks: u64 =
        term.segments.values().flatten().map(|search| search.blocks_to_read(term.is_read_in_full)).sum();
    let blocks = known_blocks * segments / asked.max(1);
    let extra_blocks = (blocks as f64 * (1.0 - share_of_blocks)) as u64;
    blocks <= MAX_BLOCKS && segments.saturating_sub(asked) * JOBS_PER_SEGMENT + extra_blocks * JOBS_PER_BLOCK <= jobs
}

/// Reads the candidate blocks of all segments in parallel, and returns the jobs that have a matching chunk.
fn jobs_with_matches(
    term: &TermSearch,
    owners: &dyn ChunkOwners,
    ids: &[SegmentId],
    deadline: Deadline<'_>,
) -> Result<RoaringBitmap> {
    let searches = Vec::from_iter(ids.iter().rev().filter_map(|id| Some((*id, term.segments.get(id)?.as_ref()?))));
    let matching: Vec<(SegmentId, RoaringBitmap)> = searches
        .into_par_iter()
        .map(|(id, search)| Ok((id, search.matching_slots(&term.matcher, term.is_read_in_full, deadline)?)))
        .collect::<Result<_>>()?;
    let mut jobs = RoaringBitmap::new();
    for (id, slots) in matching {
        deadline.check()?;
        jobs |= owners.jobs_with(id, &slots)?;
    }
    Ok(jobs)
}
