//! Which segments are due to be rewritten as one.

use whyred_store::{SegmentId, SegmentWriter};

/// A write below this raw size stays in the catalogue until it is folded.
pub(crate) const SMALL_WRITE: u64 = 4 << 20;
/// Every search scans the small writes, so they are folded at this number or raw size.
pub(crate) const PENDING_COUNT: usize = 64;
const PENDING_RAW_SIZE: u64 = 16 << 20;
/// This many segments of like size are merged, so a line is rewritten only a few times.
const TIER_COUNT: usize = 4;

pub(crate) struct SegmentRow {
    pub(crate) id: SegmentId,
    pub(crate) raw_size: u64,
    pub(crate) is_pending: bool,
    /// See [`whyred_store::Segment::is_large`].
    pub(crate) is_large: bool,
}

/// Empty if nothing is due. `segments` are oldest first.
pub(crate) fn due(segments: &[SegmentRow]) -> Vec<SegmentId> {
    let (pending, files): (Vec<&SegmentRow>, Vec<&SegmentRow>) =
        segments.iter().partition(|segment| segment.is_pending);
    if pending.len() >= PENDING_COUNT || pending.iter().map(|segment| segment.raw_size).sum::<u64>() >= PENDING_RAW_SIZE
    {
        return pending.iter().map(|segment| segment.id).collect();
    }
    let mut floor = 0;
    for ceiling in [64, 16, 4, 2].map(|share| SegmentWriter::TARGET_RAW_SIZE / share) {
        let tier = files.iter().filter(|segment| !segment.is_large && (floor..ceiling).contains(&segment.raw_size));
        let tier: Vec<SegmentId> = tier.map(|segment| segment.id).take(TIER_COUNT).collect();
        if tier.len() == TIER_COUNT {
            return tier;
        }
        floor = ceiling;
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_segments_of_like_size_are_merged() {
        let cases: &[(&[u64], &[u64], &[SegmentId])] = &[
            (&[3, 3, 3], &[], &[]),
            (&[3, 3, 3, 3, 3, 3], &[20], &[0, 1, 2, 3, 4, 5]),
            (&[], &[1, 5, 20, 70, 256], &[]),
            (&[1], &[20, 5, 30, 40, 256, 17], &[1, 3, 4, 6]),
            (&[], &[130, 200, 256, 256, 256, 256], &[]),
        ];
        for &(pending, files, expected) in cases {
            let sizes = pending.iter().map(|size| (size, true)).chain(files.iter().map(|size| (size, false)));
            let row = |(id, (size, is_pending))| SegmentRow { id, raw_size: size << 20, is_pending, is_large: false };
            assert_eq!(due(&(0..).zip(sizes).map(row).collect::<Vec<_>>()), expected);
        }
    }
}
