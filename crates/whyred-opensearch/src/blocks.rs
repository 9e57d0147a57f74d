//! The candidate index: a document for each block, with a token for each trigram of its folded text.

use std::ops::Range;

use foldhash::HashMap;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde_json::{Value, json};
use whyred_model::fold_into;
use whyred_query::Needs;
use whyred_store::{DistinctTrigrams, Result, Segment, SegmentId, in_background, trigrams};

use crate::catalogue::Catalogue;
use crate::columns::{numbered, numbers_by};
use crate::versions::{SegmentFacts, all_of, any_of};

/// The token of one more document after a segment's blocks. Without that one, the segment is scanned.
const COMPLETE: &str = "complete";
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const BLOCKS_PER_REQUEST: u32 = 64;
/// OpenSearch takes 1,024 clauses, and more than a few trigrams of one text narrow nothing further.
const MAX_CLAUSES: usize = 512;
const MAX_GRAMS_PER_TEXT: usize = 64;

pub(crate) fn index(catalogue: &Catalogue, id: SegmentId, segment: &Segment) -> Result<()> {
    let action = |block: u32, grams: &str| {
        let source = numbered(block, json!({"segment": id, "grams": grams}));
        format!("{}\n{source}\n", json!({"index": target(catalogue, id, block)}))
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
    // Whoever sees the last document must see all others.
    catalogue.engine.refresh(&catalogue.blocks)?;
    catalogue.engine.bulk(&[action(count, COMPLETE)])?;
    catalogue.engine.refresh(&catalogue.blocks)
}

/// The documents must be searchable, which a refresh sees to.
pub(crate) fn remove(catalogue: &Catalogue, id: SegmentId) -> Result<()> {
    let found = numbers_by(&catalogue.engine, &catalogue.blocks, json!({"term": {"segment": id}}), None, false)?;
    let blocks = found.into_values().flatten().rev();
    let mut actions =
        Vec::from_iter(blocks.map(|block| format!("{}\n", json!({"delete": target(catalogue, id, block)}))));
    // A search that is still under way turns to scanning before it can miss a block.
    let others = actions.split_off(actions.len().min(1));
    if !actions.is_empty() {
        catalogue.engine.bulk(&actions)?;
        catalogue.engine.refresh(&catalogue.blocks)?;
    }
    catalogue.engine.bulk(&others)
}

/// It leaves out the segments that are not indexed in full.
pub(crate) fn candidates(
    catalogue: &Catalogue,
    segments: &[&SegmentFacts],
    needs: &Needs,
) -> Result<HashMap<SegmentId, RoaringBitmap>> {
    let ids = Vec::from_iter(segments.iter().map(|facts| facts.row.id));
    let wanted = any_of([condition(needs, &mut { MAX_CLAUSES }), json!({"term": {"grams": COMPLETE}})]);
    let query = all_of([json!({"terms": {"segment": ids}}), wanted]);
    let mut found = numbers_by(&catalogue.engine, &catalogue.blocks, query, Some("segment"), false)?;
    let complete = |facts: &&SegmentFacts| {
        let mut blocks = found.remove(&facts.row.id.to_string())?;
        blocks.remove(facts.blocks).then_some((facts.row.id, blocks))
    };
    Ok(segments.iter().filter_map(complete).collect())
}

/// Once the clauses are used up, it asks for less, and so proposes more.
fn condition(needs: &Needs, clauses_left: &mut usize) -> Value {
    *clauses_left = clauses_left.saturating_sub(1);
    match needs {
        Needs::Text(text) => {
            let grams = trigrams(text).step_by(text.len() / MAX_GRAMS_PER_TEXT + 1).take(*clauses_left);
            let terms = Vec::from_iter(grams.map(|trigram| json!({"term": {"grams": tokens([trigram])}})));
            *clauses_left -= terms.len();
            all_of(terms)
        }
        Needs::All(parts) => {
            all_of(parts.iter().map_while(|part| (*clauses_left > 0).then(|| condition(part, clauses_left))))
        }
        Needs::Any(options) => {
            let all = options.iter().map(|option| (*clauses_left > 0).then(|| condition(option, clauses_left)));
            all.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()).map_or_else(|| all_of([]), any_of)
        }
    }
}

/// Three digits of a hash for each, with spaces between them.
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

fn target(catalogue: &Catalogue, id: SegmentId, block: u32) -> Value {
    json!({"_index": catalogue.blocks, "_id": format!("{id}/{block}")})
}
