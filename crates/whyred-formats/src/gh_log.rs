//! The output of `gh run view --log` and `--log-failed`: rows of job, step and log line.

use whyred_model::Record;
use whyred_model::line::{self, RawLine};

use crate::Sink;
use crate::content::Text;
use crate::error::ReadError;
use crate::format::has_actions_time;
use crate::log::{self, LogBuilder};
use crate::siblings;

const MISSING_LOG: &str = "log not found: ";

struct Job {
    name: String,
    step: Vec<u8>,
    log: LogBuilder,
}

pub(crate) fn is_row(row: &[u8]) -> bool {
    line::gh_columns(row).is_some_and(|(job, step, rest)| {
        !job.is_empty()
            && RawLine::parse(job).stamp.is_none()
            && (has_actions_time(rest) || step == line::GH_UNKNOWN_STEP)
    })
}

pub(crate) fn read(text: Text<'_>, sink: &mut dyn Sink, warnings: &mut Vec<String>) -> Result<Vec<Record>, ReadError> {
    let mut jobs: Vec<Job> = Vec::new();
    let mut current: Option<usize> = None;
    text.for_each_line(|row| {
        let is_known = |name: &str| jobs.iter().rev().any(|job| job.name == name);
        let columns = line::gh_columns(row).map(|(name, step, raw)| (line::clean(name), step, raw));
        let Some((name, step, raw)) = columns.filter(|(name, ..)| is_known(name) || is_row(row)) else {
            let text = line::clean(row);
            if let Some(id) = text.strip_prefix(MISSING_LOG) {
                warnings.push(format!("gh found no log for job {}", id.trim()));
            } else if let Some(index) = current.filter(|_| !text.trim().is_empty()) {
                jobs[index].log.push(row, sink)?;
            }
            return Ok(());
        };
        // Jobs can share a name. The second one starts where a runner introduces itself again.
        let has_ended = |job: &Job| job.log.header.has_runner() && log::starts_header(RawLine::parse(raw).body);
        let index =
            jobs.iter().rposition(|job| job.name == name).filter(|&index| !has_ended(&jobs[index])).unwrap_or_else(
                || {
                    jobs.push(Job {
                        name: name.to_string(),
                        step: line::GH_UNKNOWN_STEP.to_vec(),
                        log: LogBuilder::default(),
                    });
                    jobs.len() - 1
                },
            );
        if let Some(previous) = current.replace(index).filter(|&previous| previous != index) {
            jobs[previous].log.flush(sink)?;
        }
        let job = &mut jobs[index];
        if job.step != step {
            job.step = step.to_vec();
            job.log.begin_step(&line::clean(step));
        }
        if raw.is_empty() { Ok(()) } else { job.log.push(raw, sink) }
    })?;
    let mut records = Vec::new();
    let mut seen = Vec::new();
    for job in jobs {
        let identity = (job.name.clone(), job.log.first_line());
        let mut record = job.log.finish(false, sink)?;
        record.stated.name = Some(job.name.trim().to_owned());
        // For jobs that share a name, some versions of gh print the first one's log each time.
        let lines = |record: &Record| record.log.as_ref().map(|log| log.lines);
        match seen.iter().position(|earlier| *earlier == identity && identity.1.is_some()) {
            Some(earlier) if lines(&records[earlier]) >= lines(&record) => {}
            Some(earlier) => records[earlier] = record,
            None => {
                seen.push(identity);
                records.push(record);
            }
        }
    }
    siblings::share_run_facts(&mut records);
    Ok(records)
}
