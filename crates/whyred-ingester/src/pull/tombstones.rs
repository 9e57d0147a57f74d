//! Keeps a source from bringing a deleted job back.
//!
//! A source delivers a job again when its log comes late, when a missing permission is granted, and when a re-run lists a
//! copy of it. So `delete` leaves a tombstone, which is a key-value entry with the job's id, and deliveries leave that job out.

use whyred_model::{Digest, JobId, Record};
use whyred_store::{Change, Erasure, Result, StoreError, Stored};

use crate::Ingester;

const KEY_PREFIX: &str = "deleted/";

/// Returns the key of the tombstone for a pulled record, or None for a record that came from a file or a stream.
pub(crate) fn key(record: &Record) -> Option<String> {
    let api = &record.api;
    let is_from_source = record.file.is_none() && record.stream.is_none() && !record.is_confined;
    let run = api.provider_run_id.as_ref().filter(|_| is_from_source)?;
    let by_id = || Digest::of_value(&(&api.repo, run, &api.provider_job_id, api.attempt));
    Some(format!("{KEY_PREFIX}{}", record.execution.unwrap_or_else(by_id)))
}

impl Ingester {
    /// Removes the jobs that a delivery has brought back because another daemon deleted them while it was under way.
    /// Each delivered record comes as the key of its tombstone, and what storing it did.
    pub(super) fn delete_again<'a>(&self, delivered: impl Iterator<Item = (Option<String>, &'a Stored)>) -> Result<()> {
        if !self.store.is_shared() {
            return Ok(());
        }
        let added = delivered.filter(|(_, stored)| stored.change == Change::Added);
        let (keys, jobs): (Vec<String>, Vec<JobId>) = added.filter_map(|(key, stored)| Some((key?, stored.id))).unzip();
        let tombstones = jobs.into_iter().zip(self.store.catalogue().entries_at(&keys)?);
        let deleted =
            Vec::from_iter(tombstones.filter(|(_, tombstone)| tombstone.is_some()).map(|(id, _)| (id, u64::MAX)));
        if deleted.is_empty() {
            return Ok(());
        }
        self.remove_jobs(&deleted, Erasure::Traces)?;
        self.store.purge()
    }

    /// Returns for each delivered record whether it belongs to a job that was deleted.
    pub(super) fn are_deleted<'a>(&self, records: impl Iterator<Item = &'a Record>) -> Result<Vec<bool>> {
        let keys = Vec::from_iter(records.map(|record| key(record).unwrap_or_else(|| KEY_PREFIX.to_owned())));
        let tombstones = self.store.catalogue().entries_at(&keys)?;
        if tombstones.iter().all(Option::is_none) {
            return Ok(vec![false; keys.len()]);
        }
        // A tombstone is written before its job is removed, and the job may then be spared or ingested again.
        let snapshot = self.store.snapshot()?;
        let is_gone = |json: String| {
            let id: JobId = serde_json::from_str(&json).map_err(|error| StoreError::Damaged(error.to_string()))?;
            Ok(snapshot.resolve(id)?.is_none())
        };
        tombstones.into_iter().map(|tombstone| tombstone.map_or(Ok(false), is_gone)).collect()
    }
}
