//! Says what ended a job from outside, and which jobs are to blame.

use whyred_model::{Conclusion, Job};
use whyred_service::wording::cause_text;
use whyred_service::{Result, ids};
use whyred_store::{JobQuery, Snapshot};
use whyred_triage::causes;

use crate::hits::JobEntry;
use crate::html::{Html, quote};

const CULPRITS_SHOWN: usize = 3;

/// The outside cause of a job's end, as the run's page gives it.
pub(super) struct CauseNote {
    pub(super) sentence: Html,
    /// The jobs that caused it, each with the title of its own failure.
    pub(super) culprits: Vec<(JobEntry, String)>,
}

impl CauseNote {
    /// Returns None for a job that passed, or failed by itself.
    pub(super) fn of(snapshot: &Snapshot<'_>, job: &Job) -> Result<Option<Self>> {
        if job.summary.conclusion != Conclusion::Cancelled && !job.summary.conclusion.is_red() {
            return Ok(None);
        }
        let members = ids::jobs_with_unretried_failures(snapshot, job.summary.run_id)?;
        // A job that passed or was skipped has no part in any cause.
        let suspects = snapshot.find(&JobQuery::among(&members).and(JobQuery::suspects()))?;
        snapshot.preload(&suspects)?;
        let run = suspects.iter().map(|no| snapshot.job(no)).collect::<whyred_store::Result<Vec<_>>>()?;
        let run = Vec::from_iter(run.iter().map(|other| &**other));
        let own = run.iter().zip(causes(&run)).find(|(other, _)| other.summary.id == job.summary.id);
        let Some((_, Some(cause))) = own else { return Ok(None) };
        let is_culprit = |other: &&Job| cause.job.iter().chain(&cause.candidates).any(|&id| id == other.summary.id);
        let culprits = Vec::from_iter(run.iter().copied().filter(is_culprit));
        let names = Vec::from_iter(culprits.iter().map(|culprit| quote(culprit.summary.display_name())));
        let entry = |culprit: &&Job| {
            let title = culprit.diagnosis.as_ref().map(|diagnosis| diagnosis.title.clone());
            (JobEntry::new(&culprit.summary), title.unwrap_or_default())
        };
        Ok(Some(Self {
            sentence: Html::sentence(&cause_text(&cause, &names, &quote)),
            culprits: culprits.iter().take(CULPRITS_SHOWN).map(entry).collect(),
        }))
    }
}
