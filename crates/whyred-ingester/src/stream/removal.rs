//! Removes jobs, and with them the ingester's own state about them: open streams and receipts.

use std::collections::BTreeSet;

use whyred_model::{Digest, JobId, Record};
use whyred_store::Erasure;

use super::receipts;
use crate::Ingester;
use crate::entries::json_entry;
use crate::pull::tombstones;

const JOBS_PER_READ: usize = 256;
const ENTRIES_PER_COMMIT: usize = 10_000;

impl Ingester {
    /// Removes jobs as [`whyred_store::Store::remove`] does, along with their open streams and receipts. A deletion
    /// also leaves tombstones. A later append to a removed stream starts a new job.
    pub fn remove_jobs(&self, jobs: &[(JobId, u64)], erasure: Erasure) -> whyred_store::Result<u64> {
        let is_deletion = erasure == Erasure::Traces;
        let _no_delivery = is_deletion.then(|| self.deletion_lock.write());
        let mut with_receipts = Vec::new();
        let mut tombstones = Vec::new();
        // A job that cannot be read must still be removable, and so must any job on a full disk.
        _ = self.visit_records(&Vec::from_iter(jobs.iter().map(|&(id, _)| id)), |id, record| {
            if record.stream.as_ref().is_some_and(|stream| stream.has_receipts) {
                with_receipts.push(record.listing.digest);
            }
            if is_deletion && let Some(key) = tombstones::key(&record) {
                tombstones.push(json_entry(key, &id));
            }
        });
        let mut batches = tombstones.chunks(ENTRIES_PER_COMMIT);
        if let Err(error) = batches.try_for_each(|batch| self.put_entries(batch.iter().cloned().collect())) {
            tracing::warn!(%error, "cannot keep sources from fetching the deleted jobs again");
        }
        let mut state = self.streams.state.lock();
        let removed = self.store.remove(jobs, erasure);
        // Receipts that stay behind only keep deleted lines from being stored again.
        if let Err(error) = self.drop_receipts(&with_receipts) {
            tracing::warn!(%error, "cannot drop receipts");
        }
        let names: Vec<Digest> = state.open.keys().copied().collect();
        let stored = names.iter().zip(self.store.catalogue().streams(&names).unwrap_or_default());
        let remaining: BTreeSet<&Digest> = stored.filter_map(|(name, record)| record.and(Some(name))).collect();
        state.open.retain(|name, _| remaining.contains(name));
        removed
    }

    /// Removes jobs as [`whyred_store::Catalogue::drop_expired`] does, along with their receipts. Returns their number.
    pub fn drop_expired(&self, cutoff: i64) -> whyred_store::Result<u64> {
        let expired = self.store.catalogue().drop_expired(cutoff)?;
        self.drop_receipts(&expired.streams)?;
        Ok(expired.jobs)
    }

    /// Calls `visit` with each record of these jobs, and with the id of the record's job.
    fn visit_records(&self, jobs: &[JobId], mut visit: impl FnMut(JobId, Record)) -> whyred_store::Result<()> {
        let snapshot = self.store.snapshot()?;
        let rows = snapshot.rows(&snapshot.resolve_all(jobs)?)?;
        drop(snapshot);
        let wanted: BTreeSet<&JobId> = jobs.iter().collect();
        let rows = Vec::from_iter(rows.iter().filter(|row| wanted.contains(&row.id)));
        for batch in rows.chunks(JOBS_PER_READ) {
            let numbers = Vec::from_iter(batch.iter().map(|row| row.no));
            for (row, records) in batch.iter().zip(self.store.catalogue().records(&numbers)?) {
                for stored in records {
                    visit(row.id, stored.record);
                }
            }
        }
        Ok(())
    }

    /// Drops the receipts of each of these streams that no longer exists.
    fn drop_receipts(&self, names: &[Digest]) -> whyred_store::Result<()> {
        let records = self.store.catalogue().streams(names)?;
        for (&name, record) in names.iter().zip(records) {
            if record.is_some() {
                continue;
            }
            let entries = self.store.catalogue().entries(&receipts::prefix(name))?;
            let all_keys: Vec<String> = entries.into_keys().collect();
            for keys in all_keys.chunks(ENTRIES_PER_COMMIT) {
                self.put_entries(keys.iter().map(|key| (key.clone(), None)).collect())?;
            }
        }
        Ok(())
    }
}
