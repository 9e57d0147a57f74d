//! Reads the results of the tests of some jobs, as rows.

use std::rc::Rc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::{PackedTests, Passes};

use super::row::JobTest;
use crate::{JobNo, Result, Snapshot};

/// The packed results of a batch of jobs.
pub(super) struct TestReader<'a> {
    snapshot: &'a Snapshot<'a>,
    results: HashMap<JobNo, PackedTests>,
    needs_jobs: bool,
}

impl<'a> TestReader<'a> {
    /// Loads the results of these jobs. With `needs_jobs`, each row gets the summary of its job.
    pub(super) fn new(snapshot: &'a Snapshot<'a>, jobs: &RoaringBitmap, needs_jobs: bool) -> Result<Self> {
        let results = HashMap::from_iter(snapshot.test_results(jobs)?);
        if needs_jobs {
            snapshot.preload(&results.keys().collect())?;
        }
        Ok(Self { snapshot, results, needs_jobs })
    }

    /// Returns true if a job may have passed tests that its results do not name.
    pub(super) fn lacks_passes(&self, job: JobNo) -> bool {
        self.results.get(&job).is_some_and(|packed| !matches!(packed.passes(), Ok(Passes::Named)))
    }

    /// Returns the tests of a job in the order of their names.
    pub(super) fn tests_of(&self, job: JobNo) -> Result<Vec<JobTest>> {
        let Some(packed) = self.results.get(&job) else { return Ok(Vec::new()) };
        let job = if self.needs_jobs { Some(Rc::new(self.snapshot.job(job)?.summary.clone())) } else { None };
        Ok((1..)
            .zip(packed.unpack()?.into_vec())
            .map(|(position, result)| JobTest { position, result, job: job.clone() })
            .collect())
    }
}
