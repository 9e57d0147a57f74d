//! Reads the values of settings: from the config file, the environment and other files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de};

/// Reads a file, or standard input for `-`, in UTF-8 or in the encoding that its BOM names.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Returns an environment variable as a path. An empty variable counts as unset.
pub(super) fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(super) fn variable(name: &str) -> Option<String> {
    path_variable(name).map(|value| value.to_string_lossy().into_owned())
}

/// Returns the flag's value, or else the parsed value of the environment variable `name`.
pub(super) fn flag_or_variable<T: ValueEnum>(flag: Option<T>, name: &str) -> Result<Option<T>> {
    let from_variable = || variable(name).map(|text| parse_choice(&text).map_err(|why| anyhow!("{name}: {why}")));
    flag.map(Ok).or_else(from_variable).transpose()
}

fn parse_choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let names: Vec<String> = T::value_variants()
            .iter()
            .filter_map(|choice| Some(choice.to_possible_value()?.get_name().to_owned()))
            .collect();
        format!("`{text}` is none of {}", names.join(", "))
    })
}

/// Deserializes an enum by the names that its flag takes, ignoring case.
pub(super) fn choice<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<T, D::Error> {
    parse_choice(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    whyred_model::time::parse_duration(&quantity(deserializer)?)
        .map(|span| span.unsigned_abs())
        .map_err(de::Error::custom)
}

pub(super) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    let text = quantity(deserializer)?;
    text.parse().map_err(|_| de::Error::custom(format!("`{text}` is not a size; write it as 500 kB, 64 MiB or 4 GiB")))
}

/// Deserializes a whole number from 1 up.
pub(super) fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let text = quantity(deserializer)?;
    let number = text.parse::<std::num::NonZeroU32>().map(|number| number.get() as usize);
    number.map_err(|_| de::Error::custom(format!("`{text}` is not a whole number from 1 to {}", u32::MAX)))
}

/// Deserializes a string such as `64 MiB`, or a bare number, as text.
pub(super) fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    Ok(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()))
}

/// Deserializes an age for retention. It refuses a bare number and the unit `m`, which would mean seconds and minutes.
pub(super) fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = quantity(deserializer)?;
    let unit = text.trim_start_matches(|letter: char| letter.is_ascii_digit()).trim().to_lowercase();
    if unit.is_empty() || unit == "m" {
        return Err(de::Error::custom(format!("`{text}` would be seconds or minutes; write an age in days, as 180d")));
    }
    duration(toml::Value::String(text)).map(Some).map_err(de::Error::custom)
}

pub(super) fn some_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ByteSize>, D::Error> {
    size(deserializer).map(Some)
}
