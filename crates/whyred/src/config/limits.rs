//! The settings that bound a query and a file, and the secrets to mask.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use whyred_formats::{ReadLimits, Safeguards, Secrets};
use whyred_query::QueryLimits;
use whyred_server::Limits;

use super::{Settings, duration, positive, size};

/// A segment could not hold a longer line, nor the stack a deeper archive.
const HIGHEST_LINE_SIZE: ByteSize = ByteSize::mib(256);
const HIGHEST_ARCHIVE_DEPTH: usize = 64;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SearchSettings {
    #[serde(deserialize_with = "duration")]
    timeout: Duration,
    #[serde(deserialize_with = "size")]
    pub(crate) cache_size: ByteSize,
    #[serde(deserialize_with = "size")]
    max_query_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    max_terms: usize,
    #[serde(deserialize_with = "positive")]
    max_query_depth: usize,
    #[serde(deserialize_with = "size")]
    max_regex_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    max_groups: usize,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct IngestSettings {
    #[serde(deserialize_with = "size")]
    max_body_size: ByteSize,
    #[serde(deserialize_with = "size")]
    max_batch_size: ByteSize,
    #[serde(deserialize_with = "duration")]
    stream_idle_time: Duration,
    #[serde(deserialize_with = "size")]
    max_unpacked_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    max_archive_depth: usize,
    #[serde(deserialize_with = "size")]
    max_line_size: ByteSize,
    #[serde(deserialize_with = "size")]
    max_live_line_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    max_live_logs: usize,
    #[serde(deserialize_with = "size")]
    max_report_size: ByteSize,
    #[serde(deserialize_with = "positive")]
    max_xml_depth: usize,
    #[serde(deserialize_with = "positive")]
    pub(super) max_yaml_aliases: usize,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SecretSettings {
    patterns: Vec<String>,
}

impl Default for SearchSettings {
    fn default() -> Self {
        let limits = Limits::default();
        Self {
            timeout: limits.search_timeout,
            cache_size: ByteSize::mib(24),
            max_query_size: ByteSize(limits.max_query_size),
            max_terms: limits.max_terms,
            max_query_depth: limits.query.depth,
            max_regex_size: ByteSize(limits.query.regex_size),
            max_groups: limits.max_groups,
        }
    }
}

impl Default for IngestSettings {
    fn default() -> Self {
        let (limits, read) = (Limits::default(), ReadLimits::default());
        Self {
            max_body_size: ByteSize(limits.max_body_size),
            max_batch_size: ByteSize(limits.max_batch_size),
            stream_idle_time: limits.stream_idle_time,
            max_unpacked_size: ByteSize(read.max_unpacked_size),
            max_archive_depth: read.max_archive_depth,
            max_line_size: ByteSize(read.max_line_size),
            max_live_line_size: ByteSize(read.max_live_line_size),
            max_live_logs: read.max_live_logs,
            max_report_size: ByteSize(read.max_report_size),
            max_xml_depth: read.max_xml_depth,
            max_yaml_aliases: read.max_yaml_aliases,
        }
    }
}

impl Settings {
    pub(super) fn limits(&self) -> Result<Limits> {
        let (search, highest) = (&self.search, QueryLimits::HIGHEST);
        let mut query = QueryLimits::default();
        query.depth = search.max_query_depth;
        query.regex_size = search.max_regex_size.as_u64();

        ensure!(query.depth <= highest.depth, "search.max_query_depth can be at most {}", highest.depth);
        ensure!(
            query.regex_size <= highest.regex_size,
            "search.max_regex_size can be at most {}",
            ByteSize(highest.regex_size)
        );
        let mut limits = Limits::default();
        limits.search_timeout = search.timeout;
        limits.max_query_size = search.max_query_size.as_u64();
        limits.max_terms = search.max_terms;
        limits.max_groups = search.max_groups;
        limits.query = query;
        limits.max_body_size = self.ingest.max_body_size.as_u64();
        limits.max_batch_size = self.ingest.max_batch_size.as_u64();
        limits.stream_idle_time = self.ingest.stream_idle_time;
        Ok(limits)
    }

    /// `scratch` is a folder for unnamed temporary files.
    pub(crate) fn safeguards(&self, scratch: PathBuf) -> Result<Safeguards> {
        let ingest = &self.ingest;
        let longest = ingest.max_line_size.max(ingest.max_live_line_size);
        ensure!(
            longest <= HIGHEST_LINE_SIZE,
            "ingest.max_line_size and max_live_line_size can be at most {HIGHEST_LINE_SIZE}"
        );
        ensure!(
            ingest.max_archive_depth <= HIGHEST_ARCHIVE_DEPTH,
            "ingest.max_archive_depth can be at most {HIGHEST_ARCHIVE_DEPTH}"
        );
        let mut limits = ReadLimits::default();
        limits.max_unpacked_size = ingest.max_unpacked_size.as_u64();
        limits.max_archive_depth = ingest.max_archive_depth;
        limits.max_line_size = ingest.max_line_size.as_u64();
        limits.max_live_line_size = ingest.max_live_line_size.as_u64();
        limits.max_live_logs = ingest.max_live_logs;
        limits.max_report_size = ingest.max_report_size.as_u64();
        limits.max_xml_depth = ingest.max_xml_depth;
        limits.max_yaml_aliases = ingest.max_yaml_aliases;

        let secrets = Secrets::new(&self.secrets.patterns).map_err(|why| anyhow!("secrets.patterns: {why}"))?;
        let mut safeguards = Safeguards::default();
        safeguards.scratch = scratch;
        safeguards.limits = limits;
        safeguards.secrets = secrets;
        Ok(safeguards)
    }
}
