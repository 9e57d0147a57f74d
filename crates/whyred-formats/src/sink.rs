//! Defines the interface through which a reader hands over what it has read.

use std::io;

use whyred_model::line::Lines;
use whyred_model::{Digest, Facts, Record};

use crate::error::{IS_EMPTY, SinkError};
use crate::format::Format;

/// A sink receives the chunks and records that a reader produces. An error from any method ends the ingestion.
pub trait Sink {
    /// Receives a chunk of whole log lines, with its secrets masked. `digest` is the hash of its bytes.
    ///
    /// Chunks arrive before the records that list them. If reading then fails, no record ever refers to the chunk.
    fn chunk(&mut self, digest: Digest, lines: Lines<'_>) -> Result<(), SinkError>;

    /// Receives the outcome of reading one file or run archive. A folder, a tar or a zip gives one call for each of
    /// those in it.
    fn file(&mut self, name: &str, outcome: Outcome) -> Result<(), SinkError>;

    /// Handles a file that the user named and that holds only white space. By default the file is reported as failed.
    fn empty_file(&mut self, name: &str) -> Result<(), SinkError> {
        self.file(name, Outcome::Failed(IS_EMPTY.to_owned()))
    }

    /// Handles an error of the operating system while a file was read. By default the file is reported as failed.
    ///
    /// A sink whose input can be fetched again should abort instead, so that the file is retried.
    fn read_error(&mut self, name: &str, error: io::Error) -> Result<(), SinkError> {
        self.file(name, Outcome::Failed(error.to_string()))
    }
}

/// An outcome is the result of reading one file.
#[derive(Debug)]
pub enum Outcome {
    /// The file was parsed.
    Read(ParsedFile),
    /// The file lay in a folder or an archive and is not a log, for this reason.
    Skipped(String),
    /// The file could not be read, for this reason.
    Failed(String),
}

/// `ParsedFile` holds what was parsed from one file, or from one run archive.
#[derive(Debug)]
pub struct ParsedFile {
    pub format: Format,
    /// One record for each job.
    pub records: Vec<Record>,
    /// Facts about whole runs. They apply to all jobs of the run, including jobs from other files.
    pub runs: Vec<Facts>,
    pub warnings: Vec<String>,
    /// The name, format and warnings of each other file whose log was appended to this one's as later steps.
    pub further_files: Vec<(String, Format, Vec<String>)>,
}

impl ParsedFile {
    /// Builds a result that has only records.
    pub fn new(format: Format, records: Vec<Record>) -> Self {
        Self { format, records, runs: Vec::new(), warnings: Vec::new(), further_files: Vec::new() }
    }
}
