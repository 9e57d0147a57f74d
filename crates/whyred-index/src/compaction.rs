//! Which segments are due to be rewritten as one, and their rewriting.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use whyred_model::Digest;
use whyred_store::{HeavyTurn, Result, SegmentId, SegmentWriter, StoreError};

use crate::EmbeddedStore;
use crate::catalogue::Sql;
use crate::segments::{Epoch, NewSegment};

/// A write below this raw size stays in the catalogue until it is folded.
pub(crate) const SMALL_WRITE: u64 = 4 << 20;
/// Every search scans the small writes, so they are folded at this number or raw size.
pub(crate) const PENDING_COUNT: usize = 64;
const PENDING_RAW_SIZE: u64 = 16 << 20;
/// A file is merged with all smaller ones once these have this many eighths of its size: while writes go on, so that
/// a line is rewritten only a few times; and once they have paused, so that few copies of a line remain.
const BUSY_EIGHTHS: u64 = 20;
const QUIET_EIGHTHS: u64 = 1;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Its lock is held while segments are rewritten.
#[derive(Default)]
pub(crate) struct Compactor {
    /// They are left as they are.
    damaged: HashSet<SegmentId>,
    paused_until: Option<Instant>,
}

pub(crate) struct SegmentRow {
    pub(crate) id: SegmentId,
    pub(crate) raw_size: u64,
    /// On disk.
    pub(crate) size: u64,
    pub(crate) is_pending: bool,
    /// See [`whyred_store::Segment::is_large`].
    pub(crate) is_large: bool,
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
        let mut open: Option<SegmentWriter> = None;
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
                let mut writer = open.take().unwrap_or_default();
                writer.add_chunk(digest, &raw.inspect_err(&mut note)?)?;
                if writer.is_full() {
                    new.push(self.segments.prepare(writer.finish()?, min_file_raw_size)?);
                } else {
                    open = Some(writer);
                }
            }
        }
        new.extend(open.map(|writer| self.segments.prepare(writer.finish()?, min_file_raw_size)).transpose()?);
        Ok(())
    }
}

/// Empty if nothing is due. `segments` are oldest first.
fn due(segments: &[SegmentRow], is_quiet: bool) -> Vec<SegmentId> {
    let total = |segments: &[&SegmentRow]| segments.iter().map(|segment| segment.raw_size).sum::<u64>();
    let pending: Vec<&SegmentRow> = segments.iter().filter(|segment| segment.is_pending).collect();
    let most_pending = if is_quiet { SMALL_WRITE / 4 } else { PENDING_RAW_SIZE };
    if pending.len() >= PENDING_COUNT || total(&pending) >= most_pending {
        let mut raw_size = 0;
        let is_light = |segment: &&&SegmentRow| {
            raw_size += segment.raw_size;
            raw_size <= HeavyTurn::LIGHT_RAW_SIZE
        };
        let oldest = pending.iter().take_while(is_light).count().max(1);
        return pending[..oldest].iter().map(|segment| segment.id).collect();
    }
    let mut files: Vec<&SegmentRow> =
        segments.iter().filter(|segment| !segment.is_pending && !segment.is_large).collect();
    files.sort_by_key(|segment| std::cmp::Reverse(segment.raw_size));
    let eighths = if is_quiet { QUIET_EIGHTHS } else { BUSY_EIGHTHS };
    let is_outweighed = |&index: &usize| total(&files[index + 1..]) * 8 >= files[index].raw_size * eighths;
    let first = (0..files.len().saturating_sub(1)).find(is_outweighed).unwrap_or(files.len());
    let mut merged: Vec<SegmentId> = files[first..].iter().map(|segment| segment.id).collect();
    merged.sort_unstable();
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_merged_once_the_smaller_ones_outweigh_it() {
        type Case<'a> = (&'a [u64], &'a [u64], [&'a [SegmentId]; 2]);
        let cases: &[Case<'_>] = &[
            (&[3, 3, 3], &[], [&[], &[0, 1, 2]]),
            (&[3, 3, 3, 3, 3, 3], &[20], [&[0, 1, 2, 3, 4, 5]; 2]),
            (&[], &[1, 5, 20, 70, 256], [&[], &[0, 1, 2, 3]]),
            (&[], &[20, 5, 22, 120, 256, 21, 17], [&[0, 1, 2, 5, 6], &[0, 1, 2, 3, 5, 6]]),
            (&[], &[10, 200, 256, 256, 256, 256], [&[]; 2]),
        ];
        for &(pending, files, expected) in cases {
            let sizes = pending.iter().map(|size| (size, true)).chain(files.iter().map(|size| (size, false)));
            let row = |(id, (&size, is_pending))| SegmentRow {
                id,
                raw_size: size << 20,
                size: 0,
                is_pending,
                is_large: size > 220,
            };
            let rows: Vec<SegmentRow> = (0..).zip(sizes).map(row).collect();
            assert_eq!([false, true].map(|is_quiet| due(&rows, is_quiet)), expected);
        }
    }
}
