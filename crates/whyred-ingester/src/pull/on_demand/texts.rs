//! Downloads the logs and the annotations of jobs, and keeps them for the rest of a fetch.

use std::collections::HashMap;
use std::io::{self, Read, Seek, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::SignedDuration;
use parking_lot::Mutex;
use tempfile::SpooledTempFile;
use whyred_formats::{Outcome, Reader, Sink, SinkError};
use whyred_model::line::Lines;
use whyred_model::{Annotation, Conclusion, Digest, Record};

use super::finder::RunFinder;
use super::parallel;
use super::runs::Fetcher;
use crate::pull::delivery::Delivery;
use crate::pull::error::{PullError, Result};
use crate::pull::forge::{FetchedLog, ListedJob};
use crate::pull::reply::Body;

/// A larger log is kept in a temporary file.
const MAX_LOG_IN_MEMORY: usize = 2 << 20;
/// A log can be missing for this long after its job's end. It is then asked for again after each of the pauses.
const UPLOAD_DELAY: SignedDuration = SignedDuration::from_mins(1);
const UPLOAD_PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];

/// The logs and the annotations that have been asked for, by the ids of their jobs.
#[derive(Default)]
pub(super) struct Texts {
    logs: Mutex<HashMap<u64, std::result::Result<SpooledTempFile, NoLog>>>,
    annotations: Mutex<HashMap<u64, Vec<Annotation>>>,
    are_annotations_refused: AtomicBool,
}

/// Why the CI system has no log for a job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NoLog {
    Expired,
    /// The log was deleted, or never uploaded.
    Missing,
}

/// One of the texts of a job.
#[derive(Clone, Copy)]
enum Text {
    Log,
    Annotations,
}

/// Collects the lines of a log once their secrets are masked.
struct MaskedLog(SpooledTempFile);

impl Texts {
    pub(super) fn logs_read(&self) -> usize {
        self.logs.lock().values().filter(|log| log.is_ok()).count()
    }

    /// Returns true if the job has a log that has not been asked for.
    pub(super) fn is_unread(&self, job: &ListedJob) -> bool {
        job.may_be_read() && !self.logs.lock().contains_key(&job.id)
    }

    /// Returns why a log is missing, if it has been asked for in vain.
    pub(super) fn why_no_log(&self, job: &ListedJob) -> Option<NoLog> {
        self.logs.lock().get(&job.id)?.as_ref().err().copied()
    }

    pub(super) fn lacks_annotations(&self, job: &ListedJob) -> bool {
        job.may_be_read() && !self.annotations.lock().contains_key(&job.id)
    }

    /// Returns true if the token may not read annotations, so that a timeout looks like any cancellation.
    pub(super) fn are_annotations_refused(&self) -> bool {
        self.are_annotations_refused.load(Ordering::Relaxed)
    }

    /// Returns the job's record with the annotations that have been fetched.
    pub(super) fn annotated(&self, job: &ListedJob) -> Record {
        let mut record = job.record.clone();
        if let Some(annotations) = self.annotations.lock().get(&job.id).filter(|fetched| !fetched.is_empty()) {
            record.api.annotations.clone_from(annotations);
        }
        record
    }

    /// Adds a job to a delivery, with whatever has been fetched of it.
    pub(super) fn add_to(&self, delivery: &mut Delivery, job: &ListedJob) -> io::Result<()> {
        let record = self.annotated(job);
        let mut logs = self.logs.lock();
        let log = logs.get_mut(&job.id).and_then(|log| log.as_mut().ok());
        delivery.add_job(record, log.map(|log| log.rewind().map(|()| log)).transpose()?)
    }

    fn keep_annotations(&self, job: ListedJob) {
        let mut annotations = self.annotations.lock();
        let known = annotations.entry(job.id).or_default();
        if known.is_empty() {
            *known = job.record.api.annotations;
        }
    }
}

impl<F: RunFinder> Fetcher<'_, F> {
    /// Fetches the logs that these jobs still lack, and the annotations of those that did not pass.
    pub(super) fn read(&self, jobs: &[&ListedJob]) -> Result<()> {
        let logs = jobs.iter().filter(|job| self.texts.is_unread(job)).map(|&job| (job, Text::Log));
        let unannotated = jobs.iter().filter(|job| self.texts.lacks_annotations(job));
        let troubled = unannotated.filter(|job| job.record.api.conclusion != Some(Conclusion::Success));
        self.fetch_texts(logs.chain(troubled.map(|&job| (job, Text::Annotations))).collect())
    }

    /// Fetches the annotations that these jobs still lack.
    pub(super) fn annotate(&self, jobs: &[&ListedJob]) -> Result<()> {
        let unannotated = jobs.iter().filter(|job| self.texts.lacks_annotations(job));
        self.fetch_texts(unannotated.map(|&job| (job, Text::Annotations)).collect())
    }

    fn fetch_texts(&self, mut wanted: Vec<(&ListedJob, Text)>) -> Result<()> {
        wanted.sort_by_key(|&(job, text)| (text as u8, job.id));
        wanted.dedup_by_key(|&mut (job, text)| (text as u8, job.id));
        let fetch = |&(job, text): &(&ListedJob, Text)| {
            let (mut forge, mut job) = (self.forge.fork(false), job.clone());
            match text {
                Text::Annotations => {
                    if !forge.annotate(&self.repo, &mut job)? {
                        self.texts.are_annotations_refused.store(true, Ordering::Relaxed);
                    }
                    self.texts.keep_annotations(job);
                }
                Text::Log => {
                    let log = self.log(&mut forge, &mut job)?;
                    self.texts.logs.lock().insert(job.id, log);
                    // GitLab's reason for a failure becomes an annotation where the log is missing.
                    if !job.record.api.annotations.is_empty() {
                        self.texts.keep_annotations(job);
                    }
                    self.show_progress();
                }
            }
            Ok(())
        };
        parallel::map(&wanted, fetch).map(drop)
    }

    /// Returns a job's masked log, from the cache or else from the CI system.
    fn log(&self, forge: &mut F, job: &mut ListedJob) -> Result<std::result::Result<SpooledTempFile, NoLog>> {
        let key = Digest::of_value(&(forge.api().source.base.as_str(), self.repo.to_lowercase(), job.id));
        let cache = self.options.cache.as_ref();
        if let Some(cached) = cache.and_then(|cache| cache.get(key))
            && let Ok(log) = self.masked(cached, job)
        {
            return Ok(Ok(log));
        }
        let body = match self.download(forge, job)? {
            Ok(body) => body,
            Err(why) => return Ok(Err(why)),
        };
        let mut log = self.masked(body, job)?;
        if let Some(cache) = cache {
            cache.put(key, &mut log);
        }
        Ok(Ok(log))
    }

    fn download(&self, forge: &mut F, job: &mut ListedJob) -> Result<std::result::Result<Body, NoLog>> {
        let has_just_ended = job.has_started && job.has_ended_within(UPLOAD_DELAY, forge.api().now());
        let mut pauses = UPLOAD_PAUSES.into_iter().filter(|_| has_just_ended);
        loop {
            match (forge.log(&self.repo, job)?, pauses.next()) {
                (FetchedLog::Found(body), _) => return Ok(Ok(body)),
                (FetchedLog::Gone, _) => return Ok(Err(NoLog::Expired)),
                (FetchedLog::Missing, None) => return Ok(Err(NoLog::Missing)),
                (FetchedLog::Missing, Some(pause)) => forge.api().source.clock.sleep(pause),
            }
        }
    }

    fn masked(&self, log: impl Read, job: &ListedJob) -> Result<SpooledTempFile> {
        let safeguards = self.options.safeguards;
        let mut masked = MaskedLog(tempfile::spooled_tempfile_in(MAX_LOG_IN_MEMORY, &safeguards.scratch));
        let name = job.record.api.name.as_deref().unwrap_or_default();
        let read = Reader::new(&mut masked, safeguards).read_job_log(log);
        read.map_err(|why| PullError::Unusable(format!("the log of `{name}` cannot be read: {why}")))?;
        Ok(masked.0)
    }
}

impl Sink for MaskedLog {
    fn chunk(&mut self, _: Digest, Lines { raw, .. }: Lines<'_>) -> std::result::Result<(), SinkError> {
        Ok(self.0.write_all(raw)?)
    }

    /// The reader of a job's log reports a file only if it has failed.
    fn file(&mut self, _: &str, outcome: Outcome) -> std::result::Result<(), SinkError> {
        match outcome {
            Outcome::Failed(why) | Outcome::Skipped(why) => Err(why.into()),
            Outcome::Read(_) => Ok(()),
        }
    }
}
