//! Stores what surrounds the bodies of a chunk's lines: byte order marks, timestamps and line endings.
//!
//! Lines of the same minute differ only in their seconds, so the rest, their shape, is run-length encoded. The seconds
//! are delta encoded. A delta's bit length and first three bits form its class, which compresses well. Its other bits
//! are noise, and are bit-packed separately.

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

/// Writes the raw lines to `out`; `write_body` adds the next line's body.
pub(super) fn restore(
    parts: &[Vec<u8>; 3],
    out: &mut Vec<u8>,
    mut write_body: impl FnMut(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let [shapes, classes, low_bits] = parts;
    let mut classes = classes.iter();
    let mut low_bits = low_bits.iter();
    let mut waiting = BitBuffer::default();
    let mut ticks = 0;
    let mut next_ticks = || {
        let mut class = *classes.next()?;
        if class == RESTART {
            class = *classes.next()?;
            ticks = 0;
        }
        let low_count = u32::from(class / 4).saturating_sub(1);
        while waiting.count < low_count {
            waiting.put(u64::from(*low_bits.next()?), 8);
        }
        ticks += (u64::from(class) - u64::from(low_count) * 4) << low_count | waiting.take(low_count);
        Some(ticks)
    };
    for (shape, count) in postcard::from_bytes::<Vec<(Shape<'_>, u32)>>(shapes)? {
        for _ in 0..count {
            out.extend_from_slice(shape.lead);
            if let Some(fraction_digits) = shape.fraction_digits {
                let ticks = next_ticks().ok_or_else(|| StoreError::Damaged("a chunk lacks a time".to_owned()))?;
                Stamp { ticks, fraction_digits }.write(out);
            }
            out.extend_from_slice(shape.tail);
            write_body(out)?;
            out.extend_from_slice(shape.ending);
        }
    }
    Ok(())
}
