//! What a store reports about itself: its size, and the damage that a check finds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::JobId;

/// The result of reading all that is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Checked {
    pub jobs: u64,
    pub segments: u64,
    /// Empty if all is well.
    pub damage: Vec<Damage>,
}

/// Something wrong with one file or index.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Damage {
    /// The file's path in the data folder or the bucket, or the name of an index.
    pub file: String,
    pub detail: String,
    pub remedy: Remedy,
    /// The jobs whose logs cannot be read in full.
    pub jobs: Vec<JobId>,
}

/// What repairs a piece of damage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// The damaged data is derived, so a reindex builds it again.
    Reindex,
    /// The repair takes a backup, or the original logs.
    Restore,
}

/// How much a store holds, and how much space that takes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub format_version: u32,
    pub log_lines: u64,
    pub log_bytes: u64,
    pub disk_bytes: u64,
    pub segments: u64,
    /// Small writes that are searchable but not yet compacted into a segment.
    pub pending_writes: u64,
    /// The bytes that the store takes once no write or compaction is under way. Retention goes by this size.
    #[serde(skip)]
    pub settled_bytes: u64,
}

/// Sums over all jobs of a snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    /// The number of jobs for each conclusion that any job has.
    pub conclusions: BTreeMap<String, u64>,
    pub runs: u64,
    pub log_lines: u64,
    pub log_bytes: u64,
}

impl Totals {
    /// Returns the number of jobs.
    pub fn jobs(&self) -> u64 {
        self.conclusions.values().sum()
    }
}
