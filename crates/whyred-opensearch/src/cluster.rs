//! The settings of the cluster backend.

use std::time::Duration;

use reqwest::Url;

/// Says where a cluster is and how to use it. Error messages name these fields by their config keys under `cluster`.
#[derive(Clone)]
pub struct Cluster {
    /// The prefix of the names of the store's indices and objects.
    pub name: String,
    /// The URLs of nodes of one OpenSearch cluster.
    pub opensearch: Vec<Url>,
    /// The user name and password for OpenSearch.
    pub login: Option<(String, String)>,
    /// If set, requests to OpenSearch are signed for Amazon OpenSearch Service in this region.
    pub opensearch_region: Option<String>,
    /// Certificates in PEM, which are trusted beside the system's.
    pub authorities: Option<Vec<u8>>,
    /// The number of shards that each index is created with.
    pub shards: u32,
    /// The number of replicas that each index is created with.
    pub replicas: u32,
    /// New jobs go to a new index once the current one is this old, and has had at least `rollover_min_jobs` jobs.
    pub rollover_age: Duration,
    pub rollover_min_jobs: u32,
    pub bucket: String,
    /// The endpoint, the region and the key override the `AWS_` environment variables.
    pub s3_endpoint: Option<Url>,
    pub s3_region: Option<String>,
    /// The access key id and the secret key.
    pub s3_key: Option<(String, String)>,
    /// The size in bytes of the cache of pages read from the bucket.
    pub cache_size: u64,
    /// How long a request to OpenSearch or to the bucket is retried.
    pub timeout: Duration,
    /// How long a lease may go unrenewed before another daemon takes it.
    pub lease_time: Duration,
    /// The time between two garbage collections.
    pub sweep_interval: Duration,
}

impl Cluster {
    /// Returns the default settings for a cluster.
    pub fn new(name: String, opensearch: Vec<Url>, bucket: String) -> Self {
        Self {
            name,
            opensearch,
            login: None,
            opensearch_region: None,
            authorities: None,
            shards: 3,
            replicas: 1,
            rollover_age: Duration::from_hours(30 * 24),
            rollover_min_jobs: 100_000,
            bucket,
            s3_endpoint: None,
            s3_region: None,
            s3_key: None,
            cache_size: 128 << 20,
            timeout: Duration::from_secs(30),
            lease_time: Duration::from_secs(15),
            sweep_interval: Duration::from_mins(15),
        }
    }
}
