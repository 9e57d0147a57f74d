//! Builds the summary of a failure, which the list and the failure's own page both show.

use std::collections::HashSet;

use jiff::Timestamp;
use whyred_model::VerdictKind;
use whyred_query::{Expr, Field, UNDATED_COLUMN, parse_stored};
use whyred_service::wording::{cost, count, day, rank};
use whyred_service::{FailureOrder, RankedFailure, Result, ValueCount, links};
use whyred_store::{Aggregation, Bucket, BucketKey, JobQuery, JobSet, SavedQuery, Snapshot};

use crate::Visit;
use crate::badges::Badges;
use crate::html::web_link;

const VALUES_SHOWN: usize = 6;

/// The summary of a failure.
pub(super) struct Entry {
    pub(super) title: String,
    pub(super) link: String,
    /// The figure by which the failure is ranked, and its unit.
    pub(super) rank: (String, &'static str),
    /// Phrases about the failure's jobs, dates and repositories.
    pub(super) facts: Vec<String>,
    pub(super) values: Vec<String>,
    pub(super) badges: Badges,
    pub(super) issue: Option<String>,
    /// If the visitor can mark the failure as known: where that form goes, and the page to return to.
    pub(super) marking: Option<(String, String)>,
}

/// Builds the entries of the failures on one page.
pub(super) struct EntryBuilder<'a> {
    visit: Visit<'a>,
    /// The query whose jobs are counted, as it was read.
    query: &'a str,
    /// The saved queries that have an issue link.
    known_issues: Vec<SavedQuery>,
    /// All stored jobs of the failures in the repositories of their counted jobs, by signature and repository: first
    /// those with a date, and then those without.
    sightings: [Vec<Bucket>; 2],
}

impl<'a> EntryBuilder<'a> {
    /// Loads what the entries of these failures need. `counted` are their jobs that match `query`.
    pub(super) fn new(
        visit: Visit<'a>,
        snapshot: &Snapshot<'_>,
        query: &'a str,
        failures: &[RankedFailure],
        counted: &JobSet,
    ) -> Result<Self> {
        let fields = [Field::Signature, Field::Repo];
        let place = |bucket: &Bucket| (bucket.key[0].clone(), bucket.key[1].as_deref().map(str::to_lowercase));
        let places: HashSet<_> = snapshot.counts_by(&fields, counted)?.iter().map(place).collect();
        let keys = &fields.map(|field| BucketKey::Column(field.column()));
        let sightings_among = |jobs: JobQuery| -> Result<Vec<Bucket>> {
            let signatures = failures.iter().map(|failure| failure.signature);
            let jobs = snapshot.select(&JobQuery::is_one_of(&Field::Signature.column(), signatures).and(jobs))?;
            let with_times = Aggregation { has_statistics: true, ..Aggregation::counting(keys) };
            let buckets = snapshot.buckets(with_times, &jobs)?.unwrap_or_default();
            Ok(buckets.into_iter().filter(|bucket| places.contains(&place(bucket))).collect())
        };
        let undated = JobQuery::has(UNDATED_COLUMN);
        let sightings = [sightings_among(undated.clone().negated())?, sightings_among(undated)?];
        let mut known_issues = visit.service.saved_queries()?.saved;
        known_issues.retain(|saved| saved.issue.is_some());
        Ok(Self { visit, query, known_issues, sightings })
    }

    pub(super) fn entry(&self, failure: &RankedFailure, order: FailureOrder) -> Entry {
        let listed = |values: &[ValueCount], limit: usize| {
            let more = (values.len() > limit).then(|| "…".to_owned());
            values.iter().take(limit).map(|entry| entry.value.clone()).chain(more).collect::<Vec<_>>()
        };
        let mut facts = vec![
            format!("{} in {}", count(failure.count, "job"), count(failure.runs, "run")),
            cost(failure).unwrap_or_default(),
            self.when_seen(failure),
            listed(&failure.repos, 2).join(", "),
        ];
        facts.retain(|fact| !fact.is_empty());
        let path = links::failure(failure.signature);
        let link = links::with_query(&path, &[("q", self.query)]);
        let issues = self.known_issues_of(failure);
        let is_all_known =
            failure.excuses.iter().any(|excuse| excuse.kind == VerdictKind::Known && excuse.count == failure.count);
        let is_marked = is_all_known || issues.iter().any(|saved| names_signature(saved, failure));
        let can_be_marked = self.visit.may.edit_saved && !failure.generic && !is_marked;
        // A failure that was marked with one click has its own page for a link.
        let mut issue_links = issues.iter().filter_map(|saved| web_link(saved.issue.as_ref()));
        Entry {
            title: failure.title.clone(),
            rank: rank(failure, order),
            facts,
            values: listed(&failure.matrix, VALUES_SHOWN),
            badges: Badges::of_ranked(failure),
            issue: issue_links.find(|issue| !issue.ends_with(&path)),
            marking: can_be_marked.then(|| (format!("{path}/known"), link.clone())),
            link,
        }
    }

    /// Returns the known issues that name a failure's signature, or that match its newest job.
    pub(super) fn known_issues_of(&self, failure: &RankedFailure) -> Vec<&SavedQuery> {
        let evidence = failure.verdict.evidence.iter().chain(&failure.verdict.partial_matches);
        let matching = Vec::from_iter(evidence.filter_map(|evidence| evidence.saved.as_ref()));
        let applies = |saved: &&SavedQuery| matching.contains(&&saved.name) || names_signature(saved, failure);
        self.known_issues.iter().filter(applies).collect()
    }

    /// Says when a failure was first and last seen in its repositories, whatever period the query covers.
    fn when_seen(&self, failure: &RankedFailure) -> String {
        let signature = Some(failure.signature.to_string());
        let days_of = |buckets: &Vec<Bucket>| {
            let own = buckets.iter().filter(|bucket| bucket.key[0] == signature);
            let spans = own.filter_map(|bucket| bucket.statistics.span);
            let (first, last) = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))?;
            Some([first, last].map(|time| day(Timestamp::from_microsecond(time).unwrap_or_default())))
        };
        match self.sightings.each_ref().map(days_of) {
            [Some([first, last]), _] if first == last => format!("seen {first}"),
            [Some([first, last]), _] => format!("first seen {first}, last {last}"),
            [None, Some([first, _])] => format!("no date, added {first}"),
            [None, None] => String::new(),
        }
    }
}

/// Returns true if a saved query asks for the failure by its signature.
fn names_signature(saved: &SavedQuery, failure: &RankedFailure) -> bool {
    let signature = failure.signature.to_string();
    let is_its_signature = |leaf: &&Expr| matches!(leaf, Expr::Filter(filter) if *filter.field() == Field::Signature && filter.accepts(&signature));
    saved.query.contains("signature:")
        && parse_stored(&saved.query)
            .is_ok_and(|parsed| parsed.query.filter.positive_leaves().iter().any(is_its_signature))
}
