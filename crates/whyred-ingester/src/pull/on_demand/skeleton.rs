//! Builds timelines from listed jobs, as if every log that may exist had been read.

use std::collections::HashMap;
use std::sync::Arc;

use whyred_model::JobId;
use whyred_triage::{History, InMemoryTimelines, Outline};

use super::finder::RunFinder;
use super::runs::{Fetcher, ListedRun};
use crate::pull::forge::ListedJob;

/// The jobs of some runs with their outlines. An outline's id is its position among them.
pub(super) struct Skeleton<'r> {
    jobs: Vec<(&'r ListedJob, Outline)>,
    /// The position of each job, by the provider's id for it.
    positions: HashMap<u64, usize>,
    timelines: InMemoryTimelines,
}

impl<'r> Skeleton<'r> {
    pub(super) fn new<F: RunFinder>(fetcher: &Fetcher<'_, F>, runs: &'r [Arc<ListedRun>]) -> Self {
        let merged = runs.iter().flat_map(|run| fetcher.merged(run));
        let outline = |(position, (listed, job))| {
            let has_log = ListedJob::may_be_read(listed) && fetcher.texts.why_no_log(listed).is_none();
            (listed, Outline { id: JobId(position), has_log, ..Outline::of(&job) })
        };
        let jobs = Vec::from_iter((0..).zip(merged).map(outline));
        let positions = jobs.iter().enumerate().map(|(position, (listed, _))| (listed.id, position)).collect();
        Self { positions, timelines: InMemoryTimelines::new(jobs.iter().map(|(_, outline)| outline.clone())), jobs }
    }

    pub(super) fn history(&self) -> History<'_> {
        History::new(&self.timelines)
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = (&'r ListedJob, &Outline)> {
        self.jobs.iter().map(|(listed, outline)| (*listed, outline))
    }

    /// Returns the outline of the job with this id of the provider.
    pub(super) fn outline(&self, id: u64) -> Option<&Outline> {
        self.positions.get(&id).map(|&position| &self.jobs[position].1)
    }

    pub(super) fn listed(&self, outline: &Outline) -> &'r ListedJob {
        self.jobs[outline.id.0 as usize].0
    }
}
