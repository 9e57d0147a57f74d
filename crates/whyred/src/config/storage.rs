//! The settings of how much is kept, and for how long.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};
use whyred_server::Retention;

use super::{Settings, duration, quantity, size};

/// Less is a slip, such as a missing unit, and would delete every job.
const SMALLEST_STORE: ByteSize = ByteSize::kb(500);

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StorageSettings {
    #[serde(deserialize_with = "size")]
    pub(crate) min_free_space: ByteSize,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RetentionSettings {
    #[serde(deserialize_with = "some_duration")]
    max_age: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    max_passing_age: Option<Duration>,
    #[serde(deserialize_with = "some_size")]
    max_size: Option<ByteSize>,
    #[serde(deserialize_with = "duration")]
    interval: Duration,
}

impl Default for StorageSettings {
    fn default() -> Self {
        Self { min_free_space: ByteSize::mib(256) }
    }
}

impl Default for RetentionSettings {
    fn default() -> Self {
        Self { max_age: None, max_passing_age: None, max_size: None, interval: Retention::default().interval }
    }
}

impl Settings {
    pub(super) fn retention(&self) -> Result<Retention> {
        let RetentionSettings { max_age, max_passing_age, max_size, interval } = self.retention;
        let advice = "would delete every job; to keep all, leave it out";
        ensure!(max_age != Some(Duration::ZERO), "a retention.max_age of 0 {advice}");
        ensure!(max_passing_age != Some(Duration::ZERO), "a retention.max_passing_age of 0 {advice}");
        ensure!(max_size.is_none_or(|size| size >= SMALLEST_STORE), "a retention.max_size under 500 kB {advice}");
        let mut retention = Retention::default();
        retention.max_age = max_age;
        retention.max_passing_age = max_passing_age;
        retention.max_size = max_size.map(|size| size.as_u64());
        retention.interval = interval;
        Ok(retention)
    }
}

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = quantity(deserializer)?;
    if ["", "m"]
        .contains(&text.trim_start_matches(|letter: char| letter.is_ascii_digit()).trim().to_lowercase().as_str())
    {
        return Err(de::Error::custom(format!("`{text}` would be seconds or minutes; write an age in days, as 180d")));
    }
    duration(toml::Value::String(text)).map(Some).map_err(de::Error::custom)
}

fn some_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ByteSize>, D::Error> {
    size(deserializer).map(Some)
}
