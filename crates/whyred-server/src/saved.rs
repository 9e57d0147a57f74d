//! Saved queries. Those in the store always parse, and never refer to a missing one or to themselves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_query::{Expr, parse};
use whyred_store::{Backend, SavedQuery};

use crate::error::{Result, ServiceError};
use crate::{SearchReply, SearchRequest, Service};

const MAX_NAME_LENGTH: usize = 100;
/// Saved queries that each use another twice would otherwise grow without bound.
const MAX_EXPANSIONS: usize = 256;
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SavedList<T = SavedQuery> {
    pub saved: Vec<T>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SavedReply {
    #[serde(flatten)]
    pub saved: SavedQuery,
    /// It took the place of a query of the same name.
    pub replaced: bool,
    /// What in the query looks like syntax but is read as text.
    pub warnings: Vec<String>,
}

/// Saved queries by their names in lower case.
struct Library(BTreeMap<String, SavedQuery>);

impl Service {
    pub fn saved_queries(&self) -> Result<SavedList> {
        Ok(SavedList { saved: self.backend.saved_queries()? })
    }

    pub(crate) fn saved_query(&self, name: &str) -> Result<SavedQuery> {
        Library::load(&*self.backend)?.get(name).cloned().map_err(ServiceError::NotFound)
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
        let queries = list.saved;
        let _editing = self.editing_saved.lock();
        let mut library = Library::load(&*self.backend)?;
        let mut replies: Vec<SavedReply> = Vec::new();
        for saved in &queries {
            let named = |why: String| ServiceError::Invalid(format!("saved query `{}`: {why}", saved.name));
            check_fields(saved).map_err(named)?;
            if replies.iter().any(|earlier| earlier.saved.name.eq_ignore_ascii_case(&saved.name)) {
                return Err(named("it is listed twice; names ignore case".to_owned()));
            }
            let parsed = parse(&saved.query)
                .map_err(|error| if queries.len() == 1 { error.into() } else { named(error.to_string()) })?;
            let replaced = library.0.insert(saved.name.to_ascii_lowercase(), saved.clone()).is_some();
            replies.push(SavedReply { saved: saved.clone(), replaced, warnings: parsed.warnings });
        }
        for saved in queries.iter().chain(library.0.values()) {
            library.expand(&Expr::Saved(saved.name.clone()), &mut Vec::new(), &mut 0)?;
        }
        self.backend.put_saved(&queries)?;
        Ok(SavedList { saved: replies })
    }

    pub fn remove_saved(&self, name: &str) -> Result<()> {
        let _editing = self.editing_saved.lock();
        let library = Library::load(&*self.backend)?;
        library.get(name).map_err(ServiceError::NotFound)?;
        let is_it = |leaf: &&Expr| matches!(leaf, Expr::Saved(used) if used.eq_ignore_ascii_case(name));
        let uses_it = |saved: &&SavedQuery| {
            parse(&saved.query).is_ok_and(|parsed| parsed.query.filter.leaves().iter().any(is_it))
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

/// Replaces each `saved:NAME` with that query's filter.
pub(crate) fn expand(filter: &Expr, backend: &dyn Backend) -> Result<Expr> {
    if !filter.leaves().iter().any(|leaf| matches!(leaf, Expr::Saved(_))) {
        return Ok(filter.clone());
    }
    Library::load(backend)?.expand(filter, &mut Vec::new(), &mut 0)
}

impl Library {
    fn load(backend: &dyn Backend) -> Result<Self> {
        Ok(Self(backend.saved_queries()?.into_iter().map(|saved| (saved.name.to_ascii_lowercase(), saved)).collect()))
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

    /// `path` holds the names that led here.
    fn expand(&self, filter: &Expr, path: &mut Vec<String>, expansions: &mut usize) -> Result<Expr> {
        filter.replace_saved(&mut |name| {
            let saved = self.get(name).map_err(ServiceError::Invalid)?;
            if path.contains(&saved.name) {
                return Err(ServiceError::Invalid(format!(
                    "saved queries form a cycle: {} → {}",
                    path.join(" → "),
                    saved.name
                )));
            }
            *expansions += 1;
            if *expansions > MAX_EXPANSIONS || path.len() == MAX_DEPTH {
                let limits = format!("at most {MAX_EXPANSIONS} times, nested at most {MAX_DEPTH} deep");
                return Err(ServiceError::Invalid(format!("a query can draw on saved queries {limits}")));
            }
            path.push(saved.name.clone());
            let expanded = self.expand(&parse(&saved.query)?.query.filter, path, expansions);
            path.pop();
            expanded
        })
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
