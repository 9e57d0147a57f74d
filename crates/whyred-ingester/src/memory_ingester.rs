//! Reads files into jobs, so that they can be explained without a store. The text is held in memory, or in a temporary
//! file if it is large.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::SpooledTempFile;
use whyred_formats::{Format, Outcome, ParsedFile, Safeguards, Sink, SinkError};
use whyred_model::line::Lines;
use whyred_model::{Digest, Facts, Job, Log, Record, cluster, line, log_contains};
use whyred_triage::LogText;

use crate::{FileIngester, IngestOptions, IngestReport};

/// With more text than this, all of it goes to a temporary file.
const MAX_BYTES_IN_MEMORY: usize = 64 << 20;

/// An ingester that keeps the jobs and their logs itself, instead of writing them to a store.
pub struct MemoryIngester {
    options: IngestOptions,
    safeguards: Arc<Safeguards>,
    runs: Vec<Facts>,
    text: Text,
    chunks: HashMap<Digest, Chunk>,
    records: Vec<Record>,
    report: IngestReport,
}

/// The bytes of all chunks, one after another.
type Text = Arc<Mutex<SpooledTempFile>>;

/// The log of one job that a [`MemoryIngester`] has read.
pub struct BufferedLog {
    text: Text,
    chunks: Vec<Chunk>,
}

/// The position and the size of one chunk in the [`Text`].
#[derive(Clone, Copy)]
struct Chunk {
    offset: u64,
    size: usize,
    lines: u64,
}

impl MemoryIngester {
    pub fn new(options: IngestOptions, safeguards: Safeguards) -> Self {
        Self {
            report: IngestReport::new(&options),
            options,
            text: Arc::new(Mutex::new(tempfile::spooled_tempfile_in(MAX_BYTES_IN_MEMORY, &safeguards.scratch))),
            safeguards: Arc::new(safeguards),
            runs: Vec::new(),
            chunks: HashMap::new(),
            records: Vec::new(),
        }
    }

    /// Returns the jobs, merged as a store would merge them, and a report that lists the files but not their jobs.
    pub fn finish(mut self) -> io::Result<(Vec<(Job, BufferedLog)>, IngestReport)> {
        let mut seen = HashSet::new();
        self.records.retain(|record| seen.insert(record.digest()));
        let records: Vec<&Record> = self.records.iter().collect();
        let buffered_log = |log: &Option<Log>| {
            let chunks = log.iter().flat_map(|log| &log.chunks).map(|digest| self.chunks[digest]).collect();
            BufferedLog { text: self.text.clone(), chunks }
        };
        let contains = |whole: usize, part: usize| {
            log_contains(buffered_log(&records[whole].log).raw_chunks(), buffered_log(&records[part].log).raw_chunks())
        };
        let groups = cluster(&records, contains)?;
        let mut taken_ids = HashSet::new();
        let job = |mut members: Vec<usize>| {
            members.sort_unstable();
            let members: Vec<&Record> = members.into_iter().map(|index| records[index]).collect();
            let id = members[0].proposed_ids().find(|&id| taken_ids.insert(id))?;
            let job = Job::merge(id, Vec::new(), &members).with_runs(&members, &self.runs);
            let log = buffered_log(&job.log);
            Some((job, log))
        };
        Ok((groups.into_iter().filter_map(job).collect(), self.report))
    }
}

impl FileIngester for MemoryIngester {
    fn safeguards(&self) -> Arc<Safeguards> {
        self.safeguards.clone()
    }

    fn options(&self) -> &IngestOptions {
        &self.options
    }
}

impl Sink for MemoryIngester {
    fn chunk(&mut self, digest: Digest, Lines { raw, .. }: Lines<'_>) -> Result<(), SinkError> {
        if !self.chunks.contains_key(&digest) {
            let mut text = self.text.lock();
            let offset = text.stream_position()?;
            text.write_all(raw)?;
            self.chunks.insert(digest, Chunk { offset, size: raw.len(), lines: line::split(raw).count() as u64 });
        }
        Ok(())
    }

    /// Keeps an empty file as a job. A store would skip it, but an explanation should say that the log is empty.
    fn empty_file(&mut self, name: &str) -> Result<(), SinkError> {
        let record = Record { log: Some(Log::default()), ..Record::default() };
        self.file(name, Outcome::Read(ParsedFile::new(Format::PlainLog, vec![record])))
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> Result<(), SinkError> {
        if let Some((file, parsed)) = self.report.receive(name, outcome, &self.options, &self.safeguards.secrets) {
            self.report.add_file(file, parsed.further_files);
            self.records.extend(parsed.records);
            self.runs.extend(parsed.runs);
        }
        Ok(())
    }
}

impl BufferedLog {
    fn read(&self, chunk: &Chunk) -> io::Result<Vec<u8>> {
        let mut text = self.text.lock();
        let mut raw = vec![0; chunk.size];
        text.seek(SeekFrom::Start(chunk.offset))?;
        text.read_exact(&mut raw)?;
        Ok(raw)
    }

    fn raw_chunks(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        self.chunks.iter().map(|chunk| self.read(chunk))
    }
}

impl LogText for BufferedLog {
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
