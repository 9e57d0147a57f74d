//! Gives the records of one file their [`Listing`], which identifies a record when nothing else does.

use std::collections::BTreeMap;

use crate::{Digest, Facts, Listing, Record};

impl Record {
    /// Completes the records of one file: sets their user-given facts, listings, content keys and `has_namesake`.
    pub fn assign_listings(records: &mut [Self], given: &Facts) {
        let mut name_counts = BTreeMap::new();
        for record in records.iter_mut() {
            record.given = given.clone();
            *name_counts.entry(record.best(|facts| &facts.name).cloned()).or_insert(0) += 1;
        }
        let content: Vec<Digest> = records.iter().map(Self::content_digest).collect();
        let digest = Digest::of_value(&(given, &content));
        let content_key = content_key(given, &content);
        let size = records.len() as u32;
        for (position, record) in (0..).zip(records) {
            record.listing = Listing { digest, position, size };
            record.has_namesake = name_counts[&record.best(|facts| &facts.name).cloned()] > 1;
            record.content_key = record.has_only_its_listing().then_some(content_key);
        }
    }

    /// Adds the content key that storage format 1 lacked to a log that was alone in its file. Returns true if the
    /// record changed.
    pub fn restore_content_key(&mut self) -> bool {
        let is_lone_log = self.log.is_some() && self.listing.size == 1 && self.stream.is_none();
        if !is_lone_log || self.content_key.is_some() || !self.has_only_its_listing() {
            return false;
        }
        let unlisted = Self { listing: Listing::default(), ..self.clone() };
        self.content_key = Some(content_key(&self.given, &[unlisted.content_digest()]));
        true
    }

    /// Hashes the record's part of its file. The hash leaves out facts that a later version of a reader may extract.
    fn content_digest(&self) -> Digest {
        // For a report or an API reply, the reader has already put the hash in the listing.
        if self.listing.digest != Digest::default() {
            return self.listing.digest;
        }
        let Facts { provider_job_id, name, run, title, created, annotations, .. } = &self.stated;
        if let Some(log) = &self.log {
            return Digest::of_value(&(&log.chunks, name.as_ref().filter(|_| !log.verbatim)));
        }
        let messages: Vec<&String> = annotations.iter().map(|annotation| &annotation.message).collect();
        Digest::of_value(&(provider_job_id, name, run, title, created, messages))
    }
}

/// Hashes a file's content together with those user-given values that identify a job.
fn content_key(given: &Facts, content: &[Digest]) -> Digest {
    let Facts { repo, workflow, run, attempt, name, axes, sha, pr, url, created, runner_names, labels, .. } = given;
    // Without a run, only these can tell two builds apart that printed the same text.
    let build = run.is_none().then_some((sha, pr, url, created, runner_names, labels));
    Digest::of_value(&("content", repo, workflow, run, attempt, name, BTreeMap::from_iter(axes), build, content))
}
