//! One attempt at a commit: the rows that it has read and changed, and the actions that follow from them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use whyred_model::{Digest, Job};
use whyred_store::{ChunkPlace, JobNo, JobRow, Result, StoreError, ledger};

use crate::catalogue::{Catalogue, State};
use crate::rows::{self, ChunkState, ColumnState, JobState};
use crate::{columns, listing, versions};

pub(crate) struct Transaction<'a> {
    pub(crate) catalogue: &'a Catalogue,
    before: &'a State,
    /// It has the number of this commit.
    pub(crate) state: State,
    rows: HashMap<String, Row>,
    /// The jobs that get a new version or none, each as it was last published here, if it was.
    pub(crate) touched: BTreeMap<JobNo, Option<Job>>,
    /// The chunks that lost a use.
    pub(crate) released: BTreeSet<Digest>,
    /// On versions.
    pub(crate) actions: Vec<String>,
}

struct Row {
    json: Option<String>,
    is_changed: bool,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(catalogue: &'a Catalogue, before: &'a State) -> Self {
        let (rows, touched, released, actions) = Default::default();
        let state = State { commit: before.commit + 1, ..before.clone() };
        Self { catalogue, before, state, rows, touched, released, actions }
    }

    /// Reads in one request what would else take one each.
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

    /// Those that are there.
    pub(crate) fn get_all<T: DeserializeOwned>(&mut self, keys: impl IntoIterator<Item = String>) -> Result<Vec<T>> {
        let keys = Vec::from_iter(keys);
        self.prefetch(keys.iter().cloned())?;
        keys.iter().filter_map(|key| self.get(key).transpose()).collect()
    }

    pub(crate) fn need<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| StoreError::Damaged(format!("the catalogue lacks {key}")))
    }

    pub(crate) fn put(&mut self, key: String, value: &impl Serialize) {
        self.set(key, Some(rows::encode(value)));
    }

    /// None removes the row.
    pub(crate) fn set(&mut self, key: String, json: Option<String>) {
        if self.rows.get(&key).is_none_or(|row| row.json != json) {
            self.rows.insert(key, Row { json, is_changed: true });
        }
    }

    /// For a key that no row can have yet.
    pub(crate) fn assume_absent(&mut self, key: String) {
        self.rows.insert(key, Row { json: None, is_changed: false });
    }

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

    /// The state after it and the actions that lead there, unless it has changed nothing.
    pub(crate) fn finish(mut self) -> Result<Option<(State, Vec<String>)>> {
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
            state.families.extend(rows::family(&key).map(|family| (family.to_owned(), state.commit)));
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
                let job = published.map_or_else(|| ledger::job(self, no), Ok)?;
                let job = job.with_diagnosis(state.diagnosis.clone());
                let (row, chunks) = self.row_of(no, &state, &job)?;
                let values = whyred_query::columns(&job);
                self.actions.push(versions::begin_job(index, commit, &row, chunks, state.stale_since, &job, &values)?);
                (state.born, state.columns) = (commit, columns::checksums(&values));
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

    fn row_of(&mut self, no: JobNo, state: &JobState, Job { summary, log, .. }: &Job) -> Result<(JobRow, Vec<Digest>)> {
        let digests: Vec<Digest> = log.iter().flat_map(|log| &log.chunks).copied().collect();
        self.prefetch(digests.iter().copied().map(rows::chunk))?;
        let place = |&digest| {
            self.need(&rows::chunk(digest)).map(|ChunkState { segment, slot, .. }| ChunkPlace { segment, slot })
        };
        let (log_lines, log_bytes) = log.as_ref().map_or((0, 0), |log| (log.lines, log.bytes));
        let row = JobRow {
            no,
            id: summary.id,
            run_id: summary.run_id,
            created: summary.created.as_microsecond(),
            duration: summary.duration,
            log_lines,
            log_bytes,
            changed: state.changed,
            chunks: digests.iter().map(place).collect::<Result<_>>()?,
        };
        Ok((row, digests))
    }
}
