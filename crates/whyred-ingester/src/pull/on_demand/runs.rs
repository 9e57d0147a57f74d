//! Lists and describes the jobs of runs, and keeps them for the rest of a fetch.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use whyred_model::{Facts, Job, JobId};

use super::finder::RunFinder;
use super::texts::Texts;
use super::{FetchOptions, OwnJob, Purpose};
use crate::pull::error::Result;
use crate::pull::forge::{ForgeRun, Gap, ListedJob};
use crate::pull::session::Session;

/// The state of one fetch. Its threads share it.
pub(super) struct Fetcher<'a, F: RunFinder> {
    /// Each thread forks this client for its requests.
    pub(super) forge: F,
    pub(super) session: Arc<Session>,
    pub(super) repo: String,
    pub(super) options: &'a FetchOptions<'a>,
    /// The runs whose jobs have been listed, by their ids.
    pub(super) runs: Mutex<BTreeMap<u64, Arc<ListedRun>>>,
    /// The same runs as the CI system lists them.
    pub(super) opened: Mutex<BTreeMap<u64, F::Run>>,
    pub(super) texts: Texts,
}

/// The jobs of all attempts of a run.
pub(super) struct ListedRun {
    pub(super) jobs: Vec<ListedJob>,
    /// Facts that hold for all its jobs, and that their records lack.
    pub(super) facts: Option<Facts>,
    pub(super) gaps: BTreeSet<Gap>,
    /// True if the job in which this process runs was left out.
    pub(super) has_own_job: bool,
    has_definitions: bool,
}

impl<F: RunFinder> Fetcher<'_, F> {
    /// Lists a run's jobs without the facts that take further requests, and without the job in which this process runs.
    pub(super) fn list_jobs(&self, run: &F::Run) -> Result<ListedRun> {
        let mut jobs = self.forge.fork(false).jobs(&self.repo, run, &BTreeSet::new())?;
        let is_own = |job: &&ListedJob| match &self.options.own_job {
            Some(OwnJob::Id(id)) => job.id == *id,
            Some(OwnJob::OnRunner { .. }) if job.is_over => false,
            Some(OwnJob::OnRunner { run: own_run, runner, .. }) if run.id() == *own_run => {
                // A hosted runner's variable can have hyphens where the API has spaces.
                let plain = |name: &str| name.to_lowercase().replace('-', " ");
                job.record.api.runner_names.iter().any(|name| plain(name) == plain(runner))
            }
            // The other workflows of a pull request have such a last job too, and may be running it at this moment.
            Some(OwnJob::OnRunner { key, .. }) => key.contains("whyred") && job.record.api.name.as_ref() == Some(key),
            None => false,
        };
        // Its earlier attempts go too. They would otherwise count as jobs that were not run again.
        let own_name = jobs.iter().find(is_own).and_then(|job| job.record.api.name.clone());
        jobs.retain(|job| own_name.is_none() || job.record.api.name != own_name);
        Ok(ListedRun {
            jobs,
            facts: None,
            gaps: BTreeSet::new(),
            has_own_job: own_name.is_some(),
            has_definitions: false,
        })
    }

    /// Lists and describes a run's jobs, and keeps them. With `reads_definitions`, that includes the workflow file.
    pub(super) fn open(&self, run: &F::Run, reads_definitions: bool) -> Result<Arc<ListedRun>> {
        let has_definitions = reads_definitions || self.options.purpose == Purpose::Store;
        let is_enough = |known: &&Arc<ListedRun>| known.has_definitions >= has_definitions;
        if let Some(known) = self.runs.lock().get(&run.id()).filter(is_enough) {
            return Ok(known.clone());
        }
        let mut listed = self.list_jobs(run)?;
        let description = self.forge.fork(has_definitions).describe(&self.repo, run, &mut listed.jobs)?;
        let listed =
            Arc::new(ListedRun { facts: description.run_facts, gaps: description.gaps, has_definitions, ..listed });
        let mut runs = self.runs.lock();
        let kept = runs.get(&run.id()).filter(is_enough).cloned().unwrap_or(listed);
        runs.insert(run.id(), kept.clone());
        drop(runs);
        self.opened.lock().insert(run.id(), run.clone());
        self.show_progress();
        Ok(kept)
    }

    pub(super) fn show_progress(&self) {
        let (runs, logs) = (self.runs.lock().len(), self.texts.logs_read());
        let [runs, logs] = [(runs, "run"), (logs, "log")].map(|(size, noun)| whyred_triage::count(size as u64, noun));
        (self.options.on_progress)(&format!("fetched {runs} and {logs}"));
    }

    /// Returns each job of a run with its fields as a store would show them, but without its log. A later attempt's copy
    /// of a job is left out.
    pub(super) fn merged<'r>(&self, run: &'r ListedRun) -> Vec<(&'r ListedJob, Job)> {
        let mut executions = HashSet::new();
        let is_original = |job: &&ListedJob| {
            job.record.execution.is_none_or(|execution| executions.insert(execution)) || job.may_have_log
        };
        let merge = |job: &'r ListedJob| (job, Job::merge(JobId(0), Vec::new(), &[&self.texts.annotated(job)]));
        run.jobs.iter().filter(is_original).map(merge).collect()
    }
}
