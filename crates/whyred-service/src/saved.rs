//! Lists, stores and removes saved queries. Stored queries always parse, and never refer to a missing query or to
//! themselves.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::Conclusion;
use whyred_query::{Expr, Query, Stages, parse_stored};
use whyred_store::{JobQuery, SavedQuery, Write};
use whyred_triage::FaultMatcher;

use crate::error::{Result, ServiceError};
use crate::saved_library::SavedQueryLibrary;
use crate::{SearchReply, SearchRequest, Service, alert_rule, syntax_hints};

const MAX_NAME_LENGTH: usize = 100;
const NAMES_NO_FAULT: &str =
    "it makes no job known, since it names no fault; add text, or `signature:`, `test:`, `class:` or `exit:`";

/// A list of saved queries.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SavedList<T = SavedQuery> {
    pub saved: Vec<T>,
}

/// A query as it was saved.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SavedReply {
    #[serde(flatten)]
    pub saved: SavedQuery,
    /// True if it replaced a saved query of the same name.
    pub replaced: bool,
    /// Doubts about the query, such as syntax that is read as text, or a known issue that matches many passing jobs.
    pub warnings: Vec<String>,
}

impl Service {
    /// Lists the saved queries that the caller may see, in order of name.
    pub fn saved_queries(&self) -> Result<SavedList> {
        Ok(SavedList { saved: SavedQueryLibrary::load(self)?.0.into_values().collect() })
    }

    /// Returns the saved query of this name, ignoring case.
    pub fn saved_query(&self, name: &str) -> Result<SavedQuery> {
        SavedQueryLibrary::load(self)?.get(name).cloned().map_err(ServiceError::NotFound)
    }

    /// Runs a saved query with its stages. The request's own query is ignored.
    pub fn saved_results(&self, name: &str, request: &SearchRequest) -> Result<SearchReply> {
        self.search(&SearchRequest {
            q: self.saved_query(name)?.query,
            strict: true,
            literal: false,
            ..request.clone()
        })
    }

    /// Validates and stores one query, replacing any query of the same name.
    pub fn put_saved(&self, saved: SavedQuery) -> Result<SavedReply> {
        Ok(self.import_saved(SavedList { saved: vec![saved] })?.saved.remove(0))
    }

    /// Validates and stores several queries in one commit, or none of them. They may refer to each other in any order.
    pub fn import_saved(&self, list: SavedList) -> Result<SavedList<SavedReply>> {
        let _editing = self.editing.lock();
        let saved = self.store_saved(list.saved, SavedQueryLibrary::load(self)?, Write::default())?;
        Ok(SavedList { saved })
    }

    /// Validates queries against `library`, and commits them together with `write`. The caller holds the editing lock.
    pub(crate) fn store_saved(
        &self,
        mut queries: Vec<SavedQuery>,
        mut library: SavedQueryLibrary,
        mut write: Write,
    ) -> Result<Vec<SavedReply>> {
        let mut reading_warnings = Vec::new();
        for saved in &mut queries {
            let earlier = library.0.get(&saved.name.to_ascii_lowercase());
            // A change to its description or its alert must not change what a query means.
            let is_unchanged = earlier.is_some_and(|earlier| earlier.query == saved.query);
            reading_warnings.push(if is_unchanged { None } else { self.settle_reading(saved)? });
            let name = saved.name.clone();
            alert_rule::prepare_alert(saved, earlier, &self.webhooks)
                .map_err(|why| ServiceError::Invalid(format!("saved query `{name}`: {why}")))?;
        }
        let mut replies: Vec<SavedReply> = Vec::new();
        for (saved, reading_warning) in queries.iter().zip(reading_warnings) {
            let named = |why: String| ServiceError::Invalid(format!("saved query `{}`: {why}", saved.name));
            check_fields(saved).map_err(named)?;
            if replies.iter().any(|earlier| earlier.saved.name.eq_ignore_ascii_case(&saved.name)) {
                return Err(named("it is listed twice; names ignore case".to_owned()));
            }
            let parsed = self
                .parse(&saved.query)
                .map_err(|error| if queries.len() == 1 { error } else { named(error.to_string()) })?;
            if (saved.alert.is_some() || saved.issue.is_some()) && parsed.query.stages.conditions().next().is_some() {
                return Err(named(
                    "an alert or a known issue takes every job that its filter finds, so it cannot have a `where`"
                        .to_owned(),
                ));
            }
            let earlier = library.0.insert(saved.name.to_ascii_lowercase(), saved.clone());
            let mut warnings = parsed.warnings;
            warnings.extend(reading_warning);
            if saved.alert.is_none() && earlier.as_ref().is_some_and(|earlier| earlier.alert.is_some()) {
                warnings.push("the query that it replaces had an alert, and this one has none".to_owned());
            }
            replies.push(SavedReply { saved: saved.clone(), replaced: earlier.is_some(), warnings });
        }
        for saved in queries.iter().chain(library.0.values()) {
            library.filter_of(saved, &mut Vec::new(), &mut 0)?;
        }
        for reply in &mut replies {
            let query = self.parse(&reply.saved.query)?.query;
            let filter = library.expand(&query.filter, &mut Vec::new(), &mut 0)?;
            query.with_expanded_filter(filter)?;
            reply.warnings.extend(syntax_hints::for_saving(self, &query.filter)?);
        }
        for reply in replies.iter_mut().filter(|reply| reply.saved.issue.is_some()) {
            let filter = library.filter_of(&reply.saved, &mut Vec::new(), &mut 0)?;
            if filter.leaves().is_empty() {
                return Err(ServiceError::Invalid(format!(
                    "saved query `{}`: a known issue needs a query that finds its fault, and this one is empty",
                    reply.saved.name
                )));
            } else if FaultMatcher::new(&filter).can_match_a_fault() {
                reply.warnings.extend(self.passing_jobs_warning(filter)?);
            } else {
                reply.warnings.push(NAMES_NO_FAULT.to_owned());
            }
        }
        write.saved.extend(queries);
        self.store.commit(write)?;
        Ok(replies)
    }

    /// Returns a warning if a known issue matches too many passing jobs to be a sign of failure.
    fn passing_jobs_warning(&self, filter: Expr) -> Result<Option<String>> {
        let query = Query { filter, stages: Stages::default() };
        let snapshot = &self.snapshot_for(&query)?;
        let deadline = self.deadline();
        let jobs = whyred_store::matching(snapshot, &query.filter, JobQuery::ALL, Timestamp::now(), deadline)?.jobs;
        let passing = snapshot.find(&JobQuery::among(&jobs).and(JobQuery::ended_in(&[Conclusion::Success])))?.len();
        Ok((passing * 10 > jobs.len()).then(|| {
            format!(
                "{passing} of its {} matches are passing jobs, so it may not be what makes jobs fail; try `error:` or more text",
                jobs.len()
            )
        }))
    }

    /// Removes a saved query. It fails if another saved query uses this one.
    pub fn remove_saved(&self, name: &str) -> Result<()> {
        let _editing = self.editing.lock();
        self.remove_from(&SavedQueryLibrary::load(self)?, name)
    }

    /// Does what [`Self::remove_saved`] does, for a caller who holds the editing lock.
    pub(crate) fn remove_from(&self, library: &SavedQueryLibrary, name: &str) -> Result<()> {
        library.get(name).map_err(ServiceError::NotFound)?;
        let is_it = |leaf: &&Expr| matches!(leaf, Expr::Saved(used) if used.eq_ignore_ascii_case(name));
        let uses_it = |saved: &&SavedQuery| {
            parse_stored(&saved.query).is_ok_and(|parsed| parsed.query.filter.leaves().iter().any(is_it))
        };
        let users: Vec<&str> = library.0.values().filter(uses_it).map(|saved| saved.name.as_str()).collect();
        if !users.is_empty() {
            return Err(ServiceError::InUse(format!(
                "saved query `{name}` is used by {}; change or remove those first",
                users.join(", ")
            )));
        }
        self.store.commit(Write { removed_saved: vec![name.to_owned()], ..Write::default() })?;
        Ok(())
    }
}

fn check_fields(saved: &SavedQuery) -> std::result::Result<(), String> {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
    if !saved.name.starts_with(char::is_alphanumeric)
        || !saved.name.chars().all(is_allowed)
        || saved.name.chars().count() > MAX_NAME_LENGTH
    {
        return Err(format!(
            "a name is a letter or digit followed by letters, digits, `-`, `_` or `.`, {MAX_NAME_LENGTH} at most"
        ));
    }
    match &saved.issue {
        Some(link) if !whyred_model::is_web_link(link) => {
            Err("issue must be a link that starts with https:// or http://".to_owned())
        }
        _ => Ok(()),
    }
}
