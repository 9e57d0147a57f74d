//! Builds queries in the query DSL of OpenSearch.

use serde::Serialize;
use serde_json::{Value, json};

/// OpenSearch takes at most 65,536 values in one `terms` query.
const MAX_TERMS: usize = 60_000;

/// Returns a query that requires every condition. With no conditions, it matches all documents.
pub(crate) fn all_of(conditions: impl IntoIterator<Item = Value>) -> Value {
    json!({"bool": {"filter": Vec::from_iter(conditions)}})
}

/// Returns a query that requires at least one of the conditions. With no conditions, it matches no document.
pub(crate) fn any_of(conditions: impl IntoIterator<Item = Value>) -> Value {
    match Vec::from_iter(conditions) {
        none if none.is_empty() => json!({"match_none": {}}),
        conditions => json!({"bool": {"should": conditions, "minimum_should_match": 1}}),
    }
}

/// Returns a query for the documents that do not meet a condition.
pub(crate) fn not(condition: Value) -> Value {
    json!({"bool": {"must_not": condition}})
}

/// Returns a query for the documents that have this value in a field.
pub(crate) fn term(field: &str, value: impl Serialize) -> Value {
    json!({"term": {field: value}})
}

/// Returns a query for the documents that have one of these values in a field.
pub(crate) fn terms<T: Serialize>(field: &str, values: impl IntoIterator<Item = T>) -> Value {
    any_of(Vec::from_iter(values).chunks(MAX_TERMS).map(|values| json!({"terms": {field: values}})))
}

/// Returns a query that compares a field with a bound. `comparison` is `gt`, `gte`, `lt` or `lte`.
pub(crate) fn compare(field: &str, comparison: &str, bound: impl Serialize) -> Value {
    json!({"range": {field: {comparison: bound}}})
}

/// Returns a query for the documents that have any value in a field.
pub(crate) fn exists(field: &str) -> Value {
    json!({"exists": {"field": field}})
}
