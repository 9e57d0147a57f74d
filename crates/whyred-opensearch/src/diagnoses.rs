//! Stores diagnoses, test results and versions in the documents of their jobs, and marks jobs that need a new one.

use std::collections::{BTreeMap, BTreeSet};

use whyred_store::{Diagnoses, JobNo, Result};

use crate::engine::Engine;
use crate::query_dsl::terms;
use crate::stored_job::StoredJob;

impl Engine {
    /// Does what [`whyred_store::Catalogue::put_diagnoses`] does.
    pub(crate) fn put_diagnoses(&self, Diagnoses { jobs, unread, needless, .. }: &Diagnoses) -> Result<()> {
        let by_job = BTreeMap::from_iter(jobs.iter().map(|diagnosed| (diagnosed.no, diagnosed)));
        self.edit_jobs(&Vec::from_iter(by_job.keys().copied()), |no, job, stamp| {
            let diagnosed = by_job[&no];
            let differs = job.diagnosis != diagnosed.diagnosis;
            if job.changed != diagnosed.changed {
                // If another daemon has stored another diagnosis meanwhile, either may be the outdated one.
                job.is_stale |= differs || job.tests != diagnosed.tests || job.versions != diagnosed.versions;
                return;
            }
            if differs {
                (job.diagnosis, job.changed) = (diagnosed.diagnosis.clone(), stamp);
            }
            job.versions.clone_from(&diagnosed.versions);
            (job.tests, job.baselines, job.is_stale) = (diagnosed.tests.clone(), diagnosed.baselines.clone(), false);
        })?;
        // Whoever deleted a baseline meanwhile could not see that these jobs rest on it.
        let baselines: BTreeSet<JobNo> = jobs.iter().flat_map(|job| &job.baselines).copied().collect();
        let read = baselines.iter().zip(self.get_all::<StoredJob>(&baselines)?);
        let gone = read.filter(|(_, job)| job.as_ref().is_none_or(|job| job.value.is_tombstone()));
        self.make_dependants_stale(&Vec::from_iter(gone.map(|(&no, _)| no)))?;
        self.make_stale(unread)?;

        let stamps = BTreeMap::from_iter(needless.iter().copied());
        self.edit_jobs(&Vec::from_iter(stamps.keys().copied()), |no, job, _| job.is_stale &= job.changed != stamps[&no])
    }

    /// Marks the jobs that were compared with these jobs, which are gone.
    pub(crate) fn make_dependants_stale(&self, gone: &[JobNo]) -> Result<()> {
        if gone.is_empty() { Ok(()) } else { self.visit_jobs(terms("baselines", gone), |jobs| self.make_stale(jobs)) }
    }

    pub(crate) fn make_stale(&self, jobs: &[JobNo]) -> Result<()> {
        self.edit_jobs(jobs, |_, job, _| job.is_stale = true)
    }
}
