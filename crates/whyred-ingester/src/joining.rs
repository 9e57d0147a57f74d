//! Joins the logs that come with one given run and job into one log, in which each is a step.

use std::path::Path;
use std::sync::Arc;

use whyred_formats::{Abort, Format, Outcome, Reading, Safeguards, Sink};
use whyred_model::{Conclusion, Digest, Facts, Log, NumberedLine, Record, Step};
use whyred_store::Result;

use crate::intake::store_error;
use crate::{Given, Intake};

/// Passes everything on to another intake, but keeps the readings of one job back until [`Self::finish`].
pub struct Joining<'a, I> {
    intake: &'a mut I,
    /// The logs so far, under their files' names.
    logs: Vec<(String, Reading)>,
    /// The files without a log, such as reports. They follow the log, since a report belongs to the last log before it.
    others: Vec<(String, Reading)>,
    /// The last chunk of the last of `logs`, if it lacks its LF. It gets one if another log follows.
    unterminated: Option<Vec<u8>>,
    /// The same for the file that is being read.
    newly_unterminated: Option<(Digest, Vec<u8>)>,
}

impl<'a, I: Intake> Joining<'a, I> {
    pub fn new(intake: &'a mut I) -> Self {
        Self { intake, logs: Vec::new(), others: Vec::new(), unterminated: None, newly_unterminated: None }
    }

    /// Hands over the joined log, and then the files without a log.
    pub fn finish(mut self) -> Result<()> {
        self.pass_on_logs().map_err(store_error)?;
        self.others
            .into_iter()
            .try_for_each(|(name, reading)| self.intake.file(&name, Outcome::Read(reading)))
            .map_err(store_error)
    }

    /// A log that came alone stays exactly as it is.
    fn pass_on_logs(&mut self) -> std::result::Result<(), Abort> {
        if let Some(raw) = self.unterminated.take() {
            self.intake.chunk(Digest::of_bytes(&raw), &raw)?;
        }
        let (names, mut readings): (Vec<String>, Vec<Reading>) = self.logs.drain(..).unzip();
        let Some(first_name) = names.first() else { return Ok(()) };
        let mut reading = readings.remove(0);
        if !readings.is_empty() {
            let mut records = std::mem::take(&mut reading.records);
            for (name, later) in names[1..].iter().zip(readings) {
                records.extend(later.records);
                reading.further_files.push((name.clone(), later.format, later.warnings));
            }
            reading.records.push(joined(names.iter().zip(records)));
        }
        self.intake.file(first_name, Outcome::Read(reading))
    }

    fn is_joining(&self) -> bool {
        self.given().facts.run.is_some() && self.given().facts.name.is_some()
    }

    fn pass_on_unterminated(&mut self) -> std::result::Result<(), Abort> {
        self.newly_unterminated.take().map_or(Ok(()), |(digest, raw)| self.intake.chunk(digest, &raw))
    }
}

impl<I: Intake> Intake for Joining<'_, I> {
    fn safeguards(&self) -> Arc<Safeguards> {
        self.intake.safeguards()
    }

    fn given(&self) -> &Given {
        self.intake.given()
    }
}

impl<I: Intake> Sink for Joining<'_, I> {
    fn chunk(&mut self, digest: Digest, raw: &[u8]) -> std::result::Result<(), Abort> {
        self.pass_on_unterminated()?;
        if raw.ends_with(b"\n") || !self.is_joining() {
            return self.intake.chunk(digest, raw);
        }
        self.newly_unterminated = Some((digest, raw.to_vec()));
        Ok(())
    }

    fn read_error(&mut self, name: &str, error: std::io::Error) -> std::result::Result<(), Abort> {
        self.pass_on_unterminated().and_then(|()| self.intake.read_error(name, error))
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> std::result::Result<(), Abort> {
        let is_one_log = |reading: &Reading| matches!(reading.format, Format::ActionsLog | Format::PlainLog);
        let reading = match outcome {
            Outcome::Read(reading) if self.is_joining() && is_one_log(&reading) => reading,
            Outcome::Read(reading)
                if self.is_joining() && reading.records.iter().all(|record| record.log.is_none()) =>
            {
                self.others.push((name.to_owned(), reading));
                return Ok(());
            }
            other => return self.pass_on_unterminated().and_then(|()| self.intake.file(name, other)),
        };
        if let Some(mut raw) = self.unterminated.take()
            && let Some(log) = self.logs.last_mut().and_then(|(_, last)| last.records[0].log.as_mut())
        {
            raw.push(b'\n');
            let digest = Digest::of_bytes(&raw);
            log.chunks.pop();
            log.chunks.push(digest);
            log.bytes += 1;
            self.intake.chunk(digest, &raw)?;
        }
        self.unterminated = self.newly_unterminated.take().map(|(_, raw)| raw);
        self.logs.push((name.to_owned(), reading));
        Ok(())
    }
}

/// One record for the logs of several files. Where they disagree on a fact, the first has the say.
fn joined<'a>(files: impl Iterator<Item = (&'a String, Record)>) -> Record {
    let (mut whole, mut log, mut steps) = (Record::default(), Log::default(), Vec::new());
    let (mut conclusions, mut exit_codes, mut duration) = (Vec::new(), Vec::new(), Some(0));
    for (name, Record { mut stated, mut inferred, log: part, first_lines, .. }) in files {
        let (part, lines_before) = (part.unwrap_or_default(), log.lines);
        let conclusion = stated.conclusion.or(inferred.conclusion).unwrap_or_default();
        let mut own_steps = [std::mem::take(&mut stated.steps), std::mem::take(&mut inferred.steps)].concat();
        if own_steps.is_empty() {
            let file_name = Path::new(name).file_name().map_or_else(|| name.into(), |name| name.to_string_lossy());
            own_steps.push(Step::new(&file_name, conclusion));
            own_steps[0].lines = Some([1, part.lines]);
        }
        own_steps.iter_mut().flat_map(|step| &mut step.lines).flatten().for_each(|line| *line += lines_before);
        steps.extend(own_steps);

        let shifted = |NumberedLine { line, text }| NumberedLine { line: line + lines_before, text };
        log.error_details.extend(part.error_details.into_iter().map(shifted));
        log.first_errors.extend(part.first_errors.iter().map(|line| line + lines_before));
        log.chunks.extend(part.chunks);
        (log.lines, log.bytes, log.complete) =
            (lines_before + part.lines, log.bytes + part.bytes, log.complete || part.complete);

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
    (whole.stated.conclusion, whole.stated.duration) = (None, duration);
    (whole.stated.steps, whole.stated.exit_codes, whole.log) = (steps, exit_codes, Some(log));
    whole
}
