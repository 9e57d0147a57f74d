//! The segment format, the one query executor, and what a backend must supply to both.

mod backend;
mod diagnosing;
mod error;
mod history;
mod log;
mod roster;
mod saved;
mod search;
mod segment;

pub use backend::{
    Backend, Change, Column, Diagnoses, Examined, IndexedSegment, Marks, Snapshot, Stored, Usage, Write,
};
pub use diagnosing::update_diagnoses;
pub use error::{Result, StoreError};
pub(crate) use history::history;
pub use history::history_for_verdicts;
pub use log::LogReader;
pub use roster::{ChunkPlace, JobNo, JobRow, Roster, SegmentId};
pub use saved::{Alert, SavedQuery};
pub use search::{
    Found, Group, Hit, MAX_GROUPS, Match, Matching, Position, Search, Window, count, hits_after, matching,
    matching_lines, search,
};
pub use segment::{Blob, Cache, Segment, SegmentWriter};
