//! An intent notes a write while it is under way, so that it can be finished if its daemon dies.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::Digest;
use whyred_store::{Entries, JobNo, Result};

use crate::documents::{Address, Document};
use crate::engine::Engine;
use crate::indices::Names;
use crate::job_keys::{LookupKey, RunFacts};
use crate::query_dsl::{all_of, compare, term};
use crate::store::ClusterBackend;
use crate::stored_job::Member;
use crate::update::Update;
use crate::working_set::Seeds;

/// What a write may have left half done.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Intent {
    /// The random number that stands for the write.
    pub(crate) token: u64,
    /// The time after which the write counts as abandoned.
    pub(crate) due: u64,
    /// The jobs that it writes, each with the keys that the job gains or loses.
    pub(crate) jobs: BTreeMap<JobNo, BTreeSet<LookupKey>>,
    /// The keys of the runs that it adds facts to.
    pub(crate) runs: BTreeSet<String>,
    /// The keys of the runs that it removes jobs from.
    pub(crate) runs_left: BTreeSet<String>,
    /// The entries that must be stored once the append to each of these streams is.
    pub(crate) appends: BTreeMap<Digest, Entries>,
}

impl Document for Intent {
    type Key = u64;

    fn address(names: &Names, token: &u64) -> Address {
        (names.catalogue.clone(), format!("intent/{token}"))
    }

    fn fields(&self, token: &u64) -> Result<Value> {
        Ok(json!({"kind": "intent", "order": token.to_string(), "due": self.due}))
    }
}

impl Engine {
    /// Returns the record of each stream. If the last append to one has not stored its entries yet, they are stored
    /// first, so that its receipts count.
    pub(crate) fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Member>>> {
        let jobs = self.listed_jobs(&Vec::from_iter(names.iter().map(|name| name.short())))?;
        let latest = |&name| jobs.iter().filter_map(|job| job.stream(name)).max_by_key(|member| member.writes.last());
        let members = Vec::from_iter(names.iter().map(|name| latest(name).cloned()));
        let last_token = |member: &Option<Member>| Some(member.as_ref()?.writes.last()?.1);
        let tokens: BTreeSet<u64> = members.iter().filter_map(last_token).collect();
        let mut entries = Entries::new();
        for mut intent in self.get_all::<Intent>(&tokens)?.into_iter().flatten().map(|intent| intent.value) {
            let landed = names.iter().zip(&members).filter(|(_, member)| last_token(member) == Some(intent.token));
            entries.extend(landed.filter_map(|(name, _)| intent.appends.remove(name)).flatten());
        }
        self.put_entries(&entries, None)?;
        Ok(members)
    }

    /// Stores the entries of all appends that have landed, such as the positions in watched files.
    pub(crate) fn settle_appends(&self) -> Result<()> {
        self.refresh(&self.names.catalogue)?;
        let intents = self.list::<Intent>(&self.names.catalogue, term("kind", "intent"))?;
        self.streams(&Vec::from_iter(intents.into_iter().flat_map(|intent| intent.appends.into_keys()))).map(drop)
    }
}

impl ClusterBackend {
    /// Finishes the writes whose daemons have stopped. What such a write had not stored of its records stays out.
    pub(crate) fn finish_abandoned_writes(&self) -> Result<()> {
        let engine = &self.engine;
        let overdue = all_of([term("kind", "intent"), compare("due", "lt", engine.now())]);
        for intent in engine.list::<Intent>(&engine.names.catalogue, overdue)? {
            tracing::info!(jobs = intent.jobs.len(), "finishing a write that was left half done");
            engine.streams(&Vec::from_iter(intent.appends.keys().copied()))?;
            let runs = engine.get_all::<RunFacts>(intent.runs.iter().map(String::as_str))?;
            let facts = Vec::from_iter(runs.into_iter().flatten().flat_map(|run| run.value.0));
            let seeds = Seeds { jobs: engine.jobs_lacking(&facts)?, ..Seeds::default() };
            let mut update = Update::resume(self, intent);
            update.apply(&seeds, |_, _, _| Ok(()))?;
            update.finish(Vec::new())?;
        }
        Ok(())
    }
}
