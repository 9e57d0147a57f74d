//! Deletes jobs in two steps: a commit hides them, and then whatever holds their text is written anew without it.

use std::collections::HashSet;
use std::sync::Weak;
use std::time::{Duration, Instant};

use whyred_model::JobId;
use whyred_store::compaction::SMALL_WRITE;
use whyred_store::{Erasure, Result, SegmentId, StoreError, ledger};

use crate::EmbeddedStore;
use crate::catalogue::Sql;
use crate::claims::drop_unused_chunks;
use crate::segments::{self, Epoch};

const JOBS_PER_COMMIT: usize = 2048;
/// How long readers get to let go of what is being erased.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LIVE_CHUNKS: &str = "(SELECT count(*) FROM chunks WHERE segment = id)";

impl EmbeddedStore {
    pub(crate) fn hide(&self, mut jobs: &[JobId], as_of: u64, erasure: Erasure) -> Result<u64> {
        let (mut batch_size, mut removed) = (JOBS_PER_COMMIT, 0);
        while !jobs.is_empty() {
            let batch = &jobs[..batch_size.min(jobs.len())];
            let commit = || {
                Ok(self.writer.derive(|connection, records| {
                    connection.run("INSERT INTO purges (erasure) VALUES (?)", [erasure as i64])?;
                    batch
                        .iter()
                        .map(|&id| Ok(u64::from(ledger::remove(records, id, as_of)?.is_some())))
                        .sum::<crate::catalogue::Result<u64>>()
                })?)
            };
            match self.making_room(commit) {
                Ok(count) => (removed, jobs) = (removed + count, &jobs[batch.len()..]),
                Err(StoreError::Full) if batch.len() > 1 => {
                    batch_size = batch.len() / 2;
                    _ = self.erase();
                }
                Err(error) => return Err(error),
            }
        }
        Ok(removed)
    }

    /// Finishes every removal so far.
    pub(crate) fn erase(&self) -> Result<()> {
        let _one_at_a_time = self.purging.lock();
        let due = self
            .readers
            .begin()?
            .all("SELECT no, erasure FROM purges ORDER BY no", [], |row| <(i64, i64)>::try_from(row))?;
        let Some(&(last, _)) = due.last() else { return Ok(()) };
        let has_spared = self.making_room(|| {
            let claimed = self.claimed.lock();
            Ok(self.writer.transact(|connection| drop_unused_chunks(connection, &claimed))?)
        })?;
        let rewritten = self.rewrite_tainted();
        let doubtful = self.segments.doubtful.lock().clone();
        if due.iter().any(|&(_, erasure)| erasure == Erasure::Traces as i64) {
            self.wait_until(|| Ok(self.writer.empty_log(POLL_INTERVAL * 10)?))?;
            self.making_room(|| Ok(self.writer.vacuum()?))?;
        }
        self.wait_until(|| Ok(self.writer.empty_log(POLL_INTERVAL * 10)?))?;
        rewritten?;
        self.remove_doubtful(doubtful)?;
        // The upload that claims them may yet fail, and leave them to the next purge.
        if has_spared {
            return Ok(());
        }
        self.making_room(|| {
            Ok(self.writer.transact(|connection| connection.run("DELETE FROM purges WHERE no <= ?", [last]))?)
        })
        .map(drop)
    }

    /// Rewrites the segments that hold chunks which nothing uses. One that cannot be does not keep it from the others.
    fn rewrite_tainted(&self) -> Result<()> {
        // A compaction that began before the removal ends first, and later ones leave its chunks out by themselves.
        let bound = (self.compactor.lock(), self.segments.new_id()).1;
        let (mut done, mut outcome): (Vec<SegmentId>, Result<()>) = (Vec::new(), Ok(()));
        loop {
            let mut compactor = self.compactor.lock();
            let tainted = |condition: &str| {
                let rows = self.segment_rows(&format!("id < {bound} AND slots > {LIVE_CHUNKS} AND {condition}"))?;
                Ok::<Vec<SegmentId>, StoreError>(
                    rows.iter().map(|row| row.id).filter(|id| !done.contains(id)).collect(),
                )
            };
            // Those that take no room to replace come first.
            let groups = [
                tainted(&format!("{LIVE_CHUNKS} = 0"))?,
                tainted("content IS NOT NULL")?,
                tainted("true")?.into_iter().take(1).collect(),
            ];
            let (place, old) = groups.into_iter().enumerate().find(|(_, old)| !old.is_empty()).unwrap_or_default();
            let ended =
                self.making_room(|| self.replace(&mut compactor, &old, if place == 1 { SMALL_WRITE } else { 0 }));
            drop(compactor);
            match ended {
                Ok(epoch) => self.wait_for(&epoch, &old)?,
                Err(error) => outcome = Err(error),
            }
            if old.is_empty() {
                return outcome;
            }
            done.extend(old);
        }
    }

    fn wait_for(&self, epoch: &Weak<Epoch>, replaced: &[SegmentId]) -> Result<()> {
        self.wait_until(|| Ok(epoch.strong_count() == 0))?;
        // Its last reader may only just have begun to.
        replaced.iter().for_each(|&id| self.segments.remove(id));
        Ok(())
    }

    fn wait_until(&self, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !holds()? {
            if Instant::now() > deadline {
                return Err(StoreError::Failed("a backup or a long search is still reading it".to_owned()));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// With the log emptied, a commit that failed can no longer turn out to have happened.
    fn remove_doubtful(&self, doubtful: HashSet<SegmentId>) -> Result<()> {
        for id in doubtful {
            let is_published = !self.segment_rows(&format!("id = {id}"))?.is_empty();
            self.segments.doubtful.lock().remove(&id);
            if !is_published {
                self.segments.remove(id);
            }
            if self.segments.doubtful.lock().contains(&id) {
                return Err(StoreError::Failed(format!("the files of segment {id} cannot be removed")));
            }
        }
        Ok(segments::sync_folder(&self.folder.join(segments::FOLDER_NAME))?)
    }
}
