//! Splits bytes into lines.

use memchr::{memchr, memchr_iter};

/// Iterates over the lines of `bytes`. Each line keeps its LF, which only the last may lack.
pub fn split(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = bytes;
    std::iter::from_fn(move || {
        let end = memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
        rest.split_off(..end).filter(|line| !line.is_empty())
    })
}

/// Picks lines out of a text by their indexes, without looking at each line between them.
pub struct LineSeeker<'a> {
    /// The text from the start of the line `next_index` on.
    rest: &'a str,
    next_index: usize,
}

impl<'a> LineSeeker<'a> {
    /// Line breaks are counted in strides of this many bytes.
    const STRIDE: usize = 512;

    pub fn new(text: &'a str) -> Self {
        Self { rest: text, next_index: 0 }
    }

    /// Returns the line of this index without its LF, or an empty text if there is none. Each index must be higher than
    /// the one before.
    pub fn line(&mut self, index: usize) -> &'a str {
        let bytes = self.rest.as_bytes();
        let (mut skipped, mut breaks_left) = (0, index - self.next_index);
        for stride in bytes.chunks_exact(Self::STRIDE).take_while(|_| index > self.next_index) {
            let breaks = memchr_iter(b'\n', stride).count();
            if breaks >= breaks_left {
                break;
            }
            (skipped, breaks_left) = (skipped + Self::STRIDE, breaks_left - breaks);
        }
        let start = match breaks_left.checked_sub(1) {
            Some(last) => memchr_iter(b'\n', &bytes[skipped..]).nth(last).map_or(bytes.len(), |end| skipped + end + 1),
            None => 0,
        };
        let end = memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length);
        let line = &self.rest[start..end];
        (self.rest, self.next_index) = (self.rest.get(end + 1..).unwrap_or_default(), index + 1);
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeking_gives_the_lines_that_splitting_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let lines = Vec::from_iter((0..300).map(|_| "é".repeat(rng.choice([0, 1, 9, 255, 256, 700]).unwrap())));
            let (text, step) = (lines.join("\n"), rng.usize(1..40));
            let mut seeker = LineSeeker::new(&text);
            for index in (rng.usize(..5)..310).step_by(step) {
                assert_eq!(seeker.line(index), lines.get(index).map_or("", String::as_str));
            }
        }
    }
}
