//! Gives every test its history, from the results of many jobs.
//!
//! Most results are plain passes, so a [`TestHistory`] keeps them packed. It counts failures and retries from the
//! short lists of exceptions, and works out the runs only of the tests that are asked for.

mod base_record;
mod estimate;
mod lineage;
mod only_in;
mod record;
mod state;

use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use whyred_model::{Conclusion, DamagedPacket, Digest, Exception, PackedTests, Passes, TestOutcome};

pub use self::base_record::BaseRecord;
use self::lineage::Lineage;
pub use self::only_in::Contrast;
pub use self::record::TestRecord;
use crate::Outline;

/// The estimated bytes that a job takes besides its packed results, and that a test takes besides its name.
const BYTES_PER_JOB: usize = 600;
const BYTES_PER_TEST: usize = 100;

/// A test's number within one history.
pub type TestNo = usize;

/// Collects the jobs of a [`TestHistory`].
#[derive(Default)]
pub struct TestHistoryBuilder {
    tests: Tests,
    /// The tests on each page of names, by its repository and its digest.
    page_numbers: HashMap<(usize, Digest), usize>,
    pages: Vec<Page>,
    jobs: Vec<JobResults>,
    bytes: usize,
}

/// The results of all tests in some jobs. Two repositories have no test in common.
pub struct TestHistory {
    tests: Tests,
    pages: Vec<Page>,
    /// The jobs in the order of their commits, oldest first.
    jobs: Vec<JobResults>,
    /// The lineage of each job.
    lineages: Vec<Lineage>,
}

/// How often a test did anything but pass at once.
#[derive(Clone, Copy, Default)]
pub struct Troubles {
    pub failed: u64,
    pub passed_on_retry: u64,
}

/// One job's result for a test that it ran.
#[derive(Clone, Copy)]
pub struct TestRun {
    /// The job's position in its history.
    job: usize,
    pub has_failed: bool,
    pub attempts: u16,
    pub millis: Option<u32>,
    /// True for a pass that nothing names.
    pub is_estimated: bool,
}

#[derive(Default)]
struct Tests {
    repos: IndexSet<Option<String>, RandomState>,
    /// The number of each test's repository, and its name.
    names: IndexSet<(usize, String), RandomState>,
    troubles: Vec<Troubles>,
    skips: Vec<u64>,
}

/// A page of names, as many jobs have it.
struct Page {
    tests: Vec<TestNo>,
    jobs: u64,
}

struct JobResults {
    outline: Arc<Outline>,
    /// None for a job that has passed without any results.
    packed: Option<PackedTests>,
    passes: Passes,
    pages: Vec<usize>,
    exceptions: Vec<Exception>,
}

impl TestHistoryBuilder {
    /// Adds a job, in any order.
    pub fn add(&mut self, outline: Arc<Outline>, packed: Option<PackedTests>) -> Result<(), DamagedPacket> {
        let mut job =
            JobResults { outline, packed: None, passes: Passes::Named, pages: Vec::new(), exceptions: Vec::new() };
        if let Some(packed) = packed {
            (job.passes, job.exceptions) = (packed.passes()?, packed.exceptions()?);
            job.pages = self.add_pages(&job.outline, &packed)?;
            self.count_exceptions(&job)?;
            self.bytes += packed.columns.bytes().len() + size_of_val(&job.exceptions[..]);
            job.packed = Some(PackedTests { pages: Vec::new(), ..packed });
        } else if job.outline.conclusion != Conclusion::Success {
            return Ok(());
        }
        self.bytes += BYTES_PER_JOB;
        self.jobs.push(job);
        Ok(())
    }

    /// Estimates the bytes that the history takes so far.
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn finish(self) -> TestHistory {
        let Self { tests, pages, mut jobs, .. } = self;
        lineage::sort_by_commit(&mut jobs);
        TestHistory { lineages: Lineage::of_all(&jobs), tests, pages, jobs }
    }

    /// Returns the numbers of a job's pages. Only a page that is new to its repository is decoded.
    fn add_pages(&mut self, job: &Outline, packed: &PackedTests) -> Result<Vec<usize>, DamagedPacket> {
        let (repo, _) = self.tests.repos.insert_full(job.repo.clone());
        let mut numbers = Vec::with_capacity(packed.pages.len());
        for packet in &packed.pages {
            let key = (repo, packet.digest());
            if !self.page_numbers.contains_key(&key) {
                let mut tests = Vec::new();
                for name in packet.names()? {
                    let bytes = name.len() + BYTES_PER_TEST;
                    let (test, is_new) = self.tests.names.insert_full((repo, name));
                    self.bytes += size_of::<TestNo>() + if is_new { bytes } else { 0 };
                    tests.push(test);
                }
                self.page_numbers.insert(key, self.pages.len());
                self.pages.push(Page { tests, jobs: 0 });
            }
            numbers.push(self.page_numbers[&key]);
            self.pages[self.page_numbers[&key]].jobs += 1;
        }
        self.tests.troubles.resize(self.tests.names.len(), Troubles::default());
        self.tests.skips.resize(self.tests.names.len(), 0);
        Ok(numbers)
    }

    fn count_exceptions(&mut self, job: &JobResults) -> Result<(), DamagedPacket> {
        let mut tests = job.pages.iter().flat_map(|&page| &self.pages[page].tests);
        let mut next = 0;
        for exception in &job.exceptions {
            let gap = exception.position.checked_sub(next).ok_or(DamagedPacket)?;
            let &test = tests.nth(gap as usize).ok_or(DamagedPacket)?;
            next = exception.position + 1;
            match exception.outcome {
                TestOutcome::Failed => self.tests.troubles[test].failed += 1,
                TestOutcome::Passed => self.tests.troubles[test].passed_on_retry += 1,
                TestOutcome::Skipped => self.tests.skips[test] += 1,
            }
        }
        Ok(())
    }
}

impl TestHistory {
    /// The most runs that [`Self::visit_runs`] holds at a time.
    const RUNS_PER_BATCH: usize = 2 << 20;

    /// Returns the tests that ran at least once, in no particular order.
    pub fn tests(&self) -> Vec<TestNo> {
        let mut listings = vec![0; self.tests.names.len()];
        for Page { tests, jobs } in &self.pages {
            tests.iter().for_each(|&test| listings[test] += jobs);
        }
        (0..listings.len()).filter(|&test| listings[test] > self.tests.skips[test]).collect()
    }

    pub fn name(&self, test: TestNo) -> &str {
        &self.tests.names[test].1
    }

    /// Returns the name of a test's repository, in lower case.
    pub fn repo(&self, test: TestNo) -> Option<&str> {
        self.tests.repos[self.tests.names[test].0].as_deref()
    }

    pub fn troubles(&self, test: TestNo) -> Troubles {
        self.tests.troubles[test]
    }

    /// Returns the job of a run.
    pub fn job(&self, run: &TestRun) -> &Outline {
        &self.jobs[run.job].outline
    }

    /// Returns the starts of the first and of the last job that has results, in microseconds since 1970.
    pub fn span(&self) -> Option<(i64, i64)> {
        let starts = self.jobs.iter().filter(|job| job.packed.is_some()).map(|job| job.outline.created);
        starts.clone().min().zip(starts.max())
    }

    /// Calls `visit` with each of these tests in turn, and with its runs in the order of their commits.
    pub fn visit_runs<E: From<DamagedPacket>>(
        &self,
        tests: &[TestNo],
        mut visit: impl FnMut(TestNo, Vec<TestRun>) -> Result<(), E>,
    ) -> Result<(), E> {
        for batch in tests.chunks((Self::RUNS_PER_BATCH / self.jobs.len().max(1)).max(1)) {
            for (&test, mentions) in batch.iter().zip(self.mentions(batch)?) {
                visit(test, estimate::runs(self, mentions))?;
            }
        }
        Ok(())
    }

    /// Returns, for each test, the results of the jobs that name it. Each comes with true if the test was skipped.
    fn mentions(&self, tests: &[TestNo]) -> Result<Vec<Vec<(TestRun, bool)>>, DamagedPacket> {
        let slots: HashMap<TestNo, usize> = tests.iter().copied().zip(0..).collect();
        let wanted_on = |page: &Page| {
            Vec::from_iter(page.tests.iter().enumerate().filter_map(|(offset, test)| Some((offset, *slots.get(test)?))))
        };
        let wanted = Vec::from_iter(self.pages.iter().map(wanted_on));
        let mut mentions = vec![Vec::new(); tests.len()];
        for (position, job) in self.jobs.iter().enumerate() {
            let has_wanted = job.pages.iter().any(|&page| !wanted[page].is_empty());
            let Some(packed) = job.packed.as_ref().filter(|_| has_wanted) else { continue };
            let durations = packed.durations()?;
            let mut start = 0;
            for &page in &job.pages {
                for &(offset, slot) in &wanted[page] {
                    let found = job.exceptions.binary_search_by_key(&(start + offset), |own| own.position as usize);
                    let (outcome, attempts) = found.map_or((TestOutcome::Passed, 1), |found| {
                        (job.exceptions[found].outcome, job.exceptions[found].attempts)
                    });
                    let millis = durations.get(start + offset).copied().flatten();
                    let has_failed = outcome == TestOutcome::Failed;
                    let run = TestRun { job: position, has_failed, attempts, millis, is_estimated: false };
                    mentions[slot].push((run, outcome == TestOutcome::Skipped));
                }
                start += self.pages[page].tests.len();
            }
        }
        Ok(mentions)
    }
}

impl TestRun {
    pub fn passed_on_retry(&self) -> bool {
        !self.has_failed && self.attempts > 1
    }

    /// Returns true if any attempt failed.
    pub fn is_troubled(&self) -> bool {
        self.has_failed || self.passed_on_retry()
    }
}
