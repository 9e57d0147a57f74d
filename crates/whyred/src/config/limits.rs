//! Checks the settings that bound a query and a file, and the patterns of secrets to mask.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use whyred_formats::{ReadLimits, Safeguards, Secrets};
use whyred_query::QueryLimits;
use whyred_service::Limits;
use whyred_store::PipelineLimits;

use super::settings::Settings;

/// A segment could not hold a longer line, nor the stack a deeper archive.
const HIGHEST_LINE_SIZE: ByteSize = ByteSize::mib(256);
const HIGHEST_ARCHIVE_DEPTH: usize = 64;

impl Settings {
    pub(super) fn limits(&self) -> Result<Limits> {
        let search = &self.search;
        let highest = QueryLimits::HIGHEST;
        let query = QueryLimits { depth: search.max_query_depth, regex_size: search.max_regex_size.as_u64() };

        ensure!(query.depth <= highest.depth, "search.max_query_depth can be at most {}", highest.depth);
        ensure!(
            query.regex_size <= highest.regex_size,
            "search.max_regex_size can be at most {}",
            ByteSize(highest.regex_size)
        );
        Ok(Limits {
            search_timeout: search.timeout,
            max_query_size: search.max_query_size.as_u64(),
            max_terms: search.max_terms,
            pipeline: PipelineLimits { max_groups: search.max_groups, max_memory: search.max_memory.as_u64() },
            query,
            max_body_size: self.ingest.max_body_size.as_u64(),
            max_batch_size: self.ingest.max_batch_size.as_u64(),
            stream_idle_time: self.ingest.stream_idle_time,
        })
    }

    /// Returns the limits and the secret patterns for reading files. `scratch` is a folder for unnamed temporary files.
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
        let limits = ReadLimits {
            max_unpacked_size: ingest.max_unpacked_size.as_u64(),
            max_archive_depth: ingest.max_archive_depth,
            max_line_size: ingest.max_line_size.as_u64(),
            max_live_line_size: ingest.max_live_line_size.as_u64(),
            max_live_logs: ingest.max_live_logs,
            max_report_size: ingest.max_report_size.as_u64(),
            max_test_cases: ingest.max_test_cases,
            max_xml_depth: ingest.max_xml_depth,
            max_yaml_aliases: ingest.max_yaml_aliases,
        };

        let secrets = Secrets::new(&self.secrets.patterns).map_err(|why| anyhow!("secrets.patterns: {why}"))?;
        Ok(Safeguards { scratch, limits, secrets })
    }
}
