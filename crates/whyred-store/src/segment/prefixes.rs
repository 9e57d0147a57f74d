//! Stores what surrounds the bodies of a chunk's lines: byte order marks, timestamps and line endings.
//!
//! Lines of the same minute differ only in their seconds, so the rest, their shape, is run-length encoded. The seconds
//! are delta encoded. A delta's bit length and first three bits form its class, which compresses well. Its other bits
//! are noise, and are bit-packed separately.

use std::cell::LazyCell;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use whyred_model::line::{RawLine, Stamp};

use crate::{Result, StoreError};

/// This class says that the next delta counts from 0, as it does at the start of a minute.
const RESTART: u8 = u8::MAX;
const LEADING_BITS: u32 = 3;

/// Everything around a line's body except the seconds of its timestamp.
#[derive(Serialize, Deserialize)]
struct Shape<'a> {
    lead: &'a [u8],
    fraction_digits: Option<u8>,
    tail: &'a [u8],
    ending: &'a [u8],
}

impl Shape<'_> {
    /// Compares two shapes inline. Their parts are so short that calls to `memcmp` would dominate the encoding time.
    fn equals(&self, other: &Self) -> bool {
        let is_same = |ours: &[u8], theirs: &[u8]| match (ours.first_chunk::<16>(), theirs.first_chunk::<16>()) {
            _ if ours.len() != theirs.len() => false,
            (Some(one), Some(other)) => one == other && ours[16..].iter().eq(&theirs[16..]),
            _ => ours.iter().eq(theirs),
        };
        self.fraction_digits == other.fraction_digits
            && is_same(self.lead, other.lead)
            && is_same(self.tail, other.tail)
            && is_same(self.ending, other.ending)
    }
}

/// Encodes the prefixes and endings of one chunk's lines.
#[derive(Default)]
pub(super) struct PrefixWriter<'a> {
    /// Each shape with the number of lines in a row that have it.
    shapes: Vec<(Shape<'a>, u32)>,
    classes: Vec<u8>,
    low_bits: Vec<u8>,
    waiting: BitBuffer,
    last_ticks: u64,
}

/// A queue of bits that wait to be written or read, lowest bit first.
#[derive(Default)]
struct BitBuffer {
    value: u64,
    count: u32,
}

impl BitBuffer {
    fn put(&mut self, value: u64, count: u32) {
        self.value |= value << self.count;
        self.count += count;
    }

    fn take(&mut self, count: u32) -> u64 {
        let taken = self.value & ((1 << count) - 1);
        self.value >>= count;
        self.count -= count;
        taken
    }
}

impl<'a> PrefixWriter<'a> {
    pub(super) fn push(&mut self, line: &RawLine<'a>) {
        let fraction_digits = line.stamp.map(|stamp| stamp.fraction_digits);
        let shape = Shape { lead: line.lead, fraction_digits, tail: line.tail, ending: line.ending };
        match self.shapes.last_mut() {
            Some((last, count)) if last.equals(&shape) => *count += 1,
            _ => self.shapes.push((shape, 1)),
        }
        if let Some(stamp) = line.stamp {
            let mut difference = stamp.ticks.wrapping_sub(self.last_ticks);
            if stamp.ticks < self.last_ticks {
                self.classes.push(RESTART);
                difference = stamp.ticks;
            }
            self.last_ticks = stamp.ticks;
            let low_count = (u64::BITS - difference.leading_zeros()).saturating_sub(LEADING_BITS);
            self.classes.push((low_count * 4) as u8 + (difference >> low_count) as u8);
            self.waiting.put(difference & ((1 << low_count) - 1), low_count);
            while self.waiting.count >= 16 {
                self.low_bits.extend((self.waiting.take(16) as u16).to_le_bytes());
            }
        }
    }

    /// Returns the three encoded streams: shapes, classes and low bits.
    pub(super) fn finish(mut self) -> Result<[Vec<u8>; 3]> {
        self.low_bits.extend(&self.waiting.value.to_le_bytes()[..self.waiting.count.div_ceil(8) as usize]);
        Ok([postcard::to_stdvec(&self.shapes)?, self.classes, self.low_bits])
    }
}

/// Decodes the seconds of a chunk's timestamps, one line after the other.
struct TickReader<'a> {
    classes: std::slice::Iter<'a, u8>,
    low_bits: std::slice::Iter<'a, u8>,
    waiting: BitBuffer,
    ticks: u64,
}

impl<'a> TickReader<'a> {
    fn new(classes: &'a [u8], low_bits: &'a [u8]) -> Self {
        Self { classes: classes.iter(), low_bits: low_bits.iter(), waiting: BitBuffer::default(), ticks: 0 }
    }

    /// Returns the ticks of the next line that has a timestamp.
    fn next(&mut self) -> Result<u64> {
        let missing = || StoreError::Damaged("a chunk lacks a time".to_owned());
        let mut class = *self.classes.next().ok_or_else(missing)?;
        if class == RESTART {
            class = *self.classes.next().ok_or_else(missing)?;
            self.ticks = 0;
        }
        let low_count = u32::from(class / 4).saturating_sub(1);
        while self.waiting.count < low_count {
            self.waiting.put(u64::from(*self.low_bits.next().ok_or_else(missing)?), 8);
        }
        self.ticks += (u64::from(class) - u64::from(low_count) * 4) << low_count | self.waiting.take(low_count);
        Ok(self.ticks)
    }
}

/// Writes the raw lines to `out`; `write_body` adds the next line's body.
pub(super) fn restore(
    [shapes, classes, low_bits]: &[Vec<u8>; 3],
    out: &mut Vec<u8>,
    mut write_body: impl FnMut(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut ticks = TickReader::new(classes, low_bits);
    for (shape, count) in postcard::from_bytes::<Vec<(Shape<'_>, u32)>>(shapes)? {
        for _ in 0..count {
            out.extend_from_slice(shape.lead);
            if let Some(fraction_digits) = shape.fraction_digits {
                Stamp { ticks: ticks.next()?, fraction_digits }.write(out);
            }
            out.extend_from_slice(shape.tail);
            write_body(out)?;
            out.extend_from_slice(shape.ending);
        }
    }
    Ok(())
}

/// Returns the time in the prefix of each wanted line, if it has one. `wanted` holds positions in ascending order.
pub(super) fn times([shapes, classes, low_bits]: &[Vec<u8>; 3], wanted: &[u32]) -> Result<Vec<Option<Timestamp>>> {
    let mut ticks = TickReader::new(classes, low_bits);
    let mut times = Vec::with_capacity(wanted.len());
    let mut position = 0;
    for (Shape { lead, fraction_digits, .. }, count) in postcard::from_bytes::<Vec<(Shape<'_>, u32)>>(shapes)? {
        let stamp = Some(Stamp { ticks: 0, fraction_digits: 0 });
        let minute = LazyCell::new(|| RawLine { lead, stamp, tail: b"", body: b"", ending: b"" }.time());
        for _ in 0..count {
            let Some(&next_wanted) = wanted.get(times.len()) else { return Ok(times) };
            let seconds = fraction_digits.map(|digits| ticks.next().map(|ticks| (ticks, digits))).transpose()?;
            if position == next_wanted {
                times.push(seconds.and_then(|(ticks, digits)| {
                    let nanoseconds = ticks * 10u64.pow(9 - u32::from(digits));
                    (*minute)?.checked_add(SignedDuration::from_nanos(nanoseconds as i64)).ok()
                }));
            }
            position += 1;
        }
    }
    times.resize(wanted.len(), None);
    Ok(times)
}
