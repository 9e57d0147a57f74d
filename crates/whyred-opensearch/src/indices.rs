//! Creates the three indices. Writes go through aliases, so that no write can recreate a deleted index as an empty one.

use reqwest::Method;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::columns::VALUE_FIELDS;
use crate::engine::Engine;
use crate::errors::EngineResult;

/// This index holds the head, the catalogue's rows and the leases.
pub(crate) const ROWS: &str = "catalogue";
/// This index holds the versions of jobs and segments, each valid from one commit until another.
pub(crate) const VERSIONS: &str = "jobs";
/// This index holds the trigrams of each block.
pub(crate) const BLOCKS: &str = "blocks";

/// Tombstones must outlast a daemon that stalls while it applies a commit. Otherwise its late writes could undo newer
/// deletes.
const DELETES_REMEMBERED_FOR: &str = "30m";

pub(crate) fn alias(name: &str, index: &str) -> String {
    format!("{name}-{index}")
}

/// Creates an index with its alias, unless it exists.
pub(crate) fn create(engine: &Engine, cluster: &Cluster, index: &str) -> EngineResult<()> {
    let alias = alias(&cluster.name, index);
    if engine.call(Method::HEAD, &format!("_alias/{alias}"), "")?.status.is_success() {
        return Ok(());
    }
    let settings = json!({
        "number_of_shards": cluster.shards,
        "number_of_replicas": cluster.replicas,
        // A commit counts on these two, whatever the cluster's defaults are.
        "replication.type": "DOCUMENT",
        "translog.durability": "request",
        "gc_deletes": DELETES_REMEMBERED_FOR,
        // Whoever needs to see a commit asks for a refresh.
        "refresh_interval": "30s",
    });
    let request = json!({"aliases": {&alias: {}}, "settings": settings, "mappings": mappings(index)});
    match engine.call(Method::PUT, &format!("{alias}-1"), request.to_string())? {
        reply if reply.json["error"]["type"] == "resource_already_exists_exception" => Ok(()),
        reply => reply.ok().map(drop),
    }
}

fn mappings(index: &str) -> Value {
    let (long, summed) = (json!({"type": "long"}), json!({"type": "long", "index": false}));
    let terms = json!({"type": "keyword", "doc_values": false});
    let mut properties = match index {
        ROWS => json!({"listed": terms, "order": {"type": "keyword", "index": false}}),
        VERSIONS => json!({
            "serial": long, "no": {"type": "integer"}, "born": long, "died": long, "word": summed, "bit": summed,
            "row": {"type": "binary", "doc_values": true}, "columns": terms, "folded": terms,
        }),
        // The daemon has case-folded the text and made the tokens, so the engine only splits them.
        _ => json!({
            "segment": long, "word": summed, "bit": summed,
            "grams": {"type": "text", "analyzer": "whitespace", "index_options": "docs", "norms": false},
        }),
    };
    if index == VERSIONS {
        for field in 0..VALUE_FIELDS {
            properties[format!("v{field}")] = json!({"type": "keyword", "index": false});
        }
    }
    json!({"dynamic": false, "_source": {"enabled": index != BLOCKS}, "properties": properties})
}
