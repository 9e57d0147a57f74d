//! The three indices, each behind an alias, so that no write can bring a deleted one back empty.

use reqwest::Method;
use serde_json::{Value, json};
use whyred_store::Result;

use crate::Cluster;
use crate::columns::VALUE_FIELDS;
use crate::engine::Engine;

/// The head, rows by their keys, and leases.
pub(crate) const ROWS: &str = "catalogue";
/// Each job and each segment, as it was from one commit until another.
pub(crate) const VERSIONS: &str = "jobs";
/// The trigrams of each block.
pub(crate) const BLOCKS: &str = "blocks";

/// It must outlast a daemon that stalls while it applies a commit, whose writes could else undo later deletes.
const DELETES_REMEMBERED_FOR: &str = "30m";

pub(crate) fn alias(name: &str, index: &str) -> String {
    format!("{name}-{index}")
}

/// Does nothing if the index is there.
pub(crate) fn create(engine: &Engine, cluster: &Cluster, index: &str) -> Result<()> {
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
        // The daemon has folded the text and made the tokens, so the engine only splits them.
        _ => json!({
            "segment": long, "word": summed, "bit": summed,
            "grams": {"type": "text", "analyzer": "whitespace", "index_options": "docs", "norms": false},
        }),
    };
    for field in (0..VALUE_FIELDS).filter(|_| index == VERSIONS) {
        properties[format!("v{field}")] = json!({"type": "keyword", "index": false});
    }
    json!({"dynamic": false, "_source": {"enabled": index != BLOCKS}, "properties": properties})
}
