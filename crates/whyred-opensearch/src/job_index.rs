//! Answers queries about jobs. OpenSearch filters, sorts and pages, unless the rows at hand settle the answer.

use std::collections::{BTreeMap, BTreeSet};

use roaring::{MultiOps, RoaringBitmap};
use serde_json::{Value, json};
use whyred_model::Digest;
use whyred_query::{Field, TextColumn};
use whyred_store::{
    Aggregation, Bucket, BucketKey, JobIndex, JobNo, JobQuery, JobRow, JobSet, Order, Position, Result, SortValue,
    StoreReader, UNREADABLE_COLUMN,
};
use whyred_triage::Outline;

use crate::columns::{Column, IndexedValue, digest_of, sort_key, sort_value};
use crate::documents::{hits_of, scan};
use crate::engine::{total_of, unexpected_reply};
use crate::query_dsl::all_of;
use crate::reader::{HITS_PER_PAGE, Reader};
use crate::stored_job::{Row, Texts, by_number, is_only_text, number_of, sortable_id};
use crate::view::CacheKey;

/// The most rows that are fetched to answer a query in the daemon.
const FEW_JOBS: usize = 256;

impl Reader<'_> {
    /// Returns the rows of the matching jobs, if the query only picks from known jobs by their rows.
    fn answer_locally(&self, query: &JobQuery) -> Result<Option<Vec<JobRow>>> {
        let Some(jobs) = self.known_superset(query) else { return Ok(None) };
        let is_missing = |&no: &JobNo| self.cached(&CacheKey::Field("row", no)).is_none();
        if !jobs.is_empty() && (!self.is_local(query) || jobs.iter().filter(is_missing).nth(FEW_JOBS).is_some()) {
            return Ok(None);
        }
        Ok(Some(self.rows(&jobs)?.into_iter().filter(|row| self.holds(query, row)).collect()))
    }

    /// Returns at least the matching jobs, if that takes no request.
    fn known_superset(&self, query: &JobQuery) -> Option<RoaringBitmap> {
        match query {
            JobQuery::And(parts) => {
                parts.iter().filter_map(|part| self.known_superset(part)).min_by_key(RoaringBitmap::len)
            }
            JobQuery::Or(parts) => {
                Some(parts.iter().map(|part| self.known_superset(part)).collect::<Option<Vec<_>>>()?.union())
            }
            JobQuery::Among(jobs) => Some(RoaringBitmap::clone(jobs)),
            JobQuery::OnTimeline(wanted) => {
                let known = self.timelines.borrow();
                Some(wanted.iter().map(|timeline| known.get(timeline)).collect::<Option<Vec<_>>>()?.union())
            }
            // A job's records and its fields are one document, so no job is indexed without its records.
            JobQuery::Value(column, _) => (column == UNREADABLE_COLUMN).then(RoaringBitmap::new),
            JobQuery::Not(_) | JobQuery::Range(..) | JobQuery::MayHold(_) => None,
        }
    }

    /// Returns true if [`Self::holds`] can apply the query.
    fn is_local(&self, query: &JobQuery) -> bool {
        match query {
            JobQuery::And(parts) | JobQuery::Or(parts) => parts.iter().all(|part| self.is_local(part)),
            JobQuery::Not(inner) => self.is_local(inner),
            JobQuery::Among(_) | JobQuery::Range(..) => true,
            JobQuery::OnTimeline(wanted) => {
                wanted.iter().all(|timeline| self.timelines.borrow().contains_key(timeline))
            }
            JobQuery::Value(..) | JobQuery::MayHold(_) => false,
        }
    }

    fn holds(&self, query: &JobQuery, row: &JobRow) -> bool {
        match query {
            JobQuery::And(parts) => parts.iter().all(|part| self.holds(part, row)),
            JobQuery::Or(parts) => parts.iter().any(|part| self.holds(part, row)),
            JobQuery::Not(inner) => !self.holds(inner, row),
            JobQuery::Among(jobs) => jobs.contains(row.no),
            JobQuery::Range(number, range) => number.of(row).is_some_and(|number| range.contains(&number)),
            JobQuery::OnTimeline(wanted) => {
                wanted.iter().any(|timeline| self.timelines.borrow()[timeline].contains(row.no))
            }
            JobQuery::Value(..) | JobQuery::MayHold(_) => unreachable!("the query is local"),
        }
    }

    /// Returns the first `limit` hits of a search that is sorted by `sort` and then by number, each with its row.
    /// The rows are cached, and so are the binary fields `other_fields`.
    fn sorted_hits(
        &self,
        query: Value,
        mut sort: Vec<Value>,
        after: Option<Vec<Value>>,
        limit: usize,
        other_fields: &[&'static str],
    ) -> Result<Vec<(Value, JobRow)>> {
        sort.push("no".into());
        let fields = [&["row"], other_fields].concat();
        let mut request = json!({"query": query, "sort": sort, "stored_fields": "_none_", "docvalue_fields": fields, "track_total_hits": false});
        if let Some(mut after) = after {
            after.push(i32::MAX.into());
            request["search_after"] = after.into();
        }
        let mut found = Vec::new();
        while found.len() < limit {
            let size = HITS_PER_PAGE.min(limit - found.len());
            request["size"] = size.into();
            let reply = self.search(&request)?;
            let hits = hits_of(&reply)?;
            for hit in hits {
                other_fields.iter().try_for_each(|field| self.payload_in(hit, field).map(drop))?;
                let row = postcard::from_bytes::<Row>(&self.payload_in(hit, "row")?)?;
                found.push((hit["sort"][0].clone(), row.of_job(number_of(hit)?)));
            }
            let Some(last) = hits.get(size - 1) else { break };
            request["search_after"] = last["sort"].clone();
        }
        Ok(found)
    }

    /// Returns the values that the jobs which match a query of OpenSearch's have in a column, each with its jobs.
    pub(crate) fn values_where(&self, name: &str, query: Value) -> Result<whyred_store::Column> {
        let column = Column::of(name);
        let mut request = by_number(all_of([column.is_present(), query]), HITS_PER_PAGE);
        request["docvalue_fields"] = json!([column.field]);
        let mut jobs_by_term: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
        scan(request, &|request| self.search(request), |hit| {
            let terms = hit["fields"][&column.field].as_array().into_iter().flatten().filter_map(Value::as_str);
            for term in terms.filter(|term| column.value_in(term).is_some()) {
                jobs_by_term.entry(term.to_owned()).or_default().insert(number_of(hit)?);
            }
            Ok(())
        })?;
        let with_value = |(term, jobs): (String, RoaringBitmap)| Ok((self.value_of(name, &term)?, jobs));
        Ok(Vec::from_iter(jobs_by_term.into_iter().map(with_value).collect::<Result<BTreeMap<_, _>>>()?))
    }

    /// Returns the value that a term of a column stands for. A long value is read from a job that has it.
    pub(crate) fn value_of(&self, name: &str, term: &str) -> Result<String> {
        let column = Column::of(name);
        let value = match column.value_in(term) {
            Some(IndexedValue::Whole(value)) => Some(value.to_owned()),
            Some(IndexedValue::Long(digest)) => {
                let reply = self.search(&by_number(column.has_long_value(digest), 1))?;
                let job = hits_of(&reply)?.first().map(|hit| self.job(number_of(hit)?)).transpose()?;
                job.iter()
                    .flat_map(|job| whyred_query::columns(job))
                    .map(|(_, value)| value)
                    .find(|value| digest_of(value) == digest)
            }
            None => None,
        };
        value.ok_or_else(|| unexpected_reply("a value that no job has"))
    }
}

impl JobIndex for Reader<'_> {
    fn find(&self, query: &JobQuery) -> Result<RoaringBitmap> {
        match self.answer_locally(query)? {
            Some(rows) => Ok(rows.iter().map(|row| row.no).collect()),
            None => self.fetch(self.translate(query)?, &[]),
        }
    }

    fn select(&self, query: &JobQuery) -> Result<JobSet> {
        Ok(JobSet::Matching(query.clone()))
    }

    fn count(&self, query: &JobQuery) -> Result<u64> {
        let query = self.translate(query)?;
        if let Some((_, count)) = self.last_count.borrow().as_ref().filter(|(counted, _)| *counted == query) {
            return Ok(*count);
        }
        let count = total_of(&self.search(&json!({"query": query, "size": 0, "track_total_hits": true}))?)?;
        self.last_count.replace(Some((query, count)));
        Ok(count)
    }

    fn buckets(&self, aggregation: Aggregation<'_>, query: &JobQuery) -> Result<Option<Vec<Bucket>>> {
        self.aggregate(aggregation, query)
    }

    fn sorted_by(
        &self,
        field: &Field,
        is_descending: bool,
        query: &JobQuery,
        after: Option<&Position>,
        limit: usize,
    ) -> Result<Option<Vec<(Position, JobRow)>>> {
        let sorts_in_daemon = if field.has_column() {
            // OpenSearch has only the digest of a long value.
            self.view.long_columns.contains(&Column::of(&field.column()).tag)
        } else {
            self.answer_locally(query)?.is_some()
        };
        if sorts_in_daemon {
            return Ok(None);
        }
        // A job without a value comes last in both directions.
        let (order, last_number) = if is_descending { ("desc", i64::MIN) } else { ("asc", i64::MAX) };
        let after_value = after.and_then(|after| after.0.as_ref());
        let (first_sort, after_key) = if field.has_column() {
            let (sort, missing) = Column::of(&field.column()).sort(is_descending);
            (sort, json!(after_value.map_or(missing.to_owned(), sort_key)))
        } else {
            let number = if let Some(SortValue::Number(number)) = after_value { *number } else { last_number };
            (json!({field.column(): {"order": order, "missing": last_number}}), json!(number))
        };
        let sort = vec![first_sort, json!({"created": "desc"}), json!("id")];
        let after = after.map(|&Position(_, created, id)| vec![after_key, created.into(), sortable_id(id).into()]);
        let with_position = |(key, row): (Value, JobRow)| {
            let number = key.as_i64().filter(|&number| number != last_number).map(SortValue::Number);
            (Position(number.or_else(|| sort_value(key.as_str()?)), row.created, row.id), row)
        };
        Ok(Some(
            self.sorted_hits(self.translate(query)?, sort, after, limit, &[])?.into_iter().map(with_position).collect(),
        ))
    }

    fn first(&self, query: &JobQuery, order: Order, limit: usize) -> Result<Vec<JobRow>> {
        let mut rows = match self.answer_locally(query)? {
            Some(rows) => rows,
            None => {
                let (by_time, by_id) = if order == Order::NewestFirst { ("desc", "asc") } else { ("asc", "desc") };
                // Whoever walks a timeline reads the outlines next.
                let is_walk = matches!(query, JobQuery::And(parts) if parts.iter().any(|part| matches!(part, JobQuery::OnTimeline(_))));
                let other_fields: &[&str] = if is_walk { &["outline"] } else { &[] };
                let (query, sort) = (self.translate(query)?, vec![json!({"created": by_time}), json!({"id": by_id})]);
                // Every text search starts with the newest jobs, so the view keeps such pages.
                let key = CacheKey::Page(Digest::of_value(&(&query, &sort, limit)));
                match self.cached(&key) {
                    Some(numbers) => self.rows(&postcard::from_bytes::<Vec<JobNo>>(&numbers)?.into_iter().collect())?,
                    None => {
                        let rows = Vec::from_iter(
                            self.sorted_hits(query, sort, None, limit, other_fields)?.into_iter().map(|(_, row)| row),
                        );
                        self.remember(key, postcard::to_stdvec(&Vec::from_iter(rows.iter().map(|row| row.no)))?.into());
                        rows
                    }
                }
            }
        };
        order.keep_first(&mut rows, limit);
        Ok(rows)
    }

    fn values(&self, column: &str, query: &JobQuery) -> Result<whyred_store::Column> {
        let is_text = TextColumn::all().any(|text| text.column() == column);
        let uses_texts = is_only_text(column) || (is_text && self.known_superset(query).is_some());
        if !uses_texts {
            return self.values_where(column, self.translate(query)?);
        }
        let mut values: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
        for (no, mut texts) in self.payloads::<Texts>("texts", &self.find(query)?)? {
            texts.remove(column).into_iter().flatten().for_each(|line| _ = values.entry(line).or_default().insert(no));
        }
        Ok(Vec::from_iter(values))
    }

    fn distinct(&self, column: &str, query: &JobQuery) -> Result<BTreeSet<String>> {
        Ok(match self.aggregate(Aggregation::counting(&[BucketKey::Column(column.to_owned())]), query)? {
            Some(buckets) => buckets.into_iter().filter_map(|mut bucket| bucket.key.pop()?).collect(),
            None => self.values(column, query)?.into_iter().map(|(value, _)| value).collect(),
        })
    }

    fn rows(&self, jobs: &RoaringBitmap) -> Result<Vec<JobRow>> {
        Ok(self.payloads::<Row>("row", jobs)?.iter().map(|(no, row)| row.of_job(*no)).collect())
    }

    fn outlines(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Outline)>> {
        let outlines = self.payloads::<Option<Outline>>("outline", jobs)?;
        Ok(outlines.into_iter().filter_map(|(no, outline)| Some((no, outline?))).collect())
    }
}
