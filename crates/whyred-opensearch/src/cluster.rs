//! Where a cluster is, and how to use it.

use std::time::Duration;

use reqwest::Url;

/// Messages name each field as the config does, under `cluster`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Cluster {
    /// The names of its indices and objects start with it.
    pub name: String,
    /// Nodes of one OpenSearch cluster.
    pub opensearch: Vec<Url>,
    /// A user's name and password.
    pub login: Option<(String, String)>,
    /// Certificates in PEM, which are trusted beside the system's.
    pub authorities: Option<Vec<u8>>,
    /// These two apply when the indices are created.
    pub shards: u32,
    pub replicas: u32,
    pub bucket: String,
    /// They override what the `AWS_` variables say.
    pub s3_endpoint: Option<Url>,
    pub s3_region: Option<String>,
    pub s3_key: Option<(String, String)>,
    /// Memory for what was fetched from the bucket.
    pub cache_size: u64,
    /// How long a call to either engine is tried.
    pub timeout: Duration,
    pub lease_time: Duration,
    pub sweep_interval: Duration,
}

impl Cluster {
    pub fn new(name: String, opensearch: Vec<Url>, bucket: String) -> Self {
        Self {
            name,
            opensearch,
            login: None,
            authorities: None,
            shards: 3,
            replicas: 1,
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
