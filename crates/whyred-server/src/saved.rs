//! Saved queries. Those in the store always parse, and never refer to a missing one or to themselves.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Conclusion, VerdictKind};
use whyred_query::{Expr, Field, Filter, Query, Stages, parse_accepted};
use whyred_store::{SavedQuery, Snapshot};
use whyred_triage::FaultMatcher;

use crate::error::{Result, ServiceError};
use crate::ids::holders;
use crate::signatures::{self, Successors};
use crate::{SearchReply, SearchRequest, Service, alerts};

const MAX_NAME_LENGTH: usize = 100;
/// Saved queries that each use another twice would otherwise grow without bound.
const MAX_EXPANSIONS: usize = 256;
const MAX_DEPTH: usize = 16;
const NAMES_NO_FAULT: &str =
    "it makes no job known, since it names no fault; add text, or `signature:`, `test:`, `class:` or `exit:`";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SavedList<T = SavedQuery> {
    pub saved: Vec<T>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct SavedReply {
    #[serde(flatten)]
    pub saved: SavedQuery,
    /// It took the place of a query of the same name.
    pub replaced: bool,
    /// What looks like syntax but is read as text, and whether a known issue matches many passing jobs.
    pub warnings: Vec<String>,
}

/// Saved queries by their names in lower case.
struct Library(BTreeMap<String, SavedQuery>);

impl Service {
    pub fn saved_queries(&self) -> Result<SavedList> {
        Ok(SavedList { saved: Library::load(self)?.0.into_values().collect() })
    }

    pub(crate) fn saved_query(&self, name: &str) -> Result<SavedQuery> {
        Library::load(self)?.get(name).cloned().map_err(ServiceError::NotFound)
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

    pub fn put_saved(&self, saved: SavedQuery) -> Result<SavedReply> {
        Ok(self.import_saved(SavedList { saved: vec![saved] })?.saved.remove(0))
    }

    /// Stores all or none. They may refer to each other in any order.
    pub fn import_saved(&self, list: SavedList) -> Result<SavedList<SavedReply>> {
        let mut queries = list.saved;
        let _editing = self.editing.lock();
        let mut library = Library::load(self)?;
        let mut reading_warnings = Vec::new();
        for saved in &mut queries {
            let earlier = library.0.get(&saved.name.to_ascii_lowercase());
            // A change to its description or its alert must not change what a query means.
            let is_unchanged = earlier.is_some_and(|earlier| earlier.query == saved.query);
            reading_warnings.push(if is_unchanged { None } else { self.settle_reading(saved)? });
            let name = saved.name.clone();
            alerts::arm(saved, earlier, &self.webhooks)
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
            let (earlier, mut warnings) =
                (library.0.insert(saved.name.to_ascii_lowercase(), saved.clone()), parsed.warnings);
            warnings.extend(reading_warning);
            if saved.alert.is_none() && earlier.as_ref().is_some_and(|earlier| earlier.alert.is_some()) {
                warnings.push("the query that it replaces had an alert, and this one has none".to_owned());
            }
            replies.push(SavedReply { saved: saved.clone(), replaced: earlier.is_some(), warnings });
        }
        for saved in queries.iter().chain(library.0.values()) {
            library.expand(&Expr::Saved(saved.name.clone()), &mut Vec::new(), &mut 0)?;
        }
        for reply in replies.iter_mut().filter(|reply| reply.saved.issue.is_some()) {
            let filter = library.expand(&Expr::Saved(reply.saved.name.clone()), &mut Vec::new(), &mut 0)?;
            if filter.leaves().is_empty() {
                return Err(ServiceError::Invalid(format!(
                    "saved query `{}`: a known issue needs a query that finds its fault, and this one is empty",
                    reply.saved.name
                )));
            } else if FaultMatcher::new(&filter).can_match_a_fault() {
                reply.warnings.extend(self.passing_share(filter)?);
            } else {
                reply.warnings.push(NAMES_NO_FAULT.to_owned());
            }
        }
        self.backend.put_saved(&queries)?;
        Ok(SavedList { saved: replies })
    }

    /// A warning for a known issue that matches too many passing jobs to be a sign of failure.
    fn passing_share(&self, filter: Expr) -> Result<Option<String>> {
        let query = Query { filter, stages: Stages::default() };
        let snapshot = &*self.snapshot_for(&query)?;
        let deadline = self.deadline();
        let jobs =
            whyred_store::matching(snapshot, &query.filter, snapshot.roster()?.all(), Timestamp::now(), deadline)?.jobs;
        let passing =
            jobs.intersection_len(&holders(snapshot, &Field::Conclusion.column(), Conclusion::Success.name())?);
        Ok((passing * 10 > jobs.len()).then(|| {
            format!(
                "{passing} of its {} matches are passing jobs, so it may not be what makes jobs fail; try `error:` or more text",
                jobs.len()
            )
        }))
    }

    pub fn remove_saved(&self, name: &str) -> Result<()> {
        let _editing = self.editing.lock();
        let library = Library::load(self)?;
        library.get(name).map_err(ServiceError::NotFound)?;
        let is_it = |leaf: &&Expr| matches!(leaf, Expr::Saved(used) if used.eq_ignore_ascii_case(name));
        let uses_it = |saved: &&SavedQuery| {
            parse_accepted(&saved.query).is_ok_and(|parsed| parsed.query.filter.leaves().iter().any(is_it))
        };
        let users: Vec<&str> = library.0.values().filter(uses_it).map(|saved| saved.name.as_str()).collect();
        if !users.is_empty() {
            return Err(ServiceError::InUse(format!(
                "saved query `{name}` is used by {}; change or remove those first",
                users.join(", ")
            )));
        }
        Ok(self.backend.remove_saved(name)?)
    }
}

/// Replaces each `saved:NAME` with that query's filter, and `is:known` with those of the known issues. Adds to each
/// signature those that its failure has now.
pub(crate) fn expand(filter: &Expr, service: &Service) -> Result<Expr> {
    let uses_saved = |leaf: &Expr| matches!(leaf, Expr::Saved(_)) || asks_for_known(leaf).is_some();
    let expanded = match filter.leaves().into_iter().any(uses_saved) {
        true => Library::load(service)?.expand(filter, &mut Vec::new(), &mut 0)?,
        false => filter.clone(),
    };
    let signatures = signatures::named_in(&expanded);
    if signatures.is_empty() {
        return Ok(expanded);
    }
    Ok(Successors::load(service, &*service.diagnosed_snapshot()?, &signatures)?.added_to(&expanded))
}

/// The saved queries that have an issue link, each with its expanded filter.
pub(crate) fn known_issues(service: &Service, snapshot: &dyn Snapshot) -> Result<Vec<(SavedQuery, Expr)>> {
    let library = Library::load(service)?;
    let expand = |saved| library.filter_of(saved, &mut Vec::new(), &mut 0);
    let filters = library.known_issues().map(expand).collect::<Result<Vec<_>>>()?;
    let successors = Successors::load(service, snapshot, &filters.iter().flat_map(signatures::named_in).collect())?;
    Ok(library.known_issues().cloned().zip(filters.iter().map(|filter| successors.added_to(filter))).collect())
}

/// A job that passed has no verdict.
fn did_not_pass() -> Expr {
    let passed = Filter::equal_to(&Field::Conclusion, Conclusion::Success.name());
    Expr::Not(Box::new(Expr::or(passed.map(Expr::Filter))))
}

fn asks_for_known(leaf: &Expr) -> Option<&Filter> {
    match leaf {
        Expr::Filter(filter) if filter.verdicts().any(|kind| kind == VerdictKind::Known) => Some(filter),
        _ => None,
    }
}

impl Library {
    fn load(service: &Service) -> Result<Self> {
        let all = service.backend.saved_queries()?;
        let mut library = Self(all.into_iter().map(|saved| (saved.name.to_ascii_lowercase(), saved)).collect());
        if service.repos.is_limited() {
            let (snapshot, mut hidden) = (&*service.snapshot()?, Vec::new());
            for (key, saved) in &library.0 {
                hidden.extend(library.names_unseen(saved, service, snapshot)?.then(|| key.clone()));
            }
            library.0.retain(|key, _| !hidden.contains(key));
        }
        Ok(library)
    }

    /// Whether it, or one that it uses, names a repository, a failure, a job or a commit that no job of `snapshot` has.
    fn names_unseen(&self, saved: &SavedQuery, service: &Service, snapshot: &dyn Snapshot) -> Result<bool> {
        for leaf in parse_accepted(&saved.query)?.query.filter.leaves() {
            let is_unseen = match leaf {
                Expr::Saved(name) => {
                    self.get(name).map_or(Ok(true), |used| self.names_unseen(used, service, snapshot))?
                }
                Expr::Filter(filter)
                    if matches!(filter.field(), Field::Repo | Field::Signature | Field::Id | Field::Sha) =>
                {
                    let column = snapshot.column(&filter.field().column())?;
                    let successors = Successors::load(service, snapshot, &signatures::named_in(leaf))?;
                    let is_seen = |value: &str| {
                        let wanted = Filter::equal_to(filter.field(), value);
                        wanted.is_none_or(|wanted| column.iter().any(|(value, _)| wanted.accepts(value)))
                    };
                    let has_seen_successor = |value: &str| {
                        value.parse().is_ok_and(|old| successors.of(old).any(|new| is_seen(&new.to_string())))
                    };
                    !filter.values().iter().all(|value| is_seen(value) || has_seen_successor(value))
                }
                _ => false,
            };
            if is_unseen {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn get(&self, name: &str) -> std::result::Result<&SavedQuery, String> {
        self.0.get(&name.to_ascii_lowercase()).ok_or_else(|| {
            let mut names: Vec<&str> = self.0.values().map(|saved| saved.name.as_str()).collect();
            names.sort_by_cached_key(|known| strsim::osa_distance(known, name));
            names.truncate(8);
            let known = if names.is_empty() {
                "none is saved yet".to_owned()
            } else {
                format!("there are {}", names.join(", "))
            };
            format!("there is no saved query `{name}`; {known}")
        })
    }

    fn known_issues(&self) -> impl Iterator<Item = &SavedQuery> {
        self.0.values().filter(|saved| saved.issue.is_some())
    }

    /// `path` holds the names that led here.
    fn expand(&self, filter: &Expr, path: &mut Vec<String>, expansions: &mut usize) -> Result<Expr> {
        filter.replace_leaves(&mut |leaf| {
            let known = asks_for_known(leaf);
            *expansions += usize::from(known.is_some() || matches!(leaf, Expr::Saved(_)));
            if *expansions > MAX_EXPANSIONS || path.len() > MAX_DEPTH {
                let limits = format!("at most {MAX_EXPANSIONS} times, nested at most {MAX_DEPTH} deep");
                return Err(ServiceError::Invalid(format!("a query can draw on saved queries {limits}")));
            }
            match (leaf, known) {
                (Expr::Saved(name), _) => {
                    self.filter_of(self.get(name).map_err(ServiceError::Invalid)?, path, expansions)
                }
                (_, Some(filter)) => {
                    // Each has its own budget, or the number of known issues would have a limit.
                    let issues = self.known_issues().map(|saved| self.filter_of(saved, path, &mut 0));
                    let issues = issues.collect::<Result<Vec<_>>>()?;
                    let known = Expr::and([did_not_pass(), Expr::or(issues.clone()), Expr::Known(issues)]);
                    Ok(Expr::or(filter.without(VerdictKind::Known).map(Expr::Filter).into_iter().chain([known])))
                }
                _ => Ok(leaf.clone()),
            }
        })
    }

    fn filter_of(&self, saved: &SavedQuery, path: &mut Vec<String>, expansions: &mut usize) -> Result<Expr> {
        if path.contains(&saved.name) {
            let through =
                if saved.issue.is_some() { "; `is:known` stands for every query with an issue link" } else { "" };
            return Err(ServiceError::Invalid(format!(
                "saved queries form a cycle: {} → {}{through}",
                path.join(" → "),
                saved.name
            )));
        }
        path.push(saved.name.clone());
        let expanded = self.expand(&parse_accepted(&saved.query)?.query.filter, path, expansions);
        path.pop();
        expanded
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
