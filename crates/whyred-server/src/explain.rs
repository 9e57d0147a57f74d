//! Explaining runs: those in the store, and jobs that were only read.

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_ingester::HeldLog;
use whyred_model::{Job, JobId, RunId};
use whyred_query::{Expr, RULES_COLUMN};
use whyred_store::{JobNo, LogReader, SavedQuery, Snapshot, StoreError};
use whyred_triage::{History, KnownIssue, Outline, Rules, RunExplanation, count, diagnose, explain};

use crate::diagnoser::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::{Service, ids, saved};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ExplainReply {
    /// Oldest first.
    pub runs: Vec<RunExplanation>,
    pub warnings: Vec<String>,
}

/// Verdicts and discounted lines come from these jobs alone.
pub fn explain_held(mut jobs: Vec<(Job, HeldLog)>, rules: &Rules) -> std::io::Result<ExplainReply> {
    let history_of = |jobs: &[(Job, HeldLog)]| History::new(jobs.iter().map(|(job, _)| Outline::of(job)).collect());
    let history = history_of(&jobs);
    let by_id: HashMap<JobId, (&Job, &HeldLog)> = jobs.iter().map(|(job, log)| (job.summary.id, (job, log))).collect();
    let diagnosis = |(job, log): &(Job, HeldLog)| {
        diagnose(rules, job, log, &history.related(&Outline::of(job)).map(|other| by_id[&other.id]))
    };
    let diagnoses: Vec<_> = jobs.par_iter().map(diagnosis).collect::<std::io::Result<_>>()?;
    jobs.iter_mut().zip(diagnoses).for_each(|((job, _), diagnosis)| job.diagnosis = diagnosis);

    let history = history_of(&jobs);
    jobs.sort_by_key(|(job, _)| (job.summary.created, job.summary.run_id));
    let mut runs: IndexMap<RunId, Vec<(&Job, &HeldLog)>> = IndexMap::new();
    jobs.iter().for_each(|(job, log)| runs.entry(job.summary.run_id).or_default().push((job, log)));
    let runs = runs.values().map(|run| explain(run, &history, &[])).collect::<std::io::Result<_>>()?;
    Ok(ExplainReply { runs, warnings: Vec::new() })
}

impl Service {
    /// `id` names a run, or a job, to which the explanation of its run is then narrowed.
    pub fn explain(&self, id: &str) -> Result<ExplainReply> {
        let snapshot = &*self.diagnosed_snapshot()?;
        let (run_id, job_id) = ids::find_run_or_job(snapshot, id)?;
        let mut warnings = Vec::from_iter(self.outdated(snapshot)?);
        let mut explanation = self.explain_run(snapshot, run_id, &mut warnings)?;
        if let Some(id) = job_id {
            explanation.narrow_to(id);
        }
        Ok(ExplainReply { runs: vec![explanation], warnings })
    }

    pub(crate) fn explain_run(
        &self,
        snapshot: &dyn Snapshot,
        run_id: RunId,
        warnings: &mut Vec<String>,
    ) -> Result<RunExplanation> {
        if let Some(warning) = undiagnosed_warning(snapshot) {
            // Without one of its jobs, a red run could pass for a green one.
            if snapshot.undiagnosed().is_some_and(|undiagnosed| undiagnosed.overdue_runs.contains(&run_id)) {
                return Err(ServiceError::Unavailable(format!("the run cannot be explained yet: {warning}")));
            }
            warnings.push(warning);
        }
        let members = ids::with_standing_failures(snapshot, ids::jobs_of_run(snapshot, run_id)?)?;
        let issues = self.known_issues(snapshot, &members, warnings)?;
        let history = whyred_store::history_for_verdicts(snapshot, &members)?;
        snapshot.preload(&members)?;
        let explain_with = |open_log: &dyn Fn(JobNo) -> whyred_store::Result<LogReader>| {
            let open = |no| Ok((snapshot.job(no)?, open_log(no)?));
            let jobs = members.iter().map(open).collect::<whyred_store::Result<Vec<_>>>()?;
            explain(&Vec::from_iter(jobs.iter().map(|(job, log)| (&**job, log))), &history, &issues)
        };
        let mut explanation = match explain_with(&|no| LogReader::open(snapshot, no)) {
            Err(error @ StoreError::Damaged(_)) => {
                warnings.push(format!("{error}, so this rests on the stored excerpts alone; run `whyred check`"));
                explain_with(&|_| Ok(LogReader::default()))?
            }
            other => other?,
        };
        explanation.run_id = run_id;
        let first_job = members.min().map(|no| snapshot.job(no)).transpose()?;
        warnings.extend(self.source_warnings_for(first_job.as_ref().and_then(|job| job.summary.repo.as_deref()))?);
        Ok(explanation)
    }

    /// Each saved query that has an issue link, with its matches among `jobs`.
    pub(crate) fn known_issues(
        &self,
        snapshot: &dyn Snapshot,
        jobs: &RoaringBitmap,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<KnownIssue>> {
        let (saved, queries): (Vec<SavedQuery>, Vec<Expr>) = saved::known_issues(self, snapshot)?.into_iter().unzip();
        let matches = whyred_store::match_known_issues(snapshot, &queries, jobs, Timestamp::now(), self.deadline())?;
        let mut issues = Vec::new();
        for (SavedQuery { name, issue, remedy, .. }, found) in saved.into_iter().zip(matches) {
            if found.partial {
                warnings.push(format!("saved:{name} ran out of time, so it may match more of these jobs"));
            }
            issues.extend(issue.map(|issue| KnownIssue { name, issue, remedy, matches: found.jobs }));
        }
        Ok(issues)
    }

    /// A warning if any job was diagnosed by other rules than those in force.
    pub(crate) fn outdated(&self, snapshot: &dyn Snapshot) -> Result<Option<String>> {
        let (column, current) = (snapshot.column(RULES_COLUMN)?, self.rules.digest().to_string());
        let jobs: u64 = column.iter().filter(|(rules, _)| *rules != current).map(|(_, jobs)| jobs.len()).sum();
        Ok((jobs > 0).then(|| {
            format!("the rules have changed since they explained {}; run `whyred reindex`", count(jobs, "job"))
        }))
    }
}
