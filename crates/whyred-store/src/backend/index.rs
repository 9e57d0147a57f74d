//! The index: the part of a backend that finds jobs by their fields, and blocks of log by their text.

use std::collections::BTreeSet;
use std::sync::Arc;

use roaring::RoaringBitmap;
use whyred_model::{Job, JobId, PackedTests, Packet};
use whyred_query::{Field, Prefilter};
use whyred_triage::{Outline, TimelineId};

use crate::bucket::{Aggregation, Bucket};
use crate::error::{Result, StoreError};
use crate::health::Totals;
use crate::job_query::JobQuery;
use crate::job_row::{JobNo, JobRow, Order};
use crate::job_set::JobSet;
use crate::search::Position;
use crate::segment::Segment;
use crate::segment_info::{ChunkPlace, NewSegment, SegmentId};
use crate::write::Purge;

/// The distinct values of a column in sorted order, each with the jobs that have it.
pub type Column = Vec<(String, RoaringBitmap)>;

/// Holds the job index and the block index. Both are derived from the catalogue and the segments.
pub trait Index: Send + Sync {
    /// Returns a reader of the store as it is at the latest commit. Later commits do not change what it sees.
    fn reader(&self) -> Result<Box<dyn StoreReader + '_>>;

    /// Indexes the blocks of a segment, and returns the bytes that this adds to the segment's size.
    fn index_blocks(&self, segment: &NewSegment) -> Result<u64>;

    /// Erases what the indexes still hold of removed jobs.
    fn erase(&self, purge: &Purge) -> Result<()>;

    /// Builds everything that is derived anew, while reads and writes go on. Every diagnosis becomes stale.
    fn rebuild(&self) -> Result<()>;
}

/// Answers queries about the jobs at one commit. The cost of a call follows what it touches, not the store's size.
pub trait JobIndex {
    /// Returns the numbers of the jobs that match.
    fn find(&self, query: &JobQuery) -> Result<RoaringBitmap>;

    /// Returns the jobs that match, listed or not as suits the index.
    fn select(&self, query: &JobQuery) -> Result<JobSet> {
        self.find(query).map(JobSet::from)
    }

    /// Counts the jobs that match.
    fn count(&self, query: &JobQuery) -> Result<u64> {
        Ok(self.find(query)?.len())
    }

    /// Sorts the matching jobs into buckets, in the order of their keys with missing values last.
    ///
    /// Returns None if the index leaves that to the caller, who then works from [`Self::values`] and [`Self::rows`].
    fn buckets(&self, _aggregation: Aggregation<'_>, _query: &JobQuery) -> Result<Option<Vec<Bucket>>> {
        Ok(None)
    }

    /// Returns the first `limit` matching jobs that come `after` a position in the order of a field.
    ///
    /// Returns None if the index leaves that to the caller.
    fn sorted_by(
        &self,
        _field: &Field,
        _is_descending: bool,
        _query: &JobQuery,
        _after: Option<&Position>,
        _limit: usize,
    ) -> Result<Option<Vec<(Position, JobRow)>>> {
        Ok(None)
    }

    /// Returns the rows of the first `limit` jobs that match, in this order.
    fn first(&self, query: &JobQuery, order: Order, limit: usize) -> Result<Vec<JobRow>>;

    /// Returns the values that the matching jobs have in a column, each with those of them that have it.
    fn values(&self, column: &str, query: &JobQuery) -> Result<Column>;

    /// Returns the values that the matching jobs have in a column that has few values.
    fn distinct(&self, column: &str, query: &JobQuery) -> Result<BTreeSet<String>> {
        Ok(self.values(column, query)?.into_iter().map(|(value, _)| value).collect())
    }

    /// Returns the rows of those of these jobs that exist, in any order.
    fn rows(&self, jobs: &RoaringBitmap) -> Result<Vec<JobRow>>;

    /// Returns the outlines of those of these jobs that exist and are not damaged, in any order.
    fn outlines(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Outline)>>;
}

/// Leads from the chunks of segments to the jobs that have them, at one commit.
pub trait ChunkOwners {
    /// Returns every segment that holds a chunk, oldest first.
    fn segments(&self) -> Result<&[SegmentId]>;

    /// Returns the jobs whose logs have a chunk in one of these slots of a segment.
    fn jobs_with(&self, segment: SegmentId, slots: &RoaringBitmap) -> Result<RoaringBitmap>;
}

/// Reads a store as it was at one commit. A reader never writes.
pub trait StoreReader {
    /// Returns a number that two readers of one process share only if they see the same jobs.
    fn generation(&self) -> u64;

    /// Returns a stamp up to which this reader sees every change that will ever be made.
    fn watermark(&self) -> u64 {
        self.generation()
    }

    /// Returns the highest [`JobRow::arrival`] of all jobs.
    fn last_arrival(&self) -> Result<u64>;

    /// Returns a number that the [`JobRow::arrival`] of each job stored later will exceed.
    ///
    /// If writes can become visible out of order, it is below that of the newest jobs.
    fn settled_arrival(&self) -> Result<u64> {
        self.last_arrival()
    }

    /// Returns the job index as of this commit.
    fn job_index(&self) -> Result<&dyn JobIndex>;

    /// Returns up to `limit` jobs that have changed since diagnoses were last brought up to date.
    fn stale(&self, limit: u32) -> Result<RoaringBitmap>;

    /// Returns sums over all jobs, if the backend keeps them ready.
    fn totals(&self) -> Result<Option<Totals>> {
        Ok(None)
    }

    /// Counts the runs on a repository's timeline that started before `time`, if the backend keeps a list of runs.
    fn runs_before(&self, _repo: TimelineId, _time: i64) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Returns the number of the job that has, or once had, this id.
    fn resolve(&self, id: JobId) -> Result<Option<JobNo>>;

    /// Returns the numbers of the jobs that have, or once had, these ids.
    fn resolve_all(&self, ids: &[JobId]) -> Result<RoaringBitmap> {
        ids.iter().filter_map(|&id| self.resolve(id).transpose()).collect()
    }

    /// Loads a job with its diagnosis.
    fn job(&self, job: JobNo) -> Result<Arc<Job>>;

    /// Returns the test results of those of these jobs that have any, in any order.
    fn test_results(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, PackedTests)>>;

    /// Returns the lists of versions of each of these jobs, in any order.
    fn versions(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Vec<Packet>)>>;

    /// Announces that these jobs are about to be loaded, so that a remote backend can fetch them in one request.
    fn preload(&self, _jobs: &RoaringBitmap) -> Result<()> {
        Ok(())
    }

    /// Announces that these timelines are about to be read, each as often as it is listed.
    fn preload_timelines(&self, _timelines: &[TimelineId]) -> Result<()> {
        Ok(())
    }

    /// Announces that the logs of these jobs are about to be searched with this prefilter.
    fn preload_candidates(&self, _jobs: &RoaringBitmap, _prefilter: &Prefilter) -> Result<()> {
        Ok(())
    }

    /// Returns where the chunks of a job's log are, in the order of the log.
    fn chunk_places(&self, job: &JobRow) -> Result<Arc<[ChunkPlace]>>;

    /// Returns the way back from chunks to jobs, if the backend has one. Without it, logs are searched job by job.
    fn chunk_owners(&self) -> Option<&dyn ChunkOwners> {
        None
    }

    /// Opens a segment that holds a chunk of this commit.
    fn segment(&self, segment: SegmentId) -> Result<Arc<Segment>>;

    /// Returns at least every block of a segment that meets the prefilter, or None if all blocks must be scanned.
    fn candidates(&self, segment: SegmentId, prefilter: &Prefilter) -> Result<Option<RoaringBitmap>>;

    /// If part of the backend is down, returns the reason. `is_tolerated` says whether later answers leave out the jobs
    /// of that part, or fail as they do at first.
    fn tolerate_unreachable(&self, _is_tolerated: bool) -> Option<StoreError> {
        None
    }
}
