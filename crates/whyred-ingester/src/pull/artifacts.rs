//! Chooses the artifacts that may hold test reports, and reads the reports in them.

use std::io::Read;

use regex::Regex;
use reqwest::Url;
use whyred_formats::{Outcome, Reader, Safeguards, Sink, SinkError};
use whyred_model::Digest;
use whyred_model::line::Lines;

use super::api::Api;
use super::error::{PullError, Result};
use super::reply::Body;

/// The patterns for the names of the artifacts to fetch, and the size of the largest one to fetch.
#[derive(Clone)]
pub struct ArtifactFilter {
    names: Regex,
    pub(super) max_size: u64,
}

/// A downloaded artifact.
pub(super) struct Artifact {
    pub(super) name: String,
    pub(super) body: Body,
}

/// Collects the test reports of an artifact, and the files that were refused.
#[derive(Default)]
struct ReportSink(Vec<(String, Outcome)>);

impl ArtifactFilter {
    /// Builds the filter for names in which `*` stands for any text. Returns None if there is no pattern.
    pub fn new(patterns: &[String], max_size: u64) -> std::result::Result<Option<Self>, regex::Error> {
        let translated = |pattern: &String| Vec::from_iter(pattern.trim().split('*').map(regex::escape)).join(".*");
        let names =
            Regex::new(&format!("(?i)^({})(\\.zip)?$", Vec::from_iter(patterns.iter().map(translated)).join("|")))?;
        Ok((!patterns.is_empty()).then_some(Self { names, max_size }))
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.names.is_match(name)
    }

    /// Downloads an artifact of this size. Returns None, after a warning if need be, if no later try can get it either.
    pub(super) fn download(&self, api: &mut Api, url: &Url, name: &str, size: u64) -> Result<Option<Artifact>> {
        if size > self.max_size {
            api.warn(&format!("the artifact {name} is larger than ingest.max_report_size, so it is left out"));
            return Ok(None);
        }
        let reply = api.get(url, None)?;
        if [404, 410].contains(&reply.status.as_u16()) {
            return Ok(None);
        }
        match reply.into_body(url) {
            Err(error @ PullError::Forbidden(_)) => {
                api.warn(&error);
                Ok(None)
            }
            body => Ok(body?.map(|body| Artifact { name: name.to_owned(), body })),
        }
    }
}

/// Returns the outcome of each test report in an artifact, with its name. Other files are passed over.
pub(super) fn reports_in(
    name: &str,
    artifact: impl Read,
    safeguards: &Safeguards,
) -> std::result::Result<Vec<(String, Outcome)>, SinkError> {
    let mut sink = ReportSink::default();
    Reader::new(&mut sink, safeguards).read_file(name, artifact)?;
    Ok(sink.0)
}

impl Sink for ReportSink {
    fn chunk(&mut self, _: Digest, _: Lines<'_>) -> std::result::Result<(), SinkError> {
        Ok(())
    }

    fn file(&mut self, name: &str, outcome: Outcome) -> std::result::Result<(), SinkError> {
        let is_wanted = match &outcome {
            Outcome::Read(parsed) => parsed.format.is_test_report(),
            Outcome::Failed(_) => !name.ends_with(".log") && !name.ends_with(".txt"),
            Outcome::Skipped(_) => false,
        };
        self.0.extend(is_wanted.then(|| (name.to_owned(), outcome)));
        Ok(())
    }

    fn read_error(&mut self, _: &str, error: std::io::Error) -> std::result::Result<(), SinkError> {
        Err(error.into())
    }
}
