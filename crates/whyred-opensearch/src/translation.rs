//! Translates queries about jobs into OpenSearch's queries, with exactly the same meaning.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use roaring::RoaringBitmap;
use serde_json::{Value, json};
use whyred_store::{JobQuery, Number, Result, ValueTest};

use crate::columns::{Column, MAX_VALUE_BYTES};
use crate::query_dsl::{all_of, any_of, exists, not, term, terms};
use crate::reader::Reader;
use crate::stored_job::date_of;
use crate::tokens::{MAX_CLAUSES, prefilter_query};

/// OpenSearch allows 1,024 clauses in a query. Once a part has this many, its jobs are fetched and stand in for it.
const MAX_PART_CLAUSES: usize = 400;
/// A longer list of jobs is sent as a bitmap.
const MAX_LISTED_JOBS: u64 = 1024;

/// A query of OpenSearch's, with the most clauses that it can have.
type Translated = (Value, usize);

impl Reader<'_> {
    /// Returns the query of OpenSearch's that matches the same jobs.
    pub(crate) fn translate(&self, query: &JobQuery) -> Result<Value> {
        Ok(all_of([exists("no"), self.translate_part(query)?.0]))
    }

    fn translate_part(&self, query: &JobQuery) -> Result<Translated> {
        Ok(match query {
            JobQuery::And(parts) => self.combine(parts.iter().map(|part| self.translate_part(part)), all_of)?,
            JobQuery::Or(parts) => self.translate_alternatives(parts)?,
            JobQuery::Not(inner) => {
                let (inner, clauses) = self.translate_part(inner)?;
                (not(inner), clauses + 1)
            }
            JobQuery::Among(jobs) => (among(jobs), 1),
            JobQuery::Value(column, test) => self.translate_test(column, test)?,
            JobQuery::Range(number, range) => {
                let field = match number {
                    Number::Created => "created",
                    Number::Ended => "ended",
                    Number::Duration => "duration",
                    Number::Changed => "changed",
                };
                let mut parts = vec![json!({"range": {field: {"gte": range.start, "lt": range.end}}})];
                if *number == Number::Created {
                    parts.push(
                        json!({"range": {"created_date": {"gte": date_of(range.start), "lte": date_of(range.end)}}}),
                    );
                }
                (all_of(parts), 4)
            }
            JobQuery::OnTimeline(timelines) => {
                (terms("timelines", timelines.iter().map(|timeline| timeline.0 as i64)), 2)
            }
            JobQuery::MayHold(prefilter) => {
                let mut clauses_left = MAX_CLAUSES;
                (prefilter_query(prefilter, &mut clauses_left), MAX_CLAUSES - clauses_left)
            }
        })
    }

    /// Translates an `Or`. All exact values of one column become a single clause.
    fn translate_alternatives(&self, parts: &[JobQuery]) -> Result<Translated> {
        let (mut values_by_column, mut others) = (BTreeMap::<&str, Vec<String>>::new(), Vec::new());
        for part in parts {
            match part {
                JobQuery::Value(column, ValueTest::Is(value)) if value.len() <= MAX_VALUE_BYTES => {
                    values_by_column.entry(column).or_default().push(value.clone());
                }
                other => others.push(other),
            }
        }
        let lists = values_by_column.into_iter().map(|(name, values)| Ok((Column::of(name).has_any(values), 2)));
        self.combine(lists.chain(others.into_iter().map(|part| self.translate_part(part))), any_of)
    }

    /// Joins the parts of an `And` or an `Or`.
    fn combine(
        &self,
        parts: impl Iterator<Item = Result<Translated>>,
        join: fn(Vec<Value>) -> Value,
    ) -> Result<Translated> {
        let (mut translated, mut clauses) = (Vec::new(), 1);
        for part in parts {
            let (query, own_clauses) = part?;
            translated.push(query);
            clauses += own_clauses;
            if clauses > MAX_PART_CLAUSES {
                translated = vec![among(&self.fetch(join(translated), &[])?)];
                clauses = 2;
            }
        }
        Ok((join(translated), clauses))
    }

    /// Translates the test of a column. The daemon applies it to the values that OpenSearch cannot test.
    fn translate_test(&self, name: &str, test: &ValueTest) -> Result<Translated> {
        let column = Column::of(name);
        let (mut alternatives, untested) = match column.alternatives(test) {
            Some(alternatives) => {
                let has_long_values = self.view.long_columns.contains(&column.tag);
                (alternatives, has_long_values.then(|| term("long_columns", &column.tag)))
            }
            None => (Vec::new(), Some(all_of([]))),
        };
        if let Some(query) = untested {
            let passing = self.values_where(name, query)?.into_iter().filter(|(value, _)| test.accepts(value));
            alternatives.push(among(&passing.flat_map(|(_, jobs)| jobs).collect()));
        }
        let clauses = 2 * alternatives.len();
        Ok((any_of(alternatives), clauses))
    }
}

/// Returns a query for the jobs with these numbers.
pub(crate) fn among(jobs: &RoaringBitmap) -> Value {
    if jobs.len() <= MAX_LISTED_JOBS {
        return terms("no", jobs);
    }
    let mut bytes = Vec::new();
    jobs.serialize_into(&mut bytes).expect("a vector takes all");
    json!({"terms": {"no": [BASE64_STANDARD.encode(bytes)], "value_type": "bitmap"}})
}
