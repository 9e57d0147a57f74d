//! Explains runs, both those in the store and those that were only read from files.

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_ingester::BufferedLog;
use whyred_model::{Job, JobId, RunId};
use whyred_query::Expr;
use whyred_store::{JobNo, JobQuery, LogReader, SavedQuery, Snapshot, StoreError, with_history};
use whyred_triage::{History, InMemoryTimelines, KnownIssue, Outline, Rules, RunExplanation, count, examine, explain};

use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::{Service, ids, saved_library};

/// The explanations of one or more runs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExplainReply {
    /// The explained runs, oldest first.
    pub runs: Vec<RunExplanation>,
    pub warnings: Vec<String>,
}

/// Explains jobs that are not in a store. Verdicts and false positives are worked out from these jobs alone.
pub fn explain_unstored(mut jobs: Vec<(Job, BufferedLog)>, rules: &Rules) -> std::io::Result<ExplainReply> {
    let timelines = examine_unstored(&mut jobs, rules)?;
    let history = History::new(&timelines);
    jobs.sort_by_key(|(job, _)| (job.summary.created, job.summary.run_id));
    let mut runs: IndexMap<RunId, Vec<(&Job, &BufferedLog)>> = IndexMap::new();
    for (job, log) in &jobs {
        runs.entry(job.summary.run_id).or_default().push((job, log));
    }
    let runs = runs.values().map(|run| explain(run, &history, &[])).collect::<std::io::Result<_>>()?;
    Ok(ExplainReply { runs, warnings: Vec::new() })
}

/// Gives each of these jobs its diagnosis, and returns their timelines with their test results and versions.
pub(crate) fn examine_unstored(jobs: &mut [(Job, BufferedLog)], rules: &Rules) -> std::io::Result<InMemoryTimelines> {
    let timelines_of =
        |jobs: &[(Job, BufferedLog)]| InMemoryTimelines::new(jobs.iter().map(|(job, _)| Outline::of(job)));
    let timelines = timelines_of(jobs);
    let by_id: HashMap<JobId, (&Job, &BufferedLog)> =
        jobs.iter().map(|(job, log)| (job.summary.id, (job, log))).collect();
    let examination = |(job, log): &(Job, BufferedLog)| {
        let related = History::new(&timelines).related(&Outline::of(job));
        examine(rules, job, log, &related.map(|other| by_id[&other.id]))
    };
    let examinations: Vec<_> = jobs.par_iter().map(examination).collect::<std::io::Result<_>>()?;
    let (mut test_results, mut versions) = (Vec::new(), Vec::new());
    for ((job, _), found) in jobs.iter_mut().zip(examinations) {
        test_results.extend(found.packed_tests().map(|tests| (job.summary.id, tests)));
        versions.push((job.summary.id, found.versions));
        job.diagnosis = found.diagnosis;
    }
    Ok(timelines_of(jobs).with_test_results(test_results).with_versions(versions))
}

impl Service {
    /// Explains the run that `id` names. If `id` names a job, the explanation of its run is narrowed to that job.
    pub fn explain(&self, id: &str) -> Result<ExplainReply> {
        let snapshot = &self.diagnosed_snapshot()?;
        let (run_id, job_id) = ids::find_run_or_job(snapshot, id)?;
        let mut warnings = Vec::from_iter(self.outdated_rules_warning(snapshot)?);
        let mut explanation = self.explain_run(snapshot, run_id, &mut warnings)?;
        if let Some(id) = job_id {
            explanation.narrow_to(id);
        }
        Ok(ExplainReply { runs: vec![explanation], warnings })
    }

    /// Explains one run from a diagnosed snapshot. If a log is damaged, it uses the stored excerpts and adds a warning.
    pub fn explain_run(
        &self,
        snapshot: &Snapshot<'_>,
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
        let members = ids::with_unretried_failures(snapshot, ids::jobs_of_run(snapshot, run_id)?)?;
        let issues = self.known_issues(snapshot, &members, warnings)?;
        snapshot.preload(&members)?;
        let explain_with = |open_log: &dyn Fn(JobNo) -> whyred_store::Result<LogReader>| {
            let open = |no| Ok((snapshot.job(no)?, open_log(no)?));
            let jobs = members.iter().map(open).collect::<whyred_store::Result<Vec<_>>>()?;
            let jobs = Vec::from_iter(jobs.iter().map(|(job, log)| (&**job, log)));
            with_history(snapshot, |history| explain(&jobs, history, &issues))?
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

    /// Returns each saved query that has an issue link, with its matches among `jobs`.
    pub(crate) fn known_issues(
        &self,
        snapshot: &Snapshot<'_>,
        jobs: &RoaringBitmap,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<KnownIssue>> {
        let (saved, queries): (Vec<SavedQuery>, Vec<Expr>) =
            saved_library::known_issues(self, snapshot)?.into_iter().unzip();
        let matches = whyred_store::match_known_issues(snapshot, &queries, jobs, Timestamp::now(), self.deadline())?;
        let mut issues = Vec::new();
        for (SavedQuery { name, issue, remedy, .. }, found) in saved.into_iter().zip(matches) {
            if found.partial {
                warnings.push(format!("saved:{name} ran out of time, so it may match more of these jobs"));
            }
            if let Some(issue) = issue {
                issues.push(KnownIssue { name, issue, remedy, matches: found.jobs });
            }
        }
        Ok(issues)
    }

    /// Returns a warning if any job was diagnosed by other rules than those in force.
    pub fn outdated_rules_warning(&self, snapshot: &Snapshot<'_>) -> Result<Option<String>> {
        let jobs = snapshot.count(&JobQuery::diagnosed_by_other_rules(self.rules.digest()))?;
        Ok((jobs > 0).then(|| {
            format!("the rules have changed since they explained {}; run `whyred reindex`", count(jobs, "job"))
        }))
    }
}
