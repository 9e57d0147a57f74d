//! Transactions buffer their reads and writes of rows, and turn the writes into the bulk actions of one commit.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use parking_lot::MutexGuard;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use whyred_model::{Digest, Job};
use whyred_store::{ChunkPlace, JobNo, JobRow, Result, StoreError, records};

use crate::catalogue::{Catalogue, Changes, State};
use crate::rows::{self, ChunkState, ColumnState, JobState};
use crate::{columns, listing, versions};

/// One attempt at a commit. Its reads see its own writes, and nothing is sent to OpenSearch before it finishes.
pub(crate) struct Transaction<'a> {
    pub(crate) catalogue: &'a Catalogue,
    before: &'a State,
    /// The state after this commit, which already has the new commit number.
    pub(crate) state: State,
    rows: HashMap<String, Row>,
    /// The jobs whose current versions end with this commit. A job that this transaction published comes with its
    /// content.
    pub(crate) touched: BTreeMap<JobNo, Option<Job>>,
    /// The chunks whose reference counts have dropped.
    pub(crate) released: BTreeSet<Digest>,
    /// The bulk actions on the index of versions.
    pub(crate) actions: Vec<String>,
}

/// A row that the transaction has read or written. `json` is None if the row does not exist.
struct Row {
    json: Option<String>,
    is_changed: bool,
}

impl Catalogue {
    /// Runs `work` in a transaction and commits its changes. `work` runs again whenever another daemon commits first.
    pub(crate) fn transact<T>(&self, work: impl Fn(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        self.transact_in(&self.lock_writer(), work)
    }

    /// Does what [`Self::transact`] does, for a caller that already holds the writer lock.
    pub(crate) fn transact_in<T>(
        &self,
        writer_lock: &MutexGuard<'_, ()>,
        work: impl Fn(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.commit_optimistically(writer_lock, |state| {
            let mut transaction = Transaction::new(self, state);
            let value = work(&mut transaction)?;
            Ok((value, transaction.finish()?))
        })
    }
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(catalogue: &'a Catalogue, before: &'a State) -> Self {
        let (rows, touched, released, actions) = Default::default();
        let state = State { commit: before.commit + 1, ..before.clone() };
        Self { catalogue, before, state, rows, touched, released, actions }
    }

    /// Reads rows in one request, so that later calls to [`Self::get`] need none.
    pub(crate) fn prefetch(&mut self, keys: impl IntoIterator<Item = String>) -> Result<()> {
        let keys = Vec::from_iter(keys.into_iter().filter(|key| !self.rows.contains_key(key)).collect::<BTreeSet<_>>());
        let texts = self.catalogue.read_texts(&keys)?;
        self.rows.extend(keys.into_iter().zip(texts).map(|(key, json)| (key, Row { json, is_changed: false })));
        Ok(())
    }

    pub(crate) fn get<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.prefetch([key.to_owned()])?;
        self.rows[key].json.as_deref().map(|json| rows::decode(key, json)).transpose()
    }

    /// Returns those of the rows that exist.
    pub(crate) fn get_all<T: DeserializeOwned>(&mut self, keys: impl IntoIterator<Item = String>) -> Result<Vec<T>> {
        let keys = Vec::from_iter(keys);
        self.prefetch(keys.iter().cloned())?;
        keys.iter().filter_map(|key| self.get(key).transpose()).collect()
    }

    /// Returns a row that must exist. A missing row counts as damage.
    pub(crate) fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| StoreError::Damaged(format!("the catalogue lacks {key}")))
    }

    pub(crate) fn put(&mut self, key: String, value: &impl Serialize) {
        self.set(key, Some(rows::encode(value)));
    }

    /// Writes a row's text, or removes the row if `json` is None.
    pub(crate) fn set(&mut self, key: String, json: Option<String>) {
        if self.rows.get(&key).is_none_or(|row| row.json != json) {
            self.rows.insert(key, Row { json, is_changed: true });
        }
    }

    /// Records that a row cannot exist yet, which saves reading it.
    pub(crate) fn assume_absent(&mut self, key: String) {
        self.rows.insert(key, Row { json: None, is_changed: false });
    }

    /// Changes a row in place. A missing row starts from its default value.
    pub(crate) fn edit<T: Default + Serialize + DeserializeOwned>(
        &mut self,
        key: String,
        change: impl FnOnce(&mut T),
    ) -> Result<()> {
        let mut value = self.get(&key)?.unwrap_or_default();
        change(&mut value);
        self.put(key, &value);
        Ok(())
    }

    /// Returns the changes to commit, or None if the transaction has changed nothing.
    pub(crate) fn finish(mut self) -> Result<Option<Changes>> {
        self.drop_released_chunks()?;
        self.write_versions()?;
        let Self { catalogue, before, mut state, rows, mut actions, .. } = self;
        if !actions.is_empty() {
            state.generation = state.commit;
        }
        for (key, Row { json, .. }) in rows.into_iter().filter(|(_, row)| row.is_changed) {
            let id = rows::document_id(&key);
            // With the commit as its version, a row is never set back by a daemon that is late.
            let target =
                json!({"_index": catalogue.rows, "_id": id, "version": state.commit, "version_type": "external"});
            if let Some(family) = rows::family(&key) {
                state.families.insert(family.to_owned(), state.commit);
            }
            let source = match rows::family(&key) {
                Some(_) => json!({"key": key, "listed": listing::indexed(&key), "order": id, "value": json}),
                None => json!({"value": json}),
            };
            actions.push(match json {
                Some(_) => format!("{}\n{source}\n", json!({"index": target})),
                None => format!("{}\n", json!({"delete": target})),
            });
        }
        let is_idle = actions.is_empty() && *before == State { commit: before.commit, ..state.clone() };
        Ok((!is_idle).then_some((state, actions)))
    }

    /// Ends the current version of each touched job, begins a new one if the job still exists, and updates the columns'
    /// rows.
    fn write_versions(&mut self) -> Result<()> {
        let (index, commit) = (&self.catalogue.versions, self.state.commit);
        let mut growth: BTreeMap<String, i64> = BTreeMap::new();
        let touched = std::mem::take(&mut self.touched);
        self.prefetch_jobs(touched.iter().filter(|(_, job)| job.is_none()).map(|(&no, _)| no))?;
        for (no, published) in touched {
            let mut state: JobState = self.get(&rows::job(no))?.unwrap_or_default();
            let old_columns = std::mem::take(&mut state.columns);
            if state.born != 0 {
                self.actions.push(versions::end(index, no.into(), state.born, commit));
            }
            if state.id.is_some() {
                let job = published.map_or_else(|| records::job(self, no), Ok)?;
                let job = job.with_diagnosis(state.diagnosis.clone());
                let row = JobRow::of(no, &job, state.changed);
                let chunks = self.chunks_of(&job)?;
                let values = whyred_query::columns(&job);
                self.actions.push(versions::begin_job(index, commit, &row, chunks, state.stale_since, &job, &values)?);
                state.born = commit;
                state.columns = columns::checksums(&values);
            }
            for name in old_columns
                .keys()
                .chain(state.columns.keys())
                .filter(|&name| old_columns.get(name) != state.columns.get(name))
            {
                *growth.entry(name.clone()).or_default() +=
                    i64::from(state.columns.contains_key(name)) - i64::from(old_columns.contains_key(name));
            }
            self.set(rows::job(no), state.id.map(|_| rows::encode(&state)));
        }
        let key = |name: &String| format!("{}{name}", rows::COLUMN);
        self.prefetch(growth.keys().map(key))?;
        for (name, growth) in growth {
            let jobs = self.get::<ColumnState>(&key(&name))?.unwrap_or_default().jobs.saturating_add_signed(growth);
            self.set(key(&name), (jobs > 0).then(|| rows::encode(&ColumnState { jobs, changed: commit })));
        }
        Ok(())
    }

    /// Returns each chunk of a job's log with its place.
    fn chunks_of(&mut self, job: &Job) -> Result<Vec<(ChunkPlace, Digest)>> {
        let digests: Vec<Digest> = job.log.iter().flat_map(|log| &log.chunks).copied().collect();
        self.prefetch(digests.iter().copied().map(rows::chunk))?;
        let mut chunks = Vec::new();
        for digest in digests {
            let ChunkState { segment, slot, .. } = self.require(&rows::chunk(digest))?;
            chunks.push((ChunkPlace { segment, slot }, digest));
        }
        Ok(chunks)
    }
}
