//! The store, whichever backend keeps its data: the segment format, the write path and the query executor.
//!
//! [`Store`] writes, and [`Snapshot`] reads. A backend implements [`Catalogue`], [`BlobStore`] and [`Index`].

// What a backend implements, and the values that pass through its traits.
mod backend;
mod bucket;
mod error;
mod health;
mod job_document;
mod job_query;
mod job_row;
mod job_set;
mod saved;
mod segment_info;
mod transaction;
mod write;

// How log text is stored.
mod grams;
mod log;
mod segment;

// The write path.
mod compactor;
mod group_commit;
mod log_comparer;
mod merge_policy;
pub mod migration;
mod purger;
pub mod records;
mod store;
mod upgrade;

// The read path.
mod change_feed;
mod deadline;
mod history;
mod known;
mod partition;
mod search;
mod snapshot;
mod step_times;
mod test_history;
mod verdicts;

// Diagnosis.
mod derived;
mod diagnosing;
mod diagnosis_pass;
mod signature_changes;
mod stale;

// Bounds on threads and memory.
mod background;
mod large_segment_permit;

pub use backend::{
    Backend, BlobStore, Catalogue, ChunkOwners, ChunkPins, Column, Index, JobIndex, Leases, SegmentSelection,
    StoreReader,
};
pub use background::in_background;
pub use bucket::{Aggregation, Bucket, BucketKey, Statistics};
pub use change_feed::ChangeFeed;
pub use compactor::store_segment;
pub use deadline::Deadline;
pub use diagnosis_pass::update_diagnoses;
pub use error::{Result, StoreError};
pub use grams::{DistinctTrigrams, trigrams};
pub use group_commit::GroupCommit;
pub use health::{Checked, Damage, Remedy, Totals, Usage};
pub use history::{preload_history, with_history};
pub use job_document::{JobDocument, UNREADABLE_COLUMN};
pub use job_query::{JobQuery, Number, ValueTest};
pub use job_row::{JobNo, JobRow, JobRows, Order};
pub use job_set::JobSet;
pub use known::IssueMatches;
pub use large_segment_permit::LargeSegmentPermit;
pub use log::LogReader;
pub use merge_policy::QUIET_AFTER;
pub use purger::freeing_space;
pub use saved::{Alert, SavedQuery};
pub use search::{
    Described, Found, Group, Hit, JobFields, LineRow, Match, Matching, PageEnd, PipelineLimits, Position, ResultRow,
    RowPosition, Search, SortValue, StepRow, TestRow, Total, Window, count, hits_after, match_known_issues, matching,
    matching_lines, page, search, select,
};
pub use segment::{Blob, Cache, Chunk, FinishedSegment, Packer, Segment, SegmentWriter};
pub use segment_info::{ChunkPlace, NewSegment, SMALL_WRITE, SegmentId, SegmentInfo};
pub use signature_changes::{pending_samples, remember_signatures, signature_holders, successors};
pub use snapshot::{Pages, Snapshot, Undiagnosed, count_runs};
pub use stale::{awaiting_diagnosis, awaiting_first_diagnosis, awaiting_reading};
pub use step_times::{has_steps_to_time, timed_steps};
pub use store::Store;
pub use test_history::{StoredTests, test_history};
pub use transaction::{ReadChunk, RecordNo, Records, StoredRecord, Transaction, UniqueKey};
pub use upgrade::{FORMAT_1_ALERT_STATES, shown_by_format_1, upgrade_alert_state, upgrade_job, upgrade_saved_query};
pub use write::{Change, Diagnosed, Diagnoses, Entries, Erasure, Expired, Purge, Stored, StreamAppend, Write};
