//! Takes a file through unwrapping and detection to the reader of its format.

use std::io::{self, Read, Seek, Write};

use whyred_model::{Digest, Facts, Record, line};

use crate::collection::{self, Collection, Folder, Zip};
use crate::content::{Content, Text, summary_lines};
use crate::error::{Abort, ReadError};
use crate::format::report_in;
use crate::safeguards::Allowance;
use crate::{Format, Safeguards, gh_log, gh_view, github, junit, log, mishaps, run_page};

const MAX_ZIP_IN_MEMORY: usize = 16 << 20;

/// Receives what is read. A chunk counts for nothing until a record names it.
pub trait Sink {
    fn chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<(), Abort>;
    fn file(&mut self, name: &str, outcome: Outcome) -> Result<(), Abort>;

    /// The system failed to read a file. A sink whose input can be had again aborts, so that the file is not given up.
    fn read_error(&mut self, name: &str, error: io::Error) -> Result<(), Abort> {
        self.file(name, Outcome::Failed(error.to_string()))
    }
}

#[derive(Debug)]
pub enum Outcome {
    Read(Reading),
    /// It lay in a folder or an archive and is no log, for this reason.
    Skipped(String),
    Failed(String),
}

/// The jobs of one file, or of one run archive.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reading {
    pub format: Format,
    pub records: Vec<Record>,
    /// What it says of all jobs of a run, wherever those come from.
    pub runs: Vec<Facts>,
    pub warnings: Vec<String>,
    /// The other files whose logs were joined to this one's as its later steps, with their formats and warnings.
    pub further_files: Vec<(String, Format, Vec<String>)>,
}

impl Reading {
    pub fn new(format: Format, records: Vec<Record>) -> Self {
        Self { format, records, runs: Vec::new(), warnings: Vec::new(), further_files: Vec::new() }
    }
}

pub struct Reader<'a> {
    pub(crate) sink: &'a mut dyn Sink,
    safeguards: &'a Safeguards,
}

impl<'a> Reader<'a> {
    pub fn new(sink: &'a mut dyn Sink, safeguards: &'a Safeguards) -> Self {
        Self { sink, safeguards }
    }

    /// Reads a file that the user named, so it is never skipped.
    pub fn read_file(&mut self, name: &str, input: impl Read) -> Result<(), Abort> {
        let result = Content::open(Box::new(input), &Allowance::new(self.safeguards))
            .and_then(|content| self.read_content(name, content));
        self.report(name, result, Outcome::Failed)
    }

    /// Reads what is known to be one job's log, whatever it looks like. An empty one gives no record.
    pub fn read_job_log(&mut self, input: impl Read) -> Result<Option<Record>, Abort> {
        match log::read(Text::of_log(Box::new(input), self.safeguards), self.sink, &mut Vec::new()) {
            Ok(record) => Ok(Some(record).filter(|record| record.log.as_ref().is_some_and(|log| log.lines > 0))),
            Err(error) => self.report("a job's log", Err(error), Outcome::Failed).map(|()| None),
        }
    }

    /// Reads a run or a job in JSON that came in no file.
    pub fn read_github_reply(&mut self, json: &str) -> Result<(), Abort> {
        let result = self.read_report("", Format::GithubJson, json.as_bytes(), false);
        self.report("", result.map(Some), Outcome::Failed)
    }

    /// `on_read` is told of the bytes taken from the folder's files.
    pub fn read_folder(&mut self, name: &str, folder: &Folder, on_read: &dyn Fn(u64)) -> Result<(), Abort> {
        for (path, why) in &folder.unreadable {
            self.sink.file(path, Outcome::Failed(why.clone()))?;
        }
        let allowance = Allowance::new(self.safeguards);
        collection::read(self, name, &mut Collection::new(&mut folder.members(on_read), allowance))
    }

    /// A zip reports its members itself, and gives no reading.
    pub(crate) fn read_content(&mut self, name: &str, content: Content<'_>) -> Result<Option<Reading>, ReadError> {
        match content {
            Content::Text(text) => self.read_text(name, text).map(Some),
            Content::Zip(bytes, allowance) => self.read_zip(name, bytes, allowance).map(|()| None),
        }
    }

    pub(crate) fn report(
        &mut self,
        name: &str,
        result: Result<Option<Reading>, ReadError>,
        if_no_log: fn(String) -> Outcome,
    ) -> Result<(), Abort> {
        match result {
            Ok(None) => Ok(()),
            Ok(Some(reading)) => self.sink.file(name, Outcome::Read(reading)),
            Err(ReadError::NoLog(why) | ReadError::Binary(why)) => self.sink.file(name, if_no_log(why)),
            Err(ReadError::Unreadable(why)) => self.sink.file(name, Outcome::Failed(why)),
            Err(ReadError::System(error)) => self.sink.read_error(name, error),
            Err(ReadError::Abort(error)) => Err(error),
        }
    }

    fn read_text(&mut self, name: &str, text: Text<'_>) -> Result<Reading, ReadError> {
        let format = text.format;
        let reading = match format {
            Format::GhView => self.read_gh_view(name, &text.into_bytes()?)?,
            Format::RunPage => {
                let mut warnings = Vec::new();
                let records = run_page::read(&summary_lines(&text.into_bytes()?), &mut warnings);
                Reading { warnings, ..Reading::new(format, records) }
            }
            Format::GithubJson | Format::Junit => {
                self.read_report(name, format, &text.into_bytes()?, !name.ends_with(".json"))?
            }
            _ => self.read_log(format, text)?,
        };
        if reading.records.is_empty() && reading.runs.is_empty() {
            return Err(ReadError::NoLog(format!("this {format} names no job")));
        }
        Ok(reading)
    }

    fn read_log(&mut self, format: Format, text: Text<'_>) -> Result<Reading, ReadError> {
        let mut warnings = mishaps::warnings(&text.head);
        let records = match format {
            Format::GhLog => gh_log::read(text, self.sink, &mut warnings)?,
            _ => vec![log::read(text, self.sink, &mut warnings)?],
        };
        Ok(Reading { warnings, ..Reading::new(format, records) })
    }

    fn read_report(
        &mut self,
        name: &str,
        format: Format,
        bytes: &[u8],
        may_be_log: bool,
    ) -> Result<Reading, ReadError> {
        let text = String::from_utf8_lossy(bytes);
        let report = report_in(&text).unwrap_or_default();
        let reading = if format == Format::Junit {
            let (stated, inferred) =
                junit::read(report, self.safeguards.limits.max_xml_depth).map_err(ReadError::Unreadable)?;
            Some(Reading::new(format, vec![Record::of_file(stated, inferred)]))
        } else {
            github::read(name, report)?
        };
        let Some(mut reading) = reading else {
            if !may_be_log {
                return Err(ReadError::NoLog("this JSON describes no run or job".to_owned()));
            }
            return self.read_log(Format::PlainLog, Text::from_bytes(bytes, self.safeguards)?);
        };
        let digest = Digest::of_value(&report.lines().filter(|line| !line.trim().is_empty()).collect::<Vec<_>>());
        for record in &mut reading.records {
            // Two jobs can have the same annotations.
            record.listing.digest = Digest::of_value(&(digest, &record.inferred.provider_job_id));
        }
        Ok(reading)
    }

    /// A log in the same file as the summary is a reading of its own.
    fn read_gh_view(&mut self, name: &str, bytes: &[u8]) -> Result<Reading, ReadError> {
        let (summary, rows) =
            bytes.split_at(line::split(bytes).take_while(|raw| !gh_log::is_row(raw)).map(<[u8]>::len).sum());
        let lines = summary_lines(summary);
        let view = Reading::new(Format::GhView, gh_view::read(&lines));
        let log = if !rows.is_empty() {
            let mut log = self.read_log(Format::GhLog, Text::from_bytes(rows, self.safeguards)?)?;
            // As from `(gh run view; gh run view --log) > file`. These facts make each log find its job.
            for (record, run) in log.records.iter_mut().zip(view.records.last().into_iter().cycle()) {
                let Facts { repo, provider_run_id, attempt, .. } = run.stated.clone();
                (record.inferred.repo, record.inferred.provider_run_id, record.inferred.attempt) =
                    (repo, provider_run_id, attempt);
            }
            log
        } else if gh_view::has_other_text(&lines) {
            self.read_log(Format::PlainLog, Text::from_bytes(bytes, self.safeguards)?)?
        } else {
            return Ok(view);
        };
        if !view.records.is_empty() {
            self.sink.file(name, Outcome::Read(view)).map_err(ReadError::Abort)?;
        }
        Ok(log)
    }

    /// A zip's directory is at its end, so the zip is first copied to where it can be sought.
    fn read_zip(
        &mut self,
        name: &str,
        mut bytes: Box<dyn Read + '_>,
        allowance: Allowance<'_>,
    ) -> Result<(), ReadError> {
        let abort = |error: io::Error| ReadError::Abort(error.into());
        let mut copy = tempfile::spooled_tempfile_in(MAX_ZIP_IN_MEMORY, &self.safeguards.scratch);
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = bytes.read(&mut buffer)? {
            copy.write_all(&buffer[..length]).map_err(abort)?;
        }
        copy.rewind().map_err(abort)?;
        let mut zip = Zip::open(copy)?;
        allowance.spend(zip.unpacked_size())?;
        collection::read(self, name, &mut Collection::new(&mut zip, allowance)).map_err(ReadError::Abort)
    }
}
