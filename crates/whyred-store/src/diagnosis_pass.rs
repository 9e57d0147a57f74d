//! One pass of the diagnosis worker: it diagnoses the stale jobs and reads their test results and versions, and stores them.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use whyred_triage::{Related, Rules};

use crate::diagnosing::diagnose_all;
use crate::error::{Result, StoreError};
use crate::job_query::JobQuery;
use crate::job_row::JobRows;
use crate::stale::Due;
use crate::store::Store;
use crate::write::Diagnoses;
use crate::{signature_changes, stale};

const JOBS_PER_COMMIT: usize = 256;

/// Diagnoses every job that was stale when the call began, unless `must_stop` says so first. What is done by then stays.
///
/// A job that cannot be read, or whose baseline cannot, stays stale and holds up no other. The call then ends with
/// that error. A process may run only one call at a time.
pub fn update_diagnoses(store: &Store, rules: &Rules, must_stop: &(dyn Fn() -> bool + Sync)) -> Result<()> {
    let snapshot = store.snapshot()?;
    let stale = snapshot.stale()?;
    if stale.is_empty() {
        return Ok(());
    }
    let mut due = stale::due(&snapshot, &stale)?;
    // The other stale jobs have not failed, so only their tests and versions are read.
    let unfailed = snapshot.find(&JobQuery::among(&stale))? - RoaringBitmap::from_iter(due.iter().map(|due| due.job));
    due.extend(unfailed.into_iter().map(|job| Due { job, related: Related::default() }));
    // Jobs without any diagnosis come first. Neighbours in the store share blocks of text.
    due.sort_unstable_by_key(|due| (!stale.contains(due.job), due.job));

    let mut unread = BTreeMap::new();
    let mut needless = stale.clone();
    let mut rest = &due[..];
    loop {
        let batch = rest.split_off(..JOBS_PER_COMMIT.min(rest.len())).unwrap_or_default();
        let outcome = diagnose_all(&snapshot, rules, batch, must_stop)?;
        needless -=
            outcome.diagnosed.iter().map(|job| job.no).chain(outcome.unread.keys().copied()).collect::<RoaringBitmap>();
        unread.extend(outcome.unread);
        signature_changes::record(store, &outcome.changes)?;
        let is_cut_short = must_stop();
        let are_last = rest.is_empty() && !is_cut_short;
        let are_all_unread = unread.keys().copied().eq(&stale);
        if !outcome.diagnosed.is_empty() || (are_last && !are_all_unread) {
            let needless = if are_last { snapshot.rows(&needless)? } else { JobRows::default() };
            store.catalogue().put_diagnoses(&Diagnoses {
                jobs: outcome.diagnosed,
                unread: if are_last { unread.keys().copied().collect() } else { Vec::new() },
                as_of: snapshot.generation(),
                are_last,
                needless: needless.iter().map(|row| (row.no, row.changed)).collect(),
            })?;
        }
        if is_cut_short {
            return Err(StoreError::OutOfTime);
        }
        if are_last {
            signature_changes::settle(store, rules.digest())?;
            return unread.into_values().next().map_or(Ok(()), Err);
        }
    }
}
