//! Looks after the store: reindexing, checks, backups and the periodic upkeep.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_query::Field;
use whyred_store::{Checked, JobQuery, StoreError};

use crate::Service;
use crate::error::Result;

/// The numbers of jobs and of distinct signatures after a reindex.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reindexed {
    pub jobs: u64,
    pub signatures: u64,
}

impl Service {
    /// Rebuilds the indexes, and diagnoses the jobs by the rules in force.
    pub fn reindex(&self) -> Result<Reindexed> {
        match whyred_store::remember_signatures(&self.store, self.rules.digest()) {
            // A reindex repairs damage to derived data, so damage is no reason to stop.
            Ok(()) | Err(StoreError::Damaged(_)) => {}
            Err(error) => return Err(error.into()),
        }
        self.store.reindex()?;
        match self.diagnoser.catch_up(None) {
            // `check` names the damage, and all that is sound has been derived.
            Ok(()) | Err(StoreError::Damaged(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let snapshot = self.snapshot()?;
        let signatures = snapshot.value_counts(&Field::Signature, &snapshot.select(&JobQuery::ALL)?)?.len() as u64;
        Ok(Reindexed { jobs: snapshot.count(&JobQuery::ALL)?, signatures })
    }

    /// Verifies the store and reports any damage.
    pub fn check(&self) -> Result<Checked> {
        Ok(self.store.check()?)
    }

    /// Writes a backup of the whole store.
    pub fn back_up(&self, to: &mut dyn std::io::Write) -> Result<()> {
        Ok(self.store.back_up(to)?)
    }

    /// Closes idle streams, expires, diagnoses and compacts. A failure loses nothing, so it is only reported.
    pub fn run_upkeep(&self) {
        self.ingester.forget_idle_streams(self.limits.stream_idle_time);
        self.diagnoser.release_unused_rules();
        self.store.release_unused_memory();
        if !self.ingester.holds_lease(&self.upkeep_reporter) {
            return self.upkeep_reporter.catch_up();
        }
        let outcomes = [
            (
                "close the idle streams",
                self.ingester.close_idle_streams(self.limits.stream_idle_time).map_err(Into::into),
            ),
            ("remove the expired jobs", self.expire()),
            ("diagnose the new jobs", self.diagnoser.catch_up(None).map_err(Into::into)),
            ("compact the store", self.store.upkeep().map_err(Into::into)),
        ];
        match outcomes.into_iter().find_map(|(task, outcome)| Some((task, outcome.err()?))) {
            Some((task, error)) => self.upkeep_reporter.fail(&format_args!("cannot {task}: {error}")),
            None => self.upkeep_reporter.catch_up(),
        }
    }
}
