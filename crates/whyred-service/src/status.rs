//! Reports the store's contents and size, and the health of its sources.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_ingester::SourceStatus;
use whyred_store::{JobQuery, JobRow, Order, Usage};

use crate::Service;
use crate::error::Result;

/// The contents and size of the store, and the health of its sources.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub jobs: u64,
    pub runs: u64,
    /// The number of jobs with each conclusion.
    pub conclusions: IndexMap<String, u64>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub newest: Option<Timestamp>,
    pub saved_queries: u64,
    /// True if new logs are refused for lack of disk space.
    #[serde(rename = "disk_full")]
    pub is_full: bool,
    pub sources: Vec<SourceStatus>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Service {
    /// Returns the store's status. A caller who is limited to some repositories sees no sources and no disk usage.
    pub fn status(&self) -> Result<Status> {
        let snapshot = self.snapshot()?;
        let totals = snapshot.totals()?;
        let mut usage = self.store.usage()?;
        let mut sources = Vec::new();
        if self.repos.is_limited() {
            usage = Usage { format_version: usage.format_version, ..Usage::default() };
        } else {
            let tasks = [self.alert_reporter.read(), self.upkeep_reporter.read()];
            sources = self.ingester.sources()?;
            sources.extend(tasks.into_iter().filter(|task| task.is_failing));
        }
        usage.log_lines = totals.log_lines;
        usage.log_bytes = totals.log_bytes;
        let start_of_first = |order| -> Result<Option<Timestamp>> {
            Ok(snapshot.first(&JobQuery::ALL, order, 1)?.first().and_then(JobRow::created_at))
        };
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            jobs: totals.jobs(),
            runs: totals.runs,
            conclusions: totals.conclusions.into_iter().collect(),
            oldest: start_of_first(Order::OldestFirst)?,
            newest: start_of_first(Order::NewestFirst)?,
            saved_queries: self.saved_queries()?.saved.len() as u64,
            is_full: matches!(self.store.ensure_space(), Err(whyred_store::StoreError::Full)),
            sources,
            usage,
        })
    }
}
