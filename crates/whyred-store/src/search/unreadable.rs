//! Keeps track of the jobs that a search could not read.

use std::collections::BTreeSet;

use roaring::RoaringBitmap;

use crate::error::{Result, StoreError};
use crate::job_row::JobNo;

/// The jobs that could not be searched, and why.
#[derive(Default)]
pub(super) struct Unreadable {
    pub(super) jobs: RoaringBitmap,
    pub(super) causes: BTreeSet<StoreError>,
}

impl Unreadable {
    /// Notes an error that says that something is damaged or out of reach, and fails with any other error.
    pub(super) fn note(&mut self, error: StoreError) -> Result<()> {
        if !matches!(error, StoreError::Damaged(_) | StoreError::Unavailable(_)) {
            return Err(error);
        }
        self.causes.insert(error);
        Ok(())
    }

    /// Does what [`Self::note`] does, for an error in reading one job.
    pub(super) fn note_job(&mut self, job: JobNo, error: StoreError) -> Result<()> {
        self.note(error)?;
        self.jobs.insert(job);
        Ok(())
    }

    /// Returns what was read of a job. If that failed, it notes the job and returns nothing.
    pub(super) fn or_nothing<T>(&mut self, job: JobNo, read: Result<Vec<T>>) -> Result<Vec<T>> {
        read.or_else(|error| self.note_job(job, error).map(|()| Vec::new()))
    }

    /// Says what could not be read, if anything.
    pub(super) fn warning(&self) -> Option<String> {
        let (mut damage, mut others) = (Vec::new(), Vec::new());
        for cause in &self.causes {
            match cause {
                StoreError::Damaged(what) => damage.push(what.as_str()),
                other => others.push(other.to_string()),
            }
        }
        others.truncate(1);
        others.extend((!damage.is_empty()).then(|| StoreError::Damaged(damage.join("; ")).to_string()));
        let left_out = match self.jobs.len() {
            0 => String::new(),
            jobs => format!(", so {} could not be searched", whyred_triage::count(jobs, "job")),
        };
        let advice = if damage.is_empty() { String::new() } else { format!("; {}", whyred_model::advice::CHECK) };
        (!others.is_empty()).then(|| format!("{}{left_out}{advice}", others.join("; ")))
    }
}
