//! Timelines over jobs that are all in memory.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use whyred_model::{JobId, PackedTests};

use super::outline::Outline;
use super::timeline::{Outlines, Timeline, TimelineId, Timelines};

/// The timelines of a fixed set of jobs.
#[derive(Default)]
pub struct InMemoryTimelines {
    timelines: HashMap<TimelineId, Arc<[Arc<Outline>]>>,
    test_results: HashMap<JobId, PackedTests>,
}

impl InMemoryTimelines {
    /// Puts each of the jobs on its timelines.
    pub fn new(jobs: impl IntoIterator<Item = Outline>) -> Self {
        let mut jobs: Vec<Arc<Outline>> = jobs.into_iter().map(Arc::new).collect();
        jobs.sort_unstable_by(|one, other| one.sort_key().cmp(&other.sort_key()));
        let mut timelines: HashMap<TimelineId, Vec<Arc<Outline>>> = HashMap::default();
        for job in jobs {
            for timeline in Timeline::all_of(&job) {
                timelines.entry(timeline).or_default().push(job.clone());
            }
        }
        let timelines = timelines.into_iter().map(|(timeline, jobs)| (timeline, jobs.into())).collect();
        Self { timelines, test_results: HashMap::default() }
    }

    /// Adds the test results of jobs.
    pub fn with_test_results(self, results: impl IntoIterator<Item = (JobId, PackedTests)>) -> Self {
        Self { test_results: results.into_iter().collect(), ..self }
    }

    /// Returns the jobs of a timeline that started before `time`, and the rest.
    fn split(&self, timeline: TimelineId, time: i64) -> (&[Arc<Outline>], &[Arc<Outline>]) {
        let jobs = self.timelines.get(&timeline).map_or(&[][..], |jobs| jobs);
        jobs.split_at(jobs.partition_point(|job| job.created < time))
    }
}

impl Timelines for InMemoryTimelines {
    fn whole(&self, timeline: TimelineId) -> Arc<[Arc<Outline>]> {
        self.timelines.get(&timeline).cloned().unwrap_or_default()
    }

    fn before(&self, timeline: TimelineId, time: i64) -> Outlines<'_> {
        Box::new(self.split(timeline, time).0.iter().rev().cloned())
    }

    fn since(&self, timeline: TimelineId, time: i64) -> Outlines<'_> {
        Box::new(self.split(timeline, time).1.iter().cloned())
    }

    fn runs_before(&self, _: Timeline, timeline: TimelineId, time: i64) -> u64 {
        let runs: HashSet<_> = self.split(timeline, time).0.iter().map(|job| job.run_id).collect();
        runs.len() as u64
    }

    fn test_results(&self, jobs: &[Arc<Outline>]) -> Vec<Option<PackedTests>> {
        jobs.iter().map(|job| self.test_results.get(&job.id).cloned()).collect()
    }
}
