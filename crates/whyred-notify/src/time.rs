//! Compares the times that CI systems report.

use jiff::Timestamp;

/// Returns true if `time` is not before `since`. CI systems give whole seconds, so the second of `since` counts.
pub(crate) fn is_since(time: Timestamp, since: Timestamp) -> bool {
    time.as_second() >= since.as_second()
}
