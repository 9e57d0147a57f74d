//! Picks the passing job that a job is compared with.

use std::sync::Arc;

use crate::history::{History, Outline, Timeline};

/// The usual names of the branch that others start from.
pub const TRUNK_NAMES: [&str; 2] = ["main", "master"];

impl History<'_> {
    /// Returns the job's last earlier pass that has a log: on its own branch or pull request, or else on the branch that
    /// this started from, or else anywhere.
    pub fn last_pass(&self, job: &Outline) -> Option<Arc<Outline>> {
        let anywhere = self.other_runs(job, self.before(Timeline::Passes, job)).next()?;
        let on_bases = bases_of(job).into_iter().flat_map(|base| self.earlier_on_branch(job, base));
        let mut candidates = self.other_runs(job, self.before(Timeline::Branch, job)).chain(on_bases);
        candidates.find(|other| other.is_baseline()).or(Some(anywhere))
    }

    /// Returns the passing job that is most like a job with no earlier pass: a sibling in its run, a later pass of its
    /// own, or another job of its matrix.
    pub fn nearest_sibling(&self, job: &Outline) -> Option<Arc<Outline>> {
        self.baselines(job).into_iter().rfind(|other| other.id != job.id)
    }
}

/// Returns the branches that the job's own may have started from.
pub(crate) fn bases_of(job: &Outline) -> Vec<&str> {
    match (&job.base, &job.branch) {
        (Some(base), _) => vec![base],
        (None, Some(branch)) if job.pr.is_none() && TRUNK_NAMES.contains(&branch.as_str()) => Vec::new(),
        (None, _) => TRUNK_NAMES.into(),
    }
}
