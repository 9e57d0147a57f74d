//! Matrix values, and how GitHub writes them into a job's name.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// GitHub cuts each part of a name to this many UTF-16 units, the ellipsis included.
const PART_LIMIT: usize = 100;
const ELLIPSIS: &str = "...";
const PART_SEPARATOR: &str = " / ";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Matrix {
    /// The values in order.
    pub values: Vec<String>,
    /// Values by axis name, where the names are known.
    pub axes: IndexMap<String, String>,
    /// GitHub cut the job's name. Later values are missing, unless the workflow file gave them.
    pub truncated: bool,
}

impl Matrix {
    /// Reads `build (ubuntu, 3.11)`, and `caller (a) / callee (b)` for reusable workflows, and GitLab's `build: [a, b]`.
    pub fn from_name(name: &str) -> Self {
        let mut matrix = Self::default();
        for part in name_parts(name) {
            matrix.read_part(part);
        }
        matrix
    }

    /// Each part of a name without its bracket, and the values that were in it.
    pub fn of_parts(name: &str) -> impl Iterator<Item = (&str, Self)> {
        name_parts(name).map(|part| {
            let mut matrix = Self::default();
            let bracket = matrix.read_part(part);
            (part[..bracket.unwrap_or(part.len())].trim_end(), matrix)
        })
    }

    /// The name without its matrix values, which the jobs of one matrix share.
    pub fn family(name: &str) -> String {
        Self::of_parts(name).map(|(stem, _)| stem).collect::<Vec<_>>().join(" / ")
    }

    /// A part of a name as GitHub shows it.
    pub fn cut_part(part: &str) -> String {
        let units: Vec<u16> = part.encode_utf16().collect();
        if units.len() <= PART_LIMIT {
            return part.to_owned();
        }
        String::from_utf16_lossy(&units[..PART_LIMIT - ELLIPSIS.len()]) + ELLIPSIS
    }

    pub(crate) fn add_axis(&mut self, axis: &str, value: &str) {
        if self.axes.keys().any(|known| known.eq_ignore_ascii_case(axis)) {
            return;
        }
        // `shard=1` and `of=1` are two values, so each axis needs one of its own.
        let claimed = self.axes.values().filter(|known| *known == value).count();
        if self.values.iter().filter(|known| *known == value).count() <= claimed {
            self.values.push(value.to_owned());
        }
        self.axes.insert(axis.to_owned(), value.to_owned());
    }

    /// Gives the position of the bracket that holds the values.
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
            values.pop();
            self.add_values(values);
            return open;
        }
        let open = last_closed.filter(follows_space).filter(|_| part.ends_with(')'))?;
        self.add_values(split_outside_brackets(&part[open + 1..part.len() - 1], ", "));
        Some(open)
    }

    fn add_values(&mut self, values: Vec<&str>) {
        self.values.extend(values.into_iter().map(str::trim).filter(|value| !value.is_empty()).map(str::to_owned));
    }
}

/// Whether GitHub cut the name, or masked a secret in it.
pub(crate) fn is_damaged_name(name: &str) -> bool {
    name.contains("***") || (name.contains(ELLIPSIS) && Matrix::from_name(name).truncated)
}

/// A cut part leaves its bracket open, so those are split off first.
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
