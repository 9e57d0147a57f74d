//! A view is a point in time of the job indices, which OpenSearch keeps unchanged for as long as the view lives.
//!
//! Snapshots share a view while no job is written. A write shows in a fingerprint of the recently written documents.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use whyred_store::{JobNo, Result, StoreError};

use crate::documents::buckets_of;
use crate::engine::{Engine, PARTIAL_SEARCH, Reply, UNCACHED, missing_shards, unexpected_reply};
use crate::errors::{EngineError, EngineResult};
use crate::query_dsl::{any_of, compare, exists, term};

/// OpenSearch frees a point in time that has not been searched for this long, such as that of a daemon that has died.
const KEEP_ALIVE: &str = "5m";
/// The most bytes of rows and documents that a view keeps for later snapshots.
const CACHE_BYTES: usize = 4 << 20;
const ENTRY_OVERHEAD: usize = 64;
const MAX_LONG_COLUMNS: usize = 10_000;

static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);

/// The number of shards, the number of documents written since a watermark, and the sum of their random numbers.
type Fingerprint = (u64, u64, u64);

/// The job indices as they were at one moment.
pub(crate) struct View {
    engine: Arc<Engine>,
    point_in_time: Mutex<Arc<PointInTime>>,
    pub(crate) generation: u64,
    /// Every write up to this stamp is in the view, or will never be made.
    pub(crate) watermark: u64,
    fingerprint: Fingerprint,
    /// Says which shards the view lacks, if any.
    pub(crate) missing: Option<String>,
    pub(crate) has_stale_jobs: bool,
    /// The tags of the columns in which some job has a long value.
    pub(crate) long_columns: BTreeSet<String>,
    pub(crate) cache: Mutex<PayloadCache>,
}

/// The newest view of a process.
#[derive(Default)]
pub(crate) struct Views(Mutex<Option<Arc<View>>>);

impl Views {
    /// Returns a view that has every write which was acknowledged before this call.
    pub(crate) fn current(&self, engine: &Arc<Engine>) -> Result<Arc<View>> {
        // An older view could miss a deletion whose tombstone has been swept since.
        let is_young = |view: &Arc<View>| engine.now() < view.watermark + engine.write_window() * 3 / 2;
        let last = self.0.lock().clone().filter(|view| view.missing.is_none() && is_young(view));
        if let Some(view) = last {
            // A shard answers from its cache until it has changed.
            let reply = engine.search_reachable(
                &engine.names.jobs,
                "request_cache=true",
                &fingerprint_request(view.watermark),
            )?;
            if missing_shards(&reply).is_none() && fingerprint_of(&reply, &reply["aggregations"])? == view.fingerprint {
                return Ok(view);
            }
        }
        let view = Arc::new(View::open(engine)?);
        // Closing the replaced view takes a request, so that happens after the lock is released.
        let _replaced = self.0.lock().replace(view.clone());
        Ok(view)
    }

    /// Closes the shared view, once its snapshots have ended.
    pub(crate) fn forget(&self) {
        let _replaced = self.0.lock().take();
    }
}

impl View {
    fn open(engine: &Arc<Engine>) -> Result<Self> {
        let watermark = engine.now() - engine.write_window();
        let mut recent = fingerprint_request(watermark);
        let stale = term("is_stale", true);
        let request = json!({
            "query": any_of([recent["query"].clone(), stale.clone(), exists("long_columns")]), "size": 0,
            "aggs": {
                "recent": {"filter": recent["query"].take(), "aggs": recent["aggs"].take()},
                "stale": {"filter": stale},
                "long": {"terms": {"field": "long_columns", "size": MAX_LONG_COLUMNS}},
            },
        });
        let (point_in_time, reply) = engine.retry(|| {
            let point_in_time = PointInTime::open(engine)?;
            let reply = point_in_time.search(request.clone())?.ok()?;
            Ok((point_in_time, reply))
        })?;
        let summary = &reply["aggregations"];
        let tags = buckets_of(&summary["long"])?.iter().filter_map(|bucket| bucket["key"].as_str());
        Ok(Self {
            engine: engine.clone(),
            missing: point_in_time.missing.clone(),
            point_in_time: Mutex::new(Arc::new(point_in_time)),
            generation: NEXT_GENERATION.fetch_add(1, Ordering::Relaxed),
            watermark,
            fingerprint: fingerprint_of(&reply, &summary["recent"])?,
            has_stale_jobs: summary["stale"]["doc_count"] != 0,
            long_columns: tags.map(str::to_owned).collect(),
            cache: Mutex::new(PayloadCache::new(CACHE_BYTES)),
        })
    }

    /// Runs a search in the view.
    ///
    /// If the point in time has expired or has gone with its node, a new one serves, provided that no job has changed.
    pub(crate) fn search(&self, request: &Value) -> Result<Reply> {
        let point_in_time = self.point_in_time.lock().clone();
        let why = match point_in_time.search(request.clone()) {
            Err(EngineError::Transient(why)) => why,
            outcome => return Ok(outcome?),
        };
        let new = Arc::new(self.engine.retry(|| PointInTime::open(&self.engine))?);
        let reply = new.search(fingerprint_request(self.watermark))?.ok()?;
        if fingerprint_of(&reply, &reply["aggregations"])? != self.fingerprint {
            return Err(StoreError::Unavailable(format!("{why}; try again")));
        }
        *self.point_in_time.lock() = new.clone();
        Ok(new.search(request.clone())?)
    }
}

fn fingerprint_request(watermark: u64) -> Value {
    let sums = json!({"nonces": {"stats": {"field": "nonce"}}});
    json!({"query": compare("written", "gt", watermark), "size": 0, "track_total_hits": false, "aggs": sums})
}

fn fingerprint_of(reply: &Value, aggregations: &Value) -> Result<Fingerprint> {
    let nonces = &aggregations["nonces"];
    let (shards, count, sum) = (reply["_shards"]["total"].as_u64(), nonces["count"].as_u64(), nonces["sum"].as_f64());
    shards
        .zip(count)
        .zip(sum)
        .map(|((shards, count), sum)| (shards, count, sum as u64))
        .ok_or_else(|| unexpected_reply("no sums"))
}

/// OpenSearch's handle on the state of the shards. Dropping it frees that state.
struct PointInTime {
    engine: Arc<Engine>,
    id: String,
    missing: Option<String>,
}

impl PointInTime {
    /// Opens a point in time on all shards that have a copy.
    fn open(engine: &Arc<Engine>) -> EngineResult<Self> {
        let jobs = &engine.names.jobs;
        let path = format!("{jobs}/_search/point_in_time?keep_alive={KEEP_ALIVE}&allow_partial_pit_creation=true");
        let reply = engine.call(Method::POST, &path, "")?.ok()?;
        let id = reply["pit_id"].as_str().ok_or_else(|| unexpected_reply("no point in time"))?.to_owned();
        let missing = missing_shards(&reply).map(|why| format!("{why} in {jobs}"));
        let point_in_time = Self { engine: engine.clone(), id, missing };
        if let Some(why) = &point_in_time.missing {
            // If a plain search reaches every shard, a node was only too busy or has just been replaced.
            let probe = engine.search_reachable(jobs, UNCACHED, &json!({"size": 0, "track_total_hits": false}))?;
            if missing_shards(&probe).is_none() {
                return Err(EngineError::Transient(format!("{why}; search.max_open_pit_context may be too low")));
            }
        }
        Ok(point_in_time)
    }

    /// Runs a search. The error is transient if the point in time, or a part of it, is gone.
    fn search(&self, mut request: Value) -> EngineResult<Reply> {
        request["pit"] = json!({"id": self.id, "keep_alive": KEEP_ALIVE});
        let reply = self.engine.try_search(PARTIAL_SEARCH, &request)?;
        let loss = if reply.status == StatusCode::NOT_FOUND || reply.lacks_all_shards() {
            Some(reply.error_message())
        } else {
            missing_shards(&reply.json).filter(|_| reply.status.is_success())
        };
        loss.map_or(Ok(reply), |why| Err(EngineError::Transient(why)))
    }
}

impl Drop for PointInTime {
    fn drop(&mut self) {
        self.engine.try_once(Method::DELETE, "_search/point_in_time", json!({"pit_id": [self.id]}).to_string());
    }
}

/// Names a piece of data that was fetched from a view.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum CacheKey {
    /// One field of one job.
    Field(&'static str, JobNo),
    /// The numbers of the jobs on the first page of a search for rows, by the hash of the search.
    Page(whyred_model::Digest),
}

/// A cache that is emptied whenever it is full.
pub(crate) struct PayloadCache {
    entries: HashMap<CacheKey, Arc<[u8]>>,
    bytes: usize,
    capacity: usize,
}

impl PayloadCache {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { entries: HashMap::default(), bytes: 0, capacity }
    }

    pub(crate) fn get(&self, key: &CacheKey) -> Option<Arc<[u8]>> {
        self.entries.get(key).cloned()
    }

    pub(crate) fn insert(&mut self, key: CacheKey, payload: Arc<[u8]>) {
        let size = payload.len() + ENTRY_OVERHEAD;
        if self.bytes + size > self.capacity {
            *self = Self::new(self.capacity);
        }
        self.bytes += size;
        self.entries.insert(key, payload);
    }
}
