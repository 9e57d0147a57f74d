//! Reads and writes segments in the S3 bucket, in which each store has its own folder.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredentialProvider};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, Error, ObjectStore, ObjectStoreExt, RetryConfig};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use reqwest::StatusCode;
use whyred_store::{Result, SegmentId, StoreError};

use crate::cluster::Cluster;
use crate::errors::{find_cause, is_unknown_issuer, root_cause};
use crate::request_recorder::{RequestOutcome, RequestRecorder, S3ErrorCode, code_element};
use crate::runtime::run_blocking;

/// The name of an empty object whose presence shows that the bucket belongs with the indices.
const MARKER: &str = "store";
/// Objects are read and cached in pages of this size, since a request costs as much as reading many blocks.
const PAGE_BYTES: u64 = 512 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A blocking client for one store's folder, with a cache of the pages that it has read.
pub(crate) struct Bucket {
    client: Arc<AmazonS3>,
    folder: String,
    pages: Cache<(SegmentId, u64), Bytes, BySize>,
}

/// Weighs a cached page by its size in bytes.
#[derive(Clone)]
struct BySize;

impl Weighter<(SegmentId, u64), Bytes> for BySize {
    fn weight(&self, _: &(SegmentId, u64), page: &Bytes) -> u64 {
        page.len() as u64 + 256
    }
}

impl Bucket {
    /// Connects to the bucket. A new store gets its marker object, and an existing store must already have it.
    pub(crate) fn open(cluster: &Cluster, store: &str, is_new: bool) -> Result<Self> {
        let recorder = RequestRecorder::default();
        let client = Arc::new(build_client(cluster, recorder.clone()).map_err(bad_setting)?);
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
            // Some stores create a bucket on the first write, which would hide a typo in its name.
            client.list_with_delimiter(Some(&name)).await?;
            if is_new { client.put(&marker, Bytes::new().into()).await.map(|_| true) } else { Ok(false) }
        };
        match run_blocking(probe) {
            Ok(true) => Ok(bucket),
            Ok(false) => Err(StoreError::Failed(format!(
                "cluster.bucket: `{}` lacks the folder {}, in which this store keeps its logs",
                cluster.bucket, bucket.folder
            ))),
            Err(error) => Err(StoreError::Failed(explain_startup_error(cluster, &error, recorder.latest()))),
        }
    }

    /// Returns the path of a segment's object, for messages.
    pub(crate) fn name_of(&self, id: SegmentId) -> String {
        self.segment_path(id).to_string()
    }

    pub(crate) fn put(&self, id: SegmentId, bytes: Bytes) -> Result<()> {
        let (client, path) = (self.client.clone(), self.segment_path(id));
        run_blocking(async move { client.put(&path, bytes.into()).await }).map(drop).map_err(unavailable)
    }

    /// Reads a range of a segment's object, bypassing the cache. Returns None if the object does not exist.
    pub(crate) fn get(&self, id: SegmentId, range: Range<u64>) -> Result<Option<Bytes>> {
        let (client, path) = (self.client.clone(), self.segment_path(id));
        match run_blocking(async move { client.get_range(&path, range).await }) {
            Err(Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(unavailable),
        }
    }

    /// Fills `buffer` through the page cache from an object of `size` bytes. Returns false if the object does not
    /// exist.
    pub(crate) fn read_at(&self, id: SegmentId, size: u64, mut offset: u64, mut buffer: &mut [u8]) -> Result<bool> {
        let too_short = || StoreError::Damaged("it is too short".to_owned());
        while !buffer.is_empty() {
            if offset >= size {
                return Err(too_short());
            }
            let start = offset - offset % PAGE_BYTES;
            // A missing object is reported as `Err(None)`, so that the cache stores nothing for it.
            let load = || match self.get(id, start..size.min(start + PAGE_BYTES)) {
                // The page is copied so that it keeps none of the client's buffers alive.
                Ok(Some(page)) => Ok(Bytes::copy_from_slice(&page)),
                Ok(None) => Err(None),
                Err(error) => Err(Some(error)),
            };
            let page = match self.pages.get_or_insert_with(&(id, start), load) {
                Ok(page) => page,
                Err(None) => return Ok(false),
                Err(Some(error)) => return Err(error),
            };
            let part = page.get((offset - start) as usize..).filter(|part| !part.is_empty()).ok_or_else(too_short)?;
            let filled = buffer.split_off_mut(..part.len().min(buffer.len())).unwrap_or_default();
            filled.copy_from_slice(&part[..filled.len()]);
            offset += filled.len() as u64;
        }
        Ok(true)
    }

    /// Deletes a segment's object, if it exists.
    pub(crate) fn remove(&self, id: SegmentId) -> Result<()> {
        let (client, path) = (self.client.clone(), self.segment_path(id));
        match run_blocking(async move { client.delete(&path).await }) {
            Err(Error::NotFound { .. }) => Ok(()),
            other => other.map_err(unavailable),
        }
    }

    /// Lists the ids of all segments in the store's folder.
    pub(crate) fn ids(&self) -> Result<Vec<SegmentId>> {
        let objects = self.client.list(Some(&Path::from(self.folder.as_str())));
        let id = |object: object_store::ObjectMeta| async move {
            Ok(object.location.filename().and_then(|name| name.strip_suffix(".text")?.parse::<SegmentId>().ok()))
        };
        run_blocking(objects.try_filter_map(id).try_collect()).map_err(unavailable)
    }

    fn segment_path(&self, id: SegmentId) -> Path {
        self.path(&format!("{id}.text"))
    }

    fn path(&self, name: &str) -> Path {
        Path::from(format!("{}/{name}", self.folder))
    }
}

/// Returns the source of the credentials that open the bucket.
pub(crate) fn credentials(cluster: &Cluster) -> Result<AwsCredentialProvider> {
    Ok(build_client(cluster, RequestRecorder::default()).map_err(bad_setting)?.credentials().clone())
}

fn bad_setting(error: Error) -> StoreError {
    StoreError::Failed(format!("cluster.bucket: {}", root_cause(&error)))
}

fn build_client(cluster: &Cluster, recorder: RequestRecorder) -> object_store::Result<AmazonS3> {
    let backoff = BackoffConfig { max_backoff: LONGEST_PAUSE, ..BackoffConfig::default() };
    let mut options = object_store::ClientOptions::new().with_timeout_disabled().with_read_timeout(cluster.timeout);
    for authority in object_store::Certificate::from_pem_bundle(cluster.authorities.as_deref().unwrap_or_default())? {
        options = options.with_root_certificate(authority);
    }
    let mut builder = AmazonS3Builder::from_env()
        .with_client_options(options)
        .with_http_connector(recorder)
        // Not every S3 store has the request that deletes many objects, and objects are deleted singly anyway.
        .with_disable_bulk_delete(true)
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

fn unavailable(error: Error) -> StoreError {
    StoreError::Unavailable(format!("cannot use the bucket: {}", short_reason(&error)))
}

/// Returns the S3 error code for a message, or the root cause if the server sent no code.
fn short_reason(error: &Error) -> String {
    let text = root_cause(error);
    code_element(&text).unwrap_or(&text).to_owned()
}

/// Returns a message that names the setting which probably caused an error at start-up.
fn explain_startup_error(cluster: &Cluster, error: &Error, request: RequestOutcome) -> String {
    let why = short_reason(error);
    let is_redirected = request.status.is_some_and(|status| status.is_redirection())
        || find_cause(error).is_some_and(reqwest::Error::is_redirect);
    let credentials = "cluster.s3_access_key and cluster.s3_secret_key, or the AWS_ variables";
    if request.code == Some(S3ErrorCode::NoSuchBucket) {
        format!("cluster.bucket: there is no bucket `{}`; create it first", cluster.bucket)
    } else if request.code == Some(S3ErrorCode::AuthorizationHeaderMalformed) || is_redirected {
        format!("cluster.s3_region: the bucket is in another region ({why})")
    } else if matches!(request.status, Some(StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED)) {
        format!("{credentials}: they do not open the bucket `{}` ({why})", cluster.bucket)
    } else if request.is_for_instance_role {
        format!("{credentials}: none are set, and this machine has no role")
    } else if is_unknown_issuer(error) {
        format!("cluster.ca_file: cannot reach the bucket: {why}")
    } else {
        format!("cluster.s3_endpoint: cannot reach the bucket: {why}")
    }
}
