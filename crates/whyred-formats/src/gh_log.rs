//! Reads the output of `gh run view --log` and `--log-failed`, whose rows each hold a job, a step and a log line.

use whyred_model::Record;
use whyred_model::line::{self, RawLine};

use crate::error::ReadError;
use crate::log::{self, LogBuilder};
use crate::siblings;
use crate::sink::Sink;
use crate::text::Text;

const MISSING_LOG: &str = "log not found: ";

/// `JobLog` collects the rows of one job.
struct JobLog {
    name: String,
    /// The step column of the job's latest row.
    step: Vec<u8>,
    log: LogBuilder,
}

/// Returns true if `row` has the three columns that `gh` prints.
pub(crate) fn is_row(row: &[u8]) -> bool {
    line::gh_columns(row).is_some_and(|(job, step, rest)| {
        !job.is_empty()
            && RawLine::parse(job).stamp.is_none()
            && (RawLine::parse(rest).has_actions_time() || step == line::GH_UNKNOWN_STEP)
    })
}

/// Splits the rows into one log for each job, sends the logs' chunks to `sink`, and returns a record for each job.
pub(crate) fn read(text: Text<'_>, sink: &mut dyn Sink, warnings: &mut Vec<String>) -> Result<Vec<Record>, ReadError> {
    let mut jobs: Vec<JobLog> = Vec::new();
    let mut current: Option<usize> = None;
    text.for_each_line(|row| {
        let is_known = |name: &str| jobs.iter().rev().any(|job| job.name == name);
        let columns = line::gh_columns(row).map(|(name, step, raw)| (line::clean(name), step, raw));
        let Some((name, step, raw)) = columns.filter(|(name, ..)| is_known(name) || is_row(row)) else {
            // A line without columns is a message from gh, or continues the current job's log.
            let text = line::clean(row);
            if let Some(id) = text.strip_prefix(MISSING_LOG) {
                warnings.push(format!("gh found no log for job {}", id.trim()));
            } else if let Some(index) = current
                && !text.trim().is_empty()
            {
                jobs[index].log.push(row, sink)?;
            }
            return Ok(());
        };
        let index = find_or_add_job(&mut jobs, &name, raw);
        // Flushing the previous job keeps only one chunk in memory.
        if let Some(previous) = current
            && previous != index
        {
            jobs[previous].log.flush(sink)?;
        }
        current = Some(index);
        let job = &mut jobs[index];
        if job.step != step {
            job.step = step.to_vec();
            job.log.begin_step(&line::clean(step));
        }
        if raw.is_empty() { Ok(()) } else { job.log.push(raw, sink) }
    })?;
    let mut records = finish_jobs(jobs, sink)?;
    siblings::share_run_facts(&mut records);
    Ok(records)
}

/// Returns the index of the job that the log line `raw` belongs to.
fn find_or_add_job(jobs: &mut Vec<JobLog>, name: &str, raw: &[u8]) -> usize {
    if let Some(index) = jobs.iter().rposition(|job| job.name == name) {
        // Jobs can share a name. The second one starts where the runner's header appears again.
        let starts_new_job = jobs[index].log.header.has_runner() && log::starts_header(RawLine::parse(raw).body);
        if !starts_new_job {
            return index;
        }
    }
    jobs.push(JobLog { name: name.to_owned(), step: line::GH_UNKNOWN_STEP.to_vec(), log: LogBuilder::default() });
    jobs.len() - 1
}

/// Turns the jobs into records. For jobs that share a name, some versions of gh print the first job's log each time, so
/// only the longest of such duplicates is kept.
fn finish_jobs(jobs: Vec<JobLog>, sink: &mut dyn Sink) -> Result<Vec<Record>, ReadError> {
    let mut records = Vec::new();
    let mut seen = Vec::new();
    for job in jobs {
        let first_line = job.log.first_line();
        let mut record = job.log.finish(false, sink)?;
        record.stated.name = Some(job.name.trim().to_owned());
        let identity = (job.name, first_line);
        let line_count = |record: &Record| record.log.as_ref().map(|log| log.lines);
        match seen.iter().position(|earlier| *earlier == identity && first_line.is_some()) {
            Some(earlier) if line_count(&records[earlier]) >= line_count(&record) => {}
            Some(earlier) => records[earlier] = record,
            None => {
                seen.push(identity);
                records.push(record);
            }
        }
    }
    Ok(records)
}
