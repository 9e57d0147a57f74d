//! Stores what surrounds the bodies of a chunk's lines: BOMs, times and line endings.
//!
//! Lines of one minute share a shape, so only their seconds are kept, as differences. The low byte
//! of a difference is close to noise, and compresses better apart from the rest.

use serde::{Deserialize, Serialize};
use whyred_model::line::{RawLine, Stamp};

use crate::{Result, StoreError};

#[derive(Serialize, Deserialize)]
struct Shape<'a> {
    lead: &'a [u8],
    fraction_digits: Option<u8>,
    tail: &'a [u8],
    ending: &'a [u8],
}

impl Shape<'_> {
    /// The parts are so short that a call to `memcmp` would cost more than all else here.
    fn is(&self, other: &Self) -> bool {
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

#[derive(Default)]
pub(super) struct PrefixWriter<'a> {
    /// Each shape with the number of lines in a row that have it.
    shapes: Vec<(Shape<'a>, u32)>,
    low_bytes: Vec<u8>,
    high_parts: Vec<i64>,
    last_ticks: i64,
}

impl<'a> PrefixWriter<'a> {
    pub(super) fn push(&mut self, line: &RawLine<'a>) {
        let fraction_digits = line.stamp.map(|stamp| stamp.fraction_digits);
        let shape = Shape { lead: line.lead, fraction_digits, tail: line.tail, ending: line.ending };
        match self.shapes.last_mut() {
            Some((last, count)) if last.is(&shape) => *count += 1,
            _ => self.shapes.push((shape, 1)),
        }
        if let Some(stamp) = line.stamp {
            let difference = stamp.ticks as i64 - std::mem::replace(&mut self.last_ticks, stamp.ticks as i64);
            self.low_bytes.push(difference as u8);
            self.high_parts.push(difference >> 8);
        }
    }

    pub(super) fn finish(self) -> Result<[Vec<u8>; 3]> {
        Ok([postcard::to_stdvec(&self.shapes)?, self.low_bytes, postcard::to_stdvec(&self.high_parts)?])
    }
}

/// Writes the raw lines to `out`; `write_body` adds the next line's body.
pub(super) fn restore(
    parts: &[Vec<u8>; 3],
    out: &mut Vec<u8>,
    mut write_body: impl FnMut(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let [shapes, low_bytes, high_parts] = parts;
    let high_parts: Vec<i64> = postcard::from_bytes(high_parts)?;
    let mut differences = low_bytes.iter().zip(high_parts).map(|(&low, high)| high << 8 | i64::from(low));
    let mut ticks = 0;
    for (shape, count) in postcard::from_bytes::<Vec<(Shape<'_>, u32)>>(shapes)? {
        for _ in 0..count {
            out.extend_from_slice(shape.lead);
            if let Some(fraction_digits) = shape.fraction_digits {
                ticks += differences.next().ok_or_else(|| StoreError::Damaged("a chunk lacks a time".to_owned()))?;
                Stamp { ticks: ticks as u64, fraction_digits }.write(out);
            }
            out.extend_from_slice(shape.tail);
            write_body(out)?;
            out.extend_from_slice(shape.ending);
        }
    }
    Ok(())
}
