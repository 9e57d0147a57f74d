//! How triage reads a log, wherever it lies.

use std::ops::RangeInclusive;

pub trait LogText {
    type Error;

    /// Passes on those of these lines that exist, each with its number and in its searchable form.
    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<(), Self::Error>;
}

#[cfg(test)]
impl LogText for &str {
    type Error = std::convert::Infallible;

    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<(), Self::Error> {
        (1..)
            .zip(self.lines())
            .filter(|(number, _)| lines.contains(number))
            .for_each(|(number, text)| each(number, text));
        Ok(())
    }
}
