//! Implements `whyred diff`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use whyred_ingester::{BufferedLog, IngestOptions, MemoryIngester, WorkflowFiles};
use whyred_model::Job;
use whyred_service::{DiffReply, DiffRequest, diff_unstored};

use crate::args::DiffArgs;
use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::input::Input;
use crate::render::Output;
use crate::target::operations::Diff;
use crate::{input, render, target};

pub(crate) fn diff(args: &DiffArgs, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let reply = match (id_in(&args.first), args.second.as_deref().map(|second| (second, id_in(second)))) {
        (Some(id), None) => stored(id, None, settings)?,
        (Some(id), Some((_, Some(against)))) => stored(id, Some(against), settings)?,
        (None, Some((failed, None))) => of_files(&args.first, failed, settings)?,
        (None, None) => bail!("name two files, the log that passed and then the one that failed; or a stored job's id"),
        (Some(id), Some((_, None))) | (None, Some((_, Some(id)))) => {
            bail!("there is no file `{id}`; name two files, or two stored jobs")
        }
    };
    if output.is_json {
        output.json(&reply)?;
    } else {
        output.print(&render::comparison(&reply, args.all, output))?;
    }
    Ok(ExitStatus::Done)
}

/// Returns the argument as an id, unless it names a file or can only be a path.
fn id_in(argument: &Path) -> Option<&str> {
    argument.to_str().filter(|text| text.chars().all(char::is_alphanumeric) && !argument.exists())
}

fn stored(id: &str, against: Option<&str>, settings: &Settings) -> Result<DiffReply> {
    target::connect(settings)?.call(Diff { id, request: &DiffRequest { against: against.map(str::to_owned) } })
}

/// Compares two files. Of two files with many jobs, it takes the one job that failed and its namesake.
fn of_files(passed: &Path, failed: &Path, settings: &Settings) -> Result<DiffReply> {
    let rules = settings.rules()?;
    let mut notes = Vec::new();
    let (mut before, mut after) = (jobs_in(passed, settings, &mut notes)?, jobs_in(failed, settings, &mut notes)?);
    let job = only_one(&mut after, failed, "failed", |job| job.summary.conclusion.is_red())?;
    let has_its_name = |other: &Job| other.summary.job == job.0.summary.job;
    let against = only_one(&mut before, passed, "have the name of the failed job", has_its_name)?;
    let mut reply = diff_unstored(job, against, &rules).context("cannot read the logs back from a temporary file")?;
    notes.append(&mut reply.notes);
    Ok(DiffReply { notes, job: failed.display().to_string(), against: passed.display().to_string(), ..reply })
}

/// Reads the jobs of a file that have a log, and adds the warnings about the file to `notes`.
fn jobs_in(path: &Path, settings: &Settings, notes: &mut Vec<String>) -> Result<Vec<(Job, BufferedLog)>> {
    let safeguards = settings.safeguards(std::env::temp_dir())?;
    let options = IngestOptions::new(&[], &WorkflowFiles::new(), &safeguards.limits).map_err(anyhow::Error::msg)?;
    let mut ingester = MemoryIngester::new(options, safeguards);
    let unopened = input::feed(&mut ingester, vec![Input::new(path)?], &ProgressBar::hidden())?;
    let (mut jobs, mut report) = ingester.finish().context("cannot keep the logs in a temporary file")?;
    report.append(unopened);
    if let Some(file) = report.failed.first() {
        bail!("{}: {}", file.name, file.reason);
    }
    notes.extend(report.file_warnings());
    jobs.retain(|(job, _)| job.log.as_ref().is_some_and(|log| log.lines > 0));
    ensure!(!jobs.is_empty(), "{} holds no log, or only an empty one", path.display());
    Ok(jobs)
}

/// Takes a file's only job, or else the only one that `is_wanted`. `description` says which those are.
fn only_one(
    jobs: &mut Vec<(Job, BufferedLog)>,
    path: &Path,
    description: &str,
    is_wanted: impl Fn(&Job) -> bool,
) -> Result<(Job, BufferedLog)> {
    let total = jobs.len();
    jobs.retain(|(job, _)| total == 1 || is_wanted(job));
    ensure!(
        jobs.len() == 1,
        "{} holds {total} jobs, of which {} {description}; name one job's log, or ingest both and name the job's id",
        path.display(),
        jobs.len()
    );
    Ok(jobs.remove(0))
}
