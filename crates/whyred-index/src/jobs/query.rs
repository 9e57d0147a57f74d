//! Translates a [`JobQuery`] into a tantivy query, and collects its documents.
//!
//! The translation is made for each segment. So a segment that lacks a term, or lies outside a range of time, is ruled
//! out before the costlier parts of the query are looked at.

use std::fmt;
use std::ops::{Bound, Range};
use std::sync::Arc;

use tantivy::collector::{Collector, SegmentCollector};
use tantivy::query::{
    AllQuery, BitSetDocSet, BooleanQuery, ConstScorer, EnableScoring, Explanation, Occur, Query, RangeQuery, Scorer,
    TermQuery, Weight,
};
use tantivy::schema::IndexRecordOption;
use tantivy::{BitSet, DocId, DocSet, Result, Score, SegmentOrdinal, SegmentReader, TERMINATED, Term};
use whyred_model::fold;
use whyred_query::Prefilter;
use whyred_store::{JobQuery, Number, ValueTest, trigrams};

use super::document::{FIELDS, NUMBERS, SEPARATOR, UNKNOWN_DURATION, keyword, keyword_prefix, value_of};
use super::index_segment::{IndexSegment, docs_of};

/// More trigrams of one text, or more texts of one term, than this narrow the proposed jobs no further.
const MAX_TRIGRAMS: usize = 12;
const MAX_TEXTS: usize = 12;

/// What a query comes to in one segment.
enum Translated {
    Nothing,
    Everything,
    Query(Box<dyn Query>),
}

/// Returns the documents of a segment that match and are not deleted, in rising order.
pub(super) fn matching_docs(segment: &IndexSegment, query: &JobQuery) -> Result<Vec<DocId>> {
    match translate(segment, query)?.into_weight()? {
        Some(weight) => DocList::default().collect_segment(&*weight, 0, &segment.reader),
        None => Ok(Vec::new()),
    }
}

/// Returns true if a document of the segment matches and is not deleted.
pub(super) fn has_match(segment: &IndexSegment, query: &JobQuery) -> Result<bool> {
    let Some(weight) = translate(segment, query)?.into_weight()? else { return Ok(false) };
    let mut docs = weight.scorer(&segment.reader, 1.0)?;
    while docs.doc() != TERMINATED && segment.reader.is_deleted(docs.doc()) {
        docs.advance();
    }
    Ok(docs.doc() != TERMINATED)
}

fn translate(segment: &IndexSegment, query: &JobQuery) -> Result<Translated> {
    match query {
        JobQuery::And(parts) => {
            let mut parts: Vec<&JobQuery> = parts.iter().collect();
            parts.sort_by_key(|part| cost(part));
            Translated::all(parts.into_iter().map(|part| translate(segment, part)))
        }
        JobQuery::Or(parts) => Translated::any(parts.iter().map(|part| translate(segment, part))),
        JobQuery::Not(inner) => Ok(translate(segment, inner)?.negated()),
        JobQuery::Among(jobs) => Ok(Translated::docs(segment, docs_of(&segment.job_numbers, jobs))),
        JobQuery::Value(column, test) => translate_value(segment, column, test),
        JobQuery::Range(number, range) => translate_range(segment, *number, range),
        JobQuery::OnTimeline(timelines) if let [timeline] = timelines[..] => {
            Translated::term(segment, Term::from_field_u64(FIELDS.timelines, timeline.0))
        }
        JobQuery::OnTimeline(timelines) => {
            let index = segment.inverted_index(FIELDS.timelines)?;
            let mut docs = Vec::new();
            for timeline in timelines.iter() {
                if let Some(term) = index.terms().get(timeline.0.to_be_bytes())? {
                    segment.visit_postings(FIELDS.timelines, &term, |doc| docs.push(doc))?;
                }
            }
            Ok(Translated::docs(segment, docs))
        }
        JobQuery::MayHold(prefilter) => translate_prefilter(segment, prefilter),
    }
}

/// Ranks queries by how much work their translation takes.
fn cost(query: &JobQuery) -> u8 {
    match query {
        JobQuery::Range(..) => 0,
        JobQuery::Among(jobs) if jobs.len() <= 4096 => 0,
        JobQuery::OnTimeline(timelines) if timelines.len() == 1 => 1,
        JobQuery::Value(_, ValueTest::Is(_)) => 1,
        JobQuery::Value(_, ValueTest::Filter(filter)) if filter.is_exact() => 1,
        JobQuery::Among(_) | JobQuery::Not(_) | JobQuery::MayHold(_) => 2,
        JobQuery::Value(..) | JobQuery::OnTimeline(_) => 3,
        JobQuery::And(parts) => parts.iter().map(cost).min().unwrap_or_default(),
        JobQuery::Or(parts) => parts.iter().map(cost).max().unwrap_or_default(),
    }
}

/// Finds the values of a column that pass a test in the term dictionary, and matches the documents that have them.
fn translate_value(segment: &IndexSegment, column: &str, test: &ValueTest) -> Result<Translated> {
    let mut long_values = segment.long_values(column, |_| true)?;
    long_values.retain(|(_, value)| test.accepts(value));
    let mut docs: Vec<DocId> = long_values.into_iter().map(|(doc, _)| doc).collect();
    if let ValueTest::Is(value) = test
        && docs.is_empty()
    {
        return Translated::term(segment, Term::from_field_bytes(FIELDS.keywords, &keyword(column, value)));
    }
    let mut keywords = Vec::new();
    for prefix in keyword_prefixes(column, test) {
        keywords.extend(
            segment.keywords_from(&prefix, |keyword| value_of(keyword).is_some_and(|value| test.accepts(value)))?,
        );
    }
    if let [(keyword, _)] = &keywords[..]
        && docs.is_empty()
    {
        return Ok(Translated::Query(term_query(Term::from_field_bytes(FIELDS.keywords, keyword))));
    }
    for (_, term) in &keywords {
        segment.visit_postings(FIELDS.keywords, term, |doc| docs.push(doc))?;
    }
    Ok(Translated::docs(segment, docs))
}

/// Returns the starts of the keywords that can pass a test. No start is the start of another.
fn keyword_prefixes(column: &str, test: &ValueTest) -> Vec<Vec<u8>> {
    let mut prefixes = match test {
        ValueTest::Is(start) | ValueTest::StartsWith(start) => vec![keyword_prefix(column, &fold(start))],
        ValueTest::Filter(filter) if let Some(globs) = filter.globs() => {
            let prefix = |pieces: &Vec<Vec<u8>>| {
                let mut prefix = keyword_prefix(column, &pieces[0]);
                if pieces.len() == 1 {
                    prefix.push(SEPARATOR);
                }
                prefix
            };
            globs.iter().map(prefix).collect()
        }
        ValueTest::Filter(_) | ValueTest::IsNot(_) => vec![keyword_prefix(column, &[])],
    };
    prefixes.sort_unstable();
    prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter));
    prefixes
}

fn translate_range(segment: &IndexSegment, number: Number, range: &Range<i64>) -> Result<Translated> {
    let column = segment.number(number)?;
    let lowest_known = if number == Number::Duration { UNKNOWN_DURATION + 1 } else { i64::MIN };
    let range = range.start.max(lowest_known)..range.end;
    let (lowest, highest) = (column.min_value(), column.max_value());
    if range.is_empty() || range.end <= lowest || highest < range.start {
        return Ok(Translated::Nothing);
    }
    if range.start <= lowest && highest < range.end {
        return Ok(Translated::Everything);
    }
    let position = NUMBERS.iter().position(|(kind, _)| *kind == number).expect("every number has a field");
    let bound = |value| Bound::Included(Term::from_field_i64(FIELDS.numbers[position], value));
    Ok(Translated::Query(Box::new(RangeQuery::new(
        bound(range.start.max(lowest)),
        bound((range.end - 1).min(highest)),
    ))))
}

/// Matches the documents that have the trigrams which a prefilter asks for.
fn translate_prefilter(segment: &IndexSegment, prefilter: &Prefilter) -> Result<Translated> {
    match prefilter {
        Prefilter::Text(text) => {
            let some_trigrams = trigrams(text).step_by(text.len() / MAX_TRIGRAMS + 1);
            let term = |trigram: u32| Term::from_field_u64(FIELDS.trigrams, trigram.into());
            // The index has no trigram that spans two lines.
            let within_a_line = some_trigrams.filter(|trigram| !trigram.to_le_bytes().contains(&b'\n'));
            Translated::all(within_a_line.map(|trigram| Translated::term(segment, term(trigram))))
        }
        Prefilter::Phrase(_) => Ok(Translated::Everything),
        Prefilter::All(parts) => {
            Translated::all(parts.iter().take(MAX_TEXTS).map(|part| translate_prefilter(segment, part)))
        }
        Prefilter::Any(options) => Translated::any(options.iter().map(|option| translate_prefilter(segment, option))),
    }
}

fn term_query(term: Term) -> Box<dyn Query> {
    Box::new(TermQuery::new(term, IndexRecordOption::Basic))
}

impl Translated {
    fn term(segment: &IndexSegment, term: Term) -> Result<Self> {
        let is_present = segment.inverted_index(term.field())?.doc_freq(&term)? > 0;
        Ok(if is_present { Self::Query(term_query(term)) } else { Self::Nothing })
    }

    fn docs(segment: &IndexSegment, docs: Vec<DocId>) -> Self {
        if docs.is_empty() {
            return Self::Nothing;
        }
        let max_doc = segment.reader.max_doc();
        Self::Query(Box::new(DocsQuery::new(move |_| Ok(bit_set(max_doc, &docs)))))
    }

    /// Intersects the parts. It translates no further part once one matches nothing.
    fn all(parts: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let mut queries = Vec::new();
        for part in parts {
            match part? {
                Self::Nothing => return Ok(Self::Nothing),
                Self::Everything => {}
                Self::Query(query) => queries.push(query),
            }
        }
        Ok(Self::joined(queries, BooleanQuery::intersection).unwrap_or(Self::Everything))
    }

    /// Unites the parts. It translates no further part once one matches everything.
    fn any(parts: impl Iterator<Item = Result<Self>>) -> Result<Self> {
        let mut queries = Vec::new();
        for part in parts {
            match part? {
                Self::Nothing => {}
                Self::Everything => return Ok(Self::Everything),
                Self::Query(query) => queries.push(query),
            }
        }
        Ok(Self::joined(queries, BooleanQuery::union).unwrap_or(Self::Nothing))
    }

    /// Joins several queries into one. Returns None if there are none.
    fn joined(mut queries: Vec<Box<dyn Query>>, join: fn(Vec<Box<dyn Query>>) -> BooleanQuery) -> Option<Self> {
        if queries.len() > 1 { Some(Self::Query(Box::new(join(queries)))) } else { queries.pop().map(Self::Query) }
    }

    fn negated(self) -> Self {
        match self {
            Self::Nothing => Self::Everything,
            Self::Everything => Self::Nothing,
            Self::Query(query) => {
                let clauses: Vec<(Occur, Box<dyn Query>)> =
                    vec![(Occur::Must, Box::new(AllQuery)), (Occur::MustNot, query)];
                Self::Query(Box::new(BooleanQuery::new(clauses)))
            }
        }
    }

    /// Returns None if nothing matches.
    fn into_weight(self) -> Result<Option<Box<dyn Weight>>> {
        let scoring = EnableScoring::disabled_from_schema(&FIELDS.schema);
        match self {
            Self::Nothing => Ok(None),
            Self::Everything => AllQuery.weight(scoring).map(Some),
            Self::Query(query) => query.weight(scoring).map(Some),
        }
    }
}

/// Returns these documents as a set.
pub(super) fn bit_set(max_doc: DocId, docs: &[DocId]) -> BitSet {
    let mut set = BitSet::with_max_value(max_doc);
    for &doc in docs {
        set.insert(doc);
    }
    set
}

type FindDocs = dyn Fn(&SegmentReader) -> Result<BitSet> + Send + Sync;

/// A tantivy query that matches the documents which a function finds in each segment.
#[derive(Clone)]
pub(super) struct DocsQuery(Arc<FindDocs>);

impl DocsQuery {
    pub(super) fn new(find: impl Fn(&SegmentReader) -> Result<BitSet> + Send + Sync + 'static) -> Self {
        Self(Arc::new(find))
    }
}

impl fmt::Debug for DocsQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DocsQuery")
    }
}

impl Query for DocsQuery {
    fn weight(&self, _: EnableScoring<'_>) -> Result<Box<dyn Weight>> {
        Ok(Box::new(self.clone()))
    }
}

impl Weight for DocsQuery {
    fn scorer(&self, reader: &SegmentReader, boost: Score) -> Result<Box<dyn Scorer>> {
        Ok(Box::new(ConstScorer::new(BitSetDocSet::from((self.0)(reader)?), boost)))
    }

    fn explain(&self, _: &SegmentReader, _: DocId) -> Result<Explanation> {
        Ok(Explanation::new("a set of documents", 1.0))
    }
}

/// A tantivy collector that lists the matching documents of one segment.
#[derive(Default)]
struct DocList(Vec<DocId>);

impl Collector for DocList {
    type Fruit = Vec<DocId>;
    type Child = Self;

    fn for_segment(&self, _: SegmentOrdinal, _: &SegmentReader) -> Result<Self> {
        Ok(Self::default())
    }

    fn requires_scoring(&self) -> bool {
        false
    }

    fn merge_fruits(&self, lists: Vec<Vec<DocId>>) -> Result<Vec<DocId>> {
        Ok(lists.concat())
    }
}

impl SegmentCollector for DocList {
    type Fruit = Vec<DocId>;

    fn collect(&mut self, doc: DocId, _: Score) {
        self.0.push(doc);
    }

    fn collect_block(&mut self, docs: &[DocId]) {
        self.0.extend_from_slice(docs);
    }

    fn harvest(self) -> Vec<DocId> {
        self.0
    }
}
