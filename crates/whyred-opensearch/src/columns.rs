//! Indexes a job's columns, and reads sets of job or block numbers back from OpenSearch.
//!
//! A set comes back as a bitmap, which is far cheaper than a list of hits. Each document stores its number as a word
//! index and a single bit, and an aggregation sums the bits of each word.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use serde_json::{Value, json};
use whyred_model::{Digest, fold};
use whyred_query::Filter;
use whyred_store::{JobNo, Result};

use crate::engine::{Engine, unexpected_reply};
use crate::query_dsl::{all_of, any_of};

/// Users can name any number of columns, but a mapping must stay small. So all columns share this many fields.
pub(crate) const VALUE_FIELDS: u8 = 64;
/// A longer value is indexed by its digest.
const MAX_VALUE_BYTES: usize = 4000;
/// The bits in a word of a bitmap. A sum of this many distinct powers of two is exact in floating point.
const WORD_BITS: u32 = 48;
const PAGE_WORDS: usize = 20_000;
/// More wildcard patterns than this would cost OpenSearch more time than they save.
const MAX_PATTERNS: usize = 32;
const MAX_PIECE_BYTES: usize = 32;
const MAX_TERMS: usize = 10_000;

/// Identifies a column by a hash of its name. `text` prefixes the column's terms, and `field` is the shared field that
/// holds them.
pub(crate) struct ColumnTag {
    text: String,
    pub(crate) field: String,
}

/// The form in which a column's value is indexed.
pub(crate) enum IndexedValue<'a> {
    Whole(&'a str),
    /// The digest of a long value.
    Long(&'a str),
}

impl ColumnTag {
    pub(crate) fn of(name: &str) -> Self {
        let digest = Digest::of_bytes(name.as_bytes());
        Self { text: digest.to_string()[..16].to_owned(), field: format!("v{}", digest.to_bytes()[15] % VALUE_FIELDS) }
    }

    /// Returns the value that a term encodes, or None if the term belongs to another column.
    pub(crate) fn value_in<'a>(&self, term: &'a str) -> Option<IndexedValue<'a>> {
        let rest = term.strip_prefix(&self.text)?;
        rest.strip_prefix('=').map(IndexedValue::Whole).or_else(|| rest.strip_prefix('#').map(IndexedValue::Long))
    }

    /// Returns a query for the jobs that have this column.
    pub(crate) fn is_present(&self) -> Value {
        json!({"term": {"columns": self.text}})
    }

    /// Returns a query for the jobs that have this value in the column, ignoring case.
    pub(crate) fn has(&self, value: &str) -> Value {
        json!({"term": {"folded": self.folded(&fold(value))}})
    }

    /// Returns a query that matches every job with a value that the filter accepts, and perhaps others.
    pub(crate) fn candidates_for(&self, filter: &Filter) -> Value {
        let Some(globs) = filter.globs() else { return self.is_present() };
        let (whole, patterns): (Vec<_>, Vec<_>) = globs.into_iter().partition(|pieces| pieces.len() == 1);
        if patterns.len() > MAX_PATTERNS || whole.len() > MAX_TERMS {
            return self.is_present();
        }
        let terms: Vec<String> =
            whole.iter().map(|pieces| self.folded(&pieces[0])).chain([format!("{}#", self.text)]).collect();
        let wildcard = |pieces: Vec<Vec<u8>>| {
            let longest = pieces[1..]
                .iter()
                .max_by_key(|piece| piece.len())
                .map(|piece| wildcard_prefix(piece))
                .unwrap_or_default();
            json!({"wildcard": {"folded": format!("{}={}*{longest}*", self.text, wildcard_prefix(&pieces[0]))}})
        };
        all_of([
            self.is_present(),
            any_of(patterns.into_iter().map(wildcard).chain([json!({"terms": {"folded": terms}})])),
        ])
    }

    /// Returns the term for a case-folded value. All values that are too long to index share one term.
    fn folded(&self, folded: &[u8]) -> String {
        match folded.len() <= MAX_VALUE_BYTES {
            true => format!("{}={}", self.text, String::from_utf8_lossy(folded)),
            false => format!("{}#", self.text),
        }
    }
}

/// Returns the first bytes of a literal, escaped for use in a wildcard pattern.
fn wildcard_prefix(piece: &[u8]) -> String {
    let text = String::from_utf8_lossy(piece);
    text[..text.floor_char_boundary(MAX_PIECE_BYTES)].replace('\\', "\\\\").replace('?', "\\?")
}

pub(crate) fn digest_of(value: &str) -> String {
    Digest::of_bytes(value.as_bytes()).to_string()
}

/// Returns the document fields that index a job's columns.
pub(crate) fn fields(no: JobNo, values: &BTreeSet<(String, String)>) -> Value {
    let mut terms: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let mut add = |field: &str, term| terms.entry(field.to_owned()).or_default().insert(term);
    for (name, value) in values {
        let tag = ColumnTag::of(name);
        match value.len() <= MAX_VALUE_BYTES {
            true => add(&tag.field, format!("{}={value}", tag.text)),
            false => add(&tag.field, format!("{}#{}", tag.text, digest_of(value))),
        };
        // No filter reads the columns of text lines.
        if !name.starts_with('#') {
            add("folded", tag.folded(&fold(value)));
        }
        add("columns", tag.text);
    }
    with_number(no, json!(terms))
}

/// Returns a partial document that clears all column fields, and the fields named in `others`.
pub(crate) fn null_fields(others: [&str; 2]) -> Value {
    let names = others.into_iter().chain(["folded", "columns"]).map(str::to_owned);
    names.chain((0..VALUE_FIELDS).map(|field| format!("v{field}"))).map(|name| (name, Value::Null)).collect()
}

/// Returns a checksum of each column's values, by which a commit tells which columns it has changed.
pub(crate) fn checksums(values: &BTreeSet<(String, String)>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (name, value) in values {
        *sums.entry(name.clone()).or_default() ^=
            u128::from_be_bytes(Digest::of_bytes(value.as_bytes()).to_bytes()) as u64;
    }
    sums
}

/// Gives a document the fields by which [`numbers_by_value`] returns its number.
pub(crate) fn with_number(number: u32, mut source: Value) -> Value {
    source["word"] = (number / WORD_BITS).into();
    source["bit"] = (1u64 << (number % WORD_BITS)).into();
    source
}

/// Returns, for each value of `field`, the numbers of the documents that have the value and match `query`.
///
/// Without a field, all numbers are returned under the empty string. No two matching documents may have the same number
/// and value, since their bits are summed.
pub(crate) fn numbers_by_value(
    engine: &Engine,
    index: &str,
    query: Value,
    field: Option<&str>,
    allow_partial: bool,
) -> Result<BTreeMap<String, RoaringBitmap>> {
    let source = |name: &str, field: &str| json!({name: {"terms": {"field": field}}});
    let sources = Vec::from_iter(field.map(|field| source("value", field)).into_iter().chain([source("word", "word")]));
    let words =
        json!({"composite": {"size": PAGE_WORDS, "sources": sources}, "aggs": {"bits": {"sum": {"field": "bit"}}}});
    let mut request = json!({"query": query, "size": 0, "track_total_hits": false, "aggs": {"words": words}});
    let mut sets: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
    loop {
        let reply = engine.search(index, &request, allow_partial)?;
        let words =
            reply["aggregations"]["words"]["buckets"].as_array().ok_or_else(|| unexpected_reply("no groups"))?;
        for word in words {
            let (position, bits) = word["key"]["word"]
                .as_u64()
                .zip(word["bits"]["value"].as_f64())
                .ok_or_else(|| unexpected_reply("half a group"))?;
            let value = match &word["key"]["value"] {
                Value::Number(number) => number.to_string(),
                other => other.as_str().unwrap_or_default().to_owned(),
            };
            let bits = (0..WORD_BITS).filter(|bit| (bits as u64 >> bit) & 1 == 1);
            sets.entry(value).or_default().extend(bits.map(|bit| position as u32 * WORD_BITS + bit));
        }
        match words.get(PAGE_WORDS - 1) {
            Some(last) => request["aggs"]["words"]["composite"]["after"] = last["key"].clone(),
            None => return Ok(sets),
        }
    }
}
