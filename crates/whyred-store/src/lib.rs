//! The segment format, the one query executor, and what a backend must supply to both.

mod backend;
mod error;
mod log;
mod roster;
mod search;
mod segment;

pub use backend::{Backend, Change, Column, IndexedSegment, SavedQuery, Snapshot, Stored, Usage, Write};
pub use error::{Result, StoreError};
pub use log::LogReader;
pub use roster::{ChunkPlace, JobNo, JobRow, Roster, SegmentId};
pub use search::{Found, Group, Hit, Match, Position, Search, Source, Window, count, search};
pub use segment::{Blob, Cache, Segment, SegmentWriter};
