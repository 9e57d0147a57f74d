//! Names and creates the indices. Writes go through aliases, so that none can recreate a deleted index as an empty one.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::columns;
use crate::engine::Engine;
use crate::errors::EngineResult;

/// The aliases of a store's indices. A store's name has no dot, so no other store has any of them.
pub(crate) struct Names {
    /// Key-value entries, saved queries, leases and the store's own description. This index has one shard, so that
    /// the entries of one write arrive together.
    pub(crate) entries: String,
    /// The keys of jobs, the facts of runs, segments, and the notes of unfinished work.
    pub(crate) catalogue: String,
    /// The jobs of all periods.
    pub(crate) jobs: String,
    /// The block index of all periods.
    pub(crate) blocks: String,
}

/// One of a store's indices. Jobs and blocks have an index for each period.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Index {
    Entries,
    Catalogue,
    Jobs(u32),
    Blocks(u32),
}

impl Names {
    pub(crate) fn new(store: &str) -> Self {
        let [entries, catalogue, jobs, blocks] =
            ["entries", "catalogue", "jobs", "blocks"].map(|kind| format!("{store}-v2.{kind}"));
        Self { entries, catalogue, jobs, blocks }
    }

    /// Returns the alias through which one index is written.
    pub(crate) fn alias(&self, index: Index) -> String {
        match index {
            Index::Entries | Index::Catalogue => self.family(index).0.to_owned(),
            Index::Jobs(period) | Index::Blocks(period) => format!("{}.{period}", self.family(index).0),
        }
    }

    /// Returns the name of the index itself.
    pub(crate) fn index(&self, index: Index) -> String {
        let (family, period) = self.family(index);
        format!("{family}-{period:04}")
    }

    /// Returns the alias that searches use, and the index's period.
    fn family(&self, index: Index) -> (&str, u32) {
        match index {
            Index::Entries => (&self.entries, 0),
            Index::Catalogue => (&self.catalogue, 0),
            Index::Jobs(period) => (&self.jobs, period),
            Index::Blocks(period) => (&self.blocks, period),
        }
    }
}

/// Creates an index with its aliases, unless it exists.
pub(crate) fn create(engine: &Engine, cluster: &Cluster, index: Index) -> EngineResult<()> {
    let names = &engine.names;
    let settings = json!({
        "number_of_shards": if index == Index::Entries { 1 } else { cluster.shards },
        "number_of_replicas": cluster.replicas,
        // An acknowledgement counts on these two, whatever the cluster's defaults are.
        "replication.type": "DOCUMENT",
        "translog.durability": "request",
        "codec": if let Index::Blocks(_) = index { "best_compression" } else { "default" },
        // Whoever needs a write to be seen asks for a refresh.
        "refresh_interval": "30s",
    });
    let aliases = json!({names.alias(index): {}, names.family(index).0: {}});
    let request = json!({"aliases": aliases, "settings": settings, "mappings": mappings(index)});
    match engine.call(Method::PUT, &names.index(index), request.to_string())? {
        reply if reply.is_error("resource_already_exists_exception") => Ok(()),
        reply => reply.ok().map(drop),
    }
}

/// Returns true if there is an index or an alias of this name.
pub(crate) fn exists(engine: &Engine, name: &str) -> EngineResult<bool> {
    match engine.call(Method::HEAD, name, "")? {
        reply if reply.status == StatusCode::NOT_FOUND => Ok(false),
        reply => reply.ok().map(|_| true),
    }
}

/// Deletes an index by its own name, if it exists.
pub(crate) fn delete(engine: &Engine, name: &str) -> EngineResult<()> {
    match engine.call(Method::DELETE, name, "")? {
        reply if reply.is_error("index_not_found_exception") => Ok(()),
        reply => reply.ok().map(drop),
    }
}

fn mappings(index: Index) -> Value {
    let (long, summed) = (json!({"type": "long"}), json!({"type": "long", "index": false}));
    let (terms, sorted) = (json!({"type": "keyword", "doc_values": false}), json!({"type": "keyword", "index": false}));
    let (keyword, payload) = (json!({"type": "keyword"}), json!({"type": "binary", "doc_values": true}));
    // OpenSearch skips the shards that lie outside a range only for a field of this type.
    let date = json!({"type": "date", "format": "epoch_millis"});
    // The daemon has case-folded the text and made the tokens, so the engine only splits them.
    let grams = json!({"type": "text", "analyzer": "whitespace", "index_options": "docs", "norms": false});
    let mut properties = match index {
        Index::Entries => json!({"key": terms, "order": sorted}),
        Index::Catalogue => json!({"kind": terms, "order": sorted, "due": long, "size": summed, "last_job": long}),
        Index::Blocks(_) => json!({"segment": long, "block": summed, "made": date, "grams": grams}),
        Index::Jobs(_) => json!({
            "no": {"type": "integer"}, "id": summed, "run": long, "arrival": long, "log_lines": summed, "log_bytes": summed,
            "created": long, "created_date": date, "ended": long, "duration": long, "changed": long,
            "written": long, "nonce": summed, "is_stale": {"type": "boolean"}, "baselines": long, "timelines": long,
            "provider_run": keyword, "run_facts": terms, "receipts": keyword, "segments": long, "chunks": terms,
            "columns": terms, "folded": terms, "long_columns": keyword, "grams": grams,
            "row": payload, "outline": payload, "texts": payload, "tests": payload, "test_names": payload,
            "versions": payload, "version_lists": payload,
        }),
    };
    if let Index::Jobs(_) = index {
        columns::value_fields().for_each(|field| properties[field] = keyword.clone());
    }
    let source = if let Index::Blocks(_) = index { json!({"enabled": false}) } else { json!({"includes": ["value"]}) };
    json!({"dynamic": false, "_source": source, "properties": properties})
}
