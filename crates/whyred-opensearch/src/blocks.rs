//! The block index proposes the blocks that may match a text. It has a document for each block, with a token for each
//! trigram of the block's case-folded text.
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
use whyred_store::{DistinctTrigrams, Result, Segment, SegmentId, in_background, trigrams};

use crate::documents::{Action, Refresh, buckets_of, scan};
use crate::engine::{Engine, unexpected_reply};
use crate::indices::Index;
use crate::periods::Counter;
use crate::query_dsl::{all_of, any_of, compare, term, terms};
use crate::segments::{SegmentRef, time_of};

/// The token of the completion marker, an extra document after a segment's blocks. A segment without one is scanned.
const COMPLETE: &str = "complete";
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
/// Trigrams are hashed to this many bits. More would make the index larger than the text, since a term with few
/// documents takes far more space for each than a common one.
const TOKEN_BITS: u32 = 15;
const BLOCKS_PER_REQUEST: u32 = 64;
/// OpenSearch makes at most 65,535 buckets for one search.
const BLOCKS_PER_SEARCH: u32 = 60_000;
/// OpenSearch allows 1,024 clauses in a query, and further trigrams hardly narrow the candidates.
pub(crate) const MAX_CLAUSES: usize = 384;
const MAX_GRAMS_PER_TEXT: usize = 64;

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
        let (mut distinct, mut folded, mut actions) = (DistinctTrigrams::default(), Vec::new(), Vec::new());
        for block in blocks {
            segment.scan_block(block, |text| {
                fold_into(text, &mut folded);
                false
            })?;
            actions.push(action(block, &tokens(distinct.of(&folded))));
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
        let reply = engine.search_reachable(&engine.names.blocks, &request)?;
        for segment in buckets_of(&reply["aggregations"]["segments"])? {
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

/// Translates a prefilter into a query. Once the clauses are used up, it drops conditions and so matches more blocks.
pub(crate) fn prefilter_query(prefilter: &Prefilter, clauses_left: &mut usize) -> Value {
    *clauses_left = clauses_left.saturating_sub(1);
    match prefilter {
        Prefilter::Text(text) => {
            let grams = trigrams(text).step_by(text.len() / MAX_GRAMS_PER_TEXT + 1);
            // A block has no trigram that spans two lines.
            let grams = grams.filter(|trigram| !trigram.to_le_bytes().contains(&b'\n')).take(*clauses_left);
            let terms = Vec::from_iter(grams.map(|trigram| term("grams", tokens([trigram]))));
            *clauses_left -= terms.len();
            all_of(terms)
        }
        Prefilter::All(parts) => {
            all_of(parts.iter().map_while(|part| (*clauses_left > 0).then(|| prefilter_query(part, clauses_left))))
        }
        Prefilter::Any(options) => {
            let mut queries = Vec::new();
            for option in options {
                // Leaving out an option would lose matches, so the whole condition is dropped.
                if *clauses_left == 0 {
                    return all_of([]);
                }
                queries.push(prefilter_query(option, clauses_left));
            }
            if queries.is_empty() { all_of([]) } else { any_of(queries) }
        }
    }
}

/// Writes the distinct hashes of trigrams as three Base64 digits each, with spaces between them.
pub(crate) fn tokens(trigrams: impl IntoIterator<Item = u32>) -> String {
    let mut seen = [0u64; 1 << (TOKEN_BITS - 6)];
    let mut text = String::new();
    for trigram in trigrams {
        let hash = (trigram.wrapping_mul(0x9e37_79b1) >> (32 - TOKEN_BITS)) as usize;
        if seen[hash / 64] & 1 << (hash % 64) == 0 {
            seen[hash / 64] |= 1 << (hash % 64);
            text.extend([DIGITS[hash >> 12], DIGITS[(hash >> 6) % 64], DIGITS[hash % 64], b' '].map(char::from));
        }
    }
    text.pop();
    text
}
