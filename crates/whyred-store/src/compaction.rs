//! Which segments are due to be rewritten as one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{HeavyTurn, SegmentId};

/// A write below this raw size gets no index until it is folded.
pub const SMALL_WRITE: u64 = 4 << 20;
/// Every search scans the small writes, so they are folded at this number or raw size.
const PENDING_COUNT: usize = 64;
const PENDING_RAW_SIZE: u64 = 16 << 20;
/// A file is merged with all smaller ones once these have this many eighths of its size: while writes go on, so that
/// a line is rewritten only a few times; and once they have paused, so that few copies of a line remain.
const BUSY_EIGHTHS: u64 = 20;
const QUIET_EIGHTHS: u64 = 1;
/// With this many small writes unfolded, a new one has to wait for the folding.
pub const MAX_PENDING: u64 = 8 * PENDING_COUNT as u64;
/// A store that has had no new text for this long is quiet.
pub const QUIET_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentRow {
    pub id: SegmentId,
    pub raw_size: u64,
    /// On disk.
    pub size: u64,
    pub is_pending: bool,
    /// See [`crate::Segment::is_large`].
    pub is_large: bool,
}

/// Empty if nothing is due. `segments` are oldest first.
pub fn due(segments: &[SegmentRow], is_quiet: bool) -> Vec<SegmentId> {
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
