//! Commits changes to many documents atomically, although OpenSearch can only compare and swap a single one.
//!
//! That document is the head, which serves as a redo log. A commit first replaces the head with one that lists all its
//! changes. It then applies the changes, and replaces the head again to say that they are applied. No other commit can
//! happen in between. If a daemon dies there, the next daemon to notice replays the changes.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use parking_lot::{Mutex, MutexGuard};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_store::RecordNo;
use whyred_store::{Result, StoreError};

use crate::engine::{Engine, reason, unexpected_reply};
use crate::errors::{EngineError, EngineResult};
use crate::{indices, rows};

pub(crate) const FORMAT_VERSION: u32 = 2;
const HEAD: &str = "head";
/// If the head stays half applied or reserved for this long, the daemon responsible is assumed dead.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(8);
const RECENT_COMMITS: usize = 64;
const KEYS_PER_READ: usize = 2000;
/// Larger actions are rejected before the commit, because one that OpenSearch refused would block all later commits.
const MAX_ACTION_BYTES: usize = 9 << 20;

/// The store's global counters, which the head holds. The field names are part of the stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) format: u32,
    /// The format was raised, which keeps older daemons out, but some jobs have yet to be migrated to it.
    #[serde(default)]
    pub(crate) is_upgrading: bool,
    /// The name of the store's folder in the bucket.
    pub(crate) store: String,
    /// The number of the latest commit.
    pub(crate) commit: u64,
    /// The last commit that changed a job or a segment.
    pub(crate) generation: u64,
    /// Jobs that became stale up to this generation have their diagnoses.
    pub(crate) diagnosed: u64,
    /// The highest record number that has been assigned.
    pub(crate) last_record: RecordNo,
    /// The number of small segments that wait for compaction.
    pub(crate) pending_writes: u64,
    /// For each [`rows::family`], the last commit that changed it.
    pub(crate) families: BTreeMap<String, u64>,
    /// The point at which the last sweep began.
    pub(crate) swept: SweepPoint,
    /// Whatever was dead or unpublished at this point may have been garbage-collected.
    pub(crate) horizon: SweepPoint,
    /// The random tokens of the latest commits. A writer whose response was lost looks for its token here.
    pub(crate) recent: VecDeque<u64>,
}

/// The generation and the wall-clock time at which a sweep began.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SweepPoint {
    pub(crate) generation: u64,
    pub(crate) millisecond: i64,
}

/// The document that every commit replaces.
#[derive(Clone, Serialize, Deserialize)]
struct Head {
    /// The state after the last commit that is fully applied.
    state: State,
    /// The state after the commit that is being applied, if there is one.
    next: Option<State>,
    /// The token of a writer that lost a race. Other writers wait for it, so that a long transaction does not starve.
    reserved_by: Option<u64>,
}

/// A document's sequence number and primary term, which OpenSearch uses for optimistic concurrency control.
pub(crate) type Revision = (u64, u64);

/// The state after a commit, and the bulk actions that lead to it.
pub(crate) type Changes = (State, Vec<String>);

/// The connection to the store's three indices. `rows`, `versions` and `blocks` are the names of their aliases.
pub(crate) struct Catalogue {
    pub(crate) engine: Engine,
    pub(crate) rows: String,
    pub(crate) versions: String,
    pub(crate) blocks: String,
    writing: Mutex<()>,
}

impl Catalogue {
    pub(crate) fn new(engine: Engine, name: &str) -> Self {
        let [rows, versions, blocks] =
            [indices::ROWS, indices::VERSIONS, indices::BLOCKS].map(|index| indices::alias(name, index));
        Self { engine, rows, versions, blocks, writing: Mutex::default() }
    }

    /// Returns the current state, or None if the store has not been created yet.
    pub(crate) fn existing_state(&self) -> EngineResult<Option<State>> {
        let Some((source, _)) = self.get(HEAD, "_source_includes=head")? else { return Ok(None) };
        Ok(Some(parse_head(&source)?.state))
    }

    /// Creates the head. Does nothing if another daemon has just created it.
    pub(crate) fn initialize(&self, state: State) -> EngineResult<()> {
        self.put_head(&Head { state, next: None, reserved_by: None }, None, None).map(drop)
    }

    /// Returns the state after the last fully applied commit, without waiting for a commit in progress.
    pub(crate) fn state(&self) -> Result<State> {
        Ok(self.head()?.0.state)
    }

    /// Waits until no commit is in progress, and returns the state. A stalled commit is finished here.
    pub(crate) fn settled_state(&self) -> Result<State> {
        Ok(self.settled_head(None)?.0.state)
    }

    /// Takes the lock that lets one thread of this process commit at a time.
    pub(crate) fn lock_writer(&self) -> MutexGuard<'_, ()> {
        self.writing.lock()
    }

    /// Commits the changes that `prepare` derives from the current state, and returns its value.
    ///
    /// `prepare` runs again whenever another commit came first. A discarded run may have read inconsistent rows.
    pub(crate) fn commit_optimistically<T>(
        &self,
        _writer_lock: &MutexGuard<'_, ()>,
        prepare: impl Fn(&State) -> Result<(T, Option<Changes>)>,
    ) -> Result<T> {
        let token = fastrand::u64(..);
        let deadline = Instant::now() + 2 * self.engine.timeout;
        let (mut head, mut revision) = self.settled_head(Some(token))?;
        loop {
            let base_commit = head.state.commit;
            // A commit that seems to have lost the race may have won it in a request whose response was lost.
            let mut unconfirmed = None;
            match prepare(&head.state) {
                Ok((value, Some((next, actions)))) => {
                    if self.commit(head.state, revision, token, next, &actions)? {
                        return Ok(value);
                    }
                    unconfirmed = Some(value);
                }
                // An error or a read-only result counts only if no commit came between its reads.
                unwritten => {
                    let (_, current_revision) = self.head()?;
                    if current_revision == revision {
                        if head.reserved_by == Some(token) {
                            self.put_head(&Head { reserved_by: None, ..head }, None, Some(revision))?;
                        }
                        return unwritten.map(|(value, _)| value);
                    }
                }
            }
            // Reserve the head for the next attempt.
            (head, revision) = loop {
                let (head, revision) = self.settled_head(Some(token))?;
                if head.state.recent.contains(&token)
                    && let Some(value) = unconfirmed.take()
                {
                    return Ok(value);
                }
                let is_outcome_unknown =
                    unconfirmed.is_some() && head.state.commit > base_commit + RECENT_COMMITS as u64;
                if Instant::now() > deadline || is_outcome_unknown {
                    return Err(StoreError::Unavailable("other daemons keep committing first; try again".to_owned()));
                }
                let reserved = Head { reserved_by: Some(token), ..head };
                if let Some(revision) = self.put_head(&reserved, None, Some(revision))? {
                    break (reserved, revision);
                }
            };
        }
    }

    /// Writes the redo log to the head and applies it. Returns false if the head had been replaced, even if by an
    /// earlier try of the same request.
    fn commit(
        &self,
        state: State,
        revision: Revision,
        token: u64,
        mut next: State,
        actions: &[String],
    ) -> Result<bool> {
        if actions.iter().any(|action| action.len() > MAX_ACTION_BYTES) {
            return Err(StoreError::Failed("a job has over 9 MiB of facts, which a cluster does not take".to_owned()));
        }
        next.recent.push_front(token);
        next.recent.truncate(RECENT_COMMITS);
        let changes = BASE64_STANDARD.encode(zstd::encode_all(&postcard::to_stdvec(actions)?[..], 1)?);
        let head = Head { state, next: Some(next.clone()), reserved_by: None };
        let Some(revision) = self.put_head(&head, Some(&changes), Some(revision))? else { return Ok(false) };
        self.complete(next, revision, actions)?;
        Ok(true)
    }

    /// Applies a commit's actions, and then records in the head that they are applied.
    fn complete(&self, next: State, mut revision: Revision, actions: &[String]) -> Result<()> {
        self.engine.bulk(actions)?;
        let done = Head { state: next, next: None, reserved_by: None };
        while self.put_head(&done, None, Some(revision))?.is_none() {
            match self.head()? {
                (head, current) if head.state.commit < done.state.commit => revision = current,
                _ => break,
            }
        }
        Ok(())
    }

    /// Waits for a head with no commit in progress. A writer passes its token, and also waits for other writers'
    /// reservations to end.
    fn settled_head(&self, token: Option<u64>) -> Result<(Head, Revision)> {
        let deadline = Instant::now() + self.engine.timeout + STALL_TIMEOUT;
        let mut seen: Option<(Revision, Instant)> = None;
        while Instant::now() < deadline {
            let (head, revision) = self.head()?;
            let since = seen.filter(|&(known, _)| known == revision).map_or_else(Instant::now, |(_, since)| since);
            let is_stalled = since.elapsed() >= STALL_TIMEOUT;
            let is_free = token.is_none() || head.reserved_by.is_none() || head.reserved_by == token;
            match head.next {
                None if is_free || is_stalled => return Ok((head, revision)),
                Some(_) if is_stalled => self.take_over()?,
                _ => std::thread::sleep(POLL_INTERVAL.max(since.elapsed() / 8)),
            }
            seen = Some((revision, since));
        }
        Err(StoreError::Unavailable("another daemon's commit does not end; try again".to_owned()))
    }

    /// Finishes a stalled commit by replaying the redo log in the head.
    fn take_over(&self) -> Result<()> {
        let (source, revision) = self.get(HEAD, "_source=true")?.ok_or_else(|| self.missing_index())?;
        let head = parse_head(&source)?;
        let (Some(next), Some(changes)) = (head.next.clone(), source["changes"].as_str()) else { return Ok(()) };
        // The head may not have reached a replica yet, and could be lost with its node. Rewriting it replicates it.
        let Some(revision) = self.put_head(&head, Some(changes), Some(revision))? else { return Ok(()) };
        tracing::info!(commit = next.commit, "finishing a commit that was left half done");
        let packed =
            BASE64_STANDARD.decode(changes).map_err(|error| StoreError::Damaged(format!("the head: {error}")))?;
        let actions: Vec<String> = postcard::from_bytes(&zstd::decode_all(&packed[..])?)?;
        self.complete(next, revision, &actions)
    }

    fn head(&self) -> Result<(Head, Revision)> {
        let (source, revision) = self.get(HEAD, "_source_includes=head")?.ok_or_else(|| self.missing_index())?;
        Ok((parse_head(&source)?, revision))
    }

    fn put_head(
        &self,
        head: &Head,
        changes: Option<&str>,
        replaced: Option<Revision>,
    ) -> EngineResult<Option<Revision>> {
        self.compare_and_swap(HEAD, &json!({"head": rows::encode(head), "changes": changes}), replaced)
    }

    fn missing_index(&self) -> StoreError {
        StoreError::Unavailable(format!("the index {} is gone", self.rows))
    }

    /// Reads the head or a lease with its revision. `options` are URL parameters that select its fields.
    pub(crate) fn get(&self, id: &str, options: &str) -> EngineResult<Option<(Value, Revision)>> {
        let reply =
            self.engine.call(Method::GET, &format!("{}/_doc/{id}?preference=_primary&{options}", self.rows), "")?;
        if reply.status == StatusCode::NOT_FOUND && (reply.json["found"] == false || reply.json["error"].is_object()) {
            return Ok(None);
        }
        let mut document = reply.ok()?;
        Ok(Some((document["_source"].take(), parse_revision(&document)?)))
    }

    /// Writes a document if it is still at the revision `replaced`, or, given None, if it does not exist. Returns the
    /// new revision, or None on a conflict.
    pub(crate) fn compare_and_swap(
        &self,
        id: &str,
        source: &Value,
        replaced: Option<Revision>,
    ) -> EngineResult<Option<Revision>> {
        let condition = match replaced {
            Some((number, term)) => format!("if_seq_no={number}&if_primary_term={term}"),
            None => "op_type=create".to_owned(),
        };
        let path = format!("{}/_doc/{id}?require_alias=true&{condition}", self.rows);
        match self.engine.call(Method::PUT, &path, source.to_string())? {
            reply if reply.status == StatusCode::CONFLICT => Ok(None),
            reply => Ok(Some(parse_revision(&reply.ok()?)?)),
        }
    }

    /// Returns the current text of each row. Outside a transaction, a commit in progress may be partly visible.
    pub(crate) fn read_texts(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        let path =
            format!("{}/_mget?preference=_primary&filter_path=docs.found,docs._source.value,docs.error", self.rows);
        let mut values = Vec::new();
        for keys in keys.chunks(KEYS_PER_READ) {
            let request = json!({"ids": Vec::from_iter(keys.iter().map(|key| rows::document_id(key)))}).to_string();
            let documents = self.engine.retry(|| {
                let mut reply = self.engine.call(Method::POST, &path, request.clone())?.ok()?;
                let documents = reply["docs"].as_array_mut().filter(|documents| documents.len() == keys.len());
                let documents = std::mem::take(documents.ok_or_else(|| unexpected_reply("too few rows"))?);
                match documents.iter().find(|document| !document["found"].is_boolean()) {
                    Some(failed) => {
                        let why = format!("OpenSearch cannot read {}{}", self.rows, reason(&failed["error"]));
                        Err(EngineError::Transient(why))
                    }
                    None => Ok(documents),
                }
            })?;
            values.extend(documents.iter().map(|document| document["_source"]["value"].as_str().map(str::to_owned)));
        }
        Ok(values)
    }

    /// Reads rows as [`Self::read_texts`] does, and decodes their JSON.
    pub(crate) fn read<T: DeserializeOwned>(&self, keys: &[String]) -> Result<Vec<Option<T>>> {
        let decode = |(key, json): (&String, Option<String>)| json.map(|json| rows::decode(key, &json)).transpose();
        keys.iter().zip(self.read_texts(keys)?).map(decode).collect()
    }
}

/// Decodes the head. Fails if the store has a format that this version cannot read.
fn parse_head(source: &Value) -> Result<Head> {
    let json = source["head"].as_str().unwrap_or_default();
    match rows::decode::<Value>(HEAD, json)?["state"]["format"].as_u64() {
        Some(format) if !(1..=u64::from(FORMAT_VERSION)).contains(&format) => Err(StoreError::Failed(format!(
            "it has format {format}, and this whyred reads format {FORMAT_VERSION}; upgrade whyred"
        ))),
        _ => rows::decode(HEAD, json),
    }
}

fn parse_revision(document: &Value) -> Result<Revision> {
    document["_seq_no"]
        .as_u64()
        .zip(document["_primary_term"].as_u64())
        .ok_or_else(|| unexpected_reply("a document without its revision"))
}
