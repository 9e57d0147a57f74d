//! Expands a matrix into its combinations.

use super::value::{Map, Value};

/// This bounds the product of the axes. GitHub allows only 256 combinations, but counts them after `exclude`.
const MAX_COMBINATIONS: usize = 20_000;

/// A combination holds the matrix values of one job.
#[derive(Clone, Default)]
pub(super) struct Combination {
    /// The values that the job's default name lists.
    pub(super) shown: Map,
    /// The values that `include` added, which the name does not list.
    pub(super) extras: Map,
}

/// Expands GitHub's `strategy.matrix`, applying `exclude` and `include`. Returns `None` if the matrix is computed at
/// run time, or is not valid.
pub(super) fn expand(matrix: &Value) -> Option<Vec<Combination>> {
    let is_axis = |(key, _): &(&String, &Value)| !["include", "exclude"].contains(&key.as_str());
    let axes: Vec<(&String, &Value)> = matrix.entries().filter(is_axis).collect();
    if !axes.iter().all(|(_, values)| matches!(values, Value::List(_)) && values.is_known()) {
        return None;
    }
    let mut combinations = if axes.is_empty() { Vec::new() } else { product(axes.iter().copied())? };
    let matches = |combination: &Combination, (key, wanted): (&String, &Value)| {
        combination.shown.get(key).is_some_and(|value| matches_filter(value, wanted))
    };
    // An exclusion that depends on run time is ignored, since an extra combination does no harm.
    for entry in matrix.get("exclude").items().iter().filter(|entry| entry.is_known()) {
        combinations.retain(|combination| !entry.entries().all(|filter| matches(combination, filter)));
    }
    let mut added = Vec::new();
    for entry in matrix.get("include").items() {
        let Value::Map(entry) = entry else { return None };
        let (filter, extras): (Vec<_>, Vec<_>) =
            entry.iter().partition(|(key, _)| axes.iter().any(|(axis, _)| axis == key));
        let owned = |(key, value): &(&String, &Value)| ((*key).clone(), (*value).clone());
        let mut has_matched = false;
        for combination in &mut combinations {
            if filter.iter().all(|&filter| matches(combination, filter)) {
                combination.extras.extend(extras.iter().map(owned));
                has_matched = true;
            }
        }
        if !filter.iter().all(|(_, value)| value.is_known()) {
            return None;
        } else if !has_matched {
            added.push(Combination { shown: filter.iter().chain(&extras).map(owned).collect(), extras: Map::new() });
        }
    }
    combinations.extend(added);
    Some(combinations).filter(|combinations| !combinations.is_empty())
}

/// Returns the Cartesian product of `axes`, with the last axis varying fastest, or `None` if it is too large.
pub(super) fn product<'a>(axes: impl Iterator<Item = (&'a String, &'a Value)>) -> Option<Vec<Combination>> {
    let mut combinations = vec![Combination::default()];
    for (axis, values) in axes {
        if combinations.len() * values.items().len() > MAX_COMBINATIONS {
            return None;
        }
        let with = |combination: &Combination, value: &Value| {
            let mut combination = combination.clone();
            combination.shown.insert(axis.clone(), value.clone());
            combination
        };
        let widened = combinations.iter().flat_map(|known| values.items().iter().map(move |value| with(known, value)));
        combinations = widened.collect();
    }
    Some(combinations)
}

/// Returns true if `value` matches an entry of `include` or `exclude`. An object matches if the parts that `wanted`
/// names do.
fn matches_filter(value: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Map(parts) => parts.iter().all(|(key, part)| matches_filter(value.get(key), part)),
        Value::List(parts) => {
            parts.iter().enumerate().all(|(index, part)| matches_filter(value.get(&index.to_string()), part))
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::Text(_) => value.equals(wanted),
    }
}
