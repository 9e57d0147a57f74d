//! Splits bytes into lines.

/// Iterates over the lines of `bytes`. Each line keeps its LF, which only the last may lack.
pub fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = bytes;
    std::iter::from_fn(move || {
        let end = memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
        rest.split_off(..end).filter(|line| !line.is_empty())
    })
}
