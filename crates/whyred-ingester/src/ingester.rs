//! Defines the entry point of the write path, which all sources share.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use whyred_formats::Safeguards;
use whyred_store::{Entries, Result, Store, StoreError};

use crate::entries::decode_entries;
use crate::stream::Streams;
use crate::{IngestOptions, Ingestion, OnFailure, StatusReporter};

/// Writes jobs to a store. Uploads, streams, shippers and pulled sources all go through one ingester.
pub struct Ingester {
    pub(crate) store: Arc<Store>,
    pub(crate) safeguards: Arc<Safeguards>,
    pub(crate) streams: Streams,
    /// The status reporters of the sources that run in this process, by the source's name.
    pub(crate) reporters: Mutex<BTreeMap<String, StatusReporter>>,
    /// A delivery holds this lock for reading and `delete` for writing, so no delivery misses a new tombstone.
    pub(crate) deletion_lock: RwLock<()>,
}

impl Ingester {
    pub fn new(store: Arc<Store>, safeguards: Safeguards) -> Self {
        let safeguards = Arc::new(safeguards);
        Self {
            streams: Streams::new(store.clone(), safeguards.clone()),
            store,
            safeguards,
            reporters: Mutex::default(),
            deletion_lock: RwLock::default(),
        }
    }

    pub fn safeguards(&self) -> &Safeguards {
        &self.safeguards
    }

    /// Starts an ingestion. Add files to it, and then call [`Ingestion::finish`].
    pub fn begin(&self, options: IngestOptions, on_failure: OnFailure) -> Ingestion<'_> {
        Ingestion::new(&self.store, self.safeguards.clone(), options, on_failure)
    }

    /// Commits changes to the store's key-value entries.
    pub fn put_entries(&self, entries: Entries) -> Result<()> {
        self.store.put_entries(entries)
    }

    /// Returns the decoded key-value entries whose keys start with `prefix`, with that prefix stripped.
    pub fn read_entries<T: serde::de::DeserializeOwned>(&self, prefix: &str) -> Result<BTreeMap<String, T>> {
        decode_entries(prefix, self.store.catalogue().entries(prefix)?).map_err(StoreError::Damaged)
    }
}
