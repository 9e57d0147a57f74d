//! Takes the fields of a job from the path of its file.

use regex::Regex;

use crate::facts_from_fields;

/// A regex that picks files by their path below a folder, and whose groups are named after fields.
pub struct PathPattern(Regex);

impl PathPattern {
    /// Compiles the regex, and checks that each named group is a field.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(|error| format!("the pattern is no regex: {error}"))?;
        let groups: Vec<_> = regex.capture_names().flatten().map(|name| (name.to_owned(), String::new())).collect();
        facts_from_fields(&groups).map_err(|why| format!("the pattern's group {why}"))?;
        Ok(Self(regex))
    }

    /// Returns the fields that the groups capture from `path`, or None if the pattern does not match. A group that
    /// captures nothing gives no field.
    pub fn fields(&self, path: &str) -> Option<Vec<(String, String)>> {
        let found = self.0.captures(path)?;
        let field = |group: &str| {
            let value = found.name(group)?.as_str().trim();
            (!value.is_empty()).then(|| (group.to_owned(), value.to_owned()))
        };
        Some(self.0.capture_names().flatten().filter_map(field).collect())
    }
}
