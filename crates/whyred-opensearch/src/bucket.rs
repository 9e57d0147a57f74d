//! The bucket, in which each store has a folder of segments.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, Error, ObjectStore, ObjectStoreExt, RetryConfig};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use whyred_store::{Result, SegmentId, StoreError};

use crate::Cluster;
use crate::runtime::{root_cause, wait};

/// An empty object, by which a daemon can tell that it has the bucket which goes with the indices.
const MARKER: &str = "store";
/// A request costs as much as many blocks do, so their neighbours come along.
const PAGE_BYTES: u64 = 512 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Bucket {
    client: Arc<AmazonS3>,
    folder: String,
    pages: Cache<(SegmentId, u64), Bytes, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<(SegmentId, u64), Bytes> for BySize {
    fn weight(&self, _: &(SegmentId, u64), page: &Bytes) -> u64 {
        page.len() as u64 + 256
    }
}

impl Bucket {
    /// Fails unless the bucket has the folder of this store, or it `is_new` and may be written to.
    pub(crate) fn open(cluster: &Cluster, store: &str, is_new: bool) -> Result<Self> {
        let client = Arc::new(
            client(cluster).map_err(|error| StoreError::Failed(format!("cluster.bucket: {}", root_cause(&error))))?,
        );
        let pages = Cache::with_weighter((cluster.cache_size / PAGE_BYTES) as usize + 1, cluster.cache_size, BySize);
        let bucket = Self { client: client.clone(), folder: format!("{}/{store}", cluster.name), pages };
        let (marker, name) = (bucket.path(MARKER), Path::from(cluster.name.as_str()));
        let probe = async move {
            if !is_new {
                match client.get(&marker).await {
                    Err(Error::NotFound { .. }) => {}
                    other => return other.map(|_| true),
                }
            }
            // Some stores make a bucket when it is first written to, which would hide a slip in its name.
            client.list_with_delimiter(Some(&name)).await?;
            if is_new { client.put(&marker, Bytes::new().into()).await.map(|_| true) } else { Ok(false) }
        };
        match wait(probe) {
            Ok(true) => Ok(bucket),
            Ok(false) => Err(StoreError::Failed(format!(
                "cluster.bucket: `{}` lacks the folder {}, in which this store keeps its logs",
                cluster.bucket, bucket.folder
            ))),
            Err(error) => Err(StoreError::Failed(blame(cluster, &error))),
        }
    }

    pub(crate) fn name_of(&self, id: SegmentId) -> String {
        self.segment_path(id).to_string()
    }

    pub(crate) fn put(&self, id: SegmentId, bytes: Bytes) -> Result<()> {
        let (client, path) = (self.client.clone(), self.segment_path(id));
        wait(async move { client.put(&path, bytes.into()).await }).map(drop).map_err(fault)
    }

    /// Past the cache. None if there is no such object.
    pub(crate) fn get(&self, id: SegmentId, range: Range<u64>) -> Result<Option<Bytes>> {
        let (client, path) = (self.client.clone(), self.segment_path(id));
        match wait(async move { client.get_range(&path, range).await }) {
            Err(Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(fault),
        }
    }

    /// `size` is the object's. False if there is none.
    pub(crate) fn read_at(&self, id: SegmentId, size: u64, mut offset: u64, mut buffer: &mut [u8]) -> Result<bool> {
        let too_short = || StoreError::Damaged("it is too short".to_owned());
        while !buffer.is_empty() {
            let start = (offset < size).then_some(offset - offset % PAGE_BYTES).ok_or_else(too_short)?;
            // A copy holds on to none of the client's buffers.
            let load = || {
                self.get(id, start..size.min(start + PAGE_BYTES))
                    .map_err(Some)?
                    .map(|page| Bytes::copy_from_slice(&page))
                    .ok_or(None)
            };
            let page = match self.pages.get_or_insert_with(&(id, start), load) {
                Ok(page) => page,
                Err(error) => return error.map_or(Ok(false), Err),
            };
            let part = page.get((offset - start) as usize..).filter(|part| !part.is_empty()).ok_or_else(too_short)?;
            let filled = buffer.split_off_mut(..part.len().min(buffer.len())).unwrap_or_default();
            filled.copy_from_slice(&part[..filled.len()]);
            offset += filled.len() as u64;
        }
        Ok(true)
    }

    pub(crate) fn remove(&self, id: SegmentId) -> Result<()> {
        let (client, path) = (self.client.clone(), self.segment_path(id));
        match wait(async move { client.delete(&path).await }) {
            Err(Error::NotFound { .. }) => Ok(()),
            other => other.map_err(fault),
        }
    }

    pub(crate) fn ids(&self) -> Result<Vec<SegmentId>> {
        let objects = self.client.list(Some(&Path::from(self.folder.as_str())));
        let id = |object: object_store::ObjectMeta| async move {
            Ok(object.location.filename().and_then(|name| name.strip_suffix(".text")?.parse::<SegmentId>().ok()))
        };
        wait(objects.try_filter_map(id).try_collect()).map_err(fault)
    }

    fn segment_path(&self, id: SegmentId) -> Path {
        self.path(&format!("{id}.text"))
    }

    fn path(&self, name: &str) -> Path {
        Path::from(format!("{}/{name}", self.folder))
    }
}

fn client(cluster: &Cluster) -> object_store::Result<AmazonS3> {
    let backoff = BackoffConfig { max_backoff: LONGEST_PAUSE, ..BackoffConfig::default() };
    let mut options = object_store::ClientOptions::new().with_timeout_disabled().with_read_timeout(cluster.timeout);
    for authority in object_store::Certificate::from_pem_bundle(cluster.authorities.as_deref().unwrap_or_default())? {
        options = options.with_root_certificate(authority);
    }
    let mut builder = AmazonS3Builder::from_env()
        .with_client_options(options)
        .with_bucket_name(&cluster.bucket)
        .with_retry(RetryConfig { backoff, max_retries: 10, retry_timeout: cluster.timeout });
    if let Some(endpoint) = &cluster.s3_endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.as_str());
    }
    if let Some(region) = &cluster.s3_region {
        builder = builder.with_region(region);
    }
    if let Some((id, secret)) = &cluster.s3_key {
        builder = builder.with_access_key_id(id).with_secret_access_key(secret);
    }
    builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true").build()
}

fn fault(error: Error) -> StoreError {
    StoreError::Unavailable(format!("cannot use the bucket: {}", summary(&error)))
}

/// The store's own code for what went wrong, if it sent one.
fn summary(error: &Error) -> String {
    let text = root_cause(error);
    let code = text.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once("</Code>")?.0.to_owned()));
    code.unwrap_or(text)
}

/// Names the setting that an error at start-up points to.
fn blame(cluster: &Cluster, error: &Error) -> String {
    let (why, told) = (summary(error), error.to_string());
    let credentials = "cluster.s3_access_key and cluster.s3_secret_key, or the AWS_ variables";
    if why == "NoSuchBucket" {
        format!("cluster.bucket: there is no bucket `{}`; create it first", cluster.bucket)
    } else if why == "AuthorizationHeaderMalformed" || told.contains("redirect") {
        format!("cluster.s3_region: the bucket is in another region ({why})")
    } else if told.contains("403 Forbidden") || told.contains("401 Unauthorized") {
        format!("{credentials}: they do not open the bucket `{}` ({why})", cluster.bucket)
    } else if told.contains("/latest/") {
        format!("{credentials}: none are set, and this machine has no role")
    } else if why.contains("UnknownIssuer") {
        format!("cluster.ca_file: cannot reach the bucket: {why}")
    } else {
        format!("cluster.s3_endpoint: cannot reach the bucket: {why}")
    }
}
