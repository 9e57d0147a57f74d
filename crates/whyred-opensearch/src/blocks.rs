//! The block index proposes the blocks that may match a text. It has a document for each block, with the tokens of
//! the block's text.
//!
//! All documents of a segment are routed to one shard, where searches see them in the order of their writing.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde_json::{Value, json};
use whyred_model::fold_into;
use whyred_query::Prefilter;
use whyred_store::{Result, Segment, SegmentId, in_background};

use crate::documents::{Action, Refresh, buckets_of, scan};
use crate::engine::{Engine, PARTIAL_SEARCH, UNCACHED, unexpected_reply};
use crate::indices::Index;
use crate::periods::Counter;
use crate::query_dsl::{all_of, any_of, compare, term, terms};
use crate::segments::{SegmentRef, time_of};
use crate::tokens::{MAX_CLAUSES, prefilter_query, tokens};

/// The token of the completion marker, an extra document after a segment's blocks. A segment without one is scanned.
const COMPLETE: &str = "complete";
const BLOCKS_PER_REQUEST: u32 = 64;
/// OpenSearch makes at most 65,535 buckets for one search.
const BLOCKS_PER_SEARCH: u32 = 60_000;
/// A search for more segments than this goes to all shards anyway.
const MAX_ROUTED_SEGMENTS: usize = 32;

/// Returns the index that has a segment's blocks, which is that of the period in which the segment was made.
pub(crate) fn index_of(engine: &Engine, id: SegmentId) -> Result<Index> {
    Ok(Index::Blocks(Counter::read(engine)?.value.period_at(time_of(id))))
}

/// Indexes all blocks of a segment, and makes them searchable before it returns.
pub(crate) fn index(engine: &Engine, id: SegmentId, segment: &Segment) -> Result<()> {
    let alias = engine.names.alias(index_of(engine, id)?);
    let action = |block: u32, grams: &str| {
        let target = json!({"_index": alias, "_id": format!("{id}/{block}"), "routing": id.to_string()});
        let source = json!({"segment": id, "block": block, "made": time_of(id) / 1000, "grams": grams});
        Action::from_lines(format!("{}\n{source}\n", json!({"index": target})))
    };
    let send = |blocks: Range<u32>| {
        let (mut folded, mut actions) = (Vec::new(), Vec::new());
        for block in blocks {
            segment.scan_block(block, |text| {
                fold_into(text, &mut folded);
                false
            })?;
            actions.push(action(block, &tokens(&mut folded)));
        }
        engine.bulk(&actions, Refresh::Later).map(drop)
    };
    let count = segment.block_count();
    let starts = Vec::from_iter((0..count).step_by(BLOCKS_PER_REQUEST as usize));
    in_background(|| starts.into_par_iter().try_for_each(|start| send(start..count.min(start + BLOCKS_PER_REQUEST))))?;
    engine.bulk(&[action(count, COMPLETE)], Refresh::Now).map(drop)
}

/// Deletes a segment's documents, the completion marker first. A running search then scans before it can miss a block.
pub(crate) fn remove(engine: &Engine, id: SegmentId) -> Result<()> {
    let request = json!({"query": of_segments([id]), "sort": [{"block": "desc"}], "size": 5000, "_source": false});
    let mut actions = Vec::new();
    scan(request, &|request| engine.search(&engine.names.blocks, request), |hit| {
        let target = json!({"_index": hit["_index"], "_id": hit["_id"], "routing": id.to_string()});
        actions.push(Action::from_lines(format!("{}\n", json!({"delete": target}))));
        Ok(())
    })?;
    let others = actions.split_off(actions.len().min(1));
    engine.bulk(&actions, Refresh::Now)?;
    engine.bulk(&others, Refresh::Later).map(drop)
}

/// Returns the candidate blocks of each segment. Segments that are not fully indexed, or whose shard does not answer,
/// are left out.
pub(crate) fn candidates(
    engine: &Engine,
    segments: &BTreeSet<SegmentRef>,
    prefilter: &Prefilter,
) -> Result<HashMap<SegmentId, RoaringBitmap>> {
    let wanted = any_of([prefilter_query(prefilter, &mut { MAX_CLAUSES }), term("grams", COMPLETE)]);
    let mut found = HashMap::default();
    let mut waiting = segments.iter().filter_map(|segment| Some((segment.id, segment.blocks?))).peekable();
    while waiting.peek().is_some() {
        let (mut batch, mut size) = (HashMap::default(), 0);
        while size < BLOCKS_PER_SEARCH
            && let Some((id, blocks)) = waiting.next()
        {
            batch.insert(id, blocks);
            size += blocks + 2;
        }
        let blocks = json!({"terms": {"field": "block", "size": size, "order": {"_key": "asc"}}});
        let by_segment = json!({"terms": {"field": "segment", "size": batch.len()}, "aggs": {"blocks": blocks}});
        let query = all_of([of_segments(batch.keys().copied()), wanted.clone()]);
        let request = json!({"query": query, "size": 0, "track_total_hits": false, "aggs": {"segments": by_segment}});
        let mut path = format!("{}/{PARTIAL_SEARCH}&{UNCACHED}", engine.names.blocks);
        if batch.len() <= MAX_ROUTED_SEGMENTS {
            path += &format!("&routing={}", Vec::from_iter(batch.keys().map(SegmentId::to_string)).join(","));
        }
        let reply = match engine.try_search(&path, &request)? {
            reply if reply.lacks_all_shards() => continue,
            reply => reply.ok()?,
        };
        // A reply has no aggregations if each shard was either skipped or lost.
        for segment in reply["aggregations"]["segments"]["buckets"].as_array().into_iter().flatten() {
            let blocks = buckets_of(&segment["blocks"])?.iter().map(|block| Some(block["key"].as_u64()? as u32));
            let answer = segment["key"].as_u64().zip(blocks.collect::<Option<RoaringBitmap>>());
            let (id, mut blocks) = answer.ok_or_else(|| unexpected_reply("half a bucket"))?;
            if batch.get(&id).is_some_and(|&marker| blocks.remove(marker)) {
                found.insert(id, blocks);
            }
        }
    }
    Ok(found)
}

/// Returns a query for the documents of these segments. Its range of time lets OpenSearch skip the other periods.
fn of_segments(segments: impl IntoIterator<Item = SegmentId>) -> Value {
    let ids = BTreeSet::from_iter(segments);
    let [first, last] = [ids.first(), ids.last()].map(|id| id.map_or(0, |&id| time_of(id) / 1000));
    all_of([compare("made", "gte", first), compare("made", "lte", last), terms("segment", ids)])
}
