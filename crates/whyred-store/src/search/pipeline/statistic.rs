//! Works out one function of `stats` for one group.

use foldhash::{HashMap, HashSet};
use whyred_query::Function;

use super::row::Value;

/// The estimated bytes of an entry in a hash table, besides its text.
pub(super) const ENTRY_BYTES: usize = 48;
/// A result that is not whole is rounded to this many digits, so that it does not depend on the order of adding.
const SIGNIFICANT_DIGITS: usize = 12;

/// The state of one function, which takes values one by one.
pub(super) enum Accumulator {
    Count(u64),
    Distinct(HashSet<Value>),
    /// The sum of the numbers, and how many there were.
    Sum(f64, u64),
    Extreme(Option<f64>),
    /// How often each number occurred, by its bits.
    Percentile(HashMap<u64, u64>),
}

impl Accumulator {
    pub(super) fn new(function: Function) -> Self {
        match function {
            Function::Count => Self::Count(0),
            Function::Distinct => Self::Distinct(HashSet::default()),
            Function::Sum | Function::Avg => Self::Sum(0.0, 0),
            Function::Min | Function::Max => Self::Extreme(None),
            Function::Percentile(_) => Self::Percentile(HashMap::default()),
        }
    }

    /// Takes a value that occurred this many times. A function of numbers leaves other values out. Returns the bytes
    /// that this adds.
    pub(super) fn add(&mut self, function: Function, value: Value, times: u64) -> usize {
        match self {
            Self::Count(count) => *count += times,
            Self::Distinct(seen) => {
                let size = ENTRY_BYTES + value.size();
                return if seen.insert(value) { size } else { 0 };
            }
            Self::Sum(sum, count) => {
                let Some(number) = value.number() else { return 0 };
                *sum += number * times as f64;
                *count += times;
            }
            Self::Extreme(extreme) => {
                let pick = if function == Function::Min { f64::min } else { f64::max };
                *extreme = extreme.iter().copied().chain(value.number()).reduce(pick);
            }
            Self::Percentile(counts) => {
                let Some(number) = value.number() else { return 0 };
                let count = counts.entry(number.to_bits()).or_default();
                *count += times;
                return if *count == times { ENTRY_BYTES } else { 0 };
            }
        }
        0
    }

    /// Returns the result. A function of numbers has none if it got no number.
    pub(super) fn finish(self, function: Function) -> Option<f64> {
        match (self, function) {
            (Self::Count(count), _) => Some(count as f64),
            (Self::Distinct(seen), _) => Some(seen.len() as f64),
            (Self::Sum(_, 0), _) => None,
            (Self::Sum(sum, count), Function::Avg) => rounded(sum / count as f64),
            (Self::Sum(sum, _), _) => rounded(sum),
            (Self::Extreme(extreme), _) => extreme,
            (Self::Percentile(counts), Function::Percentile(thousandths)) => percentile(counts, thousandths),
            (Self::Percentile(_), _) => None,
        }
    }
}

/// Returns the least number that at least this share of all numbers do not exceed.
fn percentile(counts: HashMap<u64, u64>, thousandths_of_percent: u32) -> Option<f64> {
    let mut counts = Vec::from_iter(counts.into_iter().map(|(bits, count)| (f64::from_bits(bits), count)));
    counts.sort_unstable_by(|(one, _), (other, _)| one.total_cmp(other));
    let total: u64 = counts.iter().map(|(_, count)| count).sum();
    let rank = (total * u64::from(thousandths_of_percent)).div_ceil(100_000);
    let mut seen = 0;
    counts.into_iter().find_map(|(number, count)| {
        seen += count;
        (seen >= rank).then_some(number)
    })
}

fn rounded(number: f64) -> Option<f64> {
    if number.fract() == 0.0 || number.abs() >= 1e9 {
        return number.is_finite().then_some(number);
    }
    format!("{number:.0$e}", SIGNIFICANT_DIGITS - 1).parse().ok().filter(|number: &f64| number.is_finite())
}
