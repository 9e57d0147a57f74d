//! Packs test results for storage. Results are many and nearly all alike, so what runs have in common is kept apart
//! from what differs.
//!
//! The sorted names are cut into pages wherever a name's hash says so (content-defined chunking). So a new test changes
//! one page, and a store keeps each page once. What is left for a job is a list of the tests that did anything but
//! pass at once, and the durations.

use serde::{Deserialize, Serialize};

use crate::packet::{compress, decompress};
use crate::{DamagedPacket, Packet, Passes, TestOutcome, TestResult, TestResults};

/// The mean number of names on a page.
const NAMES_PER_PAGE: u32 = 512;
/// Results that take more than this lose their plain passes. A job's document on a cluster must hold them three times.
const MAX_PACKED_BYTES: usize = 3 << 19;

/// `PackedTests` holds [`TestResults`] in their stored form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackedTests {
    /// The outcomes and durations. They refer to a test by its position among the names of all pages.
    pub columns: Packet,
    /// The pages of names, in order.
    pub pages: Vec<Packet>,
}

/// An exception is a test that did not pass at its first attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    pub position: u32,
    pub outcome: TestOutcome,
    pub attempts: u16,
}

/// The content of [`PackedTests::columns`]. Each list is a zstd frame of its own, since their bytes are not alike.
#[derive(Serialize, Deserialize)]
struct Columns<'a> {
    passes: Passes,
    /// The exceptions, each with its distance from the one before in place of its position.
    exceptions: &'a [u8],
    /// The lowest byte of each duration. A duration is stored as its milliseconds plus 1, and a missing one as 0.
    low_bytes: &'a [u8],
    /// The other bits of each duration.
    high_bits: &'a [u8],
}

impl PackedTests {
    /// Packs results. If they are too large, only the tests that failed or were retried are kept.
    pub fn new(results: &TestResults) -> Self {
        let packed = Self::of_all(results);
        if packed.packets().map(|packet| packet.bytes().len()).sum::<usize>() <= MAX_PACKED_BYTES {
            return packed;
        }
        Self::of_all(&results.clone().without_plain_passes())
    }

    fn of_all(results: &TestResults) -> Self {
        let mut exceptions = Vec::new();
        let mut previous = 0;
        for (position, &TestResult { outcome, attempts, .. }) in (0..).zip(results.all()) {
            if (outcome, attempts) != (TestOutcome::Passed, 1) {
                exceptions.push(Exception { position: position - previous, outcome, attempts });
                previous = position;
            }
        }
        let durations = results.all().iter().map(|result| result.millis.map_or(0, |millis| millis.saturating_add(1)));
        let (low_bytes, high_bits): (Vec<u8>, Vec<u32>) = durations.map(|code| (code as u8, code >> 8)).unzip();
        let columns = Columns {
            passes: results.passes,
            exceptions: &compress(&exceptions),
            low_bytes: &compress(&low_bytes),
            high_bits: &compress(&high_bits),
        };
        let ends_page = |result: &TestResult| crc32fast::hash(result.name.as_bytes()).is_multiple_of(NAMES_PER_PAGE);
        Self {
            columns: Packet::new(postcard::to_stdvec(&columns).expect("bytes can be encoded")),
            pages: results.all().split_inclusive(ends_page).map(Packet::of_names).collect(),
        }
    }

    /// Iterates over the columns and then the pages.
    pub fn packets(&self) -> impl Iterator<Item = &Packet> {
        [&self.columns].into_iter().chain(&self.pages)
    }

    /// Decodes all results.
    pub fn unpack(&self) -> Result<TestResults, DamagedPacket> {
        let mut results = Vec::new();
        for page in &self.pages {
            results.extend(page.names()?.into_iter().map(|name| TestResult::new(name, TestOutcome::Passed)));
        }
        for (result, millis) in results.iter_mut().zip(self.durations()?) {
            result.millis = millis;
        }
        for Exception { position, outcome, attempts } in self.exceptions()? {
            let result = results.get_mut(position as usize).ok_or(DamagedPacket)?;
            (result.outcome, result.attempts) = (outcome, attempts);
        }
        Ok(TestResults::new(results, self.passes()?))
    }

    /// Says what it means that a test is missing from these results.
    pub fn passes(&self) -> Result<Passes, DamagedPacket> {
        Ok(self.columns()?.passes)
    }

    /// Decodes the tests that did not pass at their first attempt, in the order of their positions.
    pub fn exceptions(&self) -> Result<Vec<Exception>, DamagedPacket> {
        let mut exceptions: Vec<Exception> = decompress(self.columns()?.exceptions)?;
        let mut position = 0u32;
        for exception in &mut exceptions {
            position = position.saturating_add(exception.position);
            exception.position = position;
        }
        Ok(exceptions)
    }

    /// Decodes the duration of the test at each position, in milliseconds.
    pub fn durations(&self) -> Result<Vec<Option<u32>>, DamagedPacket> {
        let columns = self.columns()?;
        let (low_bytes, high_bits): (Vec<u8>, Vec<u32>) =
            (decompress(columns.low_bytes)?, decompress(columns.high_bits)?);
        Ok(low_bytes
            .into_iter()
            .zip(high_bits)
            .map(|(low, high)| (high << 8 | u32::from(low)).checked_sub(1))
            .collect())
    }

    fn columns(&self) -> Result<Columns<'_>, DamagedPacket> {
        postcard::from_bytes(self.columns.bytes()).map_err(|_| DamagedPacket)
    }
}

impl Packet {
    /// Packs a page. Each name is stored as the length of the start that it shares with the one before, and its rest.
    fn of_names(results: &[TestResult]) -> Self {
        let mut previous = "";
        let mut entries = Vec::with_capacity(results.len());
        for TestResult { name, .. } in results {
            let shared = previous.bytes().zip(name.bytes()).take_while(|(one, other)| one == other).count();
            let shared = name.floor_char_boundary(shared);
            entries.push((shared, &name[shared..]));
            previous = name;
        }
        Self::new(compress(&entries))
    }

    /// Decodes a page of names.
    pub fn names(&self) -> Result<Vec<String>, DamagedPacket> {
        let mut names: Vec<String> = Vec::new();
        for (shared, rest) in decompress::<Vec<(usize, String)>>(self.bytes())? {
            let start = names.last().map_or("", String::as_str).get(..shared).ok_or(DamagedPacket)?;
            names.push([start, &rest].concat());
        }
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_results(random: &mut fastrand::Rng, count: usize) -> Vec<TestResult> {
        let outcomes = [TestOutcome::Passed, TestOutcome::Passed, TestOutcome::Failed, TestOutcome::Skipped];
        let result = |number| TestResult {
            name: format!("{}{}::{number}", random.choice(["gear", "geär", "geö", ""]).unwrap(), random.u8(..9)),
            outcome: random.choice(outcomes).unwrap(),
            attempts: random.u16(1..3),
            millis: random.bool().then(|| random.u32(..u32::MAX) >> random.u32(..32)),
        };
        (0..count).map(result).collect()
    }

    #[test]
    fn results_come_back_as_they_were_packed() {
        let mut random = fastrand::Rng::with_seed(19);
        for count in [0, 1, 2, 700, 3000] {
            let results = TestResults::new(random_results(&mut random, count), Passes::Unnamed);
            let packed = PackedTests::new(&results);
            assert_eq!(packed.unpack().unwrap(), results);
            assert_eq!(serde_json::from_str::<PackedTests>(&serde_json::to_string(&packed).unwrap()).unwrap(), packed);
            assert_eq!(postcard::from_bytes::<PackedTests>(&postcard::to_stdvec(&packed).unwrap()).unwrap(), packed);
        }
    }

    #[test]
    fn a_new_test_changes_one_page() {
        let mut results = random_results(&mut fastrand::Rng::with_seed(19), 5000);
        let before = PackedTests::new(&TestResults::new(results.clone(), Passes::Named)).pages;
        results.push(TestResult::new("gear3::new".to_owned(), TestOutcome::Passed));
        let after = PackedTests::new(&TestResults::new(results, Passes::Named)).pages;
        assert!(before.len() > 4);
        assert_eq!(after.iter().filter(|page| !before.contains(page)).count(), 1);
    }
}
