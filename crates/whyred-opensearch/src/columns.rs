//! How a job's columns are indexed, and how sets of numbers come back from OpenSearch.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use serde_json::{Value, json};
use whyred_model::{Digest, fold};
use whyred_query::Filter;
use whyred_store::{JobNo, Result};

use crate::engine::{Engine, odd};
use crate::versions::{all_of, any_of};

/// Users name columns as they like, and a mapping must stay small, so all share this many fields.
pub(crate) const VALUE_FIELDS: u8 = 64;
/// A longer value is indexed by its digest.
const MAX_VALUE_BYTES: usize = 4000;
/// A sum of this many distinct powers of two is exact in floating point.
const WORD_BITS: u32 = 48;
const PAGE_WORDS: usize = 20_000;
/// More would take OpenSearch longer than they save.
const MAX_PATTERNS: usize = 32;
const MAX_PIECE_BYTES: usize = 32;
const MAX_TERMS: usize = 10_000;

/// A column, by a hash of its name.
pub(crate) struct Tag {
    text: String,
    pub(crate) field: String,
}

pub(crate) enum Indexed<'a> {
    Whole(&'a str),
    /// The digest of a long value.
    Long(&'a str),
}

impl Tag {
    pub(crate) fn of(name: &str) -> Self {
        let digest = Digest::of_bytes(name.as_bytes());
        Self { text: digest.to_string()[..16].to_owned(), field: format!("v{}", digest.to_bytes()[15] % VALUE_FIELDS) }
    }

    /// None for a term of another column.
    pub(crate) fn value_in<'a>(&self, term: &'a str) -> Option<Indexed<'a>> {
        let rest = term.strip_prefix(&self.text)?;
        rest.strip_prefix('=').map(Indexed::Whole).or_else(|| rest.strip_prefix('#').map(Indexed::Long))
    }

    pub(crate) fn is_present(&self) -> Value {
        json!({"term": {"columns": self.text}})
    }

    pub(crate) fn has(&self, value: &str) -> Value {
        json!({"term": {"folded": self.folded(&fold(value))}})
    }

    /// It holds for at least the jobs with a value that the filter accepts.
    pub(crate) fn may_pass(&self, filter: &Filter) -> Value {
        let Some(globs) = filter.globs() else { return self.is_present() };
        let (whole, patterns): (Vec<_>, Vec<_>) = globs.into_iter().partition(|pieces| pieces.len() == 1);
        if patterns.len() > MAX_PATTERNS || whole.len() > MAX_TERMS {
            return self.is_present();
        }
        let terms: Vec<String> =
            whole.iter().map(|pieces| self.folded(&pieces[0])).chain([format!("{}#", self.text)]).collect();
        let wildcard = |pieces: &[Vec<u8>]| {
            let longest =
                pieces[1..].iter().max_by_key(|piece| piece.len()).map(|piece| start_of(piece)).unwrap_or_default();
            json!({"wildcard": {"folded": format!("{}={}*{longest}*", self.text, start_of(&pieces[0]))}})
        };
        all_of([
            self.is_present(),
            any_of(patterns.into_iter().map(wildcard).chain([json!({"terms": {"folded": terms}})])),
        ])
    }

    fn folded(&self, folded: &[u8]) -> String {
        match folded.len() <= MAX_VALUE_BYTES {
            true => format!("{}={}", self.text, String::from_utf8_lossy(folded)),
            false => format!("{}#", self.text),
        }
    }
}

/// As part of a wildcard pattern.
fn start_of(piece: &[u8]) -> String {
    let text = String::from_utf8_lossy(piece);
    text[..text.floor_char_boundary(MAX_PIECE_BYTES)].replace('\\', "\\\\").replace('?', "\\?")
}

pub(crate) fn digest_of(value: &str) -> String {
    Digest::of_bytes(value.as_bytes()).to_string()
}

/// The fields of a job's version.
pub(crate) fn fields(no: JobNo, values: &BTreeSet<(String, String)>) -> Value {
    let mut terms: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let mut add = |field: &str, term| terms.entry(field.to_owned()).or_default().insert(term);
    for (name, value) in values {
        let tag = Tag::of(name);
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
    numbered(no, json!(terms))
}

/// Those fields and `others`, all empty.
pub(crate) fn no_fields(others: [&str; 2]) -> Value {
    let names = others.into_iter().chain(["folded", "columns"]).map(str::to_owned);
    names.chain((0..VALUE_FIELDS).map(|field| format!("v{field}"))).map(|name| (name, Value::Null)).collect()
}

pub(crate) fn checksums(values: &BTreeSet<(String, String)>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (name, value) in values {
        *sums.entry(name.clone()).or_default() ^=
            u128::from_be_bytes(Digest::of_bytes(value.as_bytes()).to_bytes()) as u64;
    }
    sums
}

/// Gives a document the fields by which [`numbers_by`] returns its number.
pub(crate) fn numbered(number: u32, mut source: Value) -> Value {
    (source["word"], source["bit"]) = ((number / WORD_BITS).into(), (1u64 << (number % WORD_BITS)).into());
    source
}

/// For each value of `field`, the numbers of the documents that have it and meet `query`. Without a field, all are
/// under the empty text. No two of the documents may have the same number and value.
pub(crate) fn numbers_by(
    engine: &Engine,
    index: &str,
    query: Value,
    field: Option<&str>,
    may_be_short: bool,
) -> Result<BTreeMap<String, RoaringBitmap>> {
    let source = |name: &str, field: &str| json!({name: {"terms": {"field": field}}});
    let sources = Vec::from_iter(field.map(|field| source("value", field)).into_iter().chain([source("word", "word")]));
    let words =
        json!({"composite": {"size": PAGE_WORDS, "sources": sources}, "aggs": {"bits": {"sum": {"field": "bit"}}}});
    let mut request = json!({"query": query, "size": 0, "track_total_hits": false, "aggs": {"words": words}});
    let mut sets: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
    loop {
        let reply = engine.search(index, &request, may_be_short)?;
        let words = reply["aggregations"]["words"]["buckets"].as_array().ok_or_else(|| odd("no groups"))?;
        for word in words {
            let (position, bits) =
                word["key"]["word"].as_u64().zip(word["bits"]["value"].as_f64()).ok_or_else(|| odd("half a group"))?;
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
