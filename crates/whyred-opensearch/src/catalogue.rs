//! Commits over many documents, on an engine that can only compare and swap one.
//!
//! A commit replaces the head that it began from with one that holds all its changes. It then makes them, and replaces
//! the head again to say so. Nothing else can commit in between, and whoever finds a head stuck there finishes the work.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use parking_lot::{Mutex, MutexGuard};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_store::ledger::RecordNo;
use whyred_store::{Result, StoreError};

use crate::engine::{Engine, odd, reason};
use crate::transaction::Transaction;
use crate::{indices, rows};

pub(crate) const FORMAT_VERSION: u32 = 2;
const HEAD: &str = "head";
/// A head that stays half done or reserved for this long has lost its daemon.
const STALL: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(8);
const RECENT_COMMITS: usize = 64;
const KEYS_PER_READ: usize = 2000;
/// An action that OpenSearch refuses for its size would hold up all later commits.
const MAX_ACTION_BYTES: usize = 9 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) format: u32,
    /// The format was raised, which keeps older daemons out, but some jobs have yet to be migrated to it.
    #[serde(default)]
    pub(crate) is_upgrading: bool,
    /// Names its folder in the bucket.
    pub(crate) store: String,
    pub(crate) commit: u64,
    /// The last commit that changed a job or a segment.
    pub(crate) generation: u64,
    /// Jobs that became stale up to this generation have their diagnoses.
    pub(crate) diagnosed: u64,
    pub(crate) last_record: RecordNo,
    pub(crate) pending_writes: u64,
    /// For each [`rows::family`], the last commit that changed it.
    pub(crate) families: BTreeMap<String, u64>,
    /// When the last sweep began.
    pub(crate) swept: Moment,
    /// What was dead or unpublished by then may be gone.
    pub(crate) horizon: Moment,
    /// The tokens of the latest commits, by which one whose answer was lost can tell that it went through.
    pub(crate) recent: VecDeque<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub(crate) generation: u64,
    pub(crate) millisecond: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    /// After the last commit whose changes are all made.
    state: State,
    /// After the one whose changes are being made.
    next: Option<State>,
    /// A commit that was overtaken asks others to wait, or a long one might never get through.
    reserved_by: Option<u64>,
}

/// A document's sequence number and primary term.
pub(crate) type Revision = (u64, u64);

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

    /// None if there is no store yet.
    pub(crate) fn existing_state(&self) -> Result<Option<State>> {
        self.get(HEAD, "_source_includes=head")?.map(|(source, _)| Ok(head_in(&source)?.state)).transpose()
    }

    /// Does nothing if another daemon has just done so.
    pub(crate) fn found(&self, state: State) -> Result<()> {
        self.put_head(&Head { state, next: None, reserved_by: None }, None, None).map(drop)
    }

    pub(crate) fn state(&self) -> Result<State> {
        Ok(self.head()?.0.state)
    }

    /// Finishes the commit that is under way, if its daemon does not.
    pub(crate) fn settle(&self) -> Result<State> {
        Ok(self.settled_head(None)?.0.state)
    }

    pub(crate) fn turn(&self) -> MutexGuard<'_, ()> {
        self.writing.lock()
    }

    pub(crate) fn transact<T>(&self, work: impl Fn(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        self.transact_in(&self.turn(), work)
    }

    /// `work` runs again whenever another commit came first. What it read in vain may not have been consistent.
    pub(crate) fn transact_in<T>(
        &self,
        _turn: &MutexGuard<'_, ()>,
        work: impl Fn(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let (token, deadline) = (fastrand::u64(..), Instant::now() + 2 * self.engine.timeout);
        let (mut head, mut revision) = self.settled_head(Some(token))?;
        loop {
            let mut transaction = Transaction::new(self, &head.state);
            let (base, mut unconfirmed) = (head.state.commit, None);
            match work(&mut transaction).and_then(|value| Ok((value, transaction.finish()?))) {
                Ok((value, Some((next, actions)))) => match self.commit(head.state, revision, token, next, &actions)? {
                    true => return Ok(value),
                    false => unconfirmed = Some(value),
                },
                unwritten if self.head()?.1 == revision => {
                    if head.reserved_by == Some(token) {
                        self.put_head(&Head { reserved_by: None, ..head }, None, Some(revision))?;
                    }
                    return unwritten.map(|(value, _)| value);
                }
                _ => {}
            }
            (head, revision) = loop {
                let (head, revision) = self.settled_head(Some(token))?;
                if let Some(value) = unconfirmed.take_if(|_| head.state.recent.contains(&token)) {
                    return Ok(value);
                } else if Instant::now() > deadline
                    || (unconfirmed.is_some() && head.state.commit > base + RECENT_COMMITS as u64)
                {
                    return Err(StoreError::Unavailable("other daemons keep committing first; try again".to_owned()));
                }
                let reserved = Head { reserved_by: Some(token), ..head };
                if let Some(revision) = self.put_head(&reserved, None, Some(revision))? {
                    break (reserved, revision);
                }
            };
        }
    }

    /// False if the head had been replaced, even if by an earlier try of this very call.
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
        self.complete(next, revision, actions).map(|()| true)
    }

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

    /// One with no commit under way. For a writer, which has a token, also one that nobody else has reserved.
    fn settled_head(&self, token: Option<u64>) -> Result<(Head, Revision)> {
        let deadline = Instant::now() + self.engine.timeout + STALL;
        let mut seen: Option<(Revision, Instant)> = None;
        while Instant::now() < deadline {
            let (head, revision) = self.head()?;
            let since = seen.filter(|&(known, _)| known == revision).map_or_else(Instant::now, |(_, since)| since);
            let (is_stalled, is_free) =
                (since.elapsed() >= STALL, token.is_none() || head.reserved_by.is_none() || head.reserved_by == token);
            match head.next {
                None if is_free || is_stalled => return Ok((head, revision)),
                Some(_) if is_stalled => self.take_over()?,
                _ => std::thread::sleep(POLL_INTERVAL.max(since.elapsed() / 8)),
            }
            seen = Some((revision, since));
        }
        Err(StoreError::Unavailable("another daemon's commit does not end; try again".to_owned()))
    }

    fn take_over(&self) -> Result<()> {
        let (source, revision) = self.get(HEAD, "_source=true")?.ok_or_else(|| self.lost())?;
        let head = head_in(&source)?;
        let (Some(next), Some(changes)) = (head.next.clone(), source["changes"].as_str()) else { return Ok(()) };
        // What was read may not have reached a replica yet, and could be lost with its node. What is written has.
        let Some(revision) = self.put_head(&head, Some(changes), Some(revision))? else { return Ok(()) };
        tracing::info!(commit = next.commit, "finishing a commit that was left half done");
        let packed =
            BASE64_STANDARD.decode(changes).map_err(|error| StoreError::Damaged(format!("the head: {error}")))?;
        self.complete(next, revision, &postcard::from_bytes::<Vec<String>>(&zstd::decode_all(&packed[..])?)?)
    }

    fn head(&self) -> Result<(Head, Revision)> {
        let (source, revision) = self.get(HEAD, "_source_includes=head")?.ok_or_else(|| self.lost())?;
        Ok((head_in(&source)?, revision))
    }

    fn put_head(&self, head: &Head, changes: Option<&str>, replaced: Option<Revision>) -> Result<Option<Revision>> {
        self.swap(HEAD, &json!({"head": rows::encode(head), "changes": changes}), replaced)
    }

    fn lost(&self) -> StoreError {
        StoreError::Unavailable(format!("the index {} is gone", self.rows))
    }

    /// A document that is no row. `options` say how much of it.
    pub(crate) fn get(&self, id: &str, options: &str) -> Result<Option<(Value, Revision)>> {
        let reply =
            self.engine.call(Method::GET, &format!("{}/_doc/{id}?preference=_primary&{options}", self.rows), "")?;
        if reply.status == StatusCode::NOT_FOUND && (reply.json["found"] == false || reply.json["error"].is_object()) {
            return Ok(None);
        }
        let mut document = reply.ok()?;
        Ok(Some((document["_source"].take(), revision_in(&document)?)))
    }

    /// None if the document is no longer at the revision `replaced`, or if there is one although that is none.
    pub(crate) fn swap(&self, id: &str, source: &Value, replaced: Option<Revision>) -> Result<Option<Revision>> {
        let condition = match replaced {
            Some((number, term)) => format!("if_seq_no={number}&if_primary_term={term}"),
            None => "op_type=create".to_owned(),
        };
        let path = format!("{}/_doc/{id}?require_alias=true&{condition}", self.rows);
        match self.engine.call(Method::PUT, &path, source.to_string())? {
            reply if reply.status == StatusCode::CONFLICT => Ok(None),
            reply => revision_in(&reply.ok()?).map(Some),
        }
    }

    /// The rows as they are now. Outside a transaction, a commit may have changed only some of them so far.
    pub(crate) fn read_texts(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        let path =
            format!("{}/_mget?preference=_primary&filter_path=docs.found,docs._source.value,docs.error", self.rows);
        let mut values = Vec::new();
        for keys in keys.chunks(KEYS_PER_READ) {
            let request = json!({"ids": Vec::from_iter(keys.iter().map(|key| rows::document_id(key)))}).to_string();
            let mut patience = self.engine.patience();
            let documents = loop {
                let mut reply = self.engine.call(Method::POST, &path, request.clone())?.ok()?;
                let documents = reply["docs"].as_array_mut().filter(|documents| documents.len() == keys.len());
                let documents = std::mem::take(documents.ok_or_else(|| odd("too few rows"))?);
                match documents.iter().find(|document| !document["found"].is_boolean()) {
                    Some(failed) => {
                        patience.pause(format!("OpenSearch cannot read {}{}", self.rows, reason(&failed["error"])))?
                    }
                    None => break documents,
                }
            };
            values.extend(documents.iter().map(|document| document["_source"]["value"].as_str().map(str::to_owned)));
        }
        Ok(values)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, keys: &[String]) -> Result<Vec<Option<T>>> {
        let decode = |(key, json): (&String, Option<String>)| json.map(|json| rows::decode(key, &json)).transpose();
        keys.iter().zip(self.read_texts(keys)?).map(decode).collect()
    }
}

fn head_in(source: &Value) -> Result<Head> {
    let json = source["head"].as_str().unwrap_or_default();
    match rows::decode::<Value>(HEAD, json)?["state"]["format"].as_u64() {
        Some(format) if !(1..=u64::from(FORMAT_VERSION)).contains(&format) => Err(StoreError::Failed(format!(
            "it has format {format}, and this whyred reads format {FORMAT_VERSION}; upgrade whyred"
        ))),
        _ => rows::decode(HEAD, json),
    }
}

fn revision_in(document: &Value) -> Result<Revision> {
    document["_seq_no"]
        .as_u64()
        .zip(document["_primary_term"].as_u64())
        .ok_or_else(|| odd("a document without its revision"))
}
