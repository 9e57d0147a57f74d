//! Has OpenSearch sort jobs into buckets, with nested `terms` and `histogram` aggregations.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use whyred_store::{Aggregation, Bucket, BucketKey, JobIndex, JobQuery, Result};

use crate::columns::Column;
use crate::documents::buckets_of;
use crate::engine::{TOO_MANY_BUCKETS, total_of, unexpected_reply};
use crate::query_dsl::{all_of, not};
use crate::reader::Reader;

/// Each key doubles the size of the request, since jobs without a value get a branch of their own.
const MAX_KEYS: usize = 5;
/// OpenSearch makes at most 65,535 buckets for one search.
const MAX_VALUES: usize = 60_000;
/// The ids of a search's runs are in OpenSearch's memory at once. So more jobs than this are taken in slices, each with
/// its own range of run ids.
const JOBS_PER_SLICE: u64 = 2_000_000;

/// One part of a bucket's key, in the order of buckets.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum KeyPart {
    Period(i64),
    Value(String),
    Missing,
}

/// Adds up the buckets of the replies to one aggregation.
struct Collector<'a> {
    reader: &'a Reader<'a>,
    buckets: BTreeMap<Vec<KeyPart>, Bucket>,
    /// True if OpenSearch has left out some values.
    is_cut_short: bool,
}

impl Reader<'_> {
    /// Does what [`JobIndex::buckets`] does. Returns None if there are more keys or buckets than OpenSearch takes.
    pub(crate) fn aggregate(&self, aggregation: Aggregation<'_>, query: &JobQuery) -> Result<Option<Vec<Bucket>>> {
        if aggregation.keys.len() > MAX_KEYS {
            return Ok(None);
        }
        let slices = if aggregation.has_statistics { self.count(query)?.div_ceil(JOBS_PER_SLICE).max(1) } else { 1 };
        let (query, aggregations) = (self.translate(query)?, aggregations(aggregation));
        let mut collector = Collector { reader: self, buckets: BTreeMap::new(), is_cut_short: false };
        for slice in 0..slices {
            let bound = |slice: u64| i128::from(i64::MIN) + (1 << 64) * i128::from(slice) / i128::from(slices);
            let runs = json!({"range": {"run": {"gte": bound(slice) as i64, "lte": (bound(slice + 1) - 1) as i64}}});
            let query = if slices == 1 { query.clone() } else { all_of([query.clone(), runs]) };
            let reply =
                self.try_search(&json!({"query": query, "size": 0, "track_total_hits": true, "aggs": aggregations}))?;
            if reply.is_error(TOO_MANY_BUCKETS) {
                return Ok(None);
            }
            let reply = reply.ok()?;
            collector.add(aggregation.keys, Vec::new(), &reply["aggregations"], total_of(&reply)?)?;
        }
        let Collector { buckets, is_cut_short, .. } = collector;
        Ok((!is_cut_short || buckets.len() > aggregation.most).then(|| buckets.into_values().collect()))
    }
}

/// Returns the aggregations for the first key, with those for the other keys nested in them.
fn aggregations(aggregation: Aggregation<'_>) -> Value {
    let Some((key, keys)) = aggregation.keys.split_first() else {
        return if aggregation.has_statistics { statistics() } else { json!({}) };
    };
    let nested = aggregations(Aggregation { keys, ..aggregation });
    match key {
        BucketKey::Column(name) => {
            let (column, size) = (Column::of(name), aggregation.most.saturating_add(1).min(MAX_VALUES));
            let values = json!({"field": column.field, "include": column.values_regex(), "size": size, "order": {"_key": "asc"}});
            json!({"values": {"terms": values, "aggs": nested}, "missing": {"filter": not(column.is_present()), "aggs": nested}})
        }
        BucketKey::Period { length, offset } => {
            let periods = json!({"field": "created", "interval": length, "offset": offset.rem_euclid(*length), "min_doc_count": 1});
            json!({"values": {"histogram": periods, "aggs": nested}})
        }
    }
}

fn statistics() -> Value {
    // The `cardinality` aggregation only estimates, so a script counts the runs.
    let runs = json!({
        "init_script": "state.runs = new HashSet()",
        "map_script": "state.runs.add(doc['run'].value)",
        "combine_script": "return new ArrayList(state.runs)",
        "reduce_script": "Set all = new HashSet(); for (runs in states) { if (runs != null) { all.addAll(runs) } } return all.size()",
    });
    json!({
        "runs": {"scripted_metric": runs}, "created": {"stats": {"field": "created"}},
        "log_lines": {"sum": {"field": "log_lines"}}, "log_bytes": {"sum": {"field": "log_bytes"}},
        "seconds": {"sum": {"field": "duration"}},
    })
}

impl Collector<'_> {
    /// Adds the bucket `found`, which has `count` jobs and is still to be divided by `keys`.
    fn add(&mut self, keys: &[BucketKey], parts: Vec<KeyPart>, found: &Value, count: u64) -> Result<()> {
        let Some((key, keys)) = keys.split_first() else {
            self.add_leaf(parts, found, count);
            return Ok(());
        };
        self.is_cut_short |= found["values"]["sum_other_doc_count"].as_u64().is_some_and(|others| others > 0);
        let half = || unexpected_reply("half a bucket");
        let mut children = vec![(KeyPart::Missing, &found["missing"])];
        for child in buckets_of(&found["values"])? {
            let part = match key {
                BucketKey::Column(name) => {
                    KeyPart::Value(self.reader.value_of(name, child["key"].as_str().ok_or_else(half)?)?)
                }
                BucketKey::Period { .. } => KeyPart::Period(child["key"].as_f64().ok_or_else(half)? as i64),
            };
            children.push((part, child));
        }
        for (part, child) in children {
            if let Some(count) = child["doc_count"].as_u64().filter(|&count| count > 0) {
                self.add(keys, [&parts[..], &[part]].concat(), child, count)?;
            }
        }
        Ok(())
    }

    fn add_leaf(&mut self, parts: Vec<KeyPart>, found: &Value, count: u64) {
        let text = |part: &KeyPart| match part {
            KeyPart::Period(start) => Some(start.to_string()),
            KeyPart::Value(value) => Some(value.clone()),
            KeyPart::Missing => None,
        };
        let key = parts.iter().map(text).collect();
        let bucket = self.buckets.entry(parts).or_insert_with(|| Bucket { key, ..Bucket::default() });
        let value = |name: &str| found[name]["value"].as_f64().unwrap_or(0.0) as u64;
        bucket.count += count;
        let statistics = &mut bucket.statistics;
        statistics.runs += value("runs");
        statistics.log_lines += value("log_lines");
        statistics.log_bytes += value("log_bytes");
        statistics.seconds += value("seconds");
        if let Some((first, last)) = found["created"]["min"].as_f64().zip(found["created"]["max"].as_f64()) {
            let (first, last) = (first as i64, last as i64);
            statistics.span = Some(statistics.span.map_or((first, last), |span| (span.0.min(first), span.1.max(last))));
        }
    }
}
