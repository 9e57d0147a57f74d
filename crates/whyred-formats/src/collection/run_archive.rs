//! Reads GitHub's archive of a run's logs, which has a file for each job, and often a folder with a file for each step.

use jiff::{SignedDuration, Timestamp};
use whyred_model::line::{self, RawLine};
use whyred_model::{Digest, Record};

use super::layout::{self, StepFolder};
use super::members::Collection;
use crate::content::Content;
use crate::error::ReadError;
use crate::format::Format;
use crate::log::{self, LogBuilder};
use crate::siblings;
use crate::sink::{ParsedFile, Sink};
use crate::text::Text;

/// Old archives have a log of GitHub's service that is named like a job's file. It starts with this line.
const SERVICE_LOG_START: &[u8] = b"##[section]Starting: Prepare job";
/// GitHub timestamps a line once for the job's file and once for the step's, so the two times can differ.
const TIMESTAMP_TOLERANCE: SignedDuration = SignedDuration::from_millis(100);

/// `RunArchive` lists the jobs of one run archive, with the files that hold their logs.
pub(crate) struct RunArchive {
    jobs: Vec<ArchivedJob>,
}

/// `ArchivedJob` locates one job's log. The job has a file, a step folder, or both.
struct ArchivedJob {
    name: String,
    file: Option<usize>,
    /// The time of the first line in `file`.
    start: Option<Timestamp>,
    folder: Option<StepFolder>,
}

/// `FirstLine` holds the first line of a file, by which a step's file is located in its job's file.
struct FirstLine {
    time: Option<Timestamp>,
    body: Vec<u8>,
    key: Option<Digest>,
    is_actions_log: bool,
}

impl RunArchive {
    /// Finds the job files among `files`, and pairs them with `folders`. Also returns the files that are not job files.
    pub(crate) fn find(
        members: &mut Collection<'_>,
        paths: &[String],
        files: Vec<usize>,
        folders: Vec<StepFolder>,
    ) -> (Self, Vec<usize>) {
        let mut jobs = Vec::new();
        let mut others = Vec::new();
        for file in files {
            let Some((_, name)) = layout::parse_numbered_name(&paths[file]) else {
                others.push(file);
                continue;
            };
            let first_line = read_first_line(members, file);
            let is_job_file = match &first_line {
                Ok(line) if line.body.starts_with(SERVICE_LOG_START) => continue,
                Ok(line) => line.is_actions_log || folders.iter().any(|folder| folder.job_name == name),
                // Beside step folders, a damaged file is taken for a job's, so that the whole archive fails.
                Err(error) => !error.is_not_a_log() && !folders.is_empty(),
            };
            if is_job_file {
                let start = first_line.ok().and_then(|line| line.time);
                jobs.push(ArchivedJob { name: name.to_owned(), file: Some(file), start, folder: None });
            } else {
                others.push(file);
            }
        }
        let mut archive = Self { jobs };
        archive.attach_folders(members, folders);
        (archive, others)
    }

    /// Gives each step folder to its job. A folder that fits no job file becomes a job of its own.
    fn attach_folders(&mut self, members: &mut Collection<'_>, folders: Vec<StepFolder>) {
        // Names are truncated to different lengths and can repeat, so the closest start decides among those that fit.
        let mut pairs = Vec::new();
        for (folder_index, folder) in folders.iter().enumerate() {
            let folder_start = folder.steps.first().and_then(|&step| read_first_line(members, step).ok()?.time);
            for (job_index, job) in self.jobs.iter().enumerate() {
                if job.name.starts_with(&folder.job_name) || folder.job_name.starts_with(&job.name) {
                    let gap = match (job.start, folder_start) {
                        (Some(job_start), Some(folder_start)) => job_start.duration_since(folder_start).abs(),
                        _ => SignedDuration::MAX,
                    };
                    pairs.push((job.name != folder.job_name, gap, job_index, folder_index));
                }
            }
        }
        pairs.sort_unstable();
        let mut unpaired: Vec<Option<StepFolder>> = folders.into_iter().map(Some).collect();
        for (_, _, job_index, folder_index) in pairs {
            if self.jobs[job_index].folder.is_none() {
                self.jobs[job_index].folder = unpaired[folder_index].take();
            }
        }
        for folder in unpaired.into_iter().flatten().filter(|folder| !folder.steps.is_empty()) {
            self.jobs.push(ArchivedJob {
                name: folder.job_name.clone(),
                file: None,
                start: None,
                folder: Some(folder),
            });
        }
    }

    /// Returns true if no job was found, which means that the folder is not a run archive.
    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Reads the logs of all jobs. If one cannot be read, the whole archive fails.
    pub(crate) fn read(
        self,
        members: &mut Collection<'_>,
        paths: &[String],
        sink: &mut dyn Sink,
    ) -> Result<ParsedFile, ReadError> {
        let mut records = Vec::new();
        for job in self.jobs {
            match job.read(members, paths, sink) {
                Ok(record) => records.push(record),
                Err(ReadError::Unreadable(why)) => {
                    return Err(ReadError::Unreadable(format!("in job `{}`: {why}", job.name)));
                }
                Err(error) => return Err(error),
            }
        }
        siblings::share_run_facts(&mut records);
        Ok(ParsedFile::new(Format::RunArchive, records))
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
            let name = layout::parse_numbered_name(&paths[file]).map_or("", |(_, name)| name);
            match read_first_line(members, file) {
                Ok(first_line) => steps.push((name, file, first_line)),
                Err(error) if error.is_not_a_log() => {}
                Err(error) => return Err(error),
            }
        }
        if let Some(file) = self.file {
            // The text comes from the job's file. The steps' files only say where each step starts.
            let mut upcoming = &steps[..];
            for_each_line(members, file, |raw| {
                let parts = RawLine::parse(raw);
                if let Some(position) = upcoming.iter().position(|(_, _, first_line)| first_line.matches(&parts)) {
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
        let step_key = steps.first().and_then(|(_, _, first_line)| first_line.key);
        if let Some(key) = step_key
            && !record.first_lines.contains(&key)
        {
            record.first_lines.push(key);
        }
        // The name is only inferred, since a file's name lacks the characters that file systems refuse.
        record.inferred.name = Some(self.name.clone()).filter(|name| !name.is_empty());
        Ok(record)
    }
}

impl FirstLine {
    fn matches(&self, line: &RawLine<'_>) -> bool {
        let is_close = |(one, other): (Timestamp, Timestamp)| one.duration_since(other).abs() <= TIMESTAMP_TOLERANCE;
        line.body == self.body && line.time().zip(self.time).is_some_and(is_close)
    }
}

fn open_text<'a>(members: &'a mut Collection<'_>, file: usize) -> Result<(Format, Text<'a>), ReadError> {
    match members.open(file)? {
        Content::Text(format, text) => Ok((format, text)),
        Content::Archive(..) => Err(ReadError::NoLog("it is an archive".to_owned())),
    }
}

/// Passes each masked line of a file to `on_line`. A file that is not text has no lines.
fn for_each_line(
    members: &mut Collection<'_>,
    file: usize,
    on_line: impl FnMut(&[u8]) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    match open_text(members, file) {
        Ok((_, text)) => text.for_each_line(on_line),
        Err(error) if error.is_not_a_log() => Ok(()),
        Err(error) => Err(error),
    }
}

fn read_first_line(members: &mut Collection<'_>, file: usize) -> Result<FirstLine, ReadError> {
    let (format, text) = open_text(members, file)?;
    let first = RawLine::parse(line::split(&text.head).next().unwrap_or_default());
    let is_actions_log = format == Format::ActionsLog;
    Ok(FirstLine { time: first.time(), body: first.body.to_vec(), key: log::first_line_key(&first), is_actions_log })
}
