//! Parses a job's matrix values from its name, where GitHub and GitLab write them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// GitHub cuts each part of a name to this many UTF-16 units, the ellipsis included.
const PART_LIMIT: usize = 100;
const ELLIPSIS: &str = "...";
const PART_SEPARATOR: &str = " / ";

/// A matrix holds the values with which one job of a build matrix ran.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Matrix {
    /// The values in order.
    pub values: Vec<String>,
    /// Values by axis name, where the names are known.
    pub axes: IndexMap<String, String>,
    /// True if GitHub truncated the job's name. Later values are then missing, unless the workflow file gave them.
    pub truncated: bool,
}

impl Matrix {
    /// Parses the matrix values in a job's name. It knows `build (ubuntu, 3.11)`, `caller (a) / callee (b)` for
    /// reusable workflows, and GitLab's `build: [a, b]`.
    pub fn from_name(name: &str) -> Self {
        let mut matrix = Self::default();
        for part in name_parts(name) {
            matrix.read_part(part);
        }
        matrix
    }

    /// Splits a name at ` / `, and returns each part without its bracketed list, together with the values of that list.
    pub fn of_parts(name: &str) -> impl Iterator<Item = (&str, Self)> {
        name_parts(name).map(|part| {
            let mut matrix = Self::default();
            let bracket = matrix.read_part(part);
            (part[..bracket.unwrap_or(part.len())].trim_end(), matrix)
        })
    }

    /// Returns the name without its matrix values, which all jobs of one matrix share.
    pub fn family(name: &str) -> String {
        Self::of_parts(name).map(|(stem, _)| stem).collect::<Vec<_>>().join(" / ")
    }

    /// Truncates one part of a name as GitHub does, to 100 UTF-16 units with an ellipsis.
    pub fn truncate_part(part: &str) -> String {
        let units: Vec<u16> = part.encode_utf16().collect();
        if units.len() <= PART_LIMIT {
            return part.to_owned();
        }
        String::from_utf16_lossy(&units[..PART_LIMIT - ELLIPSIS.len()]) + ELLIPSIS
    }

    /// Names a value's axis, and adds the value if it is missing. Does nothing if the axis is already known.
    pub(crate) fn add_axis(&mut self, axis: &str, value: &str) {
        if self.axes.keys().any(|known| known.eq_ignore_ascii_case(axis)) {
            return;
        }
        // `shard=1` and `of=1` are two values, so each axis needs one of its own.
        let axes_with_value = self.axes.values().filter(|known| *known == value).count();
        if self.values.iter().filter(|known| *known == value).count() <= axes_with_value {
            self.values.push(value.to_owned());
        }
        self.axes.insert(axis.to_owned(), value.to_owned());
    }

    /// Adds the values in one part of a name. Returns the offset at which their list starts, if the part has one.
    fn read_part(&mut self, part: &str) -> Option<usize> {
        // A job that was skipped is not expanded, and keeps its `${{ … }}`.
        if part.contains("${{") {
            return None;
        }
        if let Some((base, list)) = part.strip_suffix(']').and_then(|part| part.split_once(": [")) {
            self.add_values(list.split(", ").collect());
            return Some(base.len());
        }
        let mut open_brackets = Vec::new();
        let mut last_closed = None;
        for (position, byte) in part.bytes().enumerate() {
            match byte {
                b'(' => open_brackets.push(position),
                b')' => last_closed = open_brackets.pop(),
                _ => {}
            }
        }
        let follows_space = |&position: &usize| part[..position].ends_with(' ');
        if let Some(kept) = part.strip_suffix(ELLIPSIS) {
            let open = open_brackets.into_iter().find(follows_space);
            let list = open.map(|open| &kept[open + 1..]);
            self.truncated |= list.is_some() || part.encode_utf16().count() >= PART_LIMIT - 1;
            let mut values = list.map(|list| split_outside_brackets(list, ", ")).unwrap_or_default();
            // The last value is incomplete.
            values.pop();
            self.add_values(values);
            return open;
        }
        if !part.ends_with(')') {
            return None;
        }
        let open = last_closed.filter(follows_space)?;
        self.add_values(split_outside_brackets(&part[open + 1..part.len() - 1], ", "));
        Some(open)
    }

    fn add_values(&mut self, values: Vec<&str>) {
        self.values.extend(values.into_iter().map(str::trim).filter(|value| !value.is_empty()).map(str::to_owned));
    }
}

/// Returns true if GitHub truncated the name, or masked a secret in it.
pub(crate) fn is_truncated_or_masked(name: &str) -> bool {
    name.contains("***") || (name.contains(ELLIPSIS) && Matrix::from_name(name).truncated)
}

/// Splits a name at each ` / ` outside brackets. A truncated part leaves its bracket open, so it is split off first.
fn name_parts(name: &str) -> impl Iterator<Item = &str> {
    name.trim()
        .split_inclusive("... / ")
        .map(|piece| piece.strip_suffix(PART_SEPARATOR).unwrap_or(piece))
        .flat_map(|piece| split_outside_brackets(piece, PART_SEPARATOR))
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut pieces = Vec::new();
    let (mut depth, mut start) = (0usize, 0);
    for (position, letter) in text.char_indices() {
        match letter {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ if depth == 0 && position >= start && text[position..].starts_with(separator) => {
                pieces.push(&text[start..position]);
                start = position + separator.len();
            }
            _ => {}
        }
    }
    pieces.push(&text[start..]);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_names() {
        let cases: &[(&str, &[&str], bool)] = &[
            ("lint", &[], false),
            ("test (ubuntu, 3.12, ci,optional)\r", &["ubuntu", "3.12", "ci,optional"], false),
            ("GPU / Build, test (Intel(R) OpenCL, clang++)", &["Intel(R) OpenCL", "clang++"], false),
            ("build (ubuntu, 3.11) / lint", &["ubuntu", "3.11"], false),
            ("build (arm) / test (2)", &["arm", "2"], false),
            ("Test (ubuntu / full)", &["ubuntu / full"], false),
            ("Build (all) targets (gcc)", &["gcc"], false),
            ("deploy: [aws, eu-1]", &["aws", "eu-1"], false),
            ("main()", &[], false),
            ("Ladder (issue", &[], false),
            ("test (${{ matrix.os }})", &[], false),
            ("e2e (cuda, Intel(R) GPU, clan...", &["cuda", "Intel(R) GPU"], true),
            ("e2e (cuda, Intel(...", &["cuda"], true),
            ("e2e (cuda, gp... / run (3)", &["cuda", "3"], true),
            ("Waiting...", &[], false),
        ];
        for &(name, values, truncated) in cases {
            let matrix = Matrix::from_name(name);
            assert_eq!(matrix.values, values, "{name}");
            assert_eq!(matrix.truncated, truncated, "{name}");
        }
    }

    #[test]
    fn an_axis_names_a_value_or_adds_one() {
        let mut matrix = Matrix::from_name("test (linux, 1)");
        for (axis, value) in [("os", "linux"), ("shard", "1"), ("of", "1"), ("OS", "mac")] {
            matrix.add_axis(axis, value);
        }
        assert_eq!(matrix.values, ["linux", "1", "1"]);
        assert_eq!(matrix.axes.len(), 3);
    }
}
