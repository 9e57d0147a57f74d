//! Turns case-folded text into the tokens that OpenSearch indexes, and prefilters into queries for those tokens.
//!
//! A token stands for the hash of a trigram or of a long gram. Only the long grams whose hashes lie in the lowest
//! quarter get one. A query's text picks the same grams as the indexed text, and the index stays small.

use serde_json::Value;
use whyred_query::Prefilter;
use whyred_store::trigrams;

use crate::long_grams::long_gram_hashes;
use crate::query_dsl::{all_of, any_of, term};

/// OpenSearch allows 1,024 clauses in a query, and further grams hardly narrow the candidates.
pub(crate) const MAX_CLAUSES: usize = 384;
const MAX_GRAMS_PER_TEXT: usize = 48;
const TRIGRAM_BITS: u32 = 16;
/// The tokens of long grams are numbered from here on, and there are as many of them.
const LONG_TOKENS: usize = 1 << 17;
/// The number of hashes of long grams, of which the lowest quarter get a token.
const LONG_HASHES: usize = 4 * LONG_TOKENS;
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// Returns the distinct tokens of a text, with spaces between them. This overwrites `text`.
///
/// They are sorted, since OpenSearch keeps a copy of them until it merges, and sorted text compresses well.
pub(crate) fn tokens(text: &mut Vec<u8>) -> String {
    // A byte for each token can be set without reading it first. The last one takes the grams that get no token.
    let mut is_present = vec![0u8; 2 * LONG_TOKENS + 1];
    trigrams(text).for_each(|trigram| is_present[trigram_token(trigram)] = 1);
    long_gram_hashes(text, LONG_HASHES).for_each(|hash| is_present[LONG_TOKENS + hash.min(LONG_TOKENS)] = 1);
    let mut tokens = String::new();
    // Most tokens are absent, so the bytes are checked in groups of eight.
    for (group, bytes) in is_present.as_chunks::<8>().0.iter().enumerate().filter(|(_, bytes)| **bytes != [0; 8]) {
        (0..8)
            .filter(|&offset| bytes[offset] == 1)
            .for_each(|offset| tokens.extend(spelled(8 * group + offset).chain([' '])));
    }
    tokens
}

/// Translates a prefilter into a query. Once the clauses are used up, it drops conditions and so matches more blocks.
pub(crate) fn prefilter_query(prefilter: &Prefilter, clauses_left: &mut usize) -> Value {
    *clauses_left = clauses_left.saturating_sub(1);
    match prefilter {
        Prefilter::Text(text) => {
            let mut scratch = text.clone();
            let long = long_gram_hashes(&mut scratch, LONG_HASHES).filter(|&hash| hash < LONG_TOKENS);
            let long = long.map(|hash| LONG_TOKENS + hash).take(MAX_GRAMS_PER_TEXT);
            let short = trigrams(text).step_by(text.len() / MAX_GRAMS_PER_TEXT + 1).map(trigram_token);
            let wanted = long.chain(short).take(*clauses_left);
            let terms = Vec::from_iter(wanted.map(|token| term("grams", String::from_iter(spelled(token)))));
            *clauses_left -= terms.len();
            all_of(terms)
        }
        Prefilter::Phrase(_) => all_of([]),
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

fn trigram_token(trigram: u32) -> usize {
    (trigram.wrapping_mul(0x9e37_79b1) >> (32 - TRIGRAM_BITS)) as usize
}

/// Writes a token as three Base64 digits.
fn spelled(token: usize) -> impl Iterator<Item = char> {
    [12, 6, 0].into_iter().map(move |shift| char::from(DIGITS[(token >> shift) % 64]))
}
