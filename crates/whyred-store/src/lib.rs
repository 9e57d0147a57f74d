//! The segment format, the one query executor, and what a backend must supply to both.

mod backend;
mod background;
pub mod compaction;
mod comparing;
mod deadline;
mod diagnosing;
mod error;
mod heavy;
mod history;
mod known;
pub mod ledger;
mod log;
pub mod migration;
mod queue;
mod restricted;
mod roster;
mod saved;
mod search;
mod segment;
mod successors;
mod trigrams;
mod upgrade;
mod verdicts;

pub use backend::{
    Backend, Change, Checked, Claim, Column, Damage, Diagnoses, Erasure, Examined, Marks, Remedy, Snapshot, Stored,
    Usage, Write,
};
pub use background::in_background;
pub use deadline::Deadline;
pub use diagnosing::{awaiting_diagnosis, awaiting_first_diagnosis, update_diagnoses};
pub use error::{Result, StoreError};
pub use heavy::HeavyTurn;
pub use known::{IssueMatches, match_known_issues};
pub use ledger::StoredRecord;
pub use log::LogReader;
pub use queue::Queue;
pub use restricted::{Undiagnosed, confined, without_undiagnosed};
pub use roster::{ChunkPlace, JobNo, JobRow, Roster, SegmentId};
pub use saved::{Alert, SavedQuery};
pub use search::{
    Described, Found, Group, Hit, Match, Matching, Position, Search, Window, count, hits_after, matching,
    matching_lines, search,
};
pub use segment::{Blob, Cache, Chunk, Packer, Segment, SegmentWriter};
pub use successors::{outdate_diagnoses, remember_signatures, successors};
pub use trigrams::{DistinctTrigrams, trigrams};
pub use upgrade::{FORMAT_1_ALERT_STATES, upgrade_alert_state, upgrade_job, upgrade_saved_query};
pub use verdicts::history_for_verdicts;
