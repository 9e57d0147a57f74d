//! Decides from the other stored jobs whether a failure is new, or has an excuse. Missing facts give no verdict.

use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Job, JobId, Signature, VerdictKind};

use crate::evidence::Evidence;
use crate::history::{History, Outline, Timeline};
use crate::known::{self, KnownIssue};
use crate::wording::count;

/// What the history of a failure says about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Verdict {
    pub kind: VerdictKind,
    /// The evidence for this verdict, and for each other verdict that holds.
    pub evidence: Vec<Evidence>,
    /// The excuses that would hold but for some of the faults, or some of the jobs.
    #[serde(default)]
    pub partial_matches: Vec<Evidence>,
    /// When the signature was first seen in the repository.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_seen: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
    /// True if one of those two times is only when its job was stored.
    #[serde(default)]
    pub seen_undated: bool,
    /// The job's pass on the newest commit of this branch that has one, up to the job's own commit.
    pub last_green: Option<Commit>,
    /// The job's first failure on a newer commit, or on that commit after the pass.
    pub first_red: Option<Commit>,
}

/// One run of a job, and the commit that it tested.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Commit {
    pub sha: Option<String>,
    pub job: JobId,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    /// True if `created` is only the time at which the job was stored.
    #[serde(default)]
    pub undated: bool,
    /// How the job failed there; null if it passed, or its failure was generic.
    pub signature: Option<Signature>,
}

impl Verdict {
    /// Returns the evidence and then the partial matches, each with a word for what it shows: `inherited`, `not known`.
    pub fn labelled_evidence(&self) -> Vec<(String, &Evidence)> {
        let holding = self.evidence.iter().map(|evidence| (evidence.kind.to_string(), evidence));
        let partial = self.partial_matches.iter().map(|evidence| (format!("not {}", evidence.kind), evidence));
        holding.chain(partial).collect()
    }
}

impl History<'_> {
    /// Returns the job that proves a verdict, if the verdict holds. History proves nothing about `known`.
    pub fn proof(&self, job: &Outline, kind: VerdictKind) -> Option<Arc<Outline>> {
        job.repo.as_ref()?;
        let in_earlier_run = |timeline| self.before(timeline, job).find(|other| is_other_run(job, other));
        match kind {
            VerdictKind::Inherited => self.compared_failure_on_base(job, job.inherited_from?),
            VerdictKind::Flaky => self.proof_of_flakiness(job),
            VerdictKind::Recurring => in_earlier_run(Timeline::Signature),
            VerdictKind::New if !self.has_unseen_signature(job) => None,
            VerdictKind::New if self.is_sample => self.earlier_runs_read(job).next(),
            VerdictKind::New => in_earlier_run(Timeline::Repo),
            VerdictKind::Known | VerdictKind::Unknown => None,
        }
    }

    /// Returns true if [`Self::proof`] finds a job. It reads less of the history for many jobs of one repository.
    pub fn holds(&self, job: &Outline, kind: VerdictKind) -> bool {
        if kind != VerdictKind::New {
            return self.proof(job, kind).is_some();
        }
        // The repository's first jobs settle this for nearly all later ones, and are loaded only once.
        let mut earlier = self.since(Timeline::Repo, job, i64::MIN).take_while(|other| other.created < job.created);
        job.repo.is_some() && self.has_unseen_signature(job) && earlier.any(|other| is_other_run(job, &other))
    }

    /// Returns true if the job has a signature that no earlier run of its repository had.
    fn has_unseen_signature(&self, job: &Outline) -> bool {
        job.signature.is_some() && self.proof(job, VerdictKind::Recurring).is_none()
    }

    /// Returns the verdict on a job with all its evidence, or None if the job has no diagnosis.
    pub fn verdict(&self, whole: &Job, issues: &[KnownIssue]) -> Option<Verdict> {
        whole.diagnosis.as_ref()?;
        let job = &Outline::of(whole);
        let (mut partial_matches, mut evidence): (Vec<Evidence>, Vec<Evidence>) =
            known::evidence(whole, issues).into_iter().partition(|evidence| !evidence.not_covered.is_empty());
        for &kind in VerdictKind::ALL {
            let is_recurring = || evidence.iter().any(|evidence| evidence.kind == VerdictKind::Recurring);
            if kind == VerdictKind::New && is_recurring() {
                continue;
            }
            if let Some(proof) = self.proof(job, kind) {
                let text = self.evidence_text(job, kind, &proof);
                evidence.push(Evidence { kind, text, job: Some(proof.id), ..Evidence::default() });
            }
        }
        partial_matches.extend(self.partly_inherited(job, whole));
        let signature = Timeline::Signature.of(job).filter(|_| job.repo.is_some() && !self.is_sample);
        let first_seen = signature.and_then(|timeline| self.timelines.since(timeline, i64::MIN).next());
        let last_seen = signature.and_then(|timeline| self.timelines.before(timeline, i64::MAX).next());
        let (last_green, first_red) = self.red_streak(job).unzip();
        Some(Verdict {
            kind: evidence.first().map(|evidence| evidence.kind).unwrap_or_default(),
            evidence,
            partial_matches,
            first_seen: first_seen.as_ref().map(|seen| seen.created_at()),
            last_seen: last_seen.as_ref().map(|seen| seen.created_at()),
            seen_undated: [&first_seen, &last_seen].into_iter().flatten().any(|seen| seen.undated),
            last_green: last_green.flatten().as_deref().map(Commit::of),
            first_red: first_red.as_deref().map(Commit::of),
        })
    }

    /// Returns the failure on the base branch, if that is the job which this job was `compared` with.
    fn compared_failure_on_base(&self, job: &Outline, compared: JobId) -> Option<Arc<Outline>> {
        self.latest_on_base(job).filter(|latest| latest.id == compared && latest.conclusion.is_red())
    }

    /// Returns the partial match with a failure on the base branch that had only some of the job's faults.
    fn partly_inherited(&self, job: &Outline, whole: &Job) -> Option<Evidence> {
        let comparison = whole.diagnosis.as_ref()?.on_base.as_ref().filter(|found| !found.not_covered.is_empty())?;
        let on_base = self.compared_failure_on_base(job, comparison.job)?;
        Some(Evidence {
            kind: VerdictKind::Inherited,
            text: format!(
                "this job already had some of these faults on {}, {}",
                job.base.as_ref()?,
                when(job, &on_base)
            ),
            job: Some(on_base.id),
            not_covered: comparison.not_covered.clone(),
            ..Evidence::default()
        })
    }

    /// Says in words how `proof` shows that a verdict holds.
    fn evidence_text(&self, job: &Outline, kind: VerdictKind, proof: &Outline) -> String {
        let time = when(job, proof);
        let earlier_runs = |timeline| count(self.count_earlier_runs(timeline, job), "earlier run");
        match kind {
            VerdictKind::Inherited => {
                format!("this job already failed this way on {}, {time}", job.base.as_deref().unwrap_or_default())
            }
            VerdictKind::Flaky if self.later_pass(job).is_some() => {
                format!("this job passed later on the same commit, {time}")
            }
            VerdictKind::Flaky => {
                let cure = self.earlier_recovery(job).map(|recovery| when(job, &recovery)).unwrap_or_default();
                format!("this job passed on the same commit {time}, and a re-run cured this failure {cure}")
            }
            VerdictKind::Recurring if self.is_sample => format!("seen before, {time}"),
            VerdictKind::New if self.is_sample => {
                let runs = match self.earlier_runs_read(job).count() {
                    1 => "one earlier run".to_owned(),
                    runs => count(runs as u64, "earlier run"),
                };
                format!("not seen in the {runs} of this job that whyred fetched")
            }
            VerdictKind::Recurring => format!("seen in {}, last {time}", earlier_runs(Timeline::Signature)),
            VerdictKind::New => format!("not seen in {} of this repository", earlier_runs(Timeline::Repo)),
            VerdictKind::Known | VerdictKind::Unknown => unreachable!("no job proves this verdict"),
        }
    }

    /// Counts the runs that have a job before `job` on its timeline of this kind, apart from the job's own run.
    fn count_earlier_runs(&self, kind: Timeline, job: &Outline) -> u64 {
        let Some(timeline) = kind.of(job) else { return 0 };
        let is_counted = |other: &&Arc<Outline>| other.created < job.created && kind.of(other) == Some(timeline);
        let commit = if job.run.is_some() { Timeline::CommitWithoutRun } else { Timeline::Commit };
        let (run, on_commit) = (self.whole(Timeline::Run, job), self.whole(commit, job));
        let mut seen = HashSet::default();
        let mut own_runs = 0;
        for sibling in run.iter().chain(&*on_commit).filter(is_counted).filter(|other| !is_other_run(job, other)) {
            if seen.insert(sibling.run_id)
                && !self.whole(Timeline::Run, sibling).iter().filter(is_counted).any(|other| is_other_run(job, other))
            {
                own_runs += 1;
            }
        }
        self.timelines.runs_before(kind, timeline, job.created).saturating_sub(own_runs)
    }
}

impl Commit {
    pub(crate) fn of(job: &Outline) -> Self {
        Self {
            sha: job.sha.clone(),
            job: job.id,
            created: job.created_at(),
            undated: job.undated,
            signature: job.signature,
        }
    }
}

/// Says which run of a job `proof` is, for someone who looks at `job`.
fn when(job: &Outline, proof: &Outline) -> String {
    let day = proof.created_at().strftime("%Y-%m-%d");
    let date = if proof.undated { format!("added on {day}") } else { format!("on {day}") };
    match (&proof.run, proof.attempt.unwrap_or(1)) {
        (None, _) if proof.undated => format!("in a log {date}"),
        (None, _) => date,
        (Some(run), 1) if proof.run != job.run => format!("in run {run} {date}"),
        (Some(run), attempt) => format!("in attempt {attempt} of run {run} {date}"),
    }
}

/// Returns true if `other` is known to belong to another run than `job`.
///
/// A lone log names no run. Two such jobs of different names on one commit may well be siblings.
fn is_other_run(job: &Outline, other: &Outline) -> bool {
    let may_be_siblings =
        (job.run.is_none() || other.run.is_none()) && job.has_same_sha(other) && job.name != other.name;
    other.run_id != job.run_id && !may_be_siblings
}
