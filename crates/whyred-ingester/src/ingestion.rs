//! One stream of files into a backend. It holds one open segment, whatever their size.

use std::path::{Path, PathBuf};

use whyred_formats::{Abort, Outcome, Reading, Sink};
use whyred_model::Digest;
use whyred_store::{Backend, Marks, Result, Write};

use crate::filling::Filling;
use crate::{FileReport, Given, IngestReport, Intake};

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
    given: Given,
    /// They are stored with the last commit.
    pub(crate) marks: Marks,
    on_failure: OnFailure,
    segment: Option<Filling>,
    /// Files that were read to their end, and wait for the open segment's commit.
    waiting: Vec<(FileReport, Reading)>,
    waiting_records: usize,
    report: IngestReport,
}

impl<'a> Ingestion<'a> {
    /// `scratch` is a folder for unnamed temporary files.
    pub(crate) fn new(backend: &'a dyn Backend, scratch: &'a Path, given: Given, on_failure: OnFailure) -> Self {
        Self {
            backend,
            scratch,
            report: IngestReport::new(&given),
            given,
            marks: Marks::new(),
            on_failure,
            segment: None,
            waiting: Vec::new(),
            waiting_records: 0,
        }
    }

    /// When this returns, every job in the report is durable and searchable.
    pub fn finish(mut self) -> Result<IngestReport> {
        let is_abandoned = self.on_failure == OnFailure::StoreNothing && !self.report.failed.is_empty();
        let marks = std::mem::take(&mut self.marks);
        if !(is_abandoned || self.waiting.is_empty() && marks.is_empty()) {
            self.commit(true, marks)?;
        }
        self.report.count_jobs();
        Ok(self.report)
    }

    fn commit(&mut self, with_records: bool, marks: Marks) -> Result<()> {
        let mut write =
            Write { segment: self.segment.take().map(Filling::finish).transpose()?, marks, ..Write::default() };
        let mut files = Vec::new();
        if with_records {
            self.waiting_records = 0;
            for (file, reading) in self.waiting.drain(..) {
                files.push((file, reading.records.len()));
                write.records.extend(reading.records);
                write.runs.extend(reading.runs);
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
}

impl Intake for Ingestion<'_> {
    fn scratch(&self) -> PathBuf {
        self.scratch.to_owned()
    }
}

impl Sink for Ingestion<'_> {
    fn chunk(&mut self, digest: Digest, raw: &[u8]) -> std::result::Result<(), Abort> {
        if self.backend.has_chunk(digest)? {
            return Ok(());
        }
        if self.segment.as_ref().is_some_and(Filling::is_full) {
            self.commit(self.on_failure == OnFailure::KeepGoing, Marks::new())?;
        }
        Ok(self.segment.get_or_insert_default().add_chunk(digest, raw)?)
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> std::result::Result<(), Abort> {
        let Some((file, reading)) = self.report.receive(name, outcome, &self.given) else { return Ok(()) };
        self.waiting_records += reading.records.len();
        self.waiting.push((file, reading));
        if self.waiting_records >= MAX_WAITING_RECORDS && self.on_failure == OnFailure::KeepGoing {
            self.commit(true, Marks::new())?;
        }
        Ok(())
    }
}
