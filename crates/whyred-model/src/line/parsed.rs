//! Carries lines from the reader to the store together with their parts, so that each is parsed once.

use super::prefix::{RawLine, Stamp};
use super::split::split;

/// A layout can take more memory than its line, so the lines after this many are parsed again.
const MAX_LAYOUTS: usize = 1 << 17;

/// Collects whole raw lines, and remembers where their parts are.
#[derive(Clone, Default)]
pub struct LineBuffer {
    raw: Vec<u8>,
    layouts: Vec<Layout>,
    /// The length of the lines that `layouts` describes.
    described: usize,
}

/// Whole raw lines, of which the first may have been parsed.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub raw: &'a [u8],
    layouts: &'a [Layout],
}

/// The timestamp of a line, and the lengths of its parts.
#[derive(Clone, Copy)]
struct Layout {
    stamp: Option<Stamp>,
    lead: u32,
    /// The length of the whole prefix.
    prefix: u32,
    body: u32,
    tail: u8,
    ending: u8,
}

impl LineBuffer {
    /// Appends a raw line, and returns its parts.
    #[inline]
    pub fn push<'a>(&mut self, raw: &'a [u8]) -> RawLine<'a> {
        let parts @ RawLine { lead, stamp, tail, body, ending } = RawLine::parse(raw);
        // A line without LF may yet get one.
        if self.described == self.raw.len() && self.layouts.len() < MAX_LAYOUTS && ending.ends_with(b"\n") {
            self.layouts.push(Layout {
                stamp,
                lead: lead.len() as u32,
                prefix: (raw.len() - body.len() - ending.len()) as u32,
                body: body.len() as u32,
                tail: tail.len() as u8,
                ending: ending.len() as u8,
            });
            self.described += raw.len();
        }
        self.raw.extend_from_slice(raw);
        parts
    }

    /// Adds an LF to the last line, if it has none.
    pub fn end_line(&mut self) {
        if self.raw.last().is_some_and(|&byte| byte != b'\n') {
            self.raw.push(b'\n');
        }
    }

    pub fn lines(&self) -> Lines<'_> {
        Lines { raw: &self.raw, layouts: &self.layouts }
    }
}

impl<'a> Lines<'a> {
    /// Wraps lines that have not been parsed.
    pub fn new(raw: &'a [u8]) -> Self {
        Self { raw, layouts: &[] }
    }

    /// Calls `each` with the parts of each line.
    #[inline]
    pub fn for_each(self, mut each: impl FnMut(RawLine<'a>)) {
        let mut rest = self.raw;
        for layout in self.layouts {
            let (prefix, body, ending);
            (prefix, rest) = rest.split_at(layout.prefix as usize);
            (body, rest) = rest.split_at(layout.body as usize);
            (ending, rest) = rest.split_at(layout.ending.into());
            let (lead, tail) = (&prefix[..layout.lead as usize], &prefix[prefix.len() - usize::from(layout.tail)..]);
            each(RawLine { lead, stamp: layout.stamp, tail, body, ending });
        }
        split(rest).map(RawLine::parse).for_each(each);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_gives_the_parts_that_parsing_its_text_gives() {
        let starts = ["", "\u{feff}", "2025-04-07T12:57:33.2904078Z ", "[2024-05-14T11:19:20.123Z] ", "11:19:20 "];
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [0, 1, 5, 50, 50, 50, MAX_LAYOUTS + 9] {
            let mut buffer = LineBuffer::default();
            for _ in 0..count {
                let ending = if count < 99 && rng.u8(..20) == 0 { "" } else { rng.choice(["\n", "\r\n"]).unwrap() };
                buffer.end_line();
                buffer.push(
                    [rng.choice(starts).unwrap(), rng.choice(["", "gear\r"]).unwrap(), ending].concat().as_bytes(),
                );
            }
            let mut expected = split(buffer.lines().raw).map(RawLine::parse);
            buffer.lines().for_each(|parts| assert_eq!(Some(parts), expected.next()));
            assert_eq!(expected.next(), None);
        }
    }
}
