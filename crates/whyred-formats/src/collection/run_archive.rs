//! GitHub's archive of a run's logs: a file per job, and often a folder with a file per step.

use jiff::{SignedDuration, Timestamp};
use whyred_model::line::{self, RawLine};
use whyred_model::{Digest, Record};

use super::Collection;
use super::layout::{self, StepFolder};
use crate::content::{Content, Text};
use crate::error::ReadError;
use crate::log::{self, LogBuilder};
use crate::{Format, Reading, Sink, siblings};

/// How the service's own file about a job starts in old archives, where it is named like a job.
const PREPARATION: &[u8] = b"##[section]Starting: Prepare job";
/// A line is stamped once for the job's file and once for the step's.
const STAMP_TOLERANCE: SignedDuration = SignedDuration::from_millis(100);

pub(super) struct RunArchive {
    jobs: Vec<ArchivedJob>,
}

struct ArchivedJob {
    name: String,
    file: Option<usize>,
    folder: Option<StepFolder>,
}

/// The first line of a file.
struct Opening {
    time: Option<Timestamp>,
    body: Vec<u8>,
    key: Option<Digest>,
    is_actions_log: bool,
}

/// Pairs job files with step folders. Also returns the files that are no part of the archive.
pub(super) fn find(
    members: &mut Collection<'_>,
    paths: &[String],
    files: Vec<usize>,
    folders: Vec<StepFolder>,
) -> (RunArchive, Vec<usize>) {
    let mut jobs = Vec::new();
    let mut starts = Vec::new();
    let mut others = Vec::new();
    for file in files {
        let Some((_, name)) = layout::numbered(&paths[file]) else {
            others.push(file);
            continue;
        };
        match opening(members, file) {
            Ok(opening) if opening.body.starts_with(PREPARATION) => {}
            Ok(opening) if !opening.is_actions_log && !folders.iter().any(|folder| folder.job_name == name) => {
                others.push(file)
            }
            Err(ReadError::NoLog(_) | ReadError::Binary(_)) => others.push(file),
            Err(_) if folders.is_empty() => others.push(file),
            opening => {
                starts.push(opening.ok().and_then(|opening| opening.time));
                jobs.push(ArchivedJob { name: name.to_owned(), file: Some(file), folder: None });
            }
        }
    }
    // Names are cut to different lengths and can repeat, so the closest start decides among those that fit.
    let mut pairs = Vec::new();
    for (folder_index, folder) in folders.iter().enumerate() {
        let folder_start = folder.steps.first().and_then(|&step| opening(members, step).ok()?.time);
        for (job_index, job) in jobs.iter().enumerate() {
            if job.name.starts_with(&folder.job_name) || folder.job_name.starts_with(&job.name) {
                let gap = starts[job_index]
                    .zip(folder_start)
                    .map_or(SignedDuration::MAX, |(one, other)| one.duration_since(other).abs());
                pairs.push((job.name != folder.job_name, gap, job_index, folder_index));
            }
        }
    }
    pairs.sort_unstable();
    let mut folders: Vec<Option<StepFolder>> = folders.into_iter().map(Some).collect();
    for (_, _, job_index, folder_index) in pairs {
        if jobs[job_index].folder.is_none() {
            jobs[job_index].folder = folders[folder_index].take();
        }
    }
    let unpaired = folders.into_iter().flatten().filter(|folder| !folder.steps.is_empty());
    jobs.extend(unpaired.map(|folder| ArchivedJob { name: folder.job_name.clone(), file: None, folder: Some(folder) }));
    (RunArchive { jobs }, others)
}

impl RunArchive {
    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// All of the run or nothing.
    pub(super) fn read(
        self,
        members: &mut Collection<'_>,
        paths: &[String],
        sink: &mut dyn Sink,
    ) -> Result<Reading, ReadError> {
        let mut records = Vec::new();
        for job in self.jobs {
            records.push(job.read(members, paths, sink).map_err(|error| match error {
                ReadError::Unreadable(why) => ReadError::Unreadable(format!("in job `{}`: {why}", job.name)),
                other => other,
            })?);
        }
        siblings::share_run_facts(&mut records);
        Ok(Reading::new(Format::RunArchive, records))
    }
}

impl ArchivedJob {
    fn read(&self, members: &mut Collection<'_>, paths: &[String], sink: &mut dyn Sink) -> Result<Record, ReadError> {
        let mut builder = LogBuilder::default();
        if let Some(system) = self.folder.as_ref().and_then(|folder| folder.system) {
            for_each_line(members, system, |raw| {
                builder.header.read_fact(&line::clean(raw));
                Ok(())
            })?;
        }
        let mut steps = Vec::new();
        for &file in self.folder.iter().flat_map(|folder| &folder.steps) {
            match opening(members, file) {
                Err(ReadError::NoLog(_) | ReadError::Binary(_)) => {}
                opening => steps.push((layout::numbered(&paths[file]).map_or("", |(_, name)| name), file, opening?)),
            }
        }
        if let Some(file) = self.file {
            let mut upcoming = &steps[..];
            for_each_line(members, file, |raw| {
                let parts = RawLine::parse(raw);
                if let Some(position) = upcoming.iter().position(|(_, _, opening)| opening.is(&parts)) {
                    builder.begin_step(upcoming[position].0);
                    upcoming = &upcoming[position + 1..];
                }
                builder.push(raw, sink)
            })?;
        } else {
            for &(name, file, _) in &steps {
                builder.begin_step(name);
                for_each_line(members, file, |raw| builder.push(raw, sink))?;
            }
        }
        let mut record = builder.finish(self.file.is_some(), sink)?;
        let step_key = steps.first().and_then(|(_, _, opening)| opening.key);
        record.first_lines.extend(step_key.filter(|key| !record.first_lines.contains(key)));
        // A file's name has lost the characters that a file system refuses.
        record.inferred.name = Some(self.name.clone()).filter(|name| !name.is_empty());
        Ok(record)
    }
}

impl Opening {
    fn is(&self, line: &RawLine<'_>) -> bool {
        let is_close = |(one, other): (Timestamp, Timestamp)| one.duration_since(other).abs() <= STAMP_TOLERANCE;
        line.body == self.body && line.time().zip(self.time).is_some_and(is_close)
    }
}

fn open_text<'a>(members: &'a mut Collection<'_>, file: usize) -> Result<Text<'a>, ReadError> {
    match members.open(file)? {
        Content::Text(text) => Ok(text),
        Content::Zip(..) => Err(ReadError::NoLog("it is a zip".to_owned())),
    }
}

/// A file that is no text has no lines.
fn for_each_line(
    members: &mut Collection<'_>,
    file: usize,
    on_line: impl FnMut(&[u8]) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    match open_text(members, file) {
        Err(ReadError::NoLog(_) | ReadError::Binary(_)) => Ok(()),
        text => text?.for_each_line(on_line),
    }
}

fn opening(members: &mut Collection<'_>, file: usize) -> Result<Opening, ReadError> {
    let Text { head, format, .. } = open_text(members, file)?;
    let first = RawLine::parse(line::split(&head).next().unwrap_or_default());
    let is_actions_log = format == Format::ActionsLog;
    Ok(Opening { time: first.time(), body: first.body.to_vec(), key: log::first_line_key(&first), is_actions_log })
}
