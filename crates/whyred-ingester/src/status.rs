//! Tracks the health and the progress of each source.

use std::fmt::Display;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_formats::Secrets;
use whyred_store::Entries;

use crate::entries::json_entry;

pub(crate) const KEY_PREFIX: &str = "status/";

// The health and the progress of one source. Doc comments on this type go into the OpenAPI document.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SourceStatus {
    /// The kind of source and, after a colon, what it reads.
    pub name: String,
    /// When it last looked for new jobs or lines and took them in, or last got any from a sender.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub caught_up_at: Option<Timestamp>,
    /// The time since then.
    pub lag_seconds: Option<u64>,
    /// For a source that a daemon polls, the time between two polls.
    pub interval_seconds: Option<u32>,
    /// When it was started.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    /// Older runs that are still to be fetched.
    pub backlog: u64,
    /// Passing and cancelled jobs that are stored without their logs until the quota has requests to spare.
    #[serde(default)]
    pub deferred_logs: u64,
    /// Nothing has worked since the last error.
    #[serde(rename = "failing")]
    pub is_failing: bool,
    pub last_error: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_error_at: Option<Timestamp>,
    /// Requests that the server still allows in this period.
    pub rate_limit_remaining: Option<u64>,
}

impl SourceStatus {
    /// Returns the time at which the source last worked or failed.
    pub fn active_at(&self) -> Option<Timestamp> {
        self.caught_up_at.max(self.last_error_at)
    }
}

/// A shared handle through which a source updates its status.
#[derive(Clone)]
pub struct StatusReporter(Arc<Mutex<SourceStatus>>);

impl StatusReporter {
    pub fn new(name: String) -> Self {
        Self(Arc::new(Mutex::new(SourceStatus { name, started_at: Some(Timestamp::now()), ..SourceStatus::default() })))
    }

    /// Returns a copy of the current status.
    pub fn read(&self) -> SourceStatus {
        self.0.lock().clone()
    }

    /// Records that the source is up to date now, and is no longer failing.
    pub fn catch_up(&self) {
        self.update(|status| {
            status.caught_up_at = Some(Timestamp::now());
            status.is_failing = false;
        });
    }

    /// Records an error after which the source goes on. The error is logged unless it repeats the last one.
    pub fn warn(&self, error: &dyn Display) {
        let mut status = self.0.lock();
        let error = Secrets::default().masked(&error.to_string()).into_owned();
        if status.last_error.as_ref() != Some(&error) {
            tracing::warn!(source = status.name, "{}", error.replace(char::is_control, " "));
        }
        status.last_error = Some(error);
        status.last_error_at = Some(Timestamp::now());
    }

    /// Records an error, and shows the source as failing until it next catches up.
    pub fn fail(&self, error: &dyn Display) {
        self.warn(error);
        self.update(|status| status.is_failing = true);
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut SourceStatus)) {
        change(&mut self.0.lock());
    }

    /// Returns the status as a key-value entry, so that it can outlive the process.
    pub(crate) fn to_entries(&self) -> Entries {
        let status = self.read();
        Entries::from([json_entry(format!("{KEY_PREFIX}{}", status.name), &status)])
    }
}
