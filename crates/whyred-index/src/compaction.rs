//! Rewrites segments.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use whyred_model::Digest;
use whyred_store::compaction::{SegmentRow, due};
use whyred_store::{HeavyTurn, Packer, Result, SegmentId, StoreError};

use crate::EmbeddedStore;
use crate::catalogue::Sql;
use crate::segments::{Epoch, NewSegment};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Its lock is held while segments are rewritten.
#[derive(Default)]
pub(crate) struct Compactor {
    /// They are left as they are.
    damaged: HashSet<SegmentId>,
    paused_until: Option<Instant>,
}

impl EmbeddedStore {
    /// Goes on until nothing is due that there is room for.
    pub(crate) fn compact(&self, is_quiet: impl Fn() -> bool) -> Result<()> {
        let mut compactor = self.compactor.lock();
        while compactor.paused_until.is_none_or(|time| time <= Instant::now()) {
            let mut rows = self.segment_rows("true")?;
            rows.retain(|row| !compactor.damaged.contains(&row.id));
            let old = due(&rows, is_quiet());
            rows.retain(|row| old.contains(&row.id));
            let (size, raw_size) =
                rows.iter().fold((0, 0), |(size, raw_size), row| (size + row.size, raw_size + row.raw_size));
            // An upload that has the turn may be waiting for this very lock.
            let turn = (raw_size > HeavyTurn::LIGHT_RAW_SIZE).then(HeavyTurn::if_free);
            if old.is_empty() || matches!(turn, Some(None)) || self.room.available() < 2 * size {
                break;
            }
            let damaged_before = compactor.damaged.len();
            if let Err(error) = self.replace(&mut compactor, &old, 0) {
                compactor.paused_until =
                    (compactor.damaged.len() == damaged_before).then(|| Instant::now() + PAUSE_AFTER_FAILURE);
                return Err(error);
            }
        }
        Ok(())
    }

    /// Oldest first.
    pub(crate) fn segment_rows(&self, condition: &str) -> Result<Vec<SegmentRow>> {
        let sql = format!(
            "SELECT id, raw_size, size, content IS NOT NULL, is_large FROM segments WHERE {condition} ORDER BY id"
        );
        Ok(self.readers.begin()?.all(&sql, [], |row| {
            let (id, raw_size, size, is_pending, is_large): (i64, i64, i64, bool, bool) = row.try_into()?;
            Ok(SegmentRow { id: id as SegmentId, raw_size: raw_size as u64, size: size as u64, is_pending, is_large })
        })?)
    }

    /// Puts segments with only the live chunks of `old` in their place. The old files go with the epoch that it gives.
    pub(crate) fn replace(
        &self,
        compactor: &mut Compactor,
        old: &[SegmentId],
        min_file_raw_size: u64,
    ) -> Result<Weak<Epoch>> {
        let mut new = Vec::new();
        self.rewrite(compactor, old, min_file_raw_size, &mut new)
            .inspect_err(|_| new.iter().for_each(|segment| self.segments.remove(segment.id)))?;
        if !old.is_empty() {
            let replaced = self.writer.replace(old, &new).map_err(StoreError::from);
            replaced.inspect_err(|error| self.discard(error, new.iter().map(|segment| segment.id)))?;
            tracing::debug!(from = old.len(), to = new.len(), "rewrote segments");
        }
        let ended = self.epoch.lock().clone();
        *self.epoch.lock() = ended.end(old.to_vec());
        Ok(Arc::downgrade(&ended))
    }

    fn rewrite(
        &self,
        compactor: &mut Compactor,
        old: &[SegmentId],
        min_file_raw_size: u64,
        new: &mut Vec<NewSegment>,
    ) -> Result<()> {
        let mut packer = Packer::default();
        for &id in old {
            // A reading that lasted the whole rewrite would keep SQLite from reusing its log.
            let catalogue = self.readers.begin()?;
            let sql = "SELECT slot, digest FROM chunks WHERE segment = ? ORDER BY slot";
            let chunks: Vec<(u32, [u8; 16])> = catalogue.all(sql, [id as i64], |row| row.try_into())?;
            let content = catalogue.value("SELECT content FROM segments WHERE id = ?", [id as i64])?.flatten();
            drop(catalogue);
            if chunks.is_empty() {
                continue;
            }
            let mut note =
                |error: &StoreError| compactor.damaged.extend(matches!(error, StoreError::Damaged(_)).then_some(id));
            let source = self.segments.open_bare(id, content).inspect_err(&mut note)?;
            let digests: Vec<Digest> = source.digests().collect();
            for (slot, digest) in chunks {
                let digest = Digest::from_bytes(digest);
                let raw = match digests.get(slot as usize) == Some(&digest) {
                    true => source.raw_chunk(slot),
                    false => Err(StoreError::Damaged(format!(
                        "segment {id}: chunk {digest} is not where the catalogue says"
                    ))),
                };
                let full = packer.add_chunk(digest, &raw.inspect_err(&mut note)?)?;
                new.extend(full.map(|bytes| self.segments.prepare(bytes, min_file_raw_size)).transpose()?);
            }
        }
        new.extend(packer.flush()?.map(|bytes| self.segments.prepare(bytes, min_file_raw_size)).transpose()?);
        Ok(())
    }
}
