//! Makes `signature:` find a failure under the signature that it has now, after rules have changed that.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use whyred_model::Signature;
use whyred_query::{Expr, Field, Filter};
use whyred_store::Snapshot;

use crate::Service;
use crate::error::Result;

/// For each signature that has changed, the other signatures that its failure has now.
pub(crate) struct Successors(BTreeMap<Signature, BTreeSet<Signature>>);

/// Returns the complete signatures that a query names. `signature:=` means that signature alone, so it is left out.
pub(crate) fn named_in(query: &Expr) -> BTreeSet<Signature> {
    let named = |leaf: &Expr| match leaf {
        Expr::Filter(filter) if *filter.field() == Field::Signature && !filter.is_verbatim() => {
            filter.values().iter().filter_map(|value| value.parse().ok()).collect()
        }
        Expr::Known(queries) => queries.iter().flat_map(named_in).collect(),
        Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Text(_) | Expr::Filter(_) | Expr::Saved(_) => Vec::new(),
    };
    query.leaves().into_iter().flat_map(named).collect()
}

impl Successors {
    pub(crate) fn load(service: &Service, snapshot: &Snapshot<'_>, signatures: &BTreeSet<Signature>) -> Result<Self> {
        if signatures.is_empty() {
            return Ok(Self(BTreeMap::new()));
        }
        Ok(Self(whyred_store::successors(&service.store, snapshot, &service.rules, signatures)?))
    }

    pub(crate) fn of(&self, signature: Signature) -> impl Iterator<Item = Signature> {
        self.0.get(&signature).into_iter().flatten().copied()
    }

    /// Returns the query with the successors of each signature as alternatives to that signature.
    pub(crate) fn added_to(&self, query: &Expr) -> Expr {
        let Ok(widened) = query.replace_leaves(&mut |leaf| {
            if let Expr::Known(queries) = leaf {
                return Ok::<_, Infallible>(Expr::Known(queries.iter().map(|query| self.added_to(query)).collect()));
            }
            let successors = named_in(leaf).into_iter().flat_map(|signature| self.of(signature));
            let filters =
                successors.filter_map(|signature| Filter::equal_to(&Field::Signature, &signature.to_string()));
            Ok(Expr::or([leaf.clone()].into_iter().chain(filters.map(Expr::Filter))))
        });
        widened
    }
}
