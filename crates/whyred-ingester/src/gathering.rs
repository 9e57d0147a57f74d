//! Reads files into jobs that are held in memory, for explaining them without a store.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;

use whyred_formats::{Abort, Format, IS_EMPTY, Outcome, Reading, Safeguards, Sink};
use whyred_model::{Digest, Facts, Job, Log, Record, cluster, line};
use whyred_triage::LogText;

use crate::{Given, IngestReport, Intake};

pub struct Gathering {
    given: Given,
    safeguards: Arc<Safeguards>,
    runs: Vec<Facts>,
    chunks: HashMap<Digest, Arc<Chunk>>,
    records: Vec<Record>,
    report: IngestReport,
}

pub struct HeldLog(Vec<Arc<Chunk>>);

struct Chunk {
    raw: Vec<u8>,
    lines: u64,
}

impl Gathering {
    pub fn new(given: Given, safeguards: Safeguards) -> Self {
        Self {
            report: IngestReport::new(&given),
            given,
            safeguards: Arc::new(safeguards),
            runs: Vec::new(),
            chunks: HashMap::new(),
            records: Vec::new(),
        }
    }

    /// The jobs as a store would have merged them. The report lists the files, but not their jobs.
    pub fn finish(mut self) -> (Vec<(Job, HeldLog)>, IngestReport) {
        let mut seen = HashSet::new();
        self.records.retain(|record| seen.insert(record.digest()));
        let records: Vec<&Record> = self.records.iter().collect();
        let mut taken_ids = HashSet::new();
        let job = |mut members: Vec<usize>| {
            members.sort_unstable();
            let members: Vec<&Record> = members.into_iter().map(|index| records[index]).collect();
            let id = members[0].proposed_ids().find(|&id| taken_ids.insert(id))?;
            let job = Job::merge(id, Vec::new(), &members).with_runs(&members, &self.runs);
            let chunks = job.log.iter().flat_map(|log| &log.chunks).map(|digest| self.chunks[digest].clone()).collect();
            Some((job, HeldLog(chunks)))
        };
        (cluster(&records).into_iter().filter_map(job).collect(), self.report)
    }
}

impl Intake for Gathering {
    fn safeguards(&self) -> Arc<Safeguards> {
        self.safeguards.clone()
    }
}

impl Sink for Gathering {
    fn chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<(), Abort> {
        let chunk = || Arc::new(Chunk { raw: raw.to_vec(), lines: line::split(raw).count() as u64 });
        self.chunks.entry(digest).or_insert_with(chunk);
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
            self.report.files.push(file);
            self.records.extend(reading.records);
            self.runs.extend(reading.runs);
        }
        Ok(())
    }
}

impl LogText for HeldLog {
    type Error = Infallible;

    fn visit(&self, lines: RangeInclusive<u64>, each: &mut dyn FnMut(u64, &str)) -> Result<(), Infallible> {
        let mut first = 1;
        for chunk in &self.0 {
            if first + chunk.lines > *lines.start() && !lines.is_empty() {
                let numbered = (first..=*lines.end()).zip(line::split(&chunk.raw));
                numbered
                    .filter(|(number, _)| number >= lines.start())
                    .for_each(|(number, raw)| each(number, &line::clean(raw)));
            }
            first += chunk.lines;
        }
        Ok(())
    }
}
