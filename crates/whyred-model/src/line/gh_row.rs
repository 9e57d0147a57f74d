//! Splits the tab-separated rows that `gh run view --log` prints.

/// `gh` prints this in the step column when it cannot tell the steps apart.
pub const GH_UNKNOWN_STEP: &[u8] = b"UNKNOWN STEP";

/// Splits a row of `gh run view --log` into job, step and log line. The row of an empty log line may lack its second
/// tab. Returns `None` if the row has no tab at all.
pub fn gh_columns(row: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (job, rest) = row.split_at(memchr::memchr(b'\t', row)?);
    let rest = &rest[1..];
    if let Some(tab) = memchr::memchr(b'\t', rest) {
        return Some((job, &rest[..tab], &rest[tab + 1..]));
    }
    let (step, line_ending) = rest.split_at(rest.trim_ascii_end().len());
    Some((job, step, line_ending))
}
