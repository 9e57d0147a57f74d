//! One stream of files into a backend. It holds one open segment, whatever their size.

use std::sync::Arc;

use whyred_formats::{Abort, Outcome, Reading, Safeguards, Sink};
use whyred_model::Digest;
use whyred_store::{Backend, Claim, HeavyTurn, Marks, Result, Write};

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
    safeguards: Arc<Safeguards>,
    claim: Box<dyn Claim + 'a>,
    given: Given,
    /// They are stored with the last commit.
    pub(crate) marks: Marks,
    /// A file that the system fails to read is listed as failed. Otherwise it ends the ingestion with an error, after which
    /// a sender or a source brings the file again.
    pub lists_read_errors: bool,
    /// Stands for a watched file that is read anew whenever it changes. Its log then joins the one that it has grown from.
    pub(crate) growing_file: Option<Digest>,
    on_failure: OnFailure,
    segment: Option<Filling>,
    segment_raw_size: u64,
    turn: Option<HeavyTurn>,
    /// Files that were read to their end, and wait for the open segment's commit.
    waiting: Vec<(FileReport, Reading)>,
    waiting_records: usize,
    report: IngestReport,
}

impl<'a> Ingestion<'a> {
    pub(crate) fn new(
        backend: &'a dyn Backend,
        safeguards: Arc<Safeguards>,
        given: Given,
        on_failure: OnFailure,
    ) -> Self {
        Self {
            backend,
            safeguards,
            claim: backend.claim(),
            report: IngestReport::new(&given),
            given,
            marks: Marks::new(),
            lists_read_errors: false,
            growing_file: None,
            on_failure,
            segment: None,
            segment_raw_size: 0,
            turn: None,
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
        let mut write = Write::default();
        write.segment = self.segment.take().map(Filling::finish).transpose()?;
        write.marks = marks;

        let mut files = Vec::new();
        if with_records {
            self.waiting_records = 0;
            for (file, reading) in self.waiting.drain(..) {
                files.push((file, reading.records.len(), reading.further_files));
                write.records.extend(reading.records);
                write.runs.extend(reading.runs);
            }
        }
        let mut stored = self.backend.commit(write)?.into_iter();
        (self.segment_raw_size, self.turn) = (0, None);
        for (mut file, count, further_files) in files {
            file.jobs.extend(stored.by_ref().take(count));
            let notes = file.jobs.iter().flat_map(|job| job.notes.iter().map(|note| format!("job {} {note}", job.id)));
            file.warnings.extend(notes);
            self.report.add_file(file, further_files);
        }
        Ok(())
    }
}

impl Intake for Ingestion<'_> {
    fn safeguards(&self) -> Arc<Safeguards> {
        self.safeguards.clone()
    }

    fn given(&self) -> &Given {
        &self.given
    }
}

impl Sink for Ingestion<'_> {
    fn chunk(&mut self, digest: Digest, raw: &[u8]) -> std::result::Result<(), Abort> {
        if self.claim.has_chunk(digest)? {
            return Ok(());
        }
        if self.segment.as_ref().is_some_and(Filling::is_full) {
            self.commit(self.on_failure == OnFailure::KeepGoing, Marks::new())?;
        }
        self.segment_raw_size += raw.len() as u64;
        if self.segment_raw_size > HeavyTurn::LIGHT_RAW_SIZE {
            self.turn.get_or_insert_with(HeavyTurn::wait);
        }
        Ok(self.segment.get_or_insert_default().add_chunk(digest, raw)?)
    }

    fn read_error(&mut self, name: &str, error: std::io::Error) -> std::result::Result<(), Abort> {
        if self.lists_read_errors { self.file(name, Outcome::Failed(error.to_string())) } else { Err(error.into()) }
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> std::result::Result<(), Abort> {
        let Some((file, mut reading)) = self.report.receive(name, outcome, &self.given, &self.safeguards.secrets)
        else {
            return Ok(());
        };
        for record in reading.records.iter_mut().filter(|record| record.log.is_some() && record.content_key.is_some()) {
            record.content_key = self.growing_file.or(record.content_key);
        }
        self.waiting_records += reading.records.len();
        self.waiting.push((file, reading));
        if self.waiting_records >= MAX_WAITING_RECORDS && self.on_failure == OnFailure::KeepGoing {
            self.commit(true, Marks::new())?;
        }
        Ok(())
    }
}
