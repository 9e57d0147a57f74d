//! Searches the job index as of one generation: the committed segments without their outdated jobs, and the delta.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roaring::{MultiOps, RoaringBitmap};
use tantivy::DocId;
use whyred_store::{Column, JobDocument, JobIndex, JobNo, JobQuery, JobRow, Number, Order, Result};
use whyred_triage::Outline;

use super::committed::Committed;
use super::delta::Delta;
use super::document::{is_listed, keyword_prefix, value_of};
use super::index_segment::{IndexSegment, time_key};
use super::query::{has_match, matching_docs};
use crate::files::index_error;

/// The job index of one snapshot.
pub(crate) struct View {
    pub(super) committed: Arc<Committed>,
    pub(super) delta: Arc<Delta>,
}

impl View {
    /// Narrows a query to the jobs whose committed documents still count.
    fn without_outdated<'q>(&self, query: &'q JobQuery) -> Cow<'q, JobQuery> {
        if self.delta.outdated.is_empty() || self.committed.segments.is_empty() {
            return Cow::Borrowed(query);
        }
        Cow::Owned(query.clone().and(JobQuery::Among(self.delta.outdated.clone()).negated()))
    }

    fn matching_in_delta<'a>(&'a self, query: &'a JobQuery) -> impl Iterator<Item = &'a JobDocument> {
        self.delta.documents.iter().map(|document| &**document).filter(|document| document.matches(query))
    }

    /// Calls `visit` with each segment and its documents that match.
    fn visit_matches(
        &self,
        query: &JobQuery,
        mut visit: impl FnMut(&IndexSegment, &[DocId]) -> tantivy::Result<()>,
    ) -> Result<()> {
        let query = self.without_outdated(query);
        let mut segments = self.committed.segments.iter();
        segments.try_for_each(|segment| visit(segment, &matching_docs(segment, &query)?)).map_err(index_error)
    }

    /// Calls `visit` with each segment and its documents of these jobs. Returns the documents that the delta has instead.
    fn visit_jobs(
        &self,
        jobs: &RoaringBitmap,
        mut visit: impl FnMut(&IndexSegment, &[DocId]) -> tantivy::Result<()>,
    ) -> Result<Vec<&JobDocument>> {
        let committed = jobs - &*self.delta.outdated;
        for segment in &self.committed.segments {
            visit(segment, &segment.live_docs(&committed)).map_err(index_error)?;
        }
        let changed = jobs & &*self.delta.outdated;
        Ok(changed.iter().filter_map(|job| self.delta.get(job)).map(|document| &**document).collect())
    }

    /// Adds the first `limit` matches of the committed segments to `rows`, which stay sorted and cut to that limit.
    fn add_first(&self, query: &JobQuery, order: Order, limit: usize, rows: &mut Vec<JobRow>) -> tantivy::Result<()> {
        let mut segments = Vec::new();
        for segment in &self.committed.segments {
            let bounds = segment.bounds(Number::Created)?;
            segments.push((time_key(*bounds.start(), order).min(time_key(*bounds.end(), order)), segment));
        }
        segments.sort_by_key(|&(first_key, _)| first_key);
        let current = self.without_outdated(query);
        for (first_key, segment) in segments {
            if rows.get(limit - 1).is_some_and(|last| time_key(last.created, order) < first_key) {
                break;
            }
            // With no condition, the jobs at the edge of the segment usually suffice, and the others need not be read.
            let mut docs = Vec::new();
            if query.is_all() {
                docs = segment.live_docs(&(segment.edge(order)? - &*self.delta.outdated));
            }
            if docs.len() < limit {
                docs = matching_docs(segment, &current)?;
            }
            rows.extend(segment.rows(&segment.first_by_time(docs, order, limit)?)?);
            order.keep_first(rows, limit);
        }
        Ok(())
    }

    /// Adds the values of a column to `found`. It tries each value of the term dictionary, and so reads few documents.
    fn add_distinct(&self, column: &str, query: &JobQuery, found: &mut BTreeSet<String>) -> tantivy::Result<()> {
        for segment in self.committed.segments.iter() {
            if !has_match(segment, query)? {
                continue;
            }
            let keywords = segment.keywords_from(&keyword_prefix(column, &[]), |_| true)?;
            let values = keywords.iter().filter_map(|(keyword, _)| value_of(keyword)).map(str::to_owned);
            for value in values.chain(segment.long_values(column, |_| true)?.into_iter().map(|(_, value)| value)) {
                if !found.contains(&value) && has_match(segment, &JobQuery::is(column, &value).and(query.clone()))? {
                    found.insert(value);
                }
            }
        }
        Ok(())
    }
}

impl JobIndex for View {
    fn find(&self, query: &JobQuery) -> Result<RoaringBitmap> {
        let mut jobs: RoaringBitmap = self.matching_in_delta(query).map(|document| document.row.no).collect();
        if query.is_all() {
            let committed = self.committed.segments.iter().map(|segment| segment.live_jobs()).union();
            return Ok(jobs | (committed - &*self.delta.outdated));
        }
        self.visit_matches(query, |segment, docs| {
            jobs |= segment.jobs(docs);
            Ok(())
        })?;
        Ok(jobs)
    }

    fn first(&self, query: &JobQuery, order: Order, limit: usize) -> Result<Vec<JobRow>> {
        let mut rows: Vec<JobRow> = self.matching_in_delta(query).map(|document| document.row).collect();
        order.keep_first(&mut rows, limit);
        if limit > 0 {
            self.add_first(query, order, limit, &mut rows).map_err(index_error)?;
        }
        Ok(rows)
    }

    fn values(&self, column: &str, query: &JobQuery) -> Result<Column> {
        assert!(is_listed(column), "the job index has no fast field for {column}");
        let mut groups: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
        self.visit_matches(query, |segment, docs| segment.group_by(column, docs, &mut groups))?;
        for document in self.matching_in_delta(query) {
            for value in document.values(column) {
                groups.entry(value.clone()).or_default().insert(document.row.no);
            }
        }
        Ok(groups.into_iter().collect())
    }

    fn distinct(&self, column: &str, query: &JobQuery) -> Result<BTreeSet<String>> {
        let mut found = self.matching_in_delta(query).flat_map(|document| document.values(column)).cloned().collect();
        self.add_distinct(column, &self.without_outdated(query), &mut found).map_err(index_error)?;
        Ok(found)
    }

    fn rows(&self, jobs: &RoaringBitmap) -> Result<Vec<JobRow>> {
        let mut rows = Vec::new();
        let changed = self.visit_jobs(jobs, |segment, docs| {
            rows.extend(segment.rows(docs)?);
            Ok(())
        })?;
        rows.extend(changed.into_iter().map(|document| document.row));
        Ok(rows)
    }

    fn outlines(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Outline)>> {
        let mut outlines = Vec::new();
        let changed = self.visit_jobs(jobs, |segment, docs| {
            for &doc in docs {
                outlines.extend(segment.outline(doc)?.map(|outline| (segment.job_number(doc), outline)));
            }
            Ok(())
        })?;
        outlines.extend(changed.into_iter().filter_map(|document| Some((document.row.no, document.outline.clone()?))));
        Ok(outlines)
    }
}
