//! Indexes a job's columns as terms, and builds the queries that test their values.
//!
//! Each term starts with its column's tag. One character follows, which says what the rest of the term is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::{Value, json};
use whyred_model::{Digest, fold};
use whyred_query::{Field, KEYED_FIELDS_COLUMN};
use whyred_store::{SortValue, ValueTest};

use crate::query_dsl::{term, terms};

/// Users can name any number of axes and labels, but a mapping must stay small. So those columns share this many fields.
const SHARED_FIELDS: u8 = 32;
/// Aliases and internal columns are never grouped by. Their field is kept apart, since it has a value for every job.
const UNGROUPED_FIELD: &str = "ungrouped";
/// A longer value is indexed by its digest, and the daemon tests and sorts it.
pub(crate) const MAX_VALUE_BYTES: usize = 8000;
/// OpenSearch refuses to compile much longer patterns, so the daemon applies those.
const MAX_PATTERN_BYTES: usize = 200;
const MAX_WILDCARDS: usize = 64;

/// These characters precede a value, the digest of a long value, a sort key and a number.
const WHOLE: char = '=';
const LONG: char = '!';
const SORT_KEY: char = '<';
const NUMBER: char = '+';

/// Returns a job's sort key: its own term for one if it has that, and else its first value as text.
const SORT_SCRIPT: &str = "for (String term : doc[params.field]) {
    if (term.startsWith(params.key)) { return term.substring(params.key.length()); }
    if (term.startsWith(params.whole)) { return 't' + term.substring(params.whole.length()); }
} return params.missing;";

/// Says where a column is indexed.
pub(crate) struct Column {
    /// A hash of the column's name.
    pub(crate) tag: String,
    /// The field that has the column's values.
    pub(crate) field: String,
}

/// The form in which a value is indexed.
pub(crate) enum IndexedValue<'a> {
    Whole(&'a str),
    /// The digest of a long value.
    Long(&'a str),
}

/// Returns the names of all fields that hold values.
pub(crate) fn value_fields() -> impl Iterator<Item = String> {
    let own = Field::fixed().map(|field| field.column()).chain([KEYED_FIELDS_COLUMN.to_owned()]);
    let shared = (0..SHARED_FIELDS).map(|number| format!("shared_{number}"));
    own.map(|name| Column::of(&name).field).chain(shared).chain([UNGROUPED_FIELD.to_owned()])
}

impl Column {
    pub(crate) fn of(name: &str) -> Self {
        let digest = Digest::of_bytes(name.as_bytes());
        let field = if name != KEYED_FIELDS_COLUMN && name.starts_with(['#', '~']) {
            UNGROUPED_FIELD.to_owned()
        } else if name.contains('.') {
            format!("shared_{}", digest.to_bytes()[15] % SHARED_FIELDS)
        } else {
            format!("column_{}", name.trim_start_matches('#'))
        };
        Self { tag: format!("{:016x}", digest.short()), field }
    }

    /// Returns the value that a term encodes, or None if the term is no value of this column.
    pub(crate) fn value_in<'a>(&self, term: &'a str) -> Option<IndexedValue<'a>> {
        let rest = term.strip_prefix(&self.tag)?;
        rest.strip_prefix(WHOLE).map(IndexedValue::Whole).or_else(|| rest.strip_prefix(LONG).map(IndexedValue::Long))
    }

    /// Returns a regex in Lucene's syntax for the terms that are values of this column.
    pub(crate) fn values_regex(&self) -> String {
        format!("{}[{WHOLE}{LONG}].*", self.tag)
    }

    /// Returns a query for the jobs that have this column.
    pub(crate) fn is_present(&self) -> Value {
        term("columns", &self.tag)
    }

    /// Returns a query for the jobs that have one of these short values.
    pub(crate) fn has_any(&self, values: impl IntoIterator<Item = String>) -> Value {
        terms(&self.field, values.into_iter().map(|value| self.term(WHOLE, &value)))
    }

    /// Returns a query for the jobs that have the long value with this digest.
    pub(crate) fn has_long_value(&self, digest: &str) -> Value {
        term(&self.field, self.term(LONG, digest))
    }

    /// Returns queries of which a job meets one exactly if one of its values that is not long passes the test.
    ///
    /// Returns None if the test is more than OpenSearch takes.
    pub(crate) fn alternatives(&self, test: &ValueTest) -> Option<Vec<Value>> {
        let field = self.field.as_str();
        let short = |text: &'_ str| (text.len() <= MAX_PATTERN_BYTES).then(|| self.term(WHOLE, text));
        Some(match test {
            ValueTest::Is(value) => {
                vec![term(field, self.term(WHOLE, &value[..value.ceil_char_boundary(MAX_VALUE_BYTES + 1)]))]
            }
            ValueTest::StartsWith(start) if start.is_empty() => vec![self.is_present()],
            ValueTest::StartsWith(start) => vec![json!({"prefix": {field: short(start)?}})],
            ValueTest::IsNot(value) => {
                let (value, end) = (short(value)?, self.term((WHOLE as u8 + 1).into(), ""));
                let (below, above) =
                    (json!({"gte": self.term(WHOLE, ""), "lt": value}), json!({"gt": value, "lt": end}));
                vec![json!({"range": {field: below}}), json!({"range": {field: above}})]
            }
            ValueTest::Filter(filter) => {
                let (whole, patterns): (Vec<_>, Vec<_>) = filter.patterns().partition(|pieces| pieces.len() == 1);
                let whole = whole.iter().map(|pieces| self.term(WHOLE, &String::from_utf8_lossy(&pieces[0])));
                let mut queries = vec![terms("folded", whole)];
                queries.extend(patterns.into_iter().map(|pieces| self.wildcard(pieces)).collect::<Option<Vec<_>>>()?);
                queries.extend(filter.number_ranges().map(|range| self.number_in(range)));
                (queries.len() <= MAX_WILDCARDS).then_some(queries)?
            }
        })
    }

    /// Returns the sort of a search by this column, and the key that a job without the column gets in it.
    pub(crate) fn sort(&self, is_descending: bool) -> (Value, &'static str) {
        let (order, missing) = if is_descending { ("desc", "a") } else { ("asc", "z") };
        let (key, whole) = (self.term(SORT_KEY, ""), self.term(WHOLE, ""));
        let params = json!({"field": self.field, "key": key, "whole": whole, "missing": missing});
        let script = json!({"source": SORT_SCRIPT, "params": params});
        (json!({"_script": {"type": "string", "order": order, "script": script}}), missing)
    }

    fn wildcard(&self, pieces: &[Vec<u8>]) -> Option<Value> {
        let escaped = |piece: &Vec<u8>| String::from_utf8_lossy(piece).replace('\\', "\\\\").replace('?', "\\?");
        let pattern = Vec::from_iter(pieces.iter().map(escaped)).join("*");
        (pattern.len() <= MAX_PATTERN_BYTES).then(|| json!({"wildcard": {"folded": self.term(WHOLE, &pattern)}}))
    }

    fn number_in(&self, range: &Range<i64>) -> Value {
        let [start, end] = [range.start, range.end].map(|number| self.term(NUMBER, &sortable(number)));
        json!({"range": {"folded": {"gte": start, "lt": end}}})
    }

    fn term(&self, kind: char, text: &str) -> String {
        format!("{}{kind}{text}", self.tag)
    }
}

/// Returns the document fields that index a job's columns. Each column comes with its values in order.
pub(crate) fn fields<'a>(columns: impl Iterator<Item = (&'a String, &'a Vec<String>)>) -> Value {
    let mut fields: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let mut add = |field: &str, term| _ = fields.entry(field.to_owned()).or_default().insert(term);
    for (name, values) in columns {
        let column = Column::of(name);
        add("columns", column.tag.clone());
        for value in values {
            if value.len() > MAX_VALUE_BYTES {
                add(&column.field, column.term(LONG, &digest_of(value)));
                add("long_columns", column.tag.clone());
                continue;
            }
            add(&column.field, column.term(WHOLE, value));
            // No filter reads an internal column.
            if !name.starts_with('#') {
                add("folded", column.term(WHOLE, &String::from_utf8_lossy(&fold(value))));
                value.parse().into_iter().for_each(|number| add("folded", column.term(NUMBER, &sortable(number))));
            }
        }
        if let Some(first) =
            values.first().filter(|first| first.len() <= MAX_VALUE_BYTES && !name.starts_with(['#', '~']))
        {
            let key = sort_key(&SortValue::of(first));
            if key[1..] != *first {
                add(&column.field, column.term(SORT_KEY, &key));
            }
        }
    }
    json!(fields)
}

/// Returns a text that sorts as the value does.
pub(crate) fn sort_key(value: &SortValue) -> String {
    match value {
        SortValue::Number(number) => format!("n{}.", sortable(*number)),
        SortValue::Text(text) => format!("t{text}"),
    }
}

/// Undoes [`sort_key`]. Returns None for the key of a job without the column.
pub(crate) fn sort_value(key: &str) -> Option<SortValue> {
    match key.split_at_checked(1)? {
        ("n", hex) => Some(SortValue::Number(u64::from_str_radix(hex.get(..16)?, 16).ok()? as i64 ^ i64::MIN)),
        ("t", text) => Some(SortValue::Text(text.to_owned())),
        _ => None,
    }
}

/// Writes a number so that numbers sort as their texts do.
fn sortable(number: i64) -> String {
    format!("{:016x}", number ^ i64::MIN)
}

pub(crate) fn digest_of(value: &str) -> String {
    Digest::of_bytes(value.as_bytes()).to_string()
}
