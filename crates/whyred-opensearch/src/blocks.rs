//! The block index proposes the blocks that may match a text. It has a document for each block, with a token for each
//! trigram of the block's case-folded text.

use std::ops::Range;

use foldhash::HashMap;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde_json::{Value, json};
use whyred_model::fold_into;
use whyred_query::Prefilter;
use whyred_store::{DistinctTrigrams, Result, Segment, SegmentId, in_background, trigrams};

use crate::catalogue::Catalogue;
use crate::columns::{numbers_by_value, with_number};
use crate::query_dsl::{all_of, any_of};
use crate::versions::SegmentMeta;

/// The token of the completion marker, an extra document after a segment's blocks. A segment without one is scanned.
const COMPLETE: &str = "complete";
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const BLOCKS_PER_REQUEST: u32 = 64;
/// OpenSearch allows 1,024 clauses in a query, and further trigrams hardly narrow the candidates.
const MAX_CLAUSES: usize = 512;
const MAX_GRAMS_PER_TEXT: usize = 64;

/// Indexes all blocks of a segment, and makes them searchable before it returns.
pub(crate) fn index(catalogue: &Catalogue, id: SegmentId, segment: &Segment) -> Result<()> {
    let action = |block: u32, grams: &str| {
        let source = with_number(block, json!({"segment": id, "grams": grams}));
        format!("{}\n{source}\n", json!({"index": document_address(catalogue, id, block)}))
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
        catalogue.engine.bulk(&actions)
    };
    let count = segment.block_count();
    let starts = Vec::from_iter((0..count).step_by(BLOCKS_PER_REQUEST as usize));
    in_background(|| starts.into_par_iter().try_for_each(|start| send(start..count.min(start + BLOCKS_PER_REQUEST))))?;
    // A search that sees the completion marker must also see every block.
    catalogue.engine.refresh(&catalogue.blocks)?;
    catalogue.engine.bulk(&[action(count, COMPLETE)])?;
    catalogue.engine.refresh(&catalogue.blocks)
}

/// Deletes a segment's documents. Only documents that a refresh has made searchable are found.
pub(crate) fn remove(catalogue: &Catalogue, id: SegmentId) -> Result<()> {
    let found = numbers_by_value(&catalogue.engine, &catalogue.blocks, json!({"term": {"segment": id}}), None, false)?;
    let blocks = found.into_values().flatten().rev();
    let mut actions =
        Vec::from_iter(blocks.map(|block| format!("{}\n", json!({"delete": document_address(catalogue, id, block)}))));
    // The completion marker is deleted first, so a running search falls back to scanning before it can miss a block.
    let others = actions.split_off(actions.len().min(1));
    if !actions.is_empty() {
        catalogue.engine.bulk(&actions)?;
        catalogue.engine.refresh(&catalogue.blocks)?;
    }
    catalogue.engine.bulk(&others)
}

/// Returns the candidate blocks of each segment. Segments that are not fully indexed are left out.
pub(crate) fn candidates(
    catalogue: &Catalogue,
    segments: &[&SegmentMeta],
    prefilter: &Prefilter,
) -> Result<HashMap<SegmentId, RoaringBitmap>> {
    let ids = Vec::from_iter(segments.iter().map(|meta| meta.info.id));
    let mut clauses_left = MAX_CLAUSES;
    let wanted = any_of([prefilter_query(prefilter, &mut clauses_left), json!({"term": {"grams": COMPLETE}})]);
    let query = all_of([json!({"terms": {"segment": ids}}), wanted]);
    let mut found = numbers_by_value(&catalogue.engine, &catalogue.blocks, query, Some("segment"), false)?;
    let complete = |meta: &&SegmentMeta| {
        let mut blocks = found.remove(&meta.info.id.to_string())?;
        blocks.remove(meta.blocks).then_some((meta.info.id, blocks))
    };
    Ok(segments.iter().filter_map(complete).collect())
}

/// Translates a prefilter into a query. Once the clauses are used up, it drops conditions and so matches more blocks.
fn prefilter_query(prefilter: &Prefilter, clauses_left: &mut usize) -> Value {
    *clauses_left = clauses_left.saturating_sub(1);
    match prefilter {
        Prefilter::Text(text) => {
            let grams = trigrams(text).step_by(text.len() / MAX_GRAMS_PER_TEXT + 1).take(*clauses_left);
            let terms = Vec::from_iter(grams.map(|trigram| json!({"term": {"grams": tokens([trigram])}})));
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

/// Encodes each trigram as three Base64 digits of its hash, with spaces between the tokens.
fn tokens(trigrams: impl IntoIterator<Item = u32>) -> String {
    let mut text = String::new();
    for trigram in trigrams {
        let hash = trigram.wrapping_mul(0x9e37_79b1);
        text.extend([26, 20, 14].map(|shift| char::from(DIGITS[(hash >> shift) as usize % 64])));
        text.push(' ');
    }
    text.pop();
    text
}

/// Returns the index and id of a block's document, as a bulk action names them.
fn document_address(catalogue: &Catalogue, id: SegmentId, block: u32) -> Value {
    json!({"_index": catalogue.blocks, "_id": format!("{id}/{block}")})
}
