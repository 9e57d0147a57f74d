//! The few facts about every job that a search needs before it loads any.

use foldhash::HashMap;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_model::{JobId, RunId};

/// A job's number within its backend, as sets of jobs hold it.
pub type JobNo = u32;
pub type SegmentId = u64;

#[derive(Clone, Copy, Debug)]
pub struct ChunkPlace {
    pub segment: SegmentId,
    pub slot: u32,
}

#[derive(Debug)]
pub struct JobRow {
    pub no: JobNo,
    pub id: JobId,
    pub run_id: RunId,
    /// In microseconds since 1970.
    pub created: i64,
    /// In seconds.
    pub duration: Option<u32>,
    pub log_lines: u64,
    /// The first generation in which it was as it is now.
    pub changed: u64,
    pub chunks: Vec<ChunkPlace>,
}

#[derive(Debug)]
pub struct Roster {
    rows: Vec<JobRow>,
    positions: HashMap<JobNo, usize>,
    all: RoaringBitmap,
}

impl JobRow {
    pub fn created_at(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.created).ok()
    }

    /// Its start, if its duration is unknown.
    pub fn ended_at(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.created + i64::from(self.duration.unwrap_or(0)) * 1_000_000).ok()
    }
}

impl Roster {
    pub fn new(mut rows: Vec<JobRow>) -> Self {
        let all = rows.iter().map(|row| row.no).collect();
        rows.sort_unstable_by_key(|row| (std::cmp::Reverse(row.created), row.id));
        let positions = rows.iter().enumerate().map(|(position, row)| (row.no, position)).collect();
        Self { rows, positions, all }
    }

    pub fn newest_first(&self) -> &[JobRow] {
        &self.rows
    }

    pub fn all(&self) -> &RoaringBitmap {
        &self.all
    }

    pub fn row(&self, job: JobNo) -> Option<&JobRow> {
        self.positions.get(&job).map(|&position| &self.rows[position])
    }

    pub fn rows<'a>(&'a self, jobs: &'a RoaringBitmap) -> impl Iterator<Item = &'a JobRow> {
        jobs.iter().filter_map(|job| self.row(job))
    }
}
