//! Timelines over jobs that are all in memory.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use whyred_model::{JobId, PackedTests, Versions};

use super::outline::Outline;
use super::timeline::{Outlines, Timeline, TimelineId, Timelines};

/// The timelines of a fixed set of jobs.
#[derive(Default)]
pub struct InMemoryTimelines {
    timelines: HashMap<TimelineId, Arc<[Arc<Outline>]>>,
    test_results: HashMap<JobId, PackedTests>,
    versions: HashMap<JobId, Versions>,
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
        Self { timelines, ..Self::default() }
    }

    /// Adds the test results of jobs.
    pub fn with_test_results(self, results: impl IntoIterator<Item = (JobId, PackedTests)>) -> Self {
        Self { test_results: results.into_iter().collect(), ..self }
    }

    /// Adds the versions of jobs.
    pub fn with_versions(self, versions: impl IntoIterator<Item = (JobId, Versions)>) -> Self {
        Self { versions: versions.into_iter().collect(), ..self }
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

    fn around(&self, timelines: &[TimelineId], time: i64, limit: usize) -> Vec<Arc<Outline>> {
        let mut jobs = Vec::new();
        timelines.iter().for_each(|&timeline| jobs.extend_from_slice(&self.whole(timeline)));
        jobs.sort_by(|one, other| one.sort_key().cmp(&other.sort_key()));
        let middle = jobs.partition_point(|job| job.created < time);
        let nearest = &jobs[middle.saturating_sub(limit)..jobs.len().min(middle + limit)];
        if let Some(period) = nearest.first().zip(nearest.last()).map(|(first, last)| first.created..=last.created) {
            jobs.retain(|job| period.contains(&job.created));
        }
        jobs
    }

    fn runs_before(&self, _: Timeline, timeline: TimelineId, time: i64) -> u64 {
        let runs: HashSet<_> = self.split(timeline, time).0.iter().map(|job| job.run_id).collect();
        runs.len() as u64
    }

    fn test_results(&self, jobs: &[Arc<Outline>]) -> Vec<Option<PackedTests>> {
        jobs.iter().map(|job| self.test_results.get(&job.id).cloned()).collect()
    }

    fn versions(&self, jobs: &[JobId]) -> Vec<Option<Versions>> {
        jobs.iter().map(|job| Some(self.versions.get(job).cloned().unwrap_or_default())).collect()
    }
}
