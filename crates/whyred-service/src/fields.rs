//! Lists the fields that a query can use, and counts their values.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_query::{Expr, Field, Filter, Query, Stages};
use whyred_store::{JobQuery, Order, Snapshot};

use crate::Service;
use crate::error::{Result, ServiceError};

const DEFAULT_VALUES: usize = 100;
/// The number of newest jobs from which ids, commits, runs and titles are suggested.
const JOBS_SAMPLED: usize = 10_000;

/// The fields that a query can use, including the matrix axes and labels of stored jobs.
#[derive(Debug, Serialize, ToSchema)]
pub struct FieldList {
    pub fields: Vec<FieldEntry>,
}

/// A field that a query can use.
#[derive(Debug, Serialize, ToSchema)]
pub struct FieldEntry {
    pub name: String,
    /// True if the field's values can be listed and counted. Times and durations cannot.
    pub countable: bool,
}

/// A request for the values of one field.
#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ValuesRequest {
    /// Only count jobs that match this query.
    #[serde(alias = "query")]
    q: String,
    /// Only list values that start with this text, ignoring case.
    prefix: String,
    /// The most values to list. The default is 100.
    limit: Option<usize>,
}

/// The values of one field.
#[derive(Debug, Serialize, ToSchema)]
pub struct ValueList {
    /// The values, the most common first.
    values: Vec<ValueCount>,
    /// Not all jobs were counted, as in a search that is `partial`.
    partial: bool,
}

/// A field's value, and the number of jobs that have it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ValueCount {
    pub value: String,
    pub count: u64,
}

/// Returns the values of a field that are worth suggesting, each with a number of jobs to rank it by.
pub fn values_to_suggest(snapshot: &Snapshot<'_>, field: &Field) -> whyred_store::Result<Vec<(String, u64)>> {
    let mut jobs = JobQuery::has(field.column());
    if is_sampled(field) {
        let newest = snapshot.first(&jobs, Order::NewestFirst, JOBS_SAMPLED)?;
        if newest.len() == JOBS_SAMPLED {
            jobs = JobQuery::among(&newest.iter().map(|row| row.no).collect());
        }
    }
    snapshot.value_counts(field, &snapshot.select(&jobs)?)
}

/// Returns how many of all jobs have a value that [`values_to_suggest`] has returned with the number `ranked_by`.
pub fn jobs_with_suggested(
    snapshot: &Snapshot<'_>,
    field: &Field,
    value: &str,
    ranked_by: u64,
) -> whyred_store::Result<u64> {
    if is_sampled(field) { snapshot.count(&JobQuery::is(field.column(), value)) } else { Ok(ranked_by) }
}

/// Nearly every run has its own id, commit and title, so suggestions for those fields come from the newest jobs only.
fn is_sampled(field: &Field) -> bool {
    matches!(field, Field::Id | Field::Sha | Field::Run | Field::Title)
}

impl Service {
    /// Lists the fixed fields, and the matrix axes and labels that stored jobs have.
    pub fn fields(&self) -> Result<FieldList> {
        let names = self.snapshot()?.keyed_fields(&JobQuery::ALL)?;
        let keyed = names.iter().filter_map(|name| Field::from_name(name));
        let entry = |field: Field| FieldEntry { name: field.to_string(), countable: field.is_countable() };
        Ok(FieldList { fields: Field::fixed().chain(keyed).map(entry).collect() })
    }

    /// Returns true if any job has a value for a field.
    pub(crate) fn has_any_value(&self, snapshot: &Snapshot<'_>, field: &Field) -> Result<bool> {
        let Some(any) = Filter::equal_to(field, "*").filter(|_| field.is_derived()) else {
            return Ok(snapshot.any(&JobQuery::has(field.column()))?);
        };
        Ok(whyred_store::count(snapshot, &Expr::Filter(any), Timestamp::now(), self.deadline())? > 0)
    }

    /// Counts the jobs that have each value of a field.
    pub fn field_values(&self, name: &str, request: &ValuesRequest) -> Result<ValueList> {
        let field = Field::from_name(name).filter(Field::is_countable);
        let field = field.ok_or_else(|| {
            ServiceError::NotFound(format!("`{name}` is not a countable field; /api/v1/fields lists them"))
        })?;
        let filter = self.expand_saved(&self.parse(&request.q)?.query.filter)?;
        // The prefix is part of the filter, because an aggregation keeps only a limited number of groups.
        let narrowing = Filter::equal_to(&field, &format!("{}*", request.prefix)).map(Expr::Filter);
        let filter = Expr::and(narrowing.into_iter().chain([filter]));
        let query = Query { filter, stages: Stages::commonest(field, self.limits.pipeline.max_groups) };
        let found = whyred_store::search(&self.snapshot_for(&query)?, &self.search_without_hits(&query))?;
        let prefix = whyred_model::fold(&request.prefix);
        let values = (found.groups.into_iter().flatten())
            .filter_map(|group| Some(ValueCount { value: group.key.into_values().next()??, count: group.count }))
            .filter(|entry| whyred_model::fold(&entry.value).starts_with(&prefix));
        Ok(ValueList { values: values.take(request.limit.unwrap_or(DEFAULT_VALUES)).collect(), partial: found.partial })
    }
}
