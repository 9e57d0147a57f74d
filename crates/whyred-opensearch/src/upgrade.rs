//! Migrates a cluster of format 1. That takes many commits, so whoever opens the store next finishes it after a crash.

use whyred_store::{
    BlobStore, Catalogue, FORMAT_1_ALERT_STATES, Index, JobQuery, Result, Snapshot, Write, pending_samples,
    signature_holders, upgrade_alert_state, upgrade_job, upgrade_saved_query,
};

use crate::catalogue::{FORMAT_VERSION, State};
use crate::listing::Listings;
use crate::rows::{self, JobState};
use crate::store::ClusterBackend;
use crate::transaction::Transaction;

const JOBS_PER_TRANSACTION: usize = 256;

impl ClusterBackend {
    /// Migrates the store if `state`, in which it was opened, has an older format or an unfinished migration.
    pub(crate) fn upgrade(&self, state: &State) -> Result<()> {
        if state.format == FORMAT_VERSION && !state.is_upgrading {
            return Ok(());
        }
        tracing::info!("migrating the store to format {FORMAT_VERSION}");
        // The format rises first, so that no daemon of format 1 can write behind the migration.
        let last_record = self.catalogue.transact(|transaction| {
            // Only the commit that raises the format rewrites queries, so none that format 2 saved is touched.
            if transaction.state.format < FORMAT_VERSION {
                upgrade_saved_queries(transaction)?;
            }
            let state = &mut transaction.state;
            state.is_upgrading |= state.format < FORMAT_VERSION;
            state.format = FORMAT_VERSION;
            Ok(if state.is_upgrading { state.last_record } else { 0 })
        })?;
        if last_record > 0 {
            // Publishing the jobs anew drops their diagnoses, so the old signatures are noted first.
            let holders = signature_holders(&Snapshot::new(self.reader()?), &JobQuery::ALL)?;
            self.publish(Write { entries: pending_samples(&holders), ..Write::default() }, None)?;
        }
        for numbers in Vec::from_iter(1..=last_record).chunks(JOBS_PER_TRANSACTION) {
            self.catalogue.transact(|transaction| {
                transaction.prefetch_jobs(numbers.iter().copied())?;
                for &no in numbers {
                    if transaction.get::<JobState>(&rows::job(no))?.is_some_and(|job| job.id.is_some()) {
                        upgrade_job(transaction, no, &|digest| self.read_chunk(digest))?;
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

/// Rewrites the saved queries, and the states of their alerts.
fn upgrade_saved_queries(transaction: &mut Transaction<'_>) -> Result<()> {
    // The store's own cache of lists must not see this state, whose commit has yet to be made.
    let listings = Listings::default();
    for (name, json) in listings.texts(transaction.catalogue, &transaction.state, rows::SAVED)?.iter() {
        match rows::decode(name, json) {
            Ok(saved) => transaction.put(rows::saved(name), &upgrade_saved_query(saved)),
            // The store must still open, so that `check` can name the damage.
            Err(error) => tracing::warn!(%error, "cannot migrate a saved query"),
        }
    }
    let states = rows::entry(FORMAT_1_ALERT_STATES);
    for (name, json) in listings.texts(transaction.catalogue, &transaction.state, &states)?.iter() {
        if let Some(upgraded) = upgrade_alert_state(json) {
            transaction.set(format!("{states}{name}"), Some(upgraded));
        }
    }
    Ok(())
}
