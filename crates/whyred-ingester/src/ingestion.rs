//! One stream of files into a backend. It holds one open segment, whatever their size.

use std::io::Read;
use std::path::Path;

use jiff::Timestamp;
use whyred_formats::{Abort, Folder, Outcome, Reader, Reading, Sink};
use whyred_model::{Digest, Facts, Record};
use whyred_store::{Backend, Result, SegmentWriter, StoreError, Write};

use crate::{FileProblem, FileReport, IngestReport};

const MAX_WAITING_RECORDS: usize = 8192;

/// What a file that cannot be read means for the others.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    KeepGoing,
    StoreNothing,
}

pub struct Ingestion<'a> {
    backend: &'a dyn Backend,
    scratch: &'a Path,
    given: Facts,
    on_failure: OnFailure,
    segment: Option<SegmentWriter>,
    /// Files that were read to their end, and wait for the open segment's commit.
    waiting: Vec<(FileReport, Vec<Record>)>,
    waiting_records: usize,
    report: IngestReport,
}

impl<'a> Ingestion<'a> {
    /// `scratch` is a folder for unnamed temporary files.
    pub fn new(backend: &'a dyn Backend, scratch: &'a Path, given: Facts, on_failure: OnFailure) -> Self {
        Self {
            backend,
            scratch,
            given,
            on_failure,
            segment: None,
            waiting: Vec::new(),
            waiting_records: 0,
            report: IngestReport::default(),
        }
    }

    pub fn add_file(&mut self, name: &str, input: impl Read) -> Result<()> {
        let scratch = self.scratch;
        Reader::new(self, scratch).read_file(name, input).map_err(store_error)
    }

    pub fn add_folder(&mut self, name: &str, folder: &Folder, on_read: &dyn Fn(u64)) -> Result<()> {
        let scratch = self.scratch;
        Reader::new(self, scratch).read_folder(name, folder, on_read).map_err(store_error)
    }

    /// When this returns, every job in the report is durable and searchable.
    pub fn finish(mut self) -> Result<IngestReport> {
        let is_abandoned = self.on_failure == OnFailure::StoreNothing && !self.report.failed.is_empty();
        if !self.waiting.is_empty() && !is_abandoned {
            self.commit(true)?;
        }
        self.report.count_jobs();
        Ok(self.report)
    }

    fn commit(&mut self, with_records: bool) -> Result<()> {
        let mut write =
            Write { segment: self.segment.take().map(SegmentWriter::finish).transpose()?, records: Vec::new() };
        let mut files = Vec::new();
        if with_records {
            self.waiting_records = 0;
            for (file, records) in self.waiting.drain(..) {
                files.push((file, records.len()));
                write.records.extend(records);
            }
        }
        let mut stored = self.backend.commit(write)?.into_iter();
        for (mut file, count) in files {
            file.jobs.extend(stored.by_ref().take(count));
            let conflicts = file
                .jobs
                .iter()
                .flat_map(|job| job.conflicts.iter().map(|conflict| format!("job {} {conflict}", job.id)));
            file.warnings.extend(conflicts);
            self.report.files.push(file);
        }
        Ok(())
    }

    fn accept(&mut self, name: &str, reading: Reading) -> Result<()> {
        let Reading { format, mut records, warnings } = reading;
        if self.given.name.is_some() && records.len() > 1 {
            let reason =
                format!("it holds {} jobs, which cannot all have the one job name that was given", records.len());
            self.report.failed.push(FileProblem { name: name.to_owned(), reason });
            return Ok(());
        }
        Record::list(&mut records, &self.given);
        let received = Timestamp::now();
        for record in &mut records {
            record.received = received;
            record.file = Some(name.to_owned());
            self.report.log_bytes += record.log.as_ref().map_or(0, |log| log.bytes);
        }
        self.waiting_records += records.len();
        self.waiting.push((
            FileReport { name: name.to_owned(), format: format.name().to_owned(), jobs: Vec::new(), warnings },
            records,
        ));
        if self.waiting_records >= MAX_WAITING_RECORDS && self.on_failure == OnFailure::KeepGoing {
            self.commit(true)?;
        }
        Ok(())
    }
}

impl Sink for Ingestion<'_> {
    fn chunk(&mut self, digest: Digest, raw: &[u8]) -> std::result::Result<(), Abort> {
        if self.backend.has_chunk(digest)? {
            return Ok(());
        }
        if self.segment.as_ref().is_some_and(SegmentWriter::is_full) {
            self.commit(self.on_failure == OnFailure::KeepGoing)?;
        }
        let segment = self.segment.take().map_or_else(SegmentWriter::new, Ok)?;
        Ok(self.segment.insert(segment).add_chunk(digest, raw)?)
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> std::result::Result<(), Abort> {
        let problem = |reason| FileProblem { name: name.to_owned(), reason };
        match outcome {
            Outcome::Read(reading) => self.accept(name, reading)?,
            Outcome::Skipped(reason) => self.report.skipped.push(problem(reason)),
            Outcome::Failed(reason) => self.report.failed.push(problem(reason)),
        }
        Ok(())
    }
}

/// A reader aborts with this sink's own error, or with that of a temporary file.
fn store_error(abort: Abort) -> StoreError {
    match abort.downcast::<StoreError>().map_err(|other| other.downcast::<std::io::Error>()) {
        Ok(error) => *error,
        Err(Ok(error)) => (*error).into(),
        Err(Err(other)) => StoreError::Failed(other.to_string()),
    }
}
