//! Says when a failure began in one repository, and what changed when it ended.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Conclusion, Job};

use super::change::Change;
use crate::history::{History, Outline, Timeline};
use crate::verdict::Commit;
use crate::versions::differences;

/// The next pass is looked for among this many later runs.
const MAX_RUNS_READ: usize = 200;

/// The course of one failure in one repository.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Episode {
    pub repo: Option<String>,
    /// The first job with this failure.
    pub began: Commit,
    /// The last job with this failure.
    pub last: Commit,
    /// Null if that job has not passed since, on its branch or pull request.
    pub ended: Option<Ending>,
}

/// The pass that ended a failure.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Ending {
    #[serde(flatten)]
    pub pass: Commit,
    /// What differs between the last failure and this pass.
    pub changes: Vec<Change>,
}

impl History<'_> {
    /// Describes the failure of a job, which is the last of its repository to have that signature.
    pub fn episode(&self, last: &Job) -> Episode {
        let job = Outline::of(last);
        let first = self.since(Timeline::Signature, &job, i64::MIN).next();
        let later = self.other_runs(&job, self.since(Timeline::Branch, &job, job.created));
        let ending = |pass: Arc<Outline>| {
            let mut versions = self.timelines.versions(&[job.id, pass.id]).into_iter();
            let [before, after] = [(); 2].map(|()| versions.next().flatten().unwrap_or_default());
            let mut changes = Vec::from_iter(Change::of_commit(&job, &pass, last, &before));
            changes.extend(differences(&before, &after).iter().map(Change::of_version));
            Ending { pass: Commit::of(&pass), changes }
        };
        Episode {
            repo: last.summary.repo.clone(),
            began: Commit::of(first.as_deref().unwrap_or(&job)),
            last: Commit::of(&job),
            ended: later.take(MAX_RUNS_READ).find(|other| other.conclusion == Conclusion::Success).map(ending),
        }
    }
}
