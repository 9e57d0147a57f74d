//! Ingests a sequence of files into a store. It holds one open segment in memory, however large the files are.

use std::sync::Arc;

use whyred_formats::{Outcome, ParsedFile, Safeguards, Sink, SinkError};
use whyred_model::line::Lines;
use whyred_model::{Digest, Facts};
use whyred_store::{ChunkPins, Entries, LargeSegmentPermit, Result, Store, Write};

use crate::background_segment::BackgroundSegmentWriter;
use crate::options::load_workflows;
use crate::{FileIngester, FileProblem, FileReport, IngestOptions, IngestReport, WorkflowFiles};

const MAX_WAITING_RECORDS: usize = 8192;

/// Decides whether the other files are still stored when one file cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    KeepGoing,
    StoreNothing,
}

/// An ingestion in progress. It commits whenever its segment is full, and a last time in [`Self::finish`].
pub struct Ingestion<'a> {
    store: &'a Store,
    safeguards: Arc<Safeguards>,
    pins: Box<dyn ChunkPins + 'a>,
    options: IngestOptions,
    /// Key-value entries to store with the last commit.
    pub(crate) entries: Entries,
    /// If true, a file with an I/O error is listed as failed. Otherwise the error ends the ingestion, and the sender or
    /// the source brings the file again.
    pub lists_read_errors: bool,
    /// The identity of a watched file that is read again whenever it changes. It replaces the content key, so that each
    /// version of the log merges into the same job.
    pub(crate) growing_file: Option<Digest>,
    on_failure: OnFailure,
    segment: Option<BackgroundSegmentWriter>,
    segment_raw_size: u64,
    large_segment_permit: Option<LargeSegmentPermit>,
    /// Files that were read to their end, and wait for the open segment's commit.
    waiting: Vec<(FileReport, ParsedFile)>,
    waiting_records: usize,
    report: IngestReport,
}

impl<'a> Ingestion<'a> {
    pub(crate) fn new(
        store: &'a Store,
        safeguards: Arc<Safeguards>,
        options: IngestOptions,
        on_failure: OnFailure,
    ) -> Self {
        Self {
            store,
            safeguards,
            pins: store.catalogue().pin_chunks(),
            report: IngestReport::new(&options),
            options,
            entries: Entries::new(),
            lists_read_errors: false,
            growing_file: None,
            on_failure,
            segment: None,
            segment_raw_size: 0,
            large_segment_permit: None,
            waiting: Vec::new(),
            waiting_records: 0,
        }
    }

    /// Replaces the user's fields for the files that follow. A file fails if they put it beyond the sender's
    /// repositories.
    pub fn set_facts(&mut self, facts: Facts) {
        self.options.facts = facts;
    }

    /// Replaces the workflow files that name the matrix axes of the files that follow.
    pub fn set_workflows(&mut self, files: &WorkflowFiles) {
        self.options.workflows = load_workflows(files, &self.safeguards.limits);
        self.report.list_unused_workflows(&self.options);
    }

    /// Gives access to the list of the files that have failed so far.
    pub fn failures(&mut self) -> &mut Vec<FileProblem> {
        &mut self.report.failed
    }

    /// Commits what is left. When this returns, every job in the report is durable and searchable.
    pub fn finish(mut self) -> Result<IngestReport> {
        let is_abandoned = self.on_failure == OnFailure::StoreNothing && !self.report.failed.is_empty();
        let entries = std::mem::take(&mut self.entries);
        let has_changes = !self.waiting.is_empty() || !entries.is_empty();
        if has_changes && !is_abandoned {
            self.commit(true, entries)?;
        }
        self.report.count_jobs();
        Ok(self.report)
    }

    /// Commits the open segment and `entries`, and also the records of the waiting files if `with_records` is true.
    fn commit(&mut self, with_records: bool, entries: Entries) -> Result<()> {
        let segment = self.segment.take().map(BackgroundSegmentWriter::finish).transpose()?;
        let mut write = Write { segment, entries, ingestion: self.pins.id(), ..Write::default() };

        let mut files = Vec::new();
        if with_records {
            self.waiting_records = 0;
            for (file, parsed) in self.waiting.drain(..) {
                files.push((file, parsed.records.len(), parsed.further_files));
                write.records.extend(parsed.records);
                write.runs.extend(parsed.runs);
            }
        }
        let mut stored = self.store.commit(write)?.into_iter();
        self.segment_raw_size = 0;
        self.large_segment_permit = None;
        for (mut file, count, further_files) in files {
            file.jobs.extend(stored.by_ref().take(count));
            let notes = file.jobs.iter().flat_map(|job| job.notes.iter().map(|note| format!("job {} {note}", job.id)));
            file.warnings.extend(notes);
            self.report.add_file(file, further_files);
        }
        Ok(())
    }
}

impl FileIngester for Ingestion<'_> {
    fn safeguards(&self) -> Arc<Safeguards> {
        self.safeguards.clone()
    }

    fn options(&self) -> &IngestOptions {
        &self.options
    }
}

impl Sink for Ingestion<'_> {
    fn chunk(&mut self, digest: Digest, lines: Lines<'_>) -> std::result::Result<(), SinkError> {
        if self.pins.pin(digest)? {
            return Ok(());
        }
        if self.segment.as_ref().is_some_and(BackgroundSegmentWriter::is_full) {
            self.commit(self.on_failure == OnFailure::KeepGoing, Entries::new())?;
        }
        self.segment_raw_size += lines.raw.len() as u64;
        if self.segment_raw_size > LargeSegmentPermit::FREE_RAW_SIZE {
            self.large_segment_permit.get_or_insert_with(LargeSegmentPermit::wait);
        }
        Ok(self.segment.get_or_insert_default().add_chunk(digest, lines)?)
    }

    fn read_error(&mut self, name: &str, error: std::io::Error) -> std::result::Result<(), SinkError> {
        if self.lists_read_errors { self.file(name, Outcome::Failed(error.to_string())) } else { Err(error.into()) }
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> std::result::Result<(), SinkError> {
        let Some((file, mut parsed)) = self.report.receive(name, outcome, &self.options, &self.safeguards.secrets)
        else {
            return Ok(());
        };
        for record in parsed.records.iter_mut().filter(|record| record.log.is_some() && record.content_key.is_some()) {
            record.content_key = self.growing_file.or(record.content_key);
        }
        self.waiting_records += parsed.records.len();
        self.waiting.push((file, parsed));
        if self.waiting_records >= MAX_WAITING_RECORDS && self.on_failure == OnFailure::KeepGoing {
            self.commit(true, Entries::new())?;
        }
        Ok(())
    }
}
