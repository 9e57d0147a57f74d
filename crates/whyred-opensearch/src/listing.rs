//! Lists the rows whose keys start alike. A list is kept until a commit changes its family.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::de::DeserializeOwned;
use serde_json::json;
use whyred_store::Result;

use crate::catalogue::{Catalogue, State};
use crate::engine::odd;
use crate::rows;

const PAGE_ROWS: usize = 2000;
const CACHED_LISTS: usize = 64;
/// Only this much of a key is indexed.
const INDEXED_BYTES: usize = 1000;

/// By what follows the common start.
pub(crate) type Listing = BTreeMap<String, String>;

pub(crate) struct Listings {
    /// Each with the commit that had last changed it.
    known: Cache<String, (u64, Arc<Listing>)>,
    /// The last commit that searches are known to see.
    refreshed: Mutex<u64>,
}

impl Default for Listings {
    fn default() -> Self {
        Self { known: Cache::new(CACHED_LISTS), refreshed: Mutex::default() }
    }
}

impl Listings {
    /// As they were at `state`, or later.
    pub(crate) fn texts(&self, catalogue: &Catalogue, state: &State, start: &str) -> Result<Arc<Listing>> {
        let families =
            state.families.iter().filter(|(family, _)| family.starts_with(start) || start.starts_with(*family));
        let Some(changed) = families.map(|(_, &commit)| commit).max() else { return Ok(Arc::default()) };
        if let Some((_, listing)) = self.known.get(start).filter(|&(known, _)| known >= changed) {
            return Ok(listing);
        }
        if *self.refreshed.lock() < changed {
            catalogue.engine.refresh(&catalogue.rows)?;
            *self.refreshed.lock() = state.commit;
        }
        let listing = Arc::new(load(catalogue, start)?);
        self.known.insert(start.to_owned(), (changed, listing.clone()));
        Ok(listing)
    }

    pub(crate) fn values<T: DeserializeOwned>(
        &self,
        catalogue: &Catalogue,
        state: &State,
        start: &str,
    ) -> Result<BTreeMap<String, T>> {
        self.texts(catalogue, state, start)?
            .iter()
            .map(|(rest, json)| Ok((rest.clone(), rows::decode(rest, json)?)))
            .collect()
    }
}

pub(crate) fn indexed(key: &str) -> &str {
    &key[..key.floor_char_boundary(INDEXED_BYTES)]
}

fn load(catalogue: &Catalogue, start: &str) -> Result<Listing> {
    let query = json!({"prefix": {"listed": indexed(start)}});
    let mut request = json!({"query": query, "sort": ["order"], "size": PAGE_ROWS, "track_total_hits": false});
    let mut listing = Listing::new();
    loop {
        let reply = catalogue.engine.search(&catalogue.rows, &request, false)?;
        let hits = reply["hits"]["hits"].as_array().ok_or_else(|| odd("no hits"))?;
        for hit in hits {
            let (key, value) = hit["_source"]["key"]
                .as_str()
                .zip(hit["_source"]["value"].as_str())
                .ok_or_else(|| odd("half a row"))?;
            listing.extend(key.strip_prefix(start).map(|rest| (rest.to_owned(), value.to_owned())));
        }
        match hits.get(PAGE_ROWS - 1) {
            Some(last) => request["search_after"] = last["sort"].clone(),
            None => return Ok(listing),
        }
    }
}
