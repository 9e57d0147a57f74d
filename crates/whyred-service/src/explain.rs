//! Explains runs, both those in the store and those that were only read from files.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_ingester::BufferedLog;
use whyred_ingester::pull::Address;
use whyred_model::{Job, JobId, RunId, advice};
use whyred_query::Expr;
use whyred_store::{JobNo, JobQuery, LogReader, SavedQuery, Snapshot, StoreError, with_history};
use whyred_triage::{
    Doubts, History, InMemoryTimelines, KnownIssue, Outline, Rules, RunExplanation, count, examine, explain,
};

use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::{Service, StoredRuns, commits, ids, saved_library};

/// At most this many runs of one commit are explained at once.
const MAX_RUNS: usize = 200;

/// Says which runs to explain. It has one of `id`, `url`, `pr` and `sha`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExplainRequest {
    /// A run's id or number; or a job's id, for that job's part of its run.
    pub id: Option<String>,
    /// The address of a run, a job or a pull request on GitHub or GitLab. If it is not stored, a source fetches it.
    pub url: Option<String>,
    /// A pull request's number, for all stored runs of its head commit.
    pub pr: Option<u64>,
    /// A commit, for all its stored runs.
    pub sha: Option<String>,
    /// The repository of `pr` or `sha`. It is needed where several have one.
    pub repo: Option<String>,
    /// Which failures make the reply's `fails` true.
    #[param(inline)]
    pub fail_on: Option<FailOn>,
}

/// The failures that a check on an explanation fails for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailOn {
    /// Those that are not known, inherited or flaky.
    Unexcused,
    Any,
}

/// The explanations of one or more runs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExplainReply {
    /// The explained runs, oldest first.
    pub runs: Vec<RunExplanation>,
    pub warnings: Vec<String>,
    /// With `fail_on`, true if a run has such a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fails: Option<bool>,
}

impl ExplainRequest {
    /// Builds the request for a stored run or job.
    pub fn of_id(id: &str) -> Self {
        Self { id: Some(id.to_owned()), ..Self::default() }
    }
}

impl ExplainReply {
    pub(crate) fn new(runs: Vec<RunExplanation>, warnings: Vec<String>) -> Self {
        Self { runs, warnings, fails: None }
    }

    /// Sets `fails`, if a check is asked for.
    pub fn checked(self, fail_on: Option<FailOn>) -> Self {
        let fails = fail_on.map(|fail_on| match fail_on {
            FailOn::Unexcused => self.runs.iter().any(RunExplanation::has_unexcused_failure),
            FailOn::Any => self.runs.iter().any(RunExplanation::has_failure),
        });
        Self { fails, ..self }
    }
}

/// Explains jobs that are not in a store. Verdicts and false positives are worked out from these jobs alone.
pub fn explain_unstored(mut jobs: Vec<(Job, BufferedLog)>, rules: &Rules) -> std::io::Result<ExplainReply> {
    let (timelines, _) = examine_unstored(&mut jobs, rules)?;
    let history = History::new(&timelines);
    jobs.sort_by_key(|(job, _)| (job.summary.created, job.summary.run_id));
    let mut runs: IndexMap<RunId, Vec<(&Job, &BufferedLog)>> = IndexMap::new();
    for (job, log) in &jobs {
        runs.entry(job.summary.run_id).or_default().push((job, log));
    }
    let runs = runs.values().map(|run| explain(run, &history, &[])).collect::<std::io::Result<_>>()?;
    Ok(ExplainReply::new(runs, Vec::new()))
}

/// Gives each of these jobs its diagnosis, and returns their timelines with their test results and versions. It also
/// returns the doubts about each diagnosis.
pub(crate) fn examine_unstored(
    jobs: &mut [(Job, BufferedLog)],
    rules: &Rules,
) -> std::io::Result<(InMemoryTimelines, Vec<Doubts>)> {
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
    let doubts = examinations.iter().map(|found| found.doubts).collect();
    let (mut test_results, mut versions) = (Vec::new(), Vec::new());
    for ((job, _), found) in jobs.iter_mut().zip(examinations) {
        test_results.extend(found.packed_tests().map(|tests| (job.summary.id, tests)));
        versions.push((job.summary.id, found.versions));
        job.diagnosis = found.diagnosis;
    }
    Ok((timelines_of(jobs).with_test_results(test_results).with_versions(versions), doubts))
}

impl Service {
    /// Explains the runs that a request names. If it names a job, the explanation of its run is narrowed to that job.
    pub fn explain(&self, request: &ExplainRequest) -> Result<ExplainReply> {
        let ExplainRequest { id, url, pr, sha, repo, fail_on } = request;
        let snapshot = self.diagnosed_snapshot()?;
        let repo = repo.as_deref().map(str::trim);
        let runs_of = |jobs: Vec<_>, subject: String| {
            let place = repo.map(|repo| format!(" of {repo}")).unwrap_or_default();
            let why = format!("no run of {subject}{place} is stored; `whyred explain URL` fetches it by its address");
            let runs = commits::last_attempts(&jobs);
            if runs.is_empty() { Err(ServiceError::NotFound(why)) } else { Ok(StoredRuns { runs, job: None }) }
        };
        let mut may_be_stale = false;
        let found = match (id, url, pr, sha, repo) {
            (Some(id), None, None, None, None) => {
                let (run_id, job) = ids::find_run_or_job(&snapshot, id)?;
                StoredRuns { runs: vec![run_id], job }
            }
            (None, Some(url), None, None, None) => {
                let address = Address::parse(url).map_err(ServiceError::Invalid)?;
                let Some(found) = self.runs_at(&snapshot, &address)? else {
                    drop(snapshot);
                    return self.explain_by_fetching(&address, *fail_on);
                };
                may_be_stale = self.source_of(&address).is_none();
                found
            }
            (None, None, Some(number), None, _) => {
                runs_of(self.jobs_of_head(&snapshot, repo, *number)?, format!("pull request {number}"))?
            }
            (None, None, None, Some(sha), _) => {
                runs_of(self.jobs_of_commit(&snapshot, repo, sha.trim())?, format!("commit {}", sha.trim()))?
            }
            _ => {
                let why = "give one of id, url, pr and sha; repo goes with the last two";
                return Err(ServiceError::Invalid(why.to_owned()));
            }
        };
        let mut reply = self.explain_stored(&snapshot, found)?.checked(*fail_on);
        let note = "no source keeps this repository up to date, so later pushes and re-runs may be missing";
        reply.warnings.extend(may_be_stale.then(|| note.to_owned()));
        Ok(reply)
    }

    fn explain_stored(&self, snapshot: &Snapshot<'_>, StoredRuns { runs, job }: StoredRuns) -> Result<ExplainReply> {
        if runs.len() > MAX_RUNS {
            let why =
                format!("that commit has over {MAX_RUNS} runs; search for `sha:` with a workflow, and explain one");
            return Err(ServiceError::Invalid(why));
        }
        let mut warnings = Vec::from_iter(self.outdated_rules_warning(snapshot)?);
        let explain = |run_id| self.explain_run(snapshot, run_id, &mut warnings);
        let mut runs = runs.into_iter().map(explain).collect::<Result<Vec<_>>>()?;
        if let Some(id) = job {
            runs[0].narrow_to(id);
        }
        Ok(ExplainReply::new(runs, IndexSet::<String>::from_iter(warnings).into_iter().collect()))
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
        let members = ids::jobs_with_unretried_failures(snapshot, run_id)?;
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
                warnings.push(format!("{error}, so this rests on the stored excerpts alone; {}", advice::CHECK));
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
            format!("the rules have changed since they explained {}; {}", count(jobs, "job"), advice::REINDEX)
        }))
    }
}
