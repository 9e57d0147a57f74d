//! Reads and writes typed documents, with OpenSearch's optimistic concurrency control.
//!
//! A document's `value` field holds its content as JSON text. Its other fields are only indexed.

use std::collections::BTreeSet;
use std::time::Instant;

use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use whyred_store::{Result, StoreError};

use crate::engine::{Engine, is_transient, reason, unexpected_reply};
use crate::errors::{EngineError, EngineResult};
use crate::indices::Names;

const MIN_ATTEMPTS: u32 = 4;
const BULK_BYTES: usize = 8 << 20;
const DOCUMENTS_PER_READ: usize = 4000;
const DOCUMENTS_PER_PAGE: usize = 500;
/// Amazon OpenSearch Service takes no request of over 10 MiB on its smaller machines.
const MAX_ACTION_BYTES: usize = 9 << 20;

/// The alias of a document's index, and the document's id.
pub(crate) type Address = (String, String);

/// A document's sequence number and primary term, which change with every write to it.
pub(crate) type Revision = (u64, u64);

/// A kind of document.
pub(crate) trait Document: Serialize + DeserializeOwned {
    type Key: ?Sized;

    /// Returns where the document with this key is kept.
    fn address(names: &Names, key: &Self::Key) -> Address;

    /// Returns the fields by which searches find the document.
    fn fields(&self, _key: &Self::Key) -> Result<Value> {
        Ok(json!({}))
    }
}

/// A document's content as it was read.
#[derive(Clone)]
pub(crate) struct Versioned<T> {
    pub(crate) value: T,
    pub(crate) revision: Revision,
}

/// The state in which a write must find its document.
#[derive(Clone, Copy)]
pub(crate) enum Condition {
    Always,
    Absent,
    At(Revision),
}

impl Condition {
    /// Requires that a document is still as it was read.
    pub(crate) fn unchanged<T>(read: &Option<Versioned<T>>) -> Self {
        read.as_ref().map_or(Self::Absent, |read| Self::At(read.revision))
    }
}

/// One write of a bulk request, as its lines of the bulk protocol.
pub(crate) struct Action(String);

impl Action {
    /// Builds a write of `source` to an address, or a deletion if there is no source.
    pub(crate) fn new((index, id): Address, condition: Condition, source: Option<&Value>) -> Self {
        let mut target = json!({"_index": index, "_id": id});
        if let Condition::At((number, term)) = condition {
            target["if_seq_no"] = number.into();
            target["if_primary_term"] = term.into();
        }
        Self(match (source, condition) {
            (None, _) => format!("{}\n", json!({"delete": target})),
            (Some(source), Condition::Absent) => format!("{}\n{source}\n", json!({"create": target})),
            (Some(source), Condition::Always | Condition::At(_)) => format!("{}\n{source}\n", json!({"index": target})),
        })
    }

    /// Wraps lines that are already in the bulk protocol.
    pub(crate) fn from_lines(lines: String) -> Self {
        Self(lines)
    }
}

/// Says whether searches must see a write when it returns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refresh {
    Now,
    Later,
}

impl Engine {
    /// Builds the action that stores a document.
    pub(crate) fn put<T: Document>(&self, key: &T::Key, value: &T, condition: Condition) -> Result<Action> {
        let mut source = value.fields(key)?;
        source["value"] = encode(value).into();
        let action = Action::new(T::address(&self.names, key), condition, Some(&source));
        if action.0.len() > MAX_ACTION_BYTES {
            return Err(StoreError::Failed("a job has over 9 MiB of facts, which a cluster does not take".to_owned()));
        }
        Ok(action)
    }

    /// Builds the action that deletes a document.
    pub(crate) fn delete<T: Document>(&self, key: &T::Key, condition: Condition) -> Action {
        Action::new(T::address(&self.names, key), condition, None)
    }

    /// Stores one document. Returns false if the condition was not met.
    pub(crate) fn store<T: Document>(&self, key: &T::Key, value: &T, condition: Condition) -> Result<bool> {
        Ok(self.bulk(&[self.put(key, value, condition)?], Refresh::Later)?[0].is_some())
    }

    /// Reads the latest state of one document.
    pub(crate) fn get<T: Document>(&self, key: &T::Key) -> Result<Option<Versioned<T>>> {
        Ok(self.get_all([key])?.pop().flatten())
    }

    /// Reads the latest state of documents, whether or not searches see it yet.
    pub(crate) fn get_all<'k, T: Document<Key: 'k>>(
        &self,
        keys: impl IntoIterator<Item = &'k T::Key>,
    ) -> Result<Vec<Option<Versioned<T>>>> {
        let addresses = Vec::from_iter(keys.into_iter().map(|key| T::address(&self.names, key)));
        self.get_texts(&addresses, "value")?.into_iter().map(decode_versioned).collect()
    }

    /// Reads one text field of each document. A document that lacks the field gives an empty text.
    pub(crate) fn get_texts(&self, addresses: &[Address], field: &str) -> Result<Vec<Option<Versioned<String>>>> {
        let wanted = "docs.found,docs._source,docs._seq_no,docs._primary_term,docs.error";
        let path = format!("_mget?preference=_primary&_source_includes={field}&filter_path={wanted}");
        let mut texts = Vec::new();
        for addresses in addresses.chunks(DOCUMENTS_PER_READ) {
            let targets = Vec::from_iter(addresses.iter().map(|(index, id)| json!({"_index": index, "_id": id})));
            let request = json!({"docs": targets}).to_string();
            texts.extend(self.retry(|| {
                let mut reply = self.call(Method::POST, &path, request.clone())?.ok()?;
                let documents = reply["docs"].as_array_mut().filter(|documents| documents.len() == addresses.len());
                let documents = documents.ok_or_else(|| unexpected_reply("too few documents"))?;
                let read = |(document, (index, _)): (&mut Value, &Address)| self.text_of(document, index, field);
                documents.iter_mut().zip(addresses).map(read).collect::<EngineResult<Vec<_>>>()
            })?);
        }
        Ok(texts)
    }

    fn text_of(&self, document: &mut Value, index: &str, field: &str) -> EngineResult<Option<Versioned<String>>> {
        let why = || format!("OpenSearch cannot read {index}{}", reason(&document["error"]));
        match document["found"].as_bool() {
            Some(false) => Ok(None),
            Some(true) => {
                let text = serde_json::from_value(document["_source"][field].take()).unwrap_or_default();
                Ok(Some(Versioned { value: text, revision: revision_of(document)? }))
            }
            None if document["error"]["type"] != "index_not_found_exception" => Err(EngineError::Transient(why())),
            // Retention drops the index of a period whole, with all its jobs.
            None if index.starts_with(&self.names.jobs) => Ok(None),
            None => Err(StoreError::Unavailable(why()).into()),
        }
    }

    /// Lists the documents that a query matches in the catalogue or among the entries.
    pub(crate) fn list<T: Document>(&self, index: &str, query: Value) -> Result<Vec<T>> {
        let request = json!({"query": query, "sort": ["order"], "size": DOCUMENTS_PER_PAGE, "_source": ["value"]});
        let mut found = Vec::new();
        scan(request, &|request| self.search(index, request), |hit| {
            found.push(decode(value_in(hit))?);
            Ok(())
        })?;
        Ok(found)
    }

    /// Returns the distinct values of a field in the documents that match a query.
    pub(crate) fn distinct_terms<T: DeserializeOwned + Ord>(
        &self,
        index: &str,
        field: &str,
        query: Value,
    ) -> Result<BTreeSet<T>> {
        let composite = json!({"size": DOCUMENTS_PER_READ, "sources": [{"term": {"terms": {"field": field}}}]});
        let mut request = json!({"query": query, "size": 0, "aggs": {"terms": {"composite": composite}}});
        let mut found = BTreeSet::new();
        loop {
            let reply = self.search(index, &request)?;
            let buckets = buckets_of(&reply["aggregations"]["terms"])?;
            for bucket in buckets {
                found.insert(T::deserialize(&bucket["key"]["term"]).map_err(|_| unexpected_reply("half a bucket"))?);
            }
            match buckets.get(DOCUMENTS_PER_READ - 1) {
                Some(last) => request["aggs"]["terms"]["composite"]["after"] = last["key"].clone(),
                None => return Ok(found),
            }
        }
    }

    /// Repeats an optimistic attempt until it gives a value. The pauses are random, so that rivals do not meet again.
    pub(crate) fn until_no_conflict<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let deadline = Instant::now() + 2 * self.timeout;
        let mut attempts = 0;
        loop {
            let started = Instant::now();
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            attempts += 1;
            if attempts >= MIN_ATTEMPTS && Instant::now() > deadline {
                return Err(StoreError::Unavailable("other daemons keep changing the same job; try again".to_owned()));
            }
            std::thread::sleep(started.elapsed().mul_f32(fastrand::f32() * (attempts - 1).min(MIN_ATTEMPTS) as f32));
        }
    }

    /// Sends actions, and returns the new revision of each document, or None where its condition was not met.
    ///
    /// An action whose reply was lost is sent again, so None can also mean that it has already taken effect.
    pub(crate) fn bulk(&self, actions: &[Action], refresh: Refresh) -> Result<Vec<Option<Revision>>> {
        let mut outcomes = vec![None; actions.len()];
        let mut next = 0;
        while next < actions.len() {
            let (mut waiting, mut size) = (Vec::new(), 0);
            while let Some(action) = actions.get(next).filter(|action| size == 0 || size + action.0.len() <= BULK_BYTES)
            {
                size += action.0.len();
                waiting.push(next);
                next += 1;
            }
            self.retry(|| self.send_bulk(actions, &mut waiting, &mut outcomes, refresh))?;
        }
        Ok(outcomes)
    }

    /// Sends the `waiting` actions. If that fails with a transient error, `waiting` holds the actions to retry.
    fn send_bulk(
        &self,
        actions: &[Action],
        waiting: &mut Vec<usize>,
        outcomes: &mut [Option<Revision>],
        refresh: Refresh,
    ) -> EngineResult<()> {
        let wanted = "items.*.status,items.*.error,items.*._seq_no,items.*._primary_term";
        let path = format!("_bulk?require_alias=true&refresh={}&filter_path={wanted}", refresh == Refresh::Now);
        let body = String::from_iter(waiting.iter().map(|&position| actions[position].0.as_str()));
        let reply = self.call(Method::POST, &path, body)?.ok()?;
        let items = reply["items"].as_array().filter(|items| items.len() == waiting.len());
        let items = items.ok_or_else(|| unexpected_reply("a bulk reply that lacks items"))?;
        let mut retry_reason = None;
        for (position, item) in std::mem::take(waiting).into_iter().zip(items) {
            let outcome = item.as_object().and_then(|item| item.values().next()).unwrap_or(&Value::Null);
            let (status, error) = (outcome["status"].as_u64().unwrap_or(0), &outcome["error"]);
            let why = || format!("OpenSearch answers a write with {status}{}", reason(error));
            match status {
                // A deletion of a document that does not exist has no error.
                200..300 | 404 if error.is_null() => outcomes[position] = Some(revision_of(outcome)?),
                409 => {}
                404 if error["type"] == "document_missing_exception" => {}
                403 => return Err(EngineError::Forbidden(why())),
                _ if is_transient(status) => {
                    waiting.push(position);
                    retry_reason = Some(why());
                }
                _ => return Err(StoreError::Unavailable(why()).into()),
            }
        }
        retry_reason.map_or(Ok(()), |why| Err(EngineError::Transient(why)))
    }
}

/// Calls `each` with all hits of a sorted search. The request's `size` is that of one page.
pub(crate) fn scan(
    mut request: Value,
    search: &dyn Fn(&Value) -> Result<Value>,
    mut each: impl FnMut(&Value) -> Result<()>,
) -> Result<()> {
    request["track_total_hits"] = false.into();
    loop {
        let reply = search(&request)?;
        let hits = hits_of(&reply)?;
        hits.iter().try_for_each(&mut each)?;
        match hits.last().filter(|_| request["size"] == hits.len()) {
            Some(last) => request["search_after"] = last["sort"].clone(),
            None => return Ok(()),
        }
    }
}

pub(crate) fn hits_of(reply: &Value) -> Result<&[Value]> {
    reply["hits"]["hits"].as_array().map(Vec::as_slice).ok_or_else(|| unexpected_reply("no hits"))
}

/// Returns the content of the document in a hit, as JSON text.
pub(crate) fn value_in(hit: &Value) -> &str {
    hit["_source"]["value"].as_str().unwrap_or_default()
}

pub(crate) fn buckets_of(aggregation: &Value) -> Result<&[Value]> {
    aggregation["buckets"].as_array().map(Vec::as_slice).ok_or_else(|| unexpected_reply("no buckets"))
}

fn revision_of(document: &Value) -> Result<Revision> {
    let revision = document["_seq_no"].as_u64().zip(document["_primary_term"].as_u64());
    revision.ok_or_else(|| unexpected_reply("a document without its revision"))
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a document is plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| StoreError::Damaged(format!("a document in OpenSearch: {error}")))
}

pub(crate) fn decode_versioned<T: DeserializeOwned>(text: Option<Versioned<String>>) -> Result<Option<Versioned<T>>> {
    text.map(|Versioned { value, revision }| Ok(Versioned { value: decode(&value)?, revision })).transpose()
}
