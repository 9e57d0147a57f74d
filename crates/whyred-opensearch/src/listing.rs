//! Lists the rows whose keys share a prefix. A listing is cached until a commit changes a row of its [`rows::family`].

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::de::DeserializeOwned;
use serde_json::json;
use whyred_store::Result;

use crate::catalogue::{Catalogue, State};
use crate::engine::unexpected_reply;
use crate::rows;

const PAGE_ROWS: usize = 2000;
const CACHED_LISTS: usize = 64;
/// Only this much of a key is indexed.
const INDEXED_BYTES: usize = 1000;

/// The texts of rows, by the part of their keys that follows the prefix.
pub(crate) type Listing = BTreeMap<String, String>;

/// The cache of listings.
pub(crate) struct Listings {
    /// Each prefix's listing, with the last commit that had changed it when it was loaded.
    cached: Cache<String, (u64, Arc<Listing>)>,
    /// The last commit that searches are known to see.
    refreshed: Mutex<u64>,
}

impl Default for Listings {
    fn default() -> Self {
        Self { cached: Cache::new(CACHED_LISTS), refreshed: Mutex::default() }
    }
}

impl Listings {
    /// Returns the rows whose keys start with `prefix`, as they were at `state` or later.
    pub(crate) fn texts(&self, catalogue: &Catalogue, state: &State, prefix: &str) -> Result<Arc<Listing>> {
        let families =
            state.families.iter().filter(|(family, _)| family.starts_with(prefix) || prefix.starts_with(*family));
        let Some(changed) = families.map(|(_, &commit)| commit).max() else { return Ok(Arc::default()) };
        if let Some((_, listing)) = self.cached.get(prefix).filter(|&(cached, _)| cached >= changed) {
            return Ok(listing);
        }
        if *self.refreshed.lock() < changed {
            catalogue.engine.refresh(&catalogue.rows)?;
            *self.refreshed.lock() = state.commit;
        }
        let listing = Arc::new(load(catalogue, prefix)?);
        self.cached.insert(prefix.to_owned(), (changed, listing.clone()));
        Ok(listing)
    }

    /// Lists rows as [`Self::texts`] does, and decodes their JSON.
    pub(crate) fn values<T: DeserializeOwned>(
        &self,
        catalogue: &Catalogue,
        state: &State,
        prefix: &str,
    ) -> Result<BTreeMap<String, T>> {
        self.texts(catalogue, state, prefix)?
            .iter()
            .map(|(rest, json)| Ok((rest.clone(), rows::decode(rest, json)?)))
            .collect()
    }
}

/// Returns the part of a key that is indexed for prefix queries.
pub(crate) fn indexed(key: &str) -> &str {
    &key[..key.floor_char_boundary(INDEXED_BYTES)]
}

fn load(catalogue: &Catalogue, prefix: &str) -> Result<Listing> {
    let query = json!({"prefix": {"listed": indexed(prefix)}});
    let mut request = json!({"query": query, "sort": ["order"], "size": PAGE_ROWS, "track_total_hits": false});
    let mut listing = Listing::new();
    loop {
        let reply = catalogue.engine.search(&catalogue.rows, &request, false)?;
        let hits = reply["hits"]["hits"].as_array().ok_or_else(|| unexpected_reply("no hits"))?;
        for hit in hits {
            let (key, value) = hit["_source"]["key"]
                .as_str()
                .zip(hit["_source"]["value"].as_str())
                .ok_or_else(|| unexpected_reply("half a row"))?;
            listing.extend(key.strip_prefix(prefix).map(|rest| (rest.to_owned(), value.to_owned())));
        }
        match hits.get(PAGE_ROWS - 1) {
            Some(last) => request["search_after"] = last["sort"].clone(),
            None => return Ok(listing),
        }
    }
}
