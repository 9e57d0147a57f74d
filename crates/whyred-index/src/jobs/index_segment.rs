//! Reads one tantivy segment of the job index: its term dictionary, its fast fields and its stored outlines.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;
use tantivy::columnar::Column;
use tantivy::postings::TermInfo;
use tantivy::schema::{Field, IndexRecordOption, Value};
use tantivy::store::StoreReader;
use tantivy::{DocId, InvertedIndexReader, Result, SegmentReader, TantivyDocument, TantivyError};
use whyred_model::{JobId, RunId};
use whyred_store::{JobNo, JobRow, Number, Order};
use whyred_triage::Outline;

use super::document::{
    FIELDS, JOB_ID, JOB_NO, LOG_BYTES, LOG_LINES, NUMBERS, RUN_ID, SEPARATOR, UNKNOWN_DURATION, fast_field_name,
    long_value_marker,
};

const CACHED_STORE_BLOCKS: usize = 4;
/// How many of its newest and of its oldest jobs a segment remembers.
const EDGE_JOBS: usize = 64;

/// An open segment. Its documents are sorted by job number, and no number occurs twice.
///
/// Each part is opened when it is first needed, since most queries touch few parts of few segments.
pub(super) struct IndexSegment {
    pub(super) reader: SegmentReader,
    pub(super) job_numbers: Column<u64>,
    /// The fast fields of [`NUMBERS`].
    numbers: [OnceLock<Column<i64>>; 4],
    /// The fast fields of the id, the run id, the lines and the bytes.
    others: OnceLock<[Column<u64>; 4]>,
    store: OnceLock<StoreReader>,
    has_long_values: OnceLock<bool>,
    live_jobs: OnceLock<RoaringBitmap>,
    /// The newest and the oldest jobs.
    edges: [OnceLock<RoaringBitmap>; 2],
}

impl IndexSegment {
    pub(super) fn new(reader: SegmentReader) -> Result<Self> {
        Ok(Self {
            job_numbers: reader.fast_fields().u64(JOB_NO)?,
            reader,
            numbers: Default::default(),
            others: OnceLock::new(),
            store: OnceLock::new(),
            has_long_values: OnceLock::new(),
            live_jobs: OnceLock::new(),
            edges: Default::default(),
        })
    }

    pub(super) fn job_number(&self, doc: DocId) -> JobNo {
        self.job_numbers.values.get_val(doc) as JobNo
    }

    /// Returns the numbers of the jobs of these documents. That is fastest if they are in rising order.
    pub(super) fn jobs(&self, docs: &[DocId]) -> RoaringBitmap {
        let numbers = values_of(&self.job_numbers, docs).into_iter().map(|number| number as JobNo);
        RoaringBitmap::from_sorted_iter(numbers.clone()).unwrap_or_else(|_| numbers.collect())
    }

    /// Returns the numbers of all jobs that are not deleted.
    pub(super) fn live_jobs(&self) -> &RoaringBitmap {
        self.live_jobs.get_or_init(|| self.jobs(&Vec::from_iter(self.reader.doc_ids_alive())))
    }

    /// Returns the documents of those of these jobs that the segment has, and that are not deleted.
    pub(super) fn live_docs(&self, jobs: &RoaringBitmap) -> Vec<DocId> {
        let mut docs = docs_of(&self.job_numbers, jobs);
        docs.retain(|&doc| !self.reader.is_deleted(doc));
        docs
    }

    /// Returns the fast field of one of a job's numbers.
    pub(super) fn number(&self, number: Number) -> Result<&Column<i64>> {
        let position = NUMBERS.iter().position(|(kind, _)| *kind == number).expect("every number has a field");
        get_or_open(&self.numbers[position], || self.reader.fast_fields().i64(NUMBERS[position].1))
    }

    /// Returns bounds on one of a job's numbers for the whole segment.
    pub(super) fn bounds(&self, number: Number) -> Result<RangeInclusive<i64>> {
        self.number(number).map(|column| column.min_value()..=column.max_value())
    }

    /// Returns the jobs, deleted or not, that come first in an order. Every other job has a time that comes later in it.
    pub(super) fn edge(&self, order: Order) -> Result<&RoaringBitmap> {
        get_or_open(&self.edges[order as usize], || {
            let docs = Vec::from_iter(0..self.reader.max_doc());
            let first = self.first_by_time(docs, order, EDGE_JOBS)?;
            Ok(first.into_iter().map(|doc| self.job_number(doc)).collect())
        })
    }

    /// Keeps the `limit` documents that come first in an order, and those that started at the same time as one of them.
    pub(super) fn first_by_time(&self, docs: Vec<DocId>, order: Order, limit: usize) -> Result<Vec<DocId>> {
        if docs.len() <= limit {
            return Ok(docs);
        }
        let created = &self.number(Number::Created)?.values;
        let mut keyed = Vec::from_iter(docs.into_iter().map(|doc| (time_key(created.get_val(doc), order), doc)));
        let (_, &mut (last_key, _), _) = keyed.select_nth_unstable(limit - 1);
        Ok(keyed.into_iter().filter(|&(key, _)| key <= last_key).map(|(_, doc)| doc).collect())
    }

    /// Reads the rows of these documents from the fast fields.
    pub(super) fn rows(&self, docs: &[DocId]) -> Result<Vec<JobRow>> {
        if docs.is_empty() {
            return Ok(Vec::new());
        }
        let open = |name| self.reader.fast_fields().u64(name);
        let [ids, run_ids, lines, bytes] =
            get_or_open(&self.others, || Ok([open(JOB_ID)?, open(RUN_ID)?, open(LOG_LINES)?, open(LOG_BYTES)?]))?;
        let [numbers, ids, run_ids, lines, bytes] =
            [&self.job_numbers, ids, run_ids, lines, bytes].map(|column| values_of(column, docs));
        let created = values_of(self.number(Number::Created)?, docs);
        let durations = values_of(self.number(Number::Duration)?, docs);
        let changed = values_of(self.number(Number::Changed)?, docs);
        let row = |index: usize| JobRow {
            no: numbers[index] as JobNo,
            id: JobId(ids[index]),
            run_id: RunId(run_ids[index]),
            created: created[index],
            duration: (durations[index] != UNKNOWN_DURATION).then_some(durations[index] as u32),
            log_lines: lines[index],
            log_bytes: bytes[index],
            changed: changed[index] as u64,
            arrival: numbers[index],
        };
        Ok((0..docs.len()).map(row).collect())
    }

    /// Reads the outline of a document. A job whose records are damaged has none.
    pub(super) fn outline(&self, doc: DocId) -> Result<Option<Outline>> {
        self.stored(doc, FIELDS.outline)
    }

    /// Adds the jobs of these documents, which must be in rising order, to the sets of their values in a column.
    pub(super) fn group_by(
        &self,
        column: &str,
        docs: &[DocId],
        groups: &mut BTreeMap<String, RoaringBitmap>,
    ) -> Result<()> {
        if docs.is_empty() {
            return Ok(());
        }
        if let Some(values) = self.reader.fast_fields().str(&fast_field_name(column))? {
            // Values go by their ordinals in the segment's dictionary, so that each is looked up once.
            let mut jobs_by_ordinal: BTreeMap<u64, Vec<JobNo>> = BTreeMap::new();
            for &doc in docs {
                for ordinal in values.term_ords(doc) {
                    jobs_by_ordinal.entry(ordinal).or_default().push(self.job_number(doc));
                }
            }
            let ordinals: Vec<u64> = jobs_by_ordinal.keys().copied().collect();
            let mut job_lists = jobs_by_ordinal.into_values();
            values.dictionary().sorted_ords_to_term_cb(&ordinals, |value| {
                let jobs = groups.entry(String::from_utf8_lossy(value).into_owned()).or_default();
                jobs.extend(job_lists.next().unwrap_or_default());
            })?;
        }
        for (doc, value) in self.long_values(column, |doc| docs.binary_search(&doc).is_ok())? {
            groups.entry(value).or_default().insert(self.job_number(doc));
        }
        Ok(())
    }

    /// Returns the values of a column that are too long to be indexed, from the documents that are wanted.
    pub(super) fn long_values(&self, column: &str, is_wanted: impl Fn(DocId) -> bool) -> Result<Vec<(DocId, String)>> {
        let mut found = Vec::new();
        if !*get_or_open(&self.has_long_values, || Ok(!self.keywords_from(&[SEPARATOR], |_| true)?.is_empty()))? {
            return Ok(found);
        }
        let Some(marker) = self.inverted_index(FIELDS.keywords)?.terms().get(long_value_marker(column))? else {
            return Ok(found);
        };
        let mut docs = Vec::new();
        self.visit_postings(FIELDS.keywords, &marker, |doc| docs.push(doc))?;
        for doc in docs.into_iter().filter(|&doc| is_wanted(doc)) {
            let pairs: Vec<(String, String)> = self.stored(doc, FIELDS.long_values)?.unwrap_or_default();
            found.extend(pairs.into_iter().filter(|(name, _)| name == column).map(|(_, value)| (doc, value)));
        }
        Ok(found)
    }

    /// Returns the keywords that start with `prefix` and that are wanted, each with the place of its postings.
    pub(super) fn keywords_from(
        &self,
        prefix: &[u8],
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<(Vec<u8>, TermInfo)>> {
        let index = self.inverted_index(FIELDS.keywords)?;
        let mut stream = index.terms().range().ge(prefix).into_stream()?;
        let mut found = Vec::new();
        while stream.advance() && stream.key().starts_with(prefix) {
            if is_wanted(stream.key()) {
                found.push((stream.key().to_vec(), stream.value().clone()));
            }
        }
        Ok(found)
    }

    /// Calls `visit` with each document that has a term, deleted or not.
    pub(super) fn visit_postings(&self, field: Field, term: &TermInfo, mut visit: impl FnMut(DocId)) -> Result<()> {
        let mut postings =
            self.inverted_index(field)?.read_block_postings_from_terminfo(term, IndexRecordOption::Basic)?;
        while !postings.docs().is_empty() {
            postings.docs().iter().copied().for_each(&mut visit);
            postings.advance();
        }
        Ok(())
    }

    pub(super) fn inverted_index(&self, field: Field) -> Result<Arc<InvertedIndexReader>> {
        self.reader.inverted_index(field)
    }

    fn stored<T: serde::de::DeserializeOwned>(&self, doc: DocId, field: Field) -> Result<Option<T>> {
        let store = get_or_open(&self.store, || Ok(self.reader.get_store_reader(CACHED_STORE_BLOCKS)?))?;
        let document: TantivyDocument = store.get(doc)?;
        let bytes = document.get_first(field).and_then(|value| value.as_bytes());
        let corrupt = |error: postcard::Error| TantivyError::from(tantivy::error::DataCorruption::comment_only(error));
        bytes.map(|bytes| postcard::from_bytes(bytes).map_err(corrupt)).transpose()
    }
}

/// Reads the values of these documents from a fast field in which every document has one.
fn values_of<T: Copy + Default + PartialOrd + Debug + Send + Sync + 'static>(
    column: &Column<T>,
    docs: &[DocId],
) -> Vec<T> {
    let mut values = vec![T::default(); docs.len()];
    column.values.get_vals(docs, &mut values);
    values
}

/// Returns a key that sorts the times at which jobs started in this order.
pub(super) fn time_key(created: i64, order: Order) -> i64 {
    if order == Order::NewestFirst { !created } else { created }
}

/// Finds the documents of jobs, deleted or not, in the sorted fast field of a segment's job numbers.
pub(super) fn docs_of(job_numbers: &Column<u64>, jobs: &RoaringBitmap) -> Vec<DocId> {
    let number_at = |doc: DocId| job_numbers.values.get_val(doc) as JobNo;
    let Some(last_doc) = job_numbers.num_docs().checked_sub(1) else { return Vec::new() };
    let mut docs = Vec::new();
    let mut low: DocId = 0;
    for job in jobs.range(number_at(0)..=number_at(last_doc)) {
        // Numbers rise by at least one per document, so this is the last place where the job can be. In a segment
        // without gaps it is the right one, and no binary search is needed.
        let mut high = last_doc.min(low.saturating_add(job.saturating_sub(number_at(low))));
        if number_at(high) == job {
            low = high;
        }
        while low < high {
            let middle = low.midpoint(high);
            if number_at(middle) < job { low = middle + 1 } else { high = middle }
        }
        if number_at(low) == job {
            docs.push(low);
        }
    }
    docs
}

fn get_or_open<T>(cell: &OnceLock<T>, open: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(known) = cell.get() {
        return Ok(known);
    }
    let opened = open()?;
    Ok(cell.get_or_init(|| opened))
}
