//! Finds the smallest set of matrix values that separates a failure's jobs from their siblings.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{JobSummary, Matrix};

use crate::names::{self, ValueKind};

/// The name of the axis whose values are words of the jobs' names.
const NAME_AXIS: &str = "job";
/// The most axes that are considered, since every subset of them is tried.
const MAX_AXES: usize = 12;

/// A matrix axis, with the values on which a failure occurs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Separator {
    /// The axis's name, its position from 1, or `job` for words of the jobs' names.
    pub axis: String,
    pub values: Vec<String>,
}

/// The axes that explain where a failure occurs, and those that do not.
#[derive(Default)]
pub(crate) struct Separation {
    /// The fewest axes whose values tell the failing jobs from all of their siblings.
    pub(crate) only_in: Vec<Separator>,
    /// The axes on all of whose values the failure occurs.
    pub(super) regardless_of: Vec<Separator>,
}

/// The value that each failing job and each other job has on one axis.
struct Axis<'a> {
    name: String,
    failing: Vec<Option<&'a str>>,
    others: Vec<Option<&'a str>>,
}

/// Finds the matrix values, or else the words of names, that tell the `failing` jobs from the `others`. Those are the
/// run's jobs that passed, or failed in another way.
pub(crate) fn separate(failing: &[&JobSummary], others: &[&JobSummary]) -> Separation {
    let has_matrix = |job: &&JobSummary| !job.matrix.values.is_empty();
    let in_matrix: Vec<&JobSummary> = failing.iter().copied().filter(has_matrix).collect();
    if !in_matrix.is_empty() {
        let failing = &in_matrix[..];
        let families: BTreeSet<String> = failing.iter().map(|job| family(job)).collect();
        // Jobs that were given the same axes are one matrix, whatever they are called.
        let axes = |job: &JobSummary| job.matrix.axes.keys().cloned().collect::<BTreeSet<_>>();
        let in_family = |other: &&JobSummary| has_matrix(other) && families.contains(&family(other));
        let shares_axes = |other: &&JobSummary| !other.matrix.axes.is_empty() && axes(other) == axes(failing[0]);
        let mut siblings: Vec<&JobSummary> = others.iter().copied().filter(in_family).collect();
        if siblings.is_empty() {
            siblings.extend(others.iter().copied().filter(shares_axes));
        }
        return smallest(matrix_axes(failing, &siblings));
    }
    let failing: Vec<Vec<&str>> = failing.iter().map(|job| words(job)).collect();
    let others: Vec<Vec<&str>> = others.iter().filter(|job| !has_matrix(job)).map(|job| words(job)).collect();
    let mut only_in = smallest(value_word_axes(&failing, &others)).only_in;
    if only_in.is_empty() {
        only_in.extend(swapped_word(&failing, &others));
    }
    Separation { only_in, regardless_of: Vec::new() }
}

/// Returns the job's name without its matrix values, which a `name:` template can put anywhere in the name.
fn family(job: &JobSummary) -> String {
    let name = job.job.as_deref().unwrap_or_default();
    let mut values: Vec<&String> = job.matrix.axes.values().collect();
    if Matrix::from_name(name).values == job.matrix.values {
        values.clear();
    }
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.into_iter().fold(Matrix::family(name), |family, value| family.replace(value, ""))
}

fn words(job: &JobSummary) -> Vec<&str> {
    job.job.iter().flat_map(|name| names::words(name)).collect()
}

/// Builds an axis for each matrix value of the first failing job.
fn matrix_axes<'a>(failing: &[&'a JobSummary], siblings: &[&'a JobSummary]) -> Vec<Axis<'a>> {
    let first = &failing[0].matrix;
    let axis = |position: usize| {
        let all_know = |name: &&str| failing.iter().chain(siblings).all(|job| job.matrix.axes.contains_key(*name));
        let name = axis_name(first, position).filter(all_know);
        let value = |job: &&'a JobSummary| match name {
            Some(name) => job.matrix.axes.get(name).map(String::as_str),
            None => job.matrix.values.get(position).map(String::as_str),
        };
        // What was cut from a name is unknown, and may be the very value that fails.
        let is_unknown = siblings.iter().any(|job| job.matrix.truncated && value(job).is_none());
        (!is_unknown).then(|| Axis {
            name: name.map_or_else(|| (position + 1).to_string(), str::to_owned),
            failing: failing.iter().map(value).collect(),
            others: siblings.iter().map(value).collect(),
        })
    };
    (0..first.values.len()).filter_map(axis).collect()
}

/// Returns the name of the axis of the value at `position`. Equal values are paired with their axes in order.
fn axis_name(matrix: &Matrix, position: usize) -> Option<&str> {
    let value = &matrix.values[position];
    let equals_before = matrix.values[..position].iter().filter(|other| *other == value).count();
    matrix.axes.iter().filter(|(_, of_axis)| *of_axis == value).nth(equals_before).map(|(name, _)| name.as_str())
}

/// Builds axes for jobs whose names differ only in words such as `linux`, `arm64` or `3.12`. Each name is a list of
/// words.
fn value_word_axes<'a>(failing: &[Vec<&'a str>], others: &[Vec<&'a str>]) -> Vec<Axis<'a>> {
    let stem = |name: &[&str]| {
        name.iter().filter(|word| names::value_kind(word).is_none()).map(|word| word.to_lowercase()).collect::<Vec<_>>()
    };
    let stems: BTreeSet<Vec<String>> = failing.iter().map(|name| stem(name)).collect();
    let variants: Vec<&Vec<&str>> = others.iter().filter(|name| stems.contains(&stem(name))).collect();
    let kinds: Vec<ValueKind> = failing[0].iter().filter_map(|word| names::value_kind(word)).collect();
    let axis = |(position, &kind): (usize, &ValueKind)| {
        // A name can have several words of one kind, such as the versions of its system and of its language.
        let rank = kinds[..position].iter().filter(|&&earlier| earlier == kind).count();
        let value =
            |name: &Vec<&'a str>| name.iter().copied().filter(|word| names::value_kind(word) == Some(kind)).nth(rank);
        let failing: Vec<Option<&str>> = failing.iter().map(value).collect();
        // The answer reads "the name has", so a variant with a failing word in any place is not ruled out.
        let failing_word_in = |name: &[&str]| {
            failing.iter().flatten().copied().find(|failed| name.iter().any(|word| word.eq_ignore_ascii_case(failed)))
        };
        let others: Vec<Option<&str>> = variants.iter().map(|name| failing_word_in(name).or(value(name))).collect();
        let has_other_value = others.iter().any(|value| value.is_some() && !failing.contains(value));
        has_other_value.then(|| Axis { name: NAME_AXIS.to_owned(), failing, others })
    };
    kinds.iter().enumerate().filter_map(axis).collect()
}

/// Finds a word of no known kind that acts as a matrix value: several failing jobs have it, and each has a counterpart
/// with one and the same other word in its place. One pair proves nothing, as `Lint docs` and `Build docs` show.
fn swapped_word(failing: &[Vec<&str>], others: &[Vec<&str>]) -> Option<Separator> {
    let failing: BTreeSet<&Vec<&str>> = failing.iter().collect();
    if failing.len() < 2 {
        return None;
    }
    let first = failing.first()?;
    let other_names: BTreeSet<&Vec<&str>> = others.iter().collect();
    let separates = |&(word, replacement): &(&str, &str)| {
        let has_twin = |name: &&Vec<&str>| {
            let twin: Vec<&str> = name.iter().map(|&own| if own == word { replacement } else { own }).collect();
            name.contains(&word) && other_names.contains(&twin)
        };
        failing.iter().all(has_twin) && others.iter().all(|name| !name.contains(&word))
    };
    let (word, _) = others.iter().filter_map(|other| only_difference(first, other)).find(separates)?;
    Some(Separator { axis: NAME_AXIS.to_owned(), values: vec![word.to_owned()] })
}

/// Returns the two words in which two names differ, if the names are otherwise the same.
fn only_difference<'a>(one: &[&'a str], other: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let mut differences = one.iter().copied().zip(other.iter().copied()).filter(|(ours, theirs)| ours != theirs);
    let first = differences.next()?;
    let is_only = one.len() == other.len() && differences.next().is_none();
    is_only.then_some(first)
}

/// Solves a small set cover by brute force: finds the fewest axes that together rule out every sibling.
fn smallest(mut axes: Vec<Axis<'_>>) -> Separation {
    axes.retain(|axis| axis.failing.iter().all(Option::is_some) && !axis.others.is_empty());
    let rules_out = |axis: &Axis<'_>, sibling: usize| !axis.failing.contains(&axis.others[sibling]);
    let (mut useful, idle): (Vec<&Axis<'_>>, Vec<&Axis<'_>>) =
        axes.iter().partition(|axis| (0..axis.others.len()).any(|sibling| rules_out(axis, sibling)));
    useful.truncate(MAX_AXES);
    let separator = |axis: &Axis<'_>| {
        let distinct: BTreeSet<&str> = axis.failing.iter().flatten().copied().collect();
        Separator { axis: axis.name.clone(), values: distinct.into_iter().map(str::to_owned).collect() }
    };
    let separators: Vec<Separator> = useful.iter().map(|axis| separator(axis)).collect();
    // For each sibling, a bit for each axis that rules it out.
    let siblings = 0..axes.first().map_or(0, |axis| axis.others.len());
    let bits = |sibling| (0..).zip(&useful).map(|(bit, axis)| u32::from(rules_out(axis, sibling)) << bit).sum();
    let ruled_out_by: Vec<u32> = siblings.map(bits).collect();
    let members = |set: u32| (0..useful.len()).filter(move |bit| set >> bit & 1 == 1).collect::<Vec<usize>>();
    let separating =
        (1..1u32 << useful.len()).filter(|set| ruled_out_by.iter().all(|axes| axes & set != 0)).map(members);
    let size = |set: &Vec<usize>| {
        (set.len(), set.iter().map(|&axis| separators[axis].values.len()).sum::<usize>(), set.clone())
    };
    let Some(best) = separating.min_by_key(size) else { return Separation::default() };
    Separation {
        only_in: best.into_iter().map(|axis| separators[axis].clone()).collect(),
        regardless_of: idle.into_iter().map(separator).filter(|axis| axis.values.len() > 1).collect(),
    }
}
