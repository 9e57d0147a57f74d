//! The schema of the job index, and how a job becomes a tantivy document.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tantivy::TantivyDocument;
use tantivy::schema::{BytesOptions, FAST, Field, JsonObjectOptions, NumericOptions, OwnedValue, STORED, Schema};
use tantivy::tokenizer::RAW_TOKENIZER_NAME;
use whyred_model::fold;
use whyred_query::{INHERITED_COLUMN, LOWERCASE_REPO_COLUMN, RULES_COLUMN, TextColumn};
use whyred_store::{DistinctTrigrams, JobDocument, Number, UNREADABLE_COLUMN};

/// Parts the pieces of a keyword. No UTF-8 text has this byte.
pub(super) const SEPARATOR: u8 = 0xff;
/// tantivy limits the length of terms and of values in fast fields. A value that is longer than this, together with
/// the name of its column, is stored with its document instead.
const MAX_VALUE_BYTES: usize = 16_000;
/// This much of a column's name goes into the keyword that marks a document with such a value.
const MARKED_NAME_BYTES: usize = 200;

/// Stands for the duration of a job that has none. A fast field without gaps is much faster to read.
pub(super) const UNKNOWN_DURATION: i64 = -1;

pub(super) const JOB_NO: &str = "no";
pub(super) const JOB_ID: &str = "id";
pub(super) const RUN_ID: &str = "run_id";
pub(super) const LOG_LINES: &str = "log_lines";
pub(super) const LOG_BYTES: &str = "log_bytes";
const VALUES: &str = "values";
/// The numbers that queries can compare, with the names of their fast fields.
pub(super) const NUMBERS: [(Number, &str); 4] = [
    (Number::Created, "created"),
    (Number::Ended, "ended"),
    (Number::Duration, "duration"),
    (Number::Changed, "changed"),
];

/// The schema and its fields.
pub(super) struct Fields {
    pub(super) schema: Schema,
    /// The fast fields of a job's number, id, run id, lines and bytes, in that order.
    unsigned: [Field; 5],
    /// The fast fields of [`NUMBERS`].
    pub(super) numbers: [Field; 4],
    /// Indexes each value that filters can ask for. See [`keyword`].
    pub(super) keywords: Field,
    /// Indexes the ids of the job's timelines.
    pub(super) timelines: Field,
    /// Indexes the trigrams of the job's name, annotations, error details and failed tests.
    pub(super) trigrams: Field,
    /// A JSON fast field with the job's values by column, for grouping and sorting.
    values: Field,
    /// Stores the job's outline, in postcard's encoding.
    pub(super) outline: Field,
    /// Stores the pairs of a column and a value that are too long for the other fields, in postcard's encoding.
    pub(super) long_values: Field,
}

pub(super) static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
    let mut builder = Schema::builder();
    let indexed = NumericOptions::default().set_indexed();
    Fields {
        unsigned: [JOB_NO, JOB_ID, RUN_ID, LOG_LINES, LOG_BYTES].map(|name| builder.add_u64_field(name, FAST)),
        numbers: NUMBERS.map(|(_, name)| builder.add_i64_field(name, FAST)),
        keywords: builder.add_bytes_field("keywords", BytesOptions::default().set_indexed()),
        timelines: builder.add_u64_field("timelines", indexed.clone()),
        trigrams: builder.add_u64_field("trigrams", indexed),
        values: builder.add_json_field(VALUES, JsonObjectOptions::default().set_fast(RAW_TOKENIZER_NAME)),
        outline: builder.add_bytes_field("outline", STORED),
        long_values: builder.add_bytes_field("long_values", STORED),
        schema: builder.build(),
    }
});

/// Turns jobs into tantivy documents.
pub(super) struct Encoder {
    trigrams: DistinctTrigrams,
    text_columns: Vec<(TextColumn, String)>,
}

impl Encoder {
    pub(super) fn new() -> Self {
        let text_columns = TextColumn::all().map(|column| (column, column.column())).collect();
        Self { trigrams: DistinctTrigrams::default(), text_columns }
    }

    pub(super) fn encode(&mut self, job: &JobDocument) -> TantivyDocument {
        let mut document = TantivyDocument::new();
        let row = &job.row;
        for (field, number) in
            FIELDS.unsigned.into_iter().zip([row.no.into(), row.id.0, row.run_id.0, row.log_lines, row.log_bytes])
        {
            document.add_u64(field, number);
        }
        for (field, (number, _)) in FIELDS.numbers.into_iter().zip(NUMBERS) {
            document.add_i64(field, number.of(row).unwrap_or(UNKNOWN_DURATION));
        }
        for timeline in &job.timelines {
            document.add_u64(FIELDS.timelines, timeline.0);
        }
        for trigram in self.trigrams.of(&job.folded_text()) {
            document.add_u64(FIELDS.trigrams, trigram.into());
        }
        if let Some(outline) = &job.outline {
            document.add_bytes(FIELDS.outline, &postcard::to_stdvec(outline).expect("an outline is plain data"));
        }
        self.add_columns(job, &mut document);
        document
    }

    fn add_columns(&self, job: &JobDocument, document: &mut TantivyDocument) {
        let mut fast_values = BTreeMap::new();
        let mut long_values = Vec::new();
        for (column, values) in &job.columns {
            let mut short_values = Vec::new();
            for value in values {
                if column.len() + value.len() > MAX_VALUE_BYTES {
                    document.add_bytes(FIELDS.keywords, &long_value_marker(column));
                    long_values.push((column, value));
                    continue;
                }
                if self.is_filtered(column) {
                    document.add_bytes(FIELDS.keywords, &keyword(column, value));
                }
                short_values.push(OwnedValue::Str(value.clone()));
            }
            if is_listed(column) && !short_values.is_empty() {
                fast_values.insert(hex::encode(column), OwnedValue::Array(short_values));
            }
        }
        document.add_object(FIELDS.values, fast_values);
        if !long_values.is_empty() {
            document.add_bytes(FIELDS.long_values, &postcard::to_stdvec(&long_values).expect("texts are plain data"));
        }
    }

    /// Returns false for the text columns that no filter names, which need no keywords.
    fn is_filtered(&self, column: &str) -> bool {
        let is_lines_only = |kind: &TextColumn| matches!(kind, TextColumn::Annotation(_) | TextColumn::ErrorDetail);
        !self.text_columns.iter().any(|(kind, name)| name == column && is_lines_only(kind))
    }
}

/// Returns false for the columns whose values nothing lists or groups by, which need no fast field.
pub(super) fn is_listed(column: &str) -> bool {
    let is_alias = column.starts_with('~');
    !is_alias && ![INHERITED_COLUMN, LOWERCASE_REPO_COLUMN, RULES_COLUMN, UNREADABLE_COLUMN].contains(&column)
}

/// Returns the name of the fast field of a column. Hex digits keep tantivy from reading a dot in it as a path.
pub(super) fn fast_field_name(column: &str) -> String {
    format!("{VALUES}.{}", hex::encode(column))
}

/// Returns the term for a value: its column, its folded form and, if that differs, the value itself.
///
/// So all spellings of a value lie side by side in the term dictionary, where a filter finds them by their prefix.
pub(super) fn keyword(column: &str, value: &str) -> Vec<u8> {
    let folded = fold(value);
    let mut keyword = keyword_prefix(column, &folded);
    keyword.push(SEPARATOR);
    if folded != value.as_bytes() {
        keyword.extend(value.as_bytes());
    }
    keyword
}

/// Returns the start of the keywords of those values of a column whose folded form starts with `folded`.
pub(super) fn keyword_prefix(column: &str, folded: &[u8]) -> Vec<u8> {
    [column.as_bytes(), &[SEPARATOR], folded].concat()
}

/// Returns the value that a keyword stands for.
pub(super) fn value_of(keyword: &[u8]) -> Option<&str> {
    let mut pieces = keyword.split(|&byte| byte == SEPARATOR).skip(1);
    let (folded, original) = (pieces.next()?, pieces.next()?);
    str::from_utf8(if original.is_empty() { folded } else { original }).ok()
}

/// Returns the keyword of the documents that have a value in this column which is too long to be indexed.
pub(super) fn long_value_marker(column: &str) -> Vec<u8> {
    [&[SEPARATOR], &column.as_bytes()[..column.len().min(MARKED_NAME_BYTES)]].concat()
}
