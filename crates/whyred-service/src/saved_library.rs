//! Loads the saved queries that a caller may see, and expands `saved:NAME` and `is:known` in filters.

use std::collections::BTreeMap;

use whyred_model::{Conclusion, VerdictKind};
use whyred_query::{Comparison, Condition, Expr, Field, Filter, Operand, Origin, Query, Stage, parse_stored};
use whyred_store::{JobQuery, SavedQuery, Snapshot, ValueTest};

use crate::Service;
use crate::error::{Result, ServiceError};
use crate::signatures::{self, Successors};

/// Without this limit, saved queries that each use another twice would expand exponentially.
const MAX_EXPANSIONS: usize = 256;

const MAX_DEPTH: usize = 16;

/// The saved queries that the caller may see, by their names in lower case.
pub(crate) struct SavedQueryLibrary(pub(crate) BTreeMap<String, SavedQuery>);

impl Service {
    /// Replaces each `saved:NAME` with that query's filter, and `is:known` with the filters of the known issues. Each
    /// `signature:` filter is widened to the signatures that its failure has under the current rules.
    pub fn expand_saved(&self, filter: &Expr) -> Result<Expr> {
        let expanded = if filter.leaves().into_iter().any(uses_saved) {
            SavedQueryLibrary::load(self)?.expand(filter, &mut Vec::new(), &mut 0)?
        } else {
            filter.clone()
        };
        let signatures = signatures::named_in(&expanded);
        if signatures.is_empty() {
            return Ok(expanded);
        }
        Ok(Successors::load(self, &self.diagnosed_snapshot()?, &signatures)?.added_to(&expanded))
    }

    /// Does what [`Self::expand_saved`] does for a whole query, whose stages may read the named groups of saved queries.
    pub(crate) fn expand_query(&self, query: &Query) -> Result<Query> {
        Ok(query.with_expanded_filter(self.expand_saved(&query.filter)?)?)
    }

    /// Returns the expanded form of `is:known`, if a stage of the query reads the column `verdict`.
    pub(crate) fn known_filter_for(&self, query: &Query) -> Result<Option<Expr>> {
        let reads_verdict = query.stages.iter().flat_map(Stage::columns).any(|column| column.origin == Origin::Verdict);
        let known = Filter::equal_to(&Field::Conclusion, VerdictKind::Known.name()).filter(|_| reads_verdict);
        known.map(|filter| self.expand_saved(&Expr::Filter(filter))).transpose()
    }
}

/// Returns the saved queries that have an issue link, each with its expanded filter.
pub(crate) fn known_issues(service: &Service, snapshot: &Snapshot<'_>) -> Result<Vec<(SavedQuery, Expr)>> {
    let library = SavedQueryLibrary::load(service)?;
    let expand = |saved| library.filter_of(saved, &mut Vec::new(), &mut 0);
    let filters = library.known_issues().map(expand).collect::<Result<Vec<_>>>()?;
    let successors = Successors::load(service, snapshot, &filters.iter().flat_map(signatures::named_in).collect())?;
    Ok(library.known_issues().cloned().zip(filters.iter().map(|filter| successors.added_to(filter))).collect())
}

/// Returns true if the filter has a value that no job of the snapshot has, not even as the successor of a signature.
fn has_invisible_value(filter: &Filter, successors: &Successors, snapshot: &Snapshot<'_>) -> Result<bool> {
    let column = filter.field().column();
    for value in filter.values() {
        let Some(wanted) = Filter::equal_to(filter.field(), value) else { continue };
        let mut alternatives = vec![JobQuery::Value(column.clone(), ValueTest::Filter(wanted.into()))];
        if let Ok(signature) = value.parse() {
            alternatives.extend(successors.of(signature).map(|successor| JobQuery::is(&column, successor)));
        }
        if !snapshot.any(&JobQuery::Or(alternatives))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns a filter that excludes passing jobs, which have no verdict.
fn did_not_pass() -> Expr {
    let passed = Filter::equal_to(&Field::Conclusion, Conclusion::Success.name());
    Expr::Not(Box::new(Expr::or(passed.map(Expr::Filter))))
}

/// Returns true if the leaf is `saved:NAME` or includes `is:known`, and so cannot run without the saved queries.
pub(crate) fn uses_saved(leaf: &Expr) -> bool {
    matches!(leaf, Expr::Saved(_)) || asks_for_known(leaf).is_some()
}

/// Returns the leaf's filter if it includes `is:known`.
fn asks_for_known(leaf: &Expr) -> Option<&Filter> {
    match leaf {
        Expr::Filter(filter) if filter.verdicts().any(|kind| kind == VerdictKind::Known) => Some(filter),
        Expr::And(_)
        | Expr::Or(_)
        | Expr::Not(_)
        | Expr::Text(_)
        | Expr::Filter(_)
        | Expr::Saved(_)
        | Expr::Known(_) => None,
    }
}

impl SavedQueryLibrary {
    /// Loads the saved queries. A caller who is limited to some repositories does not get those that name other jobs.
    pub(crate) fn load(service: &Service) -> Result<Self> {
        let all = service.store.catalogue().saved_queries()?;
        let mut library = Self(all.into_iter().map(|saved| (saved.name.to_ascii_lowercase(), saved)).collect());
        if service.repos.is_limited() {
            let snapshot = &service.snapshot()?;
            let mut hidden = Vec::new();
            for (key, saved) in &library.0 {
                if library.names_invisible_value(saved, service, snapshot)? {
                    hidden.push(key.clone());
                }
            }
            library.0.retain(|key, _| !hidden.contains(key));
        }
        Ok(library)
    }

    /// Returns true if the query, or one that it uses, names a repository, failure, job or commit that no job of
    /// `snapshot` has.
    fn names_invisible_value(&self, saved: &SavedQuery, service: &Service, snapshot: &Snapshot<'_>) -> Result<bool> {
        let query = parse_stored(&saved.query)?.query;
        let as_filter = |Comparison { column, operand, .. }: &Comparison| match operand {
            Operand::Text(value) => Filter::equal_to(&Field::from_name(&column.name)?, value).map(Expr::Filter),
            Operand::Number { .. } | Operand::Time { .. } | Operand::Column(_) => None,
        };
        let compared = Vec::from_iter(query.stages.conditions().flat_map(Condition::comparisons).filter_map(as_filter));
        for leaf in query.filter.leaves().into_iter().chain(&compared) {
            let is_unseen = match leaf {
                Expr::Saved(name) => {
                    self.get(name).map_or(Ok(true), |used| self.names_invisible_value(used, service, snapshot))?
                }
                Expr::Filter(filter)
                    if matches!(filter.field(), Field::Repo | Field::Signature | Field::Id | Field::Sha) =>
                {
                    let successors = Successors::load(service, snapshot, &signatures::named_in(leaf))?;
                    has_invisible_value(filter, &successors, snapshot)?
                }
                Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Text(_) | Expr::Filter(_) | Expr::Known(_) => false,
            };
            if is_unseen {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Looks up a query by name, ignoring case. The error lists the most similar names.
    pub(crate) fn get(&self, name: &str) -> std::result::Result<&SavedQuery, String> {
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

    /// Expands `saved:NAME` and `is:known` recursively. `path` holds the names that are being expanded, to detect
    /// cycles.
    pub(crate) fn expand(&self, filter: &Expr, path: &mut Vec<String>, expansions: &mut usize) -> Result<Expr> {
        filter.replace_leaves(&mut |leaf| {
            let known = asks_for_known(leaf);
            if known.is_some() || matches!(leaf, Expr::Saved(_)) {
                *expansions += 1;
            }
            if *expansions > MAX_EXPANSIONS || path.len() > MAX_DEPTH {
                let limits = format!("at most {MAX_EXPANSIONS} times, nested at most {MAX_DEPTH} deep");
                return Err(ServiceError::Invalid(format!("a query can draw on saved queries {limits}")));
            }
            match (leaf, known) {
                (Expr::Saved(name), _) => {
                    let saved = self.get(name).map_err(ServiceError::Invalid)?;
                    if saved.query.contains('|') && parse_stored(&saved.query)?.query.stages.narrow_jobs() {
                        return Err(ServiceError::Invalid(format!(
                            "`saved:{name}` would stand for that query without its `where`, which finds more jobs; run it, or save its filter apart"
                        )));
                    }
                    self.filter_of(saved, path, expansions)
                }
                (_, Some(filter)) => {
                    // Each known issue has its own budget, or the number of known issues would have a limit.
                    let issues = self.known_issues().map(|saved| self.filter_of(saved, path, &mut 0));
                    let issues = issues.collect::<Result<Vec<_>>>()?;
                    let known = Expr::and([did_not_pass(), Expr::or(issues.clone()), Expr::Known(issues)]);
                    Ok(Expr::or(filter.without(VerdictKind::Known).map(Expr::Filter).into_iter().chain([known])))
                }
                (_, None) => Ok(leaf.clone()),
            }
        })
    }

    /// Returns the expanded filter of one saved query. It fails if the query is already on `path`.
    pub(crate) fn filter_of(&self, saved: &SavedQuery, path: &mut Vec<String>, expansions: &mut usize) -> Result<Expr> {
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
        let expanded = self.expand(&parse_stored(&saved.query)?.query.filter, path, expansions);
        path.pop();
        expanded
    }
}
