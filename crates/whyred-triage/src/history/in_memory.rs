//! Timelines over jobs that are all in memory.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::outline::Outline;
use super::timeline::{Outlines, Timeline, TimelineId, Timelines};

/// The timelines of a fixed set of jobs.
#[derive(Default)]
pub struct InMemoryTimelines(HashMap<TimelineId, Arc<[Arc<Outline>]>>);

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
        Self(timelines.into_iter().map(|(timeline, jobs)| (timeline, jobs.into())).collect())
    }

    /// Returns the jobs of a timeline that started before `time`, and the rest.
    fn split(&self, timeline: TimelineId, time: i64) -> (&[Arc<Outline>], &[Arc<Outline>]) {
        let jobs = self.0.get(&timeline).map_or(&[][..], |jobs| jobs);
        jobs.split_at(jobs.partition_point(|job| job.created < time))
    }
}

impl Timelines for InMemoryTimelines {
    fn whole(&self, timeline: TimelineId) -> Arc<[Arc<Outline>]> {
        self.0.get(&timeline).cloned().unwrap_or_default()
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
}
