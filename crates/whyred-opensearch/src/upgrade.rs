//! Migrates a cluster of format 1. That takes many commits, so whoever opens the store next finishes it after a crash.

use whyred_store::{Backend, Result, upgrade_job};

use crate::ClusterStore;
use crate::catalogue::{FORMAT_VERSION, State};
use crate::rows::{self, JobState};

const JOBS_PER_TRANSACTION: usize = 256;

impl ClusterStore {
    /// `state` is that in which the store was found.
    pub(crate) fn upgrade(&self, state: &State) -> Result<()> {
        if state.format == FORMAT_VERSION && !state.is_upgrading {
            return Ok(());
        }
        tracing::info!("migrating the store to format {FORMAT_VERSION}");
        // The format rises first, so that no daemon of format 1 can write behind the migration.
        let last_record = self.catalogue.transact(|transaction| {
            let state = &mut transaction.state;
            state.is_upgrading |= std::mem::replace(&mut state.format, FORMAT_VERSION) < FORMAT_VERSION;
            Ok(if state.is_upgrading { state.last_record } else { 0 })
        })?;
        if last_record > 0 {
            whyred_store::outdate_diagnoses(self)?;
        }
        for numbers in Vec::from_iter(1..=last_record).chunks(JOBS_PER_TRANSACTION) {
            self.catalogue.transact(|transaction| {
                transaction.prefetch_jobs(numbers.iter().copied())?;
                for &no in numbers {
                    if transaction.get::<JobState>(&rows::job(no))?.is_some_and(|job| job.id.is_some()) {
                        upgrade_job(transaction, no, &|digest| self.raw_chunk(digest))?;
                    }
                }
                Ok(())
            })?;
        }
        self.catalogue.transact(|transaction| {
            transaction.state.is_upgrading = false;
            Ok(())
        })
    }
}
