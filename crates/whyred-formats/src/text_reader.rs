//! Passes a decoded text to the parser of its format.

use whyred_model::{Digest, Passes, Record, line};

use crate::collection::has_log_extension;
use crate::detect::report_in;
use crate::error::ReadError;
use crate::format::Format;
use crate::report::{self, ReportError};
use crate::safeguards::Safeguards;
use crate::sink::{Outcome, ParsedFile, Sink};
use crate::text::{Text, summary_lines};
use crate::{gh_log, gh_view, github, log, run_page, warnings};

/// `TextReader` parses single texts. The chunks of a log go to the sink as they are read, and the records are returned.
pub(crate) struct TextReader<'a> {
    pub(crate) sink: &'a mut dyn Sink,
    pub(crate) safeguards: &'a Safeguards,
}

impl TextReader<'_> {
    /// Parses the text of the file `name` as `format`. A text that describes no job and no run is an error.
    pub(crate) fn read(&mut self, name: &str, format: Format, text: Text<'_>) -> Result<ParsedFile, ReadError> {
        let reading = match format {
            Format::GhView => self.read_gh_view(name, &text.into_bytes()?)?,
            Format::RunPage => {
                let mut warnings = Vec::new();
                let records = run_page::read(&summary_lines(&text.into_bytes()?), &mut warnings);
                ParsedFile { warnings, ..ParsedFile::new(format, records) }
            }
            Format::GithubJson => {
                let may_be_log = !name.ends_with(".json");
                self.read_github_json(name, &text.into_bytes()?, may_be_log)?
            }
            Format::Tap | Format::GoJson => match text.buffered()? {
                text if has_log_extension(name) || text.is_over_report_size() => {
                    self.read_log(Format::PlainLog, text)?
                }
                text => self.read_test_report(format, &text.into_bytes()?)?,
            },
            Format::Junit | Format::Trx | Format::Nunit | Format::Xunit | Format::Ctrf => {
                self.read_test_report(format, &text.into_bytes()?)?
            }
            Format::GhLog => self.read_gh_log(text)?,
            Format::ActionsLog | Format::PlainLog | Format::RunArchive => self.read_log(format, text)?,
        };
        if reading.records.is_empty() && reading.runs.is_empty() {
            return Err(ReadError::NoLog(format!("this {format} names no job")));
        }
        Ok(reading)
    }

    /// Parses replies of GitHub's API. Other text is read as a plain log if `may_be_log`, and is an error otherwise.
    pub(crate) fn read_github_json(
        &mut self,
        name: &str,
        bytes: &[u8],
        may_be_log: bool,
    ) -> Result<ParsedFile, ReadError> {
        let text = String::from_utf8_lossy(bytes);
        let report = report_in(&text).unwrap_or_default();
        if let Some(mut reading) = github::read(name, report)? {
            set_listing_digests(&mut reading.records, report);
            return Ok(reading);
        }
        if !may_be_log {
            return Err(ReadError::NoLog("this JSON describes no run or job".to_owned()));
        }
        self.read_log(Format::PlainLog, Text::from_bytes(bytes, self.safeguards)?)
    }

    /// Parses a test report. A text that has other output between a runner's lines is read as a log.
    fn read_test_report(&mut self, format: Format, bytes: &[u8]) -> Result<ParsedFile, ReadError> {
        let text = String::from_utf8_lossy(bytes);
        let content =
            if format == Format::Tap { report::find_tap(&text) } else { report_in(&text) }.unwrap_or_default();
        let mut records = match report::read(format, content, self.safeguards) {
            Ok(record) => vec![record],
            Err(ReportError::Unreadable(why)) => return Err(ReadError::Unreadable(why)),
            Err(ReportError::IsLog) => {
                return self.read_log(Format::PlainLog, Text::from_bytes(bytes, self.safeguards)?);
            }
        };
        set_listing_digests(&mut records, content);
        let has_lost_passes =
            records[0].tests.as_ref().is_some_and(|tests| !matches!(tests.passes(), Ok(Passes::Named)));
        let warnings =
            has_lost_passes.then(|| "it has too many tests to name them all, so its passes are estimated".to_owned());
        Ok(ParsedFile { warnings: warnings.into_iter().collect(), ..ParsedFile::new(format, records) })
    }

    fn read_log(&mut self, format: Format, text: Text<'_>) -> Result<ParsedFile, ReadError> {
        let mut warnings = warnings::for_head(&text.head);
        let record = log::read(text, self.sink, &mut warnings)?;
        Ok(ParsedFile { warnings, ..ParsedFile::new(format, vec![record]) })
    }

    fn read_gh_log(&mut self, text: Text<'_>) -> Result<ParsedFile, ReadError> {
        let mut warnings = warnings::for_head(&text.head);
        let records = gh_log::read(text, self.sink, &mut warnings)?;
        Ok(ParsedFile { warnings, ..ParsedFile::new(Format::GhLog, records) })
    }

    /// Parses a `gh run view` summary. If the file also holds a log, the summary goes to the sink and the log is
    /// returned.
    fn read_gh_view(&mut self, name: &str, bytes: &[u8]) -> Result<ParsedFile, ReadError> {
        let summary_length = line::split(bytes).take_while(|raw| !gh_log::is_row(raw)).map(<[u8]>::len).sum();
        let (summary, rows) = bytes.split_at(summary_length);
        let lines = summary_lines(summary);
        let view = ParsedFile::new(Format::GhView, gh_view::read(&lines));
        let log = if !rows.is_empty() {
            // The file is from `(gh run view; gh run view --log) > file`. The run's facts let each log find its job.
            let mut log = self.read_gh_log(Text::from_bytes(rows, self.safeguards)?)?;
            if let Some(listed) = view.records.last() {
                for record in &mut log.records {
                    record.inferred.repo = listed.stated.repo.clone();
                    record.inferred.provider_run_id = listed.stated.provider_run_id.clone();
                    record.inferred.attempt = listed.stated.attempt;
                }
            }
            log
        } else if gh_view::has_other_text(&lines) {
            self.read_log(Format::PlainLog, Text::from_bytes(bytes, self.safeguards)?)?
        } else {
            return Ok(view);
        };
        if !view.records.is_empty() {
            self.sink.file(name, Outcome::Read(view)).map_err(ReadError::SinkError)?;
        }
        Ok(log)
    }
}

/// Identifies the records of a report by a hash of its text, since they have no log chunks to be identified by.
fn set_listing_digests(records: &mut [Record], report: &str) {
    let lines: Vec<&str> = report.lines().filter(|line| !line.trim().is_empty()).collect();
    let digest = Digest::of_value(&lines);
    for record in records {
        // Two jobs can have the same annotations, so the job's id is part of the hash.
        record.listing.digest = Digest::of_value(&(digest, &record.inferred.provider_job_id));
    }
}
