//! Checks the settings of retention: how much is kept, and for how long.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use whyred_service::Retention;

use super::settings::{RetentionSettings, Settings};

/// A smaller `max_size` is a mistake, such as a missing unit, and would delete every job.
const SMALLEST_STORE: ByteSize = ByteSize::kb(500);

impl Settings {
    pub(super) fn retention(&self) -> Result<Retention> {
        let RetentionSettings { max_age, max_passing_age, max_size, interval } = self.retention;
        let advice = "would delete every job; to keep all, leave it out";
        ensure!(max_age != Some(Duration::ZERO), "a retention.max_age of 0 {advice}");
        ensure!(max_passing_age != Some(Duration::ZERO), "a retention.max_passing_age of 0 {advice}");
        ensure!(max_size.is_none_or(|size| size >= SMALLEST_STORE), "a retention.max_size under 500 kB {advice}");
        Ok(Retention { max_age, max_passing_age, max_size: max_size.map(|size| size.as_u64()), interval })
    }
}
