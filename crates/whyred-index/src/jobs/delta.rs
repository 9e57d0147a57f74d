//! The delta: the jobs that have changed in the catalogue since the job index was last committed.

use std::sync::Arc;

use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_store::{JobDocument, JobNo, StoreError};

use crate::catalogue::jobs::{load_job, load_row};
use crate::catalogue::sqlite::{Result, Sql, damaged};

/// The changes between two generations, in memory.
#[derive(Default)]
pub(super) struct Delta {
    /// The generation of the committed index, and that of the snapshot.
    pub(super) span: (u64, u64),
    /// The jobs that were added or changed, sorted by their numbers.
    pub(super) documents: Vec<Arc<JobDocument>>,
    /// The jobs whose documents in the committed index no longer count: those of `documents`, and the departed.
    pub(super) outdated: Arc<RoaringBitmap>,
}

/// The jobs that have changed after some generation.
pub(super) struct Changes {
    /// The jobs that were added or changed, each with the generation of its change, sorted by their numbers.
    pub(super) versions: Vec<(JobNo, u64)>,
    /// The jobs that were added or changed, and the jobs that were deleted or merged into others.
    pub(super) outdated: RoaringBitmap,
}

impl Changes {
    /// Lists the jobs that have changed after a generation.
    pub(super) fn after(catalogue: &Connection, generation: u64) -> Result<Self> {
        let sql = "SELECT no, changed FROM jobs INDEXED BY jobs_by_change WHERE changed > ?";
        let version = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, row.get::<_, i64>(1)? as u64));
        let mut versions: Vec<(JobNo, u64)> = catalogue.all(sql, [generation as i64], version)?;
        versions.sort_unstable();
        let sql = "SELECT job FROM departed WHERE changed > ?";
        let departed: Vec<JobNo> = catalogue.all(sql, [generation as i64], |row| row.get(0))?;
        let outdated = versions.iter().map(|&(no, _)| no).chain(departed).collect();
        Ok(Self { versions, outdated })
    }
}

impl Delta {
    /// Loads the changes of a span of generations, whose end is what `catalogue` sees.
    ///
    /// Jobs that an `earlier` delta has in the same version are not loaded again.
    pub(super) fn load(catalogue: &Connection, span: (u64, u64), earlier: &Self) -> Result<Self> {
        let changes = Changes::after(catalogue, span.0)?;
        let documents = changes.versions.iter().map(|&(no, changed)| earlier.get_or_load(catalogue, no, changed));
        Ok(Self { span, documents: documents.collect::<Result<_>>()?, outdated: Arc::new(changes.outdated) })
    }

    /// Returns the document of a job, if the delta has one.
    pub(super) fn get(&self, job: JobNo) -> Option<&Arc<JobDocument>> {
        let position = self.documents.binary_search_by_key(&job, |document| document.row.no).ok()?;
        Some(&self.documents[position])
    }

    /// Returns the document of a job as it is since the generation `changed`, from this delta or from the catalogue.
    pub(super) fn get_or_load(&self, catalogue: &Connection, job: JobNo, changed: u64) -> Result<Arc<JobDocument>> {
        if let Some(known) = self.get(job).filter(|known| known.row.changed == changed) {
            return Ok(known.clone());
        }
        let document = match load_job(catalogue, job).map_err(StoreError::from) {
            Ok(loaded) => JobDocument::new(job, &loaded, changed),
            // One damaged job must not keep the others from being searched.
            Err(StoreError::Damaged(_)) => {
                JobDocument::unreadable(load_row(catalogue, job)?.ok_or_else(|| damaged("a job's row is missing"))?)
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Arc::new(document))
    }
}
