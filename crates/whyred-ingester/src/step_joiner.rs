//! Joins the logs that come with one given run and job into one log, in which each is a step.

use std::path::Path;
use std::sync::Arc;

use whyred_formats::{Format, Outcome, ParsedFile, Safeguards, Sink, SinkError};
use whyred_model::line::Lines;
use whyred_model::{Conclusion, Digest, Facts, Log, NumberedLine, Record, Step};
use whyred_store::Result;

use crate::file_ingester::store_error;
use crate::{FileIngester, IngestOptions, names_one_job};

/// Wraps another ingester, and holds the parsed files of one job back until [`Self::finish`] joins them.
pub struct StepJoiner<'a, I> {
    inner: &'a mut I,
    /// The logs so far, under their files' names.
    logs: Vec<(String, ParsedFile)>,
    /// The files without a log, such as reports. They follow the log, since a report belongs to the last log before it.
    others: Vec<(String, ParsedFile)>,
    /// The last chunk of the last of `logs`, if it lacks its LF. It gets one if another log follows.
    unterminated: Option<Vec<u8>>,
    /// The last chunk of the file that is being read, if it lacks its LF.
    newly_unterminated: Option<(Digest, Vec<u8>)>,
}

impl<'a, I: FileIngester> StepJoiner<'a, I> {
    pub fn new(inner: &'a mut I) -> Self {
        Self { inner, logs: Vec::new(), others: Vec::new(), unterminated: None, newly_unterminated: None }
    }

    /// Hands over the joined log, and then the files without a log.
    pub fn finish(mut self) -> Result<()> {
        self.pass_on_logs().map_err(store_error)?;
        for (name, parsed) in self.others {
            self.inner.file(&name, Outcome::Read(parsed)).map_err(store_error)?;
        }
        Ok(())
    }

    /// Joins the logs and hands them to the inner ingester. A single log stays exactly as it is.
    fn pass_on_logs(&mut self) -> std::result::Result<(), SinkError> {
        if let Some(raw) = self.unterminated.take() {
            self.inner.chunk(Digest::of_bytes(&raw), Lines::new(&raw))?;
        }
        let (names, mut parsed_files): (Vec<String>, Vec<ParsedFile>) = self.logs.drain(..).unzip();
        let Some(first_name) = names.first() else { return Ok(()) };
        let mut parsed = parsed_files.remove(0);
        if !parsed_files.is_empty() {
            let mut records = std::mem::take(&mut parsed.records);
            for (name, later) in names[1..].iter().zip(parsed_files) {
                records.extend(later.records);
                parsed.further_files.push((name.clone(), later.format, later.warnings));
            }
            parsed.records.push(joined(names.iter().zip(records)));
        }
        self.inner.file(first_name, Outcome::Read(parsed))
    }

    /// Returns true if the options name both a run and a job, so that all logs belong to that job.
    fn is_joining(&self) -> bool {
        names_one_job(&self.options().facts)
    }

    fn pass_on_unterminated(&mut self) -> std::result::Result<(), SinkError> {
        self.newly_unterminated.take().map_or(Ok(()), |(digest, raw)| self.inner.chunk(digest, Lines::new(&raw)))
    }
}

impl<I: FileIngester> FileIngester for StepJoiner<'_, I> {
    fn safeguards(&self) -> Arc<Safeguards> {
        self.inner.safeguards()
    }

    fn options(&self) -> &IngestOptions {
        self.inner.options()
    }
}

impl<I: FileIngester> Sink for StepJoiner<'_, I> {
    fn chunk(&mut self, digest: Digest, lines: Lines<'_>) -> std::result::Result<(), SinkError> {
        self.pass_on_unterminated()?;
        if lines.raw.ends_with(b"\n") || !self.is_joining() {
            return self.inner.chunk(digest, lines);
        }
        self.newly_unterminated = Some((digest, lines.raw.to_vec()));
        Ok(())
    }

    fn empty_file(&mut self, name: &str) -> std::result::Result<(), SinkError> {
        self.pass_on_unterminated().and_then(|()| self.inner.empty_file(name))
    }

    fn read_error(&mut self, name: &str, error: std::io::Error) -> std::result::Result<(), SinkError> {
        self.pass_on_unterminated().and_then(|()| self.inner.read_error(name, error))
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> std::result::Result<(), SinkError> {
        let is_one_log = |parsed: &ParsedFile| matches!(parsed.format, Format::ActionsLog | Format::PlainLog);
        let parsed = match outcome {
            Outcome::Read(parsed) if self.is_joining() && is_one_log(&parsed) => parsed,
            Outcome::Read(parsed) if self.is_joining() && parsed.records.iter().all(|record| record.log.is_none()) => {
                self.others.push((name.to_owned(), parsed));
                return Ok(());
            }
            other => return self.pass_on_unterminated().and_then(|()| self.inner.file(name, other)),
        };
        if let Some(mut raw) = self.unterminated.take()
            && let Some(log) = self.logs.last_mut().and_then(|(_, last)| last.records[0].log.as_mut())
        {
            raw.push(b'\n');
            let digest = Digest::of_bytes(&raw);
            log.chunks.pop();
            log.chunks.push(digest);
            log.bytes += 1;
            self.inner.chunk(digest, Lines::new(&raw))?;
        }
        self.unterminated = self.newly_unterminated.take().map(|(_, raw)| raw);
        self.logs.push((name.to_owned(), parsed));
        Ok(())
    }
}

/// Builds one record from the logs of several files. Where they disagree on a fact, the first file wins.
fn joined<'a>(files: impl Iterator<Item = (&'a String, Record)>) -> Record {
    let mut whole = Record::default();
    let mut log = Log::default();
    let mut steps = Vec::new();
    let mut conclusions = Vec::new();
    let mut exit_codes = Vec::new();
    let mut duration = Some(0);
    for (name, Record { mut stated, mut inferred, log: part, first_lines, .. }) in files {
        let part = part.unwrap_or_default();
        let lines_before = log.lines;
        let conclusion = stated.conclusion.or(inferred.conclusion).unwrap_or_default();
        let mut own_steps = [std::mem::take(&mut stated.steps), std::mem::take(&mut inferred.steps)].concat();
        if own_steps.is_empty() {
            let file_name = Path::new(name).file_name().map_or_else(|| name.into(), |name| name.to_string_lossy());
            own_steps.push(Step::new(&file_name, conclusion));
            own_steps[0].lines = Some([1, part.lines]);
        }
        for step in &mut own_steps {
            for line in step.lines.iter_mut().flatten() {
                *line += lines_before;
            }
        }
        steps.extend(own_steps);

        let shifted = |NumberedLine { line, text }| NumberedLine { line: line + lines_before, text };
        log.error_details.extend(part.error_details.into_iter().map(shifted));
        log.first_errors.extend(part.first_errors.iter().map(|line| line + lines_before));
        log.chunks.extend(part.chunks);
        log.lines += part.lines;
        log.bytes += part.bytes;
        log.complete |= part.complete;

        conclusions.push(conclusion);
        exit_codes.append(&mut stated.exit_codes);
        duration = duration.zip(stated.duration).map(|(before, own)| u32::saturating_add(before, own));
        if lines_before == 0 {
            whole.first_lines = first_lines;
        }
        for (known, mut later) in [(&mut whole.stated, stated), (&mut whole.inferred, inferred)] {
            later.overlay(std::mem::take::<Facts>(known));
            *known = later;
        }
    }
    // The first step that went wrong decides, and the job has only passed if every step is known to have.
    let went_wrong = conclusions.iter().find(|ending| ending.is_red() || **ending == Conclusion::Cancelled);
    let have_all_passed = conclusions.iter().all(|&ending| ending == Conclusion::Success);
    whole.inferred.conclusion = went_wrong.copied().or(have_all_passed.then_some(Conclusion::Success));
    whole.stated.conclusion = None;
    whole.stated.duration = duration;
    whole.stated.steps = steps;
    whole.stated.exit_codes = exit_codes;
    whole.log = Some(log);
    whole
}
