//! Reads files into jobs for explaining them without a store. Their text is held in memory, or in a temporary file if it is large.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::SpooledTempFile;
use whyred_formats::{Abort, Format, IS_EMPTY, Outcome, Reading, Safeguards, Sink};
use whyred_model::{Digest, Facts, Job, Log, Record, cluster, line, log_contains};
use whyred_triage::LogText;

use crate::{Given, IngestReport, Intake};

/// With more text than this, all of it goes to a temporary file.
const MAX_BYTES_IN_MEMORY: usize = 64 << 20;

pub struct Gathering {
    given: Given,
    safeguards: Arc<Safeguards>,
    runs: Vec<Facts>,
    text: Text,
    chunks: HashMap<Digest, Chunk>,
    records: Vec<Record>,
    report: IngestReport,
}

/// All chunks, one after another.
type Text = Arc<Mutex<SpooledTempFile>>;

pub struct HeldLog {
    text: Text,
    chunks: Vec<Chunk>,
}

#[derive(Clone, Copy)]
struct Chunk {
    offset: u64,
    size: usize,
    lines: u64,
}

impl Gathering {
    pub fn new(given: Given, safeguards: Safeguards) -> Self {
        Self {
            report: IngestReport::new(&given),
            given,
            text: Arc::new(Mutex::new(tempfile::spooled_tempfile_in(MAX_BYTES_IN_MEMORY, &safeguards.scratch))),
            safeguards: Arc::new(safeguards),
            runs: Vec::new(),
            chunks: HashMap::new(),
            records: Vec::new(),
        }
    }

    /// The jobs as a store would have merged them. The report lists the files, but not their jobs.
    pub fn finish(mut self) -> io::Result<(Vec<(Job, HeldLog)>, IngestReport)> {
        let mut seen = HashSet::new();
        self.records.retain(|record| seen.insert(record.digest()));
        let records: Vec<&Record> = self.records.iter().collect();
        let held = |log: &Option<Log>| {
            let chunks = log.iter().flat_map(|log| &log.chunks).map(|digest| self.chunks[digest]).collect();
            HeldLog { text: self.text.clone(), chunks }
        };
        let contains = |whole: usize, part: usize| {
            log_contains(held(&records[whole].log).raw_chunks(), held(&records[part].log).raw_chunks())
        };
        let groups = cluster(&records, contains)?;
        let mut taken_ids = HashSet::new();
        let job = |mut members: Vec<usize>| {
            members.sort_unstable();
            let members: Vec<&Record> = members.into_iter().map(|index| records[index]).collect();
            let id = members[0].proposed_ids().find(|&id| taken_ids.insert(id))?;
            let job = Job::merge(id, Vec::new(), &members).with_runs(&members, &self.runs);
            let log = held(&job.log);
            Some((job, log))
        };
        Ok((groups.into_iter().filter_map(job).collect(), self.report))
    }
}

impl Intake for Gathering {
    fn safeguards(&self) -> Arc<Safeguards> {
        self.safeguards.clone()
    }

    fn given(&self) -> &Given {
        &self.given
    }
}

impl Sink for Gathering {
    fn chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<(), Abort> {
        if !self.chunks.contains_key(&digest) {
            let mut text = self.text.lock();
            let offset = text.stream_position()?;
            text.write_all(raw)?;
            self.chunks.insert(digest, Chunk { offset, size: raw.len(), lines: line::split(raw).count() as u64 });
        }
        Ok(())
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> Result<(), Abort> {
        // An empty log is worth no place in a store, but that it is empty is an answer.
        let outcome = match outcome {
            Outcome::Failed(reason) if reason == IS_EMPTY => {
                let mut record = Record::default();
                record.log = Some(Log::default());
                Outcome::Read(Reading::new(Format::PlainLog, vec![record]))
            }
            other => other,
        };
        if let Some((file, reading)) = self.report.receive(name, outcome, &self.given, &self.safeguards.secrets) {
            self.report.add_file(file, reading.further_files);
            self.records.extend(reading.records);
            self.runs.extend(reading.runs);
        }
        Ok(())
    }
}

impl HeldLog {
    fn read(&self, chunk: &Chunk) -> io::Result<Vec<u8>> {
        let (mut text, mut raw) = (self.text.lock(), vec![0; chunk.size]);
        text.seek(SeekFrom::Start(chunk.offset))?;
        text.read_exact(&mut raw).map(|()| raw)
    }

    fn raw_chunks(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        self.chunks.iter().map(|chunk| self.read(chunk))
    }
}

impl LogText for HeldLog {
    type Error = io::Error;

    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> io::Result<()> {
        let mut first = 1;
        for chunk in &self.chunks {
            if first + chunk.lines > *lines.start() && first <= *lines.end() && !lines.is_empty() {
                let raw = self.read(chunk)?;
                let numbered = (first..=*lines.end()).zip(line::split(&raw));
                numbered
                    .filter(|(number, _)| number >= lines.start())
                    .for_each(|(number, raw)| each(number, &line::clean(raw)));
            }
            first += chunk.lines;
        }
        Ok(())
    }
}
