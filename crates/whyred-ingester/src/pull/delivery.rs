//! Carries a batch of fetched jobs and their checkpoints to a store. Such a delivery is encoded as one line of JSON,
//! followed by the log and the artifacts of each job.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};

use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;
use whyred_formats::{Format, Outcome, ParsedFile, Reader, Safeguards, Sink};
use whyred_model::{Digest, Facts, Record};
use whyred_store::Entries;

use super::artifacts::{Artifact, reports_in};
use super::error::{PullError, Result};
use super::tombstones;
use crate::file_ingester::store_error;
use crate::{FileIngester, IngestOptions, IngestReport, Ingester, MemoryIngester, OnFailure, StatusReporter};

/// The key prefix of all checkpoints of pulled sources.
pub(super) const KEY_PREFIX: &str = "pull/";
const GARBLED: &str = "a delivery was garbled";
const MEMORY_BYTES: usize = 8 << 20;
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// The destination of what a source has fetched: a store in this process, or a daemon.
pub trait DeliverySink {
    /// Returns the stored checkpoints whose keys start with `prefix`.
    fn checkpoints(&self, prefix: &str) -> Result<BTreeMap<String, String>>;

    /// Stores a delivery's jobs and checkpoints, by way of [`crate::Ingester::take_delivery`].
    fn deliver(&self, delivery: Box<dyn Read + Send>) -> Result<IngestReport>;

    /// Returns true if this process should go on running the source. See [`crate::Ingester::holds_lease`].
    fn holds_lease(&self, _reporter: &StatusReporter) -> bool {
        true
    }
}

/// A batch of fetched jobs and checkpoints that has not been stored yet.
pub(super) struct Delivery {
    manifest: Manifest,
    logs: SpooledTempFile,
}

/// The line of JSON that starts an encoded delivery.
#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    /// The record of each job, with the size of its log.
    jobs: Vec<(Record, u64)>,
    /// The name and the size of each artifact, by the position of its job.
    artifacts: BTreeMap<usize, Vec<(String, u64)>>,
    /// Facts that hold for all jobs of a run, including those that are stored already.
    runs: Vec<Facts>,
    #[serde(rename = "marks")]
    checkpoints: Entries,
}

impl Default for Delivery {
    fn default() -> Self {
        Self { manifest: Manifest::default(), logs: SpooledTempFile::new(MEMORY_BYTES) }
    }
}

impl Delivery {
    pub(super) fn add_job(&mut self, record: Record, log: Option<impl Read>) -> io::Result<()> {
        let size = log.map_or(Ok(0), |log| self.append(log))?;
        self.manifest.jobs.push((record, size));
        Ok(())
    }

    /// Adds the artifacts of the job that was added last.
    pub(super) fn add_artifacts(&mut self, artifacts: Vec<Artifact>) -> io::Result<()> {
        for Artifact { name, body } in artifacts {
            let size = self.append(body)?;
            self.manifest.artifacts.entry(self.manifest.jobs.len() - 1).or_default().push((name, size));
        }
        Ok(())
    }

    /// Writes bytes after those that the manifest lists, and returns their number.
    fn append(&mut self, mut content: impl Read) -> io::Result<u64> {
        self.logs.seek(io::SeekFrom::Start(self.log_bytes()))?;
        io::copy(&mut content, &mut self.logs)
    }

    pub(super) fn add_runs(&mut self, runs: impl IntoIterator<Item = Facts>) {
        self.manifest.runs.extend(runs);
    }

    pub(super) fn add_checkpoints(&mut self, checkpoints: impl IntoIterator<Item = (String, Option<String>)>) {
        self.manifest.checkpoints.extend(checkpoints);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.manifest.jobs.is_empty() && self.manifest.runs.is_empty() && self.manifest.checkpoints.is_empty()
    }

    pub(super) fn log_bytes(&self) -> u64 {
        let artifacts = self.manifest.artifacts.values().flatten().map(|(_, size)| size);
        self.manifest.jobs.iter().map(|(_, size)| size).chain(artifacts).sum()
    }

    /// Encodes the delivery for [`DeliverySink::deliver`].
    pub(super) fn into_reader(mut self) -> io::Result<Box<dyn Read + Send>> {
        let line = serde_json::to_string(&self.manifest)? + "\n";
        self.logs.rewind()?;
        Ok(Box::new(Cursor::new(line).chain(self.logs)))
    }
}

impl Manifest {
    /// Reads the line that starts an encoded delivery. Returns None if this version cannot decode it.
    fn read(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut line = Vec::new();
        input.take(MAX_MANIFEST_BYTES).read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice(&line).ok())
    }

    /// Reads the logs and the artifacts that follow the manifest into a sink, except those of the jobs that `are_deleted`.
    /// Returns the key of the tombstone for each record that the sink got.
    fn unpack(
        self,
        mut input: impl Read,
        are_deleted: impl IntoIterator<Item = bool>,
        sink: &mut impl Sink,
        safeguards: &Safeguards,
    ) -> whyred_store::Result<Vec<Option<String>>> {
        let Self { jobs, mut artifacts, runs, .. } = self;
        let mut tombstone_keys = Vec::new();
        if !runs.is_empty() {
            let mut parsed = ParsedFile::new(Format::GithubJson, Vec::new());
            parsed.runs = runs;
            sink.file("", Outcome::Read(parsed)).map_err(store_error)?;
        }
        for (position, ((Record { api, execution, .. }, size), is_deleted)) in
            jobs.into_iter().zip(are_deleted).enumerate()
        {
            let artifacts = artifacts.remove(&position).unwrap_or_default();
            if is_deleted {
                let bytes = artifacts.iter().fold(size, |sum, (_, size)| sum.saturating_add(*size));
                io::copy(&mut input.by_ref().take(bytes), &mut io::sink())?;
                continue;
            }
            let mut log = input.by_ref().take(size);
            let read = Reader::new(sink, safeguards).read_job_log(&mut log).map_err(store_error)?;
            io::copy(&mut log, &mut io::sink())?;
            let mut record = read.unwrap_or_default();
            record.listing.digest = Digest::of_value(&api);
            let mut files = vec![(String::new(), Outcome::Read(ParsedFile::new(Format::PlainLog, vec![record])))];
            for (name, size) in artifacts {
                let mut artifact = input.by_ref().take(size);
                files.extend(reports_in(&name, &mut artifact, safeguards).map_err(store_error)?);
                io::copy(&mut artifact, &mut io::sink())?;
            }
            for (name, mut outcome) in files {
                if let Outcome::Read(parsed) = &mut outcome {
                    for record in &mut parsed.records {
                        (record.api, record.execution) = (api.clone(), execution);
                        // Two jobs can write the very same report.
                        if record.tests.is_some() {
                            record.listing.digest = Digest::of_value(&(record.listing.digest, &api.provider_job_id));
                        }
                        tombstone_keys.push(tombstones::key(record));
                    }
                }
                sink.file(&name, outcome).map_err(store_error)?;
            }
        }
        Ok(tombstone_keys)
    }
}

impl MemoryIngester {
    /// Reads the jobs of a delivery that this process has encoded.
    pub fn take_delivery(&mut self, delivery: impl Read) -> whyred_store::Result<()> {
        let mut input = BufReader::new(delivery);
        let manifest = Manifest::read(&mut input)?.ok_or_else(|| io::Error::other(GARBLED))?;
        let safeguards = self.safeguards();
        manifest.unpack(input, std::iter::repeat(false), self, &safeguards).map(drop)
    }
}

impl Ingester {
    /// Stores an encoded delivery, except for jobs that were deleted. Returns None if this version cannot decode it.
    pub fn take_delivery(&self, delivery: impl Read) -> whyred_store::Result<Option<IngestReport>> {
        let mut input = BufReader::new(delivery);
        let Some(mut manifest) = Manifest::read(&mut input)? else { return Ok(None) };
        let no_deletion = self.deletion_lock.read();
        let are_deleted = self.are_deleted(manifest.jobs.iter().map(|(record, _)| record))?;
        let mut ingestion = self.begin(IngestOptions::default(), OnFailure::KeepGoing);
        let checkpoints = std::mem::take(&mut manifest.checkpoints);
        let tombstone_keys = manifest.unpack(input, are_deleted, &mut ingestion, &self.safeguards)?;
        ingestion.entries = checkpoints;
        let report = ingestion.finish()?;
        drop(no_deletion);
        self.delete_again(tombstone_keys.into_iter().zip(report.files.iter().flat_map(|file| &file.jobs)))?;
        Ok(Some(report))
    }

    /// Returns the checkpoints of pulled sources whose keys start with `prefix`. It exposes no other entries.
    pub fn pull_checkpoints(&self, prefix: &str) -> whyred_store::Result<BTreeMap<String, String>> {
        Ok(if prefix.starts_with(KEY_PREFIX) { self.store.catalogue().entries(prefix)? } else { BTreeMap::new() })
    }
}

impl DeliverySink for Ingester {
    fn checkpoints(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        Ok(self.pull_checkpoints(prefix)?)
    }

    fn holds_lease(&self, reporter: &StatusReporter) -> bool {
        Ingester::holds_lease(self, reporter)
    }

    fn deliver(&self, delivery: Box<dyn Read + Send>) -> Result<IngestReport> {
        self.take_delivery(delivery)?.ok_or_else(|| PullError::Fatal(GARBLED.to_owned()))
    }
}
