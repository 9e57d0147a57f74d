//! Reads a cluster of format 1.
//!
//! Its index `NAME-catalogue` has a document for each row, and the head: a document with the store's state, and with the
//! redo log of a commit that is under way. `NAME-jobs` has versions of jobs and segments.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use whyred_model::{Digest, Signature};
use whyred_store::records::chunks_of;
use whyred_store::{JobNo, RecordNo, Records, Result, SegmentId, SegmentInfo, StoreError, StoredRecord};

use crate::documents::{Action, Address, Condition, Refresh, Versioned, decode, decode_versioned, scan};
use crate::engine::{Engine, unexpected_reply};
use crate::errors::EngineResult;
use crate::indices;
use crate::query_dsl::{all_of, compare, term};
use crate::segments::{SegmentRef, SegmentState, Status};
use crate::store::FORMAT_VERSION;
use crate::stored_job::Place;

const ROWS_PER_PAGE: usize = 2000;
const SEGMENTS_PER_PAGE: usize = 200;

/// The indices of format 1.
pub(super) struct OldStore<'a> {
    engine: &'a Engine,
    name: &'a str,
    /// True if a row has had to be left out.
    pub(super) has_damage: Cell<bool>,
}

/// A job with its records.
pub(super) struct OldJob {
    pub(super) records: Records,
    pub(super) places: BTreeMap<Digest, Place>,
    pub(super) signature: Option<Signature>,
}

/// The parts of the row `job/NUMBER` that are needed. A job has the number of its oldest record.
#[derive(Deserialize)]
struct JobRow {
    members: Vec<RecordNo>,
    diagnosis: Option<DiagnosisRow>,
}

#[derive(Deserialize)]
struct DiagnosisRow {
    signature: Option<Signature>,
}

/// The row `chunk/DIGEST`.
#[derive(Deserialize)]
struct ChunkRow {
    segment: SegmentId,
    slot: u32,
}

/// Returns the bucket folder of the store of format 1 that has this name, if there is one.
pub(crate) fn folder(engine: &Engine, name: &str) -> EngineResult<Option<String>> {
    let old = OldStore::new(engine, name);
    let head = if indices::exists(engine, &old.alias("catalogue"))? { old.head()? } else { None };
    let Some(head) = head else {
        if indices::exists(engine, &old.alias("jobs"))? && engine.count(&old.alias("jobs"), all_of([]))? > 0 {
            let why =
                format!("the index {} is missing or empty, but {} is not", old.alias("catalogue"), old.alias("jobs"));
            return Err(StoreError::Damaged(why).into());
        }
        return Ok(None);
    };
    // A head without a folder is all that a finished migration leaves.
    Ok(head.value["state"]["store"].as_str().map(str::to_owned))
}

impl<'a> OldStore<'a> {
    pub(super) fn new(engine: &'a Engine, name: &'a str) -> Self {
        Self { engine, name, has_damage: Cell::new(false) }
    }

    fn alias(&self, index: &str) -> String {
        format!("{}-{index}", self.name)
    }

    fn address(&self, id: String) -> Address {
        (self.alias("catalogue"), id)
    }

    fn head(&self) -> Result<Option<Versioned<Value>>> {
        decode_versioned(self.engine.get_texts(&[self.address("head".to_owned())], "head")?.pop().flatten())
    }

    /// Finishes a commit that was left half done, and raises the format in the head, which keeps daemons of format 1 from
    /// reading and writing. Returns the highest record number.
    pub(super) fn freeze(&self) -> Result<RecordNo> {
        let address = self.address("head".to_owned());
        let last_record = self.engine.until_no_conflict(|| {
            let Versioned { value: mut head, revision } = self.head()?.ok_or_else(|| unexpected_reply("no head"))?;
            if head["next"].is_object() {
                let changes = self.engine.get_texts(std::slice::from_ref(&address), "changes")?.pop().flatten();
                let Some(changes) = changes.filter(|changes| changes.revision == revision) else { return Ok(None) };
                let packed = BASE64_STANDARD
                    .decode(changes.value)
                    .map_err(|error| StoreError::Damaged(format!("the head: {error}")))?;
                let actions: Vec<String> = postcard::from_bytes(&zstd::decode_all(&packed[..])?)?;
                // The actions carry their commit as their version, so repeating them is harmless.
                self.engine.bulk(&Vec::from_iter(actions.into_iter().map(Action::from_lines)), Refresh::Later)?;
                head["state"] = head["next"].take();
            }
            head["state"]["format"] = FORMAT_VERSION.into();
            let action =
                Action::new(address.clone(), Condition::At(revision), Some(&json!({"head": head.to_string()})));
            Ok(self.engine.bulk(&[action], Refresh::Later)?[0].and(head["state"]["last_record"].as_u64()))
        })?;
        self.engine.refresh(&self.alias("catalogue"))?;
        self.engine.refresh(&self.alias("jobs"))?;
        Ok(last_record as RecordNo)
    }

    /// Reads rows. One that cannot be decoded counts as missing, and as damage.
    fn rows<T: DeserializeOwned>(&self, keys: impl Iterator<Item = String>) -> Result<Vec<Option<T>>> {
        let texts = self.engine.get_texts(&Vec::from_iter(keys.map(|key| self.address(key))), "value")?;
        Ok(texts.into_iter().map(|text| self.or_skip(decode(&text?.value))).collect())
    }

    /// Notes damage, which must not keep the rest of the store shut.
    pub(super) fn or_skip<T>(&self, read: Result<T>) -> Option<T> {
        let note = |error: &StoreError| {
            tracing::warn!(%error, "cannot migrate a row");
            self.has_damage.set(true);
        };
        read.inspect_err(note).ok()
    }

    /// Returns the undamaged jobs that have a number in this range. `segments` are the live segments.
    pub(super) fn jobs(
        &self,
        numbers: Range<JobNo>,
        segments: &BTreeMap<SegmentId, SegmentState>,
    ) -> Result<Vec<OldJob>> {
        let rows = Vec::from_iter(self.rows::<JobRow>(numbers.map(|no| format!("job/{no}")))?.into_iter().flatten());
        let members = Vec::from_iter(rows.iter().flat_map(|row| &row.members).copied());
        let records = members.iter().zip(self.rows::<StoredRecord>(members.iter().map(|no| format!("record/{no}")))?);
        let mut records: Records = records.filter_map(|(&no, record)| Some((no, record?))).collect();
        let chunks: BTreeSet<Digest> = records.values().flat_map(|stored| chunks_of(&stored.record)).collect();
        let mut places = BTreeMap::new();
        for (&chunk, row) in
            chunks.iter().zip(self.rows::<ChunkRow>(chunks.iter().map(|chunk| format!("chunk/{chunk}")))?)
        {
            places.extend(
                row.and_then(|row| {
                    Some((chunk, Place { segment: segments.get(&row.segment)?.segment, slot: row.slot }))
                }),
            );
        }
        let mut whole_job = |row: &JobRow| {
            let records: Records = row.members.iter().map(|no| records.remove_entry(no)).collect::<Option<_>>()?;
            let chunks = records.values().flat_map(|stored| chunks_of(&stored.record));
            let places = chunks.map(|chunk| Some((chunk, *places.get(&chunk)?))).collect::<Option<_>>()?;
            Some(OldJob {
                records,
                places,
                signature: row.diagnosis.as_ref().and_then(|diagnosis| diagnosis.signature),
            })
        };
        let damage =
            |row: &JobRow| StoreError::Damaged(format!("the job of the records {:?} lacks a row", row.members));
        Ok(rows.iter().filter_map(|row| self.or_skip(whole_job(row).ok_or_else(|| damage(row)))).collect())
    }

    /// Returns the live segments.
    pub(super) fn segments(&self) -> Result<BTreeMap<SegmentId, SegmentState>> {
        // Jobs and segments share the index, in which the id of a segment exceeds every job number.
        let query = all_of([compare("serial", "gt", JobNo::MAX), term("died", i64::MAX)]);
        let request = json!({"query": query, "sort": ["serial"], "size": SEGMENTS_PER_PAGE, "stored_fields": "_none_", "docvalue_fields": ["row"]});
        let mut segments = BTreeMap::new();
        scan(request, &|request| self.engine.search(&self.alias("jobs"), request), |hit| {
            let text = hit["fields"]["row"][0].as_str().unwrap_or_default().trim_end_matches('=');
            let row = BASE64_STANDARD_NO_PAD.decode(text).map_err(|_| unexpected_reply("a row that is no Base64"))?;
            let ((info, checksum, blocks), _): ((SegmentInfo, u32, u32), _) = postcard::take_from_bytes(&row)?;
            let SegmentInfo { id, raw_size, size, is_small, is_large } = info;
            let segment = SegmentRef { id, size, blocks: (!is_small).then_some(blocks) };
            segments.insert(
                id,
                SegmentState { segment, raw_size, is_large, checksum, status: Status::Live { has_dead_chunks: false } },
            );
            Ok(())
        })?;
        Ok(segments)
    }

    /// Calls `each` with the rows whose keys start with `prefix`, a page at a time, each under the rest of its key.
    pub(super) fn visit_rows(
        &self,
        prefix: &str,
        mut each: impl FnMut(BTreeMap<String, String>) -> Result<()>,
    ) -> Result<()> {
        let request = json!({"query": {"prefix": {"listed": prefix}}, "sort": ["order"], "size": ROWS_PER_PAGE});
        let mut page = BTreeMap::new();
        scan(request, &|request| self.engine.search(&self.alias("catalogue"), request), |hit| {
            let row = hit["_source"]["key"].as_str().zip(hit["_source"]["value"].as_str());
            let (key, value) = row.ok_or_else(|| unexpected_reply("half a row"))?;
            page.insert(key[prefix.len()..].to_owned(), value.to_owned());
            if page.len() < ROWS_PER_PAGE { Ok(()) } else { each(std::mem::take(&mut page)) }
        })?;
        each(page)
    }

    /// Deletes the indices. Only a head with the new format stays, so that a whyred of format 1 refuses the name and does
    /// not start an empty store under it.
    pub(super) fn delete(&self) -> Result<()> {
        for index in ["blocks", "jobs", "catalogue"] {
            indices::delete(self.engine, &format!("{}-1", self.alias(index)))?;
        }
        let settings = json!({"number_of_shards": 1, "auto_expand_replicas": "0-1"});
        let request =
            json!({"aliases": {self.alias("catalogue"): {}}, "settings": settings, "mappings": {"dynamic": false}});
        self.engine.call(Method::PUT, &format!("{}-1", self.alias("catalogue")), request.to_string())?.ok()?;
        let head = json!({"head": json!({"state": {"format": FORMAT_VERSION}}).to_string()});
        self.engine
            .bulk(&[Action::new(self.address("head".to_owned()), Condition::Always, Some(&head))], Refresh::Later)
            .map(drop)
    }
}
