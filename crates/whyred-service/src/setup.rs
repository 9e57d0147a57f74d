//! Defines the settings that a service is built from.

use std::time::Duration;

use whyred_formats::Safeguards;
use whyred_triage::Rules;

use crate::Limits;

/// The limits on the age of jobs and the size of the store. `None` means no limit.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub max_age: Option<Duration>,
    /// The age limit for jobs that passed, in place of `max_age`.
    pub max_passing_age: Option<Duration>,
    pub max_size: Option<u64>,
    /// The time between two checks for jobs that are too old.
    pub interval: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: None, max_passing_age: None, max_size: None, interval: Duration::from_hours(1) }
    }
}

/// The resolved settings of a service.
#[derive(Default)]
pub struct Setup {
    pub safeguards: Safeguards,
    pub limits: Limits,
    pub retention: Retention,
    pub rules: Rules,
    /// The names of the webhooks that alerts may use.
    pub webhooks: Vec<String>,
}
