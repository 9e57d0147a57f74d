//! Says what has changed since a job last passed, which of those changes are suspects, and whose fault the failure is.
//!
//! `nearby` loads the runs around the start of the failure. `commit_fit` measures how well one bad commit explains
//! them, and `weighing` how well each changed version does. `naming` finds the changes that the excerpt names, and
//! `spread` the other repositories that began to fail at the same time. `decision` draws the conclusion
//! from the `case` that holds all of this.

mod case;
mod change;
mod commit_fit;
mod decision;
mod episode;
mod fisher;
mod last_pass;
mod naming;
mod nearby;
mod spread;
mod weighing;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Blame, Job, JobId};

pub use self::change::Change;
pub(crate) use self::decision::may_come_from_outside;
pub use self::episode::{Ending, Episode};
pub use self::last_pass::TRUNK_NAMES;
pub(crate) use self::last_pass::bases_of;
use self::nearby::Nearby;
pub use self::spread::SIMULTANEOUS;
use crate::history::{History, Outline};
use crate::versions::{differences, unmatched_names};

/// Whose fault a failure is, and what has changed since the job last passed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Attribution {
    pub blame: Blame,
    /// The grounds for the blame and what to do, in a sentence or two.
    pub blame_reason: String,
    /// The job's last pass, which the changes start from.
    pub last_pass: Option<JobId>,
    /// What differs from that pass, suspects first.
    pub changes: Vec<Change>,
}

impl History<'_> {
    /// Works out whose fault a job's failure is. Returns None if the job has no failure of its own.
    pub fn attribute(&self, whole: &Job) -> Option<Attribution> {
        whole.diagnosis.as_ref()?.signature?;
        Some(self.attribute_against(whole, self.last_pass(&Outline::of(whole)).as_deref()))
    }

    /// Compares a job with a `pass`. If the job has not failed, there is no blame and no change is weighed.
    pub fn attribute_against(&self, whole: &Job, pass: Option<&Outline>) -> Attribution {
        let job = Outline::of(whole);
        let ids = Vec::from_iter([job.id].into_iter().chain(pass.map(|pass| pass.id)));
        let mut versions = self.timelines.versions(&ids).into_iter();
        let [own, of_pass] = [(); 2].map(|()| versions.next().flatten().unwrap_or_default());
        let differences = differences(&of_pass, &own);
        let mut commit = pass.and_then(|pass| Change::of_commit(pass, &job, whole, &own));
        let last_pass = pass.map(|pass| pass.id);
        let Some(diagnosis) = whole.diagnosis.as_ref().filter(|diagnosis| diagnosis.signature.is_some()) else {
            let changes = commit.into_iter().chain(differences.iter().map(Change::of_version)).collect();
            return Attribution { last_pass, changes, ..Attribution::default() };
        };
        let nearby = Nearby::load(self, &job, pass);
        let spread = self.spread(&nearby.first_failure);
        let weighed = weighing::weigh_all(&differences, &own, diagnosis, &nearby, &spread);
        let case = case::Case {
            history: self,
            job: &job,
            diagnosis,
            pass,
            nearby: &nearby,
            spread: &spread,
            weighed: &weighed,
        };
        let (blame, blame_reason) = case.decide();
        if let Some(commit) = &mut commit {
            commit.suspect = blame == Blame::Code;
            let rivals = weighed.iter().filter(|change| blame == Blame::Unknown && change.is_tied_with_commit);
            commit.inseparable_from = rivals.map(|change| change.difference.name.to_owned()).collect();
        }
        Attribution { blame, blame_reason, last_pass, changes: change::in_order(commit, &weighed, blame) }
    }

    /// Returns the names whose versions only the first job's log shows, and those that only the second's does.
    pub fn unmatched_names(&self, jobs: [JobId; 2]) -> [Vec<String>; 2] {
        let [Some(first), Some(second)] = &self.timelines.versions(&jobs)[..] else { return Default::default() };
        let changed = differences(first, second);
        [(first, second), (second, first)].map(|(own, other)| {
            let names = unmatched_names(own, other).into_iter();
            names.filter(|name| changed.iter().all(|change| change.name != *name)).map(str::to_owned).collect()
        })
    }
}
