//! Cuts one job's log into chunks, and feeds each line to the parsers that extract facts.

use jiff::Timestamp;
use whyred_model::line::{self, LineBuffer, RawLine};
use whyred_model::messages::RUNNER_VERSION;
use whyred_model::{Conclusion, Digest, Level, Log, NumberedLine, Record};

use super::checkout::CheckoutParser;
use super::ending;
use super::header::{self, Header, starts_header};
use super::sections::SectionParser;
use super::steps::StepParser;
use crate::error::ReadError;
use crate::sink::Sink;
use crate::text::Text;

/// A chunk ends at the first line boundary after this size.
const CHUNK_BYTES: usize = 4 << 20;
/// A first timestamp after this many lines is taken for a program's output, unless the runner's header starts there.
const LINES_TO_FIRST_TIME: u64 = 5;
/// This limits the continuation lines of all of a log's errors together.
const MAX_ERROR_DETAIL_BYTES: usize = 1 << 20;
const MAX_FIRST_ERRORS: usize = 5;
/// Header facts are looked for in this many lines, unless the start of a header has been seen.
const LINES_TO_HEADER: u64 = 100;

/// Reads `text` as one job's log, sends its chunks to `sink`, and returns its record.
pub(crate) fn read(text: Text<'_>, sink: &mut dyn Sink, warnings: &mut Vec<String>) -> Result<Record, ReadError> {
    let mut builder = LogBuilder::default();
    text.for_each_line(|raw| builder.push(raw, sink))?;
    if let Some(other) = builder.header.other_name() {
        warnings.push(format!("it also holds the log of job `{other}`, but a file is one job; ingest them apart"));
    }
    builder.finish(true, sink)
}

/// Hashes a log's first line into an identity key. Returns `None` unless the line has a sub-second timestamp.
pub(crate) fn first_line_key(first: &RawLine<'_>) -> Option<Digest> {
    if first.stamp?.fraction_digits == 0 {
        return None;
    }
    let time = first.time()?;
    Some(Digest::of_value(&(time, line::clean_body(first.body, |_| {}))))
}

/// `LogBuilder` builds the record of one log from its lines. It holds at most one chunk of text at a time.
#[derive(Clone, Default)]
pub(crate) struct LogBuilder {
    pub(super) log: Log,
    pending_chunk: LineBuffer,
    non_blank_lines: u64,
    first_line: Option<Digest>,
    created: Option<Timestamp>,
    /// When the runner took the job. Old logs begin earlier, with the wait for a runner.
    started: Option<Timestamp>,
    /// The prefix of the latest line that had a time.
    last_prefix: Vec<u8>,
    /// True if the latest timestamped line was an error, whose message may continue on the next lines.
    follows_error: bool,
    last_error_at: Option<Timestamp>,
    error_detail_bytes: usize,
    pub(crate) header: Header,
    checkouts: CheckoutParser,
    steps: StepParser,
    sections: SectionParser,
}

impl LogBuilder {
    /// Starts a step under its real name. From then on, steps are no longer guessed from the text.
    pub(crate) fn begin_step(&mut self, name: &str) {
        self.steps.begin_named(name, self.log.lines + 1);
    }

    /// Returns the identity key of the log's first line, if it has one.
    pub(crate) fn first_line(&self) -> Option<Digest> {
        self.first_line
    }

    /// Appends a raw line, and sends a chunk to `sink` when one is full.
    pub(crate) fn push(&mut self, raw: &[u8], sink: &mut dyn Sink) -> Result<(), ReadError> {
        // A step's file may end without LF, and the next one's first line is still a new line.
        self.pending_chunk.end_line();
        if self.pending_chunk.lines().raw.len() >= CHUNK_BYTES {
            self.flush(sink)?;
        }
        let parts = self.pending_chunk.push(raw);
        self.read_facts(raw, parts);
        Ok(())
    }

    /// Counts a line and extracts its facts, without keeping its text.
    pub(super) fn read_facts(&mut self, raw: &[u8], parts: RawLine<'_>) {
        self.log.lines += 1;
        self.parse_time(raw, &parts);
        self.parse_body(&parts);
        if !self.header.has_started() && !self.steps.has_steps() {
            self.sections.read(&parts, self.log.lines);
        }
    }

    /// Returns true if the log's closing lines have been seen.
    pub(super) fn reached_end(&self) -> bool {
        self.steps.reached_end() || self.sections.reached_end()
    }

    /// Sends the pending lines to `sink` as a chunk, if there are any.
    pub(crate) fn flush(&mut self, sink: &mut dyn Sink) -> Result<(), ReadError> {
        let chunk = std::mem::take(&mut self.pending_chunk);
        let raw = chunk.lines().raw;
        if raw.is_empty() {
            return Ok(());
        }
        let digest = Digest::of_bytes(raw);
        self.log.bytes += raw.len() as u64;
        self.log.chunks.push(digest);
        sink.chunk(digest, chunk.lines()).map_err(ReadError::SinkError)
    }

    /// Sends the last chunk and returns the record. `verbatim` says that the log is a file as the CI system wrote it.
    pub(crate) fn finish(mut self, verbatim: bool, sink: &mut dyn Sink) -> Result<Record, ReadError> {
        let ending = ending::conclusion(self.pending_chunk.lines().raw);
        self.flush(sink)?;
        Ok(self.into_record(verbatim, ending))
    }

    /// Builds the record. `ending` is the conclusion that the log's last lines state, if any.
    pub(super) fn into_record(self, verbatim: bool, ending: Option<Conclusion>) -> Record {
        let mut record = Record {
            first_lines: Vec::from_iter(self.first_line),
            last_error_at: self.last_error_at,
            ..Record::default()
        };

        let has_header = self.started.is_some() || self.header.has_started();
        let complete = has_header && self.steps.reached_end();
        let is_actions_log = has_header || self.steps.has_steps();
        // The time that an Actions log spans is not the job's duration if the log lacks its start or its end.
        if complete || !is_actions_log {
            record.stated.duration = self.elapsed_seconds();
        }
        record.stated.created = self.created;
        self.checkouts.finish(&mut record.stated);
        self.header.finish(&mut record.stated);
        self.steps.finish(self.log.lines, complete, &mut record);
        if !is_actions_log {
            self.sections.finish(self.log.lines, ending, &mut record);
        }
        record.log = Some(Log { complete, verbatim, ..self.log });
        record
    }

    /// Returns the seconds from the job's start to the last timestamp.
    fn elapsed_seconds(&self) -> Option<u32> {
        let start = self.started.or(self.created)?;
        let end = RawLine::parse(&self.last_prefix).time()?;
        end.duration_since(start).as_secs().try_into().ok()
    }

    fn parse_time(&mut self, raw: &[u8], parts: &RawLine<'_>) {
        if parts.stamp.is_none() {
            self.non_blank_lines += u64::from(!parts.body.is_empty());
            return;
        }
        self.non_blank_lines += 1;
        self.last_prefix.clear();
        self.last_prefix.extend_from_slice(&raw[..raw.len() - parts.body.len() - parts.ending.len()]);
        if self.created.is_none() {
            if self.non_blank_lines == 1 || starts_header(parts.body) {
                self.first_line = first_line_key(parts);
            }
            if self.non_blank_lines <= LINES_TO_FIRST_TIME || starts_header(parts.body) {
                self.created = parts.time();
            }
        }
        if self.started.is_none() && parts.body.starts_with(RUNNER_VERSION.as_bytes()) {
            self.started = parts.time();
        }
    }

    fn parse_body(&mut self, parts: &RawLine<'_>) {
        let text = || line::clean_body(parts.body, |_| {});
        // Only the first line of a multi-line error has a timestamp and a marker.
        if self.follows_error && parts.stamp.is_none() {
            let text = text();
            self.error_detail_bytes += text.len();
            if !text.trim().is_empty() && self.error_detail_bytes <= MAX_ERROR_DETAIL_BYTES {
                self.log.error_details.push(NumberedLine { line: self.log.lines, text: text.into_owned() });
            }
            return;
        }
        self.follows_error = parts.stamp.is_some() && parts.body.starts_with(Level::Error.marker().as_bytes());
        if self.follows_error {
            self.last_error_at = parts.time();
        }
        if self.log.first_errors.len() < MAX_FIRST_ERRORS && parts.body.starts_with(Level::Error.marker().as_bytes()) {
            self.log.first_errors.push(self.log.lines);
        }
        if !self.header.is_over() && (self.header.has_started() || self.non_blank_lines < LINES_TO_HEADER) {
            self.header.read(&text());
        } else if parts.body.starts_with(header::JOB_NAME.as_bytes()) {
            self.header.read_fact(&text());
        }
        self.checkouts.read(parts.body);
        let is_in_header = self.header.has_started() && !self.header.is_over();
        self.steps.read(parts.body, self.log.lines, is_in_header);
    }
}
