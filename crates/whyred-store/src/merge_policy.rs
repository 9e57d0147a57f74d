//! Decides which segments are due to be merged into one.

use std::cmp::Reverse;
use std::time::Duration;

use crate::large_segment_permit::LargeSegmentPermit;
use crate::segment_info::{SMALL_WRITE, SegmentId, SegmentInfo};

/// Every search scans the small writes, so they are merged once there are this many, or they have this raw size.
const SMALL_WRITES_COUNT: usize = 64;
const SMALL_WRITES_RAW_SIZE: u64 = 16 << 20;
/// While writes go on, a segment is merged with all smaller ones once their total size is this many eighths of its own.
/// A line is therefore rewritten only a few times.
const BUSY_EIGHTHS: u64 = 20;
/// The same threshold for a quiet store. It is low, so that few copies of a line remain.
const QUIET_EIGHTHS: u64 = 1;
/// A merge holds its new segments in memory, so it takes no further segment once it has this many stored bytes.
const MAX_MERGED_SIZE: u64 = 48 << 20;
/// With this many small writes, a new one has to wait until they are merged.
pub(crate) const MAX_SMALL_WRITES: usize = 8 * SMALL_WRITES_COUNT;
/// A store that has had no new text for this long is quiet.
pub const QUIET_AFTER: Duration = Duration::from_secs(5);

/// Returns the segments to merge next, or none if nothing is due. `segments` are oldest first.
pub(crate) fn due(segments: &[SegmentInfo], is_quiet: bool) -> Vec<SegmentId> {
    let raw_size = |segments: &[&SegmentInfo]| segments.iter().map(|segment| segment.raw_size).sum::<u64>();
    let small: Vec<&SegmentInfo> = segments.iter().filter(|segment| segment.is_small).collect();
    let small_raw_size_limit = if is_quiet { SMALL_WRITE / 4 } else { SMALL_WRITES_RAW_SIZE };
    if small.len() >= SMALL_WRITES_COUNT || raw_size(&small) >= small_raw_size_limit {
        // Uploads may be waiting for this merge, so it stays small enough to need no permit.
        let fits = |&count: &usize| raw_size(&small[..count]) <= LargeSegmentPermit::FREE_RAW_SIZE;
        let count = (1..=small.len()).take_while(fits).last().unwrap_or(1);
        return small[..count].iter().map(|segment| segment.id).collect();
    }
    let mut indexed: Vec<&SegmentInfo> =
        segments.iter().filter(|segment| !segment.is_small && !segment.is_large).collect();
    indexed.sort_by_key(|segment| Reverse(segment.raw_size));
    let eighths = if is_quiet { QUIET_EIGHTHS } else { BUSY_EIGHTHS };
    let is_outweighed = |&index: &usize| raw_size(&indexed[index + 1..]) * 8 >= indexed[index].raw_size * eighths;
    let first = (0..indexed.len().saturating_sub(1)).find(is_outweighed).unwrap_or(indexed.len());
    // Taking the oldest first keeps the logs of one period together, so a search of that period opens few segments.
    let outweighed = &mut indexed[first..];
    outweighed.sort_unstable_by_key(|segment| segment.id);
    let (mut merged, mut size) = (Vec::new(), 0);
    for segment in outweighed {
        if merged.len() >= 2 && size >= MAX_MERGED_SIZE {
            break;
        }
        merged.push(segment.id);
        size += segment.size;
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_merged_in_steps_of_bounded_size() {
        for (megabytes, expected) in [(10, &[0, 1, 2, 3, 4][..]), (90, &[0, 1])] {
            let row =
                |id| SegmentInfo { id, raw_size: 100 << 20, size: megabytes << 20, is_small: false, is_large: false };
            assert_eq!(due(&Vec::from_iter((0..300).map(row)), false), expected);
        }
    }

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
            let row = |(id, (&size, is_small))| SegmentInfo {
                id,
                raw_size: size << 20,
                size: 0,
                is_small,
                is_large: size > 220,
            };
            let rows: Vec<SegmentInfo> = (0..).zip(sizes).map(row).collect();
            assert_eq!([false, true].map(|is_quiet| due(&rows, is_quiet)), expected);
        }
    }
}
