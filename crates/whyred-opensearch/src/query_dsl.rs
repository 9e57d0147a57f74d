//! Builds boolean queries in the query DSL of OpenSearch.

use serde_json::{Value, json};

/// Returns a query that requires every condition. With no conditions, it matches all documents.
pub(crate) fn all_of(conditions: impl IntoIterator<Item = Value>) -> Value {
    json!({"bool": {"filter": Vec::from_iter(conditions)}})
}

/// Returns a query that requires at least one of the conditions.
pub(crate) fn any_of(conditions: impl IntoIterator<Item = Value>) -> Value {
    json!({"bool": {"should": Vec::from_iter(conditions), "minimum_should_match": 1}})
}
