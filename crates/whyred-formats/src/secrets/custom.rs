//! Matches the secret patterns that the user has configured.

use std::ops::Range;
use std::sync::Arc;

use regex::bytes::Regex;
use whyred_model::line::{self, RawLine};

/// If a pattern has a group of this name, only that group is masked.
const SECRET_GROUP: &str = "secret";

/// `CustomPatterns` holds the compiled patterns from the config. Cloning it is cheap.
#[derive(Clone, Default)]
pub(super) struct CustomPatterns(Arc<[Regex]>);

impl CustomPatterns {
    /// Compiles `patterns`. Fails if one is not a valid regex, or matches the empty text.
    pub(super) fn compile(patterns: &[String]) -> Result<Self, String> {
        let mut regexes = Vec::new();
        for pattern in patterns {
            let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
            if regex.is_match(b"") {
                return Err(format!("`{pattern}` also matches where there is no text"));
            }
            regexes.push(regex);
        }
        Ok(Self(regexes.into()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the range of each secret in `lines` to `found`. A pattern sees one line at a time, without its timestamp.
    pub(super) fn find(&self, lines: &[u8], found: &mut Vec<Range<usize>>) {
        if self.is_empty() {
            return;
        }
        let mut line_start = 0;
        for raw in line::split(lines) {
            let RawLine { body, ending, .. } = RawLine::parse(raw);
            let body_start = line_start + raw.len() - ending.len() - body.len();
            for regex in self.0.iter().filter(|regex| regex.is_match(body)) {
                for captures in regex.captures_iter(body) {
                    if let Some(secret) = captures.name(SECRET_GROUP).or(captures.get(0)) {
                        found.push(body_start + secret.start()..body_start + secret.end());
                    }
                }
            }
            line_start += raw.len();
        }
    }
}
