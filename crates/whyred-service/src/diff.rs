//! Compares a job with its last pass or with another job, whether they are in the store or were only read from files.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_ingester::BufferedLog;
use whyred_model::{Blame, ChangeKind, Conclusion, Job, JobId, JobSummary};
use whyred_store::{JobNo, LogReader, Snapshot, StoreError, with_history};
use whyred_triage::{Change, ChangedLine, History, LineDiff, Outline, Rules, compare_logs, count};

use crate::Service;
use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::explain::examine_unstored;
use crate::ids::find_job;
use crate::wording::listed;

const NAMES_SHOWN: usize = 5;
const LONG_LINE_BYTES: u64 = 500;
const OUT_OF_TIME: &str =
    "time ran out (search.timeout), so no lines were compared; raise it, or save both logs and compare the files";

/// Says which job to compare with.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DiffRequest {
    /// The id of the other job. The default is the job's last pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<String>,
}

/// What differs between two jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DiffReply {
    /// The job's id, or the name of its file if it is not stored.
    pub job: String,
    /// The same for the job that it is compared with.
    pub against: String,
    pub job_summary: JobSummary,
    pub against_summary: JobSummary,
    /// Whose fault the job's failure is, and why. Null if it has none of its own.
    pub blame: Option<Blame>,
    pub blame_reason: Option<String>,
    /// The commit and the versions that differ, suspects first.
    pub changes: Vec<Change>,
    /// The lines that only the job has, in whole blocks. Those of its failed steps come first.
    pub new_lines: Vec<ChangedLine>,
    /// The lines that only the other job has, numbered as in its log.
    pub missing_lines: Vec<ChangedLine>,
    /// What could not be compared, and why the comparison may mislead.
    pub notes: Vec<String>,
}

/// The outcome of asking for a job's comparison with its last pass.
pub enum Comparison {
    Made(Box<DiffReply>),
    /// The job has no earlier pass. It could be compared with this passing job, if there is one.
    NoEarlierPass(Option<Box<JobSummary>>),
}

/// Compares a job with another that it should have been like. Neither is in a store.
pub fn diff_unstored(
    job: (Job, BufferedLog),
    against: (Job, BufferedLog),
    rules: &Rules,
) -> std::io::Result<DiffReply> {
    let mut jobs = [job, against];
    // Two files can claim to be one job, and the second stands for a pass unless it says otherwise.
    jobs[1].0.summary.id = JobId(jobs[0].0.summary.id.0 ^ 1);
    if jobs[1].0.summary.conclusion == Conclusion::Unknown {
        jobs[1].0.summary.conclusion = Conclusion::Success;
    }
    let (timelines, _) = examine_unstored(&mut jobs, rules)?;
    let [(job, log), (against, against_log)] = &jobs;
    let lines = compare_logs(rules, (job, log), (against, against_log), &|| Ok(()))?;
    Ok(reply(&History::new(&timelines), job, against, lines))
}

impl Service {
    /// Compares a stored job with another, or with its last pass. Without one, the error names the nearest sibling.
    pub fn diff(&self, id: &str, request: &DiffRequest) -> Result<DiffReply> {
        let offer = match self.comparison(id, request)? {
            Comparison::Made(reply) => return Ok(*reply),
            Comparison::NoEarlierPass(None) => "name another job to compare it with".to_owned(),
            Comparison::NoEarlierPass(Some(sibling)) => {
                format!(
                    "the nearest job that passed is {}, so try `whyred diff {id} {}`",
                    sibling.display_name(),
                    sibling.id
                )
            }
        };
        Err(ServiceError::NotFound(format!("job {id} has no earlier pass with a log; {offer}")))
    }

    /// Does what [`Self::diff`] does, but returns a missing pass as a value.
    pub fn comparison(&self, id: &str, request: &DiffRequest) -> Result<Comparison> {
        let snapshot = &self.fully_read_snapshot()?;
        let no = find_job(snapshot, id)?;
        let job = &*snapshot.job(no)?;
        let outline = Outline::of(job);
        let stored = |other: &Outline| find_job(snapshot, &other.id.to_string());
        let other_no = match request.against.as_deref().filter(|id| !id.is_empty()) {
            Some(id) => find_job(snapshot, id)?,
            None => match with_history(snapshot, |history| {
                history.last_pass(&outline).ok_or_else(|| history.nearest_sibling(&outline))
            })? {
                Ok(pass) => stored(&pass)?,
                Err(None) => return Ok(Comparison::NoEarlierPass(None)),
                Err(Some(sibling)) => {
                    return Ok(Comparison::NoEarlierPass(Some(Box::new(
                        snapshot.job(stored(&sibling)?)?.summary.clone(),
                    ))));
                }
            },
        };
        if other_no == no {
            return Err(ServiceError::Invalid(format!(
                "both ids name job {}; name two different jobs",
                job.summary.id
            )));
        }
        let other = &*snapshot.job(other_no)?;
        let has_logs = [job, other].iter().all(|job| job.log.is_some());
        let (lines, note) = match has_logs.then(|| self.changed_lines(snapshot, (job, no), (other, other_no))) {
            Some(Err(StoreError::OutOfTime)) => (LineDiff::default(), Some(OUT_OF_TIME)),
            Some(lines) => (lines?, None),
            None => (LineDiff::default(), Some("one of the jobs has no log, so no lines were compared")),
        };
        let mut reply = with_history(snapshot, |history| reply(history, job, other, lines))?;
        reply.notes.extend(note.map(str::to_owned).into_iter().chain(undiagnosed_warning(snapshot)));
        Ok(Comparison::Made(Box::new(reply)))
    }

    fn changed_lines(
        &self,
        snapshot: &Snapshot<'_>,
        job: (&Job, JobNo),
        other: (&Job, JobNo),
    ) -> whyred_store::Result<LineDiff> {
        let (log, other_log) = (LogReader::open(snapshot, job.1)?, LogReader::open(snapshot, other.1)?);
        let deadline = self.deadline();
        compare_logs(&self.rules, (job.0, &log), (other.0, &other_log), &|| deadline.check())
    }
}

/// Puts together the comparison of two jobs, whose lines have been compared already.
pub(crate) fn reply(history: &History<'_>, job: &Job, against: &Job, lines: LineDiff) -> DiffReply {
    let (ours, theirs) = (&job.summary, &against.summary);
    let compared = history.attribute_against(job, Some(&Outline::of(against)));
    // The blame rests on the job's last pass. Only a job that has none takes the other job for it, if it can be one.
    let may_be_pass = !lines.are_unrelated
        && !theirs.conclusion.is_red()
        && !differ(&ours.job, &theirs.job)
        && !differ(&ours.repo, &theirs.repo);
    let blamed =
        history.attribute(job).map(|own| if own.last_pass.is_none() && may_be_pass { compared.clone() } else { own });
    let (blame, blame_reason) = blamed.map(|blamed| (blamed.blame, blamed.blame_reason)).unzip();
    let mut changes = compared.changes;
    for commit in changes.iter_mut().filter(|change| change.kind == ChangeKind::Commit) {
        commit.suspect &= blame == Some(Blame::Code);
    }
    DiffReply {
        job: ours.id.to_string(),
        against: theirs.id.to_string(),
        job_summary: ours.clone(),
        against_summary: theirs.clone(),
        blame,
        blame_reason,
        changes,
        notes: notes(history, [job, against], &lines),
        new_lines: lines.new_lines,
        missing_lines: lines.missing_lines,
    }
}

fn notes(history: &History<'_>, jobs: [&Job; 2], lines: &LineDiff) -> Vec<String> {
    let [ours, theirs] = jobs.map(|job| &job.summary);
    let mut notes = Vec::new();
    if jobs.iter().flat_map(|job| &job.log).any(|log| log.lines == 1 && log.bytes > LONG_LINE_BYTES) {
        notes.push(
            "a log is one long line, of which little is compared; if its lines end in CR alone, convert them to LF"
                .to_owned(),
        );
    }
    if differ(&ours.repo, &theirs.repo) {
        notes.push("these logs seem unrelated, since they come from different repositories".to_owned());
    } else if lines.are_unrelated {
        notes.push("these logs seem unrelated, since they have few lines in common".to_owned());
    } else if differ(&ours.job, &theirs.job) || ours.matrix.values != theirs.matrix.values {
        notes.push("these are different jobs, so some of what differs is their own set-up".to_owned());
    }
    if theirs.conclusion.is_red() {
        let order = if ours.conclusion.is_red() { "" } else { "; the two may be the wrong way round" };
        notes.push(format!("the job that it is compared with has failed{order}"));
    }
    for (names, side) in history.unmatched_names([ours.id, theirs.id]).iter().zip(["this", "the other"]) {
        if !names.is_empty() {
            let shown = listed(&names[..names.len().min(NAMES_SHOWN)], names.len());
            notes.push(format!("only {side} log shows a version of {shown}, so it is not known whether that changed"));
        }
    }
    if !lines.unreached_steps.is_empty() {
        let steps = count(lines.unreached_steps.len() as u64, "later step");
        notes.push(format!("the job did not reach {steps}, whose lines are not listed as missing"));
    }
    let left_out = lines.left_out.into_iter().zip(["new line", "missing line"]).filter(|(lines, _)| *lines > 0);
    notes.extend(left_out.map(|(lines, noun)| format!("the list leaves out {} from its middle", count(lines, noun))));
    notes
}

/// Returns true if two names are both known, and are not the same.
fn differ(one: &Option<String>, other: &Option<String>) -> bool {
    one.as_ref().zip(other.as_ref()).is_some_and(|(one, other)| !one.eq_ignore_ascii_case(other))
}
